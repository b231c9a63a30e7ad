//! Sources and sinks, and what the store remembers of them.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::message::{Marks, Message, Offset, Offsets};
use crate::replica::{FollowedTable, LogProgress};
use crate::{Version, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Source,
    Sink,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["source", "sink"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connector {
    pub name: String,
    pub role: Role,
    /// It holds no secret.
    pub url: String,
    /// JSON, in the terms of what runs it.
    pub settings: String,
    /// It was made in SQL, and so a server runs it.
    pub is_declared: bool,
}

/// A message that gave no event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub topic: String,
    pub message: Message,
    pub error: String,
}

impl DeadLetter {
    pub fn place(&self) -> (String, i32, Offset) {
        (self.topic.clone(), self.message.partition, self.message.offset)
    }

    pub fn mentions(&self, word: &str) -> bool {
        let Message { key, value, headers, .. } = &self.message;
        let parts = key.iter().chain(value).chain(headers.values()).map(|blob| &blob.0[..]);
        parts.chain([self.error.as_bytes()]).any(|bytes| names::mentions(bytes, word))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectorState {
    pub connector: Connector,
    /// The version that last defined it.
    pub defined: Version,
    /// The version that made it, or reset its offsets.
    pub begun: Version,
    /// The version that last defined it or changed its offsets. By this a reader notices another.
    pub moved: Version,
    /// The cluster and the topic that the offsets are of.
    pub origin: Option<String>,
    /// A sink has one, which is a version.
    pub offsets: Offsets,
    #[serde(default, skip_serializing_if = "Marks::is_empty")]
    pub marks: Marks,
    pub dead_letters: Vec<Arc<DeadLetter>>,
    /// Whether a message has given an event since it was last defined.
    pub is_proven: bool,
    pub failure: Option<String>,
    /// A source that follows a database has this in place of offsets, from its first snapshot on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogProgress>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<Arc<FollowedTable>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectorChange {
    Define { connector: Connector, resets: bool },
    Drop,
    Step(Step),
    Failure(Option<String>),
}

/// It commits with the events of its messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    pub offsets: Offsets,
    #[serde(skip_serializing_if = "Marks::is_empty")]
    pub marks: Marks,
    pub has_events: bool,
    /// The places of dead letters that are to go.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settled: Vec<(String, i32, Offset)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dead_letters: Vec<Arc<DeadLetter>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<LogProgress>,
    /// These take the place of all that were followed before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<Vec<Arc<FollowedTable>>>,
}

impl ConnectorChange {
    pub fn apply(self, state: Option<ConnectorState>, version: Version) -> Option<ConnectorState> {
        match (self, state) {
            (Self::Define { connector, resets: false }, Some(state)) => Some(ConnectorState {
                connector,
                defined: version,
                moved: version,
                is_proven: false,
                failure: None,
                ..state
            }),
            (Self::Define { connector, .. }, state) => Some(ConnectorState {
                connector,
                defined: version,
                begun: version,
                moved: version,
                origin: None,
                offsets: Offsets::new(),
                marks: Marks::new(),
                dead_letters: state.map(|state| state.dead_letters).unwrap_or_default(),
                is_proven: false,
                failure: None,
                log: None,
                tables: Vec::new(),
            }),
            (Self::Drop, _) | (_, None) => None,
            (Self::Failure(failure), Some(state)) => Some(ConnectorState { failure, ..state }),
            (Self::Step(step), Some(mut state)) => {
                if !step.offsets.is_empty() || step.log.is_some() {
                    state.moved = version;
                }
                state.origin = step.origin.or(state.origin);
                state.log = step.log.or(state.log);
                state.tables = step.tables.unwrap_or(state.tables);
                state.is_proven |= step.has_events;
                state.offsets.extend(step.offsets);
                state.marks.extend(step.marks);
                let again = step.dead_letters.iter().map(|letter| letter.place());
                let gone: HashSet<_> = step.settled.into_iter().chain(again).collect();
                if !gone.is_empty() {
                    state.dead_letters.retain(|letter| !gone.contains(&letter.place()));
                }
                state.dead_letters.extend(step.dead_letters);
                Some(state)
            }
        }
    }
}
