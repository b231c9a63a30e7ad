//! The *risk* of an expression estimates how likely its calls are to fail on some row.
//!
//! `a + 1` fails only on a huge number, and `10 / b` on an ordinary zero. Typing and the rules use
//! the risk to keep such an expression from rows that a condition rules out.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;

use super::{Call, Kernel};
use crate::dialect::types::{Digits, Kind, MOST_DIGITS};

/// This is the risk of one of DataFusion's functions, which seldom fails, and often is a guard
/// itself.
const SLIGHT: u32 = 1;

/// This is the risk of a call that fails only on huge numbers.
const OVERFLOW: u32 = 10;

/// This is the risk of a call that fails on ordinary values, such as a zero or a word.
pub const LIKELY: u32 = 1000;

fn own_risk(expr: &Expr) -> u32 {
    let Some((call, arguments)) = Call::of(expr) else {
        return if matches!(expr, Expr::ScalarFunction(_)) { SLIGHT } else { 0 };
    };
    let input = call.inputs.first().map_or(Kind::Null, Kind::of);
    let result = Kind::of(&call.result);
    let digits = Digits::of(&call.result);
    match &call.kernel {
        Kernel::Arithmetic(operator) if operator.divides() => {
            let is_zero = |divisor: &ScalarValue| {
                ScalarValue::new_zero(&call.inputs[1]).is_ok_and(|zero| zero == *divisor)
            };
            if arguments[1].as_literal().is_none_or(is_zero) { LIKELY } else { 0 }
        }
        Kernel::Arithmetic(_) | Kernel::Negate => match result {
            Kind::Decimal if digits.whole + digits.places < MOST_DIGITS => 0,
            kind if kind.is_number() || kind == Kind::Interval && input == Kind::Interval => {
                OVERFLOW
            }
            _ => 0,
        },
        Kernel::Cast => match input {
            Kind::Text if result != Kind::Text => LIKELY,
            Kind::Float if call.result != DataType::Float64 => OVERFLOW,
            _ if input.is_exact()
                && result.is_exact()
                && Digits::of(&call.inputs[0]).whole
                    >= digits.whole + i32::from(result == Kind::Decimal) =>
            {
                OVERFLOW
            }
            _ => 0,
        },
        Kernel::Power(_) | Kernel::Parse | Kernel::MakeDate | Kernel::OnlyRow => LIKELY,
        Kernel::AtZone | Kernel::Bin | Kernel::Series => SLIGHT,
        _ => 0,
    }
}

/// Adds up the risks of an expression's calls. A guard is simpler than what it guards, so it has
/// the lower risk.
pub fn risk(expr: &Expr) -> u32 {
    let mut total: u32 = 0;
    let counted = expr.apply(|part| {
        total = total.saturating_add(own_risk(part));
        Ok(TreeNodeRecursion::Continue)
    });
    counted.map_or(LIKELY, |_| total)
}

/// Returns whether an expression that has not been optimised yet may fail on some row.
pub fn can_fail(expr: &Expr) -> bool {
    risk(expr) > 0 || has_subquery(expr)
}

pub fn is_subquery(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_)
    )
}

pub fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_subquery(part))).unwrap_or(true)
}
