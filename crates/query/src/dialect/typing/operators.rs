//! This module types arithmetic, `||` and casts.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use reprise_model::{Error, Result};

use super::{Typed, Typer, call};
use crate::dialect::kernels::{Arithmetic, Kernel};
use crate::dialect::types::{Digits, INTERVAL, Kind, NUMERIC, TIMESTAMP, sql_name, standard};

impl Typer<'_> {
    pub(super) fn arithmetic(
        &self,
        operator: Arithmetic,
        left: Typed,
        right: Typed,
    ) -> Result<Typed> {
        use Arithmetic::{Add, Divide, Multiply, Subtract};
        let left = beside(left, operator, &right)?;
        let right = beside(right, operator, &left)?;
        let apply = |left: Typed, right: Typed, result: DataType| {
            Ok(call(Kernel::Arithmetic(operator), vec![left, right], result))
        };
        match (left.kind(), operator, right.kind()) {
            (one, _, other) if one.is_number() && other.is_number() => {
                self.of_numbers(operator, left, right)
            }
            (Kind::Date, Add | Subtract, Kind::Integer) => {
                apply(left, right.at_least_bigint()?, DataType::Date32)
            }
            (Kind::Date, Subtract, Kind::Date) => apply(left, right, DataType::Int32),
            (Kind::Date, Add | Subtract, Kind::Interval | Kind::Time) => {
                apply(left.to(&TIMESTAMP)?, right.to(&INTERVAL)?, TIMESTAMP)
            }
            (Kind::Time, Subtract, Kind::Time) => {
                apply(left.to(&INTERVAL)?, right.to(&INTERVAL)?, INTERVAL)
            }
            (Kind::Timestamp | Kind::Instant, Add | Subtract, Kind::Interval | Kind::Time)
            | (Kind::Time | Kind::Interval, Add | Subtract, Kind::Interval) => {
                let result = left.data_type.clone();
                apply(left, right.to(&INTERVAL)?, result)
            }
            (one, Subtract, other) if one.is_point_in_time() && other.is_point_in_time() => {
                let (left, right) = self.unify_two(left, right)?;
                apply(left, right, INTERVAL)
            }
            (Kind::Interval, Multiply | Divide, factor) if factor.is_number() => {
                apply(left, right.to(&DataType::Float64)?, INTERVAL)
            }
            (Kind::Integer, Add, Kind::Date)
            | (Kind::Interval | Kind::Time, Add, Kind::Date | Kind::Timestamp | Kind::Instant)
            | (Kind::Interval, Add, Kind::Time)
            | (Kind::Integer | Kind::Decimal | Kind::Float, Multiply, Kind::Interval) => {
                self.arithmetic(operator, right, left)
            }
            (one, _, other) => {
                let advice = match one == Kind::Text || other == Kind::Text {
                    true => ". Cast the text, as in try_cast(x AS DECIMAL(18, 2))",
                    false => "",
                };
                Err(Error::invalid(format!(
                    "there is no operator {} {} {}{advice}",
                    sql_name(&left.data_type),
                    operator.symbol(),
                    sql_name(&right.data_type)
                )))
            }
        }
    }

    fn of_numbers(&self, operator: Arithmetic, left: Typed, right: Typed) -> Result<Typed> {
        let kernel = Kernel::Arithmetic(operator);
        if left.kind().max(right.kind()) == Kind::Decimal {
            let result = exact_result(operator, left.digits(), right.digits());
            return Ok(call(kernel, vec![left, right], result));
        }
        let (left, right) = self.unify_two(left, right)?;
        let result = left.data_type.clone();
        if result.is_floating() {
            let sides = vec![left.to(&DataType::Float64)?, right.to(&DataType::Float64)?];
            return Ok(call(kernel, sides, result));
        }
        if left.expr.as_literal().is_none() || right.expr.as_literal().is_none() {
            return Ok(call(kernel, vec![left, right], result));
        }
        // PostgreSQL would fail on constants such as 365 * 86400 * 1000, which need a wider type.
        let narrow = call(kernel.clone(), vec![left.clone(), right.clone()], result);
        if narrow.expr.as_literal().is_some() || operator.divides() {
            return Ok(narrow);
        }
        Ok(call(kernel, vec![left.at_least_bigint()?, right.at_least_bigint()?], DataType::Int64))
    }

    /// `kernel` is a cast, or one that gives NULL instead of failing.
    pub(super) fn cast(&self, expr: Expr, to: &DataType, kernel: Kernel) -> Result<Expr> {
        let mut value = self.typed(expr)?;
        if value.kind().is_number() && matches!(to, DataType::Timestamp(..)) {
            value = self.of_unix_seconds(value)?;
        }
        let number = value.text_constant().and_then(|text| Typed::number(text).ok());
        // A plain NUMERIC keeps the places of an exact number.
        match number.filter(|_| *to == NUMERIC && kernel == Kernel::Cast) {
            Some(number) => return Ok(number.into_decimal()?.expr),
            None if *to == NUMERIC && value.kind().is_exact() => {
                return Ok(value.into_decimal()?.expr);
            }
            None => {}
        }
        let result = if Kind::of(to) == Kind::Integer { to.clone() } else { standard(to) };
        let converted = match kernel {
            Kernel::Cast => value.to(&result)?,
            _ => call(kernel, vec![value], result.clone()),
        };
        let length = match to {
            DataType::Timestamp(TimeUnit::Second, _) => 1_000_000,
            DataType::Timestamp(TimeUnit::Millisecond, _) => 1000,
            _ => return Ok(converted.expr),
        };
        Ok(call(Kernel::RoundTime(length), vec![converted], result).expr)
    }
}

