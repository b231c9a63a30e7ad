//! All that can fail before a replay's first event, so that a mistake leaves no run behind.

use std::cell::RefCell;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use reprise_model::clock::{Clock, SystemClock};
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};

use super::body::BodyForm;
use super::chaos::Shuffler;
use super::feed::{Feed, Past};
use super::lines::{Lines, Sink};
use super::network::Network;
use super::request::Requests;
use super::topic::Topic;
use super::{Appender, Destination, Journal, Run, Target, Work};
use crate::message::server;
use crate::mock::{Mocks, Recordings};
use crate::plan::{Pacer, tags};
use crate::rewrite::{Cargo, Ids, Masks, Shift};
use crate::runs::{Definition, Held};
use crate::{PlanRequest, Runs, Source, Spec, State, Status};

const MASK_KEY: &str = "REPRISE_MASK_KEY";
/// What may differ when a run is resumed. Nothing else is given again.
const GIVEN_AGAIN: [&str; 8] =
    ["to", "header", "concurrency", "attempts", "timeout", "speed", "rate", "paused"];

/// What a replay needs from the program around it.
pub struct Setting<'a, 'b> {
    pub source: &'b dyn Source,
    pub runs: Runs,
    pub output: Box<dyn Write + Send + 'a>,
    pub open_store: fn(&Path) -> Result<Appender>,
}

impl<'a> Run<'a> {
    pub fn start(mut spec: Spec, setting: Setting<'a, '_>) -> Result<Self> {
        spec.name.iter().try_for_each(|name| setting.runs.check_name(name))?;
        spec.seed = spec.seed.or_else(|| spec.chaos.as_ref().map(|_| rand::random::<u32>().into()));
        let definition = Definition {
            name: spec.name.clone().unwrap_or_default(),
            salt: rand::random(),
            start_time: SystemClock.now().micros(),
            ..Definition::default()
        };
        Self::prepare(spec, definition, None, setting)
    }

