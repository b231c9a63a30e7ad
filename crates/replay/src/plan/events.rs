//! A plan yields its events one at a time. If they can be sent as they are, it can also hand over
//! whole batches, which is much faster.

use std::sync::mpsc;

use reprise_model::{Error, Result, StoredEvent};
use reprise_store::stored_events;

use super::sorter::Batches;

const BATCHES_AHEAD: usize = 4;

pub struct Events {
    each: Box<dyn Iterator<Item = Result<StoredEvent>> + Send>,
    /// These batches hold the events that come after `each`.
    batches: Option<Batches>,
    /// This holds while no event has been taken, if none has a `replay.` tag.
    is_plain: bool,
}

impl Events {
    pub fn new(each: impl Iterator<Item = Result<StoredEvent>> + Send + 'static) -> Self {
        Self { each: Box::new(each), batches: None, is_plain: false }
    }

    pub(super) fn of_batches(batches: Batches, has_replay_tags: bool) -> Self {
        Self { batches: Some(batches), is_plain: !has_replay_tags, ..Self::new(std::iter::empty()) }
    }

    /// Takes all events as batches, if they are held in that form and can be sent as they are.
    /// Another thread sorts the next batches meanwhile.
    pub fn take_plain_batches(&mut self) -> Option<Batches> {
        let batches = self.batches.take_if(|_| self.is_plain)?;
        let (sender, receiver) = mpsc::sync_channel(BATCHES_AHEAD);
        std::thread::spawn(move || {
            batches.map(Some).chain([None]).try_for_each(|it| sender.send(it)).is_ok()
        });
        // The end is sent as a value, so that a thread that died is not taken for the end.
        let died = || Some(Err(Error::bug("the thread that read the plan died")));
        Some(Box::new(std::iter::from_fn(move || receiver.recv().unwrap_or_else(|_| died()))))
    }
}

impl Iterator for Events {
    type Item = Result<StoredEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        self.is_plain = false;
        loop {
            if let Some(next) = self.each.next() {
                return Some(next);
            }
            match self.batches.as_mut()?.next()? {
                Ok(rows) => {
                    self.each = Box::new(Vec::from_iter(stored_events(&rows)).into_iter().map(Ok))
                }
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
