//! A case is a test in one file. It holds some events, the answers of their dependencies, and what
//! counts as failing.
//!
//! ```text
//! selection --> masks --> trials of ever fewer events --> file --> trial --> verdict
//! ```

mod accept;
mod draft;
mod entry;
mod file;
mod masks;
mod personal;
mod prerequisites;
mod search;
mod settings;
mod shell;
mod trial;
mod verdict;

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU32;

use reprise_model::{Error, Result, StoredEvent, Version, event_json, limits};
use serde::{Deserialize, Serialize};

pub use self::draft::{Budget, Draft, Progress, Written};
pub use self::masks::Listing;
use self::settings::Settings;
pub use self::settings::Target;
pub use self::trial::{Bench, Trial};
pub use self::verdict::Verdict;
pub use crate::given::Given;
pub use crate::message::Pattern;
use crate::message::{Content, Substitutes};
use crate::mock::may_belong_to;
use crate::plan::{Events, Head, Plan, PlanProvider, PlanRequest};
use crate::rewrite::ParsedEvent;
use crate::spec::Spec;
use crate::tags;

#[derive(Clone, Default)]
pub struct Case {
    pub criteria: Criteria,
    /// These fields are masked besides the usual ones.
    mask: Vec<Given<Pattern>>,
    /// The bug shows only with the real values of these stand-ins.
    pub secrets: Vec<String>,
    settings: Settings,
    /// The events are in the order of their sending, with the recorded calls to dependencies among
    /// them.
    entries: Vec<Entry>,
}

/// Says what counts as the bug, besides an answer that is not the expected one.
#[derive(Clone, Default)]
pub struct Criteria {
    pub fails_when: Option<String>,
    /// This is set if a `--check` command tells whether the bug is there. A case never holds that
    /// command.
    pub needs_check: bool,
    /// The bug is there if one of this many runs shows it.
    pub repeat: Option<NonZeroU32>,
    /// These parts of answers need not be as expected.
    pub ignore: Vec<Given<Pattern>>,
}

#[derive(Clone)]
struct Entry {
    stored: StoredEvent,
    is_warm_up: bool,
    expected: Expected,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expected {
    status: Option<u16>,
    /// This is the path to which the answer redirects.
    location: Option<String>,
    body: Option<String>,
    /// Each call is spelled as its dependency, its method and its path. Their order does not count.
    calls: Option<Vec<String>>,
}

impl Expected {
    fn of_answer(status: Option<u16>, answer: Content) -> Self {
        let redirect = answer.path.filter(|_| matches!(status, Some(300..400)));
        let location = redirect.and_then(|url| url.split(['?', '#']).next().map(str::to_owned));
        Self { status, location, body: answer.body, calls: None }
    }
}

impl Entry {
    fn is_sent(&self) -> bool {
        tags::is_sent(&self.stored.event)
    }

    fn trace(&self) -> &str {
        &self.stored.event.trace_id
    }

