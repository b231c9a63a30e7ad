//! Tells identical rows without ids apart, by how many came before them in the file.

use reprise_model::Result;
use reprise_model::batch::EventBatch;
use reprise_model::content::{self, Key};

use super::Load;
use crate::index::Revision;

impl Load {
    /// Numbers a row that has a derived id. Returns whether no row before it had that id.
    pub(super) fn number_repeat(&mut self, batch: &mut EventBatch, index: usize) -> Result<bool> {
        let key = batch.row(index).id_key();
        let mut earlier = match self.repeats.count(key)? {
            Some(counted) => counted,
            None => {
                let mut stored = Vec::new();
                self.sequencer.pending.find(key, &mut stored)?;
                i32::from(!stored.is_empty())
            }
        };
        if self.options.distinct_after.is_some_and(|known| batch.row(index).line() > known) {
            batch.forget_former(index);
            while self.is_stored(batch, index, earlier)? {
                earlier += 1;
            }
        }
        self.number_former(batch, index, earlier)?;
        if earlier == 0 {
            return Ok(true);
        }
        self.repeats.counts.raise(key, earlier + 1);
        batch.set_event_id(
            index,
            &content::repeated_id(batch.row(index).event_id(), earlier as u32),
        );
        Ok(false)
    }

    /// Returns whether an event has the id that a row gets after `earlier` identical ones. An
    /// erased event's id stays taken, so that its row does not come back.
    fn is_stored(&mut self, batch: &EventBatch, index: usize, earlier: i32) -> Result<bool> {
        let row = batch.row(index);
        let id =
            Key::of_event(row.entity_type(), &content::repeated_id(row.event_id(), earlier as u32));
        let content = self.with_committed(|sequencer, committed| {
            sequencer.first_content(committed, row.entity_type(), id, row.content())
        })?;
        Ok(content.is_some_and(|content| content != Revision::ERASED))
    }

    /// Numbers a row's former reading, which is counted apart if it has another id.
    fn number_former(&mut self, batch: &mut EventBatch, index: usize, own: i32) -> Result<()> {
        let Some(former) = batch.row(index).former() else { return Ok(()) };
        let mut earlier = own;
        if former.id_key() != batch.row(index).id_key() {
            earlier = self.repeats.count(former.id_key())?.unwrap_or(0);
            self.repeats.counts.raise(former.id_key(), earlier + 1);
        }
        batch.set_former_id(index, &content::repeated_id(former.event_id(), earlier as u32));
        Ok(())
    }
}
