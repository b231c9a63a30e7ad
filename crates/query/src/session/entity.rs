//! These methods read the state or the events of one entity, without any SQL.

use datafusion::prelude::{DataFrame, ident, lit};
use reprise_model::Result;
use reprise_store::Header;

use super::{Answer, Session};
use crate::fold::ORDER_KEYS;
use crate::from_engine;

impl Session {
    /// Returns one entity's row, if it exists at this session's bounds.
    pub async fn state(&self, entity_type: &str, entity_id: &str) -> Result<Answer> {
        let table = self.context.read_table(self.entities(entity_type)?).map_err(from_engine)?;
        self.answer(table.filter(ident("entity_id").eq(lit(entity_id))).map_err(from_engine)?).await
    }

    /// Returns one entity's events, in entity order.
    pub async fn history(&self, entity_type: &str, entity_id: &str) -> Result<Answer> {
        let hidden: Vec<&str> =
            Header::ALL[Header::visible().len()..].iter().map(|header| header.name()).collect();
        self.answer(
            self.in_entity_order(entity_type, entity_id)?
                .drop_columns(&hidden)
                .map_err(from_engine)?,
        )
        .await
    }

    /// Works like [`Self::history`], but gives the columns that whole events are made from.
    pub async fn events_of(&self, entity_type: &str, entity_id: &str) -> Result<Answer> {
        let columns = Header::ALL.map(Header::name);
        self.answer(
            self.in_entity_order(entity_type, entity_id)?
                .select_columns(&columns)
                .map_err(from_engine)?,
        )
        .await
    }

    fn in_entity_order(&self, entity_type: &str, entity_id: &str) -> Result<DataFrame> {
        let order = self
            .snapshot()
            .table(entity_type)?
            .1
            .definition_at(self.point.moment.version)
            .rules
            .order;
        let keys = order.keys(&ORDER_KEYS).iter().map(|header| ident(header.name()));
        let events =
            self.whole_events(Some(entity_type))?.filter(ident("entity_id").eq(lit(entity_id)));
        events.and_then(|events| events.sort_by(keys.collect())).map_err(from_engine)
    }
}
