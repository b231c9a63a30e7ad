//! The fold's fast path: each field's last value, from events in any order.
//!
//! No value is copied while events pass. For each entity and field there is only the order key of
//! the winning event and where its row lies. Rows that have lost are dropped now and then, so
//! memory follows the entities, not the events.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
    TimestampMicrosecondArray, new_null_array,
};
use arrow::compute::interleave;
use arrow::datatypes::Schema;
use datafusion::common::Result;
use hashbrown::HashTable;
use reprise_store::Column;
use xxhash_rust::xxh3::xxh3_64;

use super::{FoldPlan, Keys, Operator, StateColumn};

const OUTPUT_ROWS: usize = 32 * 1024;
const SPARE_ROWS: usize = 1 << 20;

/// Business time in microseconds; the nanoseconds above the shard sequence; position.
type OrderKey = (i64, i64, i64);

pub struct LastValue {
    plan: Arc<FoldPlan>,
    entities: Entities,
    counts: Vec<i64>,
    first_times: Vec<i64>,
    tracks: Vec<Track>,
    emitted: usize,
}

/// Numbers the entities as they appear.
#[derive(Default)]
struct Entities {
    /// Part of the id's hash, which spares most looks at the id, and the entity's number.
    table: HashTable<(u32, u32)>,
    ids: String,
    ends: Vec<usize>,
}

/// Columns whose values come from one event: the last one, or the last that touches a field.
struct Track {
    touches: Option<usize>,
    /// Each input column, with the arrays that hold the winners. The first is a lone null.
    columns: Vec<(usize, Vec<ArrayRef>)>,
    winners: Vec<Winner>,
    kept_rows: usize,
    /// The mean in the last batch.
    row_bytes: usize,
}

#[derive(Clone, Copy)]
struct Winner {
    key: OrderKey,
    array: u32,
    row: u32,
}

impl Entities {
    fn id(&self, entity: usize) -> &str {
        &self.ids
            [entity.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[entity]]
    }

    fn number(&mut self, id: &str) -> u32 {
        let hash = xxh3_64(id.as_bytes()) as u32;
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        if let Some((_, entity)) = self
            .table
            .find(spread(hash), |(known, entity)| *known == hash && self.id(*entity as usize) == id)
        {
            return *entity;
        }
        let entity = self.ends.len() as u32;
        self.ids.push_str(id);
        self.ends.push(self.ids.len());
        self.table.insert_unique(spread(hash), (hash, entity), |(hash, _)| spread(*hash));
        entity
    }
}

impl LastValue {
    pub fn new(plan: Arc<FoldPlan>, input: &Schema) -> Self {
        let track = |touches: Option<Column>, columns: Vec<Column>| {
            let with_null =
                |index: usize| (index, vec![new_null_array(input.field(index).data_type(), 1)]);
            let columns = columns
                .into_iter()
                .filter_map(|column| plan.input(column))
                .map(with_null)
                .collect();
            Track {
                touches: touches.and_then(|column| plan.input(column)),
                columns,
                winners: Vec::new(),
                kept_rows: 0,
                row_bytes: 0,
            }
        };
        let of_field = |field: usize| {
            track(Some(Column::Touches(field)), vec![Column::Value(field), Column::Overflow(field)])
        };
        let mut tracks: Vec<Track> = plan.shown_fields().into_iter().map(of_field).collect();
        tracks.extend(
            Some(track(None, plan.last_headers().into_iter().map(Column::Header).collect()))
                .filter(|last| !last.columns.is_empty()),
        );
        Self {
            plan,
            entities: Entities::default(),
            counts: Vec::new(),
            first_times: Vec::new(),
            tracks,
            emitted: 0,
        }
    }

    fn winning(&self, column: Column, entities: std::ops::Range<usize>) -> Result<ArrayRef> {
        let input = self.plan.input(column);
        let found = self.tracks.iter().find_map(|track| {
            Some((track, &track.columns.iter().find(|(index, _)| Some(*index) == input)?.1))
        });
        let (track, arrays) = found.ok_or_else(|| {
            datafusion::common::internal_datafusion_err!("the fold did not track {column:?}")
        })?;
        gather(arrays, &track.winners[entities])
    }
}

fn gather(arrays: &[ArrayRef], winners: &[Winner]) -> Result<ArrayRef> {
    let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
    Ok(interleave(
        &arrays,
        &winners
            .iter()
            .map(|winner| (winner.array as usize, winner.row as usize))
            .collect::<Vec<_>>(),
    )?)
}

