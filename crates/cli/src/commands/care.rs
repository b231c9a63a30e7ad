//! The commands that look after a store.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use reprise_db::{CheckOptions, Copied, Database, Maintenance, Problem, Value};

use crate::arguments::{self, Common};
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
        (options.views, options.repair) = (self.views, self.repair);
        let checked = common.open(Progress::bar("checking"))?.check_with(&options)?;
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
                Err(Failure::ProblemsFound("the events are whole, and only caches are damaged. The same command with --repair rebuilds them".to_owned()))
            }
            _ => Err(Failure::ProblemsFound("stored data is damaged. Restore the store from a backup".to_owned())),
        }
    }
}

/// Archive the log, join small files, expire old Iceberg snapshots and remove unused files. No answer changes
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
        (work.retention, work.dry_run) = (Some(self.retention), self.dry_run);
        let database = common.open(Progress::spinner("maintaining"))?;
        let done = database.maintain(&work)?;
        if !self.dry_run {
            terminal::say_each("warning", &database.refresh_views()?);
        }
        drop(database);
        let sentence = format!(
            "{}{} archived, {} compacted, {} merged, {} expired, {} removed ({}). The store is at version {}.",
            if self.dry_run { "Dry run, which would have: " } else { "" },
            amount(done.events_archived, "event"),
            amount(done.files_compacted, "file"),
            amount(done.manifests_merged, "manifest"),
            amount(done.snapshots_expired, "snapshot"),
            amount(done.files_removed, "file"),
            indicatif::HumanBytes(done.bytes_removed),
            done.version,
        );
        let record = vec![
            ("events_archived", count(done.events_archived)),
            ("files_compacted", count(done.files_compacted)),
            ("manifests_merged", count(done.manifests_merged)),
            ("snapshots_expired", count(done.snapshots_expired)),
            ("files_removed", count(done.files_removed)),
            ("bytes_removed", count(done.bytes_removed)),
            ("version", Value::Integer(done.version.0)),
        ];
        output::report(common.format(), &sentence, record)
    }
}

/// Copy the store to a folder while it is in use. A later backup to the same folder copies only what is new
#[derive(Args)]
#[command(after_help = "Example:\n  reprise backup /mnt/backups/shop")]
pub struct Backup {
    /// A new folder, or an earlier backup of this store
    folder: PathBuf,
}

impl Backup {
    pub fn run(self, common: &Common) -> Result {
        let copied =
            common.open(Progress::bar("copying"))?.backup(arguments::folder(&self.folder)?)?;
        report_copy(
            common,
            &format!("Backed up version {} to {}", copied.version, self.folder.display()),
            &copied,
        )
    }
}

/// Make a new store, at --store, from a backup
#[derive(Args)]
#[command(after_help = "Example:\n  reprise restore /mnt/backups/shop --store ./restored")]
pub struct Restore {
    /// The folder that `reprise backup` wrote
    folder: PathBuf,
}

impl Restore {
    pub fn run(self, common: &Common) -> Result {
        let target = common.store_path()?;
        let copied = Database::open_existing(arguments::folder(&self.folder)?)?
            .with_observer(Arc::new(Progress::bar("restoring")))
            .restore(target)?;
        report_copy(
            common,
            &format!("Restored version {} to {}", copied.version, target.display()),
            &copied,
        )
    }
}

fn report_copy(common: &Common, headline: &str, copied: &Copied) -> Result {
    let sentence = format!(
        "{headline}: {}; {} copied ({}), {} already there.",
        amount(copied.events, "event"),
        amount(copied.files_copied, "file"),
        indicatif::HumanBytes(copied.bytes_copied),
        copied.files_kept,
    );
    let record = vec![
        ("version", Value::Integer(copied.version.0)),
        ("events", count(copied.events)),
        ("files_copied", count(copied.files_copied)),
        ("files_kept", count(copied.files_kept)),
        ("bytes_copied", count(copied.bytes_copied)),
    ];
    output::report(common.format(), &sentence, record)
}
