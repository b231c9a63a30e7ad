//! Opens a file: unpacks it, decodes it, and tells CSV from JSON Lines by its first bytes.

use std::io::{Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};

use crate::csv_rows::CsvRows;
use crate::json_rows::JsonRows;
use crate::mapping::Columns;
use crate::parser::Format;
use crate::{Chunks, Mapping, Parser, csv_header, json_rows};

const GZIP: &[u8] = &[0x1f, 0x8b];
const NOT_TEXT: [(&[u8], &str); 3] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook"),
    (b"PAR1", "a Parquet file"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
];

pub struct Request<'a> {
    /// For messages.
    pub name: &'a str,
    pub entity_type: Option<&'a str>,
    pub mapping: &'a Mapping,
    /// The entity type's last mapping, which applies if this one names no entity id.
    pub earlier_mapping: Option<Mapping>,
    pub store_zone: Zone,
}

pub struct Source {
    pub chunks: Chunks,
    pub parser: Parser,
    /// The mapping in force.
    pub mapping: Mapping,
    /// Whether the file holds events in their own JSON form, and so needs no mapping.
    pub is_event_form: bool,
}

impl Source {
    pub fn open(input: Box<dyn Read + Send>, request: Request<'_>) -> Result<Self> {
        let Request { name, entity_type, mapping: given, earlier_mapping, store_zone } = request;
        let mapping = earlier_mapping
            .filter(|_| given.entity_id.is_empty())
            .map_or_else(|| given.clone(), |earlier| given.or(earlier));
        let mut chunks = Chunks::new(
            name,
            decoded(input, mapping.encoding.as_deref()).map_err(|error| error.at(name))?,
        )?;
        let is_json = is_json_lines(&chunks.buffer).map_err(|error| error.at(name))?;
        let is_event_form =
            is_json && given.entity_id.is_empty() && json_rows::is_event_form(&chunks.buffer);
        let mapping = if is_event_form { given.clone() } else { mapping };
        let format = if is_json && (given.delimiter.is_some() || !given.null.is_empty()) {
            Err(Error::invalid("--delimiter and --null are for CSV, and this is JSON Lines"))
        } else if is_event_form {
            JsonRows::of_events(entity_type, &mapping, &store_zone).map(Format::Json)
        } else if is_json {
            let keys = json_rows::keys(&chunks.buffer, &mapping)
                .map_err(|(line, error)| error.at(format!("{name}, line {line}")))?;
            Columns::find(entity_type, &mapping, keys, &store_zone)
                .map(|columns| Format::Json(JsonRows::Mapped(columns)))
        } else {
            csv_header::find(&chunks.buffer, &mapping).and_then(|header| {
                chunks.start_csv(header.end, header.delimiter);
                let columns = Columns::find(entity_type, &mapping, header.names, &store_zone)?;
                Ok(Format::Csv(CsvRows::new(columns, header.delimiter, &mapping.null)))
            })
        };
        let parser =
            Parser::new(name, format.map_err(|error| error.at(name))?, mapping.encoding.clone());
        Ok(Self { chunks, parser, mapping, is_event_form })
    }
}

fn decoded(
    mut input: Box<dyn Read + Send>,
    encoding: Option<&str>,
) -> Result<Box<dyn Read + Send>> {
    let mut start = Vec::new();
    input.by_ref().take(GZIP.len() as u64).read_to_end(&mut start).map_err(Error::invalid)?;
    let is_gzip = start == GZIP;
    let input = Cursor::new(start).chain(input);
    let input: Box<dyn Read + Send> =
        if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    let find = |label: &str| {
        let unknown = || {
            Error::invalid(format!(
                "{} is not an encoding. Examples are gbk, shift_jis, windows-1252 and utf-16le",
                quote(label)
            ))
        };
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)
    };
    let encoding =
        encoding.map(find).transpose()?.filter(|encoding| *encoding != encoding_rs::UTF_8);
    Ok(Box::new(
        DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(input),
    ))
}

fn is_json_lines(start: &[u8]) -> Result<bool> {
    if let Some((_, kind)) = NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(Error::invalid(format!(
            "the file is {kind}. Save it as CSV or JSON Lines, plain or gzip"
        )));
    }
    match start.trim_ascii_start() {
        [] => Err(Error::invalid("the file is empty")),
        [b'[', rest @ ..] if matches!(rest.trim_ascii_start().first(), Some(b'{' | b']')) => {
            Err(Error::invalid(
                "the file is a JSON array. Save it as JSON Lines, with one object on each line",
            ))
        }
        [first, ..] => Ok(*first == b'{'),
    }
}
