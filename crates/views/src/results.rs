//! The results of a view are its rows, its errors, its late events, and a changelog of how each
//! commit changed them. Each kind has its own space of [keys](crate::state::key).

use reprise_model::{Result, Version};
use serde::{Deserialize, Serialize};

use crate::state::{Batch, Key, Layered, SortedMap, Space, Spine, key};

/// The view's rows. A key's suffix is the row.
pub const ROWS: Space = Space::IN_SPINE;
/// Rows that could not be computed. A key's suffix is the event's position and the message.
pub const FAILURES: Space = Space(1);
/// Rows that were left out under `on_error = 'skip'`. The keys are like those of [`FAILURES`].
pub const SKIPPED: Space = Space(2);
/// Late events. A key's bucket is the event's position.
pub const LATE: Space = Space(3);
/// The changelog. A key's bucket is the version, its group says whether it adds or retracts, and
/// its suffix is the key of a row or an error.
pub const CHANGELOG: Space = Space(4);
/// Unsorted rows. A key's bucket is the number of a [chunk](crate::chunks).
pub const CHUNKS: Space = Space(u16::MAX);
pub const FIRST_FREE_SPACE: u16 = 5;

/// Returns the row of a [`CHANGELOG`] entry.
pub fn row_of(entry: &[u8]) -> &[u8] {
    key::suffix(key::suffix(entry))
}

/// Returns 1 for a [`CHANGELOG`] entry that adds, and -1 for one that retracts.
pub fn sign_of(entry: &[u8]) -> i64 {
    if key::group(entry) == [1] { 1 } else { -1 }
}

#[derive(Clone, Default)]
pub struct Results {
    pub rows: Spine,
    pub current: SortedMap,
    pub changelog: SortedMap,
    pub counts: Counts,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    /// The changelog has every commit after this one.
    pub logged_after: Version,
    pub logged_entries: u64,
    pub rows: i64,
    #[serde(rename = "piles")]
    pub chunks: i64,
    pub late_events: i64,
    pub skipped: i64,
}

impl Results {
    pub fn parts(&mut self) -> [&mut dyn Layered; 3] {
        [&mut self.rows, &mut self.current, &mut self.changelog]
    }

    /// Records changes to rows. The batch has keys of [`ROWS`], in any order.
    pub fn record_rows(&mut self, rows: &Batch, version: Version) -> Result<()> {
        let (rows, _) = rows.consolidated();
        if version > self.counts.logged_after {
            rows.iter().try_for_each(|(key, weight)| self.log(key, weight, version))?;
        }
        self.counts.rows += rows.weights.iter().sum::<i64>();
        self.rows.add(rows)
    }

    /// Adds or retracts an error.
    pub fn record(&mut self, key: Key, weight: i64, version: Version) -> Result<()> {
        if version > self.counts.logged_after {
            self.log(&key, weight, version)?;
        }
        if SKIPPED.holds(&key) {
            self.counts.skipped += weight;
        }
        self.current.add(key, weight).map(drop)
    }

    /// Adds a change to the changelog, which keeps one net weight for a key in a commit. A commit's
    /// retractions sort before what it adds.
    pub fn log(&mut self, key: &[u8], weight: i64, version: Version) -> Result<()> {
        let entry = |weight: i64| CHANGELOG.key(version.0, &[u8::from(weight > 0)]).with(key);
        let opposite = self.changelog.number(&entry(-weight))?.unwrap_or(0);
        let cancelled = weight.signum() * weight.abs().min(opposite.abs());
        if cancelled != 0 {
            let is_gone = self.changelog.add(entry(-weight), cancelled)? == 0;
            self.counts.logged_entries -= u64::from(is_gone);
        }
        if cancelled != weight {
            let rest = weight - cancelled;
            let is_new = self.changelog.add(entry(weight), rest)? == rest;
            self.counts.logged_entries += u64::from(is_new);
        }
        Ok(())
    }

    pub fn record_late(&mut self, position: i64) -> Result<()> {
        let key = LATE.key(position, &[]);
        if self.current.number(&key)?.is_none() {
            self.counts.late_events += 1;
            self.current.put(key, Vec::new());
        }
        Ok(())
    }

    /// Forgets the commits through `version`, and then more of the oldest while there are too many entries.
    pub fn trim_changelog(
        &mut self,
        mut version: Version,
        most_entries: u64,
        newest: Version,
    ) -> Result<()> {
        let first = self.counts.logged_after.0 + 1;
        if self.counts.logged_entries > most_entries {
            let mut excess = self.counts.logged_entries - most_entries / 2;
            self.changelog.scan(CHANGELOG, &CHANGELOG.key(first, &[]), i64::MAX, |key, _| {
                version = version.max(Version(key::bucket(key)));
                excess -= 1;
                excess > 0
            })?;
        }
        if version >= newest {
            self.changelog = SortedMap::default();
            self.counts.logged_entries = 0;
        } else {
            self.counts.logged_entries -=
                self.changelog.delete_buckets(CHANGELOG, first..version.0 + 1)? as u64;
        }
        self.counts.logged_after = self.counts.logged_after.max(version);
        Ok(())
    }

    /// Undoes the commits after a version, which the changelog must have. Late events stay.
    pub fn rewind(&mut self, version: Version) -> Result<()> {
        let mut rows = Batch::default();
        let mut errors = Vec::new();
        self.changelog.scan_buckets(CHANGELOG, version.0 + 1..i64::MAX, |entry, weight| {
            let key = key::suffix(entry);
            let weight = -crate::bytes::Reader(weight).number();
            match ROWS.holds(key) {
                true => rows.push([key], weight),
                false => errors.push((Key(key.to_vec()), weight)),
            }
        })?;
        self.record_rows(&rows, Version(0))?;
        errors.into_iter().try_for_each(|(key, weight)| self.record(key, weight, Version(0)))
    }
}
