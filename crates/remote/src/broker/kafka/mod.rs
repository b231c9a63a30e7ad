//! Reprise speaks to Kafka through librdkafka. This module has the settings and the handling of
//! errors that its clients share.

mod headers;
mod log;
mod reader;
mod writer;

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::client::{Client, ClientContext};
use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};

pub use self::log::open_log;
pub use self::reader::open_reader;
pub use self::writer::{open_changelog, open_producer};
use crate::Address;

const TIMEOUT: Duration = Duration::from_secs(15);
const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

/// The library reports errors to a callback, and those say more than what its calls return. This
/// keeps them for the next message.
#[derive(Default)]
struct ErrorCollector {
    last_error: Mutex<Option<(Code, String)>>,
    undelivered: Mutex<Option<KafkaError>>,
}

impl ClientContext for ErrorCollector {
    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if let Some(code) =
            code.filter(|code| ![Code::AllBrokersDown, Code::PartitionEOF].contains(code))
        {
            // The durations in a reason would make each report of one fault look new.
            let reason = reason.split(" (after ").next().unwrap_or(reason);
            *self.last_error.lock() = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for ErrorCollector {}

impl ProducerContext for ErrorCollector {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.undelivered.lock().get_or_insert_with(|| error.clone());
        }
    }
}

impl ErrorCollector {
    fn explain(&self, error: &KafkaError) -> Error {
        match &*self.last_error.lock() {
            Some((code, reason)) if is_refusal(*code) => {
                Error::new(ErrorKind::Unauthenticated, reason)
            }
            Some((_, reason)) => Error::unavailable(reason),
            None => Error::unavailable(error),
        }
    }
}

/// Says whether trying again will not help.
fn is_refusal(code: Code) -> bool {
    matches!(code, Code::Authentication | Code::SSL | Code::SaslAuthenticationFailed)
}

fn config(address: &Address) -> Result<ClientConfig> {
    let servers: Vec<String> =
        address.servers.iter().map(|(host, port)| format!("{host}:{port}")).collect();
    let protocol = match (address.option("sasl").is_some(), address.uses_tls()) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    let mut config = ClientConfig::new();
    config
        .set_log_level(RDKafkaLogLevel::Emerg)
        .set("bootstrap.servers", servers.join(","))
        .set("security.protocol", protocol)
        .set("client.id", "reprise")
        .set("allow.auto.create.topics", "false")
        .set("enable.metrics.push", "false")
        .set("socket.keepalive.enable", "true")
        .set("socket.nagle.disable", "true")
        .set("reconnect.backoff.max.ms", "2000");
    let given = |name: &str| address.option(name).map(str::to_owned);
    let settings = [
        ("sasl.mechanism", address.option("sasl").map(str::to_ascii_uppercase)),
        ("sasl.username", address.user.clone()),
        ("sasl.password", address.password()?),
        ("ssl.ca.location", given("ca_file")),
        ("ssl.certificate.location", given("certificate_file")),
        ("ssl.key.location", given("key_file")),
        ("message.max.bytes", given("max_bytes")),
    ];
    config.extend(settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    Ok(config)
}

/// Opens a consumer that commits no offsets, and that fails if an offset is no longer there.
fn open_consumer(
    address: &Address,
    group: &str,
    isolation: &str,
) -> Result<BaseConsumer<ErrorCollector>> {
    config(address)?
        .set("group.id", group)
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("enable.partition.eof", "true")
        .set("auto.offset.reset", "error")
        .set("isolation.level", isolation)
        .set("check.crcs", "true")
        .set("fetch.wait.max.ms", "100")
        .set("fetch.queue.backoff.ms", "10")
        .create_with_context(ErrorCollector::default())
        .map_err(misconfigured)
}

/// The library's own message would show the value, which may be a password.
fn misconfigured(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why) => {
            Error::invalid(why)
        }
        other => Error::invalid(other),
    }
}

/// Returns the numbers of a topic's partitions. `listen` lets the client report its errors.
fn partitions(client: &Client<ErrorCollector>, topic: &str, listen: impl Fn()) -> Result<Vec<i32>> {
    let started = Instant::now();
    loop {
        match partitions_now(client, topic) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                listen();
                let error =
                    client.context().explain(&KafkaError::MetadataFetch(Code::OperationTimedOut));
                if error.kind() != ErrorKind::Unavailable || started.elapsed() > TIMEOUT {
                    return Err(error);
                }
                std::thread::sleep(METADATA_TIMEOUT / 10);
            }
            found => return found,
        }
    }
}

fn partitions_now(client: &Client<ErrorCollector>, topic: &str) -> Result<Vec<i32>> {
    let metadata =
        client.fetch_metadata(Some(topic), METADATA_TIMEOUT).map_err(Error::unavailable)?;
    let found =
        metadata.topics().first().ok_or_else(|| Error::unavailable("no topic is listed"))?;
    match found.error().map(Code::from) {
        None => Ok(found.partitions().iter().map(|partition| partition.id()).collect()),
        Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::InvalidTopic) => {
            Err(Error::not_found(format!("there is no topic {}", quote(topic))))
        }
        Some(Code::TopicAuthorizationFailed) => Err(Error::new(
            ErrorKind::Forbidden,
            format!("the account may not use {}", quote(topic)),
        )),
        Some(other) => Err(Error::unavailable(other)),
    }
}
