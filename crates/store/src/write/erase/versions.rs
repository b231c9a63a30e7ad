//! Erasure in `system.versions`. An append's source there is its first event's `source_system`,
//! which may name a person's device.

use std::sync::Arc;

use reprise_model::Result;
use roaring::RoaringTreemap;

use crate::Writer;
use crate::archive::system::VersionInfo;
use crate::catalog::Catalog;

/// The kinds of commit whose source comes from an event.
const OF_EVENTS: [&str; 2] = ["append", "conflict"];

impl Writer {
    /// Clears the sources of the commits that hold erased events, and of those in `attempted`.
    pub(super) fn clear_sources(
        &self,
        catalog: &mut Catalog,
        erased: &RoaringTreemap,
        attempted: &RoaringTreemap,
    ) -> Result<()> {
        let is_touched = |info: &VersionInfo| {
            let erased_through = |position: i64| erased.rank(position as u64);
            let last = info.last_position.0;
            OF_EVENTS.contains(&info.kind.as_str())
                && !info.source.is_empty()
                && (attempted.contains(info.version.0 as u64)
                    || erased_through(last) > erased_through(last - info.events))
        };
        let clear = |infos: &mut [VersionInfo]| {
            infos.iter_mut().filter(|info| is_touched(info)).for_each(|info| info.source.clear());
        };
        clear(Arc::make_mut(&mut catalog.recent_versions).as_mut_slice());
        let files = self.rewrite(
            &catalog.version_files,
            &VersionInfo::to_rows(&[])?.schema(),
            |_, listed| {
                let (first, last) = listed.extent.versions;
                let has_attempt = attempted.rank(last as u64) > attempted.rank(first as u64 - 1);
                // The file's positions are those at the ends of its commits.
                let has_event =
                    erased.min().is_some_and(|it| it <= listed.extent.positions.1 as u64);
                Ok(has_attempt || has_event)
            },
            |rows| {
                let infos = (0..rows.num_rows()).map(|row| VersionInfo::of_row(&rows, row));
                let mut infos: Vec<_> = infos.collect();
                clear(&mut infos);
                VersionInfo::to_rows(&infos)
            },
        )?;
        catalog.version_files = Arc::new(files);
        Ok(())
    }
}
