//! These are the keys and the values of the memtable, which holds a sorted map's recent writes.
//!
//! A view spends most of its time comparing keys. So their first bytes lie in the tree itself, as
//! numbers, and most comparisons follow no pointer and call nothing.

use std::cmp::Ordering;

use smallvec::SmallVec;

const WORDS: usize = 6;
/// The head's last byte says how many of the others are the key's.
const HEAD_BYTES: usize = WORDS * 8 - 1;

/// `None` is a tombstone, which hides a key that a run may have.
pub type Value = Option<SmallVec<[u8; 16]>>;

/// A key of the memtable. It sorts as its bytes do.
#[derive(Clone, PartialEq, Eq)]
pub struct PackedKey {
    head: [u64; WORDS],
    tail: Box<[u8]>,
}

impl PackedKey {
    pub fn new(key: &[u8]) -> Self {
        let (start, tail) = key.split_at(key.len().min(HEAD_BYTES));
        let mut head = [[0; 8]; WORDS];
        head.as_flattened_mut()[..start.len()].copy_from_slice(start);
        head[WORDS - 1][7] = start.len() as u8;
        Self { head: head.map(u64::from_be_bytes), tail: tail.into() }
    }

    pub fn len(&self) -> usize {
        usize::from(self.head[WORDS - 1] as u8) + self.tail.len()
    }

    pub fn unpack_into(&self, key: &mut Vec<u8>) {
        key.clear();
        key.extend_from_slice(self.head.map(u64::to_be_bytes).as_flattened());
        key.truncate(key[HEAD_BYTES].into());
        if !self.tail.is_empty() {
            key.extend_from_slice(&self.tail);
        }
    }
}

impl Ord for PackedKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match self.head.iter().zip(&other.head).find(|(ours, theirs)| ours != theirs) {
            Some((ours, theirs)) => ours.cmp(theirs),
            None if self.tail.is_empty() => 0.cmp(&other.tail.len()),
            None => self.tail.cmp(&other.tail),
        }
    }
}

impl PartialOrd for PackedKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_bytes_and_their_order_around_the_end_of_the_head() {
        let key = |length: usize, last: u8| [vec![0; length], vec![last]].concat();
        let keys: Vec<_> =
            (0..52).flat_map(|length| [0, 1, 255].map(|last| key(length, last))).collect();
        for one in &keys {
            let mut unpacked = vec![7];
            PackedKey::new(one).unpack_into(&mut unpacked);
            assert_eq!(&unpacked, one);
            for other in &keys {
                assert_eq!(PackedKey::new(one).cmp(&PackedKey::new(other)), one.cmp(other));
            }
        }
    }
}
