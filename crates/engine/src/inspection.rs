//! Runs `explain`, `blame` and `audit`. `reprise_inspect` does the work, and this module gives it a
//! session and the handle's limits.

use reprise_inspect::{Audit, Audited, Explanation, Question};
use reprise_model::{Error, Result, Zone};

use crate::sql::{Started, only_query};
use crate::{Engine, QueryOptions, Rows};

impl Engine {
    /// Finds the events that changed a query's result between two moments.
    pub fn explain(&self, question: Question) -> Result<Explanation> {
        let query = only_query(&question.sql)?
            .ok_or_else(|| Error::invalid("give one query to explain, such as a SELECT"))?
            .bind(&[])?;
        let timezone = question.timezone.clone();
        let session = self.session(&QueryOptions { timezone, ..QueryOptions::default() })?;
        self.tasks.run_within(&mut self.budget(), async move {
            reprise_inspect::explain(&session, &query, &question).await
        })
    }

    /// Finds the event that set each field of an entity.
    pub fn blame(
        &self,
        entity_type: &str,
        entity_id: &str,
        options: &QueryOptions,
    ) -> Result<Rows> {
        self.read_entity(entity_type, entity_id, options, |session, entity_type, id| async move {
            reprise_inspect::blame(&session, &entity_type, &id).await
        })
        .map(Started::into_rows)
    }

    /// Finds what looks wrong in the events that producers have sent.
    pub fn audit(&self, audit: Audit, timezone: Option<Zone>) -> Result<Audited> {
        let session = self.session(&QueryOptions { timezone, ..QueryOptions::default() })?;
        self.tasks.run_within(&mut self.budget(), async move {
            reprise_inspect::audit(&session, &audit).await
        })
    }
}
