//! This module reads JSON that is not one object to a line: an array of objects, or objects spread
//! over lines.

use std::io::Read;

use reprise_model::{Error, Result};
use serde::de::IgnoredAny;

use super::{Input, LATER_BYTES, Record, unreadable};

/// Says whether text starts as JSON does. `null` is a tombstone of change capture.
pub fn is_json(start: &[u8]) -> bool {
    let first_after = |rest: &[u8]| rest.trim_ascii_start().first().copied();
    // JSON has no comments and no fences, but taken for CSV it would get a puzzling message.
    let is_remark = |line: &&[u8]| matches!(line, [b'#', ..] | [b'/', b'/', ..] | [b'`', b'`', ..]);
    let remarks = start.split_inclusive(|byte| *byte == b'\n').take_while(is_remark);
    match start[remarks.map(<[u8]>::len).sum()..].trim_ascii_start() {
        [b'[', rest @ ..] => matches!(first_after(rest), Some(b'{' | b']')),
        [b'n', b'u', b'l', b'l', rest @ ..] => matches!(first_after(rest), Some(b'{' | b'n')),
        text => text.starts_with(b"{"),
    }
}

/// Says whether JSON has one object on each line, even if the first of them is broken.
pub fn is_lines(start: &[u8], is_whole: bool) -> bool {
    let is_valid = |line: &[u8]| serde_json::from_slice::<IgnoredAny>(line).is_ok();
    let mut lines = start
        .split(|byte| matches!(byte, b'\n' | b'\r'))
        .filter(|line| !line.trim_ascii().is_empty());
    if start.trim_ascii_start().starts_with(b"[") {
        return false;
    } else if lines.next().is_some_and(is_valid) {
        return true;
    }
    let is_document = match first_value(start) {
        Some(Err(error)) => error.is_eof() && !is_whole,
        _ => true,
    };
    !is_document && lines.next().is_some_and(|line| line.starts_with(b"{") && is_valid(line))
}

/// Returns the length of the value that `text` starts with.
fn first_value(text: &[u8]) -> Option<serde_json::Result<usize>> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    Some(values.next()?.map(|_| values.byte_offset()))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Outside,
    ArrayStart,
    AfterComma,
    AfterElement,
}

/// Gives each value at the top of a file, or each element where that value is an array.
pub struct Documents {
    name: String,
    input: Input,
    buffer: Vec<u8>,
    /// What lies before this offset has been read.
    start: usize,
    at_end: bool,
    line: u64,
    state: State,
    most_bytes: usize,
}

impl Documents {
    pub fn new(name: &str, input: Input, most_bytes: usize) -> Self {
        let name = name.to_owned();
        let buffer = Vec::new();
        let state = State::Outside;
        Self { name, input, buffer, start: 0, at_end: false, line: 1, state, most_bytes }
    }

    fn error(&self, lines_on: usize, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}, line {}: {cause}", self.name, self.line + lines_on as u64))
    }

    /// Reads more. It at least doubles what is unread, so that a long value is scanned only a few
    /// times.
    fn fill(&mut self) -> Result<()> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let bytes =
            self.buffer.len().min(self.most_bytes.saturating_sub(self.buffer.len())) + LATER_BYTES;
        let read = self.input.by_ref().take(bytes as u64).read_to_end(&mut self.buffer);
        let read = read.map_err(|error| self.error(0, unreadable(error)))?;
        self.at_end = read < bytes;
        Ok(())
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            let Some(&byte) = self.buffer.get(self.start) else {
                match self.state {
                    _ if !self.at_end => self.fill()?,
                    State::Outside => return Ok(None),
                    _ => return Err(self.error(0, "the file ends inside its array")),
                }
                continue;
            };
            self.state = match (self.state, byte) {
                (state, _) if byte.is_ascii_whitespace() => state,
                (State::Outside, b'[') => State::ArrayStart,
                (State::AfterElement, b',') => State::AfterComma,
                (State::ArrayStart | State::AfterElement | State::AfterComma, b']') => {
                    State::Outside
                }
                (State::AfterElement, _) => {
                    return Err(self.error(0, "not valid JSON: expected `,` or `]`"));
                }
                (State::Outside, _) => return self.value().map(Some),
                (State::ArrayStart | State::AfterComma, _) => {
                    self.state = State::AfterElement;
                    return self.value().map(Some);
                }
            };
            self.line += u64::from(byte == b'\n');
            self.start += 1;
        }
    }

    fn value(&mut self) -> Result<Record> {
        let length = loop {
            let unread = &self.buffer[self.start..];
            match first_value(unread) {
                Some(Ok(length)) if length < unread.len() || self.at_end => break length,
                Some(Err(error)) if !error.is_eof() || self.at_end => {
                    let message = error.to_string();
                    let cause = message.split(" at line ").next().unwrap_or_default();
                    let lines_on = if error.is_eof() { 0 } else { error.line().saturating_sub(1) };
                    return Err(self.error(lines_on, format!("not valid JSON: {cause}")));
                }
                _ if unread.len() > self.most_bytes => {
                    return Err(self.error(0, format!(
                        "the object is longer than the limit of {} MiB. If its rows are in an array, name that with --unnest",
                        self.most_bytes >> 20
                    )));
                }
                _ => self.fill()?,
            }
        };
        let text = &self.buffer[self.start..self.start + length];
        let line = self.line;
        let breaks = memchr::memchr_iter(b'\n', text).count() as u64;
        let bytes = if breaks > 0 { without_layout(text) } else { text.to_vec() };
        self.start += length;
        self.line = line + breaks;
        Ok(Record::new(bytes, Some(line)))
    }
}

/// Takes the white space out from between the parts of valid JSON.
fn without_layout(text: &[u8]) -> Vec<u8> {
    let mut in_string = false;
    let mut is_escaped = false;
    let mut keeps = |byte: u8| {
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    };
    text.iter().copied().filter(|byte| keeps(*byte)).collect()
}

impl Iterator for Documents {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = self.next_record();
        if record.is_err() {
            // Nothing shows where the next value starts, so the error is the last item.
            self.start = self.buffer.len();
            self.at_end = true;
            self.state = State::Outside;
        }
        record.transpose()
    }
}
