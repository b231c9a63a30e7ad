//! How the first release read a row, where that differs from today.
//!
//! The first release stored the cell `¥12.50` as text, and today it is the number 12.5. That
//! changes the row's content hash and its derived id. So that the same file still adds nothing, a
//! row carries its former reading, and it is a duplicate if that is stored.

use std::num::NonZeroU32;

use super::{EventBatch, Row};
use crate::Result;
use crate::content::Key;

impl EventBatch {
    /// Has `push` add the former readings of the rows from `first` on, one for each. If it fails,
    /// the first release could not have stored them.
    pub fn add_formers(&mut self, first: usize, push: impl FnOnce(&mut Self) -> Result<()>) {
        let end = self.rows.len();
        let pushed = push(self);
        let formers = self.rows.split_off(end);
        if pushed.is_err() || formers.len() != end - first {
            return;
        }
        for (row, former) in self.rows[first..].iter_mut().zip(formers) {
            if (row.id_key, row.content) != (former.id_key, former.content) {
                self.formers.push(former);
                row.former = NonZeroU32::new(self.formers.len() as u32);
            }
        }
    }

    #[inline]
    pub fn former(&self, row: &Row) -> Option<&Row> {
        self.formers.get(row.former?.get() as usize - 1)
    }

    pub fn forget_former(&mut self, row: usize) {
        self.rows[row].former = None;
    }

    /// Like [`Self::set_event_id`], for the former reading of a row.
    pub fn set_former_id(&mut self, row: usize, event_id: &str) {
        let Some(number) = self.rows[row].former else { return };
        let index = number.get() as usize - 1;
        self.formers[index].id_key =
            Key::of_event(self.text(self.formers[index].entity_type), event_id);
        self.formers[index].event_id = self.keep(event_id);
    }
}
