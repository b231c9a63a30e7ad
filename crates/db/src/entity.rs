//! Reading one entity.

use reprise_model::names::quote;
use reprise_model::{Error, Result, StoredEvent};
use reprise_query::{Answer, Session};

use crate::sql::Started;
use crate::{Database, QueryOptions, Rows};

impl Database {
    /// One entity's row of its entity table, or no row if it did not exist at that moment.
    /// An entity that never had an event is an error.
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

    /// One entity's rows of `history.<type>`, in entity order. An entity that never had an event is an error.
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

    /// One entity's whole events, in entity order. An entity that never had an event is an error.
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
        let (entity_type, entity_id) = (entity_type.to_owned(), entity_id.to_owned());
        self.start(options, |session| async move {
            if !session.has_entity(&entity_type, &entity_id).await? {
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
