//! When neither a case's condition nor its check finds the bug, the answers decide. An answer that
//! is not the expected one is the bug. But a trial that never got far enough, as after a failed
//! login, must not pass for a fix.

use std::collections::{HashMap, VecDeque};

use super::{Case, Entry, Expected};
use crate::diff::Comparer;
use crate::message::Content;
use crate::placeholder;
use crate::runs::{Outcome, Row};

const SHOWN_DIFFERENCES: usize = 5;

/// Each verdict but `Fixed` has its reason in words.
pub enum Verdict {
    Bug(String),
    Fixed,
    /// The events did not get far enough to tell.
    Unclear(String),
    /// An event fails now that did not before, so the later ones may prove nothing. That may also
    /// be the fix, which the user confirms by accepting the answers.
    Changed(String),
}

/// Holds what a target did with one event.
pub struct Answered<'a> {
    pub entry: &'a Entry,
    row: &'a Row,
    calls: Vec<&'a Row>,
}

/// Pairs a run's rows with the case's sent events, in the order of those.
pub fn answered<'a>(case: &'a Case, rows: &'a [Row]) -> Vec<Answered<'a>> {
    let mut of_events = HashMap::<i64, VecDeque<&Row>>::new();
    let mut calls = HashMap::<u64, Vec<&Row>>::new();
    for row in rows {
        match row.outcome {
            Outcome::Uncalled => {}
            Outcome::Matched | Outcome::Unmatched => {
                calls.entry(row.sequence).or_default().push(row)
            }
            _ => of_events.entry(row.position).or_default().push_back(row),
        }
    }
    let each = case.sent().filter_map(|entry| {
        let row = of_events.get_mut(&entry.stored.position.0)?.pop_front()?;
        Some(Answered { entry, row, calls: calls.remove(&row.sequence).unwrap_or_default() })
    });
    each.collect()
}

