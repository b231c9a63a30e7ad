//! A [`NumberedBatch`] is a batch of events together with what the store has decided about its
//! rows: their positions, their numbers within their entities, and which earlier events they
//! correct.

use reprise_model::batch::EventBatch;
use reprise_model::schema::Schemas;
use reprise_model::{Position, RecordTime, Result, StoredEvent, Version};
use serde::{Deserialize, Serialize};

/// Each vector here, except that of the corrections, is indexed by the batch's rows.
#[derive(Default)]
pub struct NumberedBatch {
    pub batch: EventBatch,
    pub version: Version,
    /// The commit's time, which an import does not know until it commits. A row may have a record
    /// time of its own.
    pub record_time: RecordTime,
    /// A row that is not stored has the position 0. The log holds no such rows.
    pub positions: Vec<i64>,
    pub shard_sequences: Vec<i32>,
    /// The numbers of an outside sequencer, if there is one.
    pub sequenced: Vec<i64>,
    /// The corrections are in the order of their rows.
    pub corrections: Vec<Correction>,
}

/// A row that corrects or voids an earlier event.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Correction {
    pub row: u32,
    pub supersedes: i64,
    /// The position whose place in entity order the row takes. There is none if the row moves its
    /// event to another entity on the main line.
    pub original_position: Option<i64>,
    pub is_void: bool,
}

impl NumberedBatch {
    #[inline]
    pub fn correction(&self, row: usize) -> Option<&Correction> {
        let found = self.corrections.binary_search_by_key(&row, |it| it.row as usize).ok()?;
        Some(&self.corrections[found])
    }

    #[inline]
    pub fn is_void(&self, row: usize) -> bool {
        self.correction(row).is_some_and(|correction| correction.is_void)
    }

    #[inline]
    pub fn global_sequence(&self, row: usize) -> i64 {
        match self.batch.row(row).global_sequence() {
            0 => (self.sequenced.get(row).copied())
                .or_else(|| self.correction(row)?.original_position)
                .unwrap_or(self.positions[row]),
            given => given,
        }
    }

    pub fn stored_rows(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.positions.len()).filter(|row| self.positions[*row] != 0)
    }

    /// Takes out the rows that are not stored, and frees their text.
    pub fn without_unstored(mut self, schemas: &Schemas) -> Result<Self> {
        let kept: Vec<usize> = self.stored_rows().collect();
        let is_mostly_unstored = kept.len() < self.batch.len() / 2;
        self.batch.select(&kept);
        if is_mostly_unstored {
            self.batch = EventBatch::decode(&self.batch.encode(Vec::new())?)?;
            self.batch.decode_payloads(schemas, 0..kept.len());
        }
        self.positions = kept.iter().map(|row| self.positions[*row]).collect();
        self.shard_sequences = kept.iter().map(|row| self.shard_sequences[*row]).collect();
        self.sequenced = kept.iter().filter_map(|row| self.sequenced.get(*row).copied()).collect();
        for correction in &mut self.corrections {
            correction.row = kept.partition_point(|row| *row < correction.row as usize) as u32;
        }
        Ok(self)
    }

    pub fn stored_event(&self, row: usize) -> StoredEvent {
        let mut event = self.batch.row(row).event();
        event.expected_sequence = None;
        event.global_sequence = self.global_sequence(row);
        event.shard_sequence = self.shard_sequences[row];
        let position = Position(self.positions[row]);
        let mut stored = StoredEvent::new(position, self.version, self.record_time, event);
        stored.supersedes = self.correction(row).map(|it| Position(it.supersedes));
        stored.is_void = self.is_void(row);
        stored
    }
}
