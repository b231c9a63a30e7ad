//! This module prepares a new or a resumed run. It does all that can fail before it creates the
//! run, so that a mistake leaves no run behind.

use std::cell::RefCell;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use reprise_model::clock::{Clock, SystemClock};
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};

use super::batch::{BatchTarget, Sink};
use super::feed::{Feed, PriorProgress};
use super::network::Network;
use super::request::Requests;
use super::shuffler::Shuffler;
use super::topic::Topic;
use super::{Appender, Run, Target, Work};
use crate::destination::Destination;
use crate::message::server;
use crate::mock::{Mocks, Recordings};
use crate::pace::Pacer;
use crate::plan::{Head, Plan, PlanProvider, PlanRequest};
use crate::rewrite::{Ids, Masks, ParsedEvent, Shift, TypedId};
use crate::runs::{Definition, Journal, LockedRun, Runs, State, Status};
use crate::secrets::Secrets;
use crate::spec::{GIVEN_AGAIN, Spec};
use crate::tags;

const MASK_KEY: &str = "REPRISE_MASK_KEY";

/// Holds what a replay needs from the program around it.
pub struct Setting<'a, 'b> {
    pub source: &'b dyn PlanProvider,
    pub runs: Runs,
    pub output: Box<dyn Write + Send + 'a>,
    pub open_store: fn(&Path) -> Result<Appender>,
}

impl<'a> Run<'a> {
    pub fn start(mut spec: Spec, setting: Setting<'a, '_>) -> Result<Self> {
        if let Some(name) = &spec.name {
            setting.runs.check_name(name)?;
        }
        spec.choose_seed();
        let definition = Definition {
            name: spec.name.clone().unwrap_or_default(),
            salt: rand::random(),
            start_time: SystemClock.now().micros(),
            ..Definition::default()
        };
        Self::prepare(spec, definition, None, setting)
    }

    /// Goes on with an interrupted run. `changes` has only the options that are given again.
    pub fn resume(name: &str, changes: Spec, setting: Setting<'a, '_>) -> Result<Self> {
        changes.refuse(|key| !GIVEN_AGAIN.contains(&key), "cannot change when a run is resumed")?;
        let (definition, folder) = setting.runs.find(name)?;
        if folder.status(&definition).state == State::Finished {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("the run {} has finished", quote(name)),
            ));
        }
        let is_missing =
            |name: &&String| changes.header.iter().all(|given| given.0 != name.as_str());
        if let Some(header) = definition.header_names.iter().find(is_missing) {
            return Err(Error::invalid(format!(
                "a run does not keep the values of its headers. Give --header for {header} again"
            )));
        }
        Self::prepare(
            definition.spec.resumed(changes),
            definition,
            Some(folder.lock(name)?),
            setting,
        )
    }

    fn prepare(
        spec: Spec,
        mut definition: Definition,
        resumed: Option<LockedRun>,
        setting: Setting<'a, '_>,
    ) -> Result<Self> {
        let Setting { source, runs, output, open_store } = setting;
        spec.check()?;
        let pacer = Pacer::new(spec.pace())?;
        let form = spec.body_form()?;
        let listeners: Vec<_> = spec.mock_addresses().map(server::listen).collect::<Result<_>>()?;
        let secret = mask_secret(&spec, &runs, &mut definition)?;
        let plan = source.plan(&PlanRequest {
            pinned: resumed.as_ref().map(|_| definition.version),
            ..spec.plan_request()
        })?;
        let head = plan.head.clone();
        if resumed.is_some() {
            check_same_events(&definition, &head)?;
        }
        definition.last_erasure = head.last_erasure;
        definition.branch = head.branch;
        let again = PlanRequest {
            pinned: Some(head.version),
            timezone: Some(head.zone.clone()),
            ..spec.plan_request()
        };
        let mut masks = Masks::new(&secret, &spec.mask, &head.schemas);
        let mut secrets = spec.load_secrets()?;
        if head.span.is_some() && !(spec.mask.is_empty() && spec.secret.is_empty()) {
            survey(source.plan(&again)?, &mut masks, &mut secrets)?;
            if !spec.is_trial {
                secrets.check()?;
            }
        }
        let mut ids = Ids::new(spec.id_options(), definition.salt, &head.schemas, secrets);
        if spec.fresh_entities {
            note_entities(source.plan(&again)?, &mut masks, &mut ids)?;
        }
        let mut recordings = None;
        if !spec.mock.is_empty() {
            let logins = head.logins.clone();
            let calls = source.plan(&PlanRequest { of_dependencies: true, logins, ..again })?;
            recordings = Some(Recordings::load(calls, &spec, &mut masks, &head)?);
        }
        if head.span.is_some() {
            masks.check()?;
        }
        let sink = match spec.destination() {
            Destination::Output => Some(Sink::Text(RefCell::new(output))),
            Destination::File(path) => Some(Sink::file(path, resumed.is_some())?),
            Destination::Store(path) => Some(Sink::Store(open_store(path)?)),
            Destination::Topic(address) => Some(Sink::Topic(Topic::open(address)?)),
            Destination::Url(_) => None,
        };

        let (locked, (status, past)) = match resumed {
            Some(locked) => {
                let done = recall(&locked, &ids, &mut recordings)?;
                (Some(locked), done)
            }
            None => {
                definition.spec = spec.without_secrets();
                definition.spec.zone = Some(head.zone.clone());
                definition.version = head.version;
                definition.header_names = spec.header_names();
                let locked =
                    if spec.is_kept() { Some(runs.create(&mut definition)?) } else { None };
                (locked, Default::default())
            }
        };
        let notes = head
            .notices
            .iter()
            .cloned()
            .chain(recordings.iter().flat_map(Recordings::warnings))
            .chain(spec.seed.map(|seed| format!("the chaos has --seed {seed}")));
        let status = Status {
            name: locked.as_ref().map(|_| definition.name.clone()),
            state: if spec.paused { State::Paused } else { State::Running },
            target: spec.to.as_ref().map_or_else(|| "-".to_owned(), ToString::to_string),
            version: head.version.0,
            selected: head.events,
            notes: notes.collect(),
            ..status
        };
        if let Some(locked) = &locked {
            locked.save(&status)?;
        }
        let journal = Arc::new(Journal::new(status, locked.as_ref())?);
        let ids = Arc::new(ids);

        let mocks = recordings.map(|recordings| {
            Arc::new(Mocks::new(recordings, &spec, ids.clone(), journal.clone()))
        });
        let mut early_requests = None;
        let target = match (sink, spec.destination().url()) {
            (Some(sink), _) => Target::Batch(Box::new(BatchTarget {
                sink,
                form,
                zone: head.zone.clone(),
                ids,
                journal: journal.clone(),
                run: definition.name.clone(),
                has_many_types: head.has_many_types,
            })),
            (None, url) => {
                let url = url.ok_or_else(|| Error::bug("a target has no URL"))?;
                let requests = Arc::new(Requests::new(url, &spec, form, &definition, &head)?);
                early_requests = Some((requests.clone(), ids.clone()));
                let network = Network::new(&spec, requests, ids, mocks.clone(), journal.clone())?;
                Target::Network(Box::new(network))
            }
        };
        let shift_micros = match spec.shift_time.as_deref() {
            Some(Shift::ToNow) => head.span.map_or(0, |(first, _)| definition.start_time - first),
            Some(Shift::Micros(micros)) => *micros,
            None => 0,
        };
        let shuffler =
            spec.chaos.as_deref().zip(spec.seed).map(|(chaos, seed)| Shuffler::new(*chaos, seed));
        let feed = Feed {
            plan,
            masks,
            shift_micros,
            shuffler,
            past,
            journal: journal.clone(),
            requests: early_requests,
        };
        Ok(Self {
            locked,
            journal,
            work: Work { spec, feed, pacer, target, mocks: mocks.map(|mocks| (mocks, listeners)) },
        })
    }
}

