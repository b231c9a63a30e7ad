//! A run has one row for each event that was planned, and one for each call that the target made to
//! a mock. Rows are stored as JSON Lines.

use reprise_model::StoredEvent;
use serde::{Deserialize, Serialize};

use crate::message::{Call, Content};
use crate::plan::entity_hash;
use crate::rewrite::TypedId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Delivered,
    Failed,
    /// A tag leaves the event out.
    Skipped,
    /// An earlier event of its entity has failed.
    HeldBack,
    Matched,
    Unmatched,
    /// The target did not make this recorded call. SQL does not show such rows.
    Uncalled,
}

/// The subject is the event that a row is about, with its recorded ids. For a call, it is the event
/// that caused the call.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub sequence: u64,
    pub position: i64,
    pub entity_type: String,
    pub entity_id: String,
    pub event_id: String,
    pub trace_id: Option<String>,
}

/// `docs/runs.md` explains the fields that SQL shows. Times are in microseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    pub sequence: u64,
    pub position: i64,
    pub entity_type: String,
    pub entity_id: String,
    pub event_id: String,
    pub outcome: Outcome,
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependency: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub send_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<Content>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Box<Content>>,
    /// This is the answer, or a call's request, with the recorded ids in place of the run's. It is
    /// set only if that makes a difference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparable: Option<Box<Content>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<Box<Recorded>>,
    /// Pairs each recorded id with the one that the target made for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub captured: Vec<(String, String)>,
    /// Holds the kind of each id in `captured`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub captured_kinds: Vec<String>,
    /// The answer was to bring these ids and tokens, and did not. Events that use them are held
    /// back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<TypedId>,
}

/// Holds what the recording has for a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recorded {
    pub position: i64,
    pub status: Option<u16>,
    pub latency_ms: f64,
    pub answer: Content,
}

impl Subject {
    /// Describes an event that has no sequence yet.
    pub fn of(stored: &StoredEvent) -> Self {
        let event = &stored.event;
        Self {
            sequence: 0,
            position: stored.position.0,
            entity_type: event.entity_type.clone(),
            entity_id: event.entity_id.clone(),
            event_id: event.event_id.clone(),
            trace_id: Some(event.trace_id.clone()).filter(|trace| !trace.is_empty()),
        }
    }

    pub fn into_row(self, outcome: Outcome) -> Row {
        let Self { sequence, position, entity_type, entity_id, event_id, trace_id } = self;
        Row {
            sequence,
            position,
            entity_type,
            entity_id,
            event_id,
            trace_id,
            outcome,
            ..Row::default()
        }
    }

    pub fn entity(&self) -> u128 {
        entity_hash(&self.entity_type, &self.entity_id)
    }
}

impl Row {
    pub fn stops_its_entity(&self) -> bool {
        matches!(self.outcome, Outcome::Failed | Outcome::HeldBack)
    }

    pub fn entity(&self) -> u128 {
        entity_hash(&self.entity_type, &self.entity_id)
    }
}

impl Recorded {
    pub fn of(position: i64, call: &Call) -> Self {
        Self {
            position,
            status: call.status(),
            latency_ms: call.duration_micros as f64 / 1e3,
            answer: Content::of_answer(&call.response),
        }
    }
}
