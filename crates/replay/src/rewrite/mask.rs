//! `--mask` replaces the values of some fields with pseudonyms. A pseudonym depends only on the key
//! and the value, so it is the same in every field and in every run.

use std::collections::{BTreeSet, HashMap, HashSet};

use reprise_model::names::alternatives;
use reprise_model::schema::Schemas;
use reprise_model::value::Number;
use reprise_model::{Error, Event, Result};

use super::{ParsedEvent, hash_with_key, like_uuid};
use crate::given::Given;
use crate::message::{Pattern, Step, Substitutes};

/// The pseudonym of a number has fifteen digits, which a float holds exactly.
const LEAST_NUMBER: u128 = 10u128.pow(14);
/// Shorter texts and numbers are equal to other values by chance, as an age is to a quantity.
const DISTINCT_TEXT: usize = 3;
const DISTINCT_NUMBER: usize = 6;
/// At most this many names of fields are kept for a message.
const MOST_NAMES: usize = 500;

pub struct Masks {
    key: [u8; 32],
    patterns: Vec<Given<Pattern>>,
    has_matched: Vec<bool>,
    /// In each of these entity types, some event has its entity's id in a masked field. All their
    /// ids are masked, so that an entity's other events neither show the id nor go to another
    /// entity.
    types_with_masked_ids: HashSet<String>,
    /// These names are suggested when a mask has matched nothing.
    names: BTreeSet<String>,
    first_failure: Option<Error>,
    schemas: Schemas,
}

impl Masks {
    pub fn new(secret: &str, patterns: &[Given<Pattern>], schemas: &Schemas) -> Self {
        let key = blake3::derive_key("Reprise replay masks", secret.trim().as_bytes());
        Self {
            key,
            patterns: patterns.to_vec(),
            has_matched: vec![false; patterns.len()],
            types_with_masked_ids: HashSet::new(),
            names: BTreeSet::new(),
            first_failure: None,
            schemas: schemas.clone(),
        }
    }

    /// Learns what the masks match in an event. It must see every event before the first is sent.
    pub fn survey(&mut self, mut parsed: ParsedEvent) {
        if self.patterns.is_empty() {
            return;
        }
        let entity_id = parsed.stored.event.entity_id.clone();
        match self.mask_fields(&mut parsed) {
            Ok(masked) if masked.contains_key(&entity_id) && is_distinct(&entity_id) => {
                self.types_with_masked_ids.insert(parsed.stored.event.entity_type);
            }
            Ok(_) => {}
            Err(error) => {
                self.first_failure.get_or_insert(error);
            }
        }
    }

    /// Fails for a mask that has matched nothing. A misspelled name would leave values in the clear.
    pub fn check(&self) -> Result<()> {
        let Some(unmatched) = self.has_matched.iter().position(|has_matched| !has_matched) else {
            return Ok(());
        };
        let pattern = &self.patterns[unmatched];
        let names =
            alternatives(&pattern.last_name(), "fields", self.names.iter().map(String::as_str));
        let advice = self.first_failure.as_ref().map_or(names, ToString::to_string);
        Err(Error::invalid(format!(
            "--mask {pattern} matches no field of the selected events, so nothing was sent. {advice}"
        )))
    }

    pub fn apply(&mut self, parsed: &mut ParsedEvent) -> Result<()> {
        if self.patterns.is_empty() {
            return Ok(());
        }
        let mut masked = self.mask_fields(parsed)?;
        let event = &parsed.stored.event;
        let is_masked_already = masked.values().any(|new| *new == event.entity_id);
        if self.types_with_masked_ids.contains(&event.entity_type) && !is_masked_already {
            let new = pseudonym(&self.key, &event.entity_id);
            let old = std::mem::replace(&mut parsed.stored.event.entity_id, new.clone());
            masked.insert(old, new);
        }
        if masked.is_empty() { Ok(()) } else { self.mask_elsewhere(parsed, &masked) }
    }

