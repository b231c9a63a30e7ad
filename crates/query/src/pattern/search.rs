//! This module finds a pattern's matches in one partition.

use std::collections::HashSet;

use reprise_model::{Error, Result, limits};

use super::conditions::Conditions;
use super::partial_match::PartialMatch;
use super::program::Instruction;
use super::{Pattern, Skip};
use crate::supervise::check_stopped;

/// A row of a match counts as so many tries, which bounds the memory of matches that overlap.
const TRIES_OF_A_RESULT: u64 = 20;
const TRIES_BETWEEN_CHECKS: u64 = 1 << 16;

/// A member is one row of one match.
pub struct Member {
    pub row: usize,
    pub start: usize,
    pub symbol: usize,
}

pub struct Search<'a> {
    pattern: &'a Pattern,
    conditions: Conditions<'a>,
    rows: usize,
    partial: PartialMatch,
    next_check: u64,
    /// At these instructions and rows a choice is still to be tried. The next one comes last.
    choices: Vec<(usize, usize)>,
    /// At these instructions and rows a choice has been tried. Unless conditions read the match, it
    /// would fail again.
    tried: HashSet<(usize, usize)>,
}

impl<'a> Search<'a> {
    pub fn new(pattern: &'a Pattern, conditions: Conditions<'a>, rows: usize) -> Self {
        let partial = PartialMatch::new(pattern.program.symbols.len());
        Self {
            pattern,
            conditions,
            rows,
            partial,
            next_check: 0,
            choices: Vec::new(),
            tried: HashSet::new(),
        }
    }

    pub fn all(mut self) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        while self.partial.start < self.rows {
            let start = self.partial.start;
            let is_found = self.find()?;
            let mut next = start + 1;
            if is_found {
                let symbols = self.partial.symbols.iter().copied().zip(start..);
                members.extend(symbols.map(|(symbol, row)| Member { row, start, symbol }));
                self.partial.tries += TRIES_OF_A_RESULT * self.partial.symbols.len() as u64;
                next = self.next_start()?;
            }
            if is_found || self.conditions.has_deadlines() {
                self.tried = HashSet::new();
            }
            self.partial.go_back(start);
            self.partial.start = next;
        }
        Ok(members)
    }

    fn next_start(&self) -> Result<usize> {
        match self.pattern.skip {
            Skip::PastLastRow => Ok(self.partial.end()),
            Skip::ToNextRow => Ok(self.partial.start + 1),
            Skip::To(reference) => {
                let row = self.partial.row(reference).filter(|row| *row > self.partial.start);
                row.ok_or_else(|| {
                    Error::invalid("AFTER MATCH SKIP TO names a symbol that a match lacks, or that is its first row")
                })
            }
        }
    }

    /// Returns whether a match begins at the start of the partial match, which then holds the
    /// preferred match.
    fn find(&mut self) -> Result<bool> {
        let instructions = &self.pattern.program.instructions;
        let mut place = 0;
        self.choices.clear();
        while let Some(instruction) = instructions.get(place) {
            self.count_try()?;
            let row = self.partial.end();
            let next = match *instruction {
                Instruction::Row(symbol) if row < self.rows => {
                    self.partial.push(symbol);
                    self.conditions.hold(symbol, &mut self.partial)?.then_some(place + 1)
                }
                Instruction::Row(_) => None,
                Instruction::Either(first, second) => {
                    let is_new = self.conditions.read_match() || self.tried.insert((place, row));
                    if is_new {
                        self.choices.push((second, row));
                    }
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
                    self.partial.go_back(row);
                    other
                }
            };
        }
        Ok(true)
    }

    fn count_try(&mut self) -> Result<()> {
        self.partial.tries += 1;
        if self.partial.tries < self.next_check {
            return Ok(());
        }
        self.next_check = self.partial.tries + TRIES_BETWEEN_CHECKS;
        if self.partial.tries > limits::PATTERN_TRIES * self.rows.max(10_000) as u64 {
            return Err(Error::invalid(format!(
                "the pattern takes more than {} tries for each row of a partition. Add WITHIN, or conditions that end its repetitions sooner",
                limits::PATTERN_TRIES
            )));
        }
        check_stopped()
    }
}
