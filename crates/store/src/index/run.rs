//! A file of entries in key order.
//!
//! Keys are hashes, so a key's bucket follows from its value and there is no tree to search. The
//! directory after the entries gives each bucket's place, checksum and a small bloom filter. It is
//! read a page at a time, when needed: opening reads nothing, a new key costs no read once its
//! page is in memory, and a known key costs one.

use std::sync::OnceLock;

use reprise_model::Result;
use reprise_model::content::Key;
use serde::{Deserialize, Serialize};

use super::layer::Entry;
use crate::disk::Access;
use crate::folder::{Folder, Handle};

const ENTRIES_PER_BUCKET: u64 = 16;
const BUCKETS_PER_PAGE: usize = 256;
const BUCKET_BYTES: usize = 48;
const PAGE_BYTES: u64 = (BUCKETS_PER_PAGE * BUCKET_BYTES + 4) as u64;
const WRITE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RunInfo {
    number: u64,
    pub entries: u64,
    buckets: u64,
}

impl RunInfo {
    pub fn name(&self) -> String {
        format!("{}/{:010}.run", super::FOLDER, self.number)
    }

    fn bucket_of(&self, key: Key) -> usize {
        ((u128::from(key.0[0]) * u128::from(self.buckets)) >> 64) as usize
    }

    fn page_offset(&self, page: usize) -> u64 {
        self.entries * Entry::BYTES as u64 + page as u64 * PAGE_BYTES
    }
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    first: u64,
    count: u32,
    checksum: u32,
    filter: [u64; 4],
}

impl Bucket {
    fn to_bytes(self) -> [[u8; 8]; 6] {
        let [a, b, c, d] = self.filter;
        [self.first, u64::from(self.count) | u64::from(self.checksum) << 32, a, b, c, d]
            .map(u64::to_le_bytes)
    }

    fn from_bytes(bytes: &[u8; BUCKET_BYTES]) -> Self {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            first: word(0),
            count: word(1) as u32,
            checksum: (word(1) >> 32) as u32,
            filter: [word(2), word(3), word(4), word(5)],
        }
    }
}

/// The two bits that a key sets in each word of a filter.
fn filter_bits(key: Key) -> [u64; 4] {
    std::array::from_fn(|word| {
        1 << ((key.0[1] >> (word * 12)) & 63) | 1 << ((key.0[1] >> (word * 12 + 6)) & 63)
    })
}

pub struct Run {
    info: RunInfo,
    file: Handle,
    pages: Vec<OnceLock<Vec<Bucket>>>,
}

impl Run {
    pub fn open(folder: &Folder, info: RunInfo) -> Result<Self> {
        let file = folder.open(&info.name(), Access::Read)?;
        let pages = (info.buckets as usize).div_ceil(BUCKETS_PER_PAGE);
        if file.size()? != info.page_offset(pages) {
            return Err(file.damaged("it has the wrong size"));
        }
        Ok(Self { info, file, pages: (0..pages).map(|_| OnceLock::new()).collect() })
    }

    /// Writes `sorted`, which has at most `most` entries.
    pub fn write(
        folder: &Folder,
        number: u64,
        most: u64,
        sorted: impl Iterator<Item = Result<Entry>>,
    ) -> Result<Self> {
        let mut info = RunInfo { number, entries: 0, buckets: most.div_ceil(ENTRIES_PER_BUCKET) };
        folder.create_folder(super::FOLDER)?;
        let file = folder.open(&info.name(), Access::Create)?;
        file.write_from(|emit| encode(&mut info, sorted, emit))?;
        Self::open(folder, info)
    }

    pub fn info(&self) -> RunInfo {
        self.info
    }

    /// Reads the filters of these keys together, so that the waits for memory overlap.
    pub fn warm(&self, keys: &[Key]) {
        let filter = |key: &Key| {
            let index = self.info.bucket_of(*key);
            let bucket = &self.pages[index / BUCKETS_PER_PAGE].get()?[index % BUCKETS_PER_PAGE];
            Some(bucket.filter[0] | bucket.filter[3])
        };
        std::hint::black_box(keys.iter().filter_map(filter).fold(0, |all, word| all | word));
    }

