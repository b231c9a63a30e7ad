//! A placeholder takes the place of a credential in a recording, as in
//! `reprise-secret-5d1c07e2a9b4f366`. It is spelled so that it needs no escaping in a header, a
//! URL, a form or JSON.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::Regex;

pub const PREFIX: &str = "reprise-secret-";
const DIGITS: usize = 16;
/// A placeholder is text. This suffix marks one that replaced a JSON number, so that a replay puts
/// a number back.
const OF_NUMBER: &str = "-number";

pub static ANY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("reprise-secret-[0-9a-f]{16}(?:-number)?").expect("the pattern is valid")
});

pub fn of(key: &[u8; 32], value: &str) -> String {
    format!("{PREFIX}{}", &blake3::keyed_hash(key, value.as_bytes()).to_hex()[..DIGITS])
}

pub fn is_in(text: &str) -> bool {
    text.contains(PREFIX)
}

/// Finds each placeholder in some bytes, and gives it without the suffix of a number.
pub fn all_in(bytes: &[u8]) -> impl Iterator<Item = String> {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(PREFIX));
    FINDER.find_iter(bytes).filter_map(|start| {
        let found = std::str::from_utf8(bytes.get(start..start + PREFIX.len() + DIGITS)?).ok()?;
        ANY.is_match(found).then(|| found.to_owned())
    })
}

/// Marks a placeholder that takes the place of a number. Any other text stays as it is.
pub fn for_number(text: String) -> String {
    if text.starts_with(PREFIX) { text + OF_NUMBER } else { text }
}

pub fn is_of_number(text: &str) -> bool {
    text.starts_with(PREFIX) && text.ends_with(OF_NUMBER)
}

/// Removes the suffix of a number from a placeholder.
pub fn plain(placeholder: &str) -> &str {
    placeholder.trim_end_matches(OF_NUMBER)
}

/// Says whether `text` equals `recorded` if each placeholder there may stand for any value.
pub fn may_stand_for(recorded: &str, text: &str) -> bool {
    if !is_in(recorded) || is_in(text) {
        return recorded == text;
    }
    let fixed: Vec<&str> = ANY.split(recorded).collect();
    let [first, middle @ .., last] = &fixed[..] else { return recorded == text };
    let rest = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let mut parts = middle.iter();
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}
