//! A database's log is read and decoded on a thread of its own, while its owner stores what came
//! before.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use reprise_model::{Error, Result};

use super::Item;

const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_TIME: Duration = Duration::from_millis(10);
/// The thread goes on for so many chunks while a commit is under way.
const CHUNKS_AHEAD: usize = 64;

/// A decoder reads the log of one kind of database.
pub(super) trait Decoder: Send + 'static {
    /// Gives the next item, and waits only briefly for one.
    fn next(&mut self) -> Result<Item>;
    /// Describes the last [`Item::Boundary`], right after it.
    fn mark(&self) -> Mark;
    /// The server need not keep what lies before the mark.
    fn release(&mut self, mark: &Mark) -> Result<()>;
}

#[derive(Clone)]
pub(super) struct Mark {
    pub position: String,
    /// This count grows by about the size of the log that a release would free.
    pub bytes: u64,
    /// This count grows whenever a table may have been added or redefined without an item that says
    /// so.
    pub catalog_epoch: u64,
}

/// A chunk has a mark if its last item lies between transactions. No earlier item of it does.
type Chunk = (Vec<Item>, Option<Mark>);

pub struct Log {
    items: std::vec::IntoIter<Item>,
    mark: Mark,
    released: Mark,
    releases: Sender<Mark>,
    reading: Option<(Receiver<Result<Chunk>>, JoinHandle<()>)>,
}

impl Log {
    pub(super) fn new(decoder: impl Decoder) -> Result<Self> {
        let mark = decoder.mark();
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        let (releases, to_release) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || read(decoder, &sender, &to_release));
        let reading = Some((chunks, thread.map_err(Error::unavailable)?));
        Ok(Self { items: Vec::new().into_iter(), released: mark.clone(), mark, releases, reading })
    }

    /// Gives the next item, and waits only briefly for one.
    pub fn next_item(&mut self) -> Result<Item> {
        loop {
            if let Some(item) = self.items.next() {
                return Ok(item);
            }
            let chunk = self.reading.as_ref().and_then(|(chunks, _)| chunks.recv().ok());
            let (items, mark) =
                chunk.ok_or_else(|| Error::bug("the log is read beyond its end"))??;
            self.items = items.into_iter();
            if let Some(mark) = mark {
                self.mark = mark;
            }
        }
    }

    /// This method and the next three are valid only when the last item was [`Item::Boundary`] or
    /// [`Item::End`].
    pub fn position(&self) -> String {
        self.mark.position.clone()
    }

    /// Says whether the catalog has to confirm that no table was added or redefined since the last
    /// release.
    pub fn needs_catalog(&self) -> bool {
        self.mark.catalog_epoch != self.released.catalog_epoch
    }

    pub fn unreleased_bytes(&self) -> u64 {
        self.mark.bytes - self.released.bytes
    }

    /// Notes that the store has the position.
    pub fn release(&mut self) {
        self.released = self.mark.clone();
        // If the thread has failed, the next item says why.
        let _ = self.releases.send(self.mark.clone());
    }
}

/// Dropping a log waits until the server has heard of the last release, and has let go of the log.
impl Drop for Log {
    fn drop(&mut self) {
        self.releases = mpsc::channel().0;
        if let Some((chunks, thread)) = self.reading.take() {
            drop(chunks);
            let _ = thread.join();
        }
    }
}

fn read(mut decoder: impl Decoder, chunks: &SyncSender<Result<Chunk>>, releases: &Receiver<Mark>) {
    loop {
        let released = releases.try_iter().try_for_each(|mark| decoder.release(&mark));
        let chunk = released.and_then(|()| next_chunk(&mut decoder));
        let is_last =
            chunk.as_ref().map_or(true, |(items, _)| matches!(items.last(), Some(Item::End)));
        if chunks.send(chunk).is_err() || is_last {
            break;
        }
    }
    // A release that is lost is repeated when the log is next opened.
    let _ = releases.iter().try_for_each(|mark| decoder.release(&mark));
}

fn next_chunk(decoder: &mut impl Decoder) -> Result<Chunk> {
    let mut items = Vec::new();
    let mut bytes = 0;
    let began = Instant::now();
    // A chunk ends within a transaction only if that is large, since commits need marks.
    while bytes < 4 * CHUNK_BYTES {
        let item = decoder.next()?;
        let is_due = || bytes > CHUNK_BYTES || began.elapsed() > CHUNK_TIME;
        match &item {
            Item::Boundary if !is_due() => continue,
            Item::Boundary | Item::End => {
                items.push(item);
                return Ok((items, Some(decoder.mark())));
            }
            Item::Waiting => {
                items.push(item);
                break;
            }
            Item::Change { old, new, .. } => {
                bytes += old.iter().chain(new).map(|it| it.json.len()).sum::<usize>()
            }
            _ => {}
        }
        bytes += size_of::<Item>();
        items.push(item);
    }
    Ok((items, None))
}
