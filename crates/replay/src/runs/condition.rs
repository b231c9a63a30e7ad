//! `--expect` and `--fails-when` are SQL conditions on the rows of a run. This module finds the
//! rows that meet or miss one.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::catalog::TableProvider;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::prelude::{DataFrame, ident, lit};
use reprise_model::{Error, Result, Zone};
use reprise_query::tables::{RunProvider, in_memory};
use reprise_query::{from_engine, row_condition};

use super::{Runs, table};

/// The planner recurses as deep as a condition has operators.
const STACK_BYTES: usize = 256 << 20;

#[derive(Clone, Debug)]
pub struct Condition {
    text: String,
    zone: Zone,
}

/// Counts the rows that were found.
pub struct Found {
    pub rows: i64,
    /// Describes the first of them for a message.
    pub first: String,
}

impl Condition {
    /// Tries the condition on an empty run, so that a mistake in it shows before anything is sent.
    pub fn new(text: &str, zone: &Zone) -> Result<Self> {
        let condition = Self::unchecked(text, zone);
        condition.find(in_memory(table::batch(&[], zone)?)?, true)?;
        Ok(condition)
    }

    pub(crate) fn unchecked(text: &str, zone: &Zone) -> Self {
        Self { text: text.to_owned(), zone: zone.clone() }
    }

    pub fn met_by(&self, runs: &Runs, name: &str) -> Result<Option<Found>> {
        self.find(runs.run(name, &self.zone)?, true)
    }

    /// Finds the rows that do not meet the condition. An event that was not sent does not count.
    pub fn missed_by(&self, runs: &Runs, name: &str) -> Result<Option<Found>> {
        self.find(runs.run(name, &self.zone)?, false)
    }

    fn find(&self, table: Arc<dyn TableProvider>, meeting: bool) -> Result<Option<Found>> {
        let work = || {
            let rows = row_condition::rows(table, &self.text, meeting, &self.zone)?;
            let was_sent = ident("outcome").in_list(vec![lit("skipped"), lit("held_back")], true);
            let rows = rows.filter(lit(meeting).or(was_sent)).map_err(from_engine)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(Error::unavailable)?.block_on(found(rows)).map_err(from_engine)
        };
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
            thread
                .map_err(Error::unavailable)?
                .join()
                .map_err(|_| Error::bug("the condition's thread died"))?
        })
    }
}

async fn found(rows: DataFrame) -> datafusion::error::Result<Option<Found>> {
    let counted = rows.clone().aggregate(Vec::new(), vec![count(lit(1))])?.collect().await?;
    let count =
        counted.iter().flat_map(|it| it.column(0).as_primitive::<Int64Type>()).flatten().sum();
    if count == 0 {
        return Ok(None);
    }
    let first = rows.sort_by(vec![ident("sequence")])?.limit(0, Some(1))?.collect().await?;
    Ok(first.iter().find(|rows| rows.num_rows() > 0).map(|row| {
        let text = |name: &str| row[name].as_string::<i32>().iter().flatten().collect::<String>();
        let event =
            format!("{}/{}, event {}", text("entity_type"), text("entity_id"), text("event_id"));
        let status = row["status"].as_primitive::<Int64Type>().iter().flatten().next();
        let first = match status {
            Some(status) => {
                format!("{} {} with status {status} ({event})", text("method"), text("path"))
            }
            None => event,
        };
        Found { rows: count, first }
    }))
}
