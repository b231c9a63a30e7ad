//! These types hold a finished explanation, and write its JSON form.

use reprise_model::Version;
use reprise_query::Value;
use serde::{Deserialize, Serialize};

use super::span::Span;
use crate::table::{Row, count, object, texts};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    pub from: Version,
    pub to: Version,
    pub columns: Vec<String>,
    /// The columns that tell which row is which.
    pub key: Vec<usize>,
    pub row_count: usize,
    pub rows: Vec<ChangedRow>,
    pub event_count: usize,
    /// The events, in position order. Some may belong to no row, such as one that moved a
    /// watermark.
    pub events: Vec<Cause>,
    /// Changed definitions and erasures, in words.
    pub other_causes: Vec<String>,
    /// Whether the events are all that count, and each is needed.
    pub is_exact: bool,
    pub notes: Vec<String>,
    /// Only a question with `by` gets one.
    pub bridge: Option<Bridge>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ChangedRow {
    pub before: Option<Row>,
    pub after: Option<Row>,
    /// By how much each column of numbers changed.
    pub change: Row,
    pub event_count: usize,
    /// The events behind the change, with the largest share first.
    pub events: Vec<Share>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Share {
    pub position: i64,
    /// The event's share of each column that is a sum or a count.
    pub shares: Row,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Cause {
    pub position: i64,
    pub version: i64,
    /// The kind is `new`, `correction` or `void`.
    pub kind: String,
    pub entity_type: String,
    pub entity_id: String,
    pub event_id: String,
    pub event_type: Value,
    pub source: Value,
    pub business_time: String,
    pub record_time: String,
    /// The seconds from the business time to the record time.
    pub late_seconds: f64,
    /// Each field that a correction changes in the event that it replaces, with the old and the new
    /// value.
    pub corrected: Vec<(String, Value, Value)>,
    pub is_candidate: bool,
    /// What the user said about the event's commit.
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Bridge {
    pub by: String,
    /// The result's columns that have totals.
    pub columns: Vec<String>,
    pub before: Row,
    /// The largest parts come first, and those that belong to no group come last.
    pub parts: Vec<Part>,
    pub after: Row,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub label: String,
    /// A part that is no sum over events has no count.
    pub event_count: Option<usize>,
    pub shares: Row,
}

impl Explanation {
    pub(super) fn new(span: Span, columns: Vec<String>) -> Self {
        Self { from: span.from, to: span.to.version, columns, ..Self::default() }
    }

    pub fn to_json(&self) -> String {
        let row = |row: &ChangedRow| {
            let share = |share: &Share| {
                object([
                    ("position", Value::Integer(share.position)),
                    ("shares", Value::List(share.shares.clone())),
                ])
            };
            object([
                ("before", row.before.clone().map_or(Value::Null, Value::List)),
                ("after", row.after.clone().map_or(Value::Null, Value::List)),
                ("change", Value::List(row.change.clone())),
                ("event_count", count(row.event_count)),
                ("events", Value::List(row.events.iter().map(share).collect())),
            ])
        };
        let explanation = object([
            ("from", Value::Integer(self.from.0)),
            ("to", Value::Integer(self.to.0)),
            ("columns", texts(&self.columns)),
            ("key", Value::List(self.key.iter().copied().map(count).collect())),
            ("row_count", count(self.row_count)),
            ("rows", Value::List(self.rows.iter().map(row).collect())),
            ("event_count", count(self.event_count)),
            ("events", Value::List(self.events.iter().map(Cause::to_value).collect())),
            ("other_causes", texts(&self.other_causes)),
            ("exact", Value::Bool(self.is_exact)),
            ("notes", texts(&self.notes)),
            ("bridge", self.bridge.as_ref().map_or(Value::Null, Bridge::to_value)),
        ]);
        explanation.to_json()
    }
}

impl Cause {
    fn to_value(&self) -> Value {
        let text = |text: &String| Value::Text(text.clone());
        let corrected = self.corrected.iter().map(|(field, old, new)| {
            object([("field", text(field)), ("old", old.clone()), ("new", new.clone())])
        });
        object([
            ("position", Value::Integer(self.position)),
            ("version", Value::Integer(self.version)),
            ("kind", text(&self.kind)),
            ("entity_type", text(&self.entity_type)),
            ("entity_id", text(&self.entity_id)),
            ("event_id", text(&self.event_id)),
            ("event_type", self.event_type.clone()),
            ("source", self.source.clone()),
            ("business_time", text(&self.business_time)),
            ("record_time", text(&self.record_time)),
            ("late_seconds", Value::Float(self.late_seconds)),
            ("corrected", Value::List(corrected.collect())),
            ("candidate", Value::Bool(self.is_candidate)),
            ("reason", self.reason.as_ref().map_or(Value::Null, text)),
        ])
    }
}

impl Bridge {
    fn to_value(&self) -> Value {
        let part = |part: &Part| {
            object([
                ("label", Value::Text(part.label.clone())),
                ("event_count", part.event_count.map_or(Value::Null, count)),
                ("shares", Value::List(part.shares.clone())),
            ])
        };
        object([
            ("by", Value::Text(self.by.clone())),
            ("columns", texts(&self.columns)),
            ("before", Value::List(self.before.clone())),
            ("parts", Value::List(self.parts.iter().map(part).collect())),
            ("after", Value::List(self.after.clone())),
        ])
    }
}