/// Gives a NULL, or a text in quotes, the type that the operator needs beside the other operand.
fn beside(operand: Typed, operator: Arithmetic, other: &Typed) -> Result<Typed> {
    let is_sum = matches!(operator, Arithmetic::Add | Arithmetic::Subtract);
    match other.kind() {
        _ if !operand.is_untyped() => Ok(operand),
        Kind::Float => operand.to(&other.data_type),
        Kind::Interval if is_sum => operand.to(&INTERVAL),
        Kind::Date | Kind::Timestamp | Kind::Instant | Kind::Time => match operator {
            Arithmetic::Subtract => {
                operand.clone().to(&other.data_type).or_else(|_| operand.to(&INTERVAL))
            }
            _ => operand.to(&INTERVAL),
        },
        _ if let Some(text) = operand.text_constant() => Typed::number(text),
        kind if kind.is_exact() => operand.to(&other.data_type),
        Kind::Interval => operand.to(&DataType::Float64),
        _ => operand.to(&DataType::Int32),
    }
}

fn exact_result(operator: Arithmetic, left: Digits, right: Digits) -> DataType {
    let both = left.covering(right);
    let digits = match operator {
        Arithmetic::Add | Arithmetic::Subtract => Digits { whole: both.whole + 1, ..both },
        Arithmetic::Multiply => {
            Digits { whole: left.whole + right.whole, places: left.places + right.places }
        }
        Arithmetic::Divide => return NUMERIC,
        Arithmetic::Modulo => both,
        Arithmetic::WholeQuotient => Digits { whole: left.whole + right.places, places: 0 },
    };
    digits.data_type()
}

pub fn negate(operand: Typed) -> Result<Typed> {
    let operand = match operand.kind() {
        Kind::Integer | Kind::Decimal | Kind::Float | Kind::Interval => operand,
        Kind::Time => operand.to(&INTERVAL)?,
        _ => operand.into_number(&DataType::Float64)?,
    };
    let result = operand.data_type.clone();
    Ok(call(Kernel::Negate, vec![operand], result))
}

/// Returns `None` for lists and bytes, which DataFusion joins.
pub fn concatenate(left: Typed, right: Typed) -> Result<Option<Expr>> {
    if left.kind() == Kind::Other || right.kind() == Kind::Other {
        return Ok(None);
    }
    let [left, right] = [left, right].map(|side| side.to(&DataType::Utf8));
    Ok(Some(binary_expr(left?.expr, Operator::StringConcat, right?.expr)))
}

/// A shift has the type of the number that it shifts.
pub fn shift(operator: Operator, (number, places): (Typed, Typed)) -> Result<Expr> {
    if number.data_type == DataType::Int16 {
        return Err(Error::invalid("not supported: shifting a SMALLINT. Cast it to INTEGER"));
    }
    Ok(binary_expr(number.expr, operator, places.into_number(&number.data_type)?.expr))
}
