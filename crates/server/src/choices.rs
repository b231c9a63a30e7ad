//! Reads the two choices that any request may make, by a header or by a parameter: its branch, and
//! whether it takes a stale answer.

use axum::extract::Request;
use percent_encoding::percent_decode;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

/// These routes speak of the whole store, or of files that only the main line has.
const WITHOUT_BRANCHES: [&str; 2] = ["/iceberg/", "/metrics"];

pub fn take_branch(request: &mut Request) -> Result<Option<String>> {
    let name = take(request, "branch")?;
    let path = request.uri().path();
    if name.is_some() && WITHOUT_BRANCHES.iter().any(|start| path.starts_with(start)) {
        return Err(Error::invalid(format!("{path} takes no branch")));
    }
    Ok(name)
}

/// Whether the answer may lack the newest commits.
pub fn take_staleness(request: &mut Request) -> Result<bool> {
    is_stale(take(request, "read")?.as_deref())
}

pub fn is_stale(read: Option<&str>) -> Result<bool> {
    match read.unwrap_or("current") {
        read if read.eq_ignore_ascii_case("current") => Ok(false),
        read if read.eq_ignore_ascii_case("stale") => Ok(true),
        other => {
            Err(Error::invalid(format!("a read is current or stale, and not {}", quote(other))))
        }
    }
}

/// Reads the header `reprise-NAME` or the parameter, and takes the parameter out of the URL.
fn take(request: &mut Request, name: &str) -> Result<Option<String>> {
    let decoded = |bytes: &[u8]| percent_decode(bytes).decode_utf8_lossy().into_owned();
    let headers = request.headers().get_all(format!("reprise-{name}")).iter();
    let mut values: Vec<String> = headers.map(|value| decoded(value.as_bytes())).collect();
    let uri = request.uri().clone();
    let from_headers = values.len();
    let mut others = Vec::new();
    for pair in uri.query().into_iter().flat_map(|query| query.split('&')) {
        match url::form_urlencoded::parse(pair.as_bytes()).next() {
            Some((given, value)) if given == name => values.push(value.into_owned()),
            _ => others.push(pair),
        }
    }
    if values.len() > from_headers {
        let rest = format!("{}?{}", uri.path(), others.join("&"));
        *request.uri_mut() = rest.trim_end_matches('?').parse().map_err(Error::invalid)?;
    }
    if values.len() > 1 {
        return Err(Error::invalid(format!("the {name} is given more than once")));
    }
    Ok(values.pop())
}
