//! A selection says which events a replay sends, and in which order. It is plain data, so that a
//! client can send it to a server.

use serde::{Deserialize, Serialize};

/// A replay sends its events in one of these orders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Order {
    /// Events come as things happened, and each entity's events come in entity order.
    #[default]
    Timeline,
    /// Events come as the store recorded them.
    Arrival,
}

/// Says which events to replay, which by default is all. Each field is the `reprise replay` flag of
/// the same name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Selection {
    /// Selects only this type. [`Self::condition`] may then use its fields.
    pub entity_type: Option<String>,
    /// Selects by an SQL condition on the columns of `events`, as `--where` does.
    pub condition: Option<String>,
    /// Selects events from this business time on.
    pub from: Option<String>,
    /// Selects events before this business time.
    pub until: Option<String>,
    /// Selects only these entities, each given as its type and its id.
    pub entities: Vec<(String, String)>,
    /// Selects only these traces.
    pub traces: Vec<String>,
    /// Adds every event that shares a trace with a selected one.
    pub follow_trace: bool,
    /// Sends each retry again: where it arrived, or on the timeline right after its original.
    pub with_duplicates: bool,
    /// First sends the earlier events of the selected entities, unpaced.
    pub warm_up: bool,
    /// Does not add the recorded logins whose tokens the selected calls use.
    #[serde(default)]
    pub without_logins: bool,
    /// Keeps only the entities of one shard, given as its number from 1 and the count of shards.
    pub shard: Option<(u32, u32)>,
    /// The events come in this order.
    pub order: Order,
}
