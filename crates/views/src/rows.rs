//! This module reads a view's rows as columns, a batch at a time and in no particular order.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use reprise_model::Result;

use crate::changes::Changes;
use crate::codec::Codec;
use crate::plan::Plan;
use crate::results::{ROWS, Results};
use crate::state::{Batch, key};

const BATCH_ROWS: usize = 8192;

/// An iterator over a view's rows, which gives a row as often as the view has it.
#[derive(Clone)]
pub struct Rows {
    results: Results,
    codec: Arc<Codec>,
    /// The numbers of the columns that are wanted.
    columns: Vec<usize>,
    /// The chunks that have not been read yet. They come before the sorted rows.
    chunks: Range<i64>,
    /// How often each retracted row is still to be left out of the chunks. The map is filled when
    /// the first chunk is read.
    retracted: Option<HashMap<Vec<u8>, i64>>,
    /// The key of the last sorted row that was given.
    last: Vec<u8>,
    times_given: usize,
}

impl Rows {
    pub fn new(plan: &Plan, results: &Results, columns: Vec<usize>) -> Self {
        Self {
            results: results.clone(),
            codec: plan.row_codec.clone(),
            columns,
            chunks: 0..results.counts.chunks,
            retracted: None,
            last: ROWS.key(0, &[]).0,
            times_given: 0,
        }
    }

    pub fn whole(plan: &Plan, results: &Results) -> Self {
        Self::new(plan, results, (0..plan.row_codec.width()).collect())
    }

    fn chunk(&mut self, number: i64) -> Result<Changes> {
        let retracted = match &mut self.retracted {
            Some(known) => known,
            unknown => unknown.insert(negative_rows(&self.results)?),
        };
        let types = self.codec.types();
        if retracted.is_empty() {
            let columns = self.columns.iter().map(|column| (*column, &types[*column]));
            return self.results.read_chunk(number, columns.collect());
        }
        let chunk = self.results.read_chunk(number, types.iter().enumerate().collect())?;
        let encoded = self.codec.encode(&chunk.columns)?;
        let mut kept = Vec::with_capacity(chunk.len());
        for row in 0..chunk.len() {
            match retracted.get_mut(encoded.get(row)) {
                None => kept.push(row as u32),
                Some(1) => {
                    retracted.remove(encoded.get(row));
                }
                Some(times) => *times -= 1,
            }
        }
        chunk.project(&self.columns).take(kept)
    }

    fn sorted(&mut self) -> Result<Option<Changes>> {
        let from = self.last.clone();
        let mut rows = Batch::default();
        self.results.rows.probe().all(&from, |key, count| {
            let given = if key == from { self.times_given } else { 0 };
            let count = (count.max(0) as usize - given).min(BATCH_ROWS - rows.len());
            (0..count).for_each(|_| rows.push([key::suffix(key)], 1));
            key.clone_into(&mut self.last);
            self.times_given = given + count;
            Ok(rows.len() < BATCH_ROWS)
        })?;
        if rows.is_empty() {
            return Ok(None);
        }
        let columns = self.codec.decode(rows.iter().map(|(row, _)| row))?;
        Ok(Some(Changes::added(columns, rows.len()).project(&self.columns)))
    }
}

impl Iterator for Rows {
    type Item = Result<Changes>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.chunks.next() {
            Some(number) => Some(self.chunk(number)),
            None => self.sorted().transpose(),
        }
    }
}

fn negative_rows(results: &Results) -> Result<HashMap<Vec<u8>, i64>> {
    let mut rows = HashMap::new();
    results.rows.probe().all(&[], |key, count| {
        if count < 0 {
            rows.insert(key::suffix(key).to_vec(), -count);
        }
        Ok(true)
    })?;
    Ok(rows)
}
