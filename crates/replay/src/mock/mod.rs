//! Stands in for a target's dependencies. It has no way to reach them, so no call is ever forwarded.

mod recordings;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use reprise_model::{Error, Result, limits};

pub use self::recordings::Recordings;
use crate::Spec;
use crate::given::Given;
use crate::message::{Call, Message, Place, server, trace};
use crate::plan::tags;
use crate::recent::Recent;
use crate::rewrite::Ids;
use crate::runs::{Content, Outcome, Recorded, Row, Subject};
use crate::send::{Journal, subject};

/// A caller that gave up in the recording is kept waiting so much longer, to give up again.
const SILENCE: Duration = Duration::from_secs(300);
const BY_ORDER: &str = "some calls or their recordings have no trace id, so recorded order matched them. See --trace-from";

pub struct Mocks {
    state: Mutex<State>,
    trace_from: Option<Given<Place>>,
    ids: Arc<Ids>,
    journal: Arc<Journal>,
}

struct State {
    recordings: Recordings,
    /// The event that was last sent in each trace, and the last of all.
    causes: Recent<u128, Subject>,
    latest: Subject,
    /// When the last event was sent, or the last answer will have been.
    busy_until: Instant,
}

impl Mocks {
    pub fn new(recordings: Recordings, spec: &Spec, ids: Arc<Ids>, journal: Arc<Journal>) -> Self {
        let state = State {
            recordings,
            causes: Recent::default(),
            latest: Subject::default(),
            busy_until: Instant::now(),
        };
        Self { state: Mutex::new(state), trace_from: spec.trace_from.clone(), ids, journal }
    }

    /// The listeners are in the order of the dependencies.
    pub fn serve(self: Arc<Self>, listeners: Vec<TcpListener>) -> Arc<Self> {
        for (dependency, listener) in listeners.into_iter().enumerate() {
            let mocks = self.clone();
            let routes = Router::new()
                .fallback(move |request: Request| mocks.clone().answer(dependency, request));
            tokio::spawn(server::serve(listener, routes, std::future::pending()));
        }
        self
    }

    /// An event is about to be sent, perhaps not for the first time.
    pub fn expect(&self, trace: u128, subject: &Subject) {
        let mut state = self.state.lock();
        state.recordings.give_back(subject.position);
        state.causes.insert(trace, subject.clone());
        state.latest = subject.clone();
    }

    async fn answer(self: Arc<Self>, dependency: usize, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let (started, body) =
            (Instant::now(), axum::body::to_bytes(body, limits::CALL_BYTES).await);
        let mut request = Message::new(&head.headers, body.as_deref().unwrap_or_default().to_vec());
        body.err().into_iter().for_each(|error| request.omit_body(error));
        let call = Call {
            method: head.method.to_string(),
            path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            request,
            ..Call::default()
        };
        let (mut row, found) = self.find(dependency, &call);
        let (delay, response) = found.unwrap_or_else(|error| {
            let message = format!(
                "the call {} {} to {} {error}",
                call.method,
                row.request.as_ref().and_then(|it| it.path.as_deref()).unwrap_or_default(),
                row.dependency.as_deref().unwrap_or_default()
            );
            (row.outcome, row.error) = (Outcome::Unmatched, Some(message.clone()));
            (Duration::ZERO, (StatusCode::NOT_IMPLEMENTED, message).into_response())
        });
        (row.send_time, row.status) = (
            Some(self.journal.micros(started)),
            Some(response.status().as_u16()).filter(|_| delay < SILENCE),
        );
        self.journal.add(&row);
        // If this fails, so will the sender's next.
        let _ = self.journal.flush();
        if !delay.is_zero() {
            tokio::time::sleep(delay.saturating_sub(started.elapsed())).await;
        }
        response
    }

    fn find(&self, dependency: usize, call: &Call) -> (Row, Result<(Duration, Response)>) {
        let trace = trace::of(call, self.trace_from.as_deref()).map(|id| trace::number(&id));
        let mut request = Content::of_request(call);
        request.hide(&self.ids.secrets);
        let comparable = self.ids.undo(&request);
        let mut state = self.state.lock();
        let cause =
            trace.and_then(|trace| state.causes.get(&trace)).unwrap_or(&state.latest).clone();
        let mut row = Row {
            dependency: Some(state.recordings.dependencies[dependency].clone()),
            attempts: 1,
            ..cause.into_row(Outcome::Matched)
        };
        state.busy_until = state.busy_until.max(Instant::now());
        let wanted = comparable.as_ref().unwrap_or(&request);
        let found = match state.recordings.take(dependency, wanted, trace, row.position) {
            Some((index, is_by_trace)) => {
                (!is_by_trace).then(|| self.journal.status().note(BY_ORDER.to_owned()));
                self.response(&mut state, index, &mut row)
                    .map_err(|error| error.at("cannot be answered"))
            }
            None => state.recordings.nearest(dependency, wanted, trace).and_then(|nearest| {
                Err(Error::not_found(format!("matches no recording. {nearest}")))
            }),
        };
        (
            Row { request: Some(Box::new(request)), comparable: comparable.map(Box::new), ..row },
            found,
        )
    }

    fn response(
        &self,
        state: &mut State,
        index: u32,
        row: &mut Row,
    ) -> Result<(Duration, Response)> {
        let mut cargo = state.recordings.read(index)?;
        self.ids.apply(&mut cargo)?;
        let call = cargo.call.unwrap_or_default();
        let delay = Duration::from_micros(call.duration_micros).min(SILENCE);
        let recorded = Recorded::of(cargo.stored.position.0, &call);
        (row.latency_ms, row.answer, row.recorded) = (
            Some(recorded.latency_ms),
            Some(Box::new(recorded.answer.clone())),
            Some(Box::new(recorded)),
        );
        let Some(status) = call.http_status else {
            return Ok((delay + SILENCE, StatusCode::GATEWAY_TIMEOUT.into_response()));
        };
        if let Some(why) = &call.response.omitted {
            return Err(Error::invalid(format!("the recording has no body, as {why}")));
        }
        state.busy_until = state.busy_until.max(Instant::now() + delay);
        let (status, headers) =
            (StatusCode::from_u16(status).map_err(Error::invalid)?, call.response.header_map()?);
        Ok((delay, (status, headers, Body::from(call.response.body.0)).into_response()))
    }

    /// Waits for late calls, and notes the recorded ones that never came.
    pub async fn finish(&self, linger: Duration, last_micros: i64) -> Result<()> {
        let ended = Instant::now();
        while let left =
            linger.saturating_sub({ self.state.lock().busy_until }.max(ended).elapsed())
            && !left.is_zero()
        {
            tokio::time::sleep(left).await;
        }
        let state = self.state.lock();
        for index in state.recordings.never_used() {
            let cargo = state.recordings.read(index)?;
            let event = &cargo.stored.event;
            if !event.trace_id.is_empty() || event.business_time.micros() <= last_micros {
                let cause = state
                    .causes
                    .get(&trace::number(&event.trace_id))
                    .cloned()
                    .unwrap_or_else(|| subject(&cargo.stored));
                let request = cargo.call.as_deref().map(|call| Box::new(Content::of_request(call)));
                self.journal.add(&Row {
                    dependency: event.tags.get(tags::DEPENDENCY).cloned(),
                    request,
                    ..cause.into_row(Outcome::Uncalled)
                });
                self.journal.flush()?;
            }
        }
        Ok(())
    }
}
