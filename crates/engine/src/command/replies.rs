//! Turns a command's results, progress and bytes into replies of a bounded size.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use reprise_model::{Error, ErrorKind, Result};

use super::Reply;
use crate::{Observer, Rows, next_page};

pub const CHUNK_BYTES: usize = 256 << 10;

/// The function inside takes a reply, and returns whether anybody still listens.
#[derive(Clone)]
pub struct Replies(pub Arc<dyn Fn(Reply) -> bool + Send + Sync>);

pub fn nobody_listens() -> Error {
    Error::new(ErrorKind::Cancelled, "the command was cancelled")
}

impl Replies {
    pub fn send(&self, reply: Reply) -> Result<()> {
        if self.0(reply) { Ok(()) } else { Err(nobody_listens()) }
    }

    /// Returns a writer that sends its bytes as [`Reply::Bytes`].
    pub fn buffered(&self) -> BufWriter<Self> {
        BufWriter::with_capacity(CHUNK_BYTES, self.clone())
    }

    /// Sends a value as the bytes of its JSON, since it may be too long for one reply.
    pub fn json(&self, value: &impl serde::Serialize) -> Result<()> {
        let mut output = self.buffered();
        serde_json::to_writer(&mut output, value).map_err(|_| nobody_listens())?;
        output.flush().map_err(|_| nobody_listens())
    }

    pub fn notes(&self, label: &str, messages: &[String]) -> Result<()> {
        messages
            .iter()
            .try_for_each(|message| self.send(Reply::Note(label.to_owned(), message.clone())))
    }

    pub fn table(&self, mut rows: Rows) -> Result<()> {
        self.notes("hint", rows.notices())?;
        self.send(Reply::Table(rows.columns().to_vec()))?;
        loop {
            match next_page(&mut rows)? {
                page if page.is_empty() => return self.send(Reply::End),
                page => self.send(Reply::Rows(page))?,
            }
        }
    }
}

impl Observer for Replies {
    fn waiting_for_writer(&self) {
        self.0(Reply::Waiting);
    }

    fn progress(&self, done: u64, total: u64) {
        self.0(Reply::Progress { view: None, done, total });
    }

    fn view_progress(&self, view: &str, done: u64, total: u64) {
        self.0(Reply::Progress { view: Some(view.to_owned()), done, total });
    }
}

impl Write for Replies {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.send(Reply::Bytes(chunk.to_vec())).map(|()| chunk.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
