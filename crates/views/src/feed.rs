//! A feed reads the events of several entity types together, in position order and in bounded
//! memory.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::{concat_batches, sort_to_indices, take_record_batch};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use reprise_model::{Error, Position, Result, Version};
use reprise_store::{Column, Filter, Header, Piece, Scan, Snapshot};

use crate::jumps;
use crate::watermark::Arrival;

/// The most events of one entity type in a step. In a longer step more changes cancel each other,
/// but fewer columns stay in the CPU's cache.
const STEP_EVENTS: usize = 65_536;
/// A piece that may have this many rows is read ahead on another thread.
const AHEAD_ROWS: u64 = 50_000;
/// The first columns of every slice.
pub const KEYS: [Header; 4] = [Header::Position, Header::Version, Header::Supersedes, Header::Void];

/// The events of one entity type in one step.
pub struct Slice {
    pub scan: Arc<Scan>,
    pub rows: RecordBatch,
    /// The events that these correct or void, in position order.
    pub superseded: Option<RecordBatch>,
    snapshot: Snapshot,
    /// Few steps need the entity ids, so they are read on first use.
    entity_ids: OnceCell<Result<Option<RecordBatch>>>,
}

pub fn positions(rows: &RecordBatch) -> &[i64] {
    rows.column(0).as_primitive::<Int64Type>().values()
}

fn versions(rows: &RecordBatch) -> &[i64] {
    rows.column(1).as_primitive::<Int64Type>().values()
}

fn supersedes(rows: &RecordBatch) -> &Int64Array {
    rows.column(2).as_primitive()
}

pub fn is_void(rows: &RecordBatch, row: usize) -> bool {
    let voids: &BooleanArray = rows.column(3).as_boolean();
    voids.is_valid(row) && voids.value(row)
}

impl Slice {
    pub fn new(
        snapshot: &Snapshot,
        scan: Arc<Scan>,
        rows: RecordBatch,
        superseded: Option<RecordBatch>,
    ) -> Self {
        Self { scan, rows, superseded, snapshot: snapshot.clone(), entity_ids: OnceCell::new() }
    }

    pub fn index_of(&self, column: Column) -> Result<usize> {
        let index = self.scan.columns.iter().position(|read| *read == column);
        index.ok_or_else(|| Error::bug(format!("the view did not read {column:?}")))
    }

    /// Returns the position that a row corrects or voids.
    pub fn supersedes(&self, row: usize) -> Option<i64> {
        let column = supersedes(&self.rows);
        column.is_valid(row).then(|| column.value(row))
    }

    pub fn arrivals(&self, source: Option<Header>) -> Result<impl Iterator<Item = Arrival<'_>>> {
        let column = |header: Header| -> Result<&ArrayRef> {
            Ok(self.rows.column(self.index_of(Column::Header(header))?))
        };
        let times = |header: Header| {
            Ok::<_, Error>(column(header)?.as_primitive::<TimestampMicrosecondType>().values())
        };
        let business_times = times(Header::BusinessTime)?;
        let record_times = times(Header::RecordTime)?;
        let sources = source.map(column).transpose()?.map(|sources| sources.as_string::<i32>());
        let has_corrections = self.superseded.is_some();
        Ok(positions(&self.rows).iter().enumerate().map(
            #[inline(always)]
            move |(row, position)| Arrival {
                position: *position,
                business_time: business_times[row],
                record_time: record_times[row],
                source: sources
                    .filter(|sources| sources.is_valid(row))
                    .map_or("", |sources| sources.value(row)),
                is_void: has_corrections && is_void(&self.rows, row),
            },
        ))
    }
}

/// The events of one step. No event between the first and the last is missing.
#[derive(Default)]
pub struct Events {
    pub slices: Vec<Slice>,
    pub last_position: Position,
    pub last_version: Version,
}

impl Events {
    /// Makes the input of a step that has no events, at a place in the log.
    pub fn none_at(last_position: Position, last_version: Version) -> Self {
        Self { slices: Vec::new(), last_position, last_version }
    }

    /// Returns the [hash](jumps::entity) of the entity whose event lies at a position.
    pub fn entity_at(&self, position: i64) -> Result<u64> {
        for Slice { scan, rows, snapshot, entity_ids, .. } in &self.slices {
            let Ok(row) = positions(rows).binary_search(&position) else { continue };
            let read = entity_ids.get_or_init(|| {
                let columns = [Header::Position, Header::EntityId].map(Column::Header).into();
                let scan = Scan { columns, ..(**scan).clone() };
                events_at(snapshot, &[scan], positions(rows).to_vec())
            });
            if let Some(ids) = read.as_ref().map_err(Error::clone)? {
                let id = ids.column(1).as_string::<i32>().value(row);
                return Ok(jumps::entity(&scan.entity_type, id));
            }
        }
        Err(Error::bug(format!("the step has no event at position {position}")))
    }
}

