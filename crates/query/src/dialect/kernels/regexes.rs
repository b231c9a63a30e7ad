//! These kernels run PostgreSQL's regular expressions on the `regex` crate, which spells a few
//! things differently.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringBuilder};
use regex::Regex;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::columns::{CachedParser, map_to_text, nulls_of, texts};

pub fn patterns(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    map_to_text(arguments, |row| pattern(texts(&arguments[0]).value(row)))
}

pub fn replacements(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    map_to_text(arguments, |row| Ok(replacement(texts(&arguments[0]).value(row))))
}

fn pattern(written: &str) -> Result<String> {
    // A dot also matches the end of a line.
    let mut pattern = "(?s)".to_owned();
    let mut characters = written.chars();
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match escaped {
            None => pattern.push(character),
            Some('y') => pattern.push_str(r"\b"),
            Some('Y') => pattern.push_str(r"\B"),
            Some('m') => pattern.push_str(r"\<"),
            Some('M') => pattern.push_str(r"\>"),
            Some('Z') => pattern.push_str(r"\z"),
            Some(literal @ ('<' | '>')) => pattern.push(literal),
            Some(other @ ('b' | 'B')) => {
                return Err(Error::invalid(format!(
                    r"not supported: \{other} in the pattern {}. For the edge of a word, write \y",
                    quote(written)
                )));
            }
            Some(other) => pattern.extend(['\\', other]),
        }
    }
    Ok(pattern)
}

/// Respells a replacement for the `regex` crate. In PostgreSQL, `\1` is a group and `\&` is the
/// whole match. A dollar sign is only itself.
fn replacement(written: &str) -> String {
    let mut replacement = String::new();
    let mut characters = written.chars().peekable();
    while let Some(character) = characters.next() {
        let is_special = |next: &char| character == '\\' && matches!(next, '1'..='9' | '&' | '\\');
        match characters.next_if(is_special) {
            None if character == '$' => replacement.push_str("$$"),
            None => replacement.push(character),
            Some('&') => replacement.push_str("${0}"),
            // A group that does not exist is empty, and keeps a digit after it from naming one.
            Some('\\') => replacement.push_str(r"\${none}"),
            Some(group) => replacement.push_str(&format!("${{{group}}}")),
        }
    }
    replacement
}

/// Returns the groups of each text's first match, or the match itself if the pattern has none.
pub fn first_matches(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let subjects = texts(&arguments[0]);
    let nulls = nulls_of(arguments);
    let mut regexes = CachedParser::new(&arguments[1], |it| Regex::new(it).map_err(Error::invalid));
    let mut lists = ListBuilder::new(StringBuilder::new());
    for row in 0..arguments[0].len() {
        let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let found = if is_null { None } else { regexes.get(row)?.captures(subjects.value(row)) };
        lists.append_option(found.as_ref().map(|groups| {
            let groups = groups.iter().skip(usize::from(groups.len() > 1));
            groups.map(|group| group.map(|group| group.as_str()))
        }));
    }
    Ok(Arc::new(lists.finish()))
}
