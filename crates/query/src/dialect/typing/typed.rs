//! A [`Typed`] is an expression with its type. Calls of kernels are built from such expressions.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use reprise_model::{Error, Result};

use super::OpenParameter;
use crate::dialect::kernels::{Call, Decimal, Interval, Kernel};
use crate::dialect::types::{Digits, Kind, NUMERIC, sql_name};
use crate::from_engine;

#[derive(Clone)]
pub struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
}

/// Calls a kernel. A call on constants is computed now. If that fails it stays a call, as a
/// condition may keep the query from ever needing its value.
pub fn call(kernel: Kernel, arguments: Vec<Typed>, result: DataType) -> Typed {
    let inputs = arguments.iter().map(|argument| argument.data_type.clone()).collect();
    let call = Call::new(kernel, inputs, result.clone());
    let constants: Option<Vec<_>> = arguments.iter().map(|it| it.expr.as_literal()).collect();
    if let Some(Ok(value)) = constants.map(|constants| call.of_constants(&constants)) {
        return Typed::constant(value);
    }
    let arguments = arguments.into_iter().map(|argument| argument.expr).collect();
    Typed { expr: call.into_function().call(arguments), data_type: result }
}

impl Typed {
    pub fn constant(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self { data_type: value.data_type(), expr: lit(value) }
    }

    pub fn null(data_type: &DataType) -> Result<Self> {
        ScalarValue::try_new_null(data_type).map(Self::constant).map_err(from_engine)
    }

    pub fn interval(interval: Interval) -> Self {
        Self::constant(ScalarValue::IntervalMonthDayNano(Some(interval.into())))
    }

    /// A number as it is written has the narrowest of `INTEGER`, `BIGINT` and `DECIMAL` that holds it.
    pub fn number(text: &str) -> Result<Self> {
        if let Ok(whole) = text.trim().replace('_', "").parse::<i64>() {
            return Ok(i32::try_from(whole).map_or(Self::constant(whole), Self::constant));
        }
        Decimal::parse_big(text)?;
        let exact = Decimal::parse(text).map_or(NUMERIC, |number| number.digits().data_type());
        // A number such as 1e300 stays a cast that would fail, which a cast to a float replaces.
        Ok(call(Kernel::Cast, vec![Self::constant(text)], exact))
    }

    pub fn kind(&self) -> Kind {
        Kind::of(&self.data_type)
    }

    pub fn text_constant(&self) -> Option<&str> {
        super::text_constant(&self.expr)
    }

    /// Returns whether this is known to be NULL, with a type or without.
    pub fn is_null(&self) -> bool {
        self.kind() == Kind::Null || self.expr.as_literal().is_some_and(ScalarValue::is_null)
    }

    /// Returns whether this is a NULL or a text in quotes, which take their type from what they
    /// stand beside.
    pub fn is_untyped(&self) -> bool {
        self.kind() == Kind::Null || self.text_constant().is_some()
    }

    /// Returns the digits of an exact value. A constant needs only those that it has.
    pub fn digits(&self) -> Digits {
        match self.expr.as_literal() {
            Some(ScalarValue::Int32(Some(whole))) => Decimal::new((*whole).into(), 0).digits(),
            Some(ScalarValue::Int64(Some(whole))) => Decimal::new((*whole).into(), 0).digits(),
            _ => Digits::of(&self.data_type),
        }
    }

    pub fn to(self, data_type: &DataType) -> Result<Self> {
        if self.data_type == *data_type {
            return Ok(self);
        }
        match (&self.expr, Call::of(&self.expr)) {
            (Expr::Literal(value, _), _) if value.is_null() => Self::null(data_type),
            (open, _) if let Some(parameter) = OpenParameter::of(open) => {
                parameter.note(data_type);
                Self::null(data_type)
            }
            // Text in quotes that is no value of the type is a mistake wherever it stands.
            (Expr::Literal(text @ ScalarValue::Utf8(_), _), _) => {
                let cast = Call::new(Kernel::Cast, vec![DataType::Utf8], data_type.clone());
                cast.of_constants(&[text]).map(Self::constant)
            }
            (
                _,
                Some((
                    Call { kernel: Kernel::Cast, .. },
                    [Expr::Literal(text @ ScalarValue::Utf8(_), _)],
                )),
            ) if data_type.is_floating() => Self::constant(text.clone()).to(data_type),
            _ => Ok(call(Kernel::Cast, vec![self], data_type.clone())),
        }
    }

    /// Converts an argument that must be a number, a NULL or a number in quotes.
    pub fn into_number(self, data_type: &DataType) -> Result<Self> {
        if !self.kind().is_number() && !self.is_untyped() {
            return Err(self.misfit("a number"));
        }
        self.to(data_type)
    }

    /// Converts an argument that must be a text or a NULL.
    pub fn into_text(self) -> Result<Self> {
        match self.kind() {
            Kind::Text | Kind::Null => self.to(&DataType::Utf8),
            _ => Err(self.misfit("text")),
        }
    }

    pub fn at_least_bigint(self) -> Result<Self> {
        if self.kind() == Kind::Integer { self.to(&DataType::Int64) } else { Ok(self) }
    }

    /// Returns the same exact number as a decimal.
    pub fn into_decimal(self) -> Result<Self> {
        let data_type = self.digits().data_type();
        self.to(&data_type)
    }

    pub fn misfit(&self, wanted: &str) -> Error {
        let advice = if self.kind() == Kind::Text { ". Cast it" } else { "" };
        Error::invalid(format!(
            "expected {wanted}, and found {}{advice}",
            sql_name(&self.data_type)
        ))
    }

    /// Returns the key to compare, group or sort by in this value's place.
    pub fn comparable(self) -> Self {
        let result = match self.kind() {
            Kind::Float => self.data_type.clone(),
            Kind::Interval => DataType::Decimal128(38, 0),
            _ => return self,
        };
        call(Kernel::Comparable, vec![self], result)
    }

    /// Lets `choose` pick the least or the greatest of some values of one type, by keys that sort right.
    pub fn extreme(values: Vec<Self>, choose: impl FnOnce(Vec<Expr>) -> Expr) -> Self {
        let data_type = values[0].data_type.clone();
        let key_type = match Kind::of(&data_type) {
            Kind::Float => DataType::Int64,
            Kind::Interval => DataType::Decimal256(76, 0),
            _ => {
                return Self {
                    expr: choose(values.into_iter().map(|it| it.expr).collect()),
                    data_type,
                };
            }
        };
        let key = |value: Self| call(Kernel::Sortable, vec![value], key_type.clone()).expr;
        let expr = choose(values.into_iter().map(key).collect());
        call(Kernel::FromSortable, vec![Self { expr, data_type: key_type }], data_type)
    }
}
