//! Removes the entities, values of fields, attempts and runs that are older than their retention.
//!
//! Each erasure rewrites files and rebuilds views. So a server waits until something is overdue by
//! a small part of its retention, and then takes everything that is due.

use std::collections::BTreeMap;
use std::time::Duration;

use reprise_model::definition::Retained;
use reprise_model::{RecordTime, Result};
use reprise_store::{ErasedField, Maintained, Snapshot, Target};

use crate::Engine;

/// A server waits until something is overdue by its retention divided by this.
const SERVER_DELAY_DIVISOR: u32 = 30;

/// One pass over all retentions.
struct Expiry<'a> {
    engine: &'a Engine,
    now: RecordTime,
    dry_run: bool,
}

impl Engine {
    pub(crate) fn apply_retentions(&self, dry_run: bool) -> Result<Maintained> {
        let catalog = self.store.snapshot()?.catalog().clone();
        let expiry = Expiry { engine: self, now: self.now(), dry_run };
        let mut done = Maintained::default();
        for (entity_type, table) in catalog.tables.iter() {
            let definition = table.definition();
            if let Some(length) = definition.retain {
                done.entities_erased += expiry.entities(entity_type, length)?;
            }
            if !definition.retain_fields.is_empty() {
                done.values_erased += expiry.values(entity_type, &definition.retain_fields)?;
            }
        }
        if let Some(length) = catalog.retentions.get(&Retained::Attempts) {
            done.attempts_removed = expiry.attempts(*length)?;
        }
        done.runs_removed = self.remove_old_runs(dry_run)?;
        Ok(done)
    }

    /// Returns how many runs are past their retention.
    pub(crate) fn remove_old_runs(&self, dry_run: bool) -> Result<u64> {
        let retention = self.store.snapshot()?.catalog().retentions.get(&Retained::Runs).copied();
        let Some(length) = retention else { return Ok(0) };
        let old = self.runs().older_than(self.now().before(length))?;
        if !dry_run {
            old.iter().try_for_each(|name| self.runs().remove(name))?;
        }
        Ok(old.len() as u64)
    }
}

/// Each of the methods that remove something returns how much was due.
impl Expiry<'_> {
    fn due(&self, length: Duration) -> RecordTime {
        self.now.before(length)
    }

    fn overdue(&self, length: Duration) -> RecordTime {
        match self.engine.is_served() {
            true => self.due(length).before(length / SERVER_DELAY_DIVISOR),
            false => self.due(length),
        }
    }

    fn entities(&self, entity_type: &str, length: Duration) -> Result<u64> {
        let quiet = |snapshot: &Snapshot| snapshot.quiet_entities(entity_type, self.due(length));
        let found = quiet(&self.engine.store.snapshot()?)?;
        if self.dry_run {
            return Ok(found.len() as u64);
        }
        let mut count = 0;
        if found.iter().any(|(_, last)| *last < self.overdue(length)) {
            // They are looked for again, since one of them may have got an event meanwhile.
            self.engine.store.erase(|snapshot| {
                let ids: Vec<String> = quiet(snapshot)?.into_iter().map(|(id, _)| id).collect();
                count = ids.len() as u64;
                let entity_type = entity_type.to_owned();
                Ok(Target::Entities {
                    entity_type,
                    ids,
                    is_expired: true,
                    dead_letters: Vec::new(),
                })
            })?;
        }
        Ok(count)
    }

    fn values(&self, entity_type: &str, lengths: &BTreeMap<String, Duration>) -> Result<u64> {
        let target = |bound: fn(&Self, Duration) -> RecordTime| {
            let field = |(column, length): (&String, &Duration)| ErasedField {
                column: column.clone(),
                before: Some(bound(self, *length)),
            };
            Target::Values {
                entity_type: entity_type.to_owned(),
                entity_id: None,
                fields: lengths.iter().map(field).collect(),
                dead_letters: Vec::new(),
            }
        };
        let snapshot = self.engine.store.snapshot()?;
        if self.dry_run {
            return count_values(&snapshot, &target(Self::due));
        }
        let mut count = 0;
        if count_values(&snapshot, &target(Self::overdue))? > 0 {
            self.engine.store.erase(|snapshot| {
                count = count_values(snapshot, &target(Self::due))?;
                Ok(target(Self::due))
            })?;
        }
        Ok(count)
    }

    fn attempts(&self, length: Duration) -> Result<u64> {
        let store = &self.engine.store;
        if store.snapshot()?.attempts_before(self.overdue(length))? == 0 {
            return Ok(0);
        }
        let count = store.snapshot()?.attempts_before(self.due(length))?;
        if !self.dry_run {
            store.remove_attempts_before(self.due(length))?;
        }
        Ok(count)
    }
}

/// Counts the values that the main line and its branches would lose.
fn count_values(main: &Snapshot, target: &Target) -> Result<u64> {
    let mut count = 0;
    for line in main.branches().iter().chain([main]) {
        for loss in line.losses(target)? {
            count += loss.values.values().map(|positions| positions.len()).sum::<u64>();
        }
    }
    Ok(count)
}
