//! `reprise audit` prints what looks wrong in the events, and how late each source's events arrive.

use clap::Args;
use reprise_engine::inspect::{self, Audited, Finding, SourceLateness};
use reprise_engine::{Value, command};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, Format, amount, names};
use crate::terminal::{self, Progress};

/// Find gaps, repeats, conflicts, retries, wrong clocks and rejected transitions. Exits 3 if there are any
#[derive(Args)]
#[command(
    after_help = "Examples:\n  reprise audit\n  reprise audit --entity-type orders --since 2024-03-15"
)]
pub struct Audit {
    /// Only this entity type
    #[arg(long, value_name = "NAME")]
    entity_type: Option<String>,
    /// Only what was recorded after this time, version or tag
    #[arg(long, value_name = "TIME|VERSION")]
    since: Option<String>,
}

impl Audit {
    pub fn run(self, common: &Common) -> Result {
        let audit = inspect::Audit { entity_type: self.entity_type, since: self.since };
        let request = command::Audit { audit, timezone: common.timezone.clone() };
        let audited: Audited =
            common.open()?.call_showing(request, Progress::spinner("auditing")).finish()?;
        print(common.format(), &audited)?;
        terminal::say_each("note", &audited.notes);
        match audited.findings.len() as u64 {
            0 => Ok(()),
            count => {
                Err(Failure::ProblemsFound(format!("the audit has {}", amount(count, "finding"))))
            }
        }
    }
}

fn print(format: Format, audited: &Audited) -> Result {
    let finding = |it: &Finding| {
        let [kind, entity_type, example] =
            [&it.kind, &it.entity_type, &it.example].map(|text| Value::Text(text.clone()));
        vec![kind, entity_type, it.source.clone(), Value::Integer(it.count), example]
    };
    let seconds = |value: &Value| match (format, value) {
        (Format::Table, Value::Float(seconds)) => Value::Text(output::duration(*seconds)),
        _ => value.clone(),
    };
    let source = |it: &SourceLateness| {
        let first = [it.source.clone(), Value::Integer(it.events)];
        first.into_iter().chain(it.seconds.iter().map(seconds)).collect()
    };
    let findings: Vec<Vec<Value>> = audited.findings.iter().map(finding).collect();
    let lateness: Vec<Vec<Value>> = audited.lateness.iter().map(source).collect();
    let of_findings = names(["finding", "entity_type", "source", "count", "example"]);
    let of_lateness = names(["source", "events", "p50", "p99", "max"]);
    let objects = |columns: &[String], rows: Vec<Vec<Value>>| {
        let object = |row: Vec<Value>| Value::Map(columns.iter().cloned().zip(row).collect());
        Value::List(rows.into_iter().map(object).collect())
    };
    match format {
        Format::Csv | Format::Jsonl => {
            output::rows(format, &of_findings, findings.into_iter().map(Ok))
        }
        Format::Json => {
            let record = vec![
                ("findings", objects(&of_findings, findings)),
                ("lateness", objects(&of_lateness, lateness)),
            ];
            output::report(format, "", record)
        }
        Format::Table => {
            match findings.is_empty() {
                true => output::line("No findings.")?,
                false => output::line(output::table(&of_findings, &findings))?,
            }
            output::line("\nFrom business time to record time:")?;
            output::line(output::table(&of_lateness, &lateness))
        }
    }
}
