//! A sorted table is the part of a run's file that holds one kind of record in key order.
//!
//! Keys are hashes, so a key's first bits name its page and there is no tree to search. Those bits
//! are not stored, and the others are packed with the value into as few bytes as they need. After
//! the pages comes a directory with each page's count and checksum.
//!
//! The file has no bloom filter. One is made in memory for a group of pages when it is first
//! searched. From then on a new key costs no read, and a known key costs one.

use std::sync::OnceLock;

use reprise_model::Result;
use serde::{Deserialize, Serialize};

use crate::disk::SYNCED_BYTES;
use crate::folder::Handle;

/// A page has between half of this and this many records.
const PAGE_RECORDS: u64 = 256;
const GROUP_PAGE_BITS: u32 = 4;
const FILTER_BLOCK_BITS: u32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// The key's bits are at the top of the number.
    pub key: u128,
    pub value: u128,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    pub offset: u64,
    pub records: u64,
    key_bits: u32,
    page_bits: u32,
    value_bits: u32,
}

impl Layout {
    /// Makes a layout for at most `most_records` records, of which none has a value above
    /// `largest_value`.
    pub fn new(offset: u64, most_records: u64, key_bits: u32, largest_value: u128) -> Self {
        let value_bits = 128 - largest_value.leading_zeros();
        let page_bits = most_records.div_ceil(PAGE_RECORDS).next_power_of_two().ilog2();
        let page_bits = page_bits.max((key_bits + value_bits).saturating_sub(128));
        Self { offset, records: 0, key_bits, page_bits, value_bits }
    }

    pub fn largest_value(&self) -> u128 {
        (1 << self.value_bits) - 1
    }

    fn width(&self) -> usize {
        (self.key_bits - self.page_bits + self.value_bits).div_ceil(8) as usize
    }

    fn pages(&self) -> usize {
        1 << self.page_bits
    }

    fn directory_offset(&self) -> u64 {
        self.offset + self.records * self.width() as u64
    }

    pub fn end(&self) -> u64 {
        self.directory_offset() + self.pages() as u64 * 8 + 4
    }

    #[inline]
    fn page_of(&self, key: u128) -> usize {
        ((key >> 64) as u64).checked_shr(64 - self.page_bits).unwrap_or(0) as usize
    }

    /// Returns the bits of a key that its page does not imply.
    #[inline]
    fn remainder(&self, key: u128) -> u128 {
        key << self.page_bits >> (128 - self.key_bits + self.page_bits)
    }

    /// Writes and syncs the records, which come in blocks and in key order.
    pub fn write(
        mut self,
        file: &Handle,
        blocks: impl Iterator<Item = Result<Vec<Record>>>,
    ) -> Result<Self> {
        let width = self.width();
        let mut offset = self.offset;
        let mut directory = vec![[0u32; 2]; self.pages()];
        let mut buffer = Vec::new();
        let mut page = 0;
        let mut page_start = 0;
        let mut close = |page: usize, bytes: &[u8]| {
            directory[page] = [(bytes.len() / width) as u32, crc32fast::hash(bytes)];
        };
        for block in blocks {
            for record in block? {
                let own = self.page_of(record.key);
                if own != page {
                    assert!(own > page, "a run's records are out of order");
                    close(page, &buffer[page_start..]);
                    if buffer.len() >= SYNCED_BYTES {
                        file.write_at(offset, &buffer)?;
                        file.sync()?;
                        offset += buffer.len() as u64;
                        buffer.clear();
                    }
                    page = own;
                    page_start = buffer.len();
                }
                debug_assert!(record.value <= self.largest_value());
                let packed = self.remainder(record.key) << self.value_bits | record.value;
                let end = buffer.len() + width;
                buffer.extend_from_slice(&packed.to_le_bytes());
                buffer.truncate(end);
                self.records += 1;
            }
        }
        close(page, &buffer[page_start..]);
        let start = buffer.len();
        buffer.extend(directory.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
        buffer.extend(crc32fast::hash(&buffer[start..]).to_le_bytes());
        file.write_at(offset, &buffer)?;
        file.sync()?;
        Ok(self)
    }
}

type BloomFilter = Box<[[u64; 2]]>;

pub struct SortedTable {
    layout: Layout,
    /// For each page, the number of its first record and its checksum. One more gives the end.
    pages: Vec<(u64, u32)>,
    group_bits: u32,
    filters: Vec<OnceLock<BloomFilter>>,
}

impl SortedTable {
    pub fn open(file: &Handle, layout: Layout) -> Result<Self> {
        let bytes = file.read_at(layout.directory_offset(), layout.pages() as u64 * 8 + 4)?;
        let (directory, checksum) = bytes.as_chunks::<8>();
        if crc32fast::hash(directory.as_flattened()).to_le_bytes() != checksum {
            return Err(file.damaged("a directory of its pages fails its checksum"));
        }
        let mut pages = Vec::with_capacity(directory.len() + 1);
        let mut first = 0;
        for page in directory.iter().map(|page| u64::from_le_bytes(*page)) {
            pages.push((first, (page >> 32) as u32));
            first += u64::from(page as u32);
        }
        pages.push((first, 0));
        let group_bits = layout.page_bits.saturating_sub(GROUP_PAGE_BITS);
        let filters = (0..1 << group_bits).map(|_| OnceLock::new()).collect();
        Ok(Self { layout, pages, group_bits, filters })
    }

