//! This module runs a plan, and answers the statements whose result is only text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use reprise_model::definition::View;
use reprise_model::{Error, Result};

use super::{Session, attempts};
use crate::dialect::types::sql_name;
use crate::sql::postgres;
use crate::{Query, from_engine, workers};

/// An answer is a result whose rows are still being computed.
pub struct Answer {
    /// The names are spelled as the store or the query spells them.
    pub columns: Vec<String>,
    pub rows: SendableRecordBatchStream,
    /// These are hints for the user, such as why a table is empty.
    pub notices: Vec<String>,
}

impl Session {
    pub async fn query(&self, query: Query) -> Result<Answer> {
        let frame = self.plan(postgres::rewrite(query.0)?).await?;
        match frame.logical_plan() {
            LogicalPlan::Explain(explain) if self.workers.is_some() => {
                let query = DataFrame::new(self.context.state(), (*explain.plan).clone());
                let stages = workers::display(&*self.physical_plan(&query).await?);
                return self.texts([("plan", stages.lines().map(str::to_owned).collect())]).await;
            }
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => {}
            _ => return self.answer(frame).await,
        }
        let plans = self.collect(frame).await?;
        let plans = plans.iter().flat_map(|rows| rows.column(1).as_string::<i32>()).flatten();
        self.texts([("plan", plans.flat_map(str::lines).map(str::to_owned).collect())]).await
    }

    pub async fn describe(&self, query: Query) -> Result<Answer> {
        let frame = self.plan(query.0).await?;
        let types = frame.schema().fields().iter().map(|field| sql_name(field.data_type()));
        self.texts([("column_name", self.column_names(&frame)), ("data_type", types.collect())])
            .await
    }

    pub async fn show_tables(&self) -> Result<Answer> {
        self.texts([("table_name", self.tables.all_names())]).await
    }

    pub async fn show_views(&self, views: &[Arc<View>]) -> Result<Answer> {
        let options = |view: &Arc<View>| {
            let each = view.options.iter().map(|(name, value)| format!("{name} = '{value}'"));
            each.collect::<Vec<_>>().join(", ")
        };
        self.texts([
            ("name", views.iter().map(|view| view.name.clone()).collect()),
            ("options", views.iter().map(options).collect()),
            ("query", views.iter().map(|view| view.query.clone()).collect()),
        ])
        .await
    }

    async fn texts<const N: usize>(&self, columns: [(&str, Vec<String>); N]) -> Result<Answer> {
        let rows = RecordBatch::try_from_iter(
            columns.map(|(name, texts)| (name, Arc::new(StringArray::from(texts)) as ArrayRef)),
        )
        .map_err(Error::bug)?;
        self.answer(self.context.read_batch(rows).map_err(from_engine)?).await
    }

    pub async fn answer(&self, frame: DataFrame) -> Result<Answer> {
        let columns = self.column_names(&frame);
        Ok(Answer { columns, rows: self.execute(frame).await?, notices: self.notices() })
    }

    /// Returns the rows of a frame, within the limits of the query that this task works for.
    pub async fn execute(&self, frame: DataFrame) -> Result<SendableRecordBatchStream> {
        if let Some(workers) = &self.workers
            && let Some(rows) = workers.execute(&frame, &self.tables).await?
        {
            return Ok(rows);
        }
        attempts::execute(frame).await.map_err(from_engine)
    }

    async fn physical_plan(&self, frame: &DataFrame) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(workers) = &self.workers
            && let Some((shared, _)) = workers.plan(frame, &self.tables).await?
        {
            return Ok(shared);
        }
        frame.create_physical_plan().await.map_err(from_engine)
    }

    pub(super) async fn collect(&self, frame: DataFrame) -> Result<Vec<RecordBatch>> {
        self.execute(frame).await?.try_collect().await.map_err(from_engine)
    }
}
