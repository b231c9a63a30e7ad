//! Delivers one event over HTTP, gRPC or a WebSocket, with its retries.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use reprise_model::backoff::Backoff;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::connections::{Connections, Failure};
use super::item::{Item, Load};
use super::request::{Prepared, Requests};
use crate::message::websocket::{self, Playback};
use crate::message::{Content, Message, Protocol, edit};
use crate::mock::Mocks;
use crate::placeholder;
use crate::rewrite::{Ids, KindContext, TypedId};
use crate::runs::{Journal, Outcome, Row};
use crate::spec::Spec;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// A target that has never been reached gets only this many tries, since its address is most likely
/// wrong.
const FIRST_CONNECTS: u32 = 3;
/// These gRPC statuses are retried: unknown, deadline exceeded, resource exhausted, aborted,
/// internal and unavailable.
const GRPC_RETRIED: [u16; 6] = [2, 4, 8, 10, 13, 14];
/// These headers of an answer are always read. The others are read only where they may hold an id
/// or a token.
const KEPT_HEADERS: [&str; 4] = ["content-type", "content-encoding", "location", "retry-after"];
/// A WebSocket that is open for longer than this may be waiting for what later events cause, so it
/// no longer counts against the concurrency.
const SHORT_SOCKET: Duration = Duration::from_millis(100);

pub struct Network {
    connections: Connections,
    requests: Arc<Requests>,
    attempts: u32,
    timeout: Duration,
    pub ids: Arc<Ids>,
    mocks: Option<Arc<Mocks>>,
    journal: Arc<Journal>,
    was_reached: Cell<bool>,
    lasting_sockets: Cell<usize>,
}

type Attempt = Result<(u16, Message), Failure>;

impl Network {
    pub fn new(
        spec: &Spec,
        requests: Arc<Requests>,
        ids: Arc<Ids>,
        mocks: Option<Arc<Mocks>>,
        journal: Arc<Journal>,
    ) -> Result<Self> {
        Ok(Self {
            connections: Connections::new(&requests.url)?,
            requests,
            attempts: spec.attempts.map_or(10, u32::from),
            timeout: spec.timeout.as_deref().map_or(Duration::from_secs(30), |timeout| **timeout),
            ids,
            mocks,
            journal,
            was_reached: Cell::new(false),
            lasting_sockets: Cell::new(0),
        })
    }

    pub fn lasting_sockets(&self) -> usize {
        self.lasting_sockets.get()
    }

    /// Delivers an item and returns its row. An error ends the run, and means that the target is
    /// out of reach or the run cannot be written.
    pub async fn deliver(&self, item: Item) -> Result<Row> {
        let Item { subject, load, delay, planned_time, tokens, .. } = item;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let prepared = match load {
            Load::Skipped => return Err(Error::bug("an event that is skipped was sent")),
            Load::Request(prepared) => prepared.map(|prepared| (prepared, Vec::new())),
            Load::Event(parsed) => parsed.and_then(|parsed| {
                let wanted = self.ids.to_capture(&parsed);
                Ok((self.requests.prepare(*parsed, &self.ids, subject.sequence)?, wanted))
            }),
        };
        let (mut prepared, wanted) = match prepared {
            Ok(parts) => parts,
            Err(error) => {
                return Ok(Row {
                    error: Some(error.to_string()),
                    ..subject.into_row(Outcome::Failed)
                });
            }
        };
        let request = prepared.shown.take();
        let recorded = prepared.recorded.take();
        let cause = self.mocks.as_ref().map(|mocks| (mocks, subject.clone()));
        let mut row =
            Row { planned_time, request, recorded, ..subject.into_row(Outcome::Delivered) };
        let (answer, mut error) = loop {
            if let Some((mocks, subject)) = &cause {
                mocks.expect(prepared.trace, subject);
            }
            let started = Instant::now();
            let attempt = self.attempt(&prepared).await;
            row.send_time.get_or_insert(self.journal.micros(started));
            row.attempts += 1;
            row.latency_ms = Some(started.elapsed().as_micros() as f64 / 1e3);
            match self.judge(attempt, prepared.is_grpc, &mut row)? {
                NextStep::Final(answer, error) => break (answer, error),
                NextStep::Retry(pause) => tokio::time::sleep(pause).await,
            }
        };
        if let Some((recorded, given)) = prepared.issuing.as_ref().zip(answer.as_ref()) {
            for (placeholder, value) in tokens.in_answer(recorded, given) {
                if self.ids.secrets.bind(&placeholder, &value) {
                    self.journal.add_token(&placeholder, &value)?;
                }
            }
        }
        let made: Vec<(TypedId, String)> = (wanted.into_iter())
            .filter_map(|(capture, typed_id)| Some((typed_id, capture.made(answer.as_ref()?)?)))
            .collect();
        error = error.or_else(|| missing_messages(&prepared.turns, answer.as_ref()?));
        let mut content = answer.map(|answer| Content::of_answer(&answer));
        if let Some(content) = &mut content {
            self.ids.secrets.hide_in(content);
        }
        row.answer = content.map(Box::new);
        error = error.or_else(|| self.wrong_redirect(&row, &made));
        self.ids.secrets.hide(&mut error);
        for (typed_id, made) in made.into_iter().filter(|_| error.is_none()) {
            if self.ids.capture(&typed_id, &made) {
                row.captured.push((typed_id.id, made));
                row.captured_kinds.push(typed_id.kind);
            }
        }
        let comparable = row.answer.as_ref().and_then(|it| self.ids.undo(it, &prepared.context));
        row.comparable = comparable.map(Box::new);
        Ok(Row {
            outcome: if error.is_some() { Outcome::Failed } else { Outcome::Delivered },
            error,
            ..row
        })
    }

