//! Narrowing finds the events that a result cannot do without, by leaving out halves, quarters and
//! so on. The caller runs each try, and reports whether the result stayed the same.

use super::Positions;

pub struct Narrowing {
    kept: Positions,
    doubtful: Positions,
    /// The parts that are still to be left out. The last one is tried next.
    parts: Vec<Vec<i64>>,
    /// The events that have proved to be needed since a part last went.
    needed: Positions,
}

impl Narrowing {
    /// Starts from events that are `enough` for the result. The `certain` ones are never left out.
    pub fn new(enough: Positions, certain: &Positions) -> Self {
        let doubtful = &enough - certain;
        Self { kept: enough, doubtful, parts: Vec::new(), needed: Positions::new() }
    }

    pub fn kept(&self) -> &Positions {
        &self.kept
    }

    pub fn doubt_all_but(&mut self, certain: &Positions) {
        self.doubtful = &self.kept - certain;
        self.parts = Vec::new();
    }

    pub fn next_try(&mut self) -> Option<Positions> {
        if self.parts.is_empty() {
            // An event may have been needed only to undo one that has gone since.
            self.parts.push(self.doubtful.difference(&self.needed).copied().collect());
        }
        let part = self.parts.last().filter(|part| !part.is_empty())?;
        Some(&self.kept - &part.iter().copied().collect())
    }

    /// Records whether the last try gave the result. Of two events that would each do, the later
    /// stays.
    pub fn settle(&mut self, was_enough: bool) {
        let mut part = self.parts.pop().unwrap_or_default();
        if was_enough {
            for position in &part {
                self.kept.remove(position);
                self.doubtful.remove(position);
            }
            self.needed.clear();
        } else if part.len() == 1 {
            self.needed.extend(part);
        } else {
            let later_half = part.split_off(part.len() / 2);
            self.parts.extend([later_half, part]);
        }
    }

    /// Returns the events that are left, and those of them that have not been shown to be needed.
    pub fn finish(self) -> (Positions, Positions) {
        (self.kept, &self.doubtful - &self.needed)
    }
}
