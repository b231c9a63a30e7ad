//! Finds the few rows that a scan by id wants, without decoding the others.
//!
//! The id index gives an event's position. An entity's rows are found by *fingerprints*: 32 bits of
//! the hash of each row's entity id, worked out when a row group is first searched and kept in
//! memory. Both only narrow the search, and the rules then decide.

use std::sync::Arc;

use arrow::array::AsArray;
use parquet::arrow::arrow_reader::RowSelection;
use reprise_model::content::Key;
use reprise_model::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::cache::FileKey;
use super::rule::{Rule, passing};
use super::snapshot::Snapshot;
use crate::archive::columns::Header;
use crate::archive::file::Extent;
use crate::archive::parquet_file::ParquetFile;

/// With more ids than this, reading the whole column is as quick.
const FEW_ENTITIES: usize = 16;
const FEW_EVENTS: usize = 10_000;

/// A row group, and what its statistics say.
pub(super) struct RowGroup<'a> {
    pub file: &'a ParquetFile,
    pub number: usize,
    pub extent: Extent,
}

fn fingerprint(id: &str) -> u32 {
    xxh3_64(id.as_bytes()) as u32
}

impl Snapshot {
    /// Returns a rule that keeps these events among those in files, with their corrections and
    /// perhaps a few others. There is none if the index cannot tell, as it is only a cache.
    pub(super) fn indexed(&self, entity_type: &str, ids: &[String]) -> Option<Rule> {
        if ids.len() > FEW_EVENTS || !self.state.is_indexed() {
            return None;
        }
        let mut found = Vec::new();
        for key in ids.iter().map(|id| Key::of_event(entity_type, id)) {
            let mut runs = self.catalog().runs.iter();
            runs.try_for_each(|run| run.find(&self.folder, key, &mut found)).ok()?;
        }
        let mut positions: Vec<i64> = found.iter().map(|revision| revision.position).collect();
        positions.sort_unstable();
        positions.dedup();
        Some(Rule::At(positions.into()))
    }

    /// Returns whether statistics and bloom filters allow for the ids that the rules want.
    pub(super) fn may_hold_ids(&self, group: &RowGroup<'_>, rules: &[Rule]) -> Result<bool> {
        let has_positions = rules.iter().any(|rule| matches!(rule, Rule::At(_)));
        for rule in rules.iter().filter(|_| !has_positions) {
            let Rule::OneOf(header, ids) = rule else { continue };
            let chunk = group.file.chunk(group.number, header.name());
            let range = (chunk.and_then(|chunk| chunk.statistics()))
                .and_then(|statistics| statistics.min_bytes_opt().zip(statistics.max_bytes_opt()));
            let is_in_range = range.is_none_or(|(lowest, highest)| {
                ids.iter().any(|id| (lowest..=highest).contains(&id.as_bytes()))
            });
            let has_fingerprints = || {
                few_entities(rule).is_some() && self.cache.fingerprints.get(&group.key()).is_some()
            };
            if !is_in_range
                || !(has_fingerprints() || group.file.may_hold(group.number, header.name(), ids)?)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Selects the rows that may pass, if they are so few that it pays to find them first.
    pub(super) fn select(
        &self,
        group: &RowGroup<'_>,
        rules: &[Rule],
    ) -> Result<Option<RowSelection>> {
        let (first, last) = group.extent.positions;
        let rows = group.extent.rows as usize;
        let has_no_gaps = last - first + 1 == rows as i64;
        let positions = rules.iter().find_map(|rule| rule.few_positions(&group.extent));
        let candidates: Vec<usize> = if let Some(positions) = positions.filter(|_| has_no_gaps) {
            positions.into_iter().map(|position| (position - first) as usize).collect()
        } else if let Some(ids) = rules.iter().find_map(few_entities) {
            rows_like(&self.fingerprints(group)?, ids)
        } else if rules.iter().any(Rule::is_selective) {
            let cheapest = rules.iter().find(|rule| matches!(rule, Rule::At(_)));
            let rules = cheapest.map_or(rules, std::slice::from_ref);
            let is_needed = |name: &str| rules.iter().any(|rule| rule.needs(name));
            let keys = group.file.read(group.number, is_needed, None)?;
            passing(rules, &keys).values().set_indices().collect()
        } else {
            return Ok(None);
        };
        let ranges = candidates.into_iter().map(|row| row..row + 1);
        Ok(Some(RowSelection::from_consecutive_ranges(ranges, rows)))
    }

    fn fingerprints(&self, group: &RowGroup<'_>) -> Result<Arc<[u32]>> {
        if let Some(known) = self.cache.fingerprints.get(&group.key()) {
            return Ok(known);
        }
        let rows = group.file.read(group.number, |name| name == Header::EntityId.name(), None)?;
        let ids = rows.columns().first().ok_or_else(|| Error::bug("events have no entity ids"))?;
        let ids = ids.as_string::<i32>();
        let made: Arc<[u32]> =
            (0..rows.num_rows()).map(|row| fingerprint(ids.value(row))).collect();
        self.cache.fingerprints.put(group.key(), made.clone(), size_of_val(&*made));
        Ok(made)
    }
}

fn rows_like(fingerprints: &[u32], ids: &[String]) -> Vec<usize> {
    const STRIDE: usize = 256;
    let mut rows = Vec::new();
    for wanted in ids.iter().map(|id| fingerprint(id)) {
        for (first, stride) in (0..).step_by(STRIDE).zip(fingerprints.chunks(STRIDE)) {
            if stride.contains(&wanted) {
                rows.extend((first..).zip(stride).filter(|(_, it)| **it == wanted).map(|it| it.0));
            }
        }
    }
    rows.sort_unstable();
    rows.dedup();
    rows
}

impl RowGroup<'_> {
    fn key(&self) -> (FileKey, usize) {
        (FileKey::of(&self.file.file), self.number)
    }
}

fn few_entities(rule: &Rule) -> Option<&[String]> {
    match rule {
        Rule::OneOf(Header::EntityId, ids) if ids.len() <= FEW_ENTITIES => Some(ids),
        _ => None,
    }
}
