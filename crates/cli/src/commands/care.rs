//! The commands that look after a store.

use std::time::Duration;

use clap::Args;
use reprise_engine::{CheckOptions, Checked, Maintained, Maintenance, Problem, Value};

use crate::arguments::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, amount, count};
use crate::terminal::{self, Progress};

/// Verify every checksum, the positions, the id index and the archive. Exits 3 if anything is damaged
#[derive(Args)]
#[command(
    after_help = "Examples:\n  reprise check\n  reprise check --views\n  reprise check --repair"
)]
pub struct Check {
    /// Also rebuild each materialized view from the log, and compare
    #[arg(long)]
    views: bool,
    /// Rebuild a damaged index, view or Iceberg metadata. Events are never touched
    #[arg(long)]
    repair: bool,
}

impl Check {
    pub fn run(self, common: &Common) -> Result {
        let mut options = CheckOptions::default();
        options.views = self.views;
        options.repair = self.repair;
        let checked: Checked =
            common.open()?.call_showing(options, Progress::bar("checking")).finish()?;
        let messages = |problems: &[Problem]| {
            problems.iter().map(|problem| problem.message.clone()).collect::<Vec<_>>()
        };
        terminal::say_each("repaired", &messages(&checked.repaired));
        terminal::say_each("problem", &messages(&checked.problems));
        let sentence = match checked.problems.len() as u64 {
            0 => format!(
                "The store is whole: {} in {} and the log, at version {}.",
                amount(checked.events, "event"),
                amount(checked.files, "file"),
                checked.version
            ),
            problems => format!("The store has {}.", amount(problems, "problem")),
        };
        let list = |problems: &[Problem]| {
            Value::List(messages(problems).into_iter().map(Value::Text).collect())
        };
        let record = vec![
            ("ok", Value::Bool(checked.problems.is_empty())),
            ("version", Value::Integer(checked.version.0)),
            ("events", count(checked.events)),
            ("files", count(checked.files)),
            ("problems", list(&checked.problems)),
            ("repaired", list(&checked.repaired)),
        ];
        let reported = output::report(common.format(), &sentence, record);
        match &checked.problems[..] {
            [] => reported,
            problems if problems.iter().all(|problem| problem.is_repairable) => {
                Err(Failure::ProblemsFound("the events are whole, and only caches or leftovers are at fault. The same command with --repair mends that".to_owned()))
            }
            _ => Err(Failure::ProblemsFound("stored data is damaged. Restore the store from a backup".to_owned())),
        }
    }
}

/// Archive the log, join small files, expire old Iceberg snapshots and remove unused files, and erase what is past a retention that was set
#[derive(Args)]
#[command(
    after_help = "Examples:\n  reprise maintain --dry-run\n  reprise maintain --retention 1h"
)]
pub struct Maintain {
    /// How long other engines can read old Iceberg snapshots. Reprise keeps every version regardless
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = humantime::parse_duration)]
    retention: Duration,
    /// Say what there is to do, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Maintain {
    pub fn run(self, common: &Common) -> Result {
        let mut work = Maintenance::all();
        work.retention = Some(self.retention);
        work.dry_run = self.dry_run;
        let done: Maintained =
            common.open()?.call_showing(work, Progress::spinner("maintaining")).finish()?;
        let expired = [
            ("entities_erased", done.entities_erased),
            ("values_erased", done.values_erased),
            ("attempts_removed", done.attempts_removed),
            ("runs_removed", done.runs_removed),
        ];
        let past = expired.iter().filter(|(_, count)| *count > 0);
        let past: String = past
            .map(|(name, count)| {
                format!(" Past their retention, {}: {count}.", name.replace('_', " "))
            })
            .collect();
        let sentence = format!(
            "{}{} archived, {} compacted, {} merged, {} expired, {} removed ({}).{past} The store is at version {}.",
            if self.dry_run { "Dry run, which would have: " } else { "" },
            amount(done.events_archived, "event"),
            amount(done.files_compacted, "file"),
            amount(done.manifests_merged, "manifest"),
            amount(done.snapshots_expired, "snapshot"),
            amount(done.files_removed, "file"),
            indicatif::HumanBytes(done.bytes_removed),
            done.version,
        );
        let mut record = vec![
            ("events_archived", count(done.events_archived)),
            ("files_compacted", count(done.files_compacted)),
            ("manifests_merged", count(done.manifests_merged)),
            ("snapshots_expired", count(done.snapshots_expired)),
            ("files_removed", count(done.files_removed)),
            ("bytes_removed", count(done.bytes_removed)),
            ("version", Value::Integer(done.version.0)),
        ];
        record.extend(expired.map(|(name, number)| (name, count(number))));
        output::report(common.format(), &sentence, record)
    }
}
