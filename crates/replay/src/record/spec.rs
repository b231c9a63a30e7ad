//! A `RecordSpec` holds the flags of `reprise record`. They decide which calls are stored, what is
//! left out of them, and which entity each belongs to.

use std::net::SocketAddr;
use std::str::FromStr;

use clap::Args;
use reprise_model::calls::CALLS;
use reprise_model::{BusinessTime, Error, Event, Result, limits};
use xxhash_rust::xxh3::xxh3_64;

use crate::destination::Url;
use crate::message::{Call, Pattern, Place, REDACTED, server, trace};
use crate::tags;

#[derive(Args, Clone, Debug)]
pub struct RecordSpec {
    /// The address to take calls at. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", value_parser = server::address)]
    pub(super) listen: SocketAddr,
    /// The http(s):// or grpc(s):// URL that calls are passed on to
    #[arg(long, value_name = "URL")]
    pub(super) upstream: Url,
    /// The upstream is a dependency of this name. A replay serves these calls, and does not send them
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub(super) dependency: Option<String>,
    /// A call's entity, as in orders=path:/orders/{id}, or from header:NAME, query:NAME, body:PATH or answer:PATH. The first that is found counts [default: its trace]
    #[arg(long, value_name = "TYPE=PLACE")]
    entity: Vec<EntityRule>,
    /// Where a call has its trace id: header:NAME or body:PATH [default: header:traceparent]
    #[arg(long, value_name = "PLACE")]
    pub(super) trace_from: Option<Place>,
    /// Store this field of bodies, forms and queries as [redacted]. May be repeated
    #[arg(long, value_name = "PATH")]
    redact: Vec<Pattern>,
    /// Leave out this header. May be repeated
    #[arg(long, value_name = "NAME")]
    drop_header: Vec<String>,
    /// Store this header as it is, although it looks like a credential. May be repeated
    #[arg(long, value_name = "NAME")]
    keep_header: Vec<String>,
    /// The same for a field of bodies, forms and queries, such as token. May be repeated
    #[arg(long, value_name = "NAME")]
    keep_field: Vec<String>,
    /// Only paths that start with this. May be repeated
    #[arg(long, value_name = "PATH", value_parser = path)]
    include: Vec<String>,
    /// No paths that start with this. May be repeated
    #[arg(long, value_name = "PATH", value_parser = path)]
    exclude: Vec<String>,
    /// The share of traces to store. Recorders with the same share choose the same ones
    #[arg(long, value_name = "SHARE", default_value = "1", value_parser = share)]
    sample: f64,
    /// A larger body passes, and is not stored
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = body_size)]
    pub(super) max_body: usize,
}

#[derive(Clone, Debug)]
struct EntityRule(String, Place);

impl FromStr for EntityRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (entity_type, place) = text.split_once('=').ok_or_else(|| {
            Error::invalid("give the type and a place, as in orders=path:/orders/{id}")
        })?;
        Ok(Self(name(entity_type).map_err(Error::invalid)?, place.parse()?))
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| is_storable(name)).ok_or("give a name")
}

fn is_storable(id: &str) -> bool {
    !id.trim().is_empty() && id.len() <= limits::NAME_BYTES
}

fn path(text: &str) -> Result<String, &'static str> {
    Some(text.trim_end_matches('*'))
        .filter(|path| path.starts_with('/') && !path.contains('*'))
        .map(str::to_owned)
        .ok_or("give the start of a path, as in /health")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| *share > 0.0 && *share <= 1.0)
        .ok_or("give a share above 0 and up to 1")
}

fn body_size(text: &str) -> Result<usize, String> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.0 as usize);
    bytes
        .filter(|bytes| *bytes <= limits::RECORDED_BODY_BYTES)
        .ok_or_else(|| format!("give a size of up to {}MiB", limits::RECORDED_BODY_BYTES >> 20))
}

impl RecordSpec {
    pub(super) fn wants(&self, path: &str) -> bool {
        let is_under = |start: &String| path.starts_with(start);
        (self.include.is_empty() || self.include.iter().any(is_under))
            && !self.exclude.iter().any(is_under)
    }

    /// Says whether the recorder gives a call a trace id. An application that passes the header on
    /// ties its own calls to the one that it serves.
    pub(super) fn adds_trace(&self) -> bool {
        self.dependency.is_none() && self.trace_from.is_none()
    }

    pub(super) fn source(&self) -> String {
        format!("record:{}", self.dependency.as_deref().unwrap_or("inbound"))
    }

    /// Lists the names whose values get no placeholders.
    pub(super) fn kept(&self) -> Vec<String> {
        [&self.keep_header[..], &self.keep_field].concat()
    }

    pub(super) fn trace(&self, call: &Call) -> Option<String> {
        trace::of(call, self.trace_from.as_ref()).filter(|trace| is_storable(trace))
    }

    /// Makes the event for a call, or returns `None` if its trace is not in the sample.
    pub(super) fn event(
        &self,
        call: &Call,
        trace: Option<String>,
        started: BusinessTime,
    ) -> Result<Option<Event>> {
        let id = uuid::Uuid::now_v7().to_string();
        let hash = xxh3_64(&trace::number(trace.as_ref().unwrap_or(&id)).to_le_bytes());
        if hash as f64 > self.sample * u64::MAX as f64 {
            return Ok(None);
        }
        let found = self.entity.iter().find_map(|EntityRule(entity_type, place)| {
            place
                .find(call)
                .filter(|id| is_storable(id) && id != REDACTED)
                .map(|id| (entity_type.as_str(), id))
        });
        let (entity_type, entity_id) = found.unwrap_or_else(|| {
            (
                self.dependency.as_deref().unwrap_or(CALLS),
                trace.clone().unwrap_or_else(|| id.clone()),
            )
        });
        let mut event = Event::new(entity_type, entity_id, started)
            .with_id(id)
            .with_type(call.method.chars().take(64).collect::<String>());
        event.payload = call.payload()?;
        event.trace_id = trace.unwrap_or_default();
        event.source_system = self.source();
        event.tags.insert(tags::CALL.to_owned(), "http".to_owned());
        if let Some(name) = &self.dependency {
            event.tags.insert(tags::DEPENDENCY.to_owned(), name.clone());
        }
        Ok(Some(event))
    }

    /// Follows `--redact` and `--drop-header`.
    pub(super) fn leave_out(&self, call: &mut Call) {
        let is_dropped =
            |name: &str| self.drop_header.iter().any(|it| it.eq_ignore_ascii_case(name));
        for message in [&mut call.request, &mut call.response] {
            message.conceal(self.redact.iter());
            message.headers.retain(|(name, _)| !is_dropped(name));
        }
        if !self.redact.is_empty() {
            call.edit(&mut |path, _| {
                self.redact.iter().any(|pattern| pattern.matches(path)).then(|| REDACTED.to_owned())
            });
        }
    }
}
