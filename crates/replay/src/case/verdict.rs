//! What a trial's answers say once its condition and its check have found nothing.

use std::collections::{HashMap, VecDeque};

use super::{Case, Entry, Expected};
use crate::diff::Comparer;
use crate::runs::{Content, Outcome, Row};
use crate::secrets::placeholder;

const SHOWN_DIFFERENCES: usize = 5;

/// Each has its reason in words.
pub enum Verdict {
    Bug(String),
    Fixed,
    /// The events did not get far enough to tell.
    Unclear(String),
}

/// What a target did with one event.
pub struct Answered<'a> {
    pub entry: &'a Entry,
    row: &'a Row,
    calls: Vec<&'a Row>,
}

/// In the order of the case's sent events.
pub fn answered<'a>(case: &'a Case, rows: &'a [Row]) -> Vec<Answered<'a>> {
    let (mut of_events, mut calls) =
        (HashMap::<i64, VecDeque<&Row>>::new(), HashMap::<u64, Vec<&Row>>::new());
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
    /// With the recorded ids in place of the target's.
    pub fn answer(&self) -> Content {
        self.row.comparable.as_deref().or(self.row.answer.as_deref()).cloned().unwrap_or_default()
    }

    /// What would expect just this.
    pub fn as_expected(&self) -> Expected {
        let spelled = |row: &&Row| {
            let request = row.comparable.as_deref().or(row.request.as_deref())?;
            let path = request.path.as_deref()?.split('?').next()?;
            Some(format!("{} {} {path}", row.dependency.as_deref()?, request.method.as_deref()?))
        };
        let mut calls: Vec<String> = self.calls.iter().filter_map(spelled).collect();
        calls.sort();
        Expected { status: self.row.status, body: self.answer().body, calls: Some(calls) }
    }

    fn differences(&self, comparer: &Comparer) -> Vec<String> {
        let (expected, found) = (&self.entry.expected, self.as_expected());
        let mut differences = Vec::new();
        if let Some(status) = expected.status.filter(|status| Some(*status) != found.status) {
            let found = found.status.map_or_else(|| "missing".to_owned(), |it| it.to_string());
            return vec![format!("the status is {found}, and {status} is expected")];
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
            differences.extend((!expected.is_empty() || !found.is_empty()).then_some(message));
        }
        differences.truncate(SHOWN_DIFFERENCES);
        differences
    }

    /// Why it may have kept the bug from showing, unless the case expects just that.
    fn obstacle(&self) -> Option<&'static str> {
        let Row { outcome, status, lost, .. } = self.row;
        if *outcome != Outcome::Failed
            || (status.is_some() && *status == self.entry.expected.status)
        {
            None
        } else if status.is_none() {
            Some("it got no answer")
        } else if lost.iter().any(|thing| placeholder::is_in(&thing.id)) {
            Some("this login failed")
        } else if *status == Some(401) {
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
    let (all, comparer) =
        (answered(case, rows), Comparer::new(case.criteria.ignore.clone(), false));
    if let Some(why) = all.iter().find_map(|event| Some(event.failure(event.obstacle()?))) {
        return Verdict::Unclear(why);
    }
    let is_refused = |event: &Answered<'_>| {
        let is_unknown = matches!(event.row.status, None | Some(404 | 405 | 501..));
        event.row.stops_its_entity()
            && is_unknown
            && event.row.status != event.entry.expected.status.or(Some(0))
    };
    if let Some(first) = all.first().filter(|_| all.iter().all(is_refused)) {
        return Verdict::Unclear(first.failure("it failed, as all events did"));
    }
    let mut unmet = all.iter().map(|event| (event, event.differences(&comparer)));
    match unmet.find(|(_, differences)| !differences.is_empty()) {
        Some((event, differences)) => Verdict::Bug(event.spelled(&differences.join("; "))),
        None => Verdict::Fixed,
    }
}
