//! How far the log is durable. Readers stop here.

use reprise_model::{Result, Version};

use crate::folder::{Folder, Handle};

pub const NAME: &str = "log/mark";
/// A read that overlaps the writer's can see half of each mark.
const READ_TRIES: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    /// Which checkpoint and segment are current.
    pub generation: u64,
    pub length: u64,
    pub version: Version,
}

impl Mark {
    pub fn read(folder: &Folder) -> Result<Self> {
        for _ in 0..READ_TRIES {
            if let Some(mark) = Self::decode(&folder.read(NAME)?) {
                return Ok(mark);
            }
            std::thread::yield_now();
        }
        Err(folder.damaged(NAME, "its checksum is wrong"))
    }

    /// Overwrites the mark in place. It is smaller than a sector, which disks write whole or not at all.
    pub fn publish(&self, file: &Handle) -> Result<()> {
        file.write_at(0, &self.encode())?;
        file.sync()
    }

    pub fn encode(&self) -> Vec<u8> {
        let body =
            [self.generation, self.length, self.version.0 as u64].map(u64::to_le_bytes).concat();
        [&body[..], &crc32fast::hash(&body).to_le_bytes()].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let ([generation, length, version], _) = bytes.as_chunks::<8>() else { return None };
        let mark = Self {
            generation: u64::from_le_bytes(*generation),
            length: u64::from_le_bytes(*length),
            version: Version(i64::from_le_bytes(*version)),
        };
        (mark.encode() == bytes).then_some(mark)
    }
}
