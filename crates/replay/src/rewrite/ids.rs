//! A target may know other ids than the recorded ones: fresh ids that the replay makes up, and
//! captured ids that the target made. They are put into each event that is sent, and taken out of
//! each answer again, so that two runs can be compared.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use parking_lot::Mutex;
use reprise_model::names::quote;
use reprise_model::schema::Schemas;
use reprise_model::{Event, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::kinds::{Alias, ByTypedId, KindContext, Kinds, TypedId, root};
use super::{Capture, ParsedEvent, hash_with_key, like_uuid};
use crate::given::Given;
use crate::message::edit::{self, Edit, is_whole_number};
use crate::message::{Content, Step, text};
use crate::recent::Recent;
use crate::secrets::{Secrets, plain};

/// A field that holds an entity's id is named by the entity type and one of these endings.
const ID_ENDINGS: [&str; 6] = ["", "s", "id", "ids", "no", "number"];

/// At most this many names are kept for a note.
const MOST_NAMES: usize = 10;

/// Holds the flags that change ids: `--fresh-ids`, `--fresh-entities`, `--capture` and `--id-kind`.
pub struct IdOptions {
    pub fresh_events: bool,
    pub fresh_entities: bool,
    pub captures: Vec<Given<Capture>>,
    pub aliases: Vec<Alias>,
}

pub struct Ids {
    key: [u8; 32],
    /// A fresh id ends with this, unless it is a number or a UUID.
    suffix: String,
    fresh_events: bool,
    fresh_entities: bool,
    captures: Vec<Given<Capture>>,
    kinds: Kinds,
    /// These are hashes of the selected entities' ids. The hash of a number is seeded with the stem
    /// of its type's name.
    entities: HashSet<u64>,
    stems: BTreeSet<String>,
    schemas: Schemas,
    learned: Mutex<Learned>,
    /// Secrets are the other values that a target knows in place of recorded ones.
    pub secrets: Secrets,
}

#[derive(Default)]
struct Learned {
    fresh_back: Recent<String, String>,
    captured: ByTypedId<String>,
    captured_back: ByTypedId<String>,
    captured_kinds: BTreeSet<String>,
    /// A captured number was seen under each of these names, and was left as it was. The value is
    /// that number's kind, if it has only one.
    near_misses: BTreeMap<String, Option<String>>,
}

fn last_name(path: &[Step]) -> String {
    plain(Step::last_name(path).unwrap_or_default())
}

fn hash_of_number(stem: &str, id: &str) -> u64 {
    xxh3_64_with_seed(id.as_bytes(), xxh3_64(stem.as_bytes()))
}

impl Ids {
    pub fn new(options: IdOptions, salt: u64, schemas: &Schemas, secrets: Secrets) -> Self {
        let IdOptions { fresh_events, fresh_entities, captures, aliases } = options;
        let key = blake3::derive_key("Reprise replay ids", &salt.to_le_bytes());
        Self {
            suffix: format!("-{:08x}", hash_with_key(&key, "suffix") as u32),
            key,
            fresh_events,
            fresh_entities,
            captures,
            kinds: Kinds { aliases },
            entities: HashSet::new(),
            stems: BTreeSet::new(),
            schemas: schemas.clone(),
            learned: Mutex::default(),
            secrets,
        }
    }

    /// Takes note of an event's entity. With `--fresh-entities`, it must see every event before the
    /// first is sent.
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
        let offset = || (1 << 24) + hash_with_key(&self.key, "offset") % ((1 << 30) - (1 << 24));
        let number = id
            .parse::<u64>()
            .ok()
            .filter(|_| is_whole_number(id))
            .map(|number| (u128::from(number) + offset()).to_string());
        let Some(fresh) = number.or_else(|| like_uuid(id, || hash_with_key(&self.key, id))) else {
            return format!("{id}{}", self.suffix);
        };
        self.learned.lock().fresh_back.insert(fresh.clone(), id.to_owned());
        fresh
    }

    /// Lists the recorded ids that the answer to this event may replace.
    pub fn to_capture(&self, parsed: &ParsedEvent) -> Vec<(&Capture, TypedId)> {
        let each = self.captures.iter();
        let recorded = each.filter_map(|it| Some((&**it, it.recorded(parsed, &self.kinds)?)));
        recorded.filter(|(_, typed_id)| !self.is_known(typed_id)).collect()
    }

    /// Notes the id that the target made for a recorded one. Only the first counts, and it returns
    /// whether this was the first.
    pub fn capture(&self, recorded: &TypedId, made: &str) -> bool {
        let mut learned = self.learned.lock();
        let is_first = learned.captured.get(recorded).is_none();
        if is_first {
            learned.captured.insert(recorded, made.to_owned());
            let made = TypedId { kind: recorded.kind.clone(), id: made.to_owned() };
            learned.captured_back.insert(&made, recorded.id.clone());
            learned.captured_kinds.insert(made.kind);
        }
        is_first
    }

    /// Says whether the target has given a value for a recorded id or token.
    pub fn is_known(&self, typed_id: &TypedId) -> bool {
        self.learned.lock().captured.get(typed_id).is_some() || self.secrets.is_issued(&typed_id.id)
    }

    pub fn has_captures(&self) -> bool {
        !self.captures.is_empty()
    }

    /// Returns what the user should know at the end of a run.
    pub fn notes(&self) -> Vec<String> {
        let learned = self.learned.lock();
        let is_fruitless =
            self.has_captures() && learned.captured.is_empty() && !self.secrets.has_issued_any();
        let is_captured =
            |name: &str| learned.captured_kinds.iter().any(|it| root(it) == root(name));
        let misses = learned
            .near_misses
            .iter()
            .filter(|(name, kind)| !is_captured(name) || kind.as_ref() == Some(name));
        let misses = misses.map(|(name, kind)| {
            let flag = format!("{name}={}", kind.as_deref().unwrap_or("KIND")).replace(' ', "_");
            format!("numbers under {} were sent as recorded. If they are captured ids, give --id-kind {flag}", quote(name))
        });
        let fruitless = is_fruitless.then(|| "--capture found no id in any answer".to_owned());
        fruitless.into_iter().chain(misses).chain(self.secrets.note()).collect()
    }

    /// Returns the values in `typed_ids` of the ids that an event mentions.
    pub fn mentioned<T: Copy>(&self, parsed: &ParsedEvent, typed_ids: &ByTypedId<T>) -> Vec<T> {
        let event = &parsed.stored.event;
        let context = KindContext::of(parsed);
        let of_entity = || Vec::from_iter(self.kinds.of_name(&event.entity_type));
        let mut found = Vec::from_iter(typed_ids.find(&event.entity_id, of_entity).copied());
        let mut request = parsed.clone();
        if let Some(call) = &mut request.call {
            call.response = Default::default();
        }
        let _ = request.edit(&self.schemas, &mut |path, value| {
            in_words(path, value, &mut |path, value| {
                found.extend(typed_ids.find(value, || self.kinds.at(path, value, &context)));
                None
            })
        });
        found
    }

    fn made_id(&self, path: &[Step], value: &str, context: &KindContext) -> Option<String> {
        let mut learned = self.learned.lock();
        let kinds = || self.kinds.at(path, value, context);
        let made = learned.captured.find(value, kinds).cloned();
        if made.is_some() || learned.near_misses.len() >= MOST_NAMES {
            return made;
        }
        let others: Vec<String> = learned.captured.kinds_of(value).map(str::to_owned).collect();
        let name = Step::last_name(path).unwrap_or_default();
        let miss = match (&others[..], kinds().into_iter().next()) {
            ([], _) => None,
            // `customer: 7` may as well be an id as `order: 7` may be a rank.
            (_, None) => others
                .iter()
                .find(|it| root(it) == root(name) && !name.ends_with('s'))
                .map(|_| (name.to_owned(), Some(name.to_owned()))),
            (_, Some(kind)) if learned.captured_kinds.iter().any(|it| root(it) == root(&kind)) => {
                None
            }
            ([only], Some(kind)) => Some((kind, Some(only.clone()))),
            (_, Some(kind)) => Some((kind, None)),
        };
        learned.near_misses.extend(miss);
        None
    }

    /// Gives an event the ids that the target knows.
    pub fn apply(&self, parsed: &mut ParsedEvent) -> Result<()> {
        if !self.has_changes() {
            return Ok(());
        }
        let event_id = parsed.stored.event.event_id.clone();
        let entity_id = parsed.stored.event.entity_id.clone();
        let fresh_id = |path: &[Step], value: &str| {
            let is_key = matches!(path, [Step::Header(name)] if name.eq_ignore_ascii_case("idempotency-key"));
            let is_event = is_key
                || value == event_id && (!is_whole_number(value) || last_name(path) == "eventid");
            let is_fresh = self.fresh_events && is_event
                || self.fresh_entities && self.is_entity(path, value, &entity_id);
            is_fresh.then(|| self.fresh(value))
        };
        let context = KindContext::of(parsed);
        let edited = parsed.edit(&self.schemas, &mut |path, value| {
            let made =
                in_words(path, value, &mut |path, value| self.made_id(path, value, &context));
            made.or_else(|| fresh_id(path, value))
        });
        if self.fresh_entities || self.has_captures() {
            edited.map_err(|error| error.at("its ids cannot be replaced"))?;
        }
        let event = &mut parsed.stored.event;
        let of_entity = || Vec::from_iter(self.kinds.of_name(&event.entity_type));
        let made = self.learned.lock().captured.find(&entity_id, of_entity).cloned();
        let new = made.or_else(|| fresh_id(&[Step::Name("entity_id".to_owned())], &entity_id));
        event.entity_id = new.unwrap_or(entity_id);
        if self.fresh_events {
            event.event_id = self.fresh(&event_id);
        }
        Ok(())
    }

    fn has_changes(&self) -> bool {
        self.fresh_events || self.fresh_entities || self.has_captures()
    }

    pub fn recorded_id(&self, path: &[Step], value: &str, context: &KindContext) -> Option<String> {
        let learned = self.learned.lock();
        let captured = learned.captured_back.find(value, || self.kinds.at(path, value, context));
        let known = captured.or_else(|| learned.fresh_back.get(value)).cloned();
        known.or_else(|| value.contains(&self.suffix).then(|| value.replace(&self.suffix, "")))
    }

    /// Puts the recorded ids back into an answer or a call of the target. Returns `None` if it has
    /// none of the run's ids.
    pub fn undo(&self, content: &Content, context: &KindContext) -> Option<Content> {
        if !self.has_changes() {
            return None;
        }
        // A call with a recorded id that the target has replaced must not pass for the recorded call.
        let is_stale = |path: &[Step], value: &str| {
            let kinds = || self.kinds.at(path, value, context);
            content.method.is_some() && self.learned.lock().captured.find(value, kinds).is_some()
        };
        let mut undo = |path: &[Step], value: &str| {
            in_words(path, value, &mut |path, value| self.recorded_id(path, value, context))
                .or_else(|| is_stale(path, value).then(|| format!("{value} (stale)")))
        };
        let path = content.path.as_ref().and_then(|url| edit::url(url, &mut undo));
        let body = content.body.as_ref().and_then(|text| {
            let edited = text::edit(text, content.content_type.as_deref(), &mut undo);
            edited.or_else(|| text.contains(&self.suffix).then(|| text.replace(&self.suffix, "")))
        });
        (path.is_some() || body.is_some()).then(|| {
            let old = content.clone();
            Content { path: path.or(old.path), body: body.or(old.body), ..old }
        })
    }
}

/// Edits a value, or else its parts. An id may be a word of a header, a segment of a link, an
/// element of `7,8`, or the start of `7.json`.
fn in_words(path: &[Step], value: &str, edit: &mut Edit<'_>) -> Option<String> {
    edit(path, value).or_else(|| match (path, value.rsplit_once('.')) {
        ([Step::Header(_)], _) => edit::words(value, edit),
        ([Step::Segment(_)], Some((id, ending))) => Some(format!("{}.{ending}", edit(path, id)?)),
        _ if value.starts_with('/') || value.starts_with("http") => edit::url(value, edit),
        _ if value.contains(',') => edit::pieces(value, ",", |id| edit(path, id)),
        _ => None,
    })
}
