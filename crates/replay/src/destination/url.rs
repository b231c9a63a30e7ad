//! A replay's target and a recorder's upstream are both given as a URL. Events and calls add to its
//! path, and this module checks that none of them can lead a request out of it.

use std::str::FromStr;

use axum::http::Uri;
use axum::http::uri::{Authority, Scheme};
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::template::Template;

const APPEND: &str = "/replay.v1.EventStore/Append";

/// Only the path and the query can vary, so no event can lead a request to another host.
#[derive(Clone, Debug)]
pub struct Url {
    scheme: Scheme,
    pub(crate) authority: Authority,
    pub(crate) path: String,
    pub(crate) is_grpc: bool,
    /// This is set if the URL was given without a path.
    pub(crate) is_bare: bool,
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let (scheme, is_grpc) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (Scheme::HTTP, false),
            "https" => (Scheme::HTTPS, false),
            "grpc" => (Scheme::HTTP, true),
            "grpcs" => (Scheme::HTTPS, true),
            _ => {
                return Err(Error::invalid(
                    "a URL starts with http://, https://, grpc://, grpcs://, kafka:// or pulsar://",
                ));
            }
        };
        let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if host.contains('@') {
            return Err(Error::invalid("a URL may not hold an account. Send a header instead"));
        }
        let has_port = |authority: &Authority| {
            authority.port().is_some() || authority.as_str() == authority.host()
        };
        let authority =
            host.parse().ok().filter(has_port).ok_or_else(|| {
                Error::invalid(format!("{} is not a host and a port", quote(host)))
            })?;
        let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
        let is_bare = path == "/";
        let path = if is_grpc && is_bare { APPEND.to_owned() } else { path };
        let url = Self { scheme, authority, path, is_grpc, is_bare };
        url.with_path(&Template::of_url(&url.path)?.sample()).map(|_| url)
    }
}

impl Url {
    pub(crate) fn is_secure(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    pub(crate) fn is_event_store(&self) -> bool {
        self.is_grpc && self.path == APPEND
    }

    /// Says whether everything that this URL can lead to lies under `allowed`.
    pub fn is_within(&self, allowed: &Self) -> bool {
        let rest = self.path.strip_prefix(allowed.path.trim_end_matches('/'));
        (&self.scheme, &self.authority, self.is_grpc)
            == (&allowed.scheme, &allowed.authority, allowed.is_grpc)
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
    }

    fn check_path(&self, path: &str) -> Result<()> {
        if !self.is_bare && path.contains(['.', '%']) {
            let decoded =
                percent_encoding::percent_decode_str(path.split('?').next().unwrap_or(path))
                    .decode_utf8_lossy();
            if decoded.split(['/', '\\', ';']).any(|segment| segment == ".." || segment == ".") {
                return Err(wrong_path(path, "would lead out of the URL that was given"));
            }
        }
        Ok(())
    }

    pub(crate) fn with_path(&self, path: &str) -> Result<Uri> {
        self.check_path(path)?;
        let uri = Uri::builder()
            .scheme(self.scheme.clone())
            .authority(self.authority.clone())
            .path_and_query(path)
            .build();
        uri.ok()
            .filter(|_| path.starts_with('/') && !path.contains('#'))
            .ok_or_else(|| wrong_path(path, "is not valid in a URL"))
    }

    /// Puts a call's own path and query under this URL's.
    pub(crate) fn under(&self, own: &str) -> Result<Uri> {
        self.with_path(&self.path_under(own)?)
    }

    /// Returns the path and query of [`Self::under`], with each of the call's bytes unchanged.
    pub(crate) fn path_under(&self, own: &str) -> Result<String> {
        if !own.starts_with('/') || self.path.contains('{') {
            return Err(Error::invalid(format!(
                "a recorded call needs a path that starts with /, and a URL without placeholders. It has {}",
                quote(own)
            )));
        }
        let path = match self.path.split_once('?') {
            None if self.is_bare => own.to_owned(),
            Some((base, query)) => format!(
                "{}{own}{}{query}",
                base.trim_end_matches('/'),
                if own.contains('?') { '&' } else { '?' }
            ),
            None => format!("{}{own}", self.path.trim_end_matches('/')),
        };
        self.check_path(&path).map(|()| path)
    }
}

fn wrong_path(path: &str, why: &str) -> Error {
    Error::invalid(format!("the path {} {why}", quote(path)))
}