    pub fn get(&self, key: Key) -> Result<Option<Entry>> {
        let index = self.info.bucket_of(key);
        let page = &self.pages[index / BUCKETS_PER_PAGE];
        let page = match page.get() {
            Some(page) => page,
            None => {
                let read = self.read_page(index / BUCKETS_PER_PAGE)?;
                page.get_or_init(|| read)
            }
        };
        let bucket = &page[index % BUCKETS_PER_PAGE];
        if bucket.filter.iter().zip(filter_bits(key)).any(|(word, bits)| word & bits != bits) {
            return Ok(None);
        }
        Ok(self
            .read_buckets(std::slice::from_ref(bucket))?
            .as_chunks()
            .0
            .iter()
            .map(Entry::from_bytes)
            .find(|entry| entry.key == key))
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<Entry>> {
        (0..self.pages.len()).flat_map(|page| {
            match self.read_page(page).and_then(|page| self.read_buckets(&page)) {
                Ok(bytes) => {
                    bytes.as_chunks().0.iter().map(|bytes| Ok(Entry::from_bytes(bytes))).collect()
                }
                Err(error) => vec![Err(error)],
            }
        })
    }

    fn read_page(&self, page: usize) -> Result<Vec<Bucket>> {
        let offset = self.info.page_offset(page);
        let bytes = self.file.read_at(offset, PAGE_BYTES)?;
        let (buckets, checksum) = bytes.as_chunks::<BUCKET_BYTES>();
        if crc32fast::hash(buckets.as_flattened()).to_le_bytes() != checksum {
            return Err(self
                .file
                .damaged(format!("the page at offset {offset} fails its checksum")));
        }
        Ok(buckets.iter().map(Bucket::from_bytes).collect())
    }

    /// The verified bytes of buckets that are neighbours.
    fn read_buckets(&self, buckets: &[Bucket]) -> Result<Vec<u8>> {
        let start = buckets[0].first * Entry::BYTES as u64;
        let size = |bucket: &Bucket| bucket.count as usize * Entry::BYTES;
        let bytes = self.file.read_at(start, buckets.iter().map(size).sum::<usize>() as u64)?;
        let mut offset = 0;
        for bucket in buckets {
            if crc32fast::hash(&bytes[offset..offset + size(bucket)]) != bucket.checksum {
                return Err(self.file.damaged(format!(
                    "the entries at offset {} fail their checksum",
                    start + offset as u64
                )));
            }
            offset += size(bucket);
        }
        Ok(bytes)
    }
}

/// Hands a run's bytes to `emit`, piece by piece, and counts its entries in `info`.
fn encode(
    info: &mut RunInfo,
    sorted: impl Iterator<Item = Result<Entry>>,
    emit: impl Fn(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut directory =
        vec![Bucket::default(); (info.buckets as usize).next_multiple_of(BUCKETS_PER_PAGE)];
    let mut buffer = Vec::new();
    let mut sorted = sorted.peekable();
    for (index, bucket) in directory.iter_mut().enumerate() {
        let start = buffer.len();
        while let Some(entry) = sorted.next_if(|entry| {
            entry.as_ref().map_or(true, |entry| info.bucket_of(entry.key) == index)
        }) {
            let entry = entry?;
            buffer.extend_from_slice(entry.to_bytes().as_flattened());
            bucket
                .filter
                .iter_mut()
                .zip(filter_bits(entry.key))
                .for_each(|(word, bits)| *word |= bits);
            bucket.count += 1;
        }
        (bucket.first, bucket.checksum) = (info.entries, crc32fast::hash(&buffer[start..]));
        info.entries += u64::from(bucket.count);
        if buffer.len() >= WRITE_BYTES {
            emit(std::mem::replace(&mut buffer, Vec::with_capacity(WRITE_BYTES * 9 / 8)))?;
        }
    }
    for page in directory.chunks(BUCKETS_PER_PAGE) {
        let start = buffer.len();
        page.iter().for_each(|bucket| buffer.extend_from_slice(bucket.to_bytes().as_flattened()));
        buffer.extend_from_slice(&crc32fast::hash(&buffer[start..]).to_le_bytes());
    }
    emit(buffer)
}
