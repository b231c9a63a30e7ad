//! Explain, blame and audit.

use reprise_inspect::{Audit, Audited, Explanation, Question};
use reprise_model::{Error, Result, Zone};
use reprise_query::Statement;

use crate::sql::{Started, bind};
use crate::{Database, QueryOptions, Rows};

#[doc(hidden)]
impl Database {
    pub fn explain(&self, question: Question) -> Result<Explanation> {
        let options =
            QueryOptions { timezone: question.timezone.clone(), ..QueryOptions::default() };
        let Ok([Statement::Query(query)]) =
            <[_; 1]>::try_from(reprise_query::parse_script(&question.sql)?)
        else {
            return Err(Error::invalid("give one query to explain, such as a SELECT"));
        };
        let (query, session) = (bind(query, &options)?, self.session(&options)?);
        self.tasks.run_within(&mut self.budget.clone(), async move {
            reprise_inspect::explain(&session, &query, &question).await
        })
    }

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

    pub fn audit(&self, audit: Audit, timezone: Option<Zone>) -> Result<Audited> {
        let session = self.session(&QueryOptions { timezone, ..QueryOptions::default() })?;
        self.tasks.run_within(&mut self.budget.clone(), async move {
            reprise_inspect::audit(&session, &audit).await
        })
    }
}
