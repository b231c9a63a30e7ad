//! A selection says which events a replay sends, and in which order. It is plain data, so that a
//! client can send it to a server.

use serde::{Deserialize, Serialize};

/// The order of a replay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Order {
    /// As things happened, and each entity's events in entity order.
    #[default]
    Timeline,
    /// As the store recorded them.
    Arrival,
}

/// Which events to replay. By default, all. Each field is the `reprise replay` flag of the same name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Selection {
    /// Only this type. [`Self::condition`] may then use its fields.
    pub entity_type: Option<String>,
    /// An SQL condition on the columns of `events`: the flag `--where`.
    pub condition: Option<String>,
    /// From this business time on.
    pub from: Option<String>,
    /// Before this business time.
    pub until: Option<String>,
    /// Only these entities, each as its type and its id.
    pub entities: Vec<(String, String)>,
    /// Only these traces.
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
    /// Of all that, only the entities of one shard: its number, from 1, and how many there are.
    pub shard: Option<(u32, u32)>,
    /// The order of the events.
    pub order: Order,
}

