//! This module builds the request that carries an event. A recorded call is sent with its own
//! method, path and headers, and any other event is posted in the form of `--body`.

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, HOST, TE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reprise_model::names::quote;
use reprise_model::{Error, Result, Zone};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use super::headers;
use crate::destination::{BodyForm, Template, Url};
use crate::message::{Call, Content, Message, Protocol, grpc, trace};
use crate::plan::Head;
use crate::rewrite::{Ids, KindContext, ParsedEvent};
use crate::runs::{Definition, Recorded};
use crate::secrets::tokens;
use crate::spec::Spec;

const KEY: HeaderName = HeaderName::from_static(headers::KEY);
const RUN: HeaderName = HeaderName::from_static(headers::RUN);
const TIME: HeaderName = HeaderName::from_static(headers::TIME);
const TRACE: HeaderName = HeaderName::from_static(trace::HEADER);
const NOT_IN_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub struct Requests {
    pub url: Url,
    host: HeaderValue,
    path: Template,
    /// This is set if the path has no placeholder, so that it is parsed only once.
    fixed_uri: Option<Uri>,
    form: BodyForm,
    zone: Zone,
    /// These headers replace any others of their names.
    headers: HeaderMap,
    has_many_types: bool,
    salt: u64,
}

/// A prepared request can be sent any number of times.
#[derive(Clone)]
pub struct Prepared {
    /// For HTTP/1.1 these bytes are the whole request. For the other protocols they are its body.
    pub bytes: Bytes,
    /// For the other protocols, this holds the method, the URL and the headers.
    head: Option<Box<Request<()>>>,
    pub trace: u128,
    pub protocol: Option<Protocol>,
    pub is_grpc: bool,
    /// For a WebSocket, these are the recorded turns.
    pub turns: String,
    /// This is the recorded answer, if it has placeholders for which the target may issue tokens.
    pub issuing: Option<Box<Message>>,
    /// This tells what a bare id in the answer may mean.
    pub context: KindContext,
    /// This field and the next go into the run's row.
    pub shown: Option<Box<Content>>,
    pub recorded: Option<Box<Recorded>>,
}

fn value(text: &str) -> Result<HeaderValue> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'%');
    let value = if is_plain {
        text.parse()
    } else {
        utf8_percent_encode(text, NOT_IN_A_HEADER).to_string().parse()
    };
    value.map_err(Error::bug)
}

impl Requests {
    pub fn new(
        url: &Url,
        spec: &Spec,
        form: BodyForm,
        definition: &Definition,
        head: &Head,
    ) -> Result<Self> {
        let mut headers: HeaderMap =
            spec.header.iter().map(|header| (header.0.clone(), header.1.clone())).collect();
        headers.entry(RUN).or_insert(value(&definition.name)?);
        let path = Template::of_url(&url.path)?;
        Ok(Self {
            url: url.clone(),
            host: url.authority.as_str().parse().map_err(Error::bug)?,
            fixed_uri: (path.sample() == url.path).then(|| url.with_path(&url.path)).transpose()?,
            path,
            form,
            zone: head.zone.clone(),
            headers,
            has_many_types: head.has_many_types,
            salt: definition.salt,
        })
    }

