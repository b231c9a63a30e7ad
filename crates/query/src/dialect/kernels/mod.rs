//! Kernels are the operations that the dialect computes itself, on whole columns.
//!
//! Typing has chosen a [`Kernel`], has converted the arguments to the types that it takes, and has
//! fixed the type of its result. A [`Call`] is all of that as a function in DataFusion's plan. It
//! needs no session to run, as the type of an instant names its zone. So views evaluate it as it
//! is, and a worker is sent it as JSON.

mod approximate;
mod arithmetic;
mod calendar;
mod cast;
mod columns;
mod decimal;
mod fields;
mod interval;
mod interval_text;
mod keys;
mod number_pattern;
mod operator;
mod powers;
mod regexes;
pub mod risk;
mod text;
mod time_pattern;
mod time_text;
mod times;

use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::interval_arithmetic::Interval as Bounds;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};

pub use self::calendar::SECONDS_TO_2000;
pub use self::decimal::{Decimal, Rounding};
pub use self::fields::Field;
pub use self::interval::{Interval, Justify};
pub use self::operator::Arithmetic;
pub use self::powers::Power;
pub use self::text::texts_of;
use super::types::{Kind, sql_name};
use crate::to_engine;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kernel {
    Cast,
    /// This kernel gives NULL where a cast would fail.
    TryCast,
    Arithmetic(Arithmetic),
    Negate,
    /// This kernel takes a number and its places.
    Round(Rounding),
    Power(Power),
    /// This kernel takes the count, the sum and the sum of the squares of some exact numbers.
    Spread {
        is_sample: bool,
        is_deviation: bool,
    },
    /// This kernel takes a time and the name or the offset of a zone.
    AtZone,
    Extract(Field),
    /// This kernel takes a time or an interval, and perhaps the name of a zone.
    Truncate(Field),
    /// This kernel rounds a timestamp to a multiple of so many microseconds.
    RoundTime(i64),
    /// This kernel takes a stride, a time and perhaps an origin.
    Bin,
    Age,
    Justify(Justify),
    /// This kernel takes a start, an end and a step, and gives the list of the times.
    Series,
    /// This kernel takes a year, a month and a day.
    MakeDate,
    /// This kernel gives the months (0), the days (1) or the microseconds (2) of an interval.
    IntervalPart(usize),
    /// This kernel takes the sums of the three parts of some intervals, and a number to divide them
    /// by.
    IntervalOfSums,
    /// This kernel computes `to_char`.
    Format,
    /// This kernel computes `to_date` and `to_timestamp`.
    Parse,
    /// This kernel respells a regular expression, and the next one the text that replaces its
    /// matches.
    Pattern,
    Replacement,
    /// This kernel computes `regexp_match`.
    FirstMatch,
    /// This kernel gives a value that is equal and ordered as PostgreSQL finds its argument to be.
    Comparable,
    /// This kernel keeps the order of [`Self::Comparable`], but [`Self::FromSortable`] can give its
    /// argument back.
    Sortable,
    FromSortable,
    /// This kernel computes `greatest` or `least` of intervals.
    ExtremeInterval {
        is_greatest: bool,
    },
    /// This kernel takes the value of a subquery and the number of its rows.
    OnlyRow,
    /// This kernel and the next are the steps of `approx_distinct` before and after counting.
    Cell,
    Estimate,
    /// This kernel stands for a function that DataFusion does not know, until typing has seen its
    /// arguments.
    Unresolved(String),
}

impl Kernel {
    fn name(&self, result: &DataType) -> String {
        match self {
            Self::Cast => format!("cast to {}", sql_name(result)),
            Self::TryCast => format!("try_cast to {}", sql_name(result)),
            Self::Arithmetic(operator) => format!("{operator:?}").to_lowercase(),
            Self::Unresolved(name) => name.clone(),
            // DataFusion tells aggregates apart by their names, so a name leaves out no detail.
            other => {
                let words = format!("{other:?}").to_lowercase();
                let words = words.split(|letter: char| !letter.is_alphanumeric());
                words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
            }
        }
    }

