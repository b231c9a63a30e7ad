//! The ids that a target knows in place of the recorded ones: fresh ones, and those that it made.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::str::FromStr;

use parking_lot::Mutex;
use reprise_model::schema::Schemas;
use reprise_model::{Error, Event, Payload, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Cargo, like_uuid, scrambled};
use crate::Spec;
use crate::message::edit::{self, is_whole_number};
use crate::message::{Pattern, Step};
use crate::recent::Recent;
use crate::runs::Content;
use crate::secrets::{Secrets, plain};

/// What may follow an entity type's name in the name of a field that holds its id.
const ID_ENDINGS: [&str; 6] = ["", "s", "id", "ids", "no", "number"];

#[derive(Clone, Debug)]
pub struct Capture {
    pub in_answer: Pattern,
    field: Option<Pattern>,
}

impl FromStr for Capture {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (path, field) =
            text.split_once('=').map_or((text, None), |(path, field)| (path, Some(field)));
        Ok(Self { in_answer: path.parse()?, field: field.map(str::parse).transpose()? })
    }
}

impl Capture {
    /// The id that the target's answer to this event will replace.
    pub fn recorded(&self, cargo: &Cargo) -> Option<String> {
        match (&self.field, &cargo.call, &cargo.stored.event.payload) {
            (None, Some(call), _) => call.response.find(&self.in_answer),
            (None, None, _) => Some(cargo.stored.event.entity_id.clone()),
            (Some(field), Some(call), _) => call.request.find(field),
            (Some(field), None, Payload::Json(text)) => field.find_in_json(text),
            _ => None,
        }
    }
}

pub struct Ids {
    key: [u8; 32],
    /// A fresh id ends with this, unless it is a number or a UUID.
    suffix: String,
    fresh_events: bool,
    fresh_entities: bool,
    captures: bool,
    /// Hashes of the selected entities' ids. A number's is seeded with its type's stem.
    entities: HashSet<u64>,
    stems: BTreeSet<String>,
    schemas: Schemas,
    learned: Mutex<Learned>,
    /// A target also knows these in place of what was recorded.
    pub secrets: Secrets,
}

#[derive(Default)]
struct Learned {
    fresh_back: Recent<String, String>,
    captured: HashMap<String, String>,
    captured_back: HashMap<String, String>,
}

fn last_name(path: &[Step]) -> String {
    plain(path.iter().filter_map(Step::name).next_back().unwrap_or_default())
}

fn hash_of_number(stem: &str, id: &str) -> u64 {
    xxh3_64_with_seed(id.as_bytes(), xxh3_64(stem.as_bytes()))
}

/// A whole number is an id only where its place says so. Elsewhere it may be an amount.
fn may_be_id(path: &[Step], value: &str) -> bool {
    !is_whole_number(value)
        || matches!(path, [Step::Segment(_)])
        || ID_ENDINGS[2..].iter().any(|ending| last_name(path).ends_with(ending))
}

impl Ids {
    pub fn new(spec: &Spec, salt: u64, schemas: &Schemas, secrets: Secrets) -> Self {
        let key = blake3::derive_key("Reprise replay ids", &salt.to_le_bytes());
        Self {
            suffix: format!("-{:08x}", scrambled(&key, "suffix") as u32),
            key,
            fresh_events: spec.fresh_ids,
            fresh_entities: spec.fresh_entities,
            captures: !spec.capture.is_empty(),
            entities: HashSet::new(),
            stems: BTreeSet::new(),
            schemas: schemas.clone(),
            learned: Mutex::default(),
            secrets,
        }
    }

    /// For fresh entities, it has to see every event before the first is sent.
    pub fn note_entity(&mut self, event: &Event) {
        if is_whole_number(&event.entity_id) {
            let stem = plain(&event.entity_type).trim_end_matches('s').to_owned();
            self.entities.insert(hash_of_number(&stem, &event.entity_id));
            self.stems.insert(stem);
        } else {
            self.entities.insert(xxh3_64(event.entity_id.as_bytes()));
        }
    }

    fn is_entity(&self, path: &[Step], value: &str, own: &str) -> bool {
        if !is_whole_number(value) {
            return self.entities.contains(&xxh3_64(value.as_bytes()));
        }
        let name = last_name(path);
        let is_named = |stem: &&String| {
            name.strip_prefix(*stem).is_some_and(|ending| ID_ENDINGS.contains(&ending))
        };
        (value == own && path.len() == 1 && ["id", "entityid"].contains(&name.as_str()))
            || self
                .stems
                .iter()
                .filter(is_named)
                .any(|stem| self.entities.contains(&hash_of_number(stem, value)))
    }

