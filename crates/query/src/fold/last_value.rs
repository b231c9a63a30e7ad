//! This is the fold's fast path. It finds each field's last value from events in any order.
//!
//! No value is copied while events pass. For each entity and field there is only the order key of
//! the winning event and where its row lies. Rows that have lost are dropped now and then, so
//! memory follows the entities, not the events.
//!
//! What it holds can be taken out as *summaries*, one row for each entity, and be merged again later.

use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
    TimestampMicrosecondArray, new_null_array,
};
use arrow::compute::interleave;
use arrow::datatypes::{Int64Type, Schema};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use reprise_store::{Column, Header};

use super::entities::{Entities, PREFETCHED, PickedRows};
use super::{FoldPlan, Keys, StateColumn};

const OUTPUT_ROWS: usize = 32 * 1024;
const SPARE_ROWS: usize = 1 << 20;

/// The parts are the business time in microseconds, the nanoseconds above the shard sequence, and
/// the position.
type OrderKey = (i64, i64, i64);

const NO_WINNER: Winner = Winner { key: (i64::MIN, 0, 0), array: 0, row: 0 };

pub struct LastValue {
    plan: Arc<FoldPlan>,
    entities: Entities,
    /// This has each entity's count of events and its first time, if the plan shows either.
    spans: Option<Vec<(i64, i64)>>,
    tracks: Vec<Track>,
}

/// A track has the columns whose values come from one event: the last one, or the last that touches
/// a field.
struct Track {
    touches: Option<usize>,
    /// Each input column comes with the arrays that hold the winners. The first array is a lone
    /// null.
    columns: Vec<(usize, Vec<ArrayRef>)>,
    winners: Vec<Winner>,
    kept_rows: usize,
    /// This is the mean size of a row in the last batch.
    row_bytes: usize,
}

#[derive(Clone, Copy)]
struct Winner {
    key: OrderKey,
    array: u32,
    row: u32,
}

impl LastValue {
    pub fn new(plan: Arc<FoldPlan>, input: &Schema) -> Self {
        let track = |touches: Option<Column>, columns: Vec<Column>| {
            let with_null =
                |index: usize| (index, vec![new_null_array(input.field(index).data_type(), 1)]);
            let columns = columns.into_iter().filter_map(|column| plan.input(column));
            Track {
                touches: touches.and_then(|column| plan.input(column)),
                columns: columns.map(with_null).collect(),
                winners: Vec::new(),
                kept_rows: 0,
                row_bytes: 0,
            }
        };
        let of_field = |field: usize| {
            let mut columns = vec![Column::Value(field), Column::Overflow(field)];
            columns.extend(plan.overflow_event(field));
            track(Some(Column::Touches(field)), columns)
        };
        let mut tracks: Vec<Track> = plan.shown_fields().into_iter().map(of_field).collect();
        let last_event = track(None, plan.last_headers().into_iter().map(Column::Header).collect());
        if !last_event.columns.is_empty() {
            tracks.push(last_event);
        }
        let is_of_span = |it: &StateColumn| {
            matches!(it, StateColumn::EventCount | StateColumn::FirstBusinessTime)
        };
        let spans = plan.state_columns().iter().any(is_of_span).then(Vec::new);
        Self { plan, entities: Entities::default(), spans, tracks }
    }

    pub fn entities(&self) -> &Entities {
        &self.entities
    }

    pub fn memory(&self) -> usize {
        let of_track =
            |track: &Track| size_of_val(&track.winners[..]) + track.kept_rows * track.row_bytes;
        self.entities.memory()
            + self.spans.as_deref().map_or(0, size_of_val)
            + self.tracks.iter().map(of_track).sum::<usize>()
    }

