//! What Reprise needs of a broker's topic.

use reprise_model::Result;
use reprise_model::message::{Message, Offsets};

#[cfg(feature = "kafka")]
pub use crate::kafka::{open_changelog, open_producer, open_reader};

/// Where a source begins that has no offsets.
#[derive(Clone, Copy)]
pub enum Start {
    Earliest,
    Latest,
    Offset(i64),
    Time { millis: i64 },
}

pub trait Reader: Send {
    /// What tells this topic from all others, on any cluster.
    fn origin(&self) -> &str;
    /// Goes on from `offsets`, or if there are none from `start`. Returns about how many messages wait.
    fn seek(&mut self, offsets: &Offsets, start: Start) -> Result<u64>;
    /// Returns within about a second. The first call gives the offsets at which `start` lay.
    fn read(&mut self, most_bytes: usize) -> Result<Fetched>;
}

#[derive(Default)]
pub struct Fetched {
    pub messages: Vec<Message>,
    /// Those that have moved. They may lie past the last message, as a transaction's end has one too.
    pub offsets: Offsets,
    /// Each partition has been at its end.
    pub is_caught_up: bool,
    /// Why nothing can be read for now.
    pub trouble: Option<String>,
}

/// It keeps the order of the messages that have one key.
pub trait Producer: Send {
    /// An error of the kind `TooLarge` is of this message alone.
    fn send(&mut self, message: &Message) -> Result<()>;
    /// Waits until the broker has all that was sent.
    fn flush(&mut self) -> Result<()>;
}

/// A producer whose messages show only together with a cursor.
pub trait Changelog: Producer {
    /// The last that was committed, with its version, unless the broker has forgotten it.
    fn cursor(&self) -> Result<Option<(i64, String)>>;
    fn commit(&mut self, version: i64, cursor: &str) -> Result<()>;
}

#[cfg(not(feature = "kafka"))]
pub use self::missing::{open_changelog, open_producer, open_reader};

#[cfg(not(feature = "kafka"))]
mod missing {
    use reprise_model::{Error, Result};

    use super::{Changelog, Producer, Reader};
    use crate::Address;

    const MISSING: &str = "this build has no Kafka client. Install the release package, or build with --features kafka";

    pub fn open_reader(_: &Address, _name: &str) -> Result<Box<dyn Reader>> {
        Err(Error::invalid(MISSING))
    }

    pub fn open_producer(_: &Address) -> Result<Box<dyn Producer>> {
        Err(Error::invalid(MISSING))
    }

    pub fn open_changelog(_: &Address, _identity: &str) -> Result<Box<dyn Changelog>> {
        Err(Error::invalid(MISSING))
    }
}
