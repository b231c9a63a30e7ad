//! A target issues new tokens during a run. Each stands in for a placeholder of the recording, and
//! this map goes both ways: to send a token, and to hide it in what the run stores.

use std::collections::HashMap;

use super::names::TOKEN_BYTES;
use crate::message::Substitutes;
use crate::message::edit::escaped;

#[derive(Default)]
pub struct Issued {
    values: HashMap<String, String>,
    /// Holds every value so far with its placeholder, indexed by the first bytes of its plain and
    /// its escaped spelling.
    by_start: HashMap<[u8; TOKEN_BYTES], Vec<(String, String)>>,
}

impl Issued {
    pub fn get(&self, placeholder: &str) -> Option<&String> {
        self.values.get(placeholder)
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Returns whether the value is new.
    pub fn bind(&mut self, placeholder: &str, value: &str) -> bool {
        if self.values.insert(placeholder.to_owned(), value.to_owned()).as_deref() == Some(value) {
            return false;
        }
        for start in [value, &escaped(value)].iter().filter_map(|it| it.as_bytes().first_chunk()) {
            let alike = self.by_start.entry(*start).or_default();
            if alike.last().is_none_or(|(last, _)| last != value) {
                alike.push((value.to_owned(), placeholder.to_owned()));
            }
        }
        true
    }

    /// Puts the placeholders back into a text. A value that is too short for a token stays.
    pub fn hidden(&self, text: &str) -> Option<String> {
        let starts = text.as_bytes().array_windows::<TOKEN_BYTES>();
        let candidates = starts.filter_map(|start| self.by_start.get(start)).flatten();
        let is_in = |value: &str| text.contains(value) || text.contains(&*escaped(value));
        let found = candidates.filter(|(value, _)| is_in(value));
        let found: HashMap<&str, &str> = found.map(|(value, it)| (&**value, &**it)).collect();
        Substitutes::new(found.into_iter()).in_text(text)
    }
}
