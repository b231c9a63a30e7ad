//! An XML body is read as nested members. Elements and attributes are named without their prefix,
//! and no entity that the document defines is expanded.

use std::collections::BTreeMap;
use std::ops::Range;

use quick_xml::Reader;
use quick_xml::escape::{escape, resolve_xml_entity};
use quick_xml::events::{BytesStart, Event};
use reprise_model::limits;

use super::edit::{self, Edit};
use super::{Document, Step};

/// This member holds the text of an element that also has attributes or children.
const TEXT: &str = "#text";

enum Token {
    Open(String),
    /// The range is where the body spells this text.
    Text(String, Range<usize>),
    Close,
}

/// Splits a body into tokens, with each attribute as an element of its own. Returns `None` if the
/// body is not well-formed XML.
fn tokens(body: &str, content_type: Option<&str>) -> Option<Vec<Token>> {
    let media_type = content_type.unwrap_or_default().to_ascii_lowercase();
    let xml = body.trim_start_matches('\u{feff}').trim_start();
    let is_declared = media_type.contains("xml") || xml.starts_with("<?xml");
    if !xml.starts_with('<') || !is_declared || media_type.contains("html") {
        return None;
    }
    let mut reader = Reader::from_str(xml);
    let mut tokens = Vec::new();
    let place = |reader: &Reader<&[u8]>| body.len() - xml.len() + reader.buffer_position() as usize;
    let mut text = String::new();
    let mut text_start = 0;
    let mut depth = 0;
    loop {
        let start = place(&reader);
        let event = reader.read_event().ok()?;
        if let Some(piece) = piece_of_text(&event) {
            text.push_str(&piece);
            continue;
        }
        if !text.trim().is_empty() {
            tokens.push(Token::Text(text.trim().to_owned(), text_start..start));
        }
        text = String::new();
        text_start = place(&reader);
        match event {
            Event::Start(element) => {
                open(body, &element, &mut tokens)?;
                depth += 1;
            }
            Event::Empty(element) => {
                open(body, &element, &mut tokens)?;
                tokens.push(Token::Close);
            }
            Event::End(_) => {
                tokens.push(Token::Close);
                depth -= 1;
            }
            Event::Eof => return (depth == 0).then_some(tokens),
            _ => {}
        }
        if depth > limits::JSON_DEPTH {
            return None;
        }
    }
}

fn piece_of_text(event: &Event<'_>) -> Option<String> {
    Some(match event {
        Event::Text(text) => String::from_utf8_lossy(text).into_owned(),
        Event::CData(text) => String::from_utf8_lossy(text).into_owned(),
        Event::GeneralRef(reference) => {
            let name = String::from_utf8_lossy(reference);
            let character = reference.resolve_char_ref().ok().flatten().map(String::from);
            let named = || resolve_xml_entity(&name).map(str::to_owned);
            character.or_else(named).unwrap_or_else(|| format!("&{name};"))
        }
        _ => return None,
    })
}

fn open(body: &str, element: &BytesStart<'_>, tokens: &mut Vec<Token>) -> Option<()> {
    let name = |bytes: &[u8]| Token::Open(String::from_utf8_lossy(bytes).into_owned());
    tokens.push(name(element.local_name().as_ref()));
    for attribute in element.attributes().with_checks(false) {
        let attribute = attribute.ok()?;
        if attribute.key.as_namespace_binding().is_none() {
            let start = attribute.value.as_ptr().addr().checked_sub(body.as_ptr().addr())?;
            let text = attribute.unescape_value().ok()?.into_owned();
            let value = Token::Text(text, start..start + attribute.value.len());
            tokens.extend([name(attribute.key.local_name().as_ref()), value, Token::Close]);
        }
    }
    Some(())
}

pub fn is_well_formed(body: &str, content_type: Option<&str>) -> bool {
    tokens(body, content_type).is_some()
}

pub fn edit(body: &str, content_type: Option<&str>, edit: &mut Edit<'_>) -> Option<String> {
    let mut path = Vec::new();
    let mut changes = Vec::new();
    for token in tokens(body, content_type)? {
        match token {
            Token::Open(name) => path.push(Step::Name(name)),
            Token::Close => {
                path.pop();
            }
            Token::Text(text, place) => {
                if let Some(new) = edit::scalar(&path, &text, edit) {
                    changes.push((place, escape(new).into_owned().into_bytes()));
                }
            }
        }
    }
    String::from_utf8(edit::spliced(body.as_bytes(), changes)?).ok()
}

/// Reads a body as a document. Children of one name form a list in their order, and the order of
/// different names does not count.
pub fn document(body: &str, content_type: Option<&str>) -> Option<Document> {
    #[derive(Default)]
    struct Element {
        name: String,
        text: String,
        members: BTreeMap<String, Vec<Document>>,
    }
    let mut open = vec![Element::default()];
    for token in tokens(body, content_type)? {
        match token {
            Token::Open(name) => open.push(Element { name, ..Element::default() }),
            Token::Text(text, _) => open.last_mut()?.text.push_str(&text),
            Token::Close => {
                let Element { name, text, mut members } = open.pop()?;
                let value = Document::of_text(&text);
                let whole = if members.is_empty() {
                    value
                } else {
                    if !text.is_empty() {
                        members.insert(TEXT.to_owned(), vec![value]);
                    }
                    Document::of_members(members)
                };
                open.last_mut()?.members.entry(name).or_default().push(whole);
            }
        }
    }
    open.pop().filter(|top| top.text.is_empty()).map(|top| Document::of_members(top.members))
}
