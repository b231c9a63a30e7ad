//! Replaces given values wherever they stand as whole words, also in text that has no structure.

use aho_corasick::{AhoCorasick, MatchKind};
use reprise_model::json;

use super::edit::escaped;
use super::{Call, Message, Step};

pub struct Substitutes {
    finder: Option<AhoCorasick>,
    replacements: Vec<String>,
}

impl Substitutes {
    /// Takes each value with its replacement. It also finds the value escaped for a URL or for JSON.
    pub fn new<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut patterns = Vec::new();
        let mut replacements = Vec::new();
        for (old, new) in pairs {
            let spellings = |text: &str| {
                let quoted = json::string(text);
                let in_json = quoted[1..quoted.len() - 1].to_owned();
                let in_form = form_urlencoded::byte_serialize(text.as_bytes()).collect();
                [text.to_owned(), escaped(text).into_owned(), in_form, in_json]
            };
            for (index, (spelled, new)) in
                spellings(old).into_iter().zip(spellings(new)).enumerate()
            {
                if index == 0 || spelled != old {
                    patterns.push(spelled);
                    replacements.push(new);
                }
            }
        }
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest);
        // The usual automaton takes longer to build than one event takes to search.
        builder.kind(Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA));
        let finder = if patterns.is_empty() { None } else { builder.build(patterns).ok() };
        Self { finder, replacements }
    }

    pub fn is_empty(&self) -> bool {
        self.finder.is_none()
    }

    /// Replaces the values in some bytes. Returns `None` if they have none of them.
    pub fn in_bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut edited = Vec::new();
        let mut copied = 0;
        for found in self.finder.as_ref()?.find_iter(bytes) {
            let (before, rest) = bytes.split_at(found.start());
            let (value, after) = rest.split_at(found.len());
            let joins = |one: Option<&u8>, other: Option<&u8>| {
                one.zip(other)
                    .is_some_and(|(a, b)| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric())
            };
            // A letter that ends an escape, as in `%20` or `\n`, belongs to no word.
            let ends_escape = matches!(before, [.., b'%', _, _] | [.., b'\\', _]);
            if (joins(before.last(), value.first()) && !ends_escape)
                || joins(value.last(), after.first())
            {
                continue;
            }
            edited.extend_from_slice(&bytes[copied..found.start()]);
            edited.extend_from_slice(self.replacements[found.pattern()].as_bytes());
            copied = found.end();
        }
        (copied > 0).then(|| [&edited, &bytes[copied..]].concat())
    }

    pub fn in_text(&self, text: &str) -> Option<String> {
        String::from_utf8(self.in_bytes(text.as_bytes())?).ok()
    }

    /// Replaces the values throughout a call, except in the headers for which `is_kept` holds.
    pub fn in_call(&self, call: &mut Call, is_kept: impl Fn(&str) -> bool) {
        if self.is_empty() {
            return;
        }
        call.edit(&mut |path, value| match path {
            [Step::Header(name)] if is_kept(name) => None,
            _ => self.in_text(value),
        });
        self.in_unstructured(&mut call.request);
        self.in_unstructured(&mut call.response);
    }

    pub fn in_unstructured(&self, message: &mut Message) {
        let edited = message.unstructured().and_then(|bytes| self.in_bytes(&bytes));
        if let Some(bytes) = edited {
            message.set_decoded(bytes);
        }
    }
}
