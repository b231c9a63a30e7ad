//! Clears sources in `system.versions`. An append's source there is its first event's
//! `source_system`, which may name a person's device.

use arrow::array::RecordBatch;
use reprise_model::Result;
use roaring::RoaringTreemap;

use super::PreparedErasure;
use crate::archive::system::{self, VersionInfo};
use crate::job::rewrite::Rewriter;
use crate::log::change::{Change, TableId};

/// The kinds of commit whose source comes from an event.
const OF_EVENTS: [&str; 2] = ["append", "conflict"];

impl PreparedErasure {
    /// Clears the sources of the commits that hold erased events, and of those in `attempted`.
    pub(super) fn versions_without_sources(
        &self,
        attempted: &RoaringTreemap,
    ) -> Result<Vec<Change>> {
        let catalog = self.base.catalog();
        let erased = &self.erased;
        let is_touched = |info: &VersionInfo| {
            let erased_through = |position: i64| erased.rank(position as u64);
            let last = info.last_position.0;
            OF_EVENTS.contains(&info.kind.as_str())
                && !info.source.is_empty()
                && (attempted.contains(info.version.0 as u64)
                    || erased_through(last) > erased_through(last - info.events))
        };
        let rewriter = Rewriter::new(&self.job, catalog, TableId::Versions)?;
        let commits = |rows: &RecordBatch| -> Vec<VersionInfo> {
            (0..rows.num_rows()).map(|row| VersionInfo::of_row(rows, row)).collect()
        };
        let clear = |rows: RecordBatch| {
            let mut infos = commits(&rows);
            infos.iter_mut().filter(|info| is_touched(info)).for_each(|info| info.source.clear());
            VersionInfo::to_rows(&infos)
        };
        let mut changes = Vec::new();
        for file in catalog.version_files.iter() {
            let (first, last) = file.extent.versions;
            let has_attempt = attempted.rank(last as u64) > attempted.rank(first as u64 - 1);
            // The file's positions are those at the ends of its commits.
            if !has_attempt && erased.min().is_none_or(|it| it > file.extent.positions.1 as u64) {
                continue;
            }
            let mut has_touched = false;
            for rows in rewriter.open(file)?.read_groups() {
                has_touched |=
                    commits(&system::conform(&rows?, &rewriter.schema)?).iter().any(is_touched);
            }
            if has_touched {
                changes.push(rewriter.replace(std::slice::from_ref(file), clear)?);
            }
        }
        Ok(changes)
    }
}
