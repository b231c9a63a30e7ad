//! What the clients of a cluster have been told, and what every later read must agree with.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Default)]
pub struct History {
    /// The position of each event that an answer or a read has shown.
    pub known: BTreeMap<u32, i64>,
    /// An import's answer gives no positions.
    pub acknowledged: BTreeSet<u32>,
    /// These have been sent, and not refused.
    pub possible: BTreeMap<u32, String>,
    /// Their first try has no answer yet.
    pub under_way: BTreeSet<u32>,
    /// Once an erasure has been asked for, any event of its entity may be missing.
    pub is_erasing: bool,
    pub erased: BTreeSet<u32>,
}

impl History {
    pub fn show(&mut self, id: u32, position: i64) {
        assert!(self.possible.contains_key(&id), "the refused event {id} is stored");
        let other = self.known.iter().find(|(other, at)| (**other == id) != (**at == position));
        assert_eq!(other, None, "the event {id} is at position {position}");
        self.known.insert(id, position);
        self.acknowledged.insert(id);
    }

    /// `before` is the history as it was when the read began.
    pub fn check_read(&mut self, before: &Self, events: &[(u32, i64)]) {
        events.iter().for_each(|(id, position)| self.show(*id, *position));
        let found: BTreeSet<u32> = events.iter().map(|(id, _)| *id).collect();
        let may_be_erased = |id: &u32| self.is_erasing && self.possible[id] == super::ERASED;
        let mut due = before.acknowledged.iter().filter(|id| !may_be_erased(id));
        assert_eq!(due.find(|id| !found.contains(id)), None, "an acknowledged event is missing");
        assert_eq!(found.intersection(&before.erased).next(), None, "an erased event is back");
    }

    pub fn acknowledged_of(&self, entity: &str) -> Vec<u32> {
        self.acknowledged.iter().copied().filter(|id| self.possible[id] == entity).collect()
    }
}
