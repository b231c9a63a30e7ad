//! Confluent's serializers put a framing before each payload. It has a zero, a schema's number, and
//! for Protobuf the indexes that lead to the message's type.

use prost::encoding::decode_varint;
use reprise_model::{Error, Result};

const PREFIX_BYTES: usize = 5;

/// Splits a value into its framing, which may be empty, and its payload. Neither JSON nor Protobuf
/// starts with a zero.
pub fn split(value: &[u8], is_protobuf: bool) -> Result<(&[u8], &[u8])> {
    if value.first() != Some(&0) {
        return Ok((&[], value));
    }
    let cut_short = || Error::invalid("it starts with a zero, and has no whole Confluent framing");
    let mut rest = value.get(PREFIX_BYTES..).ok_or_else(cut_short)?;
    if is_protobuf {
        let zigzag_count = decode_varint(&mut rest).map_err(|_| cut_short())?;
        for _ in 0..zigzag_count / 2 {
            decode_varint(&mut rest).map_err(|_| cut_short())?;
        }
    }
    Ok(value.split_at(value.len() - rest.len()))
}

/// Says whether a value is JSON, framed or not. An event in Protobuf starts with a line feed, and
/// its next byte may look like a brace.
pub fn holds_json(value: &[u8]) -> bool {
    let payload = split(value, false).map_or(value, |(_, payload)| payload);
    matches!(payload, [b'{' | b'[', ..])
        || matches!(payload.trim_ascii(), [b'{', .., b'}'] | [b'[', .., b']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_payload_follows_the_indexes_of_its_type() {
        let payload = |value: &[u8]| split(value, true).map(|(_, payload)| payload.to_vec()).ok();
        assert_eq!(payload(&[8, 1]), Some(vec![8, 1]));
        assert_eq!(payload(&[0, 0, 0, 0, 7, 0, 8, 1]), Some(vec![8, 1]));
        assert_eq!(payload(&[0, 0, 0, 0, 7, 4, 2, 0, 8, 1]), Some(vec![8, 1]));
        assert_eq!(payload(&[0, 0, 0, 0, 7, 4, 2]), None);
        assert_eq!(payload(&[0, 0]), None);
    }
}
