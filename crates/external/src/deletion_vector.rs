//! A deletion vector is a Roaring bitmap of the positions of a file's deleted rows.
//!
//! Delta Lake and Iceberg spell it alike: a magic number comes before the bitmap, and in a file
//! both are framed by their size and their checksum.

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowSelection;
use roaring::RoaringTreemap;

const MAGIC: u32 = 1_681_511_377;
/// The size and the checksum take four bytes each.
pub const FRAME_BYTES: u64 = 8;

/// Takes off the frame, unless the checksum is wrong.
pub fn unframe(framed: &Bytes) -> Option<Bytes> {
    let (_size, rest) = framed.split_first_chunk::<4>()?;
    let (vector, checksum) = rest.split_last_chunk()?;
    (u32::from_be_bytes(*checksum) == crc32fast::hash(vector)).then(|| framed.slice_ref(vector))
}

/// Reads the positions, unless their number differs from the one that the metadata has.
pub fn decode(vector: &[u8], cardinality: u64) -> Option<RoaringTreemap> {
    let bitmap = vector.strip_prefix(&MAGIC.to_le_bytes())?;
    RoaringTreemap::deserialize_from(bitmap).ok().filter(|deleted| deleted.len() == cardinality)
}

/// Selects those of a file's `rows` that are not deleted.
pub fn kept(deleted: &RoaringTreemap, rows: usize) -> RowSelection {
    let within = deleted.iter().take_while(|row| *row < rows as u64);
    let ends = within.map(|row| row as usize).chain([rows]);
    let mut start = 0;
    let kept = ends.map(|end| std::mem::replace(&mut start, end + 1)..end);
    RowSelection::from_consecutive_ranges(kept, rows)
}
