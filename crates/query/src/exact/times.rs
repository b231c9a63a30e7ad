//! Reads a time in a query the way that `--at` and `AS OF` read theirs.
//!
//! DataFusion would refuse `'2024-03-15 10:00'`, and would compare in nanoseconds, which reach only
//! from 1677 to 2262.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, ExprSchemable, lit};
use reprise_model::{BusinessTime, Zone};

pub fn read_literals(mut expr: Expr, schema: &DFSchema, zone: &Zone) -> Transformed<Expr> {
    let mut sides: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() => {
            vec![left, right]
        }
        Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
        Expr::InList(InList { expr, list, .. }) => [&mut **expr].into_iter().chain(list).collect(),
        Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Timestamp(..)) => {
            let Some(complete) = with_seconds(&cast.expr) else { return Transformed::no(expr) };
            *cast.expr = lit(complete);
            return Transformed::yes(expr);
        }
        _ => Vec::new(),
    };
    let times: Vec<Option<BusinessTime>> =
        sides.iter().map(|side| literal_time(side, zone)).collect();
    let compared_zone = |side: &&mut Expr| match side.get_type(schema) {
        Ok(DataType::Timestamp(TimeUnit::Microsecond, Some(zone))) => Some(zone),
        _ => None,
    };
    let Some(compared) =
        times.iter().flatten().next().and_then(|_| sides.iter().find_map(compared_zone))
    else {
        return Transformed::no(expr);
    };
    for (side, time) in sides.iter_mut().zip(times) {
        if let Some(time) = time {
            **side =
                lit(ScalarValue::TimestampMicrosecond(Some(time.micros()), Some(compared.clone())));
        }
    }
    Transformed::yes(expr)
}

fn literal_text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str().flatten()
}

/// The time of `'…'` or `TIMESTAMP '…'`, if microseconds hold it.
fn literal_time(expr: &Expr, zone: &Zone) -> Option<BusinessTime> {
    let text = match expr {
        Expr::Cast(cast)
            if matches!(
                cast.field.data_type(),
                DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _)
            ) =>
        {
            literal_text(&cast.expr)?
        }
        other => literal_text(other)?,
    };
    // A bare number such as '2024' is more likely a mistake than a count of seconds.
    zone.read(text)
        .ok()
        .filter(|time| time.extra_nanos() == 0 && text.trim().parse::<f64>().is_err())
}

/// `'2024-03-15 10:00'` with its seconds.
fn with_seconds(expr: &Expr) -> Option<String> {
    let text = literal_text(expr)
        .filter(|text| text.len() == "2024-03-15 10:00".len() && text.matches(':').count() == 1)?;
    Some(format!("{text}:00"))
}