    /// Masks the fields that the patterns match. Returns each masked value with its pseudonym.
    fn mask_fields(&mut self, parsed: &mut ParsedEvent) -> Result<HashMap<String, String>> {
        for message in
            parsed.call.iter_mut().flat_map(|call| [&mut call.request, &mut call.response])
        {
            let text = message.unstructured().map(|it| String::from_utf8_lossy(&it).to_lowercase());
            for (pattern, has_matched) in self.patterns.iter().zip(&mut self.has_matched) {
                *has_matched |=
                    text.as_ref().is_some_and(|text| text.contains(&pattern.last_name()));
            }
            message.conceal(self.patterns.iter().map(|pattern| &**pattern));
        }
        let mut masked = HashMap::new();
        let is_in_doubt = self.has_matched.contains(&false);
        let mut mask = |path: &[Step], value: &str| {
            if is_in_doubt
                && self.names.len() < MOST_NAMES
                && let [.., Step::Name(name)] = path
            {
                self.names.insert(name.clone());
            }
            let mut is_matched = false;
            for (pattern, has_matched) in self.patterns.iter().zip(&mut self.has_matched) {
                if pattern.matches(path) {
                    *has_matched = true;
                    is_matched = true;
                }
            }
            if !is_matched || value.is_empty() {
                return None;
            }
            let new = masked.entry(value.to_owned()).or_insert_with(|| pseudonym(&self.key, value));
            Some(new.clone())
        };
        let id = &mut parsed.stored.event.entity_id;
        if let Some(new) = mask(&[Step::Name("entity_id".to_owned())], id) {
            *id = new;
        }
        parsed.edit(&self.schemas, &mut mask).map_err(|error| error.at("--mask"))?;
        Ok(masked)
    }

    /// Replaces the masked values in the rest of the event.
    fn mask_elsewhere(
        &self,
        parsed: &mut ParsedEvent,
        masked: &HashMap<String, String>,
    ) -> Result<()> {
        let distinct = masked.iter().filter(|(value, _)| is_distinct(value));
        let substitutes = Substitutes::new(distinct.map(|(old, new)| (old.as_str(), new.as_str())));
        let pseudonyms: HashSet<&str> = masked.values().map(String::as_str).collect();
        let replace = |path: &[Step], value: &str| match path {
            _ if pseudonyms.contains(value) => None,
            // A part of a URL's path that equals a masked value is that value, however short.
            [Step::Segment(_)] if masked.contains_key(value) => masked.get(value).cloned(),
            // The digits of one number may occur within another.
            _ if Number::parse(value).is_some() => {
                masked.get(value).filter(|_| is_distinct(value)).cloned()
            }
            _ => substitutes.in_text(value),
        };
        parsed.edit(&self.schemas, &mut |path, value| replace(path, value))?;
        parsed.replace_outside_values(&substitutes)?;
        let Event { entity_id, event_id, event_type, source_system, trace_id, .. } =
            &mut parsed.stored.event;
        for text in [entity_id, event_id, event_type, source_system, trace_id] {
            if let Some(new) = replace(&[], text) {
                *text = new;
            }
        }
        Ok(())
    }
}

/// Says whether a value is unlikely to equal another by chance.
pub fn is_distinct(value: &str) -> bool {
    let least = if Number::parse(value).is_some() { DISTINCT_NUMBER } else { DISTINCT_TEXT };
    value.len() >= least && !["true", "false"].contains(&value)
}

fn pseudonym(key: &[u8; 32], value: &str) -> String {
    let bits = hash_with_key(key, value);
    match like_uuid(value, || bits) {
        Some(uuid) => uuid,
        None if Number::parse(value).is_some() => {
            (LEAST_NUMBER + bits % (8 * LEAST_NUMBER)).to_string()
        }
        // Two pseudonyms would hide nothing.
        None if ["true", "false"].contains(&value) => "null".to_owned(),
        None if value.contains('@') => format!("{:016x}@example.com", bits as u64),
        None => format!("{:016x}", bits as u64),
    }
}
