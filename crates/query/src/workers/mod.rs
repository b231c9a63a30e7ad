//! Several processes can share one query. `datafusion-distributed` cuts a plan into stages and
//! moves their rows. This module tells it how our scan splits, and how our operators are sent.

mod calls;
mod channels;
mod codec;
mod coordinator;
mod worker;

pub use self::coordinator::Workers;
pub(crate) use self::coordinator::display;
pub use self::worker::routes;

const ZONE_HEADER: &str = "reprise-zone";
/// A plan means something only to the release that made it.
const RELEASE: &str = env!("CARGO_PKG_VERSION");
