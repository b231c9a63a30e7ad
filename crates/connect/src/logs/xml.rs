//! An XML file is read one element at a time, so that memory does not grow with the file.

use std::io::BufReader;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use reprise_model::{Error, Result, limits};

use crate::read::Input;

pub fn is_one(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    ["<?xml", "<!--", "<log>", "<log ", "<html", "<table", "<!doctype"].iter().any(|opening| {
        start.get(..opening.len()).is_some_and(|it| it.eq_ignore_ascii_case(opening.as_bytes()))
    })
}

/// Says whether the text has the start of an element of this name.
pub fn has_element(start: &[u8], name: &str) -> bool {
    let opening = format!("<{name}");
    let ends_name = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b'>' | b'/');
    memchr::memmem::find_iter(start, &opening)
        .any(|at| start.get(at + opening.len()).is_some_and(ends_name))
}

#[derive(Default)]
pub struct Element {
    pub name: String,
    attributes: Vec<(String, String)>,
    pub children: Vec<Element>,
    pub text: String,
}

impl Element {
    /// Returns an attribute's value, which is empty if the element has none of this name.
    pub fn attribute(&self, name: &str) -> &str {
        self.attributes.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    /// Returns the elements of this name that lie two levels down.
    pub fn grandchildren<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Element> {
        self.children.iter().flat_map(|child| &child.children).filter(move |it| it.name == name)
    }
}

/// Gives each element that has `depth` others around it, with all that it holds.
pub struct Elements {
    name: String,
    reader: Reader<BufReader<Input>>,
    depth: usize,
    open: Vec<Element>,
}

impl Elements {
    pub fn new(name: &str, input: Input, depth: usize) -> Self {
        let mut reader = Reader::from_reader(BufReader::new(input));
        reader.config_mut().expand_empty_elements = true;
        Self { name: name.to_owned(), reader, depth, open: Vec::new() }
    }

    fn element(&self, start: &BytesStart<'_>) -> Result<Element> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut element = Element { name: text(start.local_name().as_ref()), ..Element::default() };
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute.map_err(Error::invalid)?;
            let value = attribute.decode_and_unescape_value(self.reader.decoder());
            let value = value.map_err(Error::invalid)?.into_owned();
            element.attributes.push((text(attribute.key.as_ref()), value));
        }
        Ok(element)
    }

    fn next_element(&mut self) -> Result<Option<Element>> {
        let mut buffer = Vec::new();
        let first_byte = self.reader.buffer_position();
        loop {
            if self.reader.buffer_position() - first_byte > limits::DOCUMENT_BYTES as u64 {
                let limit = limits::DOCUMENT_BYTES >> 20;
                return Err(Error::invalid(format!("an element is longer than {limit} MiB")));
            }
            buffer.clear();
            let text = match self.reader.read_event_into(&mut buffer).map_err(Error::invalid)? {
                Event::Start(_) if self.open.len() == limits::JSON_DEPTH => {
                    let limit = limits::JSON_DEPTH;
                    return Err(Error::invalid(format!("it is nested more than {limit} deep")));
                }
                Event::Start(start) => {
                    let element = self.element(&start)?;
                    self.open.push(element);
                    continue;
                }
                Event::End(_) => {
                    let element = self.open.pop();
                    if self.open.len() == self.depth {
                        return Ok(element);
                    }
                    if let (Some(parent), Some(element)) = (self.open.last_mut(), element) {
                        parent.children.push(element);
                    }
                    continue;
                }
                Event::Text(text) => text.xml_content().map_err(Error::invalid)?.into_owned(),
                Event::CData(text) => text.xml_content().map_err(Error::invalid)?.into_owned(),
                Event::GeneralRef(name) => {
                    let written = format!("&{};", name.decode().map_err(Error::invalid)?);
                    quick_xml::escape::unescape(&written).map_err(Error::invalid)?.into_owned()
                }
                Event::Eof if self.open.is_empty() => return Ok(None),
                Event::Eof => return Err(Error::invalid("the file is cut short")),
                _ => continue,
            };
            if let Some(element) = self.open.iter_mut().skip(self.depth).last() {
                element.text += &text;
            }
        }
    }
}

impl Iterator for Elements {
    type Item = Result<Element>;

    fn next(&mut self) -> Option<Self::Item> {
        let element = self.next_element();
        let place = || format!("{}, byte {}", self.name, self.reader.buffer_position());
        element.map_err(|error| error.at("not valid XML").at(place())).transpose()
    }
}
