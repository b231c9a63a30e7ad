//! Lets an import read its input more than once.
//!
//! An import that is overtaken by an event with one of its ids starts again. A file is then read
//! from its start. A pipe or an upload cannot be, so its bytes are kept in a file without a name.

use std::any::Any;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::spool::Spool;

/// Free space is checked whenever this much has been read. The copy is given up if less than four
/// times this is left.
const CHECKED_BYTES: u64 = 256 << 20;

pub trait ReadSeek: Read + Seek + Send {}

impl<T: Read + Seek + Send> ReadSeek for T {}

pub enum Input {
    Stream(Box<dyn Read + Send>),
    /// The file is read from its present offset.
    File(Box<dyn ReadSeek>),
}

impl Input {
    pub fn new(input: impl Read + Send + 'static) -> Self {
        let file = (&input as &dyn Any).downcast_ref::<File>();
        let regular = file.filter(|file| file.metadata().is_ok_and(|it| it.is_file()));
        match regular.and_then(|file| file.try_clone().ok()) {
            Some(file) => Self::File(Box::new(file)),
            None => Self::Stream(Box::new(input)),
        }
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Stream(input) => input.read(buffer),
            Self::File(input) => input.read(buffer),
        }
    }
}

pub struct Rereadable(Arc<Mutex<Shared>>);

struct Shared {
    input: Input,
    /// This many bytes of the input have been read.
    read: u64,
    /// A stream has a copy, unless the disk had no room for it.
    copy: Option<Spool>,
    folder: PathBuf,
}

/// One reading of the input, from its start.
struct Pass {
    shared: Arc<Mutex<Shared>>,
    offset: u64,
}

impl Rereadable {
    /// A stream's copy lies in `folder`, as the temporary folder may be in memory.
    pub fn new(input: Input, folder: &Path) -> Self {
        let copy = matches!(input, Input::Stream(_)).then(|| Spool::new(folder));
        Self(Arc::new(Mutex::new(Shared { input, read: 0, copy, folder: folder.to_owned() })))
    }

    /// Starts a new reading. Returns `None` if the bytes that have been read are gone.
    pub fn start(&self) -> Option<Box<dyn Read + Send>> {
        let Shared { input, read, copy, .. } = &mut *self.0.lock();
        match input {
            _ if *read == 0 => {}
            Input::File(file) => file.seek_relative(-(std::mem::take(read) as i64)).ok()?,
            Input::Stream(_) if copy.is_none() => return None,
            Input::Stream(_) => {}
        }
        Some(Box::new(Pass { shared: self.0.clone(), offset: 0 }))
    }
}

impl Read for Pass {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let shared = &mut *self.shared.lock();
        let count = match &mut shared.copy {
            Some(copy) if self.offset < shared.read => {
                copy.seek(SeekFrom::Start(self.offset))?;
                copy.read(buffer)?
            }
            _ => shared.read_on(buffer)?,
        };
        self.offset += count as u64;
        Ok(count)
    }
}

impl Shared {
    fn read_on(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let before = self.read;
        self.read += count as u64;
        let is_due = self.read / CHECKED_BYTES > before / CHECKED_BYTES;
        let has_room =
            || fs4::available_space(&self.folder).is_ok_and(|free| free > 4 * CHECKED_BYTES);
        if let Some(copy) = &mut self.copy
            && ((is_due && !has_room()) || copy.write_all(&buffer[..count]).is_err())
        {
            self.copy = None;
        }
        Ok(count)
    }
}
