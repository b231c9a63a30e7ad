//! This module types calls of scalar functions. Those that DataFusion computes as PostgreSQL does
//! stay its own.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, Operator, ScalarUDF, when};
use reprise_model::{Error, Result};

use super::{Purpose, Typed, Typer};
use crate::dialect::kernels::{Call, Kernel};
use crate::dialect::types::{INTERVAL, Kind};
use crate::from_engine;

/// These are PostgreSQL's functions that DataFusion lacks. It must know their names to plan their
/// arguments.
const MISSING: [&str; 16] = [
    "age",
    "ceiling",
    "date",
    "div",
    "extract",
    "justify_days",
    "justify_hours",
    "justify_interval",
    "localtimestamp",
    "make_interval",
    "make_timestamp",
    "make_timestamptz",
    "mod",
    "sign",
    "timezone",
    "transaction_timestamp",
];

pub fn missing_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let stand_in =
        |name: &str| Call::new(Kernel::Unresolved(name.to_owned()), Vec::new(), DataType::Null);
    MISSING.into_iter().map(move |name| stand_in(name).into_function())
}

fn exprs(values: Vec<Typed>) -> Vec<Expr> {
    values.into_iter().map(|value| value.expr).collect()
}

impl Typer<'_> {
    pub(super) fn function(&self, call: ScalarFunction) -> Result<Expr> {
        let function = &call.func;
        let arguments = || self.all_typed(call.args.clone());
        let choices = || self.unify(arguments()?, Purpose::Choices);
        Ok(match (function.name(), call.args.len()) {
            ("coalesce" | "nvl" | "make_array", _) => function.call(exprs(choices()?)),
            (name @ ("greatest" | "least"), 1..) => match choices()? {
                values if values[0].kind() == Kind::Interval => {
                    let kernel = Kernel::ExtremeInterval { is_greatest: name == "greatest" };
                    super::call(kernel, values, INTERVAL).expr
                }
                values => Typed::extreme(values, |keys| function.call(keys)).expr,
            },
            ("nullif", 2) => self.null_if(&call.args[0], &call.args[1])?,
            _ if let Some(expr) = self.text_function(&call)? => expr,
            _ if let Some(typed) = self.number_function(&call)? => typed.expr,
            _ if let Some(typed) = self.time_function(&call)? => typed.expr,
            (name, count) if MISSING.contains(&name) => {
                return Err(Error::invalid(format!("{name} does not take {count} argument(s)")));
            }
            _ => Expr::ScalarFunction(call),
        })
    }

    fn null_if(&self, value: &Expr, other: &Expr) -> Result<Expr> {
        let own = self.typed(value.clone())?;
        let (common, compared) = self.unify_two(own.clone(), self.typed(other.clone())?)?;
        // Whole numbers, floats and times are compared across their types, so the result keeps its own.
        let keeps_own_type = own.kind().is_point_in_time()
            || own.kind() == Kind::Float
            || (own.kind(), common.kind()) == (Kind::Integer, Kind::Integer);
        let result = if keeps_own_type { own } else { common.clone() };
        if result.data_type == common.data_type
            && !matches!(common.kind(), Kind::Float | Kind::Interval)
        {
            return Ok(nullif(common.expr, compared.expr));
        }
        let is_equal = self.compare(common.expr, Operator::Eq, compared.expr)?;
        when(is_equal.is_not_true(), result.expr).end().map_err(from_engine)
    }
}
