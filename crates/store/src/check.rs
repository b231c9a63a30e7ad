//! Verifies a store: every checksum, the positions, the commits, the index and the Iceberg metadata.

use std::collections::HashMap;

use reprise_model::content::Key;
use reprise_model::{Error, ErrorKind, Position, Result, StoredEvent, Version};
use xxhash_rust::xxh3::xxh3_128;

use crate::archive::checked::CheckedFile;
use crate::archive::stubs;
use crate::archive::system::VersionInfo;
use crate::index::layer::{Entry, Layer};
use crate::index::{self, Manifest, replay};
use crate::{Snapshot, Store, lake};

const EVENTS_PER_REPORT: i64 = 1 << 16;

#[derive(Debug, Default)]
pub struct Findings {
    pub version: Version,
    pub events: u64,
    pub files: u64,
    /// Damage to the events or to the record of commits. Only a backup mends it.
    pub data: Vec<Error>,
    pub index: Vec<Error>,
    pub iceberg: Vec<Error>,
    pub unfinished_erasure: Option<Version>,
}

impl Store {
    /// It changes nothing. `on_progress` gets the events checked and their total.
    pub fn check(&self, on_wait: &dyn Fn(), on_progress: &dyn Fn(u64, u64)) -> Result<Findings> {
        let mut findings = Findings::default();
        // The caches change only under the lock. Once their files are open, writers may go on.
        let lock = self.lock(on_wait)?;
        let Some(snapshot) = note(
            Store::at(self.folder.clone(), self.clock.clone()).snapshot(),
            &mut findings.data,
        )?
        else {
            return Ok(findings);
        };
        let saved = note(Manifest::load(&snapshot), &mut findings.index)?.flatten();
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
        let mut expected = ExpectedIndex {
            through: saved.as_ref().map_or(Position(0), |(manifest, _)| manifest.position),
            ..ExpectedIndex::default()
        };
        if note(check_events(&snapshot, &mut expected, on_progress), &mut findings.data)?.is_some()
        {
            findings.events = snapshot.catalog().event_count();
            if let Some((_, layer)) = saved {
                note(expected.compare(&snapshot, &layer), &mut findings.index)?;
            }
        }
        Ok(findings)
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

/// Walks the commits and the events side by side.
fn check_events(
    snapshot: &Snapshot,
    expected: &mut ExpectedIndex,
    on_progress: &dyn Fn(u64, u64),
) -> Result<()> {
    let damaged = |cause: String| snapshot.folder.damaged("", cause);
    let total = snapshot.catalog().position;
    let mut events = snapshot.events(Position(0), total)?;
    let (mut previous, erased) = (VersionInfo::default(), snapshot.erased_positions()?);
    for rows in snapshot.versions()?.read() {
        let rows = rows?;
        for info in (0..rows.num_rows()).map(|row| VersionInfo::of_row(&rows, row)) {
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
                expected.add(&event, flags)?;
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

/// The sum of the hashes of the entries that the index should have, which needs no lookups.
#[derive(Default)]
struct ExpectedIndex {
    through: Position,
    sum: u128,
    highest_sequences: HashMap<Key, i32>,
    /// For each corrected id, the key of its newest entry.
    revisions: HashMap<Key, Key>,
}

fn hash(entry: Entry) -> u128 {
    xxh3_128(entry.to_bytes().as_flattened())
}

impl ExpectedIndex {
    fn add(&mut self, event: &StoredEvent, flags: i32) -> Result<()> {
        if event.position <= self.through {
            let (mut entry, entity) = replay::entries(event, flags)?;
            if event.supersedes.is_some() {
                let newest = self.revisions.entry(entry.key).or_insert(entry.key);
                *newest = newest.next_revision();
                entry.key = *newest;
            }
            self.sum = self.sum.wrapping_add(hash(entry));
            let highest = self.highest_sequences.entry(entity.key).or_insert(entity.shard_sequence);
            *highest = entity.shard_sequence.max(*highest);
        }
        Ok(())
    }

    fn compare(mut self, snapshot: &Snapshot, saved: &Layer) -> Result<()> {
        for rows in snapshot.stubs()?.read() {
            for entry in stubs::entries(&rows?) {
                self.sum = self.sum.wrapping_add(hash(entry?));
            }
        }
        let entities = self
            .highest_sequences
            .into_iter()
            .map(|(key, highest)| hash(Entry::of_entity(key, highest)));
        let found = saved
            .saved_entries()
            .try_fold(0u128, |sum, entry| entry.map(|entry| sum.wrapping_add(hash(entry))))?;
        if found != entities.fold(self.sum, u128::wrapping_add) {
            return Err(snapshot
                .folder
                .damaged(index::FOLDER, "its entries are not those of the events"));
        }
        Ok(())
    }
}
