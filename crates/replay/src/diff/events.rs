//! Brings together what both sides have for each event.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;

use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::compare::{Comparer, Difference, pair_up};
use super::{Diff, DiffSpec, Side, problems, sides};
use crate::Runs;
use crate::runs::{Content, Outcome, RECORDING, Row};
use crate::sorter::{Key, Records, Sorter};

pub struct Events {
    records: Peekable<Records>,
    for_answers: Comparer,
    for_calls: Comparer,
    names: [String; 2],
    latencies: [Vec<f32>; 2],
    problems: Vec<String>,
    ignores_order: bool,
    /// How much of each kind could not be compared.
    left_out: BTreeMap<&'static str, u64>,
}

/// Each side's deliveries of one event, and the calls that they caused.
#[derive(Default)]
pub struct Event {
    pub sequence: u64,
    pub entity: u128,
    pub entity_name: String,
    pub event_id: String,
    answers: [Vec<(Option<u16>, Content)>; 2],
    /// By dependency.
    calls: [BTreeMap<String, Vec<Content>>; 2],
    /// The same calls: the place of each, its dependency, and its index there.
    call_order: [Vec<(i64, String, usize)>; 2],
}

impl Events {
    pub fn read(runs: &Runs, names: &[String], spec: &DiffSpec) -> Result<Self> {
        let names = sides(names)?;
        let (mut sorter, mut key, mut ignored_in_calls) =
            (Sorter::default(), Key::default(), spec.ignore.clone());
        let (mut latencies, mut found, mut left_out) =
            ([Vec::new(), Vec::new()], Vec::new(), BTreeMap::new());
        for (side, name) in
            names.iter().enumerate().filter_map(|(side, name)| Some((side, (*name)?)))
        {
            let (definition, folder) = runs.find(name)?;
            if definition.spec.destination().url().is_none() {
                return Err(Error::invalid(format!(
                    "the run {} went to no HTTP or gRPC URL, so it has no answers to compare",
                    quote(name)
                )));
            }
            found.extend(problems(name, &folder.status(&definition)));
            ignored_in_calls.extend(definition.spec.match_ignore.clone());
            for row in folder.rows()? {
                let row = row?;
                let recorded = names[0].is_none().then(|| as_recorded(&row)).flatten();
                let is_known = names[0].is_some() || recorded.is_some() || row.dependency.is_some();
                let gap = match (&recorded, row.outcome) {
                    (Some(row), _)
                        if row.answer.as_ref().is_some_and(|answer| answer.body.is_none()) =>
                    {
                        Some("bodies that were not recorded")
                    }
                    (_, Outcome::Skipped) if !is_known && definition.spec.mock.is_empty() => Some(
                        "skipped events, which may be calls to a dependency that had no --mock",
                    ),
                    (_, Outcome::Delivered | Outcome::Failed) if !is_known => {
                        Some("events that have no recorded answer")
                    }
                    _ => None,
                };
                gap.into_iter().for_each(|gap| *left_out.entry(gap).or_default() += 1);
                let own = Some(row).filter(|row| {
                    is_known
                        && ![Outcome::Skipped, Outcome::HeldBack, Outcome::Uncalled]
                            .contains(&row.outcome)
                });
                for (side, row) in [(0, recorded), (side, own)]
                    .into_iter()
                    .filter_map(|(side, row)| Some((side, row?)))
                {
                    latencies[side].extend(
                        row.latency_ms
                            .filter(|_| row.dependency.is_none())
                            .map(|latency| latency as f32),
                    );
                    key.start().text(&row.entity_type).text(&row.entity_id).text(&row.event_id);
                    sorter.push(&key, |bytes| drop(serde_json::to_writer(bytes, &(side, row))))?;
                }
            }
        }
        Ok(Self {
            records: sorter.finish()?.peekable(),
            for_answers: Comparer::new(spec.ignore.clone(), spec.ignore_order),
            for_calls: Comparer::new(ignored_in_calls, spec.ignore_order),
            names: names.map(|name| name.unwrap_or(RECORDING).to_owned()),
            latencies,
            problems: found,
            ignores_order: spec.ignore_order,
            left_out,
        })
    }

    pub fn next(&mut self) -> Result<Option<Event>> {
        let Some(first) = self.records.next().transpose()? else { return Ok(None) };
        let (key, mut event) =
            (first.key().to_vec(), Event { sequence: u64::MAX, ..Event::default() });
        let others = std::iter::from_fn(|| {
            self.records.next_if(|record| record.as_ref().is_ok_and(|record| record.key() == key))
        });
        for record in [Ok(first)].into_iter().chain(others) {
            let (side, row): (usize, Row) =
                serde_json::from_slice(record?.value()).map_err(Error::bug)?;
            (event.sequence, event.entity) = (event.sequence.min(row.sequence), row.entity());
            (event.entity_name, event.event_id) =
                (format!("{}/{}", row.entity_type, row.entity_id), row.event_id);
            match row.dependency {
                Some(name) => {
                    let recorded = row.recorded.filter(|_| self.names[side] == RECORDING);
                    let calls = event.calls[side].entry(name.to_lowercase()).or_default();
                    event.call_order[side].push((
                        recorded.map_or(0, |recorded| recorded.position),
                        name.to_lowercase(),
                        calls.len(),
                    ));
                    calls.push(*row.comparable.or(row.request).unwrap_or_default());
                }
                None => event.answers[side]
                    .push((row.status, *row.comparable.or(row.answer).unwrap_or_default())),
            }
        }
        Ok(Some(event))
    }

