//! Finds a pattern's matches in one partition.

use std::collections::HashSet;

use reprise_model::{Error, Result, limits};

use super::conditions::Conditions;
use super::program::Instruction;
use super::{Pattern, Pick, Reference, Skip};
use crate::supervise::check_stopped;

/// A row of a match counts as so many tries, which bounds the memory of matches that overlap.
const TRIES_OF_A_RESULT: u64 = 20;
const TRIES_BETWEEN_CHECKS: u64 = 1 << 16;

/// The rows that a match has taken so far.
pub struct Attempt {
    pub start: usize,
    symbols: Vec<usize>,
    by_symbol: Vec<Vec<usize>>,
    /// How much work the search has done in this partition.
    pub tries: u64,
}

impl Attempt {
    /// The place of the next row.
    pub fn end(&self) -> usize {
        self.start + self.symbols.len()
    }

    fn push(&mut self, symbol: usize) {
        let row = self.end();
        self.by_symbol[symbol].push(row);
        self.symbols.push(symbol);
    }

    fn go_back(&mut self, end: usize) {
        for symbol in self.symbols.drain(end - self.start..) {
            self.by_symbol[symbol].pop();
        }
    }

    pub fn count(&self, symbol: Option<usize>) -> usize {
        symbol.map_or(self.symbols.len(), |symbol| self.by_symbol[symbol].len())
    }

    /// A symbol's row with this number, which is below their count.
    pub fn nth(&self, symbol: Option<usize>, number: usize) -> usize {
        symbol.map_or(self.start + number, |symbol| self.by_symbol[symbol][number])
    }

    /// The row that `FIRST` or `LAST` stands for.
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

/// One row of one match.
pub struct Member {
    pub row: usize,
    pub start: usize,
    pub symbol: usize,
}

pub struct Search<'a> {
    pattern: &'a Pattern,
    conditions: Conditions<'a>,
    rows: usize,
    attempt: Attempt,
    next_check: u64,
    /// The instructions and rows at which a choice is still to be tried, the next one last.
    choices: Vec<(usize, usize)>,
    /// Those at which one has been tried. Unless conditions read the match, it would fail again.
    tried: HashSet<(usize, usize)>,
}

impl<'a> Search<'a> {
    pub fn new(pattern: &'a Pattern, conditions: Conditions<'a>, rows: usize) -> Self {
        let by_symbol = vec![Vec::new(); pattern.program.symbols.len()];
        let attempt = Attempt { start: 0, symbols: Vec::new(), by_symbol, tries: 0 };
        let (choices, tried) = Default::default();
        Self { pattern, conditions, rows, attempt, next_check: 0, choices, tried }
    }

    pub fn all(mut self) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        while self.attempt.start < self.rows {
            let start = self.attempt.start;
            let is_found = self.find()?;
            let mut next = start + 1;
            if is_found {
                let symbols = self.attempt.symbols.iter().copied().zip(start..);
                members.extend(symbols.map(|(symbol, row)| Member { row, start, symbol }));
                self.attempt.tries += TRIES_OF_A_RESULT * self.attempt.symbols.len() as u64;
                next = self.next_start()?;
            }
            if is_found || self.conditions.has_deadlines() {
                self.tried = HashSet::new();
            }
            self.attempt.go_back(start);
            self.attempt.start = next;
        }
        Ok(members)
    }

    fn next_start(&self) -> Result<usize> {
        match self.pattern.skip {
            Skip::PastLastRow => Ok(self.attempt.end()),
            Skip::ToNextRow => Ok(self.attempt.start + 1),
            Skip::To(reference) => {
                let row = self.attempt.row(reference).filter(|row| *row > self.attempt.start);
                row.ok_or_else(|| {
                    Error::invalid("AFTER MATCH SKIP TO names a symbol that a match lacks, or that is its first row")
                })
            }
        }
    }

    /// Whether a match starts where the attempt does. The attempt is then the preferred one.
    fn find(&mut self) -> Result<bool> {
        let instructions = &self.pattern.program.instructions;
        let mut place = 0;
        self.choices.clear();
        while let Some(instruction) = instructions.get(place) {
            self.count_try()?;
            let row = self.attempt.end();
            let next = match *instruction {
                Instruction::Row(symbol) if row < self.rows => {
                    self.attempt.push(symbol);
                    self.conditions.hold(symbol, &mut self.attempt)?.then_some(place + 1)
                }
                Instruction::Row(_) => None,
                Instruction::Either(first, second) => {
                    let is_new = self.conditions.read_match() || self.tried.insert((place, row));
                    self.choices.extend(is_new.then_some((second, row)));
                    is_new.then_some(first)
                }
                Instruction::Jump(to) => Some(to),
                Instruction::AtStart => (row == 0).then_some(place + 1),
                Instruction::AtEnd => (row == self.rows).then_some(place + 1),
            };
            place = match next {
                Some(next) => next,
                None => {
                    let Some((other, row)) = self.choices.pop() else { return Ok(false) };
                    self.attempt.go_back(row);
                    other
                }
            };
        }
        Ok(true)
    }

    fn count_try(&mut self) -> Result<()> {
        self.attempt.tries += 1;
        if self.attempt.tries < self.next_check {
            return Ok(());
        }
        self.next_check = self.attempt.tries + TRIES_BETWEEN_CHECKS;
        if self.attempt.tries > limits::PATTERN_TRIES * self.rows.max(10_000) as u64 {
            return Err(Error::invalid(format!(
                "the pattern takes more than {} tries for each row of a partition. Add WITHIN, or conditions that end its repetitions sooner",
                limits::PATTERN_TRIES
            )));
        }
        check_stopped()
    }
}
