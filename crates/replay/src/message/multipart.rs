//! A multipart body is read as an object whose members are its parts, by their names. An uploaded
//! file has the two members `filename` and `content`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;

use super::body::{as_text, text_or_hash};
use super::edit::{self, Edit};
use super::pattern::form_path;
use super::{Document, Step};

/// Matches a parameter of a header. Its value is the second group if it is quoted, and otherwise
/// the third.
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u);\s*([a-z]+)\s*=\s*(?:"([^"\r\n]*)"|([^;\s]+))"#)
        .expect("the pattern is valid")
});
static CONTENT_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?im-u)^content-type:[ \t]*([^\r\n]*)").expect("the pattern is valid")
});

pub struct Part {
    name: String,
    filename: Option<Range<usize>>,
    content_type: Option<String>,
    pub content: Range<usize>,
}

fn parameter(header: &[u8], name: &str) -> Option<Range<usize>> {
    let mut all = PARAMETER.captures_iter(header);
    let found = all.find(|found| found[1].eq_ignore_ascii_case(name.as_bytes()))?;
    Some(found.get(2).or(found.get(3))?.range())
}

pub fn is_named_by(content_type: &str) -> bool {
    content_type.trim_start().to_ascii_lowercase().starts_with("multipart/")
}

/// Finds the parts of a body. Returns `None` unless it is a complete multipart body.
pub fn parts(body: &[u8], content_type: Option<&str>) -> Option<Vec<Part>> {
    let content_type = content_type.filter(|name| is_named_by(name))?.as_bytes();
    let delimiter = [b"\r\n--", &content_type[parameter(content_type, "boundary")?]].concat();
    let mut start = match body.starts_with(&delimiter[2..]) {
        true => delimiter.len() - 2,
        false => memmem::find(body, &delimiter)? + delimiter.len(),
    };
    let mut parts = Vec::new();
    while !body[start..].starts_with(b"--") {
        let end = start + memmem::find(&body[start..], &delimiter)?;
        let head = &body[start..start + memmem::find(&body[start..end + 2], b"\r\n\r\n")?];
        let text = |place: Range<usize>| String::from_utf8_lossy(&head[place]).into_owned();
        parts.push(Part {
            name: parameter(head, "name").map_or_else(|| "part".to_owned(), text),
            filename: parameter(head, "filename").map(|it| start + it.start..start + it.end),
            content_type: CONTENT_TYPE.captures(head).and_then(|it| Some(text(it.get(1)?.range()))),
            content: end.min(start + head.len() + 4)..end,
        });
        start = end + delimiter.len();
    }
    Some(parts)
}

pub fn edit(body: &[u8], parts: &[Part], edit: &mut Edit<'_>) -> Option<Vec<u8>> {
    let mut changes = Vec::new();
    for part in parts {
        let mut path = form_path(&part.name);
        if let Some(place) = part.filename.clone() {
            let own = [&path[..], &[Step::Name("filename".to_owned())]].concat();
            let new = edit(&own, &String::from_utf8_lossy(&body[place.clone()]));
            if let Some(new) = new {
                // A quote or a line end in the name would end the header's value.
                changes.push((place, new.replace(['"', '\r', '\n'], "_").into_bytes()));
            }
            path.push(Step::Name("content".to_owned()));
        }
        let Some(text) = as_text(&body[part.content.clone()]) else { continue };
        let new = edit::scalar(&path, text, edit).or_else(|| {
            let mut inside = |steps: &[Step], value: &str| edit(&[&path, steps].concat(), value);
            super::xml::edit(text, part.content_type.as_deref(), &mut inside)
        });
        if let Some(new) = new {
            changes.push((part.content.clone(), new.into_bytes()));
        }
    }
    edit::spliced(body, changes)
}

pub fn document(body: &[u8], parts: &[Part]) -> Document {
    let mut members: BTreeMap<String, Vec<Document>> = BTreeMap::new();
    for Part { name, filename, content_type, content } in parts {
        let text = text_or_hash(&body[content.clone()]);
        let mut value = match content_type {
            Some(content_type) => Document::of_body(&text, Some(content_type)),
            None => Document::of_text(&text),
        };
        if let Some(place) = filename {
            let filename = Document::of_text(&String::from_utf8_lossy(&body[place.clone()]));
            value =
                Document::Object([("filename".into(), filename), ("content".into(), value)].into());
        }
        members.entry(name.clone()).or_default().push(value);
    }
    Document::of_members(members)
}
