//! Writes one leaf as a column chunk: it chooses an encoding, and cuts the leaf into pages.

use std::ops::Range;

use arrow::buffer::ScalarBuffer;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::bloom_filter::Sbbf;
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use zstd::bulk::Compressor;

use super::dictionary::Dictionary;
use super::leaf::{Definitions, Leaf, Values};
use super::packing;

/// Pages are small, because reading one row decodes one page of each column.
const PAGE_BYTES: usize = 32 << 10;
const PAGE_VALUES: usize = 16 << 10;
const SHORT_BYTES: usize = 64;
const TINY_ROWS: usize = 64;
const TINY_BYTES: usize = 512;
const ZSTD_LEVEL: i32 = 1;
/// A filter's size is a power of two, and this gives a full row group one byte for each row.
const BLOOM_FALSE_POSITIVES: f64 = 0.03;
/// Integers that lie so close together take little more room as deltas than with a dictionary.
const NARROW_RANGE: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    /// Lookups search the column's texts, so it gets their range and a bloom filter.
    Searched,
    /// The column's one value is to be overwritten. That is then eight plain bytes just before the
    /// first data page, and nowhere else.
    Stamp,
}

enum Method<'a> {
    Plain,
    Bits,
    Deltas(ScalarBuffer<i64>, u32),
    /// The lengths are deltas, and the bytes follow.
    Lengths,
    Dictionary(Dictionary<'a>),
}

/// The writer keeps its buffers from one chunk to the next.
#[derive(Default)]
pub struct ChunkWriter {
    compressor: Option<Compressor<'static>>,
    compresses: bool,
    page: Vec<u8>,
    /// The size that the chunk so far would have without compression.
    plain_bytes: usize,
}

