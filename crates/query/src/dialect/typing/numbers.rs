//! This module types the functions of numbers. An exact argument gives an exact result wherever
//! PostgreSQL's does.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Operator, when};
use reprise_model::Result;

use super::{Typed, Typer, call};
use crate::dialect::kernels::{Arithmetic, Kernel, Power, Rounding};
use crate::dialect::types::{Digits, Kind, MOST_PLACES, NUMERIC};
use crate::from_engine;

/// PostgreSQL has these only for `DOUBLE PRECISION`.
const OF_DOUBLES: [&str; 17] = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "cot",
    "degrees", "radians", "sin", "sinh", "tan", "tanh",
];

impl Typer<'_> {
    /// Returns `None` if this is no function of numbers, or if DataFusion's own will do.
    pub(super) fn number_function(&self, function: &ScalarFunction) -> Result<Option<Typed>> {
        let arguments = || self.all_typed(function.args.clone());
        let argument = |index: usize| self.typed(function.args[index].clone());
        let own = |arguments: Vec<Typed>| {
            self.typed(function.func.call(arguments.into_iter().map(|it| it.expr).collect()))
        };
        Ok(Some(match (function.name(), function.args.len()) {
            ("round", 1 | 2) => return round(Rounding::Nearest, arguments()?),
            ("trunc", 1 | 2) => return round(Rounding::TowardZero, arguments()?),
            ("floor", 1) => return round(Rounding::Floor, arguments()?),
            ("ceil" | "ceiling", 1) => return round(Rounding::Ceiling, arguments()?),
            ("power", 2) => power(Power::Raise, arguments()?)?,
            ("sqrt", 1) => power(Power::SquareRoot, arguments()?)?,
            ("exp", 1) => power(Power::Exponential, arguments()?)?,
            ("ln", 1) => power(Power::NaturalLogarithm, arguments()?)?,
            ("log" | "log10", 1) => {
                power(Power::Logarithm, vec![Typed::constant(10), argument(0)?])?
            }
            ("log", 2) => power(Power::Logarithm, vec![exact(argument(0)?)?, argument(1)?])?,
            ("mod", 2) => self.arithmetic(Arithmetic::Modulo, argument(0)?, argument(1)?)?,
            ("div", 2) => {
                self.arithmetic(Arithmetic::WholeQuotient, exact(argument(0)?)?, argument(1)?)?
            }
            ("sign", 1) => self.sign(argument(0)?)?,
            ("factorial", 1) => own(arguments()?)?.into_decimal()?,
            ("gcd" | "lcm", 2) => {
                let (left, right) = self.unify_two(argument(0)?, argument(1)?)?;
                let result = left.data_type.clone();
                own(vec![left, right])?.to(&result)?
            }
            (name, _) if OF_DOUBLES.contains(&name) => own(doubles(arguments()?)?)?,
            _ => return Ok(None),
        }))
    }

    fn sign(&self, number: Typed) -> Result<Typed> {
        let result = match number.kind() {
            Kind::Decimal => DataType::Decimal128(1, 0),
            _ => DataType::Float64,
        };
        let zero = Typed::constant(0).expr;
        let is = |operator| self.compare(number.expr.clone(), operator, zero.clone());
        let value = |sign: i32| Typed::constant(sign).to(&result).map(|sign| sign.expr);
        let expr = when(is(Operator::Lt)?, value(-1)?)
            .when(is(Operator::Eq)?, value(0)?)
            .when(is(Operator::Gt)?, value(1)?)
            .end();
        Ok(Typed { expr: expr.map_err(from_engine)?, data_type: result })
    }
}

/// Converts a whole number to a decimal, for a function that PostgreSQL has only for decimals.
fn exact(number: Typed) -> Result<Typed> {
    if number.kind() == Kind::Integer { number.into_decimal() } else { Ok(number) }
}

fn doubles(arguments: Vec<Typed>) -> Result<Vec<Typed>> {
    arguments.into_iter().map(|argument| argument.into_number(&DataType::Float64)).collect()
}

/// Calls a power, a root or a logarithm. The result is exact if an argument is a decimal and none
/// is a float.
pub fn power(function: Power, arguments: Vec<Typed>) -> Result<Typed> {
    let is_exact = arguments.iter().map(Typed::kind).max() == Some(Kind::Decimal);
    if !is_exact {
        return Ok(call(Kernel::Power(function), doubles(arguments)?, DataType::Float64));
    }
    let exact = |argument: Typed| match argument.kind().is_exact() {
        true => Ok(argument),
        false => argument.into_number(&NUMERIC),
    };
    Ok(call(
        Kernel::Power(function),
        arguments.into_iter().map(exact).collect::<Result<_>>()?,
        NUMERIC,
    ))
}

fn round(rounding: Rounding, mut arguments: Vec<Typed>) -> Result<Option<Typed>> {
    let number = arguments.remove(0);
    let places = match (number.kind(), arguments.pop()) {
        (Kind::Integer, None) => return Ok(Some(number)),
        (Kind::Decimal, None) => Typed::constant(0i64),
        (Kind::Integer | Kind::Decimal, Some(places)) => places.into_number(&DataType::Int64)?,
        // PostgreSQL does not round a float to places, and DataFusion does.
        (_, Some(_)) => return Ok(None),
        (_, None) => {
            return Ok(Some(call(
                Kernel::Round(rounding),
                doubles(vec![number])?,
                DataType::Float64,
            )));
        }
    };
    let result = match places.expr.as_literal() {
        Some(ScalarValue::Int64(Some(places))) => {
            let places = (*places).clamp(0, MOST_PLACES.into()) as i32;
            Digits { whole: number.digits().whole + 1, places }.data_type()
        }
        _ => NUMERIC,
    };
    Ok(Some(call(Kernel::Round(rounding), vec![number, places], result)))
}
