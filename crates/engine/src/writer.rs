//! Commits appends in groups, and archives the log behind them.
//!
//! Appends queue up while a sync is under way. Whoever commits next takes the whole queue, so one
//! sync serves them all. When the memtable has grown large, threads of its own flush and tidy it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use reprise_model::{Error, Result};
use reprise_store::{Append, Receipt, Store, Writer};

/// Every process that opens the store decodes the memtable, so it is flushed while still small.
const FLUSHED_BYTES: usize = 48 << 20;
/// With a memtable this large, appends wait for the flush to catch up.
const MOST_MEMTABLE_BYTES: usize = 8 * FLUSHED_BYTES;
const GROUP_BYTES: usize = 32 << 20;

pub type ReceiptCallback = Box<dyn FnOnce(Result<Receipt>) + Send>;
type Queued = (Append, ReceiptCallback);

#[derive(Default)]
pub struct SharedWriter {
    queue: Mutex<VecDeque<Queued>>,
    /// The thread that holds this lock commits the queue.
    leader: Mutex<()>,
    flusher: Background,
    /// Publishing many tables takes long, and must not hold up the next flush.
    tidier: Arc<Background>,
}

/// A thread that runs one piece of work at a time. Dropping it waits for that.
#[derive(Default)]
struct Background(Mutex<Option<JoinHandle<Result<()>>>>);

impl Background {
    /// Starts `work`, unless the thread is still busy. Returns the failure of the previous work, if
    /// there was one.
    fn start(&self, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let mut thread = self.0.lock();
        if thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Ok(());
        }
        let started = thread::Builder::new().name("archive".to_owned()).spawn(work);
        thread.replace(started.map_err(Error::unavailable)?).map_or(Ok(()), outcome)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // What has not been archived is in the log.
        if let Some(thread) = self.0.get_mut().take() {
            let _ = outcome(thread);
        }
    }
}

fn outcome(thread: JoinHandle<Result<()>>) -> Result<()> {
    thread.join().map_err(|_| Error::bug("the thread that archived the log died"))?
}

impl SharedWriter {
    /// Runs one step as the writer, and has the memtable archived if it is time. The second result
    /// is that of the archiving, which in the background is the previous one.
    pub fn run<T>(
        &self,
        store: &Store,
        work: impl FnOnce(&mut Writer<'_>) -> Result<T>,
    ) -> (Result<T>, Result<()>) {
        let mut bytes = 0;
        let done = store.write(|writer| {
            let done = work(writer);
            bytes = writer.memtable_bytes();
            done
        });
        if store.branch_id().is_some() && store.snapshot().is_ok_and(|it| it.has_many_small_files())
        {
            let mut branch = store.clone();
            branch.on_wait = Arc::new(|| ());
            return (done, self.tidier.start(move || branch.tidy()));
        } else if bytes > MOST_MEMTABLE_BYTES {
            return (done, store.flush().map(drop));
        } else if bytes < FLUSHED_BYTES {
            return (done, Ok(()));
        }
        let mut store = store.on_line(None);
        let tidier = self.tidier.clone();
        store.on_wait = Arc::new(|| ());
        let archive = move || {
            store.flush()?;
            tidier.start(move || store.tidy())
        };
        (done, self.flusher.start(archive))
    }

    pub fn append(&self, store: &Store, append: Append) -> Result<Receipt> {
        if store.branch_id().is_some() {
            // The queue is the main line's.
            return self.run(store, |writer| writer.append(vec![append]).remove(0)).0;
        }
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.enqueue(append, Box::new(move |receipt| drop(sender.send(receipt))));
        let _leader = self.leader.lock();
        let mut archiving = Ok(());
        loop {
            match receiver.try_recv() {
                Ok(receipt) => {
                    let mut receipt = receipt?;
                    if let Err(error) = archiving {
                        let warning =
                            format!("the events are stored, but archiving failed: {error}");
                        receipt.warnings.push(warning);
                    }
                    return Ok(receipt);
                }
                Err(error) if error.is_disconnected() => {
                    return Err(Error::bug("the thread that was committing this append died"));
                }
                Err(_) => archiving = self.commit_group(store),
            }
        }
    }

    /// Some thread has to call [`Self::commit_queued`] afterwards.
    pub fn enqueue(&self, append: Append, answer: ReceiptCallback) {
        self.queue.lock().push_back((append, answer));
    }

    /// Commits one group, and returns whether more are queued.
    pub fn commit_queued(&self, store: &Store) -> Result<bool> {
        let _leader = self.leader.lock();
        self.commit_group(store).map(|()| !self.queue.lock().is_empty())
    }

    fn commit_group(&self, store: &Store) -> Result<()> {
        let (appends, mut callbacks): (Vec<Append>, Vec<_>) = self.take_group().into_iter().unzip();
        if appends.is_empty() {
            return Ok(());
        }
        let (done, archiving) = self.run(store, |writer| {
            let receipts = writer.append(appends);
            for (answer, receipt) in callbacks.drain(..).zip(receipts) {
                answer(receipt);
            }
            Ok(())
        });
        if let Err(error) = &done {
            for answer in callbacks {
                answer(Err(error.clone()));
            }
        }
        done.and(archiving)
    }

    fn take_group(&self) -> Vec<Queued> {
        let mut queue = self.queue.lock();
        let mut bytes = 0;
        let fitting = queue.iter().take_while(|(append, _)| {
            let fits = bytes < GROUP_BYTES;
            bytes += append.memory();
            fits
        });
        let count = fitting.count();
        queue.drain(..count).collect()
    }
}
