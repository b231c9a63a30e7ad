//! A batch holds weighted keys side by side in one buffer, so that it needs no allocation for each
//! key. Sorted batches are the layers that a spine has in memory.

use std::ops::Range;

use crate::parallel;

/// How many of a key's bytes one round of sorting looks at.
const ROUND_BYTES: usize = 11;

#[derive(Clone, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    pub weights: Vec<i64>,
}

impl Batch {
    pub fn with_capacity(keys: usize, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            ends: Vec::with_capacity(keys),
            weights: Vec::with_capacity(keys),
        }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn key_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory(&self) -> u64 {
        (self.bytes.capacity() + 16 * self.ends.capacity()) as u64
    }

    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        &self.bytes[start..self.ends[index]]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.weights.iter().enumerate().map(|(index, weight)| (self.key(index), *weight))
    }

    /// Adds the key that consists of these parts, one after the other.
    #[inline(always)]
    pub fn push<const N: usize>(&mut self, parts: [&[u8]; N], weight: i64) {
        parts.into_iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.ends.push(self.bytes.len());
        self.weights.push(weight);
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
        self.weights.clear();
    }

    pub fn negated(mut self) -> Self {
        self.weights.iter_mut().for_each(|weight| *weight = -*weight);
        self
    }

    /// Returns the indexes of the keys in sorted order. Equal keys keep the order that they have.
    ///
    /// Numbers sort several times faster than byte strings. So each round packs the next bytes of
    /// the keys that still tie into numbers, after skipping what those keys all share.
    pub fn order(&self) -> Vec<u32> {
        let mut items: Vec<u128> = (0..self.len() as u128).collect();
        let mut ties = vec![(0..items.len(), 0)];
        while let Some((range, depth)) = ties.pop() {
            let mut start = range.start;
            let tied = &mut items[range];
            let rest = |item: u128, depth: usize| &self.key(item as u32 as usize)[depth..];
            let Some(first) = tied.first().map(|item| rest(*item, depth)) else { continue };
            let shared = tied[1..].iter().try_fold(first.len(), |shared, item| {
                Some(shared_length(&first[..shared], rest(*item, depth))).filter(|it| *it > 0)
            });
            let depth = depth + shared.unwrap_or(0);
            for item in tied.iter_mut() {
                *item = packed(rest(*item, depth)) | u128::from(*item as u32);
            }
            parallel::sort(tied);
            for equal in tied.chunk_by(|one, other| one >> 32 == other >> 32) {
                if equal.len() > 1 && usize::from((equal[0] >> 32) as u8) > ROUND_BYTES {
                    ties.push((start..start + equal.len(), depth + ROUND_BYTES));
                }
                start += equal.len();
            }
        }
        items.into_iter().map(|item| item as u32).collect()
    }

    /// Sorts the keys and sums the weights of equal ones, leaving out those whose sum is 0. It also
    /// returns the last index that each key had.
    pub fn consolidated(&self) -> (Self, Vec<u32>) {
        let mut sorted = Self::with_capacity(self.len(), self.bytes.len());
        let mut places = Vec::with_capacity(self.len());
        let key = |place: &u32| self.key(*place as usize);
        for equal in self.order().chunk_by(|one, other| key(one) == key(other)) {
            let weight = equal.iter().map(|place| self.weights[*place as usize]).sum();
            if weight != 0 {
                sorted.push([key(&equal[0])], weight);
                places.push(equal[equal.len() - 1]);
            }
        }
        (sorted, places)
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
        self.weights.shrink_to_fit();
    }

    /// In a sorted batch, finds the first index from `start` on whose key is not before `key`. It
    /// is quickest where that is near.
    #[inline]
    pub fn gallop(&self, start: usize, key: &[u8]) -> usize {
        let mut low = start;
        let mut high = start;
        let mut stride = 1;
        while high < self.len() && self.key(high) < key {
            low = high + 1;
            high += stride;
            stride *= 2;
        }
        high = high.min(self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.key(middle) < key { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// In a sorted batch, gives the indexes of each group's keys.
    pub fn groups(&self) -> impl Iterator<Item = Range<usize>> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let group = (start < self.len()).then(|| super::key::through_group(self.key(start)))?;
            let end = (start + 1..self.len()).find(|next| !self.key(*next).starts_with(group));
            let end = end.unwrap_or(self.len());
            Some(std::mem::replace(&mut start, end)..end)
        })
    }
}

/// Packs the first bytes of a key and their count above 32 free bits. The count is one more than
/// [`ROUND_BYTES`] if the key goes on.
#[inline(always)]
fn packed(bytes: &[u8]) -> u128 {
    let head = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    });
    u128::from_be_bytes(head) >> 40 << 40 | (bytes.len().min(ROUND_BYTES + 1) as u128) << 32
}

#[inline]
pub fn shared_length(one: &[u8], other: &[u8]) -> usize {
    let words = one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0);
    let start = 8 * words.take_while(|(one, other)| one == other).count();
    start + one[start..].iter().zip(&other[start..]).take_while(|(one, other)| one == other).count()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_sorts_as_a_stable_sort_of_bytes_does() {
        let random = &mut StdRng::seed_from_u64(1);
        for count in [0, 1, 2, 50, 3000] {
            let mut batch = Batch::default();
            for _ in 0..count {
                let length = random.random_range(0..40);
                let key: Vec<u8> = (0..length).map(|_| random.random_bool(0.05).into()).collect();
                batch.push([&key], 1);
            }
            let mut expected: Vec<u32> = (0..count).collect();
            expected.sort_by_key(|place| batch.key(*place as usize));
            assert_eq!(batch.order(), expected);
        }
    }
}