impl Answered<'_> {
    /// Returns the answer with the recorded ids in place of the target's.
    pub fn answer(&self) -> Content {
        self.row.comparable.as_deref().or(self.row.answer.as_deref()).cloned().unwrap_or_default()
    }

    /// Returns the expectation that exactly this answer would meet.
    pub fn as_expected(&self) -> Expected {
        let spelled = |row: &&Row| {
            let request = row.comparable.as_deref().or(row.request.as_deref())?;
            let path = request.path.as_deref()?.split('?').next()?;
            Some(format!("{} {} {path}", row.dependency.as_deref()?, request.method.as_deref()?))
        };
        let mut calls: Vec<String> = self.calls.iter().filter_map(spelled).collect();
        calls.sort();
        Expected { calls: Some(calls), ..Expected::of_answer(self.row.status, self.answer()) }
    }

    fn differences(&self, comparer: &Comparer) -> Vec<String> {
        let expected = &self.entry.expected;
        let found = self.as_expected();
        let mut differences = Vec::new();
        if let Some(status) = expected.status.filter(|status| Some(*status) != found.status) {
            let found = found.status.map_or_else(|| "missing".to_owned(), |it| it.to_string());
            return vec![format!("the status is {found}, and {status} is expected")];
        }
        if let Some(location) = &expected.location
            && let found = found.location.unwrap_or_else(|| "missing".to_owned())
            && !placeholder::may_stand_for(location, &found)
        {
            differences.push(format!("the location is {found}, and {location} is expected"));
        }
        if expected.body.is_some() {
            let answer = Content { body: Some(found.body.unwrap_or_default()), ..self.answer() };
            let found = comparer
                .compare(&Content { body: expected.body.clone(), ..answer.clone() }, &answer);
            differences.extend(found.iter().filter(|it| it.ignored_by.is_none()).map(
                |difference| {
                    let [expected, found] =
                        difference.values.each_ref().map(|it| it.as_deref().unwrap_or("missing"));
                    format!("{} is {found}, and {expected} is expected", difference.field())
                },
            ));
        }
        if let Some((mut expected, mut found)) = expected.calls.clone().zip(found.calls) {
            let message = format!("it caused the calls {found:?}, and {expected:?} are expected");
            expected.retain(|call| {
                let place = found.iter().position(|it| placeholder::may_stand_for(call, it));
                place.map(|place| found.remove(place)).is_none()
            });
            if !expected.is_empty() || !found.is_empty() {
                differences.push(message);
            }
        }
        differences.truncate(SHOWN_DIFFERENCES);
        differences
    }

    /// Says whether the event has failed with a status that the case does not expect.
    fn is_unexpected_failure(&self) -> bool {
        let is_expected =
            self.row.status.is_some() && self.row.status == self.entry.expected.status;
        self.row.outcome == Outcome::Failed && !is_expected
    }

    fn is_sent_to_log_in(&self) -> bool {
        let location = self.as_expected().location.unwrap_or_default();
        let words = ["login", "logon", "signin", "auth"];
        words.iter().any(|word| crate::secrets::plain(&location).contains(word))
    }

    /// Says whether the event has failed so that later ones may not have met the state that they
    /// need. A conflict does not count, since a target gives that answer on purpose.
    fn has_derailed(&self) -> bool {
        let was_success =
            self.row.recorded.as_ref().is_none_or(|it| it.status.is_some_and(|it| it < 400));
        let is_astray = matches!(self.row.status, Some(300..400 | 403..=405 | 500..));
        let holds_others_back = !self.row.lost.is_empty() && self.row.status != Some(409);
        self.is_unexpected_failure() && was_success && (is_astray || holds_others_back)
    }

    /// Says why the event may have kept the bug from showing, unless the case expects just that.
    fn obstacle(&self) -> Option<&'static str> {
        let Row { status, lost, .. } = self.row;
        if !self.is_unexpected_failure() {
            None
        } else if status.is_none() {
            Some("it got no answer")
        } else if lost.iter().any(|typed_id| placeholder::is_in(&typed_id.id)) {
            Some("this login failed")
        } else if *status == Some(401) || self.is_sent_to_log_in() {
            Some("it was not let in")
        } else {
            let is_unmatched = self.calls.iter().any(|call| call.outcome == Outcome::Unmatched);
            is_unmatched.then_some("it failed after a call that matches no recording")
        }
    }

    fn spelled(&self, what: &str) -> String {
        let call =
            self.row.request.as_ref().and_then(|it| it.method.as_ref().zip(it.path.as_ref()));
        let call = call.map(|(method, path)| format!("{method} {path}, ")).unwrap_or_default();
        format!("{call}event {}: {what}", self.row.event_id)
    }

    fn failure(&self, what: &str) -> String {
        let errors = self.calls.iter().chain([&self.row]).filter_map(|row| row.error.as_deref());
        self.spelled(&[what].into_iter().chain(errors).collect::<Vec<_>>().join(": "))
    }
}

/// A bug that does not show is fixed only if the events have really been tried.
pub fn of_answers(case: &Case, rows: &[Row]) -> Verdict {
    let all = answered(case, rows);
    let comparer = Comparer::new(case.criteria.ignore.clone(), false);
    if let Some(why) = all.iter().find_map(|event| Some(event.failure(event.obstacle()?))) {
        return Verdict::Unclear(why);
    }
    let is_refused = |event: &Answered<'_>| {
        let is_unknown = matches!(event.row.status, None | Some(404 | 405 | 501..));
        let is_expected =
            event.row.status.is_some() && event.row.status == event.entry.expected.status;
        event.row.stops_its_entity() && is_unknown && !is_expected
    };
    if let Some(first) = all.first().filter(|_| all.iter().all(is_refused)) {
        return Verdict::Unclear(first.failure("it failed, as all events did"));
    }
    let mut unmet = all.iter().map(|event| (event, event.differences(&comparer)));
    match unmet.find(|(_, differences)| !differences.is_empty()) {
        Some((event, differences)) => Verdict::Bug(event.spelled(&differences.join("; "))),
        None => match all.iter().rev().skip(1).rfind(|event| event.has_derailed()) {
            Some(event) => {
                let why = event.failure("it fails now, so the events after it may prove nothing");
                Verdict::Changed(format!("{why}. If that is right, give --accept"))
            }
            None => Verdict::Fixed,
        },
    }
}

/// Describes the first events that fail now, and did not in the recording.
pub fn new_failures(case: &Case, rows: &[Row]) -> Vec<String> {
    let failures = answered(case, rows).into_iter().filter(Answered::is_unexpected_failure);
    failures.take(SHOWN_DIFFERENCES).map(|event| event.failure("the answer has changed")).collect()
}
