//! `reprise maintain` does once the upkeep that a server does at intervals, and reports what it did.

use std::time::Duration;

use clap::Args;
use reprise_engine::{Maintained, Maintenance, Value};

use crate::common::Common;
use crate::failure::Result;
use crate::output::{self, amount, count};
use crate::terminal::Progress;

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
