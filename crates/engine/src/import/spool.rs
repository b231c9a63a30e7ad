//! A spool holds the bytes of an upload or a pipe in a file without a name, on the store's disk.
//!
//! Left to itself, the system would write a gigabyte of it out at once, and later free it at once.
//! Each would keep an append's sync waiting for about a second. So both happen in small steps.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use reprise_store::disk::{SYNCED_BYTES, free_in_steps};

/// A spool is only appended to, and stays in memory while it is smaller than one step.
pub struct Spool {
    folder: PathBuf,
    memory: Cursor<Vec<u8>>,
    file: Option<Arc<File>>,
    unsynced: usize,
    /// This thread syncs one piece while the next is written.
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl Spool {
    pub fn new(folder: &Path) -> Self {
        let folder = folder.to_owned();
        let memory = Cursor::default();
        Self { folder, memory, file: None, unsynced: 0, syncing: None }
    }

    fn start_sync(&mut self) -> io::Result<()> {
        self.flush()?;
        let mut file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(tempfile::tempfile_in(&self.folder)?)).clone(),
        };
        file.write_all(std::mem::take(&mut self.memory).get_ref())?;
        self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
        self.unsynced = 0;
        Ok(())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNCED_BYTES {
            self.start_sync()?;
        }
        let count = match &mut self.file {
            Some(file) => file.write(bytes)?,
            None => self.memory.write(bytes)?,
        };
        self.unsynced += count;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(syncing) = self.syncing.take() else { return Ok(()) };
        syncing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Read for Spool {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.file {
            Some(file) => file.read(buffer),
            None => self.memory.read(buffer),
        }
    }
}

impl Seek for Spool {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match &mut self.file {
            Some(file) => file.seek(to),
            None => self.memory.seek(to),
        }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        if let Some(file) = self.file.take() {
            // The import's answer does not wait for this.
            let _ = thread::Builder::new().spawn(move || free_in_steps(&file));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_comes_back_from_memory_and_from_the_file() {
        let folder = tempfile::tempdir().unwrap();
        for length in [0, 1000, SYNCED_BYTES + 1, 3 * SYNCED_BYTES + 7] {
            let bytes: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            let mut spool = Spool::new(folder.path());
            bytes.chunks(100_000).for_each(|piece| spool.write_all(piece).unwrap());
            spool.rewind().unwrap();
            let mut read = Vec::new();
            spool.read_to_end(&mut read).unwrap();
            assert!(read == bytes, "{length}");
        }
    }
}