    /// Folds the picked rows. Other folds take the rows that are not picked, so that `sharers` in
    /// all hold on to the batch.
    pub fn add_events(
        &mut self,
        events: &RecordBatch,
        picked: &PickedRows,
        sharers: usize,
    ) -> Result<()> {
        let keys = Keys::of(events);
        let entities = self.entities.number(keys.entity_ids, picked);
        self.add_spans(&entities, picked.rows.iter().map(|row| (1, keys.micros[*row as usize])));
        let key = |row: usize| {
            // Two of the keys fit one number, which saves memory for each entity and field.
            let [micros, nanos, shard_sequence, position] = keys.of_order(row);
            (micros, (nanos << 32) + shard_sequence, position)
        };
        let mut offers = vec![(0, 0); entities.len()];
        for track in &mut self.tracks {
            let values = track.columns.iter().map(|(index, _)| events.column(*index).clone());
            let array = track.keep(values.collect(), self.entities.count(), sharers);
            let touches = track.touches.map(|touches| events.column(touches).as_boolean().values());
            // Whether a row touches the field cannot be predicted. To avoid a branch, this writes
            // down each row, and counts only those that do.
            let mut count = 0;
            for (row, entity) in picked.rows.iter().zip(&entities) {
                offers[count] = (*row, *entity);
                count += usize::from(touches.is_none_or(|touches| touches.value(*row as usize)));
            }
            for offers in offers[..count].chunks(PREFETCHED) {
                black_box(
                    offers.iter().fold(0, |all, (_, it)| all | track.winners[*it as usize].row),
                );
                for (row, entity) in offers {
                    track.winners[*entity as usize].offer(key(*row as usize), array, *row as usize);
                }
            }
            track.drop_losers()?;
        }
        Ok(())
    }

    /// Returns a row for each entity, with its id, its span if there is one, and each track's
    /// winning key and values.
    pub fn summaries(&self, entities: &[u32]) -> Result<RecordBatch> {
        let longs = |value: &dyn Fn(usize) -> i64| {
            let values = entities.iter().map(|entity| value(*entity as usize));
            Arc::new(Int64Array::from_iter_values(values)) as ArrayRef
        };
        let ids = entities.iter().map(|entity| self.entities.id(*entity as usize));
        let mut columns = vec![Arc::new(StringArray::from_iter_values(ids)) as ArrayRef];
        if let Some(spans) = &self.spans {
            columns.extend([longs(&|entity| spans[entity].0), longs(&|entity| spans[entity].1)]);
        }
        for track in &self.tracks {
            let key = |entity: usize| track.winners[entity].key;
            columns.extend([
                longs(&|it| key(it).0),
                longs(&|it| key(it).1),
                longs(&|it| key(it).2),
            ]);
            let winners: Vec<_> = entities.iter().map(|it| track.winners[*it as usize]).collect();
            for (_, arrays) in &track.columns {
                columns.push(gather(arrays, &winners)?);
            }
        }
        Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|it| ("", it, true)))?)
    }

    pub fn add_summaries(&mut self, summaries: &RecordBatch) -> Result<()> {
        fn longs<const N: usize>(columns: &[ArrayRef]) -> ([&[i64]; N], &[ArrayRef]) {
            let values = |index: usize| &columns[index].as_primitive::<Int64Type>().values()[..];
            (std::array::from_fn(values), &columns[N..])
        }
        let ids = summaries.column(0).as_string();
        let entities = self.entities.number(ids, &PickedRows::split(ids, 1)[0]);
        let mut columns = &summaries.columns()[1..];
        if self.spans.is_some() {
            let ([counts, times], rest) = longs(columns);
            self.add_spans(&entities, counts.iter().copied().zip(times.iter().copied()));
            columns = rest;
        }
        for track in &mut self.tracks {
            let ([micros, middles, positions], rest) = longs(columns);
            let (values, rest) = rest.split_at(track.columns.len());
            let array = track.keep(values.to_vec(), self.entities.count(), 1);
            for (row, entity) in entities.iter().enumerate() {
                let key = (micros[row], middles[row], positions[row]);
                track.winners[*entity as usize].offer(key, array, row);
            }
            track.drop_losers()?;
            columns = rest;
        }
        Ok(())
    }

    fn add_spans(&mut self, entities: &[u32], added: impl Iterator<Item = (i64, i64)>) {
        let Some(spans) = &mut self.spans else { return };
        spans.resize(self.entities.count(), (0, i64::MAX));
        for (entity, (count, time)) in entities.iter().zip(added) {
            let span = &mut spans[*entity as usize];
            *span = (span.0 + count, span.1.min(time));
        }
    }

    /// Returns the states of some entities from `first` on, or `None` if there are no more.
    pub fn states(&self, first: usize) -> Result<Option<RecordBatch>> {
        let entities = first..self.entities.count().min(first + OUTPUT_ROWS);
        if entities.is_empty() {
            return Ok(None);
        }
        let spans = || self.spans.iter().flat_map(|spans| &spans[entities.clone()]);
        let columns = self.plan.state_columns().iter().zip(self.plan.schema.fields()).map(
            |(column, field)| match *column {
                StateColumn::EntityId => Ok(Arc::new(StringArray::from_iter_values(
                    entities.clone().map(|entity| self.entities.id(entity)),
                )) as ArrayRef),
                StateColumn::EventCount => {
                    Ok(Arc::new(Int64Array::from_iter_values(spans().map(|span| span.0))) as _)
                }
                StateColumn::FirstBusinessTime => Ok(Arc::new(
                    TimestampMicrosecondArray::from_iter_values(spans().map(|span| span.1))
                        .with_data_type(field.data_type().clone()),
                ) as ArrayRef),
                StateColumn::ValidFrom | StateColumn::ValidTo => {
                    internal_err!("a timeline needs ordered events")
                }
                StateColumn::Last(header) => self.winning(None, Column::Header(header), &entities),
                StateColumn::Value(field) => {
                    self.winning(Some(field), Column::Value(field), &entities)
                }
                StateColumn::Overflow(field) => {
                    self.winning(Some(field), Column::Overflow(field), &entities)
                }
                StateColumn::OverflowEvent(field) => {
                    self.winning(Some(field), Column::Header(Header::EventId), &entities)
                }
            },
        );
        let options = RecordBatchOptions::new().with_row_count(Some(entities.len()));
        let columns = columns.collect::<Result<_>>()?;
        Ok(Some(RecordBatch::try_new_with_options(self.plan.schema.clone(), columns, &options)?))
    }

    /// Returns a column of the last event that touches the field. Without a field, it is the last
    /// event of all.
    fn winning(
        &self,
        field: Option<usize>,
        column: Column,
        entities: &Range<usize>,
    ) -> Result<ArrayRef> {
        let input = self.plan.input(column);
        let touches = field.and_then(|field| self.plan.input(Column::Touches(field)));
        let found = self.tracks.iter().filter(|track| track.touches == touches).find_map(|track| {
            Some((track, &track.columns.iter().find(|(index, _)| Some(*index) == input)?.1))
        });
        let (track, arrays) =
            found.ok_or_else(|| internal_datafusion_err!("the fold did not track {column:?}"))?;
        gather(arrays, &track.winners[entities.clone()])
    }
}

