//! Reads one entity's state, history or events.
//!
//! An id that never had an event is an error, since it is most likely mistyped. An entity that
//! merely did not exist at the chosen moment gives no rows.

use reprise_model::names::quote;
use reprise_model::{Error, Result, StoredEvent};
use reprise_query::{Answer, Session};

use crate::sql::Started;
use crate::{Engine, QueryOptions, Rows};

impl Engine {
    pub fn state(
        &self,
        entity_type: &str,
        entity_id: &str,
        options: &QueryOptions,
    ) -> Result<Rows> {
        self.read_entity(entity_type, entity_id, options, |session, entity_type, id| async move {
            session.state(&entity_type, &id).await
        })
        .map(Started::into_rows)
    }

    pub fn history(
        &self,
        entity_type: &str,
        entity_id: &str,
        options: &QueryOptions,
    ) -> Result<Rows> {
        self.read_entity(entity_type, entity_id, options, |session, entity_type, id| async move {
            session.history(&entity_type, &id).await
        })
        .map(Started::into_rows)
    }

    pub fn events_of(
        &self,
        entity_type: &str,
        entity_id: &str,
        options: &QueryOptions,
    ) -> Result<impl Iterator<Item = Result<StoredEvent>> + Send + use<>> {
        self.read_entity(entity_type, entity_id, options, |session, entity_type, id| async move {
            session.events_of(&entity_type, &id).await
        })
        .map(|started| started.batches.events())
    }

    /// Calls `read` with the type and the id, once the entity is known to have had an event.
    pub(crate) fn read_entity<F: Future<Output = Result<Answer>> + Send>(
        &self,
        entity_type: &str,
        entity_id: &str,
        options: &QueryOptions,
        read: impl FnOnce(Session, String, String) -> F + Send + 'static,
    ) -> Result<Started> {
        let entity_type = entity_type.to_owned();
        let entity_id = entity_id.to_owned();
        self.start(options, |session| async move {
            if !session.snapshot().has_entity(&entity_type, &entity_id)? {
                return Err(Error::not_found(format!(
                    "{} has no entity with the id {}",
                    quote(&entity_type),
                    quote(&entity_id)
                )));
            }
            read(session, entity_type, entity_id).await
        })
    }
}