fn check_same_events(definition: &Definition, head: &Head) -> Result<()> {
    let name = quote(&definition.name);
    let message = if definition.branch != head.branch {
        format!("the run {name} began on another branch. Resume it with the --branch that it had")
    } else if definition.last_erasure != head.last_erasure {
        format!("events have been erased since the run {name} began. Start a new one")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Conflict, message))
}

/// Goes through all events before the first is sent, so that a misspelled name sends nothing.
fn survey(plan: Plan, masks: &mut Masks, secrets: &mut Secrets) -> Result<()> {
    for stored in plan.events {
        let stored = stored?;
        // A failure is that event's, once it is sent.
        if tags::is_sent(&stored.event)
            && let Ok(mut parsed) = ParsedEvent::new(stored)
        {
            if let Some(call) = &mut parsed.call {
                secrets.survey(parsed.stored.position.0, call);
            }
            masks.survey(parsed);
        }
    }
    Ok(())
}

/// Shows `ids` each entity that is sent, as it is after the masks.
fn note_entities(plan: Plan, masks: &mut Masks, ids: &mut Ids) -> Result<()> {
    for stored in plan.events {
        let mut parsed = ParsedEvent { stored: stored?, call: None };
        if tags::is_sent(&parsed.stored.event) {
            // A failure is that event's, once it is sent.
            let _ = masks.apply(&mut parsed);
            ids.note_entity(&parsed.stored.event);
        }
    }
    Ok(())
}

/// Reads what a resumed run has done so far. `ids` and `recordings` learn of it too.
fn recall(
    locked: &LockedRun,
    ids: &Ids,
    recordings: &mut Option<Recordings>,
) -> Result<(Status, PriorProgress)> {
    let mut status = Status::default();
    let mut past = PriorProgress::default();
    for (placeholder, value) in locked.tokens()? {
        ids.secrets.bind(&placeholder, &value);
    }
    let mut lost = Vec::new();
    for row in locked.folder.rows()? {
        let row = row?;
        status.count(&row);
        lost.extend(row.lost.iter().cloned());
        let kinds = row.captured_kinds.iter().cloned().chain(std::iter::repeat(String::new()));
        for ((id, made), kind) in row.captured.iter().zip(kinds) {
            ids.capture(&TypedId { kind, id: id.clone() }, made);
        }
        match recordings {
            Some(recordings) if row.dependency.is_some() => recordings.restore(&row),
            _ => past.add(&row),
        }
    }
    // A later event may have brought one after all.
    for typed_id in lost.iter().filter(|typed_id| !ids.is_known(typed_id)) {
        past.failures.typed_ids.insert(typed_id, ());
    }
    Ok((status, past))
}

fn mask_secret(spec: &Spec, runs: &Runs, definition: &mut Definition) -> Result<String> {
    if spec.mask.is_empty() {
        return Ok(String::new());
    }
    let secret = match std::env::var(MASK_KEY) {
        Ok(secret) if !secret.trim().is_empty() => secret,
        _ => runs.mask_secret()?,
    };
    let salted = format!("{}{}", definition.salt, secret.trim());
    let check = blake3::hash(salted.as_bytes()).to_hex()[..8].to_owned();
    if ![check.as_str(), ""].contains(&definition.key_check.as_str()) {
        return Err(Error::invalid(format!(
            "the run was started with another key for its masks. See {MASK_KEY}"
        )));
    }
    definition.key_check = check;
    Ok(secret)
}
