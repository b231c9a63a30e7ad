//! A [`Target`] says what an erasure is to remove: whole entities, one commit, or the values of
//! some fields.

use std::sync::Arc;

use reprise_model::connector::DeadLetter;
use reprise_model::{RecordTime, Version};

#[derive(Clone)]
pub enum Target {
    /// Whole entities go. `is_expired` says that a retention chose them, and not a user.
    Entities {
        entity_type: String,
        ids: Vec<String>,
        is_expired: bool,
        /// The sources' messages that go with them.
        dead_letters: Vec<Arc<DeadLetter>>,
    },
    Version(Version),
    /// The events stay, and lose these fields. A retention names no entity, and so means all.
    Values {
        entity_type: String,
        entity_id: Option<String>,
        fields: Vec<ErasedField>,
        dead_letters: Vec<Arc<DeadLetter>>,
    },
}

impl Target {
    /// Describes the target for `system.versions`, and therefore names no entity.
    pub(super) fn description(&self) -> String {
        match self {
            Self::Entities { entity_type, is_expired: true, .. } => {
                format!("the retention of {entity_type}")
            }
            Self::Entities { entity_type, .. } => format!("an entity of {entity_type}"),
            Self::Version(version) => format!("version {version}"),
            Self::Values { entity_type, entity_id, fields, .. } => {
                let columns: Vec<&str> = fields.iter().map(|field| field.column.as_str()).collect();
                match entity_id {
                    Some(_) => format!("{} of an entity of {entity_type}", columns.join(", ")),
                    None => format!("the retention of {} in {entity_type}", columns.join(", ")),
                }
            }
        }
    }

    /// Returns the entities whose later events would have to be erased too.
    pub(super) fn entity_ids(&self) -> &[String] {
        match self {
            Self::Entities { ids, .. } => ids,
            Self::Values { entity_id, .. } => entity_id.as_slice(),
            Self::Version(_) => &[],
        }
    }

    pub(super) fn dead_letters(&self) -> &[Arc<DeadLetter>] {
        match self {
            Self::Entities { dead_letters, .. } | Self::Values { dead_letters, .. } => dead_letters,
            Self::Version(_) => &[],
        }
    }

    /// Returns whether a dead letter that comes meanwhile may have to go too.
    pub(super) fn takes_dead_letters(&self) -> bool {
        self.named_id().is_some() || matches!(self, Self::Values { entity_id: Some(_), .. })
    }

    pub(super) fn may_have(&self, name: &str) -> bool {
        !matches!(self, Self::Entities { entity_type, .. } if entity_type != name)
    }

    /// Returns the entity that a user has named, if its id is to go.
    pub fn named_id(&self) -> Option<&str> {
        match self {
            Self::Entities { ids, is_expired: false, .. } => ids.first().map(String::as_str),
            _ => None,
        }
    }
}

/// A field whose values are to go.
#[derive(Clone)]
pub struct ErasedField {
    pub column: String,
    /// If this is set, only the values that both happened and were recorded before this time go.
    pub before: Option<RecordTime>,
}
