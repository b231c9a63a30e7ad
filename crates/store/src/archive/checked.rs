//! Reads a file of the archive, trusting no byte until its block's checksum has matched.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use reprise_model::{Error, Result};

use super::file::DataFile;
use crate::disk::Access;
use crate::folder::{Folder, Handle};

pub const BLOCK: u64 = 64 << 10;

pub fn encode_checksums(checksums: &[u32]) -> String {
    BASE64.encode(checksums.iter().flat_map(|checksum| checksum.to_le_bytes()).collect::<Vec<u8>>())
}

pub struct CheckedFile {
    handle: Handle,
    size: u64,
    checksums: Vec<u8>,
}

impl CheckedFile {
    pub fn open(folder: &Folder, file: &DataFile) -> Result<Self> {
        let handle = folder.open(&file.path, Access::Read)?;
        let size = handle.size()?;
        if size != file.bytes {
            return Err(handle.damaged(format!("it has {size} bytes instead of {}", file.bytes)));
        }
        Ok(Self { handle, size, checksums: BASE64.decode(&file.checksums).map_err(Error::bug)? })
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        self.handle.damaged(cause)
    }

    pub fn read_all(&self) -> Result<Bytes> {
        self.read(0..self.size)
    }

    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let start = range.start / BLOCK * BLOCK;
        let end = range.end.next_multiple_of(BLOCK).min(self.size);
        let bytes = self.handle.read_at(start, end - start)?;
        for (block, content) in (start / BLOCK..).zip(bytes.chunks(BLOCK as usize)) {
            if self.checksums.as_chunks().0.get(block as usize)
                != Some(&crc32fast::hash(content).to_le_bytes())
            {
                return Err(self
                    .handle
                    .damaged(format!("the block at offset {} fails its checksum", block * BLOCK)));
            }
        }
        Ok(Bytes::from(bytes).slice((range.start - start) as usize..(range.end - start) as usize))
    }
}
