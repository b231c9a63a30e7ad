//! Changes to totals that are not applied yet, added up by group and run of windows.

use std::ops::Range;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::totals::Totals;

#[derive(Default)]
pub struct Pending {
    /// Each cell's hash and number.
    table: HashTable<(u64, usize)>,
    cells: Vec<Cell>,
}

pub struct Cell {
    pub group: Vec<u8>,
    pub windows: Range<i64>,
    pub change: Totals,
    /// That of its last change.
    pub cause: i64,
}

impl Pending {
    #[inline]
    pub fn cell(
        &mut self,
        group: &[u8],
        windows: Range<i64>,
        cause: i64,
        calls: usize,
    ) -> &mut Totals {
        let hash = xxh3_64_with_seed(group, windows.start as u64 ^ (windows.end as u64) << 32);
        let is_it = |(_, cell): &(u64, usize)| {
            let cell = &self.cells[*cell];
            cell.windows == windows && (group.is_empty() || cell.group == group)
        };
        let number = self.table.find(hash, is_it).map(|(_, cell)| *cell).unwrap_or_else(|| {
            self.table.insert_unique(hash, (hash, self.cells.len()), |(hash, _)| *hash);
            self.cells.push(Cell {
                group: group.to_vec(),
                windows,
                change: Totals::new(calls),
                cause,
            });
            self.cells.len() - 1
        });
        let cell = &mut self.cells[number];
        cell.cause = cause;
        &mut cell.change
    }

    /// Takes all cells, by group and then by windows.
    pub fn take(&mut self) -> Vec<Cell> {
        fn order(cell: &Cell) -> (&[u8], i64, i64) {
            (&cell.group, cell.windows.start, cell.windows.end)
        }
        let mut cells = std::mem::take(self).cells;
        cells.sort_unstable_by(|one, other| order(one).cmp(&order(other)));
        cells
    }
}