    pub fn prepare(
        &self,
        mut parsed: ParsedEvent,
        ids: &Ids,
        sequence: u64,
    ) -> Result<Box<Prepared>> {
        let position = parsed.stored.position.0;
        let recorded = parsed.call.as_ref().map(|call| Box::new(Recorded::of(position, call)));
        ids.apply(&mut parsed)?;
        let context =
            if ids.has_captures() { KindContext::of(&parsed) } else { KindContext::default() };
        let ParsedEvent { stored, call } = parsed;
        let mut call = call.filter(|call| self.is_sent_as_recorded(call));
        let is_grpc = call.as_ref().map_or(self.url.is_grpc, |call| call.is_grpc());
        let protocol =
            call.as_ref().map_or(is_grpc.then_some(Protocol::Http2), |call| call.protocol);
        let turns = call.as_mut().map(|call| std::mem::take(&mut call.turns)).unwrap_or_default();
        let answer = call.as_mut().map(|call| std::mem::take(&mut call.response));
        let issuing = answer.filter(tokens::has_any).map(Box::new);
        let event = &stored.event;
        let key = value(&headers::key(event, self.has_many_types))?;
        let time = value(&self.zone.format(event.business_time))?;
        let trace = match event.trace_id.as_str() {
            "" => xxh3_128_with_seed(&position.to_le_bytes(), self.salt),
            given => trace::number(given),
        };
        let mut shown_uri = None;
        let (method, uri, mut headers, body) = match call {
            Some(mut call) => {
                let method = call.method.parse().ok().filter(|method| method != Method::CONNECT);
                let method = method.ok_or_else(|| {
                    Error::invalid(format!(
                        "{} is not a method that can be replayed",
                        quote(&call.method)
                    ))
                })?;
                if let Some(why) = &call.request.omitted {
                    return Err(Error::invalid(format!("its body cannot be sent, as {why}")));
                }
                let recorded_path = call.path.clone();
                ids.secrets.fill(position, &mut call);
                if call.path != recorded_path {
                    shown_uri = Some(self.url.under(&recorded_path)?);
                }
                (
                    method,
                    self.url.under(&call.path)?,
                    call.request.header_map()?,
                    call.request.body.0,
                )
            }
            None => {
                let uri = match &self.fixed_uri {
                    Some(uri) => uri.clone(),
                    None => self.url.with_path(&self.path.fill(&stored, &self.zone)?)?,
                };
                let mut headers = HeaderMap::with_capacity(8);
                let (mut body, mut media_type) = self.form.bytes(stored, &self.zone)?;
                if self.url.is_grpc {
                    body = grpc::framed(&body);
                    media_type = "application/grpc";
                }
                headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
                (Method::POST, uri, headers, body)
            }
        };
        if is_grpc {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        headers.entry(KEY).or_insert(key);
        let span = xxh3_64_with_seed(&sequence.to_le_bytes(), self.salt);
        headers.entry(TRACE).or_insert(value(&trace::parent(trace, span))?);
        headers.insert(TIME, time);
        for name in self.headers.keys() {
            headers.remove(name);
        }
        for (name, value) in &self.headers {
            headers.append(name, value.clone());
        }
        let shown = Some(Box::new(Content {
            method: Some(method.to_string()),
            path: shown_uri.as_ref().unwrap_or(&uri).path_and_query().map(ToString::to_string),
            ..Content::default()
        }));
        if protocol != Some(Protocol::Http2) {
            headers.entry(HOST).or_insert_with(|| self.host.clone());
        }
        let mut head = Request::new(());
        *head.method_mut() = method;
        *head.uri_mut() = uri;
        *head.headers_mut() = headers;
        let (bytes, head) = match protocol {
            None => (as_http1(&head, &body), None),
            Some(_) => (body, Some(Box::new(head))),
        };
        Ok(Box::new(Prepared {
            bytes: bytes.into(),
            head,
            trace,
            protocol,
            is_grpc,
            turns,
            issuing,
            context,
            shown,
            recorded,
        }))
    }

    /// Says whether a recorded call is sent as the request that it was. Otherwise it is sent as any
    /// other event is.
    fn is_sent_as_recorded(&self, call: &Call) -> bool {
        match self.url.is_grpc {
            true => self.url.is_bare && call.is_grpc(),
            false => matches!(self.form, BodyForm::Json),
        }
    }
}

impl Prepared {
    pub fn request(&self) -> Request<Body> {
        self.head.as_deref().cloned().unwrap_or_default().map(|()| Body::from(self.bytes.clone()))
    }
}

/// Spells a request as HTTP/1.1. The types of its parts have already checked that none can break
/// out of its line.
fn as_http1(head: &Request<()>, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(384 + body.len());
    let mut add = |parts: &[&[u8]]| parts.iter().for_each(|part| bytes.extend_from_slice(part));
    let path = head.uri().path_and_query().map_or("/", |path| path.as_str());
    add(&[head.method().as_str().as_bytes(), b" ", path.as_bytes(), b" HTTP/1.1\r\n"]);
    for (name, value) in head.headers() {
        add(&[name.as_ref(), b": ", value.as_bytes(), b"\r\n"]);
    }
    if !body.is_empty() || [Method::POST, Method::PUT, Method::PATCH].contains(head.method()) {
        add(&[b"content-length: ", body.len().to_string().as_bytes(), b"\r\n"]);
    }
    add(&[b"\r\n", body]);
    bytes
}