    fn evaluate(&self, arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        match self {
            Self::Cast => cast::cast(&arguments[0], result),
            Self::TryCast => cast::try_cast(&arguments[0], result),
            Self::Arithmetic(operator) => operator.evaluate(arguments, result),
            Self::Negate => arithmetic::negate(&arguments[0]),
            Self::Round(rounding) => arithmetic::round(arguments, *rounding, result),
            Self::Power(function) => function.evaluate(arguments, result),
            Self::Spread { is_sample, is_deviation } => {
                powers::spread(arguments, *is_sample, *is_deviation)
            }
            Self::AtZone => times::at_zone(arguments, result),
            Self::Extract(field) => field.extract(arguments, result),
            Self::Truncate(field) => field.truncate(arguments, result),
            Self::RoundTime(length) => times::round(arguments, *length),
            Self::Bin => times::bin(arguments, result),
            Self::Age => times::age(arguments),
            Self::Justify(how) => how.evaluate(arguments),
            Self::Series => times::series(arguments),
            Self::MakeDate => times::make_date(arguments),
            Self::IntervalPart(part) => interval::part(arguments, *part),
            Self::IntervalOfSums => interval::of_sums(arguments),
            Self::Format if arguments[0].data_type().is_numeric() => {
                number_pattern::format(arguments)
            }
            Self::Format => time_pattern::format(arguments),
            Self::Parse => time_pattern::parse(arguments, result),
            Self::Pattern => regexes::patterns(arguments),
            Self::Replacement => regexes::replacements(arguments),
            Self::FirstMatch => regexes::first_matches(arguments),
            Self::Comparable => keys::comparable(arguments, result),
            Self::Sortable => keys::sortable(arguments, result),
            Self::FromSortable => keys::from_sortable(arguments, result),
            Self::ExtremeInterval { is_greatest } => Ok(interval::extreme(arguments, *is_greatest)),
            Self::OnlyRow => keys::only_row(arguments),
            Self::Cell => approximate::cells(&arguments[0]),
            Self::Estimate => approximate::estimates(arguments),
            Self::Unresolved(name) => Err(Error::bug(format!("{name} was not typed"))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    name: String,
    pub kernel: Kernel,
    pub inputs: Vec<DataType>,
    pub result: DataType,
}

impl Call {
    pub fn new(kernel: Kernel, inputs: Vec<DataType>, result: DataType) -> Self {
        Self { name: kernel.name(&result), kernel, inputs, result }
    }

    /// Returns the call that an expression is, with its arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(function) = expr else { return None };
        Some((function.func.inner().downcast_ref()?, &function.args))
    }

    pub fn into_function(self) -> Arc<ScalarUDF> {
        Arc::new(self.into())
    }

    pub fn of_constants(&self, arguments: &[&ScalarValue]) -> Result<ScalarValue> {
        let columns: EngineResult<Vec<_>> = arguments.iter().map(|it| it.to_array()).collect();
        let result = self.kernel.evaluate(&columns.map_err(Error::bug)?, &self.result)?;
        ScalarValue::try_from_array(&result, 0).map_err(Error::bug)
    }
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> =
            LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &SIGNATURE
    }

    fn coerce_types(&self, given: &[DataType]) -> EngineResult<Vec<DataType>> {
        // DataFusion may settle on another of Arrow's types of text after we have typed the call.
        let input = |(given, typed): (&DataType, &DataType)| match Kind::of(given) {
            Kind::Text => given.clone(),
            _ => typed.clone(),
        };
        Ok(given.iter().zip(&self.inputs).map(input).collect())
    }

    fn return_type(&self, _: &[DataType]) -> EngineResult<DataType> {
        Ok(self.result.clone())
    }

    /// Beside a NULL, the other operand is not computed, and so cannot fail.
    fn simplify(
        &self,
        arguments: Vec<Expr>,
        _: &SimplifyContext,
    ) -> EngineResult<ExprSimplifyResult> {
        let is_null = |argument: &Expr| argument.as_literal().is_some_and(ScalarValue::is_null);
        if matches!(self.kernel, Kernel::Arithmetic(_)) && arguments.iter().any(is_null) {
            let null = ScalarValue::try_new_null(&self.result)?;
            return Ok(ExprSimplifyResult::Simplified(Expr::Literal(null, None)));
        }
        Ok(ExprSimplifyResult::Original(arguments))
    }

    /// Without bounds of its own type, DataFusion loses sight of an order by `n / 2 > 1`.
    fn evaluate_bounds(&self, _: &[&Bounds]) -> EngineResult<Bounds> {
        Bounds::make_unbounded(&self.result)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        let is_constant = |argument| matches!(argument, &ColumnarValue::Scalar(_));
        let are_constants = call.number_rows > 0 && call.args.iter().all(is_constant);
        let rows = if are_constants { 1 } else { call.number_rows };
        // A text beside a column is a pattern or a name, and is about to be repeated for each row.
        for argument in call.args.iter().filter(|_| !are_constants) {
            if let ColumnarValue::Scalar(value) = argument {
                let text = value.try_as_str().flatten().unwrap_or_default();
                columns::check_pattern(text).map_err(to_engine)?;
            }
        }
        let column = |argument: &ColumnarValue| match argument.to_array(rows)? {
            text if Kind::of(text.data_type()) == Kind::Text => {
                columns::to_standard(&text).map_err(to_engine)
            }
            other => Ok(other),
        };
        let arguments = call.args.iter().map(column).collect::<EngineResult<Vec<_>>>()?;
        let result = self.kernel.evaluate(&arguments, call.return_type()).map_err(to_engine)?;
        if are_constants {
            return ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar);
        }
        Ok(ColumnarValue::Array(result))
    }
}
