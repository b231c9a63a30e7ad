//! Works out which events an erasure takes, and what that does to their chains of corrections.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use reprise_model::{Position, RecordTime, Result, Version};
use roaring::RoaringTreemap;

use super::target::Target;
use crate::{Filter, Header, Scan, Snapshot};

/// What one entity type loses.
#[derive(Default)]
pub struct Loss {
    pub entity_type: String,
    pub positions: RoaringTreemap,
    /// For each payload name in lower case, the events that stay and lose that field.
    pub values: BTreeMap<String, RoaringTreemap>,
    /// The lowest and the highest business time of the affected events, in microseconds.
    pub business_times: (i64, i64),
    /// Whether fields that the erased version added or widened stay, as later events may use them.
    pub keeps_fields: bool,
    pub reverts_fields_of: Option<Version>,
    /// The events whose ids stay taken.
    pub(super) blocking: RoaringTreemap,
    /// The blocking events whose ids stay taken only for the erased entity, as another has them
    /// now.
    pub(super) moved_away: RoaringTreemap,
    /// What each remaining correction of an erased event supersedes instead.
    pub(super) relinked: HashMap<i64, Option<i64>>,
    pub(super) touches_other_entities: bool,
}

/// For the position of each correction, the position that it supersedes and whether it is a void.
type Corrections = BTreeMap<i64, (i64, bool)>;

/// Returns the earlier revisions of an event, the nearest first.
fn ancestors(corrections: &Corrections, position: i64) -> impl Iterator<Item = i64> {
    successors(Some(position), |position| Some(corrections.get(position)?.0)).skip(1)
}

impl Loss {
    /// Returns the first and the last position of the events that lose a field.
    pub(super) fn redacted_span(&self) -> Option<(u64, u64)> {
        let first = self.values.values().filter_map(RoaringTreemap::min).min();
        first.zip(self.values.values().filter_map(RoaringTreemap::max).max())
    }

    pub(super) fn of_type(entity_type: &str) -> Self {
        let business_times = (i64::MAX, i64::MIN);
        Self { entity_type: entity_type.to_owned(), business_times, ..Self::default() }
    }

    /// Returns the events that go, or that lose a field.
    pub fn affected(&self) -> RoaringTreemap {
        self.values.values().fold(self.positions.clone(), |all, some| all | some)
    }

    /// Widens the span of business times to this one.
    pub(super) fn cover(&mut self, micros: i64) {
        let (low, high) = self.business_times;
        self.business_times = (low.min(micros), high.max(micros));
    }

    pub(super) fn contains(&self, position: i64) -> bool {
        self.positions.contains(position as u64)
    }

    /// Earlier revisions go too, or they would become current again.
    pub(super) fn take_earlier_revisions(&mut self, corrections: &Corrections) {
        for (position, (superseded, _)) in corrections.iter().rev() {
            if self.contains(*position) {
                self.touches_other_entities |= self.positions.insert(*superseded as u64);
            }
        }
        self.blocking = self.positions.clone();
        for (position, (superseded, _)) in corrections {
            self.blocking.remove(*position as u64);
            if !self.contains(*position) && self.contains(*superseded) {
                self.blocking.remove(ancestors(corrections, *position).last().unwrap_or(0) as u64);
                self.moved_away.insert(*superseded as u64);
            }
        }
        self.blocking |= &self.moved_away;
    }

    /// A void goes if it is left with nothing to cancel.
    fn relink(&mut self, corrections: &Corrections) {
        let is_void = |position: i64| corrections.get(&position).is_some_and(|(_, it)| *it);
        for (position, (superseded, _)) in corrections {
            if self.contains(*position) || !self.contains(*superseded) {
                continue;
            }
            self.touches_other_entities = true;
            let remaining = ancestors(corrections, *position).find(|it| !self.contains(*it));
            if is_void(*position) && remaining.is_none_or(is_void) {
                self.positions.insert(*position as u64);
            } else {
                self.relinked.insert(*position, remaining);
            }
        }
    }
}

impl Snapshot {
    /// Works out what the main line loses.
    pub fn losses(&self, target: &Target) -> Result<Vec<Loss>> {
        self.losses_with_parent(target, &[])
    }

