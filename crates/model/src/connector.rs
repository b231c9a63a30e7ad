//! A connector is a source or a sink. The store remembers its definition and its progress.
//!
//! Each [`ConnectorChange`] is part of a commit. So a source's offsets move together with the
//! events of its messages, and a restart neither loses a message nor repeats one.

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
    /// The URL holds no secret.
    pub url: String,
    /// The settings are JSON, which only the code that runs the connector understands.
    pub settings: String,
    /// The connector was made in SQL, and so a server runs it.
    pub is_declared: bool,
}

/// A dead letter is a message that gave no event.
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
    /// This version last defined the connector.
    pub defined: Version,
    /// This version made the connector, or reset its offsets.
    pub begun: Version,
    /// This version last defined the connector or changed its offsets. By it a reader notices that
    /// another reader is at work.
    pub moved: Version,
    /// The offsets belong to this cluster and topic.
    pub origin: Option<String>,
    /// A sink has a single offset, which is a version.
    pub offsets: Offsets,
    #[serde(default, skip_serializing_if = "Marks::is_empty")]
    pub marks: Marks,
    pub dead_letters: Vec<Arc<DeadLetter>>,
    /// A message has given an event since the connector was last defined.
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

/// A step is a connector's progress. It commits together with the events of its messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    pub offsets: Offsets,
    #[serde(skip_serializing_if = "Marks::is_empty")]
    pub marks: Marks,
    pub has_events: bool,
    /// The dead letters at these places are removed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settled: Vec<(String, i32, Offset)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dead_letters: Vec<Arc<DeadLetter>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<LogProgress>,
    /// These tables replace all that were followed before.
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
