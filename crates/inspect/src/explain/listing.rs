//! This module chooses the rows that an explanation lists, and the events under each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use bigdecimal::Zero;
use reprise_query::Value;

use super::difference::Difference;
use super::{ChangedRow, Explanation, NamedEvents, Positions, Share};
use crate::table::{Row, decimal, key, key_of, number};

impl Explanation {
    fn key_columns(&self, shown: &Difference, named: &NamedEvents) -> Vec<usize> {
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
        named: &NamedEvents,
        is_ordered: bool,
        limit: Option<usize>,
    ) {
        let limit = limit.unwrap_or(usize::MAX);
        let width = self.columns.len();
        self.key = self.key_columns(&shown, named);
        let mut pairs = shown.paired(&self.key);
        if !is_ordered {
            pairs.sort_by_cached_key(|(before, after)| {
                let row = before.iter().chain(after).flatten();
                let key = row.enumerate().filter(|(column, _)| self.key.contains(column));
                key.map(|(_, value)| (number(value), value.to_string())).collect::<Vec<_>>()
            });
        }
        self.row_count = pairs.len();
        self.event_count = named.events.len();
        let trace = named.trace.as_ref();
        let shares = trace.map(|trace| trace.shares(&named.events, width)).unwrap_or_default();
        let caused: HashSet<String> = by_events.signed().map(|(row, _)| key(row)).collect();
        for (before, after) in pairs.into_iter().take(limit) {
            let sides = before.iter().chain(&after);
            let mut events = BTreeMap::new();
            if self.row_count == 1 {
                events.extend(named.events.iter().map(|event| (*event, vec![Value::Null; width])));
            }
            for row in sides.filter(|row| caused.contains(&key(*row))) {
                let found = trace.and_then(|it| shares.get(key_of(row, &it.exact).as_str()));
                events.extend(found.cloned().unwrap_or_default());
            }
            let event_count = events.len();
            let mut events = Vec::from_iter(events);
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

    /// Returns the events of the listed rows, and those that belong to no row.
    pub(super) fn listed(&self, named: &NamedEvents, limit: Option<usize>) -> Positions {
        let of_rows = self.rows.iter().flat_map(|row| &row.events).map(|share| share.position);
        let shares =
            named.trace.as_ref().map(|trace| trace.shares(&named.events, self.columns.len()));
        let placed: Positions =
            shares.iter().flatten().flat_map(|(_, it)| it.keys()).copied().collect();
        let others = named.events.difference(&placed).copied().filter(|_| self.row_count != 1);
        of_rows.chain(others.take(limit.unwrap_or(usize::MAX))).collect()
    }
}
