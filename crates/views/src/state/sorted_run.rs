//! A sorted run is a file of keys and values that never changes.
//!
//! Entries lie in blocks, each key with only what it does not share with the one before. After
//! every [`SECTION_BLOCKS`] comes a section: their first keys and a bloom filter. The file ends with
//! the first keys of the sections, which is all that opening reads. Each part is compressed
//! with Snappy, and has a checksum.

use std::ops::Range;
use std::sync::OnceLock;

use reprise_model::{Error, Result};
use reprise_store::Handle;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::batch::shared_length;
use super::key;
use crate::bytes::{Put, Reader};
use crate::parallel;

const BLOCK_BYTES: usize = 4096;
const SECTION_BLOCKS: usize = 256;
/// A section of blocks with large values ends sooner.
const SECTION_BYTES: usize = 4 << 20;
const BLOOM_BITS: usize = 12;
const BLOOM_PROBES: u64 = 5;

/// What a state snapshot says of a run.
#[derive(Clone, Serialize, Deserialize)]
pub struct SortedRunInfo {
    pub name: String,
    pub bytes: u64,
    pub entries: u64,
    pub last_bucket: i64,
    index_offset: u64,
}

pub struct SortedRun {
    pub info: SortedRunInfo,
    file: Handle,
    index: Index,
    sections: Vec<OnceLock<Index>>,
    verified: OnceLock<Result<()>>,
}

#[derive(Default)]
struct Index {
    /// Each part's first key, and where the part lies in the file.
    parts: Vec<(Vec<u8>, Range<u64>)>,
    bloom: Vec<u8>,
}

impl Index {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_bytes(&self.bloom);
        for (first_key, place) in &self.parts {
            bytes.put_bytes(first_key);
            bytes.put_number(place.start as i64);
            bytes.put_number(place.end as i64);
        }
        bytes
    }

    fn decode(bytes: &[u8]) -> Self {
        let mut reader = Reader(bytes);
        let mut index = Self { parts: Vec::new(), bloom: reader.bytes().to_vec() };
        while !reader.0.is_empty() {
            let first_key = reader.bytes().to_vec();
            let start = reader.number() as u64;
            let end = reader.number() as u64;
            index.parts.push((first_key, start..end));
        }
        index
    }

    /// Finds the part in which a key would be.
    fn find(&self, key: &[u8]) -> usize {
        self.parts.partition_point(|(first_key, _)| **first_key <= *key).saturating_sub(1)
    }
}

/// Gives the bytes and bits of a bloom filter that stand for a hash.
fn bloom_bits(hash: u64, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    (0..BLOOM_PROBES).map(move |probe| {
        let mixed = hash.wrapping_add(probe.wrapping_mul(hash.rotate_left(32)));
        let bit = ((u128::from(mixed) * (bytes as u128 * 8)) >> 64) as usize;
        (bit / 8, 1 << (bit % 8))
    })
}

fn checked_part(file: &Handle, place: &Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = file.read_at(place.start, place.end - place.start)?;
    let length = bytes.len().saturating_sub(4);
    if bytes[length..] != crc32fast::hash(&bytes[..length]).to_le_bytes() {
        return Err(file.damaged(format!("the checksum is wrong at byte {}", place.start)));
    }
    bytes.truncate(length);
    Ok(bytes)
}

fn read_part(file: &Handle, place: &Range<u64>) -> Result<Vec<u8>> {
    snap::raw::Decoder::new()
        .decompress_vec(&checked_part(file, place)?)
        .map_err(|error| file.damaged(error.to_string()))
}

