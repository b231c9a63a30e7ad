//! A branch's corrections count in the place of the events that they correct.
//!
//! A *chain* is the revisions of one event id. Suppose that the main line has an event at position
//! 7 and a correction of it at 40, and that a branch corrects it again at 90. The branch then reads
//! as if the content of 90 had arrived at 7, and 40 never had. After a void, none of them has.
//!
//! To most readers the place makes no difference. They get row 90 as an ordinary correction, with
//! the record time of 7. A view that goes by the order of arrival reads the log
//! [in place](Snapshot::in_place), and gets row 90 instead of row 7.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::{concat_batches, interleave};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use reprise_model::{Error, Position, Result};
use roaring::RoaringTreemap;

use super::cache::Chains;
use super::logical::Column;
use super::request::{Filter, Scan};
use super::snapshot::{CorrectionMode, Snapshot};
use crate::archive::columns::Header;

/// One revision takes about this much memory.
const REVISION_BYTES: usize = 64;
/// The columns that say where an event arrived, and not what it was.
const OF_PLACE: [Header; 4] =
    [Header::Position, Header::Version, Header::RecordTime, Header::Supersedes];

/// What reading in place does to a scan.
pub(super) struct Replacements {
    pub dropped: Arc<RoaringTreemap>,
    /// For a first revision, the one whose content it gets.
    latest: HashMap<i64, i64>,
    scan: Scan,
}

impl Snapshot {
    /// Reads the log as if the branch's corrections through a position had been the originals.
    /// Scans of current events are not changed, and others must filter by position alone.
    pub fn in_place(&self, through: Position) -> Self {
        self.showing(CorrectionMode::InPlace(through))
    }

    fn showing(&self, mode: CorrectionMode) -> Self {
        let mut snapshot = self.clone();
        snapshot.correction_mode = mode;
        snapshot
    }

    /// Returns `None` unless this is a branch that has corrected or voided events of the type.
    pub(super) fn chains(&self, entity_type: &str) -> Result<Option<Arc<Chains>>> {
        let table = &self.catalog().tables[entity_type];
        let Some((id, last)) = self.catalog().branch_id().zip(table.edits.last()) else {
            return Ok(None);
        };
        let key = (id, entity_type.to_owned(), *last, self.catalog().last_erasure());
        if let Some(known) = self.cache.chains.get(&key) {
            return Ok(Some(known));
        }
        let stored = self.without(RoaringTreemap::new()).showing(CorrectionMode::AsStored);
        let chains = Arc::new(Chains::read(&stored, entity_type)?);
        self.cache.chains.put(key, chains.clone(), chains.firsts.len() * REVISION_BYTES);
        Ok(Some(chains))
    }
}

fn longs(rows: &RecordBatch, column: usize) -> &arrow::array::Int64Array {
    rows.column(column).as_primitive::<Int64Type>()
}

fn stored_positions(stored: &RecordBatch) -> Result<&[i64]> {
    let positions = stored.column_by_name(Header::Position.name());
    let positions = positions.ok_or_else(|| Error::bug("the positions were not read"))?;
    Ok(positions.as_primitive::<Int64Type>().values())
}

impl Chains {
    fn read(snapshot: &Snapshot, entity_type: &str) -> Result<Self> {
        let scan = |third: Header, filter: Filter| {
            let headers = [Header::Position, Header::Supersedes, third];
            Scan::of_headers(entity_type, snapshot.present(), &headers, filter)
        };
        let mut own = Vec::new();
        let mut links = BTreeMap::new();
        let after = snapshot.catalog().inherited_through();
        snapshot.scan(&scan(Header::Void, Filter { after, ..Filter::default() }), |rows| {
            for (row, superseded) in longs(&rows, 1).iter().enumerate() {
                let Some(superseded) = superseded else { continue };
                own.push((longs(&rows, 0).value(row), rows.column(2).as_boolean().value(row)));
                links.insert(longs(&rows, 0).value(row), superseded);
            }
            Ok(())
        })?;
        let mut unread: Vec<i64> = links.values().copied().collect();
        unread.retain(|position| !links.contains_key(position));
        let mut record_times = HashMap::new();
        while !unread.is_empty() {
            unread.sort_unstable();
            let positions = Some(std::mem::take(&mut unread).into());
            let filter = Filter { positions, ..Filter::default() };
            snapshot.scan(&scan(Header::RecordTime, filter), |rows| {
                let times = rows.column(2).as_primitive::<TimestampMicrosecondType>();
                for (row, position) in longs(&rows, 0).values().iter().enumerate() {
                    if longs(&rows, 1).is_valid(row) {
                        links.insert(*position, longs(&rows, 1).value(row));
                        unread.push(longs(&rows, 1).value(row));
                    } else {
                        record_times.insert(*position, times.value(row));
                    }
                }
                Ok(())
            })?;
        }
        let mut firsts = HashMap::with_capacity(links.len());
        for (position, superseded) in links {
            let first = successors(Some(superseded), |it| firsts.get(it).copied()).last();
            if let Some(first) = first {
                firsts.insert(position, first);
            }
        }
        Ok(Self { own, firsts, record_times })
    }

