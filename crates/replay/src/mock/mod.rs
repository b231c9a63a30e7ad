//! A mock stands in for a dependency of the target, and answers its calls from the recording. It
//! has no way to reach the real dependency, so no call is ever forwarded.

mod recordings;
mod socket;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use reprise_model::{Error, Result, limits};

pub use self::recordings::{Recordings, may_belong_to};
use crate::given::Given;
use crate::message::{Call, Message, Place, Protocol, header_map, server, trace};
use crate::recent::Recent;
use crate::rewrite::{Ids, KindContext};
use crate::runs::{Journal, Outcome, Recorded, Row, Subject};
use crate::tags;

use crate::spec::Spec;

/// No recorded delay is played for longer than this. A caller that gave up in the recording is kept
/// waiting this much longer, so that it gives up again.
const LONGEST_DELAY: Duration = Duration::from_secs(300);
const BY_ORDER: &str = "some calls or their recordings have no trace id, so recorded order matched them. See --trace-from";

pub struct Mocks {
    state: Mutex<State>,
    trace_from: Option<Given<Place>>,
    ids: Arc<Ids>,
    journal: Arc<Journal>,
}

struct State {
    recordings: Recordings,
    /// Holds the event that was last sent in each trace. `latest` is the last of all.
    causes: Recent<u128, Subject>,
    latest: Subject,
    /// This is when the last call came, or when the last answer will have been sent.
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

    /// Starts a server on each listener. They are in the order of the dependencies.
    pub fn serve(self: Arc<Self>, listeners: Vec<TcpListener>) -> Arc<Self> {
        for (dependency, listener) in listeners.into_iter().enumerate() {
            let mocks = self.clone();
            let routes = Router::new()
                .fallback(move |request: Request| mocks.clone().answer(dependency, request));
            tokio::spawn(server::serve(listener, routes, std::future::pending()));
        }
        self
    }

    /// Notes that an event is about to be sent, perhaps not for the first time.
    pub fn expect(&self, trace: u128, subject: &Subject) {
        let mut state = self.state.lock();
        state.recordings.release(subject.position);
        state.causes.insert(trace, subject.clone());
        state.latest = subject.clone();
    }

    async fn answer(self: Arc<Self>, dependency: usize, mut request: Request) -> Response {
        let upgrade = socket::wanted_by(&mut request);
        let (head, body) = request.into_parts();
        let started = Instant::now();
        let body = axum::body::to_bytes(body, limits::CALL_BYTES).await;
        let mut request = Message::new(&head.headers, body.as_deref().unwrap_or_default().to_vec());
        if let Err(error) = body {
            request.omit_body(error);
        }
        let call = Call {
            method: head.method.to_string(),
            path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            request,
            protocol: upgrade.as_ref().map(|_| Protocol::WebSocket),
            ..Call::default()
        };
        let (mut row, found) = self.find(dependency, &call);
        let found = found.and_then(|(delay, recorded)| {
            let mut response = response_of(&recorded)?;
            row.status = recorded.status();
            if let Some(upgrade) = upgrade.filter(|_| row.status == Some(101)) {
                upgrade.accept(&mut response, self.clone(), recorded, row.clone());
            }
            Ok((delay, response))
        });
        let (delay, response) = found.unwrap_or_else(|error| {
            let message = format!(
                "the call {} {} to {} {error}",
                call.method,
                row.request.as_ref().and_then(|it| it.path.as_deref()).unwrap_or_default(),
                row.dependency.as_deref().unwrap_or_default()
            );
            row.outcome = Outcome::Unmatched;
            row.error = Some(message.clone());
            row.status = Some(StatusCode::NOT_IMPLEMENTED.as_u16());
            (Duration::ZERO, (StatusCode::NOT_IMPLEMENTED, message).into_response())
        });
        row.send_time = Some(self.journal.micros(started));
        self.journal.add(&row);
        // If this flush fails, the sender's next one will too, and reports it.
        let _ = self.journal.flush();
        if !delay.is_zero() {
            tokio::time::sleep(delay.saturating_sub(started.elapsed())).await;
        }
        response
    }

    /// Finds the recording of a call. Returns the call's row, and the recording with the time that
    /// its answer took.
    fn find(&self, dependency: usize, call: &Call) -> (Row, Result<(Duration, Call)>) {
        let trace = trace::of(call, self.trace_from.as_deref()).map(|id| trace::number(&id));
        let mut request = recordings::matched_part(call);
        self.ids.secrets.hide_in(&mut request);
        let comparable = self.ids.undo(&request, &KindContext::of_path(&call.path));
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
                if !is_by_trace {
                    self.journal.status().note(BY_ORDER.to_owned());
                }
                self.recorded(&mut state, index, &mut row)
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

    fn recorded(&self, state: &mut State, index: u32, row: &mut Row) -> Result<(Duration, Call)> {
        let mut parsed = state.recordings.read(index)?;
        self.ids.apply(&mut parsed)?;
        let call = parsed.call.unwrap_or_default();
        let delay = Duration::from_micros(call.duration_micros).min(LONGEST_DELAY);
        let recorded = Recorded::of(parsed.stored.position.0, &call);
        row.latency_ms = Some(recorded.latency_ms);
        row.answer = Some(Box::new(recorded.answer.clone()));
        row.recorded = Some(Box::new(recorded));
        if call.http_status.is_none() {
            return Ok((delay + LONGEST_DELAY, *call));
        } else if let Some(why) = &call.response.omitted {
            return Err(Error::invalid(format!("the recording has no body, as {why}")));
        }
        state.busy_until = state.busy_until.max(Instant::now() + delay);
        Ok((delay, *call))
    }

    /// Waits for late calls, and notes the recorded ones that never came.
    pub async fn finish(&self, linger: Duration, last_micros: i64) -> Result<()> {
        let ended = Instant::now();
        loop {
            let busy_until = self.state.lock().busy_until;
            let left = linger.saturating_sub(busy_until.max(ended).elapsed());
            if left.is_zero() {
                break;
            }
            tokio::time::sleep(left).await;
        }
        let state = self.state.lock();
        for index in state.recordings.never_used() {
            let parsed = state.recordings.read(index)?;
            let event = &parsed.stored.event;
            if !event.trace_id.is_empty() || event.business_time.micros() <= last_micros {
                let cause = state
                    .causes
                    .get(&trace::number(&event.trace_id))
                    .cloned()
                    .unwrap_or_else(|| Subject::of(&parsed.stored));
                let request =
                    parsed.call.as_deref().map(|call| Box::new(recordings::matched_part(call)));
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

fn response_of(recorded: &Call) -> Result<Response> {
    let Some(status) = recorded.http_status else {
        return Ok(StatusCode::GATEWAY_TIMEOUT.into_response());
    };
    let status = StatusCode::from_u16(status).map_err(Error::invalid)?;
    let answer = &recorded.response;
    let data =
        Full::from(if status.is_informational() { Vec::new() } else { answer.body.0.clone() });
    let body = match header_map(&answer.trailers)? {
        trailers if trailers.is_empty() => Body::new(data),
        trailers => Body::new(data.with_trailers(std::future::ready(Some(Ok(trailers))))),
    };
    Ok((status, answer.header_map()?, body).into_response())
}