    /// Says why a redirect is a failure, if it leads to another place than the recorded one, such
    /// as a login page. `made` has the ids that this answer gives in place of recorded ones.
    fn wrong_redirect(&self, row: &Row, made: &[(TypedId, String)]) -> Option<String> {
        if !matches!(row.status, Some(300..400)) {
            return None;
        }
        let path = |answer: &Content| {
            let location = answer.path.as_deref().unwrap_or_default();
            location.split(['?', '#']).next().unwrap_or_default().to_owned()
        };
        let recorded = path(&row.recorded.as_ref()?.answer);
        let given = path(row.answer.as_ref()?);
        let undone = edit::url(&given, &mut |place, segment| {
            let just_made =
                made.iter().find(|(_, made)| made == segment).map(|(it, _)| it.id.clone());
            just_made.or_else(|| self.ids.recorded_id(place, segment, &KindContext::default()))
        });
        let base =
            self.requests.url.path.split('?').next().unwrap_or_default().trim_end_matches('/');
        let is_recorded = |path: &String| {
            let paths = [Some(path.as_str()), path.strip_prefix(base)];
            paths.into_iter().flatten().any(|path| placeholder::may_stand_for(&recorded, path))
        };
        (!undone.iter().chain([&given]).any(is_recorded)).then(|| {
            format!(
                "the target redirected to {}, and the recording to {}",
                quote(&given),
                quote(&recorded)
            )
        })
    }

    fn judge(&self, attempt: Attempt, is_grpc: bool, row: &mut Row) -> Result<NextStep> {
        let is_last = row.attempts >= self.attempts;
        let pause = BACKOFF.after(row.attempts);
        if !matches!(attempt, Err(Failure::Unreachable(_))) {
            self.was_reached.set(true);
        }
        row.status = None;
        Ok(match attempt {
            Err(Failure::Unreachable(cause))
                if is_last || (!self.was_reached.get() && row.attempts >= FIRST_CONNECTS) =>
            {
                return Err(Error::unavailable(format!(
                    "cannot reach {}: {cause}",
                    self.requests.url.authority
                )));
            }
            Err(Failure::Broken(cause)) if is_last => NextStep::Final(None, Some(cause)),
            Err(_) => NextStep::Retry(pause),
            Ok((status, answer)) => {
                row.status = Some(status);
                // A call that was refused or redirected then is right to be so now.
                let is_as_recorded =
                    row.recorded.as_ref().is_some_and(|it| it.status == Some(status));
                let is_success = if is_grpc { status == 0 } else { (200..300).contains(&status) };
                let is_accepted = is_success || is_as_recorded;
                let may_pass =
                    status == 429 || status >= 500 || (is_grpc && GRPC_RETRIED.contains(&status));
                if !is_accepted && may_pass && !is_last {
                    return Ok(NextStep::Retry(
                        self.retry_after(&answer)
                            .map_or(pause, |asked| asked.clamp(pause, LONGEST_RETRY_AFTER)),
                    ));
                }
                let error = (!is_accepted).then(|| refusal(status, &answer));
                NextStep::Final(Some(answer), error)
            }
        })
    }

