//! The formats of `COPY … TO STDOUT`.

use reprise_model::names::quote;
use reprise_model::{Error, Result};

/// The signature of the binary format, and its two fields that are always 0.
pub const BINARY_START: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const BINARY_END: &[u8] = &[0xff; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Debug)]
pub struct CopyFormat {
    pub kind: Kind,
    pub has_header: bool,
    delimiter: u8,
    null: String,
}

impl CopyFormat {
    /// It reads both the list in parentheses and the older spelling.
    pub fn of(options: &[String]) -> Result<Self> {
        let mut kind = Kind::Text;
        let mut has_header = false;
        let mut delimiter = None;
        let mut null = None;
        let mut words = options.iter().filter(|word| !word.eq_ignore_ascii_case("as")).peekable();
        while let Some(word) = words.next() {
            match &*word.to_lowercase() {
                "with" | "format" | "text" | "true" | "on" => {}
                "csv" => kind = Kind::Csv,
                "binary" => kind = Kind::Binary,
                "header" => {
                    let is_off = |it: &&String| ["false", "off"].contains(&&*it.to_lowercase());
                    has_header = words.next_if(is_off).is_none();
                }
                "delimiter"
                    if let Some(&[byte]) = words.next().map(String::as_bytes)
                        && !byte.is_ascii_alphanumeric()
                        && !b"\\\"\r\n".contains(&byte) =>
                {
                    delimiter = Some(byte);
                }
                "null" if let Some(text) = words.next() => null = Some(text.clone()),
                _ => {
                    return Err(Error::invalid(format!(
                        "COPY cannot take {}. Its options are FORMAT, HEADER, NULL, and a DELIMITER of one sign",
                        quote(word)
                    )));
                }
            }
        }
        if kind == Kind::Binary && (has_header || delimiter.is_some() || null.is_some()) {
            return Err(Error::invalid("the binary format takes no other option"));
        }
        let (usual_delimiter, usual_null) =
            if kind == Kind::Csv { (b',', "") } else { (b'\t', "\\N") };
        let null = null.unwrap_or_else(|| usual_null.to_owned());
        Ok(Self { kind, has_header, delimiter: delimiter.unwrap_or(usual_delimiter), null })
    }

    /// Writes a row as text or CSV.
    pub fn line(&self, cells: impl Iterator<Item = Option<String>>) -> Vec<u8> {
        let mut line = Vec::new();
        for (index, cell) in cells.enumerate() {
            if index > 0 {
                line.push(self.delimiter);
            }
            match cell {
                None => line.extend(self.null.as_bytes()),
                Some(text) if self.kind == Kind::Csv => line.extend(self.quoted(text).as_bytes()),
                Some(text) => text.bytes().for_each(|byte| self.push_escaped(&mut line, byte)),
            }
        }
        line.push(b'\n');
        line
    }

    fn quoted(&self, text: String) -> String {
        let is_special = |byte| byte == self.delimiter || b"\"\r\n".contains(&byte);
        // A line with only `\.` ends the data for older readers.
        if text == self.null || text == "\\." || text.bytes().any(is_special) {
            return format!("\"{}\"", text.replace('"', "\"\""));
        }
        text
    }

    fn push_escaped(&self, line: &mut Vec<u8>, byte: u8) {
        match byte {
            0x08..=0x0d => line.extend([b'\\', b"btnvfr"[usize::from(byte - 0x08)]]),
            _ if byte == b'\\' || byte == self.delimiter => line.extend([b'\\', byte]),
            _ => line.push(byte),
        }
    }
}
