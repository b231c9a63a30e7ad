//! `reprise diff` prints how two runs, or a run and the recording, differ. It can also write the
//! result as JUnit XML.

use std::path::{Path, PathBuf};

use clap::Args;
use reprise_engine::Value;
use reprise_replay::{Diff as Found, DiffSpec, Divergence};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::junit::{self, Outcome};
use crate::output::{self, Format, amount, count};
use crate::terminal::{Progress, printable};

const LISTED: usize = 20;
const SHOWN_CHARACTERS: usize = 60;

/// Compare the answers and outgoing calls of two runs, or of a run and the recording
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise diff new                  against the recording
  reprise diff old new --ignore '$.created_at' --junit out.xml
  reprise diff old new --noise old old_again --format json

It exits 3 if they differ, or if either has a failure.")]
pub struct Diff {
    #[command(flatten)]
    spec: DiffSpec,
    /// Also write the result here, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Diff {
    pub fn run(self, common: &Common) -> Result {
        let found: Found =
            common.open()?.call_showing(self.spec, Progress::spinner("comparing")).finish()?;
        if let Some(path) = &self.junit {
            write_junit(&found, path)?;
        }
        match common.format() {
            Format::Table => output::line(report(&found))?,
            Format::Csv => output::rows(
                Format::Csv,
                &columns(&found, &["field", "count"]),
                field_rows(&found, usize::MAX).into_iter().map(Ok),
            )?,
            Format::Json | Format::Jsonl => {
                output::line(serde_json::to_string(&found).map_err(reprise_engine::Error::bug)?)?
            }
        }
        if found.is_pass() {
            return Ok(());
        }
        Err(Failure::ProblemsFound(
            found.problems.first().cloned().unwrap_or_else(|| "there are differences".to_owned()),
        ))
    }
}

fn verdict(found: &Found) -> String {
    let names = format!("{} and {}", found.sides[0].name, found.sides[1].name);
    let events = amount(found.events, "event");
    match found.differing_events {
        0 if found.is_pass() => format!("{names} agree on {events}."),
        0 => format!("{names} have no difference in {events}, but that is no pass."),
        differing => format!(
            "{names} differ on {differing} of {events}. Entities with a difference: {}.",
            found.differing_entities
        ),
    }
}

fn columns(found: &Found, first: &[&str]) -> Vec<String> {
    first
        .iter()
        .copied()
        .chain(["entity", "event_id"])
        .chain(found.sides.iter().map(|side| side.name.as_str()))
        .map(str::to_owned)
        .collect()
}

fn cells(divergence: &Divergence, characters: usize) -> impl Iterator<Item = Value> {
    let shown = move |value: &Option<String>| match value {
        Some(text) if text.chars().count() > characters => {
            text.chars().take(characters).chain(['…']).collect()
        }
        Some(text) => text.clone(),
        None => "(none)".to_owned(),
    };
    [divergence.entity.clone(), divergence.event_id.clone()]
        .into_iter()
        .chain(divergence.values.iter().map(shown))
        .map(Value::Text)
}

fn field_rows(found: &Found, characters: usize) -> Vec<Vec<Value>> {
    found
        .fields
        .iter()
        .map(|field| {
            [Value::Text(field.field.clone()), count(field.count)]
                .into_iter()
                .chain(cells(&field.example, characters))
                .collect()
        })
        .collect()
}

fn report(found: &Found) -> String {
    let mut parts = vec![printable(&verdict(found))];
    let mut section = |title: &str, columns: &[String], rows: Vec<Vec<Value>>| {
        let more = if rows.len() > LISTED { "\n--format json has more" } else { "" };
        if !rows.is_empty() {
            let table = output::table(columns, &rows[..rows.len().min(LISTED)]);
            parts.push(format!("{title}\n{table}{more}"));
        }
    };
    section(
        "By field, each with its first case",
        &columns(found, &["field", "count"]),
        field_rows(found, SHOWN_CHARACTERS),
    );
    let firsts = found.first_divergences.iter().map(|first| {
        [Value::Text(first.field.clone())]
            .into_iter()
            .chain(cells(first, SHOWN_CHARACTERS))
            .collect()
    });
    section("Each entity's first divergence", &columns(found, &["field"]), firsts.collect());
    let ignored =
        found.ignored.iter().map(|(path, hidden)| vec![Value::Text(path.clone()), count(*hidden)]);
    section("Ignored", &["path", "differences"].map(str::to_owned), ignored.collect());
    let latencies = found.sides.iter().filter(|side| !side.latency_ms.is_empty()).map(|side| {
        [Value::Text(side.name.clone())]
            .into_iter()
            .chain(side.latency_ms.values().copied().map(Value::Float))
            .collect()
    });
    section(
        "Latency in milliseconds",
        &["run", "p50", "p90", "p99"].map(str::to_owned),
        latencies.collect(),
    );
    let remarks = found
        .problems
        .iter()
        .map(|text| ("Problem", text))
        .chain(found.notes.iter().map(|text| ("Note", text)));
    parts.extend(remarks.map(|(label, text)| format!("{label}: {}", printable(text))));
    parts.join("\n\n")
}

/// Writes one test for the runs themselves, and one that fails for each field that differs.
fn write_junit(found: &Found, path: &Path) -> Result {
    let of_fields = found.fields.iter().map(|field| {
        let example = &field.example;
        let [left, right] =
            field.example.values.each_ref().map(|value| value.as_deref().unwrap_or("(none)"));
        (
            field.field.clone(),
            Outcome::Failed(format!(
                "differences: {}. The first is at {}, event {}: {left} became {right}",
                field.count, example.entity, example.event_id
            )),
        )
    });
    let of_runs = match &found.problems[..] {
        [] => Outcome::Passed,
        problems => Outcome::Failed(problems.join("; ")),
    };
    let tests: Vec<_> =
        [("the runs are complete".to_owned(), of_runs)].into_iter().chain(of_fields).collect();
    let suite = format!("{} and {}", found.sides[0].name, found.sides[1].name);
    junit::write(path, &suite, &tests, &report(found))
}