    fn retry_after(&self, answer: &Message) -> Option<Duration> {
        let text = answer.header("retry-after")?.trim();
        let now = UNIX_EPOCH + Duration::from_micros(self.journal.micros(Instant::now()) as u64);
        text.parse()
            .ok()
            .map(Duration::from_secs)
            .or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(now).ok())
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let done = tokio::time::timeout(self.timeout, work).await;
        done.unwrap_or_else(|_| {
            Err(Failure::Broken(format!("no answer within {:?}", self.timeout)))
        })
    }

    async fn attempt(&self, prepared: &Prepared) -> Attempt {
        let connections = &self.connections;
        let wants_all = prepared.issuing.is_some() || self.ids.has_captures();
        let is_wanted = |name: &str| wants_all || KEPT_HEADERS.contains(&name);
        // The futures of the rarer protocols are large, and would make each delivery's so.
        let (status, answer) = match prepared.protocol {
            None => self.in_time(connections.exchange(&prepared.bytes, is_wanted)).await?,
            Some(Protocol::Http2) => {
                self.in_time(Box::pin(connections.exchange_by_http2(prepared.request()))).await?
            }
            Some(Protocol::WebSocket) => Box::pin(self.converse(prepared)).await?,
        };
        let grpc_status = if prepared.is_grpc { answer.grpc_status() } else { None };
        Ok((grpc_status.unwrap_or(status), answer))
    }

    /// Plays the caller's side of a WebSocket. The answer's body has the messages that the target
    /// sent.
    async fn converse(&self, prepared: &Prepared) -> Attempt {
        let (answer, socket) =
            self.in_time(self.connections.open_socket(prepared.request())).await?;
        let (head, refusal) = answer.into_parts();
        let Some(socket) = socket else {
            return Ok((
                head.status.as_u16(),
                Message::new(&head.headers, refusal.unwrap_or_default()),
            ));
        };
        let mut talk = pin!(async {
            let mut playback = Playback { socket, timeout: self.timeout };
            let mut heard = Vec::new();
            let hear = |element: String| {
                heard.push(element);
                true
            };
            playback.take_turns((&prepared.turns, websocket::CALLER), &prepared.bytes, hear).await;
            heard.extend(playback.close().await);
            heard
        });
        let heard = match tokio::time::timeout(SHORT_SOCKET, &mut talk).await {
            Ok(heard) => heard,
            Err(_) => {
                self.lasting_sockets.update(|count| count + 1);
                let heard = talk.await;
                self.lasting_sockets.update(|count| count - 1);
                heard
            }
        };
        Ok((head.status.as_u16(), Message::new(&head.headers, websocket::body(&heard))))
    }
}

fn missing_messages(turns: &str, answer: &Message) -> Option<String> {
    let recorded = Some(turns.matches(websocket::UPSTREAM).count()).filter(|count| *count > 0)?;
    let heard = websocket::elements(&answer.body.0).len();
    (heard < recorded)
        .then(|| format!("the target sent {heard} of the {recorded} recorded messages"))
}

enum NextStep {
    /// Holds the last answer, if there was one, and why the delivery has failed, if it has.
    Final(Option<Message>, Option<String>),
    Retry(Duration),
}

fn refusal(status: u16, answer: &Message) -> String {
    let text = answer.header("grpc-message").map_or_else(
        || answer.text(),
        |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned(),
    );
    let start: String =
        text.split_whitespace().flat_map(|word| word.chars().chain([' '])).take(200).collect();
    format!("the target answered with status {status} {start}").trim_end().to_owned()
}