    /// Works out what a line loses. A branch loses the events that its parent does, and no other
    /// inherited ones.
    pub fn losses_with_parent(&self, target: &Target, of_parent: &[Loss]) -> Result<Vec<Loss>> {
        let catalog = self.catalog();
        let fork = self.catalog().inherited_through().0 as u64;
        let filter = match target {
            Target::Entities { ids, .. } => {
                Filter { entity_ids: Some(ids.clone()), ..Filter::default() }
            }
            Target::Version(version) if catalog.has_of_main_line(*version) => {
                let info = self.version(*version)?;
                let after = Position(info.last_position.0 - info.events);
                let through = Some(info.last_position);
                Filter { after, through, ..Filter::default() }
            }
            Target::Values { entity_type, entity_id, fields, .. }
                if catalog.tables.contains_key(entity_type) =>
            {
                let loss = self.loss_of_values(entity_type, entity_id.as_deref(), fields)?;
                // A branch's views have to read its inherited events again.
                let inherits = of_parent.iter().any(|loss| loss.affected().rank(fork) > 0);
                let is_affected = inherits || !loss.values.is_empty();
                return Ok(if is_affected { vec![loss] } else { Vec::new() });
            }
            Target::Version(_) | Target::Values { .. } => return Ok(Vec::new()),
        };
        let mut losses = Vec::new();
        for entity_type in catalog.tables.keys().filter(|name| target.may_have(name)) {
            let mut loss = self.loss_of_events(entity_type, filter.clone())?;
            let inherited = of_parent.iter().filter(|loss| loss.entity_type == *entity_type);
            let inherited = inherited.flat_map(|loss| &loss.positions).take_while(|it| *it <= fork);
            let inherited: RoaringTreemap = inherited.collect();
            loss.positions |= &inherited;
            if loss.positions.is_empty() {
                continue;
            }
            let corrections = self.corrections_after(entity_type, Position(0))?;
            if matches!(target, Target::Entities { .. }) {
                loss.take_earlier_revisions(&corrections);
                loss.positions.remove_range(..=fork);
                loss.positions |= &inherited;
            }
            loss.relink(&corrections);
            if let Target::Version(version) = target {
                self.settle_fields(&mut loss, *version)?;
            }
            losses.push(loss);
        }
        Ok(losses)
    }

    pub(super) fn loss_of_events(&self, entity_type: &str, filter: Filter) -> Result<Loss> {
        let mut loss = Loss::of_type(entity_type);
        let headers = [Header::Position, Header::BusinessTime];
        self.scan(&Scan::of_headers(entity_type, self.present(), &headers, filter), |rows| {
            let found = rows.column(0).as_primitive::<Int64Type>().values();
            loss.positions.extend(found.iter().map(|position| *position as u64));
            let times = rows.column(1).as_primitive::<TimestampMicrosecondType>().values();
            times.iter().for_each(|time| loss.cover(*time));
            Ok(())
        })?;
        Ok(loss)
    }

    pub(crate) fn corrections_after(
        &self,
        entity_type: &str,
        after: Position,
    ) -> Result<Corrections> {
        let headers = [Header::Position, Header::Supersedes, Header::Void];
        let mut corrections = Corrections::new();
        let filter = Filter { after, ..Filter::default() };
        self.scan(&Scan::of_headers(entity_type, self.present(), &headers, filter), |rows| {
            let longs = |column: usize| rows.column(column).as_primitive::<Int64Type>();
            corrections.extend(longs(1).iter().enumerate().filter_map(|(row, superseded)| {
                Some((longs(0).value(row), (superseded?, rows.column(2).as_boolean().value(row))))
            }));
            Ok(())
        })?;
        Ok(corrections)
    }

    /// Decides whether the fields that an erased version grew are taken back. A mistaken import may
    /// have made text of a number, and its correction would then be text too.
    fn settle_fields(&self, loss: &mut Loss, version: Version) -> Result<()> {
        let (_, table) = self.table(&loss.entity_type)?;
        let grown = table.definition_at(version);
        if grown.fields != table.fields_before(version) {
            let after = self.version(version)?.last_position;
            let later =
                self.loss_of_events(&loss.entity_type, Filter { after, ..Filter::default() })?;
            loss.keeps_fields = !later.positions.is_subset(&loss.positions)
                || table.definition().decoded_before > version;
            loss.reverts_fields_of = (!loss.keeps_fields).then_some(version);
        }
        Ok(())
    }

    /// Returns the entities whose last event both happened and was recorded before `since`, each
    /// with the later of those times.
    pub fn quiet_entities(
        &self,
        entity_type: &str,
        since: RecordTime,
    ) -> Result<Vec<(String, RecordTime)>> {
        let (_, table) = self.table(entity_type)?;
        let mut latest: HashMap<String, i64> = HashMap::new();
        let archived = table.files.iter().map(|file| file.extent.record_times.0);
        let oldest = archived.chain(self.unarchived().1.map(RecordTime::micros)).min();
        if oldest.is_none_or(|oldest| oldest >= since.micros()) {
            return Ok(Vec::new());
        }
        let headers = [Header::EntityId, Header::BusinessTime, Header::RecordTime];
        let scan = Scan::of_headers(entity_type, self.present(), &headers, Filter::default());
        self.scan(&scan, |rows| {
            let times = |column| rows.column(column).as_primitive::<TimestampMicrosecondType>();
            for (row, id) in rows.column(0).as_string::<i32>().iter().flatten().enumerate() {
                let time = times(1).value(row).max(times(2).value(row));
                match latest.get_mut(id) {
                    Some(known) => *known = time.max(*known),
                    None => {
                        latest.insert(id.to_owned(), time);
                    }
                }
            }
            Ok(())
        })?;
        let quiet = latest.into_iter().map(|(id, time)| (id, RecordTime::from_micros(time)));
        Ok(quiet.filter(|(_, time)| *time < since).collect())
    }
}
