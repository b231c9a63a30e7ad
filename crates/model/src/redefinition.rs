//! A redefinition is what one commit changes of an entity type's definition.
//!
//! A type may gain its thousand fields one commit at a time. So the log and the checkpoint hold
//! only the differences, and an old definition is put together when somebody asks for it.

use serde::{Deserialize, Serialize};

use crate::definition::Definition;
use crate::fields::{Field, Fields};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redefinition {
    /// These fields are new or have widened. Each has its index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<(usize, Field)>,
    /// This holds everything but the fields, if any of that has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Box<Definition>>,
}

impl Redefinition {
    /// Fields are never taken away, so `new` has at least those of `old`.
    pub fn between(old: &Definition, new: &Definition) -> Self {
        assert!(old.fields.len() <= new.fields.len(), "a definition has lost fields");
        let fields = new.fields.iter().enumerate();
        let changed = fields.filter(|(index, field)| old.fields.get(*index) != Some(field));
        let settings = new.settings();
        Self {
            fields: changed.map(|(index, field)| (index, field.clone())).collect(),
            settings: (settings != old.settings()).then(|| Box::new(settings)),
        }
    }

    pub fn apply(&self, definition: &mut Definition) {
        if let Some(settings) = &self.settings {
            let fields = std::mem::take(&mut definition.fields);
            *definition = Definition { fields, ..(**settings).clone() };
        }
        for (index, field) in &self.fields {
            definition.fields.set(*index, field.clone());
        }
    }
}

impl Definition {
    /// Returns the same definition without its fields.
    pub fn settings(&self) -> Self {
        Self {
            fields: Fields::default(),
            rules: self.rules.clone(),
            decoded_before: self.decoded_before,
            retain: self.retain,
            retain_fields: self.retain_fields.clone(),
            null_misfits: self.null_misfits.clone(),
            captured_from: self.captured_from.clone(),
            has_tombstones: self.has_tombstones,
        }
    }
}