fn gather(arrays: &[ArrayRef], winners: &[Winner]) -> Result<ArrayRef> {
    let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
    let rows = winners.iter().map(|winner| (winner.array as usize, winner.row as usize));
    Ok(interleave(&arrays, &rows.collect::<Vec<_>>())?)
}

impl Winner {
    fn offer(&mut self, key: OrderKey, array: u32, row: usize) {
        if key > self.key {
            *self = Self { key, array, row: row as u32 };
        }
    }
}

impl Track {
    /// Holds on to one array for each of the track's columns, and returns the index that those
    /// arrays have.
    fn keep(&mut self, values: Vec<ArrayRef>, entity_count: usize, sharers: usize) -> u32 {
        let array = self.columns[0].1.len() as u32;
        let rows = values[0].len();
        let bytes = values.iter().flat_map(|values| values.to_data().get_slice_memory_size());
        self.kept_rows += rows.div_ceil(sharers);
        self.row_bytes = bytes.sum::<usize>() / rows.max(1);
        for ((_, arrays), values) in self.columns.iter_mut().zip(values) {
            arrays.push(values);
        }
        self.winners.resize(entity_count, NO_WINNER);
        array
    }

    /// Drops the rows that have lost, once they are most of the kept rows.
    fn drop_losers(&mut self) -> Result<()> {
        if self.kept_rows <= 3 * self.winners.len() + SPARE_ROWS {
            return Ok(());
        }
        for (_, arrays) in &mut self.columns {
            let kept = self.winners.chunks(OUTPUT_ROWS).map(|winners| gather(arrays, winners));
            *arrays = [Ok(arrays[0].clone())].into_iter().chain(kept).collect::<Result<_>>()?;
        }
        for (entity, winner) in self.winners.iter_mut().enumerate() {
            winner.array = 1 + (entity / OUTPUT_ROWS) as u32;
            winner.row = (entity % OUTPUT_ROWS) as u32;
        }
        self.kept_rows = self.winners.len();
        Ok(())
    }
}
