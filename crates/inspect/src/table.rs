//! This module runs a query and holds its whole result in memory, as rows of values. It also has
//! the helpers that compare and build such values.

use bigdecimal::BigDecimal;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use reprise_model::{Error, Result, limits};
use reprise_query::supervise::{batch_bytes, check_stopped, reservation};
use reprise_query::{Session, Value, from_engine, rows_of};

pub type Row = Vec<Value>;

/// An explanation holds several results at a time, and the keys of their rows.
const COPIES: usize = 3;
/// A batch is turned into values in parts, so that a stopped query ends between them.
const ROWS_AT_A_TIME: usize = 8192;

pub async fn run(session: &Session, plan: LogicalPlan) -> Result<Vec<Row>> {
    let mut batches = session.answer(session.frame(plan)).await?.rows;
    let mut rows = Vec::new();
    let memory = reservation();
    while let Some(batch) = batches.try_next().await.map_err(from_engine)? {
        if rows.len() + batch.num_rows() > limits::EXPLAINED {
            return Err(Error::too_large(format!(
                "the result has more than {} rows. Narrow it with WHERE or GROUP BY",
                limits::EXPLAINED
            )));
        }
        let values = batch.num_rows() * batch.num_columns() * size_of::<Value>();
        memory.try_grow(COPIES * (values + batch_bytes(&batch))).map_err(from_engine)?;
        for first in (0..batch.num_rows()).step_by(ROWS_AT_A_TIME) {
            check_stopped()?;
            let part = batch.slice(first, ROWS_AT_A_TIME.min(batch.num_rows() - first));
            rows.extend(rows_of(&part, session.zone())?);
        }
    }
    Ok(rows)
}

/// Makes a text that is equal for equal values, also if a field has gained decimal places between
/// two versions.
pub fn key<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    let spell = |value: &Value| match value {
        Value::Decimal(digits) if digits.contains('.') => {
            digits.trim_end_matches('0').trim_end_matches('.').to_owned() + ","
        }
        other => other.to_json() + ",",
    };
    values.into_iter().map(spell).collect()
}

pub fn key_of(row: &[Value], columns: &[usize]) -> String {
    key(columns.iter().map(|column| &row[*column]))
}

pub fn number(value: &Value) -> Option<BigDecimal> {
    match value {
        Value::Integer(_) | Value::Decimal(_) | Value::Float(_) => value.to_string().parse().ok(),
        _ => None,
    }
}

pub fn whole(value: &Value) -> i64 {
    if let Value::Integer(number) = value { *number } else { 0 }
}

pub fn decimal(number: &BigDecimal) -> Value {
    let digits = number.to_plain_string();
    digits.parse().map_or(Value::Decimal(digits), Value::Integer)
}

pub fn object<const N: usize>(members: [(&str, Value); N]) -> Value {
    Value::Map(members.map(|(name, value)| (name.to_owned(), value)).into())
}

pub fn count(count: usize) -> Value {
    Value::Integer(count as i64)
}

pub fn texts(texts: &[String]) -> Value {
    Value::List(texts.iter().cloned().map(Value::Text).collect())
}
