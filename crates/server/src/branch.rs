//! The branch that a request is for.

use axum::extract::Request;
use percent_encoding::percent_decode;
use reprise_model::{Error, Result};

const HEADER: &str = "reprise-branch";
const PARAMETER: &str = "branch";
/// These speak of the whole store, or of files that only the main line has.
const WITHOUT_BRANCHES: [&str; 2] = ["/iceberg/", "/metrics"];

/// Reads the header or the parameter, and takes the parameter out of the URL.
pub fn take_name(request: &mut Request) -> Result<Option<String>> {
    let decoded = |bytes: &[u8]| percent_decode(bytes).decode_utf8_lossy().into_owned();
    let headers = request.headers().get_all(HEADER).iter();
    let mut names: Vec<String> = headers.map(|value| decoded(value.as_bytes())).collect();
    let (uri, from_headers, mut others) = (request.uri().clone(), names.len(), Vec::new());
    for pair in uri.query().into_iter().flat_map(|query| query.split('&')) {
        match url::form_urlencoded::parse(pair.as_bytes()).next() {
            Some((name, value)) if name == PARAMETER => names.push(value.into_owned()),
            _ => others.push(pair),
        }
    }
    if names.len() > from_headers {
        let rest = format!("{}?{}", uri.path(), others.join("&"));
        *request.uri_mut() = rest.trim_end_matches('?').parse().map_err(Error::invalid)?;
    }
    if names.len() > 1 {
        return Err(Error::invalid("the branch is given more than once"));
    } else if !names.is_empty() && WITHOUT_BRANCHES.iter().any(|it| uri.path().starts_with(it)) {
        return Err(Error::invalid(format!("{} takes no branch", uri.path())));
    }
    Ok(names.pop())
}
