//! A window call such as `TUMBLE` stays one step of a logical plan, so that the optimizer keeps it
//! whole and the compiler finds it.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, DFSchemaRef, Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use reprise_query::window::{END, START, Shape, WindowCall};

/// The step has its input's columns, and then the window's start and end.
#[derive(Debug)]
pub struct WindowNode {
    pub call: WindowCall,
    schema: DFSchemaRef,
}

impl WindowNode {
    pub fn plan(call: WindowCall) -> Result<LogicalPlan> {
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::new(call)?) }))
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(extension) = plan {
            extension.node.as_any().downcast_ref()
        } else {
            None
        }
    }

    fn new(call: WindowCall) -> Result<Self> {
        let bounds = Schema::new(
            [START, END].map(|name| Field::new(name, call.bound_type.clone(), true)).to_vec(),
        );
        Ok(Self { schema: Arc::new(call.input.schema().join(&DFSchema::try_from(bounds)?)?), call })
    }

    fn identity(&self) -> (&LogicalPlan, String) {
        let WindowCall { input, time, partition_by, shape, .. } = &self.call;
        (input, format!("{time} by {partition_by:?} in {shape:?}"))
    }
}

impl PartialEq for WindowNode {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for WindowNode {}

impl PartialOrd for WindowNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl Hash for WindowNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl UserDefinedLogicalNodeCore for WindowNode {
    fn name(&self) -> &str {
        "Windows"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.call.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.call.partition_by.iter().chain([&self.call.time]).cloned().map(Expr::Column).collect()
    }

    /// A row that a later filter drops still keeps its session going.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let first = if matches!(self.call.shape, Shape::Session { .. }) {
            0
        } else {
            self.schema.fields().len() - 2
        };
        self.schema.fields()[first..].iter().map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Windows: {}", self.identity().1)
    }

    fn with_exprs_and_inputs(
        &self,
        expressions: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        let mut partition_by: Vec<_> = expressions
            .into_iter()
            .filter_map(|expr| expr.unalias().try_as_col().cloned())
            .collect();
        let (time, input) = partition_by
            .pop()
            .zip(inputs.pop())
            .ok_or_else(|| internal_datafusion_err!("a window lost its time"))?;
        Self::new(WindowCall {
            input,
            time,
            partition_by,
            shape: self.call.shape.clone(),
            bound_type: self.call.bound_type.clone(),
        })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let width = self.call.input.schema().fields().len();
        Some(vec![output_columns.iter().copied().filter(|index| *index < width).collect()])
    }
}
