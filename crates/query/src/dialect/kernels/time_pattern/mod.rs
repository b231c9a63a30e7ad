//! This module reads PostgreSQL's patterns for times, such as `YYYY-MM-DD HH24:MI` or
//! `FMDay, DDth Mon`.
//!
//! A pattern is keys and other characters. `FM` before a key drops its padding, `TH` after it adds
//! an ordinal's ending, and text in double quotes has no keys.

mod format;
mod parse;

use reprise_model::{Error, Result};

pub use self::format::format;
pub use self::parse::parse;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// A key comes before those that it starts with. Each may also be written in lower case.
const KEYS: [&str; 53] = [
    "A.D.", "A.M.", "AD", "AM", "B.C.", "BC", "CC", "DAY", "DDD", "DD", "DY", "D", "FF1", "FF2",
    "FF3", "FF4", "FF5", "FF6", "FX", "HH24", "HH12", "HH", "IDDD", "ID", "IW", "IYYY", "IYY",
    "IY", "I", "J", "MI", "MM", "MONTH", "MON", "MS", "OF", "P.M.", "PM", "Q", "RM", "SSSSS",
    "SSSS", "SS", "TZH", "TZM", "TZ", "US", "WW", "W", "Y,YYY", "YYYY", "YYY", "YY",
];
/// These may also be written with only a first capital.
const NAMES: [&str; 4] = ["Day", "Dy", "Month", "Mon"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Case {
    Upper,
    Capital,
    Lower,
}

impl Case {
    fn apply(self, word: &str) -> String {
        match self {
            Self::Upper => word.to_uppercase(),
            Self::Capital => word.to_owned(),
            Self::Lower => word.to_lowercase(),
        }
    }
}

struct Key {
    /// The name is in upper case.
    name: &'static str,
    case: Case,
    is_padded: bool,
    ordinal: Option<Case>,
}

enum Item {
    Key(Key),
    Character { character: char, is_quoted: bool },
}

fn key_at(text: &str) -> Option<(&'static str, Case)> {
    let written = |name: &'static str| {
        let start = text.get(..name.len()).filter(|start| start.eq_ignore_ascii_case(name))?;
        match start {
            _ if start == name => Some((name, Case::Upper)),
            _ if NAMES.contains(&start) => Some((name, Case::Capital)),
            _ => (start == name.to_lowercase()).then_some((name, Case::Lower)),
        }
    };
    KEYS.into_iter().chain(["Y"]).find_map(written)
}

fn read_pattern(mut rest: &str) -> Result<Vec<Item>> {
    if rest.contains('%') {
        return Err(Error::invalid("not supported: a pattern with % that is not a constant"));
    }
    let mut items = Vec::new();
    let mut is_quoted = false;
    while !rest.is_empty() {
        let prefix =
            ["FM", "fm", "TM", "tm"].into_iter().find(|it| !is_quoted && rest.starts_with(it));
        rest = &rest[prefix.map_or(0, str::len)..];
        if let Some((name, case)) = key_at(rest).filter(|_| !is_quoted) {
            rest = &rest[name.len()..];
            let ordinal = match rest.get(..2) {
                Some("TH") => Some(Case::Upper),
                Some("th") => Some(Case::Lower),
                _ => None,
            };
            rest = &rest[if ordinal.is_some() { 2 } else { 0 }..];
            // A translated name has no padding, but a number keeps its own.
            let is_padded = match prefix {
                Some("TM" | "tm") => !matches!(name, "MONTH" | "DAY"),
                other => other.is_none(),
            };
            items.push(Item::Key(Key { name, case, is_padded, ordinal }));
            continue;
        }
        let mut characters = rest.chars();
        match characters.next() {
            Some('"') => is_quoted = !is_quoted,
            Some('\\') if is_quoted || rest.starts_with("\\\"") => {
                let escaped = characters.next().unwrap_or('\\');
                items.push(Item::Character { character: escaped, is_quoted });
            }
            Some(character) => items.push(Item::Character { character, is_quoted }),
            None => {}
        }
        rest = characters.as_str();
    }
    Ok(items)
}

fn unsupported(key: &Key, place: &str) -> Error {
    Error::invalid(format!("not supported: {} in a pattern {place}", key.name))
}
