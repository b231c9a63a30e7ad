//! Shares the store's one writer between threads, and its lock between processes.
//!
//! Appends queue up while a sync is under way. Whoever gets the writer next commits the whole
//! queue, so one sync serves them all. The store's lock is held only for the length of a step.

use std::collections::VecDeque;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use reprise_model::{Error, Result};
use reprise_store::{Append, PausedWriter, Receipt, Store, Writer};

/// Every reader that opens the store parses the log, so it is archived while still short.
const LOG_BYTES: u64 = 8 << 20;
const GROUP_BYTES: usize = 32 << 20;

type Queued = (Append, Sender<Result<Receipt>>);

pub struct SharedWriter {
    store: Store,
    paused: Mutex<Option<PausedWriter>>,
    queue: Mutex<VecDeque<Queued>>,
}

impl SharedWriter {
    pub fn new(store: Store) -> Self {
        Self { store, paused: Mutex::default(), queue: Mutex::default() }
    }

    pub fn run<T>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T>,
        on_wait: &dyn Fn(),
    ) -> Result<T> {
        self.step(&mut self.paused.lock(), work, on_wait)
    }

    fn step<T>(
        &self,
        paused: &mut Option<PausedWriter>,
        work: impl FnOnce(&mut Writer) -> Result<T>,
        on_wait: &dyn Fn(),
    ) -> Result<T> {
        let mut writer = paused
            .take()
            .map_or_else(|| self.store.writer(on_wait), |paused| paused.resume(on_wait))?;
        let done = work(&mut writer);
        *paused = Some(writer.pause());
        done
    }

    pub fn append(&self, append: Append, on_wait: &dyn Fn()) -> Result<Receipt> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.queue.lock().push_back((append, sender));
        let mut paused = self.paused.lock();
        loop {
            match receiver.try_recv() {
                Ok(receipt) => return receipt,
                Err(error) if error.is_disconnected() => {
                    return Err(Error::bug("the thread that was committing this append died"));
                }
                Err(_) => self.commit_group(&mut paused, on_wait),
            }
        }
    }

    fn commit_group(&self, paused: &mut Option<PausedWriter>, on_wait: &dyn Fn()) {
        let (appends, senders): (Vec<Append>, Vec<_>) = self.take_group().into_iter().unzip();
        let commit = |writer: &mut Writer| {
            let mut receipts = writer.append(appends);
            if writer.log_bytes() > LOG_BYTES
                && let Err(error) = writer.checkpoint()
            {
                receipts.iter_mut().flatten().for_each(|receipt| {
                    receipt
                        .warnings
                        .push(format!("the events are stored, but archiving failed: {error}"))
                });
            }
            Ok(receipts)
        };
        let receipts = self
            .step(paused, commit, on_wait)
            .unwrap_or_else(|error| vec![Err(error); senders.len()]);
        senders.into_iter().zip(receipts).for_each(|(sender, receipt)| drop(sender.send(receipt)));
    }

    fn take_group(&self) -> Vec<Queued> {
        let (mut queue, mut bytes) = (self.queue.lock(), 0);
        let fitting = queue.iter().take_while(|(append, _)| {
            let fits = bytes < GROUP_BYTES;
            bytes += append.memory();
            fits
        });
        let count = fitting.count();
        queue.drain(..count).collect()
    }
}
