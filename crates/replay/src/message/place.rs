//! A place says where one value of a call is, such as its entity's id or its trace id. Flags spell
//! it as `header:X-Order`, `path:/orders/{id}` or `body:order.id`.

use std::str::FromStr;

use percent_encoding::percent_decode_str;
use reprise_model::{Error, Result};

use super::{Call, Message, Pattern, Step, edit};

#[derive(Clone, Debug)]
pub enum Place {
    Header(String),
    /// Holds the segments of a path such as `/orders/{id}`. A longer path matches too.
    Path(Vec<String>),
    Query(Pattern),
    Body(Pattern),
    Answer(Pattern),
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || {
            Error::invalid(
                "give header:NAME, path:/orders/{id}, query:NAME, body:PATH or answer:PATH",
            )
        };
        let usual_kind = if text.starts_with('$') { "body" } else { "header" };
        let (kind, rest) = text.split_once(':').unwrap_or((usual_kind, text));
        Ok(match kind.to_ascii_lowercase().as_str() {
            "header" if axum::http::HeaderName::try_from(rest).is_ok() => {
                Self::Header(rest.to_owned())
            }
            "path" if rest.starts_with('/') && rest.matches("/{").count() == 1 => {
                Self::Path(rest.trim_end_matches('/').split('/').map(str::to_owned).collect())
            }
            "query" => Self::Query(rest.parse()?),
            "body" => Self::Body(rest.parse()?),
            "answer" => Self::Answer(rest.parse()?),
            _ => return Err(wrong()),
        })
    }
}

impl Place {
    pub fn find(&self, call: &Call) -> Option<String> {
        let (path, query) = call.path.split_once('?').unwrap_or((&call.path, ""));
        let found = match self {
            Self::Header(name) => call.request.header(name).map(str::to_owned),
            Self::Query(pattern) => first(pattern, |edit| edit::form(query, edit)),
            Self::Body(pattern) => call.request.find(pattern),
            Self::Answer(pattern) => call.response.find(pattern),
            Self::Path(wanted) => {
                let mut segments = path.split('/');
                let mut found = None;
                for wanted in wanted {
                    match percent_decode_str(segments.next()?).decode_utf8_lossy() {
                        segment if wanted.starts_with('{') => found = Some(segment.into_owned()),
                        segment if segment == *wanted || wanted == "*" => {}
                        _ => return None,
                    }
                }
                found
            }
        };
        found.filter(|value| !value.is_empty())
    }
}

impl Message {
    /// Returns the first value in the body that the pattern matches.
    pub fn find(&self, pattern: &Pattern) -> Option<String> {
        first(pattern, |edit| self.edited_body(edit))
    }
}

impl Pattern {
    pub fn find_in_json(&self, text: &str) -> Option<String> {
        first(self, |edit| edit::json(text, edit))
    }
}

fn first<T>(
    pattern: &Pattern,
    walk: impl FnOnce(&mut edit::Edit<'_>) -> Option<T>,
) -> Option<String> {
    let mut found = None;
    walk(&mut |path: &[Step], value: &str| {
        if found.is_none() && pattern.matches(path) {
            found = Some(value.to_owned());
        }
        None
    });
    found
}