    /// Each with the name of its field.
    pub fn differences(&mut self, event: &Event) -> Vec<(String, Difference)> {
        let (mut found, [left, right]) = (Vec::new(), &event.answers);
        let mut add = |what: &str, difference: Difference| {
            found.push((format!("{what} {}", difference.field()).trim().to_owned(), difference))
        };
        if left.is_empty() != right.is_empty() {
            add(
                "event",
                Difference::of_whole(
                    "",
                    [left, right].map(|answers| answers.first().map(|_| "sent".to_owned())),
                ),
            );
        }
        // Where one side sent it more often, the repeats are compared with the other's last answer.
        let nth = |answers: &[_], index: usize| index.min(answers.len() - 1);
        for index in
            (0..left.len().max(right.len())).filter(|_| !left.is_empty() && !right.is_empty())
        {
            let is_repeat = index >= left.len().min(right.len());
            let ((left_status, left), (right_status, right)) =
                (&left[nth(left, index)], &right[nth(right, index)]);
            if left_status == right_status {
                self.for_answers
                    .compare(left, right)
                    .into_iter()
                    .for_each(|difference| add("answer", difference));
            } else if is_repeat {
                *self
                    .left_out
                    .entry("answers to repeats that have a status of their own")
                    .or_default() += 1;
            } else {
                add(
                    "answer",
                    Difference::of_whole(
                        "status",
                        [left_status, right_status]
                            .map(|status| status.map(|status| status.to_string())),
                    ),
                );
            }
        }
        self.reordered_calls(event)
            .into_iter()
            .for_each(|orders| add("order of calls", Difference::of_whole("", orders.map(Some))));
        for name in event.calls.iter().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
            let ([left, right], what) = (
                event.calls.each_ref().map(|calls| calls.get(name).map_or(&[][..], Vec::as_slice)),
                format!("call to {name}"),
            );
            for pair in pair_up(left, right, |call| self.for_calls.essence(call)) {
                match pair {
                    [Some(left), Some(right)] => self
                        .for_calls
                        .compare(left, right)
                        .into_iter()
                        .for_each(|difference| add(&what, difference)),
                    _ => add(
                        &what,
                        Difference::of_whole(
                            "",
                            pair.map(|call| {
                                call.map(|call| {
                                    [&call.method, &call.path, &call.body]
                                        .into_iter()
                                        .flatten()
                                        .cloned()
                                        .collect::<Vec<_>>()
                                        .join(" ")
                                })
                            }),
                        ),
                    ),
                }
            }
        }
        found
    }

    /// The calls that both sides made, if they first made them in another order.
    fn reordered_calls(&self, event: &Event) -> Option<[String; 2]> {
        let firsts = [0, 1].map(|side| {
            let (mut order, mut seen) = (event.call_order[side].clone(), BTreeSet::new());
            order.sort_by_key(|(place, ..)| *place);
            let calls =
                order.into_iter().map(|(_, name, index)| (&event.calls[side][&name][index], name));
            let mut firsts: Vec<_> =
                calls.map(|(call, name)| ((name, self.for_calls.essence(call)), call)).collect();
            firsts.retain(|(key, _)| seen.insert(key.clone()));
            (firsts, seen)
        });
        let shared = |side: usize| {
            firsts[side]
                .0
                .iter()
                .filter(|(key, _)| firsts[0].1.contains(key) && firsts[1].1.contains(key))
        };
        let is_same =
            self.ignores_order || shared(0).map(|(key, _)| key).eq(shared(1).map(|(key, _)| key));
        (!is_same).then(|| {
            [0, 1].map(|side| {
                shared(side)
                    .filter_map(|(_, call)| call.path.as_deref())
                    .collect::<Vec<_>>()
                    .join(", ")
            })
        })
    }

    pub fn sum_up(self, diff: &mut Diff) {
        for ((side, name), mut latencies) in
            diff.sides.iter_mut().zip(self.names).zip(self.latencies)
        {
            latencies.sort_by(f32::total_cmp);
            let percentile = |percent: usize| {
                latencies.get(latencies.len() * percent / 100).map(|latency| {
                    (format!("p{percent}"), (f64::from(*latency) * 1e3).round() / 1e3)
                })
            };
            *side = Side {
                name,
                latency_ms: [50, 90, 99].into_iter().filter_map(percentile).collect(),
            };
        }
        diff.problems = self.problems;
        diff.problems.extend((diff.events == 0).then(|| {
            "nothing was compared: no event was sent, or none has a recorded answer".to_owned()
        }));
        diff.notes.extend(
            self.left_out.iter().map(|(what, count)| format!("not compared: {what} ({count})")),
        );
    }
}

/// The row that a run would have if its target did as recorded.
fn as_recorded(row: &Row) -> Option<Row> {
    match (row.outcome, &row.recorded) {
        (Outcome::Matched | Outcome::Uncalled, _) => Some(row.clone()),
        (Outcome::Delivered | Outcome::Failed, Some(recorded)) => Some(Row {
            status: recorded.status,
            latency_ms: Some(recorded.latency_ms),
            answer: Some(Box::new(recorded.answer.clone())),
            comparable: None,
            ..row.clone()
        }),
        _ => None,
    }
}