    /// Gives the branch's corrections among some stored rows the record times of their chains.
    pub(super) fn with_first_record_times(&self, stored: RecordBatch) -> Result<RecordBatch> {
        let Ok(index) = stored.schema().index_of(Header::RecordTime.name()) else {
            return Ok(stored);
        };
        let own = stored.column(index).as_primitive::<TimestampMicrosecondType>();
        let times = stored_positions(&stored)?.iter().zip(own.values()).map(|(position, own)| {
            *self.firsts.get(position).and_then(|it| self.record_times.get(it)).unwrap_or(own)
        });
        let times = TimestampMicrosecondArray::from_iter_values(times);
        let mut columns = stored.columns().to_vec();
        columns[index] = Arc::new(times.with_data_type(own.data_type().clone()));
        RecordBatch::try_new(stored.schema(), columns).map_err(Error::bug)
    }

    pub(super) fn replacements(
        &self,
        scan: &Scan,
        through: Position,
        hidden: Option<&RoaringTreemap>,
    ) -> Replacements {
        let is_shown = |position: i64| hidden.is_none_or(|it| !it.contains(position as u64));
        let counted = self.own.iter().filter(|(it, _)| *it <= through.0 && is_shown(*it));
        let last: HashMap<i64, (i64, bool)> = counted.map(|it| (self.firsts[&it.0], *it)).collect();
        let later = self.firsts.iter().filter(|(_, first)| last.contains_key(first));
        let voided = last.iter().filter(|(_, (_, is_void))| *is_void).map(|(first, _)| *first);
        let mut dropped: Vec<i64> = later.map(|(position, _)| *position).chain(voided).collect();
        dropped.sort_unstable();
        let corrected = last.into_iter().filter(|(_, (_, is_void))| !is_void);
        Replacements {
            dropped: Arc::new(dropped.into_iter().map(|position| position as u64).collect()),
            latest: corrected.map(|(first, (position, _))| (first, position)).collect(),
            scan: scan.clone(),
        }
    }
}

impl Replacements {
    /// `rows` are the scan's columns of the `stored` rows.
    pub fn apply(
        &self,
        snapshot: &Snapshot,
        stored: &RecordBatch,
        rows: RecordBatch,
    ) -> Result<RecordBatch> {
        let latest = stored_positions(stored)?.iter().map(|it| self.latest.get(it).copied());
        let latest: Vec<Option<i64>> = latest.collect();
        let mut wanted: Vec<i64> = latest.iter().flatten().copied().collect();
        if wanted.is_empty() {
            return Ok(rows);
        }
        wanted.sort_unstable();
        let mut scan = self.scan.clone();
        scan.moment.position = snapshot.catalog().position;
        scan.moment.recorded_by = None;
        scan.filter = Filter { positions: Some(wanted.clone().into()), ..Filter::default() };
        let mut batches = Vec::new();
        snapshot.showing(CorrectionMode::AsStored).scan(&scan, |rows| {
            batches.push(rows);
            Ok(())
        })?;
        let corrections = concat_batches(&rows.schema(), &batches).map_err(Error::bug)?;
        assert_eq!(corrections.num_rows(), wanted.len(), "a branch's correction is missing");
        let pick = |(row, latest): (usize, &Option<i64>)| {
            latest.map_or((0, row), |position| (1, wanted.partition_point(|it| *it < position)))
        };
        let picks: Vec<(usize, usize)> = latest.iter().enumerate().map(pick).collect();
        let column = |(index, column): (usize, &Column)| match column {
            Column::Header(header) if OF_PLACE.contains(header) => Ok(rows.column(index).clone()),
            _ => interleave(&[rows.column(index), corrections.column(index)], &picks),
        };
        let columns: Result<Vec<ArrayRef>, _> =
            scan.columns.iter().enumerate().map(column).collect();
        columns.and_then(|columns| RecordBatch::try_new(rows.schema(), columns)).map_err(Error::bug)
    }
}
