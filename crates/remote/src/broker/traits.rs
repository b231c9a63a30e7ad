//! These traits are all that Reprise needs of a broker's topic.
//!
//! The store keeps a source's offsets, and commits them with the events. So a [`Reader`] is told
//! where to go on, and never asks the broker how far it has come.

use reprise_model::Result;
use reprise_model::message::{Marks, Message, Offsets};

/// A source that has no offsets begins here.
#[derive(Clone, Copy)]
pub enum Start {
    Earliest,
    Latest,
    Offset(i64),
    Time { millis: i64 },
}

pub trait Reader: Send {
    /// Returns what tells this topic from all others, on any cluster.
    fn origin(&self) -> &str;
    /// Goes on from `offsets`, or if there are none from `start`. Returns about how many messages wait, or 0.
    /// `marks` are the messages before the offsets.
    fn seek(&mut self, offsets: &Offsets, marks: &Marks, start: Start) -> Result<u64>;
    /// Returns within about a second. The first call gives the offsets at which `start` lay.
    fn read(&mut self, most_bytes: usize) -> Result<Fetched>;
    /// Notes that the store has all messages before these offsets, so the broker need not keep
    /// them.
    fn release(&mut self, _stored: Offsets) {}
}

#[derive(Default)]
pub struct Fetched {
    pub messages: Vec<Message>,
    /// These offsets have moved. They may lie past the last message, as a transaction's end has an
    /// offset too.
    pub offsets: Offsets,
    /// Each partition has been at its end.
    pub is_caught_up: bool,
    /// This says why nothing can be read for now.
    pub trouble: Option<String>,
}

/// A producer keeps the order of the messages that have one key.
pub trait Producer: Send {
    /// An error of the kind `TooLarge` is of this message alone.
    fn send(&mut self, message: &Message) -> Result<()>;
    /// Waits until the broker has all that was sent.
    fn flush(&mut self) -> Result<()>;
}

/// A changelog is a producer whose messages show only together with a cursor.
pub trait Changelog: Producer {
    /// Returns the last cursor that was committed, with its version, unless the broker has
    /// forgotten it.
    fn cursor(&self) -> Result<Option<(i64, String)>>;
    /// Sends a copy to every partition.
    fn send_to_all(&mut self, message: &Message) -> Result<()>;
    fn commit(&mut self, version: i64, cursor: &str) -> Result<()>;
}
