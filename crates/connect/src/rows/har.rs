//! The entries of an HTTP archive, as the calls that `reprise record` would have stored.

use reprise_model::batch::EventBatch;
use reprise_model::calls::{CALL_TAG, CALLS, SECRET_HEADERS};
use reprise_model::json::Path;
use reprise_model::names::quote;
use reprise_model::time_text::TimeReader;
use reprise_model::{Error, Event, Result, content, limits};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use url::{Position, Url};

use super::{Form, events};
use crate::parser::text_of;

pub const ENTRIES: &str = "log.entries";
/// An archive holds bodies decoded, which these would contradict.
const OUTDATED_HEADERS: [&str; 2] = ["content-encoding", "content-length"];

pub struct Har {
    pub entity_type: Option<String>,
    pub times: TimeReader,
}

/// Goes by the start alone, as the archive may be far longer.
pub fn is_one(start: &[u8]) -> bool {
    let head: Vec<u8> =
        start.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(8).collect();
    let is_among = |word: &&str| memchr::memmem::find(start, word.as_bytes()).is_some();
    let has_entries =
        |text| Path::parse(ENTRIES).is_some_and(|path| path.find(text).ok() != Some(None));
    head == br#"{"log":{"#
        && ["\"entries\"", "\"startedDateTime\""].iter().all(is_among)
        && has_entries(&String::from_utf8_lossy(start))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    started_date_time: String,
    /// In milliseconds.
    time: Option<f64>,
    request: Request,
    response: Response,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    method: String,
    url: String,
    #[serde(default)]
    headers: Vec<Pair>,
    body_size: Option<i64>,
    post_data: Option<Content>,
}

#[derive(Deserialize)]
struct Response {
    /// 0 or less if no answer came.
    status: i64,
    #[serde(default)]
    headers: Vec<Pair>,
    content: Option<Content>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    #[serde(default, deserialize_with = "any_text")]
    value: Option<String>,
}

/// The specification asks for a string, but some writers give a number or a parsed object.
fn any_text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(match Value::deserialize(from)? {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Content {
    size: Option<i64>,
    mime_type: Option<String>,
    text: Option<String>,
    encoding: Option<String>,
    params: Vec<Pair>,
}

impl Form for Har {
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()> {
        let Entry { started_date_time, time, request, response } =
            serde_json::from_str(text_of(record)?)
                .map_err(|error| Error::invalid(error).at("it is no entry of an HTTP archive"))?;
        let url = Url::parse(&request.url)
            .map_err(|error| Error::invalid(error).at(quote(&request.url)))?;
        // A browser also lists what it took from `data:` and its extensions, and its sockets.
        if !matches!(url.scheme(), "http" | "https") {
            return Ok(());
        }
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let started = super::time(&self.times, "startedDateTime", &started_date_time)?;
        let trace =
            request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("traceparent"));
        let trace =
            trace.and_then(|header| header.value.as_ref()?.split('-').nth(1)).unwrap_or_default();
        let call = json!({
            "method": request.method,
            "path": &url[Position::BeforePath..Position::AfterQuery],
            "request": message(&request.headers, request.post_data, request.body_size),
            "http_status": u16::try_from(response.status).ok().filter(|status| *status > 0),
            "response": message(&response.headers, response.content, None),
            "duration_micros": (time.unwrap_or(0.0) * 1000.0) as u64,
        })
        .to_string();
        let values = content::of_protobuf(host, call.as_bytes());
        let mut event = Event::new(self.entity_type.as_deref().unwrap_or(CALLS), host, started)
            .with_type(request.method)
            .with_json(call);
        (event.source_system, event.trace_id) = (host.to_owned(), trace.to_owned());
        event.tags.insert(CALL_TAG.to_owned(), "http".to_owned());
        events::push(batch, event, || Ok(values), None, number)
    }
}

fn message(headers: &[Pair], content: Option<Content>, size: Option<i64>) -> Value {
    let is_kept = |name: &str| {
        !name.starts_with(':')
            && !SECRET_HEADERS.contains(&name)
            && !OUTDATED_HEADERS.contains(&name)
    };
    let mut headers: Vec<(String, &str)> = headers
        .iter()
        .map(|header| {
            (header.name.to_ascii_lowercase(), header.value.as_deref().unwrap_or_default())
        })
        .filter(|(name, _)| is_kept(name))
        .collect();
    let content = content.unwrap_or_default();
    let kind = content.mime_type.as_deref().unwrap_or_default();
    // Browsers write `x-unknown` where there was none.
    if kind.contains('/') && headers.iter().all(|(name, _)| name != "content-type") {
        headers.push(("content-type".to_owned(), kind));
    }
    let is_form = kind.contains("x-www-form-urlencoded");
    let form = || {
        let pairs = content
            .params
            .iter()
            .map(|pair| (&pair.name, pair.value.as_deref().unwrap_or_default()));
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    };
    let text = content
        .text
        .filter(|text| !text.is_empty())
        .or_else(|| is_form.then(form))
        .unwrap_or_default();
    let omitted = |why: &str| json!({"headers": headers, "body": "", "omitted": why});
    if text.is_empty() && (content.size.or(size) > Some(0) || !content.params.is_empty()) {
        omitted("the archive does not have it")
    } else if text.len() > limits::RECORDED_BODY_BYTES {
        omitted("it is too large")
    } else if content.encoding.as_deref() == Some("base64") {
        json!({"headers": headers, "body": {"base64": text}})
    } else {
        json!({"headers": headers, "body": text})
    }
}