impl ChunkWriter {
    pub fn write(
        &mut self,
        column: &ColumnDescPtr,
        leaf: &Leaf,
        role: Role,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let values = &leaf.values;
        let is_integer = matches!(column.physical_type(), Type::INT32 | Type::INT64);
        let longs = (is_integer && values.count > 0).then(|| values.as_longs());
        let range = longs.as_deref().map(range_of);
        let method = Method::choose(column, values, longs.zip(range), role);
        // Setting up to decompress takes longer than reading a chunk that is tiny or says only one thing.
        let is_tiny = leaf.rows <= TINY_ROWS && values.between(0, values.count).len() <= TINY_BYTES;
        self.compresses = !is_tiny && !method.is_trivial(values);
        let mut output = TrackedWrite::new(Vec::new());
        let mut encodings = vec![Encoding::RLE, method.encoding()];
        self.plain_bytes = 0;

        let has_dictionary = matches!(method, Method::Dictionary(_));
        if let Method::Dictionary(Dictionary { entries, .. }) = &method {
            encodings.push(Encoding::PLAIN);
            for entry in entries {
                if column.physical_type() == Type::BYTE_ARRAY {
                    self.page.extend_from_slice(&(entry.len() as u32).to_le_bytes());
                }
                self.page.extend_from_slice(entry);
            }
            self.end_page(&mut output, |buf| Page::DictionaryPage {
                buf,
                num_values: entries.len() as u32,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            })?;
        }

        let data_start = output.bytes_written();
        let mut index = OffsetIndexBuilder::new();
        let mut first_value = 0;
        let mut levels_in_all = 0;
        for levels in pages(leaf, &method) {
            let (rows, count) = self.add_levels(column, leaf, levels.clone());
            method.add_values(values, first_value..first_value + count, &mut self.page);
            first_value += count;
            levels_in_all = levels.end;
            let written = self.end_page(&mut output, |buf| Page::DataPage {
                buf,
                num_values: levels.len() as u32,
                encoding: method.encoding(),
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?;
            index.append_row_count(rows as i64);
            index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
        }

        let bytes = Bytes::from(output.into_inner()?);
        let mut metadata = ColumnChunkMetaData::builder(column.clone())
            .set_compression(match self.compresses {
                false => Compression::UNCOMPRESSED,
                true => Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?),
            })
            .set_encodings(encodings)
            .set_num_values(levels_in_all as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(self.plain_bytes as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(data_start as i64);
        if let Some(statistics) = statistics(column, leaf, levels_in_all, range, role) {
            metadata = metadata.set_statistics(statistics);
        }
        let close = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: leaf.rows as u64,
            metadata: metadata.build()?,
            bloom_filter: (role == Role::Searched).then(|| bloom_filter(values)).transpose()?,
            column_index: None,
            offset_index: Some(index.build()),
        };
        Ok((bytes, close))
    }

    /// Adds some levels to the page, and returns how many rows and values they stand for.
    fn add_levels(
        &mut self,
        column: &ColumnDescriptor,
        leaf: &Leaf,
        levels: Range<usize>,
    ) -> (usize, usize) {
        let count = |all: &[u8], level: u8| all.iter().filter(|it| **it == level).count();
        let most = column.max_def_level() as u8;
        let width = packing::width_of(most.into());
        let repetitions = leaf.repetitions.get(levels.clone());
        if column.max_rep_level() > 0 {
            self.with_length(|page| match repetitions {
                Some(each) => packing::hybrid(each, 1, page),
                None => packing::run(0, levels.len(), 1, page),
            });
        }
        if most > 0 {
            self.with_length(|page| match &leaf.definitions {
                Definitions::Each(each) => packing::hybrid(&each[levels.clone()], width, page),
                Definitions::Same(level) => {
                    packing::run((*level).into(), levels.len(), width, page)
                }
            });
        }
        let values = match &leaf.definitions {
            Definitions::Each(each) => count(&each[levels.clone()], most),
            Definitions::Same(level) => usize::from(*level == most) * levels.len(),
        };
        (repetitions.map_or(levels.len(), |each| count(each, 0)), values)
    }

    fn with_length(&mut self, add: impl FnOnce(&mut Vec<u8>)) {
        let start = self.page.len();
        self.page.extend_from_slice(&[0; 4]);
        add(&mut self.page);
        let length = (self.page.len() - start - 4) as u32;
        self.page[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    fn end_page(
        &mut self,
        output: &mut TrackedWrite<Vec<u8>>,
        describe: impl FnOnce(Bytes) -> Page,
    ) -> Result<PageWriteSpec> {
        let stored = match &mut self.compressor {
            _ if !self.compresses => self.page.clone(),
            Some(compressor) => compressor.compress(&self.page)?,
            none => none.insert(Compressor::new(ZSTD_LEVEL)?).compress(&self.page)?,
        };
        let page = CompressedPage::new(describe(stored.into()), self.page.len());
        self.page.clear();
        let written = SerializedPageWriter::new(output).write_page(page)?;
        self.plain_bytes += written.uncompressed_size;
        Ok(written)
    }
}

impl<'a> Method<'a> {
    fn choose(
        column: &ColumnDescriptor,
        values: &'a Values,
        integers: Option<(ScalarBuffer<i64>, (i64, i64))>,
        role: Role,
    ) -> Self {
        let of_type = column.physical_type();
        if values.count == 0 {
            return Self::Plain;
        } else if of_type == Type::BOOLEAN {
            return Self::Bits;
        }
        // pyiceberg reads the path in a file of deletes only from a dictionary, even if there is one row.
        let may_repeat = values.count > 1 || of_type == Type::BYTE_ARRAY;
        if role == Role::Stamp || (may_repeat && values.are_all_the_same()) {
            return Self::Dictionary(Dictionary::of_first(values));
        }
        let is_narrow =
            integers.as_ref().is_some_and(|(_, (low, high))| high.abs_diff(*low) < NARROW_RANGE);
        if !is_narrow && let Some(dictionary) = Dictionary::of(values) {
            return Self::Dictionary(dictionary);
        }
        match integers {
            Some((longs, _)) => Self::Deltas(longs, if of_type == Type::INT32 { 32 } else { 64 }),
            None if of_type == Type::BYTE_ARRAY => Self::Lengths,
            None => Self::Plain,
        }
    }

    /// Returns whether there is no value, or the same short one throughout.
    fn is_trivial(&self, values: &Values) -> bool {
        match self {
            Self::Dictionary(Dictionary { entries, numbers }) => {
                numbers.is_empty() && entries[0].len() <= SHORT_BYTES
            }
            _ => values.count == 0,
        }
    }

    fn encoding(&self) -> Encoding {
        match self {
            Self::Plain | Self::Bits => Encoding::PLAIN,
            Self::Deltas(..) => Encoding::DELTA_BINARY_PACKED,
            Self::Lengths => Encoding::DELTA_LENGTH_BYTE_ARRAY,
            Self::Dictionary(_) => Encoding::RLE_DICTIONARY,
        }
    }

    fn add_values(&self, values: &Values, range: Range<usize>, page: &mut Vec<u8>) {
        let bytes = values.between(range.start, range.end);
        match self {
            Self::Plain => page.extend_from_slice(bytes),
            Self::Bits => packing::bits(bytes.iter().map(|it| u64::from(*it)), 1, page),
            Self::Deltas(longs, type_bits) => packing::deltas(&longs[range], *type_bits, page),
            Self::Lengths => {
                let lengths: Vec<i64> = range.map(|index| values.get(index).len() as i64).collect();
                packing::deltas(&lengths, 32, page);
                page.extend_from_slice(bytes);
            }
            Self::Dictionary(Dictionary { entries, numbers }) => {
                let width = packing::width_of(entries.len() as u64 - 1).max(1);
                page.push(width as u8);
                match numbers.get(range.clone()) {
                    Some(numbers) => packing::hybrid(numbers, width, page),
                    None if range.is_empty() => {}
                    None => packing::run(0, range.len(), width, page),
                }
            }
        }
    }
}

/// Returns the range of levels of each page. A page starts with a row.
fn pages(leaf: &Leaf, method: &Method<'_>) -> impl Iterator<Item = Range<usize>> {
    let levels = leaf.rows.max(leaf.repetitions.len());
    let bytes = leaf.values.between(0, leaf.values.count).len();
    let step = match method {
        _ if method.is_trivial(&leaf.values) => levels,
        Method::Plain | Method::Lengths => {
            (PAGE_BYTES * levels / bytes.max(1)).clamp(1, PAGE_VALUES)
        }
        _ => PAGE_VALUES,
    };
    let mut start = 0;
    std::iter::from_fn(move || {
        let mut end = levels.min(start + step);
        while leaf.repetitions.get(end).is_some_and(|level| *level > 0) {
            end += 1;
        }
        Some(std::mem::replace(&mut start, end)..end).filter(|page| !page.is_empty())
    })
}

fn range_of(longs: &[i64]) -> (i64, i64) {
    longs.iter().fold((i64::MAX, i64::MIN), |(low, high), it| (low.min(*it), high.max(*it)))
}

/// Returns the statistics by which readers skip a chunk that has no values, and those whose
/// integers or entity ids are out of range.
fn statistics(
    column: &ColumnDescriptor,
    leaf: &Leaf,
    levels: usize,
    range: Option<(i64, i64)>,
    role: Role,
) -> Option<Statistics> {
    let nulls = Some((levels - leaf.values.count) as u64);
    let (low, high) = range.unzip();
    Some(match column.physical_type() {
        _ if role == Role::Stamp => return None,
        Type::INT64 => Statistics::int64(low, high, None, nulls, false),
        Type::INT32 => {
            Statistics::int32(low.map(|it| it as i32), high.map(|it| it as i32), None, nulls, false)
        }
        Type::BYTE_ARRAY if role == Role::Searched => {
            let owned = |text: &[u8]| ByteArray::from(text.to_vec());
            let low = leaf.values.iter().min();
            let high = leaf.values.iter().max();
            Statistics::byte_array(low.map(owned), high.map(owned), None, nulls, false)
        }
        // One leaf of a map must not look empty while the other has values.
        _ if !matches!(leaf.definitions, Definitions::Same(_)) || leaf.values.count > 0 => {
            return None;
        }
        Type::BOOLEAN => Statistics::boolean(None, None, None, nulls, false),
        Type::FLOAT => Statistics::float(None, None, None, nulls, false),
        Type::DOUBLE => Statistics::double(None, None, None, nulls, false),
        Type::FIXED_LEN_BYTE_ARRAY => {
            Statistics::fixed_len_byte_array(None, None, None, nulls, false)
        }
        _ => Statistics::byte_array(None, None, None, nulls, false),
    })
}

fn bloom_filter(values: &Values) -> Result<Sbbf> {
    let mut filter = Sbbf::new_with_ndv_fpp(values.count.max(1) as u64, BLOOM_FALSE_POSITIVES)?;
    values.iter().for_each(|value| filter.insert(value));
    filter.fold_to_target_fpp(BLOOM_FALSE_POSITIVES);
    Ok(filter)
}
