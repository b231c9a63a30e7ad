//! Verifies a store: every checksum, the positions, the commits, the index and the Iceberg metadata.

use reprise_model::{Error, ErrorKind, Result, StoredEvent, Version};

use crate::archive::checked::CheckedFile;
use crate::archive::system::VersionInfo;
use crate::disk::Lock;
use crate::indexer::rebuild::Expected;
use crate::layout::MAINTENANCE_LOCK;
use crate::{Snapshot, Store, lake};

const EVENTS_PER_REPORT: i64 = 1 << 16;

/// What a check has looked at, and the damage that it has found.
#[derive(Debug, Default)]
pub struct Findings {
    pub version: Version,
    pub events: u64,
    pub files: u64,
    /// The damage to the events or to the record of commits, which only a backup can mend.
    pub data: Vec<Error>,
    pub index: Vec<Error>,
    pub iceberg: Vec<Error>,
    pub unfinished_erasure: Option<Version>,
}

impl Store {
    /// Looks for damage, and changes nothing. `on_progress` gets the events checked and their
    /// total.
    pub fn check(&self, on_progress: &dyn Fn(u64, u64)) -> Result<Findings> {
        let mut findings = Findings::default();
        // The caches are removed only under this lock. Once their files are open, maintenance may go on.
        let lock = self.folder.find(MAINTENANCE_LOCK)?;
        if let Some(lock) =
            lock.as_ref().filter(|it| !it.try_lock(Lock::Exclusive).unwrap_or(false))
        {
            (self.on_wait)();
            lock.lock()?;
        }
        let Some(snapshot) = note(self.unremembered_snapshot(), &mut findings.data)? else {
            return Ok(findings);
        };
        let mut lines = Vec::new();
        for line in [snapshot.clone()].into_iter().chain(snapshot.branches()) {
            let has_index = note(open_index(&line), &mut findings.index)?.unwrap_or(false);
            lines.push((line, has_index));
        }
        findings.iceberg = lake::check(&self.folder, snapshot.catalog());
        drop(lock);

        findings.version = snapshot.catalog().version;
        findings.unfinished_erasure = snapshot.unfinished_erasure();
        for (_, file) in snapshot.catalog().files() {
            findings.files += 1;
            note(
                CheckedFile::open(&self.folder, file).and_then(|file| file.read_all()),
                &mut findings.data,
            )?;
        }
        if !findings.data.is_empty() {
            return Ok(findings);
        }
        for (line, has_index) in lines {
            let mut expected = has_index.then(Expected::default);
            if note(check_events(&line, &mut expected, on_progress), &mut findings.data)?.is_none()
            {
                return Ok(findings);
            }
            if let Some(expected) = expected {
                note(expected.compare(&line), &mut findings.index)?;
            }
        }
        findings.events = snapshot.catalog().event_count();
        Ok(findings)
    }

    /// Takes a snapshot through a new handle. This one's caches would hide any damage that has come
    /// since they were filled.
    fn unremembered_snapshot(&self) -> Result<Snapshot> {
        self.empty_cache();
        let shared = self.shared.clone();
        Self { shared, ..Self::at(self.folder.clone(), self.clock.clone()) }.snapshot()
    }
}

/// Adds damage to `found`. Any other failure ends the check.
fn note<T>(result: Result<T>, found: &mut Vec<Error>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Corrupt => {
            found.push(error);
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Walks a line's own commits and events side by side.
fn check_events(
    snapshot: &Snapshot,
    expected: &mut Option<Expected>,
    on_progress: &dyn Fn(u64, u64),
) -> Result<()> {
    let damaged = |cause: String| snapshot.folder.damaged("", cause);
    let total = snapshot.catalog().position;
    let fork = snapshot.catalog().fork.as_ref().map_or(Version(0), |fork| fork.version);
    let mut previous = snapshot.version(fork)?;
    let erased = snapshot.erased_positions()?;
    let mut events = snapshot.events(previous.last_position, total)?;
    for rows in snapshot.versions()?.read() {
        let rows = rows?;
        let infos = (0..rows.num_rows()).map(|row| VersionInfo::of_row(&rows, row));
        for info in infos.filter(|info| info.version > fork) {
            if info.version.0 != previous.version.0 + 1
                || info.record_time <= previous.record_time
                || info.last_position.0 != previous.last_position.0 + info.events
            {
                return Err(damaged(format!(
                    "version {} does not follow version {}",
                    info.version, previous.version
                )));
            }
            let positions = previous.last_position.0 + 1..=info.last_position.0;
            for position in positions.filter(|position| !erased.contains(*position as u64)) {
                let fits = |event: &StoredEvent| {
                    event.position.0 == position
                        && event.version == info.version
                        && event.record_time <= info.record_time
                };
                let found = events.next_flagged()?.filter(|(event, _)| fits(event));
                let (event, flags) = found.ok_or_else(|| {
                    damaged(format!(
                        "position {position} of version {} is missing or out of place",
                        info.version
                    ))
                })?;
                if let Some(expected) = expected {
                    expected.add_event(&event, flags)?;
                }
                if position % EVENTS_PER_REPORT == 0 {
                    on_progress(position as u64, total.0 as u64);
                }
            }
            previous = info;
        }
    }
    if (previous.version, previous.last_position) != (snapshot.catalog().version, total) {
        return Err(damaged(format!("the record of commits ends at version {}", previous.version)));
    }
    Ok(())
}

/// Returns whether there is an index. An index that has been deleted does not count as damage.
fn open_index(snapshot: &Snapshot) -> Result<bool> {
    for run in snapshot.catalog().runs.iter() {
        if snapshot.folder.find(&run.path)?.is_none() {
            return Ok(false);
        }
        run.open(&snapshot.folder)?;
    }
    Ok(snapshot.state.is_indexed())
}