    fn parsed(&self) -> Result<ParsedEvent> {
        ParsedEvent::new(self.stored.clone())
            .map_err(|error| error.at(tags::name(&self.stored.event)))
    }
}

impl Case {
    /// Makes a case of a selection. Each recorded call to a dependency comes after the first event
    /// of its trace.
    fn select(source: &dyn PlanProvider, spec: &Spec, criteria: Criteria) -> Result<(Self, Head)> {
        let Plan { head, events } = source.plan(&spec.plan_request())?;
        if head.span.is_none() {
            return Err(Error::invalid(format!(
                "nothing is selected: {}",
                head.notices.join("; ")
            )));
        } else if head.events > limits::CASE_EVENTS {
            return Err(Error::too_large(format!(
                "{} events are selected, and a case starts from at most {}. Select fewer, as with --from and --until",
                head.events,
                limits::CASE_EVENTS
            )));
        }
        let calls = source.plan(&PlanRequest {
            pinned: Some(head.version),
            of_dependencies: true,
            logins: head.logins.clone(),
            ..spec.plan_request()
        })?;
        let entry =
            |stored, is_warm_up| Entry { stored, is_warm_up, expected: Expected::default() };
        let mut by_trace: HashMap<String, Vec<Entry>> = HashMap::new();
        for stored in calls.events {
            let stored = stored?;
            if may_belong_to(&stored.event, &head) {
                by_trace
                    .entry(stored.event.trace_id.clone())
                    .or_default()
                    .push(entry(stored, false));
            }
        }
        let untraced = by_trace.remove("");
        let mut entries = Vec::new();
        for (stored, number) in events.zip(0..) {
            let event = entry(stored?, number < head.warm_up);
            if event.is_sent() {
                let calls = by_trace.remove(event.trace());
                entries.extend([event].into_iter().chain(calls.into_iter().flatten()));
            }
        }
        entries.extend(untraced.into_iter().flatten());
        let settings = Settings::of(spec, &head.zone)?;
        Ok((
            Self { criteria, mask: spec.mask.clone(), secrets: Vec::new(), settings, entries },
            head,
        ))
    }

    /// Says whether the case has anything by which it can fail.
    pub fn can_fail(&self) -> bool {
        let expects = self.sent().any(|entry| entry.expected != Expected::default());
        expects || self.criteria.needs_check || self.criteria.fails_when.is_some()
    }

    fn sent(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_sent())
    }

    /// Keeps only the sent events with these numbers, which must be in order, and the calls that go
    /// with them.
    fn part(&self, numbers: &[usize]) -> Self {
        let sent = self.sent().enumerate().filter(|(it, _)| numbers.binary_search(it).is_ok());
        let traces: HashSet<&str> = sent.map(|(_, entry)| entry.trace()).chain([""]).collect();
        let mut counter = 0..;
        let entries = self.entries.iter().filter(|entry| match entry.is_sent() {
            true => counter.next().is_some_and(|number| numbers.binary_search(&number).is_ok()),
            false => traces.contains(entry.trace()),
        });
        self.with_entries(entries.cloned().collect())
    }

    fn with_entries(&self, entries: Vec<Entry>) -> Self {
        Self {
            criteria: self.criteria.clone(),
            mask: self.mask.clone(),
            secrets: self.secrets.clone(),
            settings: self.settings.clone(),
            entries,
        }
    }

    /// Replaces some values wherever they stand.
    fn replacing(&self, substitutes: &Substitutes) -> Result<Self> {
        if substitutes.is_empty() {
            return Ok(self.clone());
        }
        masks::rewritten(self, &Default::default(), substitutes, &|_, text| {
            substitutes.in_text(text)
        })
    }

    /// Returns the events in the JSON form that an import reads.
    pub fn to_json_lines(&self) -> String {
        let zone = self.settings.zone();
        self.entries.iter().map(|entry| event_json::write(&entry.stored, &zone) + "\n").collect()
    }
}

impl PlanProvider for Case {
    fn plan(&self, request: &PlanRequest) -> Result<Plan> {
        let entries =
            self.entries.iter().filter(|entry| entry.is_sent() != request.of_dependencies);
        let events: Vec<StoredEvent> = entries.map(|entry| entry.stored.clone()).collect();
        let times = || self.sent().map(|entry| entry.stored.event.business_time.micros());
        let types: HashSet<&String> = self.sent().map(|it| &it.stored.event.entity_type).collect();
        let head = Head {
            version: Version(0),
            branch: None,
            last_erasure: Version(0),
            zone: self.settings.zone(),
            events: events.len() as u64,
            warm_up: self.sent().take_while(|entry| entry.is_warm_up).count() as u64,
            span: times().min().zip(times().max()),
            has_many_types: types.len() > 1,
            schemas: Default::default(),
            notices: Vec::new(),
            logins: Vec::new(),
        };
        Ok(Plan { head, events: Events::new(events.into_iter().map(Ok)) })
    }
}