    /// `changes` has only what is given again.
    pub fn resume(name: &str, changes: Spec, setting: Setting<'a, '_>) -> Result<Self> {
        changes.refuse(|key| !GIVEN_AGAIN.contains(&key), "cannot change when a run is resumed")?;
        let (definition, folder) = setting.runs.find(name)?;
        if folder.status(&definition).state == State::Finished {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("the run {} has finished", quote(name)),
            ));
        } else if let Some(header) = definition
            .header_names
            .iter()
            .find(|name| changes.header.iter().all(|given| given.0 != name.as_str()))
        {
            return Err(Error::invalid(format!(
                "a run does not keep the values of its headers. Give --header for {header} again"
            )));
        }
        Self::prepare(
            definition.spec.resumed(changes),
            definition,
            Some(folder.hold(name)?),
            setting,
        )
    }

    fn prepare(
        spec: Spec,
        mut definition: Definition,
        resumed: Option<Held>,
        setting: Setting<'a, '_>,
    ) -> Result<Self> {
        let Setting { source, runs, output, open_store } = setting;
        spec.check()?;
        let (pacer, form) = (Pacer::new(spec.pace())?, BodyForm::of(&spec)?);
        let listeners: Vec<_> = spec.mock_addresses().map(server::listen).collect::<Result<_>>()?;
        let secret = mask_secret(&spec, &runs, &mut definition)?;
        let plan = source.plan(&PlanRequest {
            pinned: resumed.as_ref().map(|_| definition.version),
            ..spec.plan_request()
        })?;
        let head = plan.head.clone();
        if resumed.is_some() && definition.last_erasure != head.last_erasure {
            let name = quote(&definition.name);
            let message =
                format!("events have been erased since the run {name} began. Start a new one");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        definition.last_erasure = head.last_erasure;
        let again = PlanRequest {
            pinned: Some(head.version),
            timezone: Some(head.zone.clone()),
            ..spec.plan_request()
        };
        let (mut masks, mut ids) = (
            Masks::new(&secret, &spec.mask, &head.schemas),
            Ids::new(&spec, definition.salt, &head.schemas),
        );
        for stored in spec
            .fresh_entities
            .then(|| source.plan(&again))
            .transpose()?
            .into_iter()
            .flat_map(|plan| plan.events)
        {
            let mut cargo = Cargo { stored: stored?, call: None };
            if tags::is_sent(&cargo.stored.event) {
                // A failure is that event's, once it is sent.
                let _ = masks.apply(&mut cargo);
                ids.note_entity(&cargo.stored.event);
            }
        }
        let mut recordings = (!spec.mock.is_empty())
            .then(|| {
                Recordings::load(
                    source.plan(&PlanRequest { of_dependencies: true, ..again })?,
                    &spec,
                    &mut masks,
                    &head,
                )
            })
            .transpose()?;
        let sink = match spec.destination() {
            Destination::Output => Some(Sink::Text(RefCell::new(output))),
            Destination::File(path) => Some(Sink::file(path, resumed.is_some())?),
            Destination::Store(path) => Some(Sink::Store(open_store(path)?)),
            Destination::Topic(address) => Some(Sink::Topic(Topic::open(address)?)),
            Destination::Url(_) => None,
        };

        let (mut status, mut past) = (Status::default(), Past::default());
        for row in
            resumed.as_ref().map(|held| held.folder.rows()).transpose()?.into_iter().flatten()
        {
            let row = row?;
            status.count(&row);
            for (recorded, made) in &row.captured {
                ids.capture(recorded, made);
            }
            match &mut recordings {
                Some(recordings) if row.dependency.is_some() => recordings.restore(&row),
                _ => past.add(&row),
            }
        }
        if resumed.is_none() {
            definition.spec = spec.without_secrets();
            definition.spec.zone = Some(head.zone.clone());
            (definition.version, definition.header_names) =
                (head.version, spec.header.iter().map(|header| header.0.to_string()).collect());
        }
        let held = if resumed.is_none() && spec.is_kept() {
            Some(runs.create(&mut definition)?)
        } else {
            resumed
        };
        let notes = head
            .notices
            .iter()
            .cloned()
            .chain(recordings.iter().flat_map(Recordings::warnings))
            .chain(spec.seed.map(|seed| format!("the chaos has --seed {seed}")));
        let status = Status {
            name: held.as_ref().map(|_| definition.name.clone()),
            state: if spec.paused { State::Paused } else { State::Running },
            target: spec.to.as_ref().map_or_else(|| "-".to_owned(), ToString::to_string),
            version: head.version.0,
            selected: head.events,
            notes: notes.collect(),
            ..status
        };
        held.iter().try_for_each(|held| held.save(&status))?;
        let (journal, ids) = (
            Arc::new(Journal::new(status, held.as_ref().map(Held::open_rows).transpose()?)),
            Arc::new(ids),
        );

        let mocks = recordings.map(|recordings| {
            Arc::new(Mocks::new(recordings, &spec, ids.clone(), journal.clone()))
        });
        let mut early_requests = None;
        let target = match (sink, spec.destination().url()) {
            (Some(sink), _) => Target::Lines(Box::new(Lines {
                sink,
                form,
                zone: head.zone.clone(),
                ids,
                journal: journal.clone(),
                run: definition.name.clone(),
                keys_have_types: head.has_many_types,
            })),
            (None, url) => {
                let requests = Requests::new(
                    url.ok_or_else(|| Error::bug("a target has no URL"))?,
                    &spec,
                    form,
                    &definition,
                    &head,
                )?;
                let requests = Arc::new(requests);
                early_requests = spec.capture.is_empty().then(|| (requests.clone(), ids.clone()));
                Target::Network(Box::new(Network::new(
                    &spec,
                    requests,
                    ids,
                    mocks.clone(),
                    journal.clone(),
                )?))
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
            held,
            journal,
            work: Work { spec, feed, pacer, target, mocks: mocks.map(|mocks| (mocks, listeners)) },
        })
    }
}

fn mask_secret(spec: &Spec, runs: &Runs, definition: &mut Definition) -> Result<String> {
    if spec.mask.is_empty() {
        return Ok(String::new());
    }
    let secret = std::env::var(MASK_KEY)
        .ok()
        .filter(|secret| !secret.trim().is_empty())
        .map_or_else(|| runs.mask_secret(), Ok)?;
    let check = blake3::hash(format!("{}{}", definition.salt, secret.trim()).as_bytes()).to_hex()
        [..8]
        .to_owned();
    if ![check.as_str(), ""].contains(&definition.key_check.as_str()) {
        return Err(Error::invalid(format!(
            "the run was started with another key for its masks. See {MASK_KEY}"
        )));
    }
    definition.key_check = check;
    Ok(secret)
}
