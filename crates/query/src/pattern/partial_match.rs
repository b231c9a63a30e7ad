//! A partial match holds the rows that the search has taken so far. The search extends it and
//! backtracks in it, and conditions read it.

use super::{Pick, Reference};

pub struct PartialMatch {
    pub start: usize,
    /// This has the symbol of each row, in order.
    pub symbols: Vec<usize>,
    /// This has the rows of each symbol, in order.
    by_symbol: Vec<Vec<usize>>,
    /// This tells how much work the search has done in this partition.
    pub tries: u64,
}

impl PartialMatch {
    pub fn new(symbol_count: usize) -> Self {
        Self { start: 0, symbols: Vec::new(), by_symbol: vec![Vec::new(); symbol_count], tries: 0 }
    }

    /// Returns the place of the next row.
    pub fn end(&self) -> usize {
        self.start + self.symbols.len()
    }

    pub fn push(&mut self, symbol: usize) {
        let row = self.end();
        self.by_symbol[symbol].push(row);
        self.symbols.push(symbol);
    }

    /// Gives back the rows from `end` on.
    pub fn go_back(&mut self, end: usize) {
        for symbol in self.symbols.drain(end - self.start..) {
            self.by_symbol[symbol].pop();
        }
    }

    pub fn count(&self, symbol: Option<usize>) -> usize {
        symbol.map_or(self.symbols.len(), |symbol| self.by_symbol[symbol].len())
    }

    /// Returns a symbol's row with this number, which must be below the count of its rows.
    pub fn nth(&self, symbol: Option<usize>, number: usize) -> usize {
        symbol.map_or(self.start + number, |symbol| self.by_symbol[symbol][number])
    }

    /// Returns the row that `FIRST` or `LAST` stands for.
    pub fn row(&self, Reference { symbol, pick }: Reference) -> Option<usize> {
        let count = self.count(symbol);
        let number = match pick {
            Pick::First(offset) if offset < count => offset,
            Pick::Last(offset) if offset < count => count - 1 - offset,
            _ => return None,
        };
        Some(self.nth(symbol, number))
    }
}
