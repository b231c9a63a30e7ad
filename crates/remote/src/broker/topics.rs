//! The clients of Kafka and Pulsar share these time-outs and messages.

use std::time::Duration;

use reprise_model::Error;

use crate::Address;

pub const IDLE_WAIT: Duration = Duration::from_millis(200);
/// After the last message that there is, a reader waits this long for more to join its commit.
pub const LINGER: Duration = Duration::from_millis(5);
pub const LONGEST_BATCH: Duration = Duration::from_secs(1);
/// This time-out is long enough for a broker to restart.
pub const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);

/// Names Kafka's group, or Pulsar's subscription.
pub fn group(address: &Address, source: &str) -> String {
    address.option("group").map_or_else(|| format!("reprise-{source}"), str::to_owned)
}

pub fn too_large() -> Error {
    Error::too_large("the message is too large. If the topic takes it, raise max_bytes in the URL")
}

/// Makes the error for a partition that does not go on where a source has stopped.
pub fn gap(partition: i32, fault: &str) -> Error {
    Error::not_found(format!(
        "partition {partition} {fault}. To go on with what there is, give --start earliest --reset-offsets"
    ))
}
