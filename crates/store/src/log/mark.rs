//! The mark is the log's commit pointer. It says which checkpoint is current, and how far the log
//! is known to be durable.

use reprise_model::Result;

use crate::folder::Folder;

pub const NAME: &str = "log/mark";
/// A read that overlaps the writer's can see half of each mark.
const READ_TRIES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The last entry that the current checkpoint holds.
    pub checkpoint: u64,
    /// The first entry of the newest segment.
    pub segment: u64,
    pub length: u64,
    /// The entry that ends at that length.
    pub sequence: u64,
}

/// The file holds the mark of one format or the other, and so says which the store is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnyMark {
    Current(Mark),
    /// The numbers are a generation, a length and a version.
    Format1([u64; 3]),
}

impl Mark {
    /// Returns the mark of a log that starts after a checkpoint, and has no entry yet.
    pub fn after(checkpoint: u64) -> Self {
        Self { checkpoint, segment: checkpoint + 1, length: 0, sequence: checkpoint }
    }

    /// An encoded mark is smaller than a sector, which disks write whole or not at all.
    pub fn encode(&self) -> [u8; 36] {
        let mut bytes = [0; 36];
        let words = [self.checkpoint, self.segment, self.length, self.sequence];
        bytes[..32].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        let checksum = crc32fast::hash(&bytes[..32]);
        bytes[32..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }
}

impl AnyMark {
    pub fn read(folder: &Folder) -> Result<Self> {
        for _ in 0..READ_TRIES {
            if let Some(mark) = Self::decode(&folder.read(NAME)?) {
                return Ok(mark);
            }
            std::thread::yield_now();
        }
        Err(folder.damaged(NAME, "its checksum is wrong"))
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (words, checksum) = bytes.as_chunks::<8>();
        if crc32fast::hash(words.as_flattened()).to_le_bytes() != checksum {
            return None;
        }
        let word = |index: usize| u64::from_le_bytes(words[index]);
        match words.len() {
            3 => Some(Self::Format1([0, 1, 2].map(word))),
            4 => {
                let [checkpoint, segment, length, sequence] = [0, 1, 2, 3].map(word);
                Some(Self::Current(Mark { checkpoint, segment, length, sequence }))
            }
            _ => None,
        }
    }

    /// Returns the number in the name of its checkpoint.
    pub fn checkpoint(self) -> u64 {
        match self {
            Self::Current(mark) => mark.checkpoint,
            Self::Format1([generation, ..]) => generation,
        }
    }

    pub fn is_of_empty_store(self) -> bool {
        self == Self::Current(Mark::after(0)) || self == Self::Format1([0; 3])
    }
}
