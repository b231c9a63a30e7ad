//! A file of Protobuf messages has each message after its length, which is a varint.

use std::io::{BufRead, BufReader, Read};

use prost::Message;
use reprise_model::proto::EventHeader;
use reprise_model::{Error, Result, limits};

use super::{Input, Record, Records, unreadable};

const HEADER_KEY: u8 = 0x0a;
const METADATA_KEY: u8 = 0x12;
const LONGEST_VARINT: usize = 10;

/// Says whether the bytes start with a `ReplayEvent`, of which only the header need be there.
pub fn starts_with_event(mut start: &[u8]) -> bool {
    let is_message = prost::decode_length_delimiter(&mut start).is_ok();
    let [HEADER_KEY, rest @ ..] = start else { return false };
    let mut rest = rest;
    is_message
        && EventHeader::decode_length_delimited(&mut rest)
            .is_ok_and(|header| header.business_time.is_some())
        && rest.first() == Some(&METADATA_KEY)
}

pub fn records(name: &str, input: Input) -> Records {
    let name = name.to_owned();
    let mut input = BufReader::new(input);
    Box::new((1..).map_while(move |number: u64| {
        let bytes =
            next_message(&mut input).map_err(|error| error.at(format!("{name}, message {number}")));
        Some(bytes.transpose()?.map(|bytes| Record::new(bytes, None)))
    }))
}

fn next_message(input: &mut impl BufRead) -> Result<Option<Vec<u8>>> {
    let mut prefix = Vec::new();
    for byte in input.by_ref().bytes().take(LONGEST_VARINT) {
        prefix.push(byte.map_err(unreadable)?);
        if prefix.last() < Some(&0x80) {
            break;
        }
    }
    if prefix.is_empty() {
        return Ok(None);
    }
    let length = prost::decode_length_delimiter(&prefix[..]).map_err(unreadable)?;
    if length > limits::EVENT_BYTES {
        return Err(Error::invalid(format!(
            "its length of {length} bytes is beyond the limit of {} MiB. Each message must follow its length as a varint",
            limits::EVENT_BYTES >> 20
        )));
    }
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes).map_err(unreadable)?;
    Ok(Some(bytes))
}
