//! A recorded call uses some placeholders in its request, and may issue others in its answer, as a
//! login does. This module lists both kinds, and finds the value that a target issues in the place
//! of each.

use std::collections::HashMap;

use regex::Match;

use crate::message::{Call, Message, Step};
use crate::placeholder;

/// Up to this much of the text before a placeholder is looked for in the target's answer.
const LONGEST_LABEL: usize = 80;
const SHORTEST_LABEL: usize = 4;

#[derive(Clone, Default)]
pub struct Tokens {
    /// The request has these placeholders.
    pub used: Vec<String>,
    /// The answer has these placeholders, and the request does not.
    pub issued: Vec<String>,
}

/// Lists the placeholders of a message in order. A compressed body has none, since putting one in
/// leaves the body uncompressed.
fn in_message(message: &Message, path: &str, is_left_out: impl Fn(&str) -> bool) -> Vec<String> {
    let headers = message.headers.iter().chain(&message.trailers).chain(&message.concealed);
    let values = headers.filter(|(name, _)| !is_left_out(name)).map(|(_, value)| value.as_bytes());
    let texts = values.chain([path.as_bytes(), &message.body.0]);
    let mut found: Vec<String> = texts.flat_map(placeholder::all_in).collect();
    found.sort_unstable();
    found.dedup();
    found
}

impl Tokens {
    pub fn of(call: &Call) -> Self {
        Self::without_headers(call, |_| false)
    }

    pub fn without_headers(call: &Call, is_left_out: impl Fn(&str) -> bool) -> Self {
        let used = in_message(&call.request, &call.path, is_left_out);
        let mut issued = in_message(&call.response, "", |_| false);
        issued.retain(|token| used.binary_search(token).is_err());
        Self { used, issued }
    }

    /// Pairs each placeholder that a recorded answer issues with what the target's answer has in
    /// its place. A cookie that the request also had counts, since a target may give it a new
    /// value.
    pub fn in_answer(&self, recorded: &Message, given: &Message) -> Vec<(String, String)> {
        let given: HashMap<String, String> = texts(given).into_iter().collect();
        let mut found = HashMap::new();
        for (place, text) in texts(recorded) {
            for one in placeholder::ANY.find_iter(&text) {
                let token = placeholder::plain(one.as_str()).to_owned();
                if self.issued.contains(&token) || place.starts_with("set-cookie") {
                    let value = given.get(&place).and_then(|given| counterpart(&text, one, given));
                    if let Some(value) = value {
                        found.insert(token, value.to_owned());
                    }
                }
            }
        }
        found.into_iter().collect()
    }
}

/// Says whether an answer has any placeholder for which a target may give a value.
pub fn has_any(answer: &Message) -> bool {
    !in_message(answer, "", |_| false).is_empty()
}

/// Lists each text of an answer after a key for its place. A whole comes before its parts.
fn texts(answer: &Message) -> Vec<(String, String)> {
    let whole = answer.unstructured().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let mut texts = Vec::from_iter(whole.map(|text| (String::new(), text)));
    let mut counts: HashMap<String, usize> = HashMap::new();
    answer.clone().edit(&mut |path, text| {
        let (place, text) = match path {
            [Step::Header(name)] if name.eq_ignore_ascii_case("set-cookie") => {
                let (name, value) = text.split(';').next()?.split_once('=')?;
                (format!("set-cookie {}", name.trim()), value.trim())
            }
            [Step::Header(name)] => (format!("header {}", name.to_lowercase()), text),
            _ => {
                // The elements of XML, and the fields of gRPC, are repeated without an index.
                let count = counts.entry(format!("{path:?}")).or_default();
                *count += 1;
                (format!("{path:?} {count}"), text)
            }
        };
        texts.push((place, text.to_owned()));
        None
    });
    texts
}

/// Finds the text in `given` that has the same neighbours as a placeholder has in `recorded`.
fn counterpart<'a>(recorded: &str, token: Match<'_>, given: &'a str) -> Option<&'a str> {
    let before = &recorded[..token.start()];
    let before = &before[before.ceil_char_boundary(before.len().saturating_sub(LONGEST_LABEL))..];
    let label = placeholder::ANY.split(before).last().unwrap_or_default();
    let mut endings =
        (0..=label.len().saturating_sub(SHORTEST_LABEL)).filter_map(|at| label.get(at..));
    let rest = endings.find_map(|ending| Some(given.split_once(ending)?.1))?;
    let end = recorded[token.end()..].chars().next().and_then(|next| rest.find(next));
    Some(&rest[..end.unwrap_or(rest.len())]).filter(|value| !value.is_empty())
}
