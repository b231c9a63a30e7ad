//! This module finds the types of a query's parameters from the places in which they stand.
//!
//! In `WHERE amount > $1 LIMIT $2`, the dialect converts `$1` to the type of `amount` as it plans the
//! comparison. It leaves `LIMIT` to DataFusion, whose coercion then casts `$2`. Nothing is run.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF, ScalarUDFImpl};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use reprise_model::Result;

use super::Session;
use crate::dialect::OpenParameter;
use crate::sql::parameters::{Open, Usage};
use crate::sql::time_clauses::{self, Axis};
use crate::sql::{postgres, tokens};
use crate::tables::postgres::array_oid;
use crate::{PostgresType, Query, Value, exact_column_type, from_engine};

const OID_OF_OID: u32 = 26;

impl Session {
    /// Gives PostgreSQL's oid of the type of each parameter without a value, if its place has a type.
    pub async fn parameter_types(
        mut self,
        query: Query,
        values: &[Option<Value>],
    ) -> Result<Vec<Option<u32>>> {
        self.ignores_time_clauses = true;
        let (Query(tokens), places) = Query(postgres::rewrite(query.0)?).bind_some(values)?;
        let mut parameters = HashMap::new();
        for place in &places {
            let parameter = OpenParameter::new(place.function_name());
            self.context.register_udf(ScalarUDF::new_from_impl(parameter.clone()));
            parameters.insert(parameter.name().to_owned(), parameter);
        }
        // A query may fail only because a function wants a constant. The types that were found up
        // to there hold, and a real mistake shows when the query is described.
        for bound in bounds_as_queries(&tokens)? {
            let _ = self.note_types(bound).await;
        }
        let _ = self.note_types(tokens).await;
        let mut oids = vec![None; values.len()];
        for place in places {
            let inferred = parameters[&place.function_name()].inferred();
            let oid = &mut oids[place.number - 1];
            *oid = oid.or_else(|| oid_of(inferred, place));
        }
        Ok(oids)
    }

    async fn note_types(&self, tokens: Vec<TokenWithSpan>) -> Result<()> {
        let (state, plan) = self.plan(tokens).await?.into_parts();
        let note_offset = |expr: &Expr| {
            if let Expr::WindowFunction(call) = expr
                && ["lag", "lead", "nth_value"].contains(&call.fun.name())
                && let Some(parameter) = call.params.args.get(1).and_then(OpenParameter::of)
            {
                parameter.note(&DataType::Int32);
            }
        };
        each_expression(&plan, note_offset)?;
        let coerced = TypeCoercion::new().analyze(plan, state.config_options());
        let note_cast = |expr: &Expr| {
            if let Expr::Cast(cast) = expr
                && let Some(parameter) = OpenParameter::of(&cast.expr)
            {
                parameter.note(cast.field.data_type());
            }
        };
        each_expression(&coerced.map_err(from_engine)?, note_cast)
    }
}

fn each_expression(plan: &LogicalPlan, visit: fn(&Expr)) -> Result<()> {
    let visit = |expr: &Expr| {
        visit(expr);
        Ok(TreeNodeRecursion::Continue)
    };
    let walked =
        plan.apply_with_subqueries(|step| step.apply_expressions(|expr| expr.apply(visit)));
    walked.map(drop).map_err(from_engine)
}

/// The bounds of time clauses are no part of the plan, so each gets a query that gives it its type.
fn bounds_as_queries(tokens: &[TokenWithSpan]) -> Result<Vec<Vec<TokenWithSpan>>> {
    let (_, clauses) = time_clauses::cut(tokens)?;
    let mut queries = Vec::new();
    for (axis, bound) in clauses.iter().flat_map(|it| &it.bounds) {
        let sql_type = match axis {
            Axis::BusinessTime | Axis::SystemTime => "TIMESTAMP WITH TIME ZONE",
            Axis::SystemVersion => "BIGINT",
            Axis::ChangesAfter => "VARCHAR",
        };
        queries.push(tokens::tokenize(&format!("SELECT CAST({bound} AS {sql_type})"))?);
    }
    Ok(queries)
}

fn oid_of(inferred: Option<&DataType>, place: Open) -> Option<u32> {
    let (item, is_list) = match (inferred, place.usage) {
        (_, Usage::RowCount) => (&DataType::Int64, false),
        (Some(DataType::List(item)), _) => (item.data_type(), true),
        (item, Usage::List) => (item.unwrap_or(&DataType::Utf8), true),
        (value, Usage::Value | Usage::Oid) => (value?, false),
    };
    let oid = match place.usage {
        Usage::Oid => OID_OF_OID,
        _ => PostgresType::of(exact_column_type(item)).oid,
    };
    if is_list { array_oid(oid) } else { Some(oid) }
}
