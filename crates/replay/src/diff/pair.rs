//! A pair holds what each side of a diff has for one event: the answers to it, and the calls that
//! it caused. This module finds how the two sides differ.

use std::collections::{BTreeMap, BTreeSet};

use super::compare::{Comparer, Difference, pair_up};
use crate::message::Content;
use crate::runs::Row;

/// Pairs the name of a field with its difference.
type Named = (String, Difference);

#[derive(Default)]
pub struct EventPair {
    pub sequence: u64,
    pub entity: u128,
    pub entity_name: String,
    pub event_id: String,
    answers: [Vec<(Option<u16>, Content)>; 2],
    /// Each side's calls are keyed by dependency.
    calls: [BTreeMap<String, Vec<Content>>; 2],
    /// Lists the same calls, each as its place in the order, its dependency, and its index there.
    call_order: [Vec<(i64, String, usize)>; 2],
}

fn named(what: &str, difference: Difference) -> Named {
    (format!("{what} {}", difference.field()).trim().to_owned(), difference)
}

fn spelled(call: &Content) -> String {
    let parts = [&call.method, &call.path, &call.body].into_iter().flatten();
    parts.map(String::as_str).collect::<Vec<_>>().join(" ")
}

impl EventPair {
    pub fn empty() -> Self {
        Self { sequence: u64::MAX, ..Self::default() }
    }

    pub fn add(&mut self, side: usize, row: Row, is_recording: bool) {
        self.sequence = self.sequence.min(row.sequence);
        self.entity = row.entity();
        self.entity_name = format!("{}/{}", row.entity_type, row.entity_id);
        self.event_id = row.event_id;
        let Some(name) = row.dependency.map(|name| name.to_lowercase()) else {
            let answer = row.comparable.or(row.answer).unwrap_or_default();
            return self.answers[side].push((row.status, *answer));
        };
        let place = row.recorded.filter(|_| is_recording).map_or(0, |recorded| recorded.position);
        let calls = self.calls[side].entry(name.clone()).or_default();
        self.call_order[side].push((place, name, calls.len()));
        calls.push(*row.comparable.or(row.request).unwrap_or_default());
    }

    /// Compares the answers. If one side sent the event more often, its repeats are compared with
    /// the other's last answer. Repeats with another status are only counted, and that count is
    /// returned too.
    pub fn compare_answers(&self, comparer: &Comparer) -> (Vec<Named>, u64) {
        let sides = self.answers.each_ref();
        let [left, right] = sides;
        let fewer = left.len().min(right.len());
        let more = left.len().max(right.len());
        let mut found = Vec::new();
        let mut odd_repeats = 0;
        if fewer == 0 {
            let sent = sides.map(|answers| answers.first().map(|_| "sent".to_owned()));
            if more > 0 {
                found.push(named("event", Difference::of_whole("", sent)));
            }
            return (found, 0);
        }
        for index in 0..more {
            let [(left_status, left), (right_status, right)] =
                sides.map(|answers| &answers[index.min(answers.len() - 1)]);
            if left_status == right_status {
                let differences = comparer.compare(left, right).into_iter();
                found.extend(differences.map(|difference| named("answer", difference)));
            } else if index >= fewer {
                odd_repeats += 1;
            } else {
                let statuses = [left_status, right_status].map(|it| it.map(|it| it.to_string()));
                found.push(named("answer", Difference::of_whole("status", statuses)));
            }
        }
        (found, odd_repeats)
    }

    pub fn compare_calls(&self, comparer: &Comparer) -> Vec<Named> {
        let mut found = Vec::new();
        for name in self.calls.iter().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
            let what = format!("call to {name}");
            let [left, right] =
                self.calls.each_ref().map(|calls| calls.get(name).map_or(&[][..], Vec::as_slice));
            for pair in pair_up(left, right, |call| comparer.canonical_form(call)) {
                let differences = match pair {
                    [Some(left), Some(right)] => comparer.compare(left, right),
                    _ => vec![Difference::of_whole("", pair.map(|call| call.map(spelled)))],
                };
                found.extend(differences.into_iter().map(|difference| named(&what, difference)));
            }
        }
        found
    }

    /// Compares the order of the calls that both sides made. Only the first time that a side made a
    /// call counts.
    pub fn compare_order_of_calls(&self, comparer: &Comparer) -> Option<Named> {
        let [(mut left, of_left), (mut right, of_right)] = [0, 1].map(|side| {
            let mut order: Vec<_> = self.call_order[side].iter().collect();
            order.sort_by_key(|(place, ..)| *place);
            let mut firsts = Vec::new();
            let mut seen = BTreeSet::new();
            for (_, name, index) in order {
                let call = &self.calls[side][name][*index];
                let key = (name, comparer.canonical_form(call));
                if seen.insert(key.clone()) {
                    firsts.push((key, call));
                }
            }
            (firsts, seen)
        });
        left.retain(|(key, _)| of_right.contains(key));
        right.retain(|(key, _)| of_left.contains(key));
        if left.iter().map(|(key, _)| key).eq(right.iter().map(|(key, _)| key)) {
            return None;
        }
        let orders = [left, right].map(|calls| {
            let paths = calls.iter().filter_map(|(_, call)| call.path.as_deref());
            Some(paths.collect::<Vec<_>>().join(", "))
        });
        Some(named("order of calls", Difference::of_whole("", orders)))
    }
}
