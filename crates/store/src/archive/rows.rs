//! Turns numbered events into the archive's columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use reprise_model::batch::{self, EventBatch};
use reprise_model::fields::Fields;
use reprise_model::schema::Schemas;
use reprise_model::{Error, Event, RecordTime, Result, Version};

use super::columns::{self, Header};
use super::field_columns::{FieldColumns, Targets};
use super::header_columns::HeaderColumns;
use crate::log::commit::{Change, Commit, Placement};

const GROUP_ROWS: usize = 128 * 1024;
const GROUP_CELLS: usize = 8 << 20;
pub const GROUP_BYTES: usize = 64 << 20;

/// The most rows in one row group: fewer if they are very wide.
pub fn group_rows(columns: usize) -> usize {
    GROUP_ROWS.min(GROUP_CELLS / columns.max(1))
}

#[derive(Clone, Copy)]
pub struct Placed {
    pub row: u32,
    pub version: Version,
    /// 0 until its import commits, unless the row has one of its own.
    pub record_time: RecordTime,
    pub placement: Placement,
}

/// Some rows of a batch, all of one entity type.
pub struct Slice {
    pub batch: Arc<EventBatch>,
    pub rows: Vec<Placed>,
}

/// The events in the log, by entity type. `wanted` chooses among them, given each with its position.
pub fn slices_of_log<'a>(
    commits: &'a [Arc<Commit>],
    schemas: &Schemas,
    wanted: impl Fn(&Event, i64) -> bool,
) -> Result<BTreeMap<&'a str, Vec<Slice>>> {
    // A batch has the fields of the schemas of its time.
    let adds_schema = |commit: &Arc<Commit>| {
        commit.changes.iter().any(|change| matches!(change, Change::Schema { .. }))
    };
    let first_current = commits.iter().rposition(adds_schema).unwrap_or(0);
    let mut by_type: BTreeMap<&str, Slices> = BTreeMap::new();
    for (number, commit) in commits.iter().enumerate() {
        let kept = commit.batch.as_ref().filter(|_| number >= first_current);
        let (version, record_time) = (commit.info.version, commit.info.record_time);
        for (index, (placement, event)) in commit.events.iter().enumerate() {
            if !wanted(event, placement.position) {
                continue;
            }
            let slices = by_type.entry(&event.entity_type).or_default();
            let placed = |row: u32| Placed { row, version, record_time, placement: *placement };
            match kept {
                Some(batch) => slices.of(batch, schemas).push(placed(index as u32)),
                None => {
                    slices.batch.push_event(&batch::Header::of_event(event, 0), &event.payload)?;
                    slices.rows.push(placed(slices.rows.len() as u32));
                }
            }
        }
    }
    by_type.values_mut().for_each(|slices| slices.end_batch(schemas));
    Ok(by_type.into_iter().map(|(name, slices)| (name, slices.done)).collect())
}

/// One entity type's slices, and after them a batch of the events that had to be parsed again.
#[derive(Default)]
struct Slices {
    done: Vec<Slice>,
    batch: EventBatch,
    rows: Vec<Placed>,
}

impl Slices {
    fn end_batch(&mut self, schemas: &Schemas) {
        if !self.rows.is_empty() {
            self.batch.decode_payloads(schemas, 0..self.rows.len());
            let batch = Arc::new(std::mem::take(&mut self.batch));
            self.done.push(Slice { batch, rows: std::mem::take(&mut self.rows) });
        }
    }

    /// Where the next rows of a batch go.
    fn of(&mut self, batch: &Arc<EventBatch>, schemas: &Schemas) -> &mut Vec<Placed> {
        self.end_batch(schemas);
        if self.done.last().is_none_or(|last| !Arc::ptr_eq(&last.batch, batch)) {
            self.done.push(Slice { batch: batch.clone(), rows: Vec::new() });
        }
        let last = self.done.len() - 1;
        &mut self.done[last].rows
    }
}

/// The rows of some slices, in pieces no longer than a row group.
pub fn groups(fields: &Fields, slices: &[Slice]) -> impl Iterator<Item = Result<RecordBatch>> {
    let most = group_rows(fields.len());
    let pieces = slices.iter().flat_map(move |slice| {
        slice
            .rows
            .chunks(most)
            .map(|rows| Slice { batch: slice.batch.clone(), rows: rows.to_vec() })
    });
    let mut pieces = pieces.peekable();
    std::iter::from_fn(move || {
        let (mut group, mut rows) = (Vec::new(), 0);
        while let Some(piece) = pieces.next_if(|piece| rows + piece.rows.len() <= most) {
            rows += piece.rows.len();
            group.push(piece);
        }
        (rows > 0).then(|| to_columns(fields, &group))
    })
}

pub fn to_columns(fields: &Fields, slices: &[Slice]) -> Result<RecordBatch> {
    let count = slices.iter().map(|slice| slice.rows.len()).sum();
    let (mut header, mut parts) = (HeaderColumns::new(count), FieldColumns::new(fields, count));
    let mut index = 0;
    for Slice { batch, rows } in slices {
        let Some(first) = rows.first() else { continue };
        let mut targets = Targets::new(fields, batch, first.placement.position);
        for placed in rows {
            if !targets.hold_at(placed.placement.position) {
                targets = Targets::new(fields, batch, placed.placement.position);
            }
            let row = &batch.rows()[placed.row as usize];
            header.push(index, batch, row, placed);
            parts.push(index, batch, row, &targets)?;
            index += 1;
        }
    }
    let (parts, cleared) = parts.finish();
    let header = Header::ALL.map(|column| header.finish(column).unwrap_or_else(|| cleared.clone()));
    RecordBatch::try_new(columns::schema(fields), header.into_iter().chain(parts).collect())
        .map_err(Error::bug)
}
