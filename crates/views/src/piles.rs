//! Rows that are stored as they came, for views that seldom take a row away.
//!
//! Sorting is most of what a result costs, and serves only to find a row again. So while such a view
//! catches up, its rows go into *piles*. A piled row that is taken away after all has a negative
//! count among the sorted rows, and is left out when the piles are read.

use hashbrown::HashMap;
use reprise_model::Result;

use crate::bytes::{Put, Reader};
use crate::results::{PILES, ROWS, Results};
use crate::state::{Key, SortedMap, Spine, key};

/// Fewer rows than this are sorted in.
pub const LEAST_ROWS: usize = 1024;
const PILE_BYTES: usize = 64 << 10;

impl Results {
    pub fn pile<'a>(&mut self, rows: impl Iterator<Item = &'a [u8]>) {
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            let mut pile = Vec::with_capacity(PILE_BYTES);
            let fits = |pile: &Vec<u8>, row: &[u8]| pile.len() + row.len() + 8 <= PILE_BYTES;
            while let Some(row) = rows.next_if(|row| pile.is_empty() || fits(&pile, row)) {
                pile.put_bytes(row);
                self.counts.rows += 1;
            }
            pile.shrink_to_fit();
            self.current.put(PILES.key(self.counts.piles, &[]), pile);
            self.counts.piles += 1;
        }
    }
}

/// Reads the piles one by one.
#[derive(Clone, Default)]
pub struct Piles {
    left: std::ops::Range<i64>,
    /// How often each row is still to be left out. It is read with the first pile.
    taken_away: Option<HashMap<Vec<u8>, i64>>,
}

impl Piles {
    pub fn of(results: &Results) -> Self {
        Self { left: 0..results.counts.piles, taken_away: None }
    }

    /// The next pile's rows, as keys of [`ROWS`].
    pub fn next(&mut self, map: &SortedMap, sorted: &Spine) -> Result<Option<Vec<Key>>> {
        let Some(number) = self.left.next() else { return Ok(None) };
        let taken_away = match &mut self.taken_away {
            Some(known) => known,
            unknown => unknown.insert(negative_rows(sorted)?),
        };
        map.read(&PILES.key(number, &[]), |pile| {
            let (mut reader, mut keys) = (Reader(pile), Vec::new());
            while !reader.0.is_empty() {
                let row = reader.bytes();
                match taken_away.get_mut(row).filter(|times| **times > 0) {
                    Some(times) => *times -= 1,
                    None => keys.push(ROWS.key(0, &[]).with(row)),
                }
            }
            keys
        })
    }
}

fn negative_rows(sorted: &Spine) -> Result<HashMap<Vec<u8>, i64>> {
    let mut rows = HashMap::new();
    sorted.probe().all(&[], |key, count| {
        rows.extend((count < 0).then(|| (key::suffix(key).to_vec(), -count)));
        Ok(true)
    })?;
    Ok(rows)
}
