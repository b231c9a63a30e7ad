//! This module evaluates an SQL expression over the cells of one row of a file.
//!
//! Cells have no types. Those that spell numbers are first tried as numbers, so that `amount > 100`
//! compares amounts. If that fails, as for `substr(code, 1, 2)`, all are text. Each row is judged by
//! itself, so its result does not depend on its neighbours.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as EngineResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Ident};
use reprise_model::value::{Class, Value};
use reprise_model::{Error, Result, Zone};

use crate::engine::engine_state;
use crate::sql::tokens;
use crate::value::shown;
use crate::{dialect, from_engine, to_engine};

/// More mixes of types than this are planned again when they come back.
const KEPT_PLANS: usize = 1000;

type Planned = Result<(SchemaRef, Arc<dyn PhysicalExpr>)>;

pub struct RowExpression {
    /// In this expression, the inputs are named by their numbers.
    expr: ast::Expr,
    inputs: Vec<String>,
    state: SessionState,
    plans: Mutex<HashMap<Vec<DataType>, Planned>>,
}

impl RowExpression {
    pub fn parse(text: &str, zone: &Zone) -> Result<Self> {
        let mut expr = tokens::expression(text)?;
        let mut inputs = Vec::new();
        dialect::all_expressions(&mut expr, |part| {
            let names = match part {
                ast::Expr::Identifier(name) => std::slice::from_ref(name),
                ast::Expr::CompoundIdentifier(names) => names,
                _ => return,
            };
            let path: Vec<&str> = names.iter().map(|name| name.value.as_str()).collect();
            inputs.push(path.join("."));
            *part = ast::Expr::Identifier(Ident::new(input_name(inputs.len() - 1)));
        });
        dialect::prepare(&mut expr)?;
        Ok(Self { expr, inputs, state: engine_state(zone)?, plans: Mutex::default() })
    }

    /// Returns the columns or paths that it reads.
    pub fn inputs(&self) -> &[String] {
        &self.inputs
    }

    /// Takes one text for each input. NULL is empty, in both directions.
    pub fn evaluate(&self, cells: &[&str]) -> Result<String> {
        self.run(cells.iter().map(|cell| typed(cell)).collect())
            .or_else(|error| self.run(cells.iter().map(|cell| text(cell)).collect()).or(Err(error)))
    }

    fn run(&self, values: Vec<ScalarValue>) -> Result<String> {
        let (schema, expr) = {
            let mut plans = self.plans.lock().unwrap_or_else(PoisonError::into_inner);
            if plans.len() > KEPT_PLANS {
                plans.clear();
            }
            let types = values.iter().map(ScalarValue::data_type).collect();
            plans.entry(types).or_insert_with_key(|types| self.plan(types)).clone()?
        };
        let evaluate = || -> EngineResult<String> {
            let columns = values.iter().map(ScalarValue::to_array).collect::<EngineResult<_>>()?;
            let one_row = RecordBatchOptions::new().with_row_count(Some(1));
            let row = RecordBatch::try_new_with_options(schema, columns, &one_row)?;
            let result = shown(&expr.evaluate(&row)?.into_array(1)?).map_err(to_engine)?;
            Ok(ArrayFormatter::try_new(&result, &FormatOptions::new())?.value(0).try_to_string()?)
        };
        evaluate().map_err(from_engine)
    }

    fn plan(&self, types: &[DataType]) -> Planned {
        let fields = types
            .iter()
            .enumerate()
            .map(|(number, data_type)| Field::new(input_name(number), data_type.clone(), true));
        let columns = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let plan = || {
            let schema = Arc::new(DFSchema::try_from(columns.clone())?);
            let written = ExprWithAlias { expr: self.expr.clone(), alias: None };
            let expr = self.state.create_logical_expr_from_sql_expr(written, &schema)?;
            let row = EmptyRelation { produce_one_row: true, schema: schema.clone() };
            let plan = LogicalPlanBuilder::new(LogicalPlan::EmptyRelation(row)).project([expr])?;
            let options = self.state.config_options();
            let plan =
                self.state.analyzer().execute_and_check(plan.build()?, options, |_, _| {})?;
            let expr = plan.expressions().remove(0);
            if expr.exists(|part| Ok(varies(part)))? {
                return EngineResult::Ok(None);
            }
            let context = SimplifyContext::builder()
                .with_schema(schema.clone())
                .with_config_options(options.clone());
            let expr = ExprSimplifier::new(context.build()).simplify(expr)?;
            let expr = dialect::lazy_value(expr)?.data;
            create_physical_expr(&expr, &schema, self.state.execution_props(), &Default::default())
                .map(Some)
        };
        let physical = plan()
            .map_err(from_engine)?
            .ok_or_else(|| Error::invalid("it would give another value at every import"))?;
        Ok((columns, physical))
    }
}

fn varies(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    expr.is_volatile_node() || matches!(call.name(), "now" | "current_date" | "current_time")
}

fn input_name(number: usize) -> String {
    format!("input_{number}")
}

fn text(cell: &str) -> ScalarValue {
    ScalarValue::Utf8(Some(cell.to_owned()).filter(|cell| !cell.is_empty()))
}

fn typed(cell: &str) -> ScalarValue {
    let value = Value::of_cell(cell);
    match (value, value.class()) {
        (Value::Number(number), Class::Whole) => ScalarValue::Int64(number.to_whole()),
        (Value::Number(number), Class::Decimal { scale }) => {
            ScalarValue::Decimal128(number.to_decimal(scale), 38, scale as i8)
        }
        _ => text(cell),
    }
}
