//! This module undoes a file's compression and encoding, and tells its format by its first bytes.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use reprise_scratch::{in_temporary_folder, scratch_file};

use super::{Input, messages, unreadable};

/// This is enough for the header of the first event in a file of messages.
const SNIFFED_BYTES: usize = 64 << 10;
/// An xls workbook starts so, and so does an encrypted xlsx one.
pub const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";
const NOT_READ: [(&[u8], &str); 7] = [
    (b"\xfd7zXZ\0", "compressed with xz. Unpack it, or use gzip or zstd"),
    (b"BZh91AY", "compressed with bzip2. Unpack it, or use gzip or zstd"),
    (b"7z\xbc\xaf", "a 7z archive. Unpack it"),
    (b"Rar!\x1a", "a RAR archive. Unpack it"),
    (b"Obj\x01", "in Avro, which is not read. Save it as Parquet or JSON"),
    (b"SQLite format 3", "a SQLite database. Save a table as CSV"),
    (b"%PDF-", "a PDF document"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Json,
    Parquet,
    Workbook,
    Protobuf,
    AccessLog,
    Xml,
}

impl FromStr for FileFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "csv" | "tsv" => Self::Csv,
            "json" | "jsonl" => Self::Json,
            "parquet" => Self::Parquet,
            "xlsx" | "xls" => Self::Workbook,
            "access-log" => Self::AccessLog,
            "xml" => Self::Xml,
            "protobuf" => Self::Protobuf,
            _ => {
                return Err(Error::invalid(format!(
                    "{} is no input format. Give csv, json, parquet, xlsx, xls, protobuf, access-log or xml",
                    quote(text)
                )));
            }
        })
    }
}

impl FileFormat {
    pub fn name(self) -> &'static str {
        ["CSV", "JSON", "Parquet", "a workbook", "Protobuf", "an access log", "XML"][self as usize]
    }

    pub fn is_text(self) -> bool {
        !matches!(self, Self::Parquet | Self::Workbook | Self::Protobuf)
    }
}

/// The libraries for binary formats trust some offsets in a file, and panic where they are wrong.
pub fn guarded<T>(format: &str, read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(unreadable(format!("it is not valid {format}"))))
}

/// Returns the first bytes, and the input with them still in front.
pub fn peek(mut input: Input, bytes: usize) -> Result<(Vec<u8>, Input)> {
    let mut start = Vec::new();
    input.by_ref().take(bytes as u64).read_to_end(&mut start).map_err(unreadable)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

/// Decompresses the input. It also gives the format, unless that is one of text.
pub fn unpack(input: Input) -> Result<(Input, Option<FileFormat>)> {
    let (magic, input) = peek(input, 4)?;
    let input: Input = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(input)),
        // Parallel packers start with a frame that is to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::new(input).map_err(unreadable)?)
        }
        _ => input,
    };
    let (start, input) = peek(input, SNIFFED_BYTES)?;
    if let Some((_, kind)) = NOT_READ.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(Error::invalid(format!("the file is {kind}")));
    }
    let format = match start[..] {
        [] => return Err(Error::invalid("the file is empty")),
        _ if start.get(257..262) == Some(b"ustar") => {
            return Err(Error::invalid("the file is a tar archive. Unpack it"));
        }
        _ if start.starts_with(COMPOUND_FILE) => Some(FileFormat::Workbook),
        [b'P', b'K', 3, 4, ..] => Some(FileFormat::Workbook),
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] => Some(FileFormat::Parquet),
        _ => messages::starts_with_event(&start).then_some(FileFormat::Protobuf),
    };
    Ok((input, format))
}

/// Gives the text as UTF-8, without a byte order mark.
pub fn decoded(input: Input, encoding: Option<&str>) -> Result<Input> {
    let find = |label: &str| {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not an encoding. Examples are gbk, shift_jis, windows-1252 and utf-16le",
                quote(label)
            ))
        })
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

/// Makes a temporary copy, for formats that are read from their end.
pub fn spool(mut input: Input) -> Result<File> {
    let mut file = scratch_file()?;
    io::copy(&mut input, &mut file).and_then(|_| file.rewind()).map_err(|error| {
        match error.kind() {
            io::ErrorKind::StorageFull => in_temporary_folder(error),
            _ => unreadable(error),
        }
    })?;
    Ok(file)
}
