//! These operators filter and project rows. A row that cannot be computed is reported, and the
//! others go on.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result as EngineResult;
use datafusion::physical_expr::PhysicalExpr;
use reprise_model::Result;
use reprise_query::from_engine;

use super::{Emit, ErrorSite, Node, Operator, Step};
use crate::changes::Changes;
use crate::codec::Codec;
use crate::parallel;

pub struct Expressions {
    /// Each expression, with the type that it must give.
    pub each: Vec<(Arc<dyn PhysicalExpr>, DataType)>,
    pub site: ErrorSite,
}

impl Expressions {
    pub fn evaluate(&self, input: &Changes) -> EngineResult<Vec<ArrayRef>> {
        let fields =
            input.columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(input.len()));
        let rows = RecordBatch::try_new_with_options(schema, input.columns.clone(), &options)?;
        let parts = parallel::parts(input.len());
        let evaluate = |(expression, data_type): &(Arc<dyn PhysicalExpr>, DataType)| {
            let of_rows = |rows: &RecordBatch| -> EngineResult<ArrayRef> {
                Ok(cast(&expression.evaluate(rows)?.into_array(rows.num_rows())?, data_type)?)
            };
            if parts.len() == 1 || expression.children().is_empty() {
                return of_rows(&rows);
            }
            let values = parallel::map(parts.clone(), true, |part| {
                of_rows(&rows.slice(part.start, part.len()))
            });
            let values: Vec<ArrayRef> = values.into_iter().collect::<EngineResult<_>>()?;
            Ok(concat(&values.iter().map(|part| &**part).collect::<Vec<_>>())?)
        };
        self.each.iter().map(evaluate).collect()
    }

    /// Finds the rows that fail by halving the input, and reports them. The values of the other
    /// rows go into `runs`, each run with the index of its first row. `offset` is that index for
    /// `input`.
    fn isolate(
        &self,
        step: &mut Step<'_>,
        input: &Changes,
        offset: usize,
        runs: &mut Vec<(usize, Changes)>,
    ) -> Result<()> {
        match self.evaluate(input) {
            Ok(columns) => runs.push((
                offset,
                Changes { columns, weights: input.weights.clone(), causes: input.causes.clone() },
            )),
            Err(error) if input.len() == 1 => {
                let row = Codec::of(&input.columns)?.encode(&input.columns)?;
                let message = from_engine(error).to_string();
                step.report_error(
                    self.site,
                    row.get(0),
                    &message,
                    input.weights[0],
                    input.causes[0],
                )?;
            }
            Err(_) => {
                let half = input.len() / 2;
                self.isolate(step, &input.slice(0, half), offset, runs)?;
                self.isolate(step, &input.slice(half, input.len()), offset + half, runs)?;
            }
        }
        Ok(())
    }

    fn runs(&self, step: &mut Step<'_>, input: &Changes) -> Result<Vec<(usize, Changes)>> {
        let mut runs = Vec::new();
        if !input.is_empty() {
            self.isolate(step, input, 0, &mut runs)?;
        }
        Ok(runs)
    }

    /// Returns the rows for which the only expression is true.
    pub fn passing(&self, step: &mut Step<'_>, input: &Changes) -> Result<Vec<u32>> {
        let mut rows = Vec::new();
        for (offset, run) in self.runs(step, input)? {
            let results = run.columns[0].as_boolean();
            let is_true = match results.nulls() {
                Some(nulls) => results.values() & nulls.inner(),
                None => results.values().clone(),
            };
            rows.extend(is_true.set_indices().map(|row| (offset + row) as u32));
        }
        Ok(rows)
    }

    pub fn filter(&self, step: &mut Step<'_>, input: Changes) -> Result<Changes> {
        let rows = self.passing(step, &input)?;
        if rows.len() == input.len() { Ok(input) } else { input.take(rows) }
    }
}

pub struct Project {
    pub input: Node,
    pub expressions: Expressions,
}

impl Operator for Project {
    fn only_adds(&self) -> bool {
        self.input.only_adds()
    }

    fn fans_out(&self) -> bool {
        self.input.fans_out()
    }

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        self.input.run(step, &mut |step, input| {
            let runs = self.expressions.runs(step, &input)?;
            emit(step, Changes::merge(runs.into_iter().map(|(_, run)| run))?)
        })
    }
}

pub struct Filter {
    pub input: Node,
    pub condition: Expressions,
}

impl Operator for Filter {
    fn only_adds(&self) -> bool {
        self.input.only_adds()
    }

    fn fans_out(&self) -> bool {
        self.input.fans_out()
    }

    fn run(&self, step: &mut Step<'_>, emit: Emit<'_>) -> Result<()> {
        self.input.run(step, &mut |step, input| {
            let passing = self.condition.filter(step, input)?;
            emit(step, passing)
        })
    }
}
