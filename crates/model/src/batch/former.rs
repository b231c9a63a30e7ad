//! A row's former reading is how the first release read it, where that differs from today.
//!
//! The first release stored the cell `¥12.50` as text, and today it is the number 12.5. That
//! changes the row's content hash and its derived id. So that the same file still adds nothing, a
//! row carries its former reading, and it is a duplicate if that is stored.

use super::{EventBatch, Row};
use crate::Result;

impl EventBatch {
    /// Has `push` add the former readings of the rows from `first` on, one for each. If it fails,
    /// the first release could not have stored them.
    pub fn add_formers(&mut self, first: usize, push: impl FnOnce(&mut Self) -> Result<()>) {
        let mut formers = self.formers.take().unwrap_or_else(|| Box::new(self.like()));
        let before = formers.len();
        if push(&mut formers).is_ok() && formers.len() - before == self.len() - first {
            for (row, former) in (first..self.len()).zip(before..) {
                let now = self.keys()[row];
                let then = formers.keys()[former];
                if (now.id, now.content) != (then.id, then.content) {
                    self.columns.formers.set(row, former as u32 + 1);
                }
            }
        }
        self.formers = Some(formers);
    }

    pub fn forget_former(&mut self, row: usize) {
        self.columns.formers.set(row, 0);
    }

    /// Like [`Self::set_event_id`], for the former reading of a row.
    pub fn set_former_id(&mut self, row: usize, event_id: &str) {
        let former = self.row(row).former().map(|former| former.index);
        if let Some((formers, former)) = self.formers.as_mut().zip(former) {
            formers.set_event_id(former, event_id);
        }
    }
}

impl Row<'_> {
    #[inline]
    pub fn former(self) -> Option<Self> {
        let number = self.batch.columns.formers.get(self.index).checked_sub(1)?;
        Some(self.batch.formers.as_ref()?.row(number as usize))
    }
}
