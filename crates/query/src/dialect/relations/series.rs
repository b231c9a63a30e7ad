//! This module plans `generate_series` and `range` in `FROM`.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, UnnestOptions};
use datafusion::logical_expr::planner::PlannedRelation;
use datafusion::logical_expr::{LogicalPlanBuilder, cast};
use datafusion::prelude::ident;
use datafusion::sql::sqlparser::ast::{FunctionArg, FunctionArgExpr, TableFactor};
use reprise_model::Error;

use super::Context;
use crate::dialect::types::Kind;
use crate::dialect::typing::{Typed, Typer};
use crate::to_engine;

const COLUMN: &str = "value";

impl Context<'_> {
    /// Returns `None` for any other table.
    pub(super) fn series(&mut self, table: &TableFactor) -> Result<Option<PlannedRelation>> {
        let TableFactor::Table { name, args: Some(given), alias, .. } = table else {
            return Ok(None);
        };
        let function = name.to_string();
        if !["generate_series", "range"].contains(&function.as_str()) {
            return Ok(None);
        }
        let typer = Typer { schema: &DFSchema::empty(), zone: self.zone };
        let mut arguments = Vec::new();
        for argument in &given.args {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument else {
                return Ok(None);
            };
            let argument = self.planner.sql_to_expr(argument.clone(), typer.schema)?;
            arguments.push(typer.typed(argument).map_err(to_engine)?);
        }
        let times = match function.as_str() {
            "range" => None,
            _ => typer.series(arguments.clone()).map_err(to_engine)?,
        };
        let rows = match times {
            Some(times) => LogicalPlanBuilder::empty(true)
                .project([times.expr.alias(COLUMN)])?
                .unnest_columns_with_options(
                    vec![COLUMN.into()],
                    UnnestOptions::new().with_preserve_nulls(false),
                )?,
            None if arguments.iter().all(|it| matches!(it.kind(), Kind::Integer | Kind::Null)) => {
                self.whole_numbers(&function, arguments)?
            }
            None if arguments.iter().any(|it| it.kind() == Kind::Decimal) => {
                return Err(to_engine(Error::invalid(format!(
                    "not supported: {function} of decimals"
                ))));
            }
            None => return Ok(None),
        };
        Ok(Some(PlannedRelation::new(rows.build()?, alias.clone())))
    }

    /// DataFusion's own series takes only `BIGINT`, and makes its rows as they are read.
    fn whole_numbers(&self, function: &str, arguments: Vec<Typed>) -> Result<LogicalPlanBuilder> {
        let is_narrow =
            function != "range" && arguments.iter().all(|it| it.data_type != DataType::Int64);
        let mut wide = Vec::new();
        for argument in arguments {
            wide.push(argument.to(&DataType::Int64).map_err(to_engine)?.expr);
        }
        let source = self.planner.context_provider().get_table_function_source(function, wide)?;
        let rows = LogicalPlanBuilder::scan(format!("\"{function}()\""), source, None)?;
        if is_narrow {
            rows.project([cast(ident(COLUMN), DataType::Int32).alias(COLUMN)])
        } else {
            Ok(rows)
        }
    }
}
