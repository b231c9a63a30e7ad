//! Every key has one form, and keys sort by its parts from left to right:
//!
//! ```text
//! space (2 bytes) | bucket (8) | length of group (4) | group | suffix
//! ```
//!
//! A bucket is what is dropped together, such as a window. A group is what is read together, such as
//! the rows of one join key, and runs have bloom filters for it.

use std::ops::Deref;

const HEADER: usize = 14;
const USUAL_SUFFIX: usize = 80;

/// A space holds the keys of one operator's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space(pub u16);

impl Space {
    /// A spine holds one operator's table, so its keys need no space of their own.
    pub const IN_SPINE: Self = Self(0);

    /// Makes the bytes that stand before a group of this length.
    #[inline(always)]
    pub fn header(self, bucket: i64, group_length: usize) -> [u8; HEADER] {
        let mut header = [0; HEADER];
        header[..2].copy_from_slice(&self.0.to_be_bytes());
        header[2..10].copy_from_slice(&number(bucket));
        header[10..].copy_from_slice(&(group_length as u32).to_be_bytes());
        header
    }

    pub fn key(self, bucket: i64, group: &[u8]) -> Key {
        let key = Key(Vec::with_capacity(HEADER + group.len() + USUAL_SUFFIX));
        key.with(&self.header(bucket, group.len())).with(group)
    }

    /// Makes a key in this space with the bucket, the group and the suffix of another.
    pub fn like(self, key: &[u8]) -> Key {
        Key([&self.0.to_be_bytes(), &key[2..]].concat())
    }

    pub fn holds(self, key: &[u8]) -> bool {
        key.starts_with(&self.0.to_be_bytes())
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub Vec<u8>);

impl Key {
    pub fn with(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn with_number(self, value: i64) -> Self {
        self.with(&number(value))
    }
}

impl Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Encodes a number as bytes that sort as the numbers do.
#[inline(always)]
pub fn number(value: i64) -> [u8; 8] {
    (value ^ i64::MIN).to_be_bytes()
}

/// Reads what [`number`] wrote, and gives the rest.
pub fn split_number(bytes: &[u8]) -> (i64, &[u8]) {
    bytes
        .split_first_chunk()
        .map_or((0, bytes), |(number, rest)| (i64::from_be_bytes(*number) ^ i64::MIN, rest))
}

pub fn bucket(key: &[u8]) -> i64 {
    split_number(&key[2..]).0
}

/// Returns all of a key before its suffix.
pub fn through_group(key: &[u8]) -> &[u8] {
    let length = key[HEADER - 4..].first_chunk().map_or(0, |length| u32::from_be_bytes(*length));
    &key[..HEADER + length as usize]
}

pub fn group(key: &[u8]) -> &[u8] {
    &through_group(key)[HEADER..]
}

pub fn suffix(key: &[u8]) -> &[u8] {
    &key[through_group(key).len()..]
}