fn sealed_part(encoder: &mut snap::raw::Encoder, part: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = encoder.compress_vec(part).map_err(Error::invalid)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

impl SortedRun {
    pub fn open(file: Handle, info: SortedRunInfo) -> Result<Self> {
        let index = Index::decode(&read_part(&file, &(info.index_offset..info.bytes))?);
        Ok(Self {
            sections: index.parts.iter().map(|_| OnceLock::new()).collect(),
            index,
            file,
            info,
            verified: OnceLock::new(),
        })
    }

    fn section(&self, number: usize) -> Result<&Index> {
        if let Some(section) = self.sections[number].get() {
            return Ok(section);
        }
        let bytes = read_part(&self.file, &self.index.parts[number].1)?;
        Ok(self.sections[number].get_or_init(|| Index::decode(&bytes)))
    }

    /// Asks the bloom filter about a whole key, or about one without its suffix.
    pub fn may_hold(&self, key: &[u8]) -> Result<bool> {
        let number = self.index.find(key);
        let hash = xxh3_64(key);
        if self.index.parts.get(number + 1).is_some_and(|(next, _)| next.starts_with(key)) {
            return Ok(true);
        }
        let bloom = &self.section(number)?.bloom;
        Ok(bloom_bits(hash, bloom.len()).all(|(byte, bit)| bloom[byte] & bit != 0))
    }

    /// Returns a cursor at the first entry from `from` on.
    pub fn seek(&self, from: &[u8]) -> Result<Cursor<'_>> {
        let section = self.index.find(from);
        let mut cursor = Cursor {
            run: self,
            section,
            next_block: self.section(section)?.find(from),
            block: Vec::new(),
            offset: 0,
            key: Vec::new(),
            value: None,
            is_done: false,
        };
        cursor.advance()?;
        cursor.step_to(from)?;
        Ok(cursor)
    }

    pub fn verify(&self) -> Result<()> {
        self.verified.get_or_init(|| self.read_all()).clone()
    }

    fn read_all(&self) -> Result<()> {
        for number in 0..self.sections.len() {
            let section = Index::decode(&read_part(&self.file, &self.index.parts[number].1)?);
            section
                .parts
                .iter()
                .try_for_each(|(_, place)| checked_part(&self.file, place).map(drop))?;
        }
        Ok(())
    }
}

pub struct Cursor<'a> {
    run: &'a SortedRun,
    section: usize,
    next_block: usize,
    block: Vec<u8>,
    offset: usize,
    key: Vec<u8>,
    value: Option<Range<usize>>,
    is_done: bool,
}

impl Cursor<'_> {
    pub fn key(&self) -> Option<&[u8]> {
        (!self.is_done).then_some(&self.key)
    }

    /// `None` marks a key as deleted.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.clone().map(|place| &self.block[place])
    }

    /// Moves forwards to the first entry from `from` on.
    pub fn skip_to(&mut self, from: &[u8]) -> Result<()> {
        let next_block = self.run.section(self.section)?.parts.get(self.next_block);
        if next_block.is_some_and(|(first_key, _)| from < &first_key[..]) {
            return self.step_to(from);
        }
        *self = self.run.seek(from)?;
        Ok(())
    }

    fn step_to(&mut self, from: &[u8]) -> Result<()> {
        while self.key().is_some_and(|key| key < from) {
            self.advance()?;
        }
        Ok(())
    }

    pub fn advance(&mut self) -> Result<()> {
        while self.offset == self.block.len() {
            if self.section == self.run.sections.len() {
                self.is_done = true;
                return Ok(());
            }
            match self.run.section(self.section)?.parts.get(self.next_block) {
                Some((_, place)) => {
                    self.block = read_part(&self.run.file, place)?;
                    self.offset = 0;
                    self.next_block += 1;
                }
                None => {
                    self.section += 1;
                    self.next_block = 0;
                }
            }
        }
        let mut reader = Reader(&self.block[self.offset..]);
        self.key.truncate(reader.number() as usize);
        self.key.extend_from_slice(reader.bytes());
        let length = reader.optional().map(<[u8]>::len);
        self.offset = self.block.len() - reader.0.len();
        self.value = length.map(|length| self.offset - length..self.offset);
        Ok(())
    }
}

pub struct SortedRunWriter {
    file: Handle,
    info: SortedRunInfo,
    unwritten: Vec<u8>,
    block: Vec<u8>,
    first_key: Vec<u8>,
    last_key: Vec<u8>,
    hashes: Vec<u64>,
    /// The finished blocks of the present section, each after its first key.
    blocks: Vec<(Vec<u8>, Vec<u8>)>,
    section_bytes: usize,
    index: Index,
}

