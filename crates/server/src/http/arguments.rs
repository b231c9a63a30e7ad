//! Reads a request's path, query string and body. Axum's own extractors would refuse in plain text,
//! whereas these give errors that become problem details.

use std::str::FromStr;

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use reprise_model::names::{alternatives, quote};
use reprise_model::{Error, Result, proto};
use serde::Deserialize;

pub const MOMENT: [&str; 3] = ["at", "known_at", "timezone"];

pub type InPath<T> = Result<Path<T>, PathRejection>;

pub fn in_path<T>(path: InPath<T>) -> Result<T> {
    path.map(|Path(parts)| parts).map_err(|rejection| Error::invalid(rejection.body_text()))
}

/// Returns the body's media type in lower case, without its parameters.
pub fn media_type(headers: &HeaderMap) -> String {
    let header =
        headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    header.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn text(body: &[u8]) -> Result<&str> {
    let text = std::str::from_utf8(body)
        .map_err(|error| Error::invalid(format!("the body is not UTF-8: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

pub fn json_body<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    serde_json::from_str(text(body)?).map_err(|error| Error::invalid(error).at("the body"))
}

/// A query string. A name that is not known is refused, as a misspelled one would change the answer.
pub struct Arguments(Vec<(String, String)>);

impl Arguments {
    pub fn new(query: Option<String>, known: &[&str]) -> Result<Self> {
        let pairs: Vec<(String, String)> =
            url::form_urlencoded::parse(query.unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        match pairs.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => Err(Error::invalid(format!(
                "there is no parameter {}. {}",
                quote(name),
                alternatives(name, "parameters", known.iter().copied())
            ))),
            None => Ok(Self(pairs)),
        }
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(given, _)| given == name).map(|(_, value)| value.clone()).collect()
    }

    pub fn one<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        match &self.all(name)[..] {
            [] => Ok(None),
            [value] => value.parse().map(Some).map_err(|error| Error::invalid(error).at(name)),
            _ => Err(Error::invalid(format!("{name} is given more than once"))),
        }
    }

    pub fn or_default<T: FromStr<Err: std::fmt::Display> + Default>(
        &self,
        name: &str,
    ) -> Result<T> {
        self.one(name).map(Option::unwrap_or_default)
    }

    pub fn moment(&self) -> Result<proto::Moment> {
        Ok(proto::Moment {
            at: self.or_default("at")?,
            known_at: self.or_default("known_at")?,
            timezone: self.or_default("timezone")?,
        })
    }
}
