//! A mock looks a call up among the recorded ones by a hash of its request, and prefers one of the
//! same trace. Each recording answers once. The recordings lie in a temporary file, and only their
//! keys are in memory.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;

use prost::Message;
use reprise_model::proto::EventEnvelope;
use reprise_model::{Error, Event, Result, StoredEvent};
use reprise_scratch::{in_temporary_folder, scratch_file};
use xxhash_rust::xxh3::Xxh3;

use crate::diff::Comparer;
use crate::message::{Call, Content, Pattern, Protocol, REDACTED, Step, trace};
use crate::plan::{Head, Plan};
use crate::rewrite::{Masks, ParsedEvent};
use crate::runs::{Outcome, Row};
use crate::secrets::without_credentials;
use crate::spec::Spec;
use crate::{placeholder, tags};

/// Every recording is also listed under this trace, for calls that have none.
const ANY_TRACE: u64 = 0;
const NO_TRACE: u64 = 1;
/// A call without a trace may belong to the last event if it is no later than this.
const UNTRACED_MICROS: i64 = 3_600_000_000;
const NEAREST_AMONG: usize = 200;

pub struct Recordings {
    pub dependencies: Vec<String>,
    pub comparer: Comparer,
    has_placeholders_in_text: bool,
    file: File,
    /// The entries are in recorded order.
    entries: Vec<Entry>,
    by_position: HashMap<i64, u32>,
    /// Each key is the hash of a request, a trace, and the index of an entry that is still free.
    unused: BTreeSet<(u64, u64, u32)>,
    /// Each key is a dependency, a trace, and the index of an entry.
    by_trace: BTreeSet<(usize, u64, u32)>,
    /// Each key is the position of an event, and the index of an entry that it used.
    used: BTreeSet<(i64, u32)>,
}

struct Entry {
    offset: u64,
    length: u32,
    request: u64,
    trace: u64,
    was_used: bool,
}

fn short(trace: Option<u128>) -> u64 {
    trace
        .map_or(NO_TRACE, |trace| ((trace >> 64) as u64).rotate_left(29) ^ trace as u64 ^ (1 << 63))
}

/// A recorded call without a trace goes with the events among which it happened.
pub fn may_belong_to(call: &Event, events: &Head) -> bool {
    let is_within = |(first, last): (i64, i64)| {
        (first..=last + UNTRACED_MICROS).contains(&call.business_time.micros())
    };
    !call.trace_id.is_empty() || events.span.is_some_and(is_within)
}

/// Returns what must be equal in a call and its recording. A WebSocket is found by its handshake.
pub fn matched_part(call: &Call) -> Content {
    let mut request = Content::of_request(call);
    if call.protocol == Some(Protocol::WebSocket) {
        request.body = None;
    }
    request
}

/// Lists the paths whose values the recording does not know, so that any value matches there.
fn redacted_paths(call: &Call) -> Vec<String> {
    let mut paths = Vec::new();
    Call { response: Default::default(), ..call.clone() }.edit(&mut |path, value| {
        let is_in_body = !matches!(path, [] | [Step::Header(_) | Step::Segment(_)]);
        if is_in_body && (value == REDACTED || placeholder::is_in(value)) {
            paths.push(Pattern::spell(path));
        }
        None
    });
    paths
}

impl Recordings {
    pub fn load(plan: Plan, spec: &Spec, masks: &mut Masks, of_events: &Head) -> Result<Self> {
        let mut recordings = Self {
            dependencies: spec.mock.iter().map(|mock| mock.dependency.clone()).collect(),
            comparer: Comparer::new(Vec::new(), false),
            has_placeholders_in_text: false,
            file: scratch_file()?,
            entries: Vec::new(),
            by_position: HashMap::new(),
            unused: BTreeSet::new(),
            by_trace: BTreeSet::new(),
            used: BTreeSet::new(),
        };
        let mut output = BufWriter::new(recordings.file.try_clone().map_err(in_temporary_folder)?);
        let mut offset = 0;
        let mut redacted = BTreeSet::new();
        for stored in plan.events {
            let stored = stored?;
            let event = &stored.event;
            let trace = (!event.trace_id.is_empty()).then(|| trace::number(&event.trace_id));
            let is_named = |name: &String| {
                event.tags.get(tags::DEPENDENCY).is_some_and(|tag| tag.eq_ignore_ascii_case(name))
            };
            let Some(dependency) = recordings
                .dependencies
                .iter()
                .position(is_named)
                .filter(|_| may_belong_to(event, of_events))
            else {
                continue;
            };
            let name = tags::name(event);
            let mut parsed = ParsedEvent::new(stored).map_err(|error| error.at(&name))?;
            redacted.extend(parsed.call.iter().flat_map(|call| redacted_paths(call)));
            let text = parsed.call.as_ref().and_then(|call| call.request.unstructured());
            recordings.has_placeholders_in_text |=
                text.is_some_and(|bytes| placeholder::is_in(&String::from_utf8_lossy(&bytes)));
            masks.apply(&mut parsed).map_err(|error| error.at(&name))?;
            let index = recordings.entries.len() as u32;
            let trace = short(trace);
            recordings.by_position.insert(parsed.stored.position.0, index);
            let bytes = EventEnvelope::from(parsed.stored).encode_to_vec();
            output.write_all(&bytes).map_err(in_temporary_folder)?;
            recordings.entries.push(Entry {
                offset,
                length: bytes.len() as u32,
                request: 0,
                trace,
                was_used: false,
            });
            recordings.by_trace.insert((dependency, trace, index));
            offset += bytes.len() as u64;
        }
        output.flush().map_err(in_temporary_folder)?;
        let ignored =
            spec.match_ignore.iter().cloned().chain(redacted.iter().flat_map(|path| path.parse()));
        recordings.comparer = Comparer::new(ignored.collect(), false);
        recordings.hash_requests().map(|()| recordings)
    }

