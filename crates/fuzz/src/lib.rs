//! Each fuzz target feeds any bytes to one of Reprise's parsers. An error is a good answer, and a
//! panic is not.

use std::io::Cursor;

use reprise_connect::{InputFile, Mapping, Request};
use reprise_model::time_text::{DateOrder, TimeReader};
use reprise_model::{Error, Zone};

/// A target returns whether the parser took the bytes.
pub type Target = fn(&[u8]) -> bool;

const TARGETS: [(&str, Target); 4] = [
    ("time-clauses", time_clauses),
    ("times", times),
    ("log-records", log_records),
    ("files", files),
];

pub fn target(name: &str) -> Option<Target> {
    TARGETS.iter().find(|(own, _)| *own == name).map(|(_, target)| *target)
}

fn time_clauses(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    reprise_query::ends_statement(&text);
    reprise_query::split_script(&text).is_ok() & reprise_query::parse_script(&text).is_ok()
}

/// Reads a time in every date order. A second line of the input is taken as a `--time-format`.
fn times(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let (text, format) =
        text.split_once('\n').map_or((&*text, None), |(text, rest)| (text, Some(rest)));
    let format = format.filter(|format| TimeReader::check_format(format).is_ok());
    let zone = ["America/St_Johns", "+14:00"][bytes.len() % 2].parse().expect("it is a zone");
    let mut reader = TimeReader::new(zone, format.map(str::to_owned));
    let mut is_time = text.parse::<Zone>().is_ok();
    for order in DateOrder::ALL.map(Some).into_iter().chain([None]) {
        reader.order = order;
        match reader.read(text) {
            Ok(time) => {
                let printed = Zone::UTC.format(time);
                assert_eq!(Zone::UTC.read(&printed).ok(), Some(time), "{text} as {printed}");
                is_time |= !reader.zone.format(time).is_empty();
            }
            Err(problem) => assert!(!problem.describe(text).is_empty()),
        }
    }
    is_time
}

/// A fuzzer cannot guess checksums, so the segment is also read with right ones.
fn log_records(bytes: &[u8]) -> bool {
    let mut mended = bytes.to_vec();
    let mut offset = 0;
    while let Some(length) = mended.get(offset + 4..).and_then(|rest| rest.first_chunk())
        && let end = offset + 8 + u32::from_le_bytes(*length) as usize
        && let Some(covered) = mended.get(offset + 4..end)
    {
        let checksum = crc32fast::hash(covered);
        mended[offset..offset + 4].copy_from_slice(&checksum.to_le_bytes());
        offset = end;
    }
    let entries: Vec<_> =
        reprise_store::frames(&mended).map_while(|frame| frame.decode().ok()).collect();
    assert!(reprise_store::frames(bytes).count() <= reprise_store::frames(&mended).count());
    let is_taken = !entries.is_empty();
    for logged in entries {
        // An entry that was read can be written again, whatever its link.
        assert!(logged.entry.encode(Default::default(), 0, None, &mut Vec::new()).is_ok());
    }
    is_taken
}

/// Reads a file with no mapping, with a plain one, and with `--unnest`.
fn files(bytes: &[u8]) -> bool {
    let mut plain = Mapping::default();
    plain.entity_id = vec!["id".to_owned()];
    plain.time = Some("at".to_owned());
    let mut unnested = plain.clone();
    unnested.unnest = Some("items".to_owned());
    let count = |mapping: &Mapping| {
        let request = Request {
            name: "file",
            entity_type: Some("orders"),
            mapping,
            earlier_mapping: None,
            fields: Vec::new(),
            store_zone: Zone::UTC,
            schemas: Default::default(),
            compile: |_, _| Err(Error::invalid("there is no SQL here")),
            concealer: &reprise_engine::any_concealer,
        };
        let InputFile { chunks, parser, .. } =
            InputFile::open(Box::new(Cursor::new(bytes.to_vec())), request).ok()?;
        let parsed = chunks.map_while(Result::ok).map(|chunk| parser.parse(chunk, false));
        Some(parsed.map(|parsed| parsed.batch.len()).sum::<usize>())
    };
    [Mapping::default(), plain, unnested].iter().filter_map(count).sum::<usize>() > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From a seed that is refused at once, the fuzzer would get nowhere.
    #[test]
    fn every_seed_is_taken() {
        for (name, target) in TARGETS {
            let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
            for seed in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                assert!(target(&std::fs::read(&seed).unwrap()), "{}", seed.display());
            }
        }
    }
}
