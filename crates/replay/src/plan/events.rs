//! A plan's events, in their order.

use std::sync::mpsc;

use reprise_model::{Error, Result, StoredEvent};
use reprise_store::stored_events;

use super::sorter::{Batches};

const BATCHES_AHEAD: usize = 4;

pub struct Events {
    each: Box<dyn Iterator<Item = Result<StoredEvent>> + Send>,
    /// Those that follow `each`.
    batches: Option<Batches>,
    /// Whether no event has been taken, and none has a tag that means something to a replay.
    is_plain: bool,
}

impl Events {
    pub fn new(each: impl Iterator<Item = Result<StoredEvent>> + Send + 'static) -> Self {
        Self { each: Box::new(each), batches: None, is_plain: false }
    }

    pub(super) fn of_batches(batches: Batches, has_replay_tags: bool) -> Self {
        Self { batches: Some(batches), is_plain: !has_replay_tags, ..Self::new(std::iter::empty()) }
    }

    /// All of them as columns, if they are at hand so and can be sent as they are. Another thread
    /// puts the next batches in order meanwhile.
    pub fn take_plain_batches(&mut self) -> Option<Batches> {
        let batches = self.batches.take_if(|_| self.is_plain)?;
        let (sender, receiver) = mpsc::sync_channel(BATCHES_AHEAD);
        std::thread::spawn(move || {
            batches.map(Some).chain([None]).try_for_each(|it| sender.send(it)).is_ok()
        });
        // The end is sent too, so that a thread that died is not taken for it.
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
