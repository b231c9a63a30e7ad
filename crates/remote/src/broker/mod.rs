//! This module opens a topic of Kafka or Pulsar, by the scheme of its address.
//!
//! Each client is a feature of the build, and the traits hide which one is in use.

#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "pulsar")]
mod pulsar;
#[cfg(any(feature = "kafka", feature = "pulsar"))]
mod topics;
mod traits;

use reprise_model::shared_log::SharedLog;
use reprise_model::{Error, Result};

pub use self::traits::{Changelog, Fetched, Producer, Reader, Start};
use crate::{Address, System};

#[cfg_attr(not(any(feature = "kafka", feature = "pulsar")), expect(unused_variables))]
pub fn open_reader(address: &Address, name: &str) -> Result<Box<dyn Reader>> {
    match address.system {
        #[cfg(feature = "kafka")]
        System::Kafka => self::kafka::open_reader(address, name),
        #[cfg(feature = "pulsar")]
        System::Pulsar => self::pulsar::open_reader(address, name),
        system => Err(missing(system)),
    }
}

pub fn open_producer(address: &Address) -> Result<Box<dyn Producer>> {
    match address.system {
        _ if address.option("group").is_some() => Err(Error::invalid("a replay uses no group")),
        #[cfg(feature = "kafka")]
        System::Kafka => self::kafka::open_producer(address),
        #[cfg(feature = "pulsar")]
        System::Pulsar => self::pulsar::open_producer(address),
        system => Err(missing(system)),
    }
}

#[cfg_attr(not(feature = "kafka"), expect(unused_variables))]
pub fn open_changelog(address: &Address, identity: &str) -> Result<Box<dyn Changelog>> {
    match address.system {
        #[cfg(feature = "kafka")]
        System::Kafka => self::kafka::open_changelog(address, identity),
        system => Err(missing(system)),
    }
}

pub fn open_log(address: &Address) -> Result<Box<dyn SharedLog>> {
    match address.system {
        #[cfg(feature = "kafka")]
        System::Kafka => self::kafka::open_log(address),
        #[cfg(not(feature = "kafka"))]
        System::Kafka => Err(missing(System::Kafka)),
        _ => Err(Error::invalid("a shared log lies on S3 or on Kafka")),
    }
}

fn missing(system: System) -> Error {
    let feature = format!("{system:?}").to_lowercase();
    Error::invalid(format!(
        "this build has no {system:?} client. Install the release package, or build with --features {feature}"
    ))
}
