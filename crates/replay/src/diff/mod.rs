//! Compares two runs, or a run with the recording, event by event.

mod compare;
mod pair;
mod pairs;

use std::collections::BTreeMap;

use clap::Args;
use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};

pub use self::compare::Comparer;
use self::compare::Difference;
use self::pair::EventPair;
use self::pairs::EventPairs;
use crate::given::Given;
use crate::message::Pattern;
use crate::runs::{RECORDING, Runs, State, Status};

const MOST_FIELDS: usize = 1000;
const MOST_DIVERGENCES: usize = 10_000;

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
pub struct DiffSpec {
    /// Two runs, or one to compare with the recording
    #[arg(value_name = "RUN", required = true, num_args = 1..=2)]
    pub runs: Vec<String>,
    /// A part that may differ, such as $.created_at, updated_at or header:location. May be repeated
    #[arg(long, value_name = "PATH")]
    pub ignore: Vec<Given<Pattern>>,
    /// Let the elements of lists, and the calls for one event, come in any order
    #[arg(long)]
    pub ignore_order: bool,
    /// Two runs of one build. The fields in which they differ are ignored
    #[arg(long, value_names = ["A", "B"], num_args = 2, action = clap::ArgAction::Set)]
    pub noise: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Diff {
    pub sides: [Side; 2],
    pub events: u64,
    pub differing_events: u64,
    pub differing_entities: u64,
    /// The field with the most differences comes first.
    pub fields: Vec<Field>,
    /// Holds each entity's first divergence, in the order of the runs.
    pub first_divergences: Vec<Divergence>,
    /// Counts the differences that each ignored path has hidden.
    pub ignored: BTreeMap<String, u64>,
    /// Each problem keeps the diff from passing, even if nothing differs.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Side {
    pub name: String,
    /// The latencies are keyed by percentile, as in `p99`.
    pub latency_ms: BTreeMap<String, f64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Field {
    pub field: String,
    pub count: u64,
    pub example: Divergence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Divergence {
    pub sequence: u64,
    pub entity: String,
    pub event_id: String,
    pub field: String,
    /// A value is `None` where its side has nothing.
    pub values: [Option<String>; 2],
}

impl Diff {
    pub fn is_pass(&self) -> bool {
        self.differing_events == 0 && self.problems.is_empty()
    }
}

impl Runs {
    pub fn diff(&self, spec: &DiffSpec) -> Result<Diff> {
        let noise = self.noise(spec)?;
        let mut events = EventPairs::read(self, &spec.runs, spec)?;
        let mut diff = Diff { ignored: noise, ..Diff::default() };
        diff.ignored.extend(spec.ignore.iter().map(|pattern| (pattern.to_string(), 0)));
        let mut fields = BTreeMap::new();
        let mut entity = None;
        while let Some(event) = events.next()? {
            let found = diff.counted(&event, events.differences(&event));
            diff.events += 1;
            diff.differing_events += u64::from(!found.is_empty());
            if let Some(first) = found.first() {
                diff.note_divergence(&mut entity, event.entity, first);
            }
            for divergence in found {
                let name = if fields.len() < MOST_FIELDS || fields.contains_key(&divergence.field) {
                    divergence.field.clone()
                } else {
                    "other fields".to_owned()
                };
                let field = fields.entry(name.clone()).or_insert_with(|| Field {
                    field: name,
                    count: 0,
                    example: divergence.clone(),
                });
                field.count += 1;
                field.example =
                    std::cmp::min_by_key(field.example.clone(), divergence, |it| it.sequence);
            }
        }
        diff.keep_earliest_divergences();
        diff.fields = fields.into_values().collect();
        diff.fields.sort_by_key(|field| std::cmp::Reverse(field.count));
        events.sum_up(&mut diff);
        Ok(diff)
    }

    /// Lists the fields whose values vary between the runs of `--noise`, each with a count of 0.
    fn noise(&self, spec: &DiffSpec) -> Result<BTreeMap<String, u64>> {
        let mut noise = BTreeMap::new();
        let is_compared = |name: &String| spec.runs.iter().any(|it| it.eq_ignore_ascii_case(name));
        if spec.noise.is_empty() {
            return Ok(noise);
        } else if spec.noise.iter().all(is_compared) {
            return Err(Error::invalid(
                "--noise names the runs that are compared, which would hide every difference",
            ));
        }
        let mut events = EventPairs::read(self, &spec.noise, spec)?;
        while let Some(event) = events.next()? {
            for (field, Difference { path, values, ignored_by, .. }) in events.differences(&event) {
                if ignored_by.is_none() && !path.is_empty() && values.iter().all(Option::is_some) {
                    noise.insert(format!("{field} (noise)"), 0);
                }
            }
        }
        Ok(noise)
    }
}

impl Diff {
    /// Returns the differences that count, and tallies those that are ignored.
    fn counted(
        &mut self,
        event: &EventPair,
        differences: Vec<(String, Difference)>,
    ) -> Vec<Divergence> {
        let mut counted = Vec::new();
        for (field, Difference { values, ignored_by, .. }) in differences {
            // A value that only varies is noise. One that is gone, or is of another type, is not.
            let [left, right] = values.each_ref().map(|value| value.as_deref().map(json_type));
            let as_noise = Some(format!("{field} (noise)"))
                .filter(|name| self.ignored.contains_key(name) && left == right);
            match ignored_by.or(as_noise) {
                Some(name) => *self.ignored.entry(name).or_default() += 1,
                None => counted.push(Divergence {
                    sequence: event.sequence,
                    entity: event.entity_name.clone(),
                    event_id: event.event_id.clone(),
                    field,
                    values,
                }),
            }
        }
        counted
    }

    fn keep_earliest_divergences(&mut self) {
        self.first_divergences.sort_by_key(|divergence| divergence.sequence);
        self.first_divergences.truncate(MOST_DIVERGENCES);
    }

    /// Keeps the earliest divergence of each entity. An entity's events come together, but in no
    /// order.
    fn note_divergence(&mut self, previous: &mut Option<u128>, entity: u128, found: &Divergence) {
        if previous.replace(entity) != Some(entity) {
            if self.first_divergences.len() >= 2 * MOST_DIVERGENCES {
                self.keep_earliest_divergences();
            }
            self.differing_entities += 1;
            self.first_divergences.push(found.clone());
        } else if let Some(first) =
            self.first_divergences.last_mut().filter(|first| first.sequence > found.sequence)
        {
            *first = found.clone();
        }
    }
}

fn json_type(text: &str) -> char {
    match text.chars().next().unwrap_or_default() {
        't' | 'f' => 't',
        '-' | '0'..='9' => '0',
        other => other,
    }
}

/// Returns the run on each side. The recording is `None`, and is on the left.
fn sides(names: &[String]) -> Result<[Option<&str>; 2]> {
    let runs: Vec<&str> = names
        .iter()
        .map(String::as_str)
        .filter(|name| !name.eq_ignore_ascii_case(RECORDING))
        .collect();
    match runs[..] {
        [run] => Ok([None, Some(run)]),
        [left, right] if !left.eq_ignore_ascii_case(right) => Ok([Some(left), Some(right)]),
        _ => Err(Error::invalid("give two different runs, or one to compare with the recording")),
    }
}

fn problems(name: &str, status: &Status) -> impl Iterator<Item = String> {
    let counts = [
        (status.failed, "failed events"),
        (status.held_back, "events that were held back"),
        (status.unmatched_calls, "unmatched calls"),
    ];
    let counted = counts
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(move |(count, what)| format!("{name} has {what}: {count}"));
    counted.chain((status.state != State::Finished).then(|| format!("{name} has not finished")))
}