impl Track {
    fn push(
        &mut self,
        events: &RecordBatch,
        entities: &[u32],
        keys: &[OrderKey],
        entity_count: usize,
    ) -> Result<()> {
        self.winners.resize(entity_count, Winner { key: (i64::MIN, 0, 0), array: 0, row: 0 });
        let array = self.columns[0].1.len() as u32;
        let offer = |row: usize| {
            let winner = &mut self.winners[entities[row] as usize];
            if keys[row] > winner.key {
                *winner = Winner { key: keys[row], array, row: row as u32 };
            }
        };
        match self.touches {
            Some(touches) => {
                events.column(touches).as_boolean().values().set_indices().for_each(offer)
            }
            None => (0..events.num_rows()).for_each(offer),
        }
        self.columns
            .iter_mut()
            .for_each(|(index, arrays)| arrays.push(events.column(*index).clone()));
        self.kept_rows += events.num_rows();
        let bytes = self
            .columns
            .iter()
            .flat_map(|(index, _)| events.column(*index).to_data().get_slice_memory_size());
        self.row_bytes = bytes.sum::<usize>() / events.num_rows().max(1);
        if self.kept_rows > 3 * entity_count + SPARE_ROWS { self.drop_losers() } else { Ok(()) }
    }

    fn drop_losers(&mut self) -> Result<()> {
        for (_, arrays) in &mut self.columns {
            let kept = self.winners.chunks(OUTPUT_ROWS).map(|winners| gather(arrays, winners));
            *arrays = [Ok(arrays[0].clone())].into_iter().chain(kept).collect::<Result<_>>()?;
        }
        for (entity, winner) in self.winners.iter_mut().enumerate() {
            (winner.array, winner.row) =
                (1 + (entity / OUTPUT_ROWS) as u32, (entity % OUTPUT_ROWS) as u32);
        }
        self.kept_rows = self.winners.len();
        Ok(())
    }
}

impl Operator for LastValue {
    fn memory(&self) -> usize {
        let of_track =
            |track: &Track| size_of_val(&track.winners[..]) + track.kept_rows * track.row_bytes;
        let of_entities = self.entities.ids.len()
            + size_of_val(&self.entities.ends[..])
            + self.entities.table.allocation_size();
        of_entities
            + 2 * size_of_val(&self.counts[..])
            + self.tracks.iter().map(of_track).sum::<usize>()
    }

    fn push(&mut self, events: &RecordBatch) -> Result<Option<RecordBatch>> {
        let keys = Keys::of(events);
        let entities: Vec<u32> = (0..events.num_rows())
            .map(|row| self.entities.number(keys.entity_ids.value(row)))
            .collect();
        let entity_count = self.entities.ends.len();
        if self.plan.state_columns().iter().any(|column| {
            matches!(column, StateColumn::EventCount | StateColumn::FirstBusinessTime)
        }) {
            self.counts.resize(entity_count, 0);
            self.first_times.resize(entity_count, i64::MAX);
            for (entity, micros) in entities.iter().zip(keys.micros) {
                self.counts[*entity as usize] += 1;
                self.first_times[*entity as usize] =
                    self.first_times[*entity as usize].min(*micros);
            }
        }
        let key = |row: usize| {
            (
                keys.micros[row],
                (i64::from(keys.nanos[row]) << 32) + i64::from(keys.shard_sequences[row]),
                keys.positions[row],
            )
        };
        let keys: Vec<OrderKey> = (0..events.num_rows()).map(key).collect();
        self.tracks
            .iter_mut()
            .try_for_each(|track| track.push(events, &entities, &keys, entity_count))?;
        Ok(None)
    }

    fn drain(&mut self) -> Result<Option<RecordBatch>> {
        let entities = self.emitted..self.entities.ends.len().min(self.emitted + OUTPUT_ROWS);
        if entities.is_empty() {
            return Ok(None);
        }
        self.emitted = entities.end;
        let columns = self.plan.state_columns().iter().zip(self.plan.schema.fields()).map(
            |(column, field)| match *column {
                StateColumn::EntityId => Ok(Arc::new(StringArray::from_iter_values(
                    entities.clone().map(|entity| self.entities.id(entity)),
                )) as ArrayRef),
                StateColumn::EventCount => {
                    Ok(Arc::new(Int64Array::from(self.counts[entities.clone()].to_vec()))
                        as ArrayRef)
                }
                StateColumn::FirstBusinessTime => Ok(Arc::new(
                    TimestampMicrosecondArray::from(self.first_times[entities.clone()].to_vec())
                        .with_data_type(field.data_type().clone()),
                ) as ArrayRef),
                StateColumn::ValidFrom | StateColumn::ValidTo => {
                    datafusion::common::internal_err!("a timeline needs ordered events")
                }
                StateColumn::Last(header) => self.winning(Column::Header(header), entities.clone()),
                StateColumn::Value(field) => self.winning(Column::Value(field), entities.clone()),
                StateColumn::Overflow(field) => {
                    self.winning(Column::Overflow(field), entities.clone())
                }
            },
        );
        let options = RecordBatchOptions::new().with_row_count(Some(entities.len()));
        Ok(Some(RecordBatch::try_new_with_options(
            self.plan.schema.clone(),
            columns.collect::<Result<_>>()?,
            &options,
        )?))
    }
}
