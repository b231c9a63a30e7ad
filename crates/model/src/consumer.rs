//! A subscription reads a [`Topic`]. If it is a named consumer, the store remembers how far it has
//! come, and which events it had to park.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::{Event, Position};

/// A filter chooses the events that a subscription gives. An empty list lets all pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EventFilter {
    /// Only events of these entity types pass.
    pub entity_types: Vec<String>,
    /// Only events of the entities with these ids pass.
    pub entity_ids: Vec<String>,
    /// Only events of these types pass.
    pub event_types: Vec<String>,
}

impl EventFilter {
    #[doc(hidden)]
    pub fn passes(&self, event: &Event) -> bool {
        let allows = |wanted: &[String], text: &String| wanted.is_empty() || wanted.contains(text);
        self.passes_type(&event.entity_type)
            && allows(&self.entity_ids, &event.entity_id)
            && allows(&self.event_types, &event.event_type)
    }

    /// Entity types match in any letter case, as their tables do.
    #[doc(hidden)]
    pub fn passes_type(&self, entity_type: &str) -> bool {
        self.entity_types.is_empty()
            || self.entity_types.iter().any(|wanted| wanted.eq_ignore_ascii_case(entity_type))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Events(EventFilter),
    /// The topic is the changelog of the view with this name.
    Changelog(String),
}

impl Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let filter = match self {
            Self::Changelog(view) => return write!(f, "the view {view}"),
            Self::Events(filter) => filter,
        };
        let lists = [
            ("entity_type", &filter.entity_types),
            ("entity_id", &filter.entity_ids),
            ("event_type", &filter.event_types),
        ];
        let given = lists.iter().filter(|(_, list)| !list.is_empty());
        let conditions: Vec<String> =
            given.map(|(name, list)| format!("{name} {}", list.join(" or "))).collect();
        if conditions.is_empty() {
            f.write_str("all events")
        } else {
            write!(f, "events with {}", conditions.join(" and "))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumer {
    pub topic: Topic,
    /// Everything through this position, or this version of a changelog, is done or parked.
    pub cursor: i64,
    /// These events kept failing. Each has its last error.
    pub parked: BTreeMap<Position, String>,
    /// The consumer belongs to the token with this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

/// A step is a consumer's progress. Its first step creates the consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerStep {
    pub topic: Topic,
    pub cursor: i64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parked: Vec<(Position, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unparked: Vec<Position>,
    /// The owner is taken only while the consumer has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl ConsumerStep {
    pub fn to(topic: Topic, cursor: i64) -> Self {
        Self { topic, cursor, parked: Vec::new(), unparked: Vec::new(), owner: None }
    }
}

impl Consumer {
    pub fn new(topic: Topic) -> Self {
        Self { topic, cursor: 0, parked: BTreeMap::new(), owner: None }
    }

    pub fn apply(&mut self, step: ConsumerStep) {
        self.cursor = self.cursor.max(step.cursor);
        self.owner = self.owner.take().or(step.owner);
        self.parked.extend(step.parked);
        self.parked.retain(|position, _| !step.unparked.contains(position));
    }
}
