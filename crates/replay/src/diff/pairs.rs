//! Two runs may have sent their events in different orders, and may not fit in memory. So their
//! rows are sorted on disk by entity and event, which brings together what both sides have for each
//! event.

use std::collections::BTreeMap;
use std::iter::Peekable;

use reprise_model::names::quote;
use reprise_model::{Error, Result};
use reprise_scratch::sorter::{Key, Records, Sorter};

use super::compare::{Comparer, Difference};
use super::pair::EventPair;
use super::{Diff, DiffSpec, Side, problems, sides};
use crate::runs::{Outcome, RECORDING, Row, Runs};

const ODD_REPEATS: &str = "answers to repeats that have a status of their own";

pub struct EventPairs {
    records: Peekable<Records>,
    for_answers: Comparer,
    for_calls: Comparer,
    names: [String; 2],
    latencies: [Vec<f32>; 2],
    problems: Vec<String>,
    ignores_order: bool,
    /// Counts what could not be compared, by the reason.
    left_out: BTreeMap<&'static str, u64>,
}

impl EventPairs {
    pub fn read(runs: &Runs, names: &[String], spec: &DiffSpec) -> Result<Self> {
        let names = sides(names)?;
        let mut sorter = Sorter::default();
        let mut key = Key::default();
        let mut ignored_in_calls = spec.ignore.clone();
        let mut latencies = [Vec::new(), Vec::new()];
        let mut found = Vec::new();
        let mut left_out = BTreeMap::new();
        for (side, name) in names.into_iter().enumerate() {
            let Some(name) = name else { continue };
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
                let recorded = if names[0].is_none() { as_recorded(&row) } else { None };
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
                if let Some(gap) = gap {
                    *left_out.entry(gap).or_default() += 1;
                }
                let own = Some(row).filter(|row| {
                    is_known
                        && ![Outcome::Skipped, Outcome::HeldBack, Outcome::Uncalled]
                            .contains(&row.outcome)
                });
                for (side, row) in [(0, recorded), (side, own)] {
                    let Some(row) = row else { continue };
                    if row.dependency.is_none()
                        && let Some(latency) = row.latency_ms
                    {
                        latencies[side].push(latency as f32);
                    }
                    key.start().text(&row.entity_type).text(&row.entity_id).text(&row.event_id);
                    sorter.push(&key, |bytes| {
                        // A row has nothing that JSON cannot hold.
                        let _ = serde_json::to_writer(bytes, &(side, row));
                    })?;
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

    pub fn next(&mut self) -> Result<Option<EventPair>> {
        let Some(first) = self.records.next().transpose()? else { return Ok(None) };
        let key = first.key().to_vec();
        let mut event = EventPair::empty();
        let others = std::iter::from_fn(|| {
            self.records.next_if(|record| record.as_ref().is_ok_and(|record| record.key() == key))
        });
        for record in [Ok(first)].into_iter().chain(others) {
            let (side, row): (usize, Row) =
                serde_json::from_slice(record?.value()).map_err(Error::bug)?;
            event.add(side, row, self.names[side] == RECORDING);
        }
        Ok(Some(event))
    }

    /// Returns each difference of an event after the name of its field.
    pub fn differences(&mut self, event: &EventPair) -> Vec<(String, Difference)> {
        let (mut found, odd_repeats) = event.compare_answers(&self.for_answers);
        if odd_repeats > 0 {
            *self.left_out.entry(ODD_REPEATS).or_default() += odd_repeats;
        }
        if !self.ignores_order {
            found.extend(event.compare_order_of_calls(&self.for_calls));
        }
        found.extend(event.compare_calls(&self.for_calls));
        found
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
        if diff.events == 0 {
            let problem = "nothing was compared: no event was sent, or none has a recorded answer";
            diff.problems.push(problem.to_owned());
        }
        diff.notes.extend(
            self.left_out.iter().map(|(what, count)| format!("not compared: {what} ({count})")),
        );
    }
}

/// Returns the row that a run would have if its target had behaved as recorded.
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