struct ScanReader {
    scan: Arc<Scan>,
    pieces: std::vec::IntoIter<Piece>,
    batches: VecDeque<RecordBatch>,
    ahead: Option<JoinHandle<Result<Vec<RecordBatch>>>>,
}

impl ScanReader {
    /// A large piece is decoded on another thread while the one before it is in use.
    fn fill(&mut self) -> Result<()> {
        while self.batches.is_empty()
            && let Some(piece) = self.pieces.next()
        {
            let ahead = self.ahead.take();
            let next =
                self.pieces.as_slice().first().filter(|next| next.most_rows >= AHEAD_ROWS).cloned();
            self.ahead =
                next.and_then(|next| thread::Builder::new().spawn(move || next.read()).ok());
            self.batches =
                ahead.and_then(|ahead| ahead.join().ok()).unwrap_or_else(|| piece.read())?.into();
        }
        Ok(())
    }
}

pub struct Feed<'a> {
    snapshot: &'a Snapshot,
    readers: Vec<ScanReader>,
}

impl<'a> Feed<'a> {
    /// Each scan's columns must start with the [`KEYS`].
    pub fn new(snapshot: &'a Snapshot, scans: Vec<Scan>) -> Result<Self> {
        let reader = |scan: Scan| {
            let pieces = snapshot.plan(&scan)?.pieces.into_iter();
            Ok(ScanReader { scan: Arc::new(scan), pieces, batches: VecDeque::new(), ahead: None })
        };
        Ok(Self { snapshot, readers: scans.into_iter().map(reader).collect::<Result<_>>()? })
    }

    /// Returns the next events up to `through`. A commit after `apart_after` shares no step with
    /// another commit.
    pub fn next(&mut self, through: Position, apart_after: Version) -> Result<Option<Events>> {
        self.readers.iter_mut().try_for_each(ScanReader::fill)?;
        self.readers.retain(|reader| !reader.batches.is_empty());
        let heads = || self.readers.iter().map(|reader| &reader.batches[0]);
        let last_position = heads()
            .map(|head| positions(head)[head.num_rows().min(STEP_EVENTS) - 1])
            .fold(through.0, i64::min);
        let last_version =
            heads().map(|head| versions(head)[0]).min().unwrap_or(0).max(apart_after.0);
        let mut events = Events::default();
        for ScanReader { scan, batches, .. } in &mut self.readers {
            let head = &batches[0];
            let count = positions(head).partition_point(|position| *position <= last_position);
            let count = versions(head)[..count].partition_point(|version| *version <= last_version);
            if count == 0 {
                continue;
            }
            let rows = head.slice(0, count);
            let rest = head.slice(count, head.num_rows() - count);
            batches[0] = rest;
            batches.pop_front_if(|rest| rest.num_rows() == 0);
            events.last_position = events.last_position.max(Position(positions(&rows)[count - 1]));
            events.last_version = events.last_version.max(Version(versions(&rows)[count - 1]));
            let superseded = if supersedes(&rows).null_count() < count {
                let wanted = supersedes(&rows).iter().flatten().collect();
                events_at(self.snapshot, std::slice::from_ref(&**scan), wanted)?
            } else {
                None
            };
            events.slices.push(Slice::new(self.snapshot, scan.clone(), rows, superseded));
        }
        Ok(Some(events).filter(|events| !events.slices.is_empty()))
    }
}

/// Reads the events at some positions, in position order. The scans must have the same columns,
/// with the position first.
pub fn events_at(
    snapshot: &Snapshot,
    scans: &[Scan],
    mut wanted: Vec<i64>,
) -> Result<Option<RecordBatch>> {
    wanted.sort_unstable();
    let filter = Filter { positions: Some(wanted.into()), ..Filter::default() };
    let mut batches = Vec::new();
    for scan in scans {
        for piece in snapshot.plan(&Scan { filter: filter.clone(), ..scan.clone() })?.pieces {
            batches.extend(piece.read()?);
        }
    }
    let Some(first) = batches.first() else { return Ok(None) };
    let rows = concat_batches(&first.schema(), &batches).map_err(Error::invalid)?;
    sort_to_indices(rows.column(0), None, None)
        .and_then(|order| take_record_batch(&rows, &order))
        .map(Some)
        .map_err(Error::bug)
}
