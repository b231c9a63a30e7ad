//! Shares the store's one writer between threads, and its lock between processes.
//!
//! Appends queue up while a sync is under way. Whoever gets the writer next commits the whole
//! queue, so one sync serves them all. The store's lock is held only for the length of a step.

use std::collections::VecDeque;
use std::thread::{self, JoinHandle};

use parking_lot::{Mutex, MutexGuard};
use reprise_model::{Error, Result};
use reprise_store::{Append, EncodedLog, PausedWriter, Receipt, Store, Writer};
use tokio::sync::watch;

/// Every reader that opens the store parses the log, so it is archived while still short.
pub const LOG_BYTES: u64 = 8 << 20;
/// With a log this long, appends wait for the archive to catch up.
const MOST_LOG_BYTES: u64 = 4 * LOG_BYTES;
const GROUP_BYTES: usize = 32 << 20;

pub type Answerer = Box<dyn FnOnce(Result<Receipt>) + Send>;
type Queued = (Append, Answerer);

pub struct SharedWriter {
    store: Store,
    paused: Mutex<Option<PausedWriter>>,
    queue: Mutex<VecDeque<Queued>>,
    /// The thread that encodes the log while a server's appends go on.
    encoder: Mutex<Option<JoinHandle<Result<EncodedLog>>>>,
    /// Why the store refuses writes, if it does.
    pub failure: Mutex<Option<Error>>,
    /// Wakes subscribers. They have to look for the commits of other processes.
    pub news: watch::Sender<()>,
}

impl SharedWriter {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            paused: Mutex::default(),
            queue: Mutex::default(),
            encoder: Mutex::default(),
            failure: Mutex::default(),
            news: watch::Sender::new(()),
        }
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
        let writer = paused
            .take()
            .map_or_else(|| self.store.writer(on_wait), |paused| paused.resume(on_wait));
        let mut writer = writer.inspect_err(|error| *self.failure.lock() = Some(error.clone()))?;
        let done = work(&mut writer);
        *self.failure.lock() = writer.check_writable().err();
        *paused = Some(writer.pause());
        self.news.send_replace(());
        done
    }

    pub fn append(&self, append: Append, on_wait: &dyn Fn()) -> Result<Receipt> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.enqueue(append, Box::new(move |receipt| drop(sender.send(receipt))));
        let (mut paused, mut archiving) = (self.paused.lock(), Ok(()));
        loop {
            match receiver.try_recv() {
                Ok(receipt) => {
                    let mut receipt = receipt?;
                    receipt.warnings.extend(archiving.err().map(|error| {
                        format!("the events are stored, but archiving failed: {error}")
                    }));
                    return Ok(receipt);
                }
                Err(error) if error.is_disconnected() => {
                    return Err(Error::bug("the thread that was committing this append died"));
                }
                Err(_) => archiving = self.commit_group(&mut paused, Self::archive, on_wait),
            }
        }
    }

    /// Some thread has to call [`Self::commit_queued`] afterwards.
    pub fn enqueue(&self, append: Append, answer: Answerer) {
        self.queue.lock().push_back((append, answer));
    }

    /// Commits one group, and returns whether more are queued.
    pub fn commit_queued(&self, on_wait: &dyn Fn()) -> Result<bool> {
        let mut paused = self.paused.lock();
        let done = self.commit_group(&mut paused, Self::archive_meanwhile, on_wait);
        MutexGuard::unlock_fair(paused);
        done.map(|()| !self.queue.lock().is_empty())
    }

    /// Archives the log if it has grown long.
    fn archive(&self, writer: &mut Writer) -> Result<()> {
        if writer.log_bytes() > LOG_BYTES {
            self.news.send_replace(());
            writer.quick_checkpoint()?;
        }
        Ok(())
    }

    /// Like [`Self::archive`], in two halves with other commits in between.
    fn archive_meanwhile(&self, writer: &mut Writer) -> Result<()> {
        let mut encoder = self.encoder.lock();
        let is_due =
            |it: &mut JoinHandle<_>| it.is_finished() || writer.log_bytes() > MOST_LOG_BYTES;
        if let Some(encoder) = encoder.take_if(is_due) {
            self.news.send_replace(());
            let died = |_| Error::bug("the thread that encoded the log died");
            writer.archive(encoder.join().map_err(died)??)?;
        }
        if encoder.is_none() && writer.log_bytes() > LOG_BYTES {
            let store = self.store.clone();
            *encoder = Some(thread::spawn(move || store.snapshot()?.encode_log()));
        }
        Ok(())
    }

    fn commit_group(
        &self,
        paused: &mut Option<PausedWriter>,
        archive: fn(&Self, &mut Writer) -> Result<()>,
        on_wait: &dyn Fn(),
    ) -> Result<()> {
        let (appends, mut answerers): (Vec<Append>, Vec<_>) = self.take_group().into_iter().unzip();
        if appends.is_empty() {
            return Ok(());
        }
        let commit = |writer: &mut Writer| {
            let receipts = writer.append(appends);
            // Whoever hears of a failure may ask at once whether the store is ready.
            *self.failure.lock() = writer.check_writable().err();
            answerers.drain(..).zip(receipts).for_each(|(answer, receipt)| answer(receipt));
            archive(self, writer)
        };
        let done = self.step(paused, commit, on_wait);
        done.inspect_err(|error| {
            answerers.into_iter().for_each(|answer| answer(Err(error.clone())))
        })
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
