//! An explanation, and its JSON form.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use bigdecimal::Zero;
use reprise_model::Version;
use reprise_query::Value;
use serde::{Deserialize, Serialize};

use super::difference::Difference;
use super::span::Span;
use super::{Named, Positions};
use crate::table::{Row, decimal, key, key_of, number, object};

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
    /// In position order. Some may belong to no row, such as one that moved a watermark.
    pub events: Vec<Cause>,
    /// Changed definitions and erasures, in words.
    pub other_causes: Vec<String>,
    /// Whether the events are all that count, and each is needed.
    pub is_exact: bool,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ChangedRow {
    pub before: Option<Row>,
    pub after: Option<Row>,
    /// For each column of numbers, by how much.
    pub change: Row,
    pub event_count: usize,
    /// The largest first.
    pub events: Vec<Share>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Share {
    pub position: i64,
    /// For each column that is a sum or a count.
    pub shares: Row,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Cause {
    pub position: i64,
    pub version: i64,
    /// `new`, `correction` or `void`.
    pub kind: String,
    pub entity_type: String,
    pub entity_id: String,
    pub event_id: String,
    pub event_type: Value,
    pub source: Value,
    pub business_time: String,
    pub record_time: String,
    /// From the one to the other.
    pub late_seconds: f64,
    /// Each field that it changes in the event that it replaces, with the old and the new value.
    pub corrected: Vec<(String, Value, Value)>,
    pub is_candidate: bool,
}

impl Explanation {
    pub(super) fn new(span: Span, columns: Vec<String>) -> Self {
        Self { from: span.from, to: span.to.version, columns, ..Self::default() }
    }

    fn key_columns(&self, shown: &Difference, named: &Named) -> Vec<usize> {
        let all = 0..self.columns.len();
        let id = |name: &str| self.columns.iter().position(|it| it.eq_ignore_ascii_case(name));
        match (&named.trace, id("event_id").or(id("entity_id"))) {
            (Some(trace), _) if trace.is_grouped => trace.exact.clone(),
            (_, Some(id)) => vec![id],
            _ => all
                .filter(|it| shown.signed().all(|(row, _)| number(&row[*it]).is_none()))
                .collect(),
        }
    }

    pub(super) fn list_rows(
        &mut self,
        shown: Difference,
        by_events: &Difference,
        named: &Named,
        is_ordered: bool,
        limit: Option<usize>,
    ) {
        let (limit, width) = (limit.unwrap_or(usize::MAX), self.columns.len());
        self.key = self.key_columns(&shown, named);
        let mut pairs = shown.paired(&self.key);
        if !is_ordered {
            pairs.sort_by_cached_key(|(before, after)| {
                let row = before.iter().chain(after).flatten();
                let key = row.enumerate().filter(|(column, _)| self.key.contains(column));
                key.map(|(_, value)| (number(value), value.to_string())).collect::<Vec<_>>()
            });
        }
        (self.row_count, self.event_count) = (pairs.len(), named.events.len());
        let trace = named.trace.as_ref();
        let shares = trace.map(|trace| trace.shares(&named.events, width)).unwrap_or_default();
        let caused: HashSet<String> = by_events.signed().map(|(row, _)| key(row)).collect();
        for (before, after) in pairs.into_iter().take(limit) {
            let (sides, mut events) = (before.iter().chain(&after), BTreeMap::new());
            if self.row_count == 1 {
                events.extend(named.events.iter().map(|event| (*event, vec![Value::Null; width])));
            }
            for row in sides.filter(|row| caused.contains(&key(*row))) {
                let found = trace.and_then(|it| shares.get(key_of(row, &it.exact).as_str()));
                events.extend(found.cloned().unwrap_or_default());
            }
            let (event_count, mut events) = (events.len(), Vec::from_iter(events));
            events.sort_by_cached_key(|(_, shares)| {
                Reverse(
                    shares.iter().rev().filter_map(number).map(|it| it.abs()).collect::<Vec<_>>(),
                )
            });
            let events = events.into_iter().take(limit);
            self.rows.push(ChangedRow {
                change: (0..width).map(|column| self.change(&before, &after, column)).collect(),
                before,
                after,
                event_count,
                events: events.map(|(position, shares)| Share { position, shares }).collect(),
            });
        }
    }

    fn change(&self, before: &Option<Row>, after: &Option<Row>, column: usize) -> Value {
        match [before, after].map(|row| row.as_ref().and_then(|row| number(&row[column]))) {
            [None, None] => Value::Null,
            _ if self.key.contains(&column) => Value::Null,
            [Some(zero), None] | [None, Some(zero)] if zero.is_zero() => Value::Null,
            [old, new] => decimal(&(new.unwrap_or_default() - old.unwrap_or_default())),
        }
    }

    /// The events of the listed rows, and those that belong to no row.
    pub(super) fn listed(&self, named: &Named, limit: Option<usize>) -> Positions {
        let of_rows = self.rows.iter().flat_map(|row| &row.events).map(|share| share.position);
        let shares =
            named.trace.as_ref().map(|trace| trace.shares(&named.events, self.columns.len()));
        let placed: Positions =
            shares.iter().flatten().flat_map(|(_, it)| it.keys()).copied().collect();
        let others = named.events.difference(&placed).copied().filter(|_| self.row_count != 1);
        of_rows.chain(others.take(limit.unwrap_or(usize::MAX))).collect()
    }

    pub fn to_json(&self) -> String {
        let texts =
            |texts: &[String]| Value::List(texts.iter().cloned().map(Value::Text).collect());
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
        ]);
        explanation.to_json()
    }
}

fn count(count: usize) -> Value {
    Value::Integer(count as i64)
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
        ])
    }
}