    fn fresh(&self, id: &str) -> String {
        // The offset keeps a number below 2^30 within 32 bits.
        let offset = || (1 << 24) + scrambled(&self.key, "offset") % ((1 << 30) - (1 << 24));
        let number = id
            .parse::<u64>()
            .ok()
            .filter(|_| is_whole_number(id))
            .map(|number| (u128::from(number) + offset()).to_string());
        let Some(fresh) = number.or_else(|| like_uuid(id, || scrambled(&self.key, id))) else {
            return format!("{id}{}", self.suffix);
        };
        self.learned.lock().fresh_back.insert(fresh.clone(), id.to_owned());
        fresh
    }

    /// The first id that a target gives for a recorded one counts. Returns whether this is it.
    pub fn capture(&self, recorded: &str, made: &str) -> bool {
        let mut learned = self.learned.lock();
        let is_first = !learned.captured.contains_key(recorded);
        if is_first {
            learned.captured.insert(recorded.to_owned(), made.to_owned());
            learned.captured_back.insert(made.to_owned(), recorded.to_owned());
        }
        is_first
    }

    pub fn is_captured(&self, recorded: &str) -> bool {
        self.learned.lock().captured.contains_key(recorded)
    }

    pub fn has_captured(&self) -> bool {
        !self.learned.lock().captured.is_empty()
    }

    /// Whether the event has one of these ids in it.
    pub fn mentions(&self, cargo: &Cargo, is_one: impl Fn(&str) -> bool) -> bool {
        let mut is_found = is_one(&cargo.stored.event.entity_id);
        let _ = cargo.clone().edit(&self.schemas, &mut |path, value| {
            is_found |= is_one(value) && may_be_id(path, value);
            None
        });
        is_found
    }

    /// Gives an event the ids that the target knows.
    pub fn apply(&self, cargo: &mut Cargo) -> Result<()> {
        if !self.has_changes() {
            return Ok(());
        }
        let (event_id, entity_id) =
            (cargo.stored.event.event_id.clone(), cargo.stored.event.entity_id.clone());
        let new_id = |path: &[Step], value: &str| {
            let captured =
                self.learned.lock().captured.get(value).filter(|_| may_be_id(path, value)).cloned();
            let is_key = matches!(path, [Step::Header(name)] if name.eq_ignore_ascii_case("idempotency-key"));
            let is_event = is_key
                || value == event_id && (!is_whole_number(value) || last_name(path) == "eventid");
            let is_fresh = self.fresh_events && is_event
                || self.fresh_entities && self.is_entity(path, value, &entity_id);
            captured.or_else(|| is_fresh.then(|| self.fresh(value)))
        };
        let edited = cargo.edit(&self.schemas, &mut |path, value| new_id(path, value));
        if self.fresh_entities || self.captures {
            edited.map_err(|error| error.at("its ids cannot be replaced"))?;
        }
        let event = &mut cargo.stored.event;
        new_id(&[Step::Name("entity_id".to_owned())], &entity_id)
            .into_iter()
            .for_each(|new| event.entity_id = new);
        if self.fresh_events {
            event.event_id = self.fresh(&event_id);
        }
        Ok(())
    }

    fn has_changes(&self) -> bool {
        self.fresh_events || self.fresh_entities || self.captures
    }

    pub fn recorded_id(&self, path: &[Step], value: &str) -> Option<String> {
        let learned = self.learned.lock();
        let captured = learned.captured_back.get(value).filter(|_| may_be_id(path, value));
        let known = captured.or_else(|| learned.fresh_back.get(value)).cloned();
        known.or_else(|| value.contains(&self.suffix).then(|| value.replace(&self.suffix, "")))
    }

    /// What a target has said, with the recorded ids in place of the run's. `None` if it has none.
    pub fn undo(&self, content: &Content) -> Option<Content> {
        if !self.has_changes() {
            return None;
        }
        // A call with a recorded id that the target has replaced must not pass for the recorded call.
        let is_stale = |path: &[Step], value: &str| {
            content.method.is_some() && may_be_id(path, value) && self.is_captured(value)
        };
        let mut undo = |path: &[Step], value: &str| {
            self.recorded_id(path, value)
                .or_else(|| is_stale(path, value).then(|| format!("{value} (stale)")))
        };
        let path = content.path.as_ref().and_then(|url| edit::url(url, &mut undo));
        let body = content.body.as_ref().and_then(|text| {
            let edited = edit::text(text, content.content_type.as_deref(), &mut undo);
            edited.or_else(|| text.contains(&self.suffix).then(|| text.replace(&self.suffix, "")))
        });
        (path.is_some() || body.is_some()).then(|| {
            let old = content.clone();
            Content { path: path.or(old.path), body: body.or(old.body), ..old }
        })
    }
}
