//! A plan moves its events in Arrow batches. This module gives typed access to their columns, and
//! names the two columns that a plan adds for arrival order.

use arrow::array::{AsArray, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use reprise_store::Header;

/// This column holds the position after which this sending of the event arrived.
pub const ARRIVED_AFTER: &str = "_arrived_after";
/// This column is 0 for the first sending of an event. Retries are numbered as they arrived.
pub const RETRY: &str = "_retry";

/// Wraps a batch whose first columns are [`reprise_store::EVENT_COLUMNS`].
#[derive(Clone, Copy)]
pub struct Columns<'a>(pub &'a RecordBatch);

impl<'a> Columns<'a> {
    pub fn get(self, header: Header) -> &'a dyn arrow::array::Array {
        self.0.column(header as usize - 1)
    }

    pub fn longs(self, header: Header) -> &'a Int64Array {
        self.get(header).as_primitive()
    }

    pub fn ints(self, header: Header) -> &'a Int32Array {
        self.get(header).as_primitive()
    }

    pub fn texts(self, header: Header) -> &'a StringArray {
        self.get(header).as_string()
    }

    pub fn micros(self, header: Header) -> &'a [i64] {
        self.get(header).as_primitive::<TimestampMicrosecondType>().values()
    }

    /// Gives the nanoseconds that each business time has beyond its microseconds.
    pub fn nanos(self) -> impl Iterator<Item = i32> + 'a {
        self.ints(Header::BusinessNanos).iter().map(Option::unwrap_or_default)
    }

    /// Says whether some event has a tag that starts with `replay.`.
    pub fn has_replay_tags(self) -> bool {
        let names = self.get(Header::Tags).as_map().keys().as_string::<i32>();
        names.iter().flatten().any(|name| name.starts_with("replay."))
    }
}
