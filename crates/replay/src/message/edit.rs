//! An edit changes single values in JSON, a form, a URL or a header, and leaves every other byte as
//! it is. A function that edits returns `None` if nothing changed.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::{Captures, Regex};
use reprise_model::json::{self, Json};
use reprise_model::limits;
use serde_json::value::RawValue;

use super::Step;
use super::pattern::form_path;
use crate::placeholder;

/// This callback gets each text and number with its path, and may return a new value for it.
pub type Edit<'a> = dyn FnMut(&[Step], &str) -> Option<String> + 'a;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn escaped(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, RESERVED).into()
}

pub fn is_form(content_type: Option<&str>) -> bool {
    content_type.is_some_and(|name| name.to_ascii_lowercase().contains("x-www-form-urlencoded"))
}

/// Returns a JSON value without the white space around it, or `None` if the text is not JSON or is
/// too deep.
pub fn as_json(text: &str) -> Option<&str> {
    let raw: &RawValue = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    Some(raw.get()).filter(|raw| !json::is_deeper_than(raw, limits::JSON_DEPTH))
}

pub fn json(text: &str, edit: &mut Edit<'_>) -> Option<String> {
    json_at(&[], text, edit)
}

/// Matches a string in JSON, and the colon after it if the string is a member's name.
static STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""((?:[^"\\]|\\.)*)"(\s*:)?"#).expect("the pattern is valid"));

pub fn member_names(text: &str) -> impl Iterator<Item = &str> {
    STRING.captures_iter(text).filter_map(|found| Some(found.get(2).and(found.get(1))?.as_str()))
}

/// Edits those names of members that are really data, as the address is in
/// `{"ada@example.com": 3}`. A name that is a plain word is taken for a field's, and stays.
pub fn names(text: &str, edit: impl Fn(&str) -> Option<String>) -> Option<String> {
    edit(text)?;
    as_json(text)?;
    let is_word = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    let edited = STRING.replace_all(text, |found: &Captures<'_>| {
        let colon = found.get(2).filter(|_| !is_word(&found[1]));
        let new =
            colon.and_then(|colon| Some(format!("\"{}\"{}", edit(&found[1])?, colon.as_str())));
        new.unwrap_or_else(|| found[0].to_owned())
    });
    (edited != text).then(|| edited.into_owned())
}

/// Edits one text. If that leaves it as it is and it holds JSON, as in many webhooks, the values
/// inside are edited.
pub(super) fn scalar(path: &[Step], text: &str, edit: &mut Edit<'_>) -> Option<String> {
    let new = edit(path, text);
    if new.is_none() && text.trim_start().starts_with(['{', '[']) {
        return json_at(path, text, edit);
    }
    new
}

fn json_at(path: &[Step], text: &str, edit: &mut Edit<'_>) -> Option<String> {
    let mut walk = Walk { text, path: path.to_vec(), changes: Vec::new(), edit };
    walk.value(as_json(text)?);
    String::from_utf8(spliced(text.as_bytes(), walk.changes)?).ok()
}

/// Replaces some ranges, which must be in order. Returns `None` if there are no changes.
pub fn spliced(bytes: &[u8], changes: Vec<(Range<usize>, impl AsRef<[u8]>)>) -> Option<Vec<u8>> {
    let mut edited = Vec::new();
    let mut copied = 0;
    for (range, new) in &changes {
        edited.extend_from_slice(&bytes[copied..range.start]);
        edited.extend_from_slice(new.as_ref());
        copied = range.end;
    }
    (!changes.is_empty()).then(|| [&edited, &bytes[copied..]].concat())
}

struct Walk<'a, 'b> {
    text: &'a str,
    path: Vec<Step>,
    changes: Vec<(Range<usize>, String)>,
    edit: &'a mut Edit<'b>,
}

impl Walk<'_, '_> {
    fn value(&mut self, raw: &str) {
        let new =
            match Json::parse(raw) {
                Ok(Json::Object(_) | Json::Array(_))
                    if let parts = parts(raw)
                        && !parts.is_empty() =>
                {
                    for (step, inner) in parts {
                        self.path.push(step);
                        self.value(inner);
                        self.path.pop();
                    }
                    None
                }
                Ok(Json::String(text)) => {
                    let was_number = placeholder::is_of_number(&text);
                    let new = scalar(&self.path, &text, self.edit);
                    new.map(|new| {
                        if was_number && is_whole_number(&new) { new } else { json::string(&new) }
                    })
                }
                Ok(Json::Number(digits)) => (self.edit)(&self.path, digits).map(|new| {
                    if is_whole_number(&new) {
                        new
                    } else {
                        json::string(&placeholder::for_number(new))
                    }
                }),
                Ok(Json::Bool(_)) => (self.edit)(&self.path, raw)
                    .map(|new| if new == "null" { new } else { json::string(&new) }),
                Ok(_) if !raw.contains('"') => None,
                // Half of a surrogate pair, in a text or a name, is JSON that cannot be taken apart.
                _ => (self.edit)(&self.path, raw).map(|new| json::string(&new)),
            };
        let start = raw.as_ptr().addr() - self.text.as_ptr().addr();
        if let Some(new) = new {
            self.changes.push((start..start + raw.len(), new));
        }
    }
}

/// Returns the members of an object, or the elements of an array, as they are written.
pub fn parts(raw: &str) -> Vec<(Step, &str)> {
    if raw.starts_with('{') {
        let members = json::raw_members(raw).unwrap_or_default().into_iter();
        return members.map(|(name, raw)| (Step::Name(name.into_owned()), raw)).collect();
    }
    let elements: Vec<&RawValue> = serde_json::from_str(raw).unwrap_or_default();
    elements.into_iter().enumerate().map(|(index, raw)| (Step::Index(index), raw.get())).collect()
}

pub fn is_whole_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
        && !text.is_empty()
        && (text == "0" || !text.starts_with('0'))
}

pub fn pieces(
    text: &str,
    separator: &str,
    mut edit: impl FnMut(&str) -> Option<String>,
) -> Option<String> {
    let pieces: Vec<Cow<'_, str>> =
        text.split(separator).map(|piece| edit(piece).map_or(piece.into(), Cow::Owned)).collect();
    pieces.iter().any(|piece| matches!(piece, Cow::Owned(_))).then(|| pieces.join(separator))
}

pub fn form(text: &str, edit: &mut Edit<'_>) -> Option<String> {
    pieces(text, "&", |pair| {
        let (name, value) = form_urlencoded::parse(pair.as_bytes()).next()?;
        Some(format!(
            "{}={}",
            pair.split('=').next()?,
            escaped(&scalar(&form_path(&name), &value, edit)?)
        ))
    })
}

pub fn url(text: &str, edit: &mut Edit<'_>) -> Option<String> {
    let (path, query) = text.split_at(text.find('?').unwrap_or(text.len()));
    let new_query =
        query.get(1..).and_then(|query| form(query, edit)).map(|query| format!("?{query}"));
    let mut before = String::new();
    let new_path = pieces(path, "/", |segment| {
        let segment = percent_decode_str(segment).decode_utf8_lossy();
        let step = Step::Segment(std::mem::replace(&mut before, segment.to_string()));
        edit(&[step], &segment).map(|new| escaped(&new).into_owned())
    });
    (new_path.is_some() || new_query.is_some()).then(|| {
        [new_path.as_deref().unwrap_or(path), new_query.as_deref().unwrap_or(query)].concat()
    })
}

/// Edits the words of a header, such as the token in `Bearer 8f3a`. Each word is named by the word
/// before it.
pub fn words(header: &str, edit: &mut Edit<'_>) -> Option<String> {
    // A word keeps the signs with which base64 pads it.
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([^\s;,="<>]+=*)(?:$|[\s;,])|([^\s;,="<>]+)"#).expect("the pattern is valid")
    });
    let mut before = "";
    let mut changes = Vec::new();
    for word in WORD.captures_iter(header).filter_map(|found| found.get(1).or(found.get(2))) {
        let path = [Step::Name(std::mem::replace(&mut before, word.as_str()).to_owned())];
        if let Some(new) = edit(&path, word.as_str()) {
            changes.push((word.range(), new));
        }
    }
    String::from_utf8(spliced(header.as_bytes(), changes)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Pattern;

    #[test]
    fn only_the_values_that_are_edited_change() {
        let pattern: Pattern = "card.number".parse().unwrap();
        let mut edit = |path: &[Step], old: &str| {
            pattern.matches(path).then(|| if old == "7" { "8" } else { "a\"&b" }.to_owned())
        };
        let before =
            r#" {"n": 1.10, "card" : [{"number": 7}, {"number":"\u0041", "x":"\ud800"}]} "#;
        let after = r#" {"n": 1.10, "card" : [{"number": 8}, {"number":"a\"&b", "x":"\ud800"}]} "#;
        assert_eq!(json(before, &mut edit).unwrap(), after);
        assert_eq!(
            url("/a%20b?q=x+y&card%5Bnumber%5D=1", &mut edit).unwrap(),
            "/a%20b?q=x+y&card%5Bnumber%5D=a%22%26b"
        );
        assert_eq!(json(r#"{"number": 7}"#, &mut edit), None);
    }
}
