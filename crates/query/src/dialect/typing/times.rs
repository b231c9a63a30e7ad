//! This module types the functions of dates, times and intervals.

use arrow::datatypes::DataType;
use datafusion::config::ConfigOptions;
use datafusion::functions::datetime;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Operator, binary_expr, lit};
use reprise_model::{Error, Result};

use super::{Purpose, Typed, Typer, call};
use crate::dialect::kernels::{Arithmetic, Field, Justify, Kernel, SECONDS_TO_2000};
use crate::dialect::types::{Digits, INTERVAL, Kind, TIME, TIMESTAMP};

fn unit(name: &Typed) -> Result<Field> {
    let not_constant =
        || Error::invalid("not supported: a unit that is not a constant such as 'day'");
    Field::named(name.text_constant().ok_or_else(not_constant)?)
}

fn has_percent_pattern(function: &ScalarFunction) -> bool {
    function.args.iter().skip(1).filter_map(super::text_constant).any(|text| text.contains('%'))
}

impl Typer<'_> {
    /// Returns `None` if it is no such function, or DataFusion's own will do.
    pub(super) fn time_function(&self, function: &ScalarFunction) -> Result<Option<Typed>> {
        let arguments = || self.all_typed(function.args.clone());
        let argument = |index: usize| self.typed(function.args[index].clone());
        let justify = |how| {
            Ok::<_, Error>(call(Kernel::Justify(how), vec![argument(0)?.to(&INTERVAL)?], INTERVAL))
        };
        let parse = |result| {
            Ok::<_, Error>(call(
                Kernel::Parse,
                vec![argument(0)?.into_text()?, argument(1)?.into_text()?],
                result,
            ))
        };
        Ok(Some(match (function.name(), function.args.len()) {
            ("now" | "transaction_timestamp", 0) => self.now()?,
            ("localtimestamp", 0) => self.now()?.to(&TIMESTAMP)?,
            ("extract", 2) => self.extract(unit(&argument(0)?)?, argument(1)?)?,
            ("date_part", 2) if argument(0)?.is_null() => Typed::null(&DataType::Float64)?,
            ("date_trunc", 2) if argument(0)?.is_null() => {
                Typed::null(&self.timestamp_or_interval(argument(1)?)?.data_type)?
            }
            ("date_part", 2) => {
                let value = self.with_fields(argument(1)?)?;
                call(Kernel::Extract(unit(&argument(0)?)?), vec![value], DataType::Float64)
            }
            ("date_trunc", 2 | 3) => self.truncate(arguments()?)?,
            ("date_bin", 2 | 3) => self.bin(arguments()?)?,
            ("timezone", 2) => self.at_zone(argument(1)?, argument(0)?)?,
            ("age", 1) => self.age(self.now()?.to(&DataType::Date32)?, argument(0)?)?,
            ("age", 2) => self.age(argument(0)?, argument(1)?)?,
            ("justify_hours", 1) => justify(Justify::Hours)?,
            ("justify_days", 1) => justify(Justify::Days)?,
            ("justify_interval", 1) => justify(Justify::Both)?,
            ("to_char", 2) if argument(0)?.kind().is_number() || !has_percent_pattern(function) => {
                self.format(argument(0)?, argument(1)?.into_text()?)?
            }
            ("to_date", 2) if !has_percent_pattern(function) => parse(DataType::Date32)?,
            ("to_timestamp", 2) if !has_percent_pattern(function) => parse(self.instant())?,
            ("date" | "to_date", 1) => argument(0)?.to(&DataType::Date32)?,
            ("to_timestamp" | "from_unixtime", 1) => match argument(0)? {
                seconds if seconds.kind().is_number() || seconds.kind() == Kind::Null => {
                    self.of_unix_seconds(seconds)?
                }
                other => other.to(&self.instant())?,
            },
            ("to_local_time", 1) => argument(0)?.to(&TIMESTAMP)?,
            ("make_date", 3) => make_date(arguments()?)?,
            ("make_time", 3) => make_time(arguments()?)?,
            ("make_timestamp", 6) => self.make_timestamp(arguments()?)?,
            ("make_timestamptz", 6) => self.make_timestamp(arguments()?)?.to(&self.instant())?,
            ("make_interval", ..=7) => self.make_interval(arguments()?)?,
            ("generate_series", 3) => return self.series(arguments()?),
            _ => return Ok(None),
        }))
    }

    fn now(&self) -> Result<Typed> {
        let mut options = ConfigOptions::default();
        options.execution.time_zone = Some(self.zone.to_string());
        self.typed(datetime::now(&options).call(Vec::new()))
    }

    /// A date, or a text, becomes an instant where a function has no form for it.
    fn timestamp(&self, value: Typed) -> Result<Typed> {
        match value.kind() {
            Kind::Timestamp | Kind::Instant => Ok(value),
            Kind::Date | Kind::Text | Kind::Null => value.to(&self.instant()),
            _ => Err(value.misfit("a date or a timestamp")),
        }
    }

    fn timestamps(&self, values: Vec<Typed>) -> Result<Vec<Typed>> {
        let values = self.unify(values, Purpose::Operands)?;
        values.into_iter().map(|value| self.timestamp(value)).collect()
    }

    fn timestamp_or_interval(&self, value: Typed) -> Result<Typed> {
        match value.kind() {
            Kind::Interval | Kind::Time => value.to(&INTERVAL),
            _ => self.timestamp(value),
        }
    }

    pub(super) fn of_unix_seconds(&self, seconds: Typed) -> Result<Typed> {
        let seconds = seconds.to(&DataType::Float64)?;
        let since_2000 =
            self.arithmetic(Arithmetic::Subtract, seconds, Typed::constant(SECONDS_TO_2000))?;
        let micros =
            self.arithmetic(Arithmetic::Multiply, since_2000, Typed::constant(1_000_000))?;
        let origin = Typed::constant(SECONDS_TO_2000 * 1_000_000);
        self.arithmetic(Arithmetic::Add, micros.to(&DataType::Int64)?, origin)?.to(&self.instant())
    }

    fn extract(&self, field: Field, value: Typed) -> Result<Typed> {
        let is_date = value.kind() == Kind::Date;
        let result = Digits { whole: 18, places: if is_date { 0 } else { field.places() } };
        Ok(call(Kernel::Extract(field), vec![self.with_fields(value)?], result.data_type()))
    }

    /// The fields of a date are those of its midnight on a wall clock.
    fn with_fields(&self, value: Typed) -> Result<Typed> {
        match value.kind() {
            Kind::Date => value.to(&TIMESTAMP),
            _ => self.timestamp_or_interval(value),
        }
    }

    fn truncate(&self, mut arguments: Vec<Typed>) -> Result<Typed> {
        let field = unit(&arguments.remove(0))?;
        let mut value = self.timestamp_or_interval(arguments.remove(0))?;
        let zone = arguments.pop().map(Typed::into_text).transpose()?;
        if zone.is_some() {
            value = value.to(&self.instant())?;
        }
        let result = value.data_type.clone();
        Ok(call(Kernel::Truncate(field), [value].into_iter().chain(zone).collect(), result))
    }

    fn bin(&self, mut arguments: Vec<Typed>) -> Result<Typed> {
        let stride = arguments.remove(0).to(&INTERVAL)?;
        let times = self.timestamps(arguments)?;
        let result = times[0].data_type.clone();
        Ok(call(Kernel::Bin, [stride].into_iter().chain(times).collect(), result))
    }

    fn at_zone(&self, time: Typed, zone: Typed) -> Result<Typed> {
        let time = self.timestamp(time)?;
        let zone = if zone.kind() == Kind::Interval { zone } else { zone.into_text()? };
        let result = if time.kind() == Kind::Instant { TIMESTAMP } else { self.instant() };
        Ok(call(Kernel::AtZone, vec![time, zone], result))
    }

    fn age(&self, end: Typed, start: Typed) -> Result<Typed> {
        Ok(call(Kernel::Age, self.timestamps(vec![end, start])?, INTERVAL))
    }

    fn format(&self, value: Typed, pattern: Typed) -> Result<Typed> {
        let value = match value.kind() {
            Kind::Integer | Kind::Decimal => value,
            Kind::Float if value.data_type == DataType::Float64 => value,
            Kind::Float => return Err(Error::invalid("not supported: a REAL. Cast it to NUMERIC")),
            _ => self.timestamp_or_interval(value)?,
        };
        Ok(call(Kernel::Format, vec![value, pattern], DataType::Utf8))
    }

    fn make_timestamp(&self, mut parts: Vec<Typed>) -> Result<Typed> {
        let time = make_time(parts.split_off(3))?;
        self.arithmetic(Arithmetic::Add, make_date(parts)?, time)
    }

    /// Takes years, months, weeks, days, hours, minutes and seconds, or the first few of them.
    fn make_interval(&self, given: Vec<Typed>) -> Result<Typed> {
        // Each unit is so many of the interval's months (0), days (1) or microseconds (2).
        let units: [(usize, i64); 7] =
            [(0, 12), (0, 1), (1, 7), (1, 1), (2, 3_600_000_000), (2, 60_000_000), (2, 1_000_000)];
        let mut sums = vec![Typed::constant(0i64); 3];
        for (count, (part, size)) in given.into_iter().zip(units) {
            let size = self.arithmetic(Arithmetic::Multiply, count, Typed::constant(size))?;
            let size = size.into_number(&DataType::Int64)?;
            sums[part] = self.arithmetic(Arithmetic::Add, sums[part].clone(), size)?;
        }
        sums.push(Typed::constant(1i64));
        Ok(call(Kernel::IntervalOfSums, sums, INTERVAL))
    }

    /// Returns the list of the times from a start through an end, or `None` for a series of
    /// numbers.
    pub fn series(&self, mut arguments: Vec<Typed>) -> Result<Option<Typed>> {
        if arguments.len() != 3
            || !arguments[..2].iter().any(|bound| bound.kind().is_point_in_time())
        {
            return Ok(None);
        }
        let step = arguments.remove(2).to(&INTERVAL)?;
        let mut arguments = self.timestamps(arguments)?;
        let result = DataType::new_list(arguments[0].data_type.clone(), true);
        arguments.push(step);
        Ok(Some(call(Kernel::Series, arguments, result)))
    }
}

fn make_date(parts: Vec<Typed>) -> Result<Typed> {
    let parts = parts.into_iter().map(|part| part.to(&DataType::Int64));
    Ok(call(Kernel::MakeDate, parts.collect::<Result<_>>()?, DataType::Date32))
}

/// Builds a time of day by way of text, whose reader knows the range of each part.
fn make_time(parts: Vec<Typed>) -> Result<Typed> {
    let types = [DataType::Int64, DataType::Int64, DataType::Decimal128(18, 6)];
    let mut expr = lit("");
    for ((part, data_type), separator) in parts.into_iter().zip(types).zip(["", ":", ":"]) {
        let digits = part.to(&data_type)?.to(&DataType::Utf8)?.expr;
        expr = binary_expr(expr, Operator::StringConcat, lit(separator));
        expr = binary_expr(expr, Operator::StringConcat, digits);
    }
    Typed { expr, data_type: DataType::Utf8 }.to(&TIME)
}
