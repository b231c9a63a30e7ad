//! These hashes say whether two events are the same.
//!
//! They are taken over values, not spellings: the order of columns and the zeros after `64.8` do
//! not count. A hash of named values is the sum of one hash for each, which frees it from order.
//!
//! Derived event ids are stored, so [`named`], [`cell_name`] and [`derived_id`] are part of the format.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::json::{self, Json, Member};
use crate::value::Value;
use crate::{BusinessTime, Result};

/// The id index is searched by keys. A key is a hash, so it holds none of a user's text.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Key(pub [u64; 2]);

impl Key {
    #[inline]
    fn of(bytes: &[u8], seed: u64) -> Self {
        let hash = xxh3_128_with_seed(bytes, seed);
        Self([(hash >> 64) as u64, hash as u64])
    }

    pub fn of_event(entity_type: &str, event_id: &str) -> Self {
        Self::of(event_id.as_bytes(), xxh3_64(entity_type.as_bytes()))
    }

    pub fn of_entity(entity_type: &str, entity_id: &str) -> Self {
        Self::of(entity_id.as_bytes(), !xxh3_64(entity_type.as_bytes()))
    }

    /// Makes the keys of an event and of its entity, given the 64-bit XXH3 of their entity type.
    #[inline]
    pub fn of_both(seed: u64, event_id: &str, entity_id: &str) -> (Self, Self) {
        (Self::of(event_id.as_bytes(), seed), Self::of(entity_id.as_bytes(), !seed))
    }

    /// Makes the key of this event's id as it was sent for one entity.
    pub fn within(self, entity: Self) -> Self {
        Self([self.0[0] ^ entity.0[0], self.0[1] ^ entity.0[1]])
    }
}

/// Makes the seed for a column of a file, whose name counts in any letter case.
pub fn cell_name(name: &str) -> u64 {
    member_name(&name.to_lowercase())
}

#[inline]
pub fn member_name(name: &str) -> u64 {
    xxh3_64(name.as_bytes())
}

#[inline(always)]
pub fn named(name: u64, value: &Value<'_>) -> u128 {
    match value {
        Value::Text(text) => xxh3_128_with_seed(text.as_bytes(), name),
        Value::Number(number) => {
            let mut bytes = [0; 20];
            bytes[..16].copy_from_slice(&number.digits.to_le_bytes());
            bytes[16..].copy_from_slice(&number.exponent.to_le_bytes());
            xxh3_128_with_seed(&bytes, name ^ 1)
        }
        Value::Bool(value) => xxh3_128_with_seed(&[u8::from(*value)], name ^ 2),
        Value::Null => xxh3_128_with_seed(&[], name ^ 3),
    }
}

/// The caller has checked the depth of the text that `members` came from.
pub fn of_members<'a>(members: impl IntoIterator<Item = &'a Member<'a>>) -> Result<u128> {
    members.into_iter().try_fold(0u128, |sum, member| {
        Ok(sum.wrapping_add(of_json(member_name(&member.name), &member.value)?))
    })
}

pub fn of_json(name: u64, value: &Json<'_>) -> Result<u128> {
    Ok(match value {
        Json::Object(text) => {
            xxh3_128_with_seed(&of_members(&json::members(text)?)?.to_le_bytes(), name ^ 4)
        }
        Json::Array(text) => {
            let mut sum = 0u128;
            for (index, element) in json::elements(text)?.iter().enumerate() {
                sum = sum.wrapping_add(of_json((index as u64) << 8, element)?);
            }
            xxh3_128_with_seed(&sum.to_le_bytes(), name ^ 5)
        }
        scalar => named(name, &scalar.value()),
    })
}

/// Computes the hash of the file's row that this JSON object was written from.
pub fn of_cells(object: &str) -> Result<u128> {
    let of_cell =
        |cell: &Member<'_>| named(cell_name(&cell.name), &Value::of_cell(cell.value.text()));
    Ok(json::members(object)?.iter().map(of_cell).fold(0, u128::wrapping_add))
}

/// Unlike the other hashes, this one is over the bytes, as the message's type may not be known.
pub fn of_protobuf(type_url: &str, bytes: &[u8]) -> u128 {
    xxh3_128_with_seed(bytes, xxh3_64(type_url.as_bytes()))
}

/// Computes the part of an event's content hash that its submitted sequences make.
#[inline(always)]
pub fn of_sequences(global_sequence: i64, shard_sequence: i32) -> u64 {
    xxh3_64([global_sequence.to_le_bytes(), i64::from(shard_sequence).to_le_bytes()].as_flattened())
}

/// Makes an id for a row that has none. `values` is the sum of [`named`] over all its columns but
/// the time.
pub fn derived_id(values: u128, time: BusinessTime) -> String {
    let mut bytes = [0; 26];
    bytes[..16].copy_from_slice(&values.to_le_bytes());
    bytes[16..24].copy_from_slice(&time.micros().to_le_bytes());
    bytes[24..].copy_from_slice(&time.extra_nanos().to_le_bytes());
    format!("{:032x}", xxh3_128_with_seed(&bytes, 0))
}

/// Makes the id of a row that comes after `earlier` identical rows.
pub fn repeated_id(derived_id: &str, earlier: u32) -> String {
    match earlier {
        0 => derived_id.to_owned(),
        _ => format!("{derived_id}-{earlier}"),
    }
}

/// A fingerprint stands for those rows of a file whose ids are derived, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    pub rows: u64,
    sum: [u64; 2],
}

impl Fingerprint {
    pub fn add(&mut self, id: Key) {
        self.rows += 1;
        self.sum = [0, 1].map(|half| self.sum[half].wrapping_add(id.0[half]));
    }
}