impl SortedRunWriter {
    pub fn new(file: Handle, name: String) -> Self {
        Self {
            file,
            info: SortedRunInfo { name, bytes: 0, entries: 0, last_bucket: 0, index_offset: 0 },
            unwritten: Vec::new(),
            block: Vec::new(),
            first_key: Vec::new(),
            last_key: Vec::new(),
            hashes: Vec::new(),
            blocks: Vec::new(),
            section_bytes: 0,
            index: Index::default(),
        }
    }

    /// Adds an entry. Keys must come in order.
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if !key::suffix(key).is_empty() {
            self.hashes.push(xxh3_64(key));
        }
        self.push_for_group(key, value)
    }

    /// Adds an entry whose key will be looked for only by its group, and so needs no bits of its
    /// own in the bloom filter.
    pub fn push_for_group(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if self.block.is_empty() {
            self.last_key.clear();
            key.clone_into(&mut self.first_key);
        }
        let shared = shared_length(key, &self.last_key);
        let group = key::through_group(key);
        if shared < group.len() {
            self.hashes.push(xxh3_64(group));
        }
        self.block.put_number(shared as i64);
        self.block.put_bytes(&key[shared..]);
        self.block.put_optional(value);
        key.clone_into(&mut self.last_key);
        self.info.entries += 1;
        if self.block.len() >= BLOCK_BYTES {
            self.end_block();
        }
        if self.is_section_full() { self.end_section() } else { Ok(()) }
    }

    fn is_section_full(&self) -> bool {
        self.blocks.len() == SECTION_BLOCKS || self.section_bytes >= SECTION_BYTES
    }

    fn add_sealed(&mut self, bytes: &[u8]) -> Range<u64> {
        let start = self.info.bytes;
        self.unwritten.extend_from_slice(bytes);
        self.info.bytes += bytes.len() as u64;
        start..self.info.bytes
    }

    fn add_part(&mut self, part: &[u8]) -> Result<Range<u64>> {
        Ok(self.add_sealed(&sealed_part(&mut snap::raw::Encoder::new(), part)?))
    }

    fn write(&mut self) -> Result<()> {
        self.file.write_at(self.info.bytes - self.unwritten.len() as u64, &self.unwritten)?;
        self.unwritten.clear();
        Ok(())
    }

    fn end_block(&mut self) {
        let block = std::mem::replace(&mut self.block, Vec::with_capacity(2 * BLOCK_BYTES));
        self.section_bytes += block.len();
        if !block.is_empty() {
            self.blocks.push((self.first_key.clone(), block));
        }
    }

    fn end_section(&mut self) -> Result<()> {
        let is_full = self.is_section_full();
        self.section_bytes = 0;
        let blocks = std::mem::take(&mut self.blocks);
        let mut section = Index::default();
        let seal = |blocks: &[(Vec<u8>, Vec<u8>)]| {
            let mut encoder = snap::raw::Encoder::new();
            blocks.iter().map(|(_, block)| sealed_part(&mut encoder, block)).collect::<Vec<_>>()
        };
        let sealed = parallel::map(blocks.chunks(blocks.len() / 16 + 1).collect(), is_full, seal);
        for ((first_key, _), bytes) in blocks.into_iter().zip(sealed.into_iter().flatten()) {
            section.parts.push((first_key, self.add_sealed(&bytes?)));
        }
        let Some((first_key, _)) = section.parts.first().cloned() else { return Ok(()) };
        let bytes = (self.hashes.len() * BLOOM_BITS).div_ceil(8);
        section.bloom = vec![0; bytes];
        for (byte, bit) in self.hashes.drain(..).flat_map(|hash| bloom_bits(hash, bytes)) {
            section.bloom[byte] |= bit;
        }
        let place = self.add_part(&section.encode())?;
        self.index.parts.push((first_key, place));
        self.write()
    }

    /// Finishes the file and opens it, or returns `None` if it has no entries.
    pub fn finish(mut self) -> Result<Option<SortedRun>> {
        if self.info.entries == 0 {
            return Ok(None);
        }
        self.info.last_bucket = key::bucket(&self.last_key);
        self.end_block();
        self.end_section()?;
        self.info.index_offset = self.add_part(&self.index.encode())?.start;
        self.write()?;
        self.file.sync()?;
        SortedRun::open(self.file, self.info).map(Some)
    }
}