    fn hash_requests(&mut self) -> Result<()> {
        for &(dependency, trace, index) in &self.by_trace {
            let request =
                self.hash(dependency, &matched_part(&self.read(index)?.call.unwrap_or_default()));
            self.entries[index as usize].request = request;
            self.unused.extend([(request, trace, index), (request, ANY_TRACE, index)]);
        }
        Ok(())
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let is_empty =
            |(dependency, _): &(usize, &String)| self.of_dependency(*dependency).next().is_none();
        self.dependencies
            .iter()
            .enumerate()
            .filter(is_empty)
            .map(|(_, name)| format!("no call to {name} is recorded with these events"))
    }

    fn of_dependency(&self, dependency: usize) -> impl Iterator<Item = u32> {
        self.by_trace.range((dependency, 0, 0)..(dependency + 1, 0, 0)).map(|(.., index)| *index)
    }

    fn hash(&self, dependency: usize, request: &Content) -> u64 {
        let mut request = request.clone();
        // A body without structure has no paths by which its credentials could be ignored.
        if let Some(body) = request.body.as_mut().filter(|_| self.has_placeholders_in_text) {
            *body = without_credentials(body);
        }
        let mut hasher = Xxh3::new();
        (dependency, self.comparer.canonical_form(&request)).hash(&mut hasher);
        hasher.finish()
    }

    pub fn read(&self, index: u32) -> Result<ParsedEvent> {
        let entry = &self.entries[index as usize];
        let mut bytes = vec![0; entry.length as usize];
        self.file.read_exact_at(&mut bytes, entry.offset).map_err(in_temporary_folder)?;
        ParsedEvent::new(StoredEvent::try_from(
            EventEnvelope::decode(&bytes[..]).map_err(Error::bug)?,
        )?)
    }

    /// Uses up the first recording of this request, for the event at `cause`. Also says whether the trace chose it.
    pub fn take(
        &mut self,
        dependency: usize,
        request: &Content,
        trace: Option<u128>,
        cause: i64,
    ) -> Option<(u32, bool)> {
        let hash = self.hash(dependency, request);
        let first = |trace: u64| {
            self.unused
                .range((hash, trace, 0)..=(hash, trace, u32::MAX))
                .next()
                .map(|(.., index)| *index)
        };
        let traced = trace.and_then(|trace| first(short(Some(trace))));
        let index = traced.or_else(|| first(if trace.is_some() { NO_TRACE } else { ANY_TRACE }))?;
        self.mark_used(index, cause);
        Some((index, traced.is_some()))
    }

    fn mark_used(&mut self, index: u32, cause: i64) {
        let entry = &mut self.entries[index as usize];
        entry.was_used = true;
        for trace in [entry.trace, ANY_TRACE] {
            self.unused.remove(&(entry.request, trace, index));
        }
        self.used.insert((cause, index));
    }

    /// Takes note of a call from before the run was resumed.
    pub fn restore(&mut self, row: &Row) {
        let index = row
            .recorded
            .as_ref()
            .filter(|_| row.outcome == Outcome::Matched)
            .and_then(|recorded| self.by_position.get(&recorded.position));
        if let Some(&index) = index {
            self.mark_used(index, row.position);
        }
    }

    /// Frees the recordings that an event has used, so that it gets the same answers when it is
    /// sent again.
    pub fn release(&mut self, cause: i64) {
        for (_, index) in self.used.extract_if((cause, 0)..=(cause, u32::MAX), |_| true) {
            let entry = &self.entries[index as usize];
            self.unused.extend([entry.trace, ANY_TRACE].map(|trace| (entry.request, trace, index)));
        }
    }

    pub fn never_used(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.entries).filter(|(_, entry)| !entry.was_used).map(|(index, _)| index)
    }

    /// Says how the nearest recording differs from a request that none matches.
    pub fn nearest(
        &self,
        dependency: usize,
        request: &Content,
        trace: Option<u128>,
    ) -> Result<String> {
        let in_trace = self
            .by_trace
            .range((dependency, short(trace), 0)..=(dependency, short(trace), u32::MAX));
        let mut candidates: Vec<u32> = in_trace
            .map(|(.., index)| *index)
            .filter(|_| trace.is_some())
            .take(NEAREST_AMONG)
            .collect();
        let is_in_trace = !candidates.is_empty() || trace.is_none();
        if candidates.is_empty() {
            candidates.extend(self.of_dependency(dependency).take(NEAREST_AMONG));
        }
        let mut nearest: Option<(StoredEvent, Vec<String>)> = None;
        for index in candidates {
            let ParsedEvent { stored, call } = self.read(index)?;
            let call: Box<Call> = call.unwrap_or_default();
            let differences = self.comparer.describe(&matched_part(&call), request);
            if nearest.as_ref().is_none_or(|(_, fewest)| differences.len() < fewest.len()) {
                nearest = Some((stored, differences));
            }
        }
        let Some((stored, mut differences)) = nearest else {
            return Ok("There is none for these events".to_owned());
        };
        differences.truncate(5);
        if !is_in_trace {
            differences.push("it is of another trace".to_owned());
        }
        let how = if differences.is_empty() {
            "it is the same, and has been used".to_owned()
        } else {
            differences.join("; ")
        };
        Ok(format!("The nearest is at position {}: {how}", stored.position))
    }
}
