//! Changes to totals are first added up by group and range of windows, so that the state is updated
//! once for many rows. Each such sum is a *cell*.

use std::ops::Range;

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::totals::Totals;

#[derive(Default)]
pub struct Pending {
    /// Each cell's index, by its windows and its group's [`compact_key`].
    numbers: HashMap<(i64, i64, u128), usize>,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub group: Vec<u8>,
    pub windows: Range<i64>,
    pub change: Totals,
    /// The cause of the cell's last change.
    pub cause: i64,
}

/// Returns a short group's own bytes, or else a hash that is long enough to stand for the group.
#[inline(always)]
pub fn compact_key(group: &[u8]) -> u128 {
    match (group.first_chunk(), group.last_chunk()) {
        // The two ends overlap, which leaves the top byte for the length.
        (Some(first), Some(last)) if group.len() < 16 => {
            let last = u64::from_le_bytes(*last) >> 8 | (group.len() as u64) << 56;
            u128::from(u64::from_le_bytes(*first)) | u128::from(last) << 64
        }
        _ => xxh3_128(group),
    }
}

impl Pending {
    #[inline(always)]
    pub fn cell(
        &mut self,
        group: &[u8],
        windows: Range<i64>,
        cause: i64,
        calls: usize,
    ) -> &mut Totals {
        let number = self.number(group, windows, cause, calls);
        &mut self.cells[number].change
    }

    /// Returns the index of a cell, and makes the cell if there is none.
    #[inline(always)]
    pub fn number(&mut self, group: &[u8], windows: Range<i64>, cause: i64, calls: usize) -> usize {
        let key = (windows.start, windows.end, compact_key(group));
        let number = match self.numbers.get(&key) {
            Some(number) => *number,
            None => self.add(
                key,
                Cell { group: group.to_vec(), windows, change: Totals::new(calls), cause },
            ),
        };
        self.cells[number].cause = cause;
        number
    }

    #[inline(never)]
    fn add(&mut self, key: (i64, i64, u128), cell: Cell) -> usize {
        self.numbers.insert(key, self.cells.len());
        self.cells.push(cell);
        self.cells.len() - 1
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Takes all cells, sorted by group and then by windows.
    pub fn take(&mut self) -> Vec<Cell> {
        fn order(cell: &Cell) -> (&[u8], i64, i64) {
            (&cell.group, cell.windows.start, cell.windows.end)
        }
        let mut cells = std::mem::take(self).cells;
        cells.sort_unstable_by(|one, other| order(one).cmp(&order(other)));
        cells
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_that_differ_in_one_byte_or_in_length_stay_apart() {
        let mut seen = hashbrown::HashSet::new();
        for length in 0..20 {
            assert!(seen.insert(compact_key(&vec![0; length])));
            for changed in 0..length {
                let group: Vec<u8> = (0..length).map(|at| u8::from(at == changed)).collect();
                assert!(seen.insert(compact_key(&group)));
            }
        }
    }
}
