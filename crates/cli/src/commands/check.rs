//! `reprise check` verifies a store. It tells damage that `--repair` can mend from damage that
//! needs a backup.

use clap::Args;
use reprise_engine::{CheckOptions, Checked, Problem, Value};

use crate::common::Common;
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
