//! Finds the events that reach into a closed period.
//!
//! An event does if it happened before the period's bound, or if it supersedes one that did.

use std::collections::{BTreeMap, HashSet};

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use reprise_model::names::quote;
use reprise_model::{Error, RecordTime, Result, Version};

use super::request::{Filter, Scan};
use super::snapshot::Snapshot;
use crate::archive::columns::Header;
use crate::catalog::Period;
use crate::numbered::NumberedBatch;

/// For each commit that reaches into a period, how many of its events do.
pub type Reaching = BTreeMap<Version, i64>;

impl Snapshot {
    /// Fails if a commit would store an event that reaches into a locked period, and gives its row.
    /// A branch is for trying things out, so nothing is locked there.
    pub(crate) fn check_unlocked(&self, events: &NumberedBatch) -> Result<(), (usize, Error)> {
        let locked = self.catalog().closed_periods().filter(|period| period.is_locked);
        let latest = locked.max_by_key(|period| period.before);
        let Some(period) = latest.filter(|_| self.catalog().fork.is_none()) else { return Ok(()) };
        match self.first_reaching(period, events).map_err(|error| (0, error))? {
            None => Ok(()),
            Some(row) => Err((row, self.locked(period, events.batch.row(row).event_id()))),
        }
    }

    fn first_reaching(&self, period: &Period, events: &NumberedBatch) -> Result<Option<usize>> {
        let happened_before =
            |row: &usize| events.batch.row(*row).business_time().micros() < period.before;
        if let Some(row) = events.stored_rows().find(happened_before) {
            return Ok(Some(row));
        }
        let types = events.batch.entity_types().iter();
        for entity_type in types.filter(|name| self.catalog().tables.contains_key(*name)) {
            let superseded = events.corrections.iter().map(|it| it.supersedes).collect();
            let within = self.within(period, entity_type, superseded)?;
            if let Some(found) =
                events.corrections.iter().find(|it| within.contains(&it.supersedes))
            {
                return Ok(Some(found.row as usize));
            }
        }
        Ok(None)
    }

    fn locked(&self, period: &Period, event_id: &str) -> Error {
        let zone = self.catalog().zone().unwrap_or(reprise_model::Zone::UTC);
        Error::invalid(format!(
            "the event {} reaches into the period {}, which is locked before {}. Give it a later time, or reopen the period with `reprise close --reopen`",
            quote(event_id),
            quote(&period.name),
            zone.format(RecordTime::from_micros(period.before)),
        ))
    }

    /// Returns those of `positions` that hold an event of the period. A void is not such an event.
    fn within(
        &self,
        period: &Period,
        entity_type: &str,
        mut positions: Vec<i64>,
    ) -> Result<HashSet<i64>> {
        let mut within = HashSet::new();
        if positions.is_empty() {
            return Ok(within);
        }
        positions.sort_unstable();
        let filter = Filter { positions: Some(positions.into()), ..Filter::default() };
        let headers = [Header::Position, Header::BusinessTime, Header::Void];
        self.scan(&Scan::of_headers(entity_type, self.present(), &headers, filter), |rows| {
            let times = rows.column(1).as_primitive::<TimestampMicrosecondType>();
            let is_within = |row: &usize| {
                times.value(*row) < period.before && !rows.column(2).as_boolean().value(*row)
            };
            let positions = rows.column(0).as_primitive::<Int64Type>();
            within.extend((0..rows.num_rows()).filter(is_within).map(|row| positions.value(row)));
            Ok(())
        })?;
        Ok(within)
    }

    /// Returns the commits since a period was closed that reach into it.
    pub fn reaching(&self, period: &Period) -> Result<Reaching> {
        let after = self.version(period.version)?.last_position;
        let mut reaching = Reaching::new();
        let headers = [Header::Version, Header::BusinessTime, Header::Supersedes];
        for entity_type in self.catalog().tables.keys() {
            let filter = Filter { after, ..Filter::default() };
            let mut moved = Vec::new();
            self.scan(&Scan::of_headers(entity_type, self.present(), &headers, filter), |rows| {
                let longs = |column: usize| rows.column(column).as_primitive::<Int64Type>();
                let times = rows.column(1).as_primitive::<TimestampMicrosecondType>().values();
                for ((version, time), superseded) in
                    longs(0).values().iter().zip(times).zip(longs(2))
                {
                    if *time < period.before {
                        *reaching.entry(Version(*version)).or_default() += 1;
                    } else if let Some(position) = superseded {
                        moved.push((Version(*version), position));
                    }
                }
                Ok(())
            })?;
            let within = self.within(period, entity_type, moved.iter().map(|it| it.1).collect())?;
            for (version, _) in moved.into_iter().filter(|(_, it)| within.contains(it)) {
                *reaching.entry(version).or_default() += 1;
            }
        }
        Ok(reaching)
    }
}
