//! A token may be restricted to some entity types and fields, and its handle then shows only those.
//!
//! Queries, explanations, exports and replays read a [restricted snapshot](Snapshot::restricted).
//! Subscriptions share their reading among tokens, so their events are filtered on delivery. A
//! command that goes through neither is refused, unless `Request::allows_restriction` names it.

use std::collections::HashMap;

use reprise_model::consumer::Topic;
use reprise_model::names::quote;
use reprise_model::restriction::Restriction;
use reprise_model::{Result, StoredEvent};
use reprise_store::Snapshot;

use crate::Engine;

impl Engine {
    /// Returns a handle for a reader with this restriction.
    pub fn with_restriction(self, restriction: Option<&Restriction>) -> Self {
        match restriction {
            // A worker takes a snapshot of its own, and would read everything.
            Some(it) => Self { restriction: Some(it.clone()), workers: None, ..self },
            None => self,
        }
    }

    /// Returns the newest version, as far as this handle's reader may see it.
    pub(crate) fn visible_snapshot(&self) -> Result<Snapshot> {
        let whole = self.store.snapshot()?;
        Ok(match &self.restriction {
            Some(restriction) => whole.restricted(restriction),
            None => whole,
        })
    }

    /// Lists the fields that a restriction hides and that no entity type has.
    pub fn unmatched_fields<'a>(&self, restriction: &'a Restriction) -> Result<Vec<&'a str>> {
        let snapshot = self.store.snapshot()?;
        let tables = &snapshot.catalog().tables;
        let definitions: Vec<_> = tables.values().map(|table| table.definition()).collect();
        let fields = definitions.iter().map(|definition| &definition.fields);
        let types: Vec<_> = tables.keys().map(String::as_str).zip(fields).collect();
        Ok(restriction.unmatched(&types))
    }

    /// Gives the topic that this reader gets when it asks for one.
    pub(crate) fn narrowed(&self, topic: Topic) -> Result<Topic> {
        match (&self.restriction, topic) {
            (Some(restriction), Topic::Events(filter)) => {
                restriction.narrowed(filter).map(Topic::Events)
            }
            (Some(_), Topic::Changelog(view)) => {
                let name = view.clone();
                let snapshot = self.visible_snapshot()?;
                self.on_views(move |views, _| {
                    views.fingerprint(&snapshot, &name, snapshot.catalog().version)
                })?;
                Ok(Topic::Changelog(view))
            }
            (None, topic) => Ok(topic),
        }
    }

    /// Fails if a named consumer reads more than this reader may.
    pub(crate) fn require_visible_consumer(&self, name: &str, topic: &Topic) -> Result<()> {
        if self.narrowed(topic.clone())? != *topic {
            return Err(Restriction::refusal(&format!("the consumer {}", quote(name))));
        }
        Ok(())
    }

    /// Takes the hidden fields out of events that are about to be delivered.
    pub(crate) fn hide_fields(&self, events: &mut [StoredEvent]) -> Result<()> {
        let Some(restriction) = self.restriction.as_ref().filter(|_| !events.is_empty()) else {
            return Ok(());
        };
        let snapshot = self.store.snapshot()?;
        let mut by_type = HashMap::new();
        for StoredEvent { event, .. } in events {
            restriction.require(&event.entity_type)?;
            if !by_type.contains_key(&event.entity_type) {
                let fields = &snapshot.table(&event.entity_type)?.1.definition().fields;
                let hidden = restriction.redaction(&event.entity_type, fields);
                by_type.insert(event.entity_type.clone(), hidden);
            }
            by_type[&event.entity_type].hide(&mut event.payload, &snapshot.catalog().schemas)?;
        }
        Ok(())
    }
}
