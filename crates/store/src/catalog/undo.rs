//! Records which commits have been undone.
//!
//! An undo stores voids, and copies of the revisions that become current again. The catalog also
//! notes it, for two reasons. An undone row must count when it is imported again, so it is no
//! original for a duplicate. And a later undo must not bring back what an earlier one took away.

use std::collections::BTreeSet;

use reprise_model::Version;
use serde::{Deserialize, Serialize};

use super::Contents;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Undo {
    /// The commit that it undoes.
    pub version: Version,
    /// The position before that commit's first, and its last.
    pub(crate) positions: (i64, i64),
    /// The commit that made the undo.
    pub by: Version,
    /// The same range for the undo's own voids and copies. Those of an applied branch count as
    /// ordinary events.
    pub(crate) own_positions: (i64, i64),
    /// This is false once the undo has been undone itself.
    pub is_in_force: bool,
}

impl Contents {
    pub fn is_undone(&self, version: Version) -> bool {
        self.undos.iter().any(|undo| undo.is_in_force && undo.version == version)
    }

    /// Returns whether an event belongs to a commit that is undone, or was only stored by an undo.
    pub(crate) fn is_withdrawn(&self, position: i64) -> bool {
        is_withdrawn(&self.undos, position)
    }

    pub(super) fn settle_undos(&mut self) {
        settle(&mut self.undos);
    }
}

pub(crate) fn is_withdrawn(undos: &[Undo], position: i64) -> bool {
    let holds = |(after, last): (i64, i64)| after < position && position <= last;
    undos.iter().any(|it| holds(it.own_positions) || (it.is_in_force && holds(it.positions)))
}

/// Works out which undos are in force. Only a later one can undo another.
pub(crate) fn settle(undos: &mut [Undo]) {
    let mut undone = BTreeSet::new();
    for undo in undos.iter_mut().rev() {
        undo.is_in_force = !undone.contains(&undo.by);
        if undo.is_in_force {
            undone.insert(undo.version);
        }
    }
}
