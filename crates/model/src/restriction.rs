//! A restriction says what a token may see of a store: some entity types, and those without some
//! fields.
//!
//! To such a reader the other types and the hidden fields do not exist. A query that names one
//! fails, and never gets a NULL that it could take for the truth.

use std::sync::Arc;

use crate::fields::Fields;
use crate::names::{are_alike, quote};
use crate::redaction::Redaction;
use crate::{Error, ErrorKind, EventFilter, Result};

/// In the name of a hidden field, this stands for every entity type.
const ANY_TYPE: &str = "*";

#[derive(Clone, Debug, Default)]
pub struct Restriction {
    /// Without a list, every type is allowed.
    entity_types: Option<Arc<[String]>>,
    /// Each is `type.field` in lower case. Both names may have dots of their own.
    hidden: Arc<[String]>,
}

impl Restriction {
    /// An empty list of entity types allows all of them.
    pub fn new(entity_types: Vec<String>, hidden: &[String]) -> Result<Self> {
        let is_qualified = |name: &&String| {
            name.split_once('.')
                .is_some_and(|(before, after)| !before.is_empty() && !after.is_empty())
        };
        if let Some(name) = hidden.iter().find(|name| !is_qualified(name)) {
            return Err(Error::invalid(format!(
                "{} needs its entity type, as in customers.email, or *.email for every type",
                quote(name)
            )));
        }
        Ok(Self {
            entity_types: (!entity_types.is_empty()).then(|| entity_types.into()),
            hidden: hidden.iter().map(|name| name.to_lowercase()).collect(),
        })
    }

    /// Makes the error for something that may show any type or field.
    pub fn refusal(subject: &str) -> Error {
        let message = format!("{subject} needs a token that may see every entity type and field");
        Error::new(ErrorKind::Forbidden, message)
    }

    pub fn allows(&self, entity_type: &str) -> bool {
        let is_named = |types: &[String]| types.iter().any(|it| are_alike(it, entity_type));
        self.entity_types.as_deref().is_none_or(is_named)
    }

    pub fn require(&self, entity_type: &str) -> Result<()> {
        if self.allows(entity_type) {
            return Ok(());
        }
        let message = format!("this token may not use the entity type {}", quote(entity_type));
        Err(Error::new(ErrorKind::Forbidden, message))
    }

    /// Gives a filter that lets only allowed types pass. It fails if the filter names another.
    pub fn narrowed(&self, mut filter: EventFilter) -> Result<EventFilter> {
        filter.entity_types.iter().try_for_each(|entity_type| self.require(entity_type))?;
        if filter.entity_types.is_empty() {
            filter.entity_types = self.entity_types.as_deref().unwrap_or_default().to_vec();
        }
        Ok(filter)
    }

    /// Returns the payload names that are hidden in an entity type with these fields. A field may
    /// be named by its column too. A path into a field, such as `address.street`, hides that whole
    /// field.
    pub fn redaction(&self, entity_type: &str, fields: &Fields) -> Redaction {
        let named: Redaction = self.paths_in(entity_type).flat_map(starts_of).collect();
        let by_column = fields.iter().filter(|field| named.covers(&field.column));
        named.names().chain(by_column.map(|field| field.name.as_str())).collect()
    }

    /// Returns the hidden names that match no field of these entity types. They may be misspelled.
    pub fn unmatched<'a>(&'a self, types: &[(&str, &Fields)]) -> Vec<&'a str> {
        let matches = |name: &String| {
            let alone = Self { entity_types: None, hidden: [name.clone()].into() };
            types.iter().any(|(entity_type, fields)| {
                let redaction = alone.redaction(entity_type, fields);
                fields.iter().any(|field| redaction.covers(&field.name))
            })
        };
        self.hidden.iter().filter(|name| !matches(name)).map(String::as_str).collect()
    }

    fn paths_in(&self, entity_type: &str) -> impl Iterator<Item = &str> {
        let entity_type = entity_type.to_lowercase();
        self.hidden.iter().filter_map(move |name| {
            let after = |start: &str| name.strip_prefix(start)?.strip_prefix('.');
            after(&entity_type).or_else(|| after(ANY_TYPE))
        })
    }
}

/// For `a.b[0]` these are `a`, `a.b` and `a.b[0]`.
fn starts_of(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices(['.', '[']).map(|(end, _)| &path[..end]).chain([path])
}
