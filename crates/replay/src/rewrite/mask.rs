//! Pseudonyms. One depends on the key and the value alone, so it is the same in every field and run.

use std::collections::HashMap;

use reprise_model::Result;
use reprise_model::schema::Schemas;
use reprise_model::value::Number;

use super::{Cargo, like_uuid, scrambled};
use crate::given::Given;
use crate::message::{Pattern, Step};

/// Fifteen digits fit a float.
const LEAST_NUMBER: u128 = 10u128.pow(14);

pub struct Masks {
    key: [u8; 32],
    patterns: Vec<Given<Pattern>>,
    has_matched: Vec<bool>,
    leaks_in_ids: bool,
    schemas: Schemas,
}

impl Masks {
    pub fn new(secret: &str, patterns: &[Given<Pattern>], schemas: &Schemas) -> Self {
        let key = blake3::derive_key("Reprise replay masks", secret.trim().as_bytes());
        Self {
            key,
            patterns: patterns.to_vec(),
            has_matched: vec![false; patterns.len()],
            leaks_in_ids: false,
            schemas: schemas.clone(),
        }
    }

    pub fn apply(&mut self, cargo: &mut Cargo) -> Result<()> {
        if self.patterns.is_empty() {
            return Ok(());
        }
        for message in
            cargo.call.iter_mut().flat_map(|call| [&mut call.request, &mut call.response])
        {
            message.conceal(self.patterns.iter().map(|pattern| &**pattern));
        }
        let mut masked = HashMap::new();
        let mut mask = |path: &[Step], value: &str| {
            // A URL has no names, so a value is known there only by having been masked elsewhere.
            if let [Step::Segment(_)] = path {
                return masked.get(value).cloned();
            }
            let matching = self
                .patterns
                .iter()
                .zip(&mut self.has_matched)
                .filter(|(pattern, _)| pattern.matches(path));
            let is_masked = matching.map(|(_, has_matched)| *has_matched = true).count() > 0
                && !value.is_empty();
            is_masked.then(|| {
                masked
                    .entry(value.to_owned())
                    .or_insert_with(|| pseudonym(&self.key, value))
                    .clone()
            })
        };
        let id = &mut cargo.stored.event.entity_id;
        mask(&[Step::Name("entity_id".to_owned())], id).into_iter().for_each(|new| *id = new);
        cargo.edit(&self.schemas, &mut mask).map_err(|error| error.at("--mask"))?;
        let id = &cargo.stored.event.entity_id;
        self.leaks_in_ids |= masked.contains_key(id) && Number::parse(id).is_none();
        Ok(())
    }

    /// A misspelled name would leave values in the clear.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let unmatched =
            self.patterns.iter().zip(&self.has_matched).filter(|(_, has_matched)| !**has_matched);
        let leak = self.leaks_in_ids.then(|| {
            "a masked value is also an entity's id, which only --mask entity_id hides".to_owned()
        });
        unmatched.map(|(pattern, _)| format!("--mask {pattern} matched no field")).chain(leak)
    }
}

fn pseudonym(key: &[u8; 32], value: &str) -> String {
    let bits = scrambled(key, value);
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
