//! The entries of an HTTP archive become the calls that `reprise record` would have stored.

use encoding_rs::{Encoding, UTF_8};
use reprise_model::batch::EventBatch;
use reprise_model::calls::{CALL_TAG, CALLS};
use reprise_model::json::Path;
use reprise_model::names::quote;
use reprise_model::time_text::TimeReader;
use reprise_model::{Error, Event, Result, content, limits};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use url::{Position, Url};

use super::{Form, events};
use crate::read::text_of;

pub const ENTRIES: &str = "log.entries";
/// An archive holds bodies decoded, which these would contradict.
const OUTDATED_HEADERS: [&str; 2] = ["content-encoding", "content-length"];
/// The first release left these out, and stored every other credential.
const FORMERLY_DROPPED: [&str; 5] =
    ["authorization", "proxy-authorization", "cookie", "set-cookie", "x-api-key"];

/// Puts placeholders in the place of credentials. Each method takes the JSON of a call.
pub trait Conceal: Send + Sync {
    /// Takes note of a call's tokens, so that they are found in the others too.
    fn learn(&mut self, call: &str) -> Result<()>;
    fn conceal(&self, call: &str) -> Result<String>;
    /// Makes a hash from which nobody can guess the call's credentials.
    fn digest(&self, call: &str) -> [u8; 32];
}

pub struct Har {
    pub concealer: Box<dyn Conceal>,
    pub entity_type: Option<String>,
    pub times: TimeReader,
}

/// Recognizes an archive by its start alone, as it may be far longer.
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
    /// The call took this many milliseconds.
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
    /// The status is 0 or less if no answer came.
    status: f64,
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

/// An entry is read by today's rules, and again by those of the first release.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Present,
    FirstRelease,
}

impl Entry {
    /// Gives none if the entry is no HTTP call. A browser also lists `data:` URLs, its extensions
    /// and its sockets.
    fn read(record: &[u8]) -> Result<Option<(Self, Url)>> {
        let entry: Self = serde_json::from_str(text_of(record)?)
            .map_err(|error| Error::invalid(error).at("it is no entry of an HTTP archive"))?;
        let url = Url::parse(&entry.request.url)
            .map_err(|error| Error::invalid(error).at(quote(&entry.request.url)))?;
        Ok(matches!(url.scheme(), "http" | "https").then_some((entry, url)))
    }

    fn call(&self, url: &Url, reading: Reading) -> String {
        let Self { time, request, response, .. } = self;
        json!({
            "method": request.method,
            "path": &url[Position::BeforePath..Position::AfterQuery],
            "request": message(&request.headers, request.post_data.as_ref(), request.body_size, reading),
            "http_status": u16::try_from(response.status as i64).ok().filter(|status| *status > 0),
            "response": message(&response.headers, response.content.as_ref(), None, reading),
            "duration_micros": (time.unwrap_or(0.0) * 1000.0) as u64,
        })
        .to_string()
    }
}

impl Har {
    /// An entry that cannot be read is reported when its turn comes.
    pub fn learn(&mut self, record: &[u8]) {
        if let Ok(Some((entry, url))) = Entry::read(record) {
            let _ = self.concealer.learn(&entry.call(&url, Reading::Present));
        }
    }
}

impl Form for Har {
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()> {
        let Some((entry, url)) = Entry::read(record)? else { return Ok(()) };
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let started = super::time(&self.times, "startedDateTime", &entry.started_date_time)?;
        let trace =
            header(&entry.request.headers, "traceparent").and_then(|it| it.split('-').nth(1));
        let push = |batch: &mut EventBatch, call: String, identity: &[u8]| {
            let values = content::of_protobuf(host, identity);
            let mut event = Event::new(self.entity_type.as_deref().unwrap_or(CALLS), host, started)
                .with_type(&entry.request.method)
                .with_json(call);
            event.source_system = host.to_owned();
            event.trace_id = trace.unwrap_or_default().to_owned();
            event.tags.insert(CALL_TAG.to_owned(), "http".to_owned());
            events::push(batch, event, || Ok(values), None, number)
        };
        let first = batch.len();
        let call = entry.call(&url, Reading::Present);
        push(batch, self.concealer.conceal(&call)?, &self.concealer.digest(&call))?;
        let former = entry.call(&url, Reading::FirstRelease);
        batch.add_formers(first, |batch| push(batch, former.clone(), former.as_bytes()));
        Ok(())
    }
}

fn header<'a>(headers: &'a [Pair], name: &str) -> Option<&'a str> {
    headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value.as_deref()
}

/// An archive's text is decoded, and is stored as UTF-8. So a header must not name another charset.
fn as_utf8(content_type: &str, text: &str) -> String {
    let parameters = content_type.split(';').map(|part| match part.split_once('=') {
        Some((name, charset)) if name.trim().eq_ignore_ascii_case("charset") => {
            let encoding = Encoding::for_label(charset.trim().trim_matches('"').as_bytes());
            let is_same = encoding
                .is_some_and(|it| it == UTF_8 || (it.is_ascii_compatible() && text.is_ascii()));
            if is_same { part.to_owned() } else { format!("{name}=utf-8") }
        }
        _ => part.to_owned(),
    });
    parameters.collect::<Vec<_>>().join(";")
}

fn message(
    given: &[Pair],
    content: Option<&Content>,
    size: Option<i64>,
    reading: Reading,
) -> Value {
    let is_kept = |name: &str| {
        !name.starts_with(':')
            && !OUTDATED_HEADERS.contains(&name)
            && (reading == Reading::Present || !FORMERLY_DROPPED.contains(&name))
    };
    let mut headers: Vec<(String, String)> = given
        .iter()
        .map(|header| (header.name.to_ascii_lowercase(), header.value.clone().unwrap_or_default()))
        .filter(|(name, _)| is_kept(name))
        .collect();
    let none = Content::default();
    let content = content.unwrap_or(&none);
    let kind = content.mime_type.as_deref().unwrap_or_default();
    // Browsers write `x-unknown` where there was none.
    if kind.contains('/') && headers.iter().all(|(name, _)| name != "content-type") {
        headers.push(("content-type".to_owned(), kind.to_owned()));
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
        .clone()
        .filter(|text| !text.is_empty())
        .or_else(|| is_form.then(form))
        .unwrap_or_default();
    let is_base64 = content.encoding.as_deref() == Some("base64");
    let mut is_cut_short = false;
    if reading == Reading::Present && !is_base64 && !text.is_empty() {
        for (_, value) in headers.iter_mut().filter(|(name, _)| name == "content-type") {
            *value = as_utf8(value, &text);
        }
        // Browsers keep the parts of an upload, and leave out the bytes of its files.
        let sent = size.max(header(given, "content-length").and_then(|it| it.trim().parse().ok()));
        is_cut_short =
            kind.to_ascii_lowercase().starts_with("multipart/") && sent > Some(text.len() as i64);
    }
    let omitted = |why: &str| json!({"headers": headers, "body": "", "omitted": why});
    if text.is_empty() && (content.size.or(size) > Some(0) || !content.params.is_empty()) {
        omitted("the archive does not have it")
    } else if is_cut_short {
        omitted("the archive has only a part of it")
    } else if text.len() > limits::RECORDED_BODY_BYTES {
        omitted("it is too large")
    } else if is_base64 {
        json!({"headers": headers, "body": {"base64": text}})
    } else {
        json!({"headers": headers, "body": text})
    }
}