    /// Returns a key's group of pages, and its block in that group's filter.
    #[inline]
    fn place(&self, key: u128) -> (usize, usize) {
        let bits = ((key >> 64) as u64 >> (64 - self.group_bits - FILTER_BLOCK_BITS)) as usize;
        (bits >> FILTER_BLOCK_BITS, bits & ((1 << FILTER_BLOCK_BITS) - 1))
    }

    /// Returns the three bits that a key sets in each word of its block. They depend only on the
    /// key's first 48 bits, which every table keeps.
    #[inline]
    fn filter_bits(key: u128) -> [u64; 2] {
        let mixed = ((key >> 80) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bit = |number: u32| 1 << ((mixed >> (58 - 6 * number)) & 63);
        [bit(0) | bit(1) | bit(2), bit(3) | bit(4) | bit(5)]
    }

    /// Reads the filters of these keys together, so that the waits for memory overlap.
    #[inline]
    pub fn prefetch(&self, keys: impl Iterator<Item = u128>) {
        let word = |key: u128| {
            let (group, block) = self.place(key);
            self.filters[group].get().map_or(0, |filter| filter[block][0])
        };
        std::hint::black_box(keys.fold(0, |all, key| all | word(key)));
    }

    /// Gives `found` the value of each record whose key starts as this one does.
    #[inline]
    pub fn find(&self, file: &Handle, key: u128, found: impl FnMut(u128)) -> Result<()> {
        let (group, block) = self.place(key);
        let filter = match self.filters[group].get() {
            Some(filter) => filter,
            None => self.make_filter(file, group)?,
        };
        let bits = Self::filter_bits(key);
        if filter[block][0] & bits[0] != bits[0] || filter[block][1] & bits[1] != bits[1] {
            return Ok(());
        }
        self.search_page(file, key, found)
    }

    fn search_page(&self, file: &Handle, key: u128, mut found: impl FnMut(u128)) -> Result<()> {
        let layout = &self.layout;
        let page = self.layout.page_of(key);
        let bytes = self.read_pages(file, page, 1)?;
        let wanted = layout.remainder(key);
        let count = (self.pages[page + 1].0 - self.pages[page].0) as usize;
        let remainder = |record: usize| self.unpack(&bytes, record) >> layout.value_bits;
        let mut low = 0;
        let mut high = count;
        while low < high {
            let middle = low.midpoint(high);
            if remainder(middle) < wanted {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        for record in (low..count).take_while(|record| remainder(*record) == wanted) {
            found(self.unpack(&bytes, record) & layout.largest_value());
        }
        Ok(())
    }

    #[cold]
    fn make_filter(&self, file: &Handle, group: usize) -> Result<&BloomFilter> {
        let mut filter = vec![[0; 2]; 1 << FILTER_BLOCK_BITS];
        for record in self.read_group(file, group)? {
            let block = &mut filter[self.place(record.key).1];
            let bits = Self::filter_bits(record.key);
            *block = [block[0] | bits[0], block[1] | bits[1]];
        }
        Ok(self.filters[group].get_or_init(|| filter.into()))
    }

    /// Reads all records, in blocks and in key order.
    pub fn records(&self, file: &Handle) -> impl Iterator<Item = Result<Vec<Record>>> {
        (0..self.filters.len()).map(|group| self.read_group(file, group))
    }

    fn read_group(&self, file: &Handle, group: usize) -> Result<Vec<Record>> {
        let layout = &self.layout;
        let pages = layout.pages() >> self.group_bits;
        let first_page = group * pages;
        let bytes = self.read_pages(file, first_page, pages)?;
        let first = self.pages[first_page].0;
        let mut records = Vec::with_capacity((self.pages[first_page + pages].0 - first) as usize);
        for page in first_page..first_page + pages {
            let implied = (page as u128).checked_shl(128 - layout.page_bits).unwrap_or(0);
            records.extend((self.pages[page].0..self.pages[page + 1].0).map(|record| {
                let packed = self.unpack(&bytes, (record - first) as usize);
                let key = implied | (packed >> layout.value_bits) << (128 - layout.key_bits);
                Record { key, value: packed & layout.largest_value() }
            }));
        }
        Ok(records)
    }

    #[inline]
    fn unpack(&self, bytes: &[u8], record: usize) -> u128 {
        let width = self.layout.width();
        let mut padded = [0; 16];
        let rest = &bytes[record * width..];
        match rest.first_chunk() {
            Some(word) => padded = *word,
            None => padded[..rest.len()].copy_from_slice(rest),
        }
        u128::from_le_bytes(padded) & (u128::MAX >> (128 - 8 * width))
    }

    /// Reads neighbouring pages, and verifies their checksums.
    fn read_pages(&self, file: &Handle, first: usize, count: usize) -> Result<Vec<u8>> {
        let width = self.layout.width() as u64;
        let offset = |page: usize| self.layout.offset + self.pages[page].0 * width;
        let bytes = file.read_at(offset(first), offset(first + count) - offset(first))?;
        let within = |page: usize| (offset(page) - offset(first)) as usize;
        for page in first..first + count {
            if crc32fast::hash(&bytes[within(page)..within(page + 1)]) != self.pages[page].1 {
                let cause = format!("the page at offset {} fails its checksum", offset(page));
                return Err(file.damaged(cause));
            }
        }
        Ok(bytes)
    }
}

pub type Blocks<'a> = Box<dyn Iterator<Item = Result<Vec<Record>>> + 'a>;

/// Merges inputs that each come in blocks and in key order. Equal keys come in one block.
pub fn merged(inputs: Vec<Blocks<'_>>, records: u64) -> impl Iterator<Item = Result<Vec<Record>>> {
    const STRIPE_RECORDS: u64 = 2048;
    let stripe_bits = records.div_ceil(STRIPE_RECORDS).next_power_of_two().ilog2();
    let mut inputs: Vec<_> = inputs.into_iter().map(|input| (input, Vec::new(), 0)).collect();
    (0..1u128 << stripe_bits).map(move |stripe| {
        let is_within = |it: &Record| it.key.checked_shr(128 - stripe_bits).unwrap_or(0) <= stripe;
        let mut merged = Vec::new();
        for (input, block, taken) in &mut inputs {
            loop {
                let count = block[*taken..].partition_point(is_within);
                merged.extend_from_slice(&block[*taken..*taken + count]);
                *taken += count;
                if *taken < block.len() {
                    break;
                }
                let Some(next) = input.next() else { break };
                *block = next?;
                *taken = 0;
            }
        }
        merged.sort_by_key(|record: &Record| record.key);
        Ok(merged)
    })
}
