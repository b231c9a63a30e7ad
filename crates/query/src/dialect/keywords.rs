//! This module lists PostgreSQL's keywords, which decide whether a name needs quotes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

/// This is the category of the keywords that may stand for any name.
const UNRESERVED: &str = "U";

/// This holds each keyword with the letter of its category.
pub static KEYWORDS: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
    let mut keywords = BTreeMap::new();
    for paragraph in include_str!("keywords.txt").split("\n\n").skip(1) {
        let mut words = paragraph.split_whitespace();
        let category = words.next().unwrap_or_default();
        keywords.extend(words.map(|word| (word, category)));
    }
    keywords
});

/// Spells a name for a statement, with quotes only if it needs them.
pub fn quote_ident(name: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter == '_';
    let is_word =
        name.starts_with(is_plain) && name.chars().all(|it| is_plain(it) || it.is_ascii_digit());
    if is_word && KEYWORDS.get(name).is_none_or(|category| *category == UNRESERVED) {
        return name.to_owned();
    }
    format!("\"{}\"", name.replace('"', "\"\""))
}
