//! Delivers one event over HTTP or gRPC, with its retries.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use axum::http::HeaderMap;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::connections::{Connections, Failure};
use super::feed::{Item, Load};
use super::journal::Journal;
use super::request::{Prepared, Requests};
use crate::Spec;
use crate::given::Given;
use crate::message::{Body, Message, edit, header_text};
use crate::mock::Mocks;
use crate::rewrite::{Capture, Cargo, Ids};
use crate::runs::{Content, Outcome, Row};
use crate::secrets::placeholder;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// For a target that has never been reached, which is most likely a wrong address.
const FIRST_CONNECTS: u32 = 3;
/// Unknown, deadline exceeded, resource exhausted, aborted, internal, unavailable.
const GRPC_RETRIED: [u16; 6] = [2, 4, 8, 10, 13, 14];
const KEPT_HEADERS: [&str; 5] =
    ["content-type", "content-encoding", "location", "retry-after", "grpc-message"];

pub struct Network {
    connections: Connections,
    requests: Arc<Requests>,
    attempts: u32,
    timeout: Duration,
    captures: Vec<Given<Capture>>,
    pub ids: Arc<Ids>,
    mocks: Option<Arc<Mocks>>,
    journal: Arc<Journal>,
    was_reached: Cell<bool>,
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
            captures: spec.capture.clone(),
            ids,
            mocks,
            journal,
            was_reached: Cell::new(false),
        })
    }

    /// The recorded ids that the answer to this event may replace.
    pub fn ids_to_capture(&self, cargo: &Cargo) -> Vec<(&Capture, String)> {
        let recorded =
            self.captures.iter().filter_map(|capture| Some((&**capture, capture.recorded(cargo)?)));
        recorded.filter(|(_, id)| !self.ids.is_captured(id)).collect()
    }

    /// It fails only if the target is out of reach, which is no fault of this event.
    pub async fn deliver(&self, item: Item) -> Result<Row> {
        let Item { subject, load, delay, planned_time, .. } = item;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let prepared = match load {
            Load::Skipped => return Err(Error::bug("an event that is skipped was sent")),
            Load::Request(prepared) => prepared.map(|prepared| (prepared, Vec::new())),
            Load::Event(cargo) => cargo.and_then(|cargo| {
                let wanted = self.ids_to_capture(&cargo);
                Ok((self.requests.prepare(*cargo, &self.ids, subject.sequence)?, wanted))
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
        let (request, recorded) = (prepared.shown.take(), prepared.recorded.take());
        let cause = self.mocks.as_ref().map(|mocks| (mocks, subject.clone()));
        let mut row =
            Row { planned_time, request, recorded, ..subject.into_row(Outcome::Delivered) };
        let (answer, mut error) = loop {
            cause.iter().for_each(|(mocks, subject)| mocks.expect(prepared.trace, subject));
            let started = Instant::now();
            let attempt = tokio::time::timeout(self.timeout, self.attempt(&prepared)).await;
            let attempt = attempt.unwrap_or_else(|_| {
                Err(Failure::Broken(format!("no answer within {:?}", self.timeout)))
            });
            row.send_time.get_or_insert(self.journal.micros(started));
            (row.attempts, row.latency_ms) =
                (row.attempts + 1, Some(started.elapsed().as_micros() as f64 / 1e3));
            match self.judge(attempt, &mut row)? {
                Verdict::Final(answer, error) => break (answer, error),
                Verdict::Again(pause) => tokio::time::sleep(pause).await,
            }
        };
        let made: Vec<(String, String)> = (wanted.into_iter())
            .filter_map(|(capture, id)| Some((id, answer.as_ref()?.find(&capture.in_answer)?)))
            .collect();
        let mut content = answer.map(|answer| Content::of_answer(&answer));
        content.iter_mut().for_each(|content| content.hide(&self.ids.secrets));
        row.answer = content.map(Box::new);
        error = error.or_else(|| self.wrong_redirect(&row, &made));
        self.ids.secrets.hide(&mut error);
        if error.is_none() {
            row.captured.extend(made.into_iter().filter(|(id, made)| self.ids.capture(id, made)));
        }
        row.comparable = row.answer.as_ref().and_then(|answer| self.ids.undo(answer)).map(Box::new);
        Ok(Row {
            outcome: if error.is_some() { Outcome::Failed } else { Outcome::Delivered },
            error,
            ..row
        })
    }

    /// A redirect to another place than the recorded one, such as a login page, is a failure. `made`
    /// are the ids that this answer gives in place of recorded ones.
    fn wrong_redirect(&self, row: &Row, made: &[(String, String)]) -> Option<String> {
        row.status.filter(|status| (300..400).contains(status))?;
        let path = |answer: &Content| {
            let location = answer.path.as_deref().unwrap_or_default();
            location.split(['?', '#']).next().unwrap_or_default().to_owned()
        };
        let (recorded, given) = (path(&row.recorded.as_ref()?.answer), path(row.answer.as_ref()?));
        let undone = edit::url(&given, &mut |place, segment| {
            let just_made = made.iter().find(|(_, made)| made == segment).map(|(id, _)| id.clone());
            just_made.or_else(|| self.ids.recorded_id(place, segment))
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

    fn judge(&self, attempt: Attempt, row: &mut Row) -> Result<Verdict> {
        let (is_last, is_grpc) = (row.attempts >= self.attempts, self.requests.url.is_grpc);
        let pause = FIRST_PAUSE.saturating_mul(1 << row.attempts.min(16) >> 1).min(LONGEST_PAUSE);
        self.was_reached
            .set(self.was_reached.get() || !matches!(attempt, Err(Failure::Unreachable(_))));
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
            Err(Failure::Broken(cause)) if is_last => Verdict::Final(None, Some(cause)),
            Err(_) => Verdict::Again(pause),
            Ok((status, answer)) => {
                row.status = Some(status);
                // A call that was refused or redirected then is right to be so now.
                let is_as_recorded =
                    row.recorded.as_ref().is_some_and(|it| it.status == Some(status));
                let is_accepted = if is_grpc {
                    status == 0
                } else {
                    (200..300).contains(&status) || is_as_recorded
                };
                let may_pass =
                    status == 429 || status >= 500 || (is_grpc && GRPC_RETRIED.contains(&status));
                if !is_accepted && may_pass && !is_last {
                    return Ok(Verdict::Again(
                        self.retry_after(&answer)
                            .map_or(pause, |asked| asked.clamp(pause, LONGEST_RETRY_AFTER)),
                    ));
                }
                let error = (!is_accepted).then(|| refusal(status, &answer));
                Verdict::Final(Some(answer), error)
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

    async fn attempt(&self, prepared: &Prepared) -> Attempt {
        let (head, body) = self.connections.exchange(prepared.request()).await?;
        let sources: [Option<&HeaderMap>; 2] = [Some(&head.headers), body.trailers()];
        let header = |name: &str| {
            sources.iter().flatten().find_map(|headers| headers.get(name)).map(header_text)
        };
        let headers = KEPT_HEADERS
            .iter()
            .filter_map(|name| header(name).map(|value| ((*name).to_owned(), value)))
            .collect();
        let grpc_status =
            self.requests.url.is_grpc.then(|| header("grpc-status")?.parse().ok()).flatten();
        Ok((
            grpc_status.unwrap_or(head.status.as_u16()),
            Message { headers, body: Body(body.to_bytes().into()), omitted: None },
        ))
    }
}

enum Verdict {
    /// The answer, and why it is a failure.
    Final(Option<Message>, Option<String>),
    Again(Duration),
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
