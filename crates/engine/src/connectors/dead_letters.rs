//! Finds the dead letters that an entity's erasure takes.
//!
//! A letter gave no event, but it often shows whose it is, as when only its time is unreadable. Such
//! a letter goes with its own entity and no other. Any other letter goes if it mentions the id.

use std::sync::Arc;

use reprise_connect::{Mapping, MessageReader};
use reprise_model::connector::{ConnectorState, DeadLetter};
use reprise_model::json::{self, Member};
use reprise_model::names::quote;
use reprise_store::Catalog;

use super::{Settings, SourceSettings};

#[derive(Default)]
pub struct ErasedLetters {
    pub letters: Vec<Arc<DeadLetter>>,
    pub warnings: Vec<String>,
}

pub fn dead_letters_of(catalog: &Catalog, entity_type: &str, entity_id: &str) -> ErasedLetters {
    let mut found = ErasedLetters::default();
    for state in catalog.connectors.values().filter(|state| !state.dead_letters.is_empty()) {
        let mut reader = lenient_reader(state, catalog);
        let mut own = 0;
        let mut unreadable = Vec::new();
        for letter in &state.dead_letters {
            let owners = owners(letter, reader.as_mut());
            let is_it = |(other_type, id): &(String, String)| {
                id == entity_id && other_type.to_lowercase() == entity_type.to_lowercase()
            };
            if owners.iter().any(is_it) {
                own += 1;
            } else if owners.is_empty() && letter.mentions(entity_id) {
                let message = &letter.message;
                unreadable
                    .push(format!("partition {}, offset {}", message.partition, message.offset));
            } else {
                continue;
            }
            found.letters.push(letter.clone());
        }
        let source = quote(&state.connector.name);
        if own > 0 {
            found.warnings.push(format!("this entity's dead letters of {source} go too: {own}"));
        }
        if !unreadable.is_empty() {
            found.warnings.push(format!(
                "these dead letters of {source} cannot be read and mention the id, so they go too: {}",
                unreadable.join("; ")
            ));
        }
    }
    found
}

/// Builds a reader of a source's messages that asks for nothing but their entities.
fn lenient_reader(state: &ConnectorState, catalog: &Catalog) -> Option<MessageReader> {
    let Ok(Settings::Source(settings)) = Settings::of(&state.connector) else { return None };
    let given = &settings.mapping;
    if given.time.is_none() && given.event.is_empty() {
        return settings.reader("", catalog).ok();
    }
    let mut mapping = Mapping::default();
    mapping.entity_id.clone_from(&given.entity_id);
    mapping.unnest.clone_from(&given.unnest);
    mapping.message.clone_from(&given.message);
    mapping.key_format.clone_from(&given.key_format);
    mapping.time_value = Some("2000-01-01T00:00:00Z".to_owned());
    SourceSettings { mapping, ..*settings }.reader("", catalog).ok()
}

/// Returns the types and ids of the entities that a letter is about, as far as it shows them.
fn owners(letter: &DeadLetter, reader: Option<&mut MessageReader>) -> Vec<(String, String)> {
    let read = reader.map(|reader| reader.read(std::slice::from_ref(&letter.message)).batch);
    let batch = read.unwrap_or_default();
    if batch.is_empty() {
        return owner_of_event(letter).into_iter().collect();
    }
    batch.rows().map(|row| (row.entity_type().to_owned(), row.entity_id().to_owned())).collect()
}

/// An event in its own JSON form names its entity, whatever else is wrong with it.
fn owner_of_event(letter: &DeadLetter) -> Option<(String, String)> {
    let members = json::members(letter.message.value.as_ref()?.text()?).ok()?;
    let text = |name: &str| {
        let member: &Member<'_> = members.iter().find(|member| member.name == name)?;
        Some(member.value.text().to_owned()).filter(|text| !text.is_empty())
    };
    text("entity_type").zip(text("entity_id"))
}
