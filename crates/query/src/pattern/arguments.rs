//! A pattern and its references reach their functions as constant arguments in JSON. This module
//! reads those arguments, and gives a reference its type.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use reprise_model::Error;
use serde::de::DeserializeOwned;

use super::Pick;
use crate::dialect::types::{Digits, Kind, MOST_DIGITS, sql_name};
use crate::to_engine;

pub fn from_json<T: DeserializeOwned>(value: Option<&ScalarValue>) -> Result<T> {
    let text = value.and_then(ScalarValue::try_as_str).flatten().unwrap_or_default();
    serde_json::from_str(text).map_err(|error| internal_datafusion_err!("{error}"))
}

pub fn constant<T: DeserializeOwned>(argument: &Arc<dyn PhysicalExpr>) -> Result<T> {
    from_json(argument.downcast_ref::<Literal>().map(Literal::value))
}

pub fn result_type(pick: Pick, value: &DataType) -> Result<DataType> {
    Ok(match (pick, Kind::of(value)) {
        (Pick::Count, _) => DataType::Int64,
        (Pick::Sum, Kind::Float) => DataType::Float64,
        (Pick::Sum, kind) if kind.is_exact() => {
            let Digits { whole, places } = Digits::of(value);
            DataType::Decimal256((whole + places + 10).min(MOST_DIGITS) as u8, places as i8)
        }
        (Pick::Sum, _) => {
            let cause = format!("DEFINE can add up numbers, and not {}", sql_name(value));
            return Err(to_engine(Error::invalid(cause)));
        }
        _ => value.clone(),
    })
}
