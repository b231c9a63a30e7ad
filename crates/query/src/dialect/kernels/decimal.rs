//! An exact number is a count of units at a scale: `12.50` is 1250 units at the scale 2.
//!
//! Nearly all numbers fit in 128 bits, and take the quick way. The others go through `BigDecimal`,
//! so only a result can be too large, and never a step on the way to it.

use std::fmt::{self, Display};
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Int16Type, Int32Type, Int64Type, i256,
};
use bigdecimal::{BigDecimal, RoundingMode};
use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive, Zero};
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};

use super::columns::{self, values};
use crate::dialect::types::{Digits, MOST_DIGITS, MOST_PLACES, NUMERIC, sql_name};

/// PostgreSQL gives a quotient, a root or a logarithm at least this many significant digits.
pub const SIGNIFICANT_DIGITS: i32 = 16;
/// A result that has fewer digits than this within our places is too small to be of use.
const FEWEST_DIGITS: u64 = 10;

static POWERS_OF_TEN: LazyLock<Vec<i256>> = LazyLock::new(|| {
    (0..=MOST_DIGITS as u32).map(|exponent| i256::from(10).wrapping_pow(exponent)).collect()
});

fn power_of_ten(exponent: i32) -> Option<i256> {
    POWERS_OF_TEN.get(exponent as usize).copied()
}

pub fn big_power_of_ten(exponent: i64) -> BigInt {
    BigInt::from(10).pow(exponent as u32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rounding {
    /// A half goes away from zero.
    Nearest,
    TowardZero,
    Floor,
    Ceiling,
}

#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub units: i256,
    pub scale: i32,
}

pub fn too_large() -> Error {
    Error::invalid(format!(
        "a number is beyond the exact types, which have {MOST_DIGITS} digits, and {MOST_PLACES} of them before the point in a quotient. Cast to DOUBLE PRECISION first"
    ))
}

pub fn too_small() -> Error {
    Error::invalid(format!(
        "a number is beyond the exact types, which have {MOST_PLACES} decimal places. Cast to DOUBLE PRECISION first"
    ))
}

pub fn division_by_zero() -> Error {
    Error::invalid("division by zero")
}

#[inline]
fn product(left: i256, right: i256) -> Option<i256> {
    let small = |units: i256| units.to_i128().and_then(|units| i64::try_from(units).ok());
    match (small(left), small(right)) {
        (Some(left), Some(right)) => Some(i256::from_i128(i128::from(left) * i128::from(right))),
        _ => left.checked_mul(right),
    }
}

fn rounded_quotient(dividend: i256, divisor: i256, rounding: Rounding) -> i256 {
    let quotient = match (dividend.to_i128(), divisor.to_i128()) {
        (Some(dividend), Some(divisor @ 1..)) => i256::from_i128(dividend / divisor),
        _ => dividend.wrapping_div(divisor),
    };
    let rest = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
    let is_negative = dividend.is_negative() != divisor.is_negative();
    let moves_away = match rounding {
        _ if rest == i256::ZERO => false,
        Rounding::Nearest => rest >= divisor.wrapping_abs().wrapping_sub(rest),
        Rounding::TowardZero => false,
        Rounding::Floor => is_negative,
        Rounding::Ceiling => !is_negative,
    };
    let step = if is_negative { i256::MINUS_ONE } else { i256::ONE };
    if moves_away { quotient.wrapping_add(step) } else { quotient }
}

impl Decimal {
    pub fn new(units: i128, scale: i32) -> Self {
        Self { units: i256::from_i128(units), scale }
    }

    /// Reads `12.50`, `-.5` or `1e3`, and keeps the places that are written.
    pub fn parse(text: &str) -> Result<Self> {
        let number = Self::parse_big(text)?;
        let shortest = number.normalized();
        if shortest.fractional_digit_count() > MOST_PLACES.into() {
            return Err(too_small());
        }
        Self::from_big(&number)
    }

    /// Reads the usual spelling of a number of up to 18 digits, without big numbers.
    pub fn parse_short(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, places) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if !(1..=18).contains(&(whole.len() + places.len())) {
            return None;
        }
        let append =
            |units: i64, byte: u8| Some(units * 10 + i64::from(char::from(byte).to_digit(10)?));
        let units = whole.bytes().chain(places.bytes()).try_fold(0, append)?;
        let units = if text.starts_with('-') { -units } else { units };
        Some(Self::new(units.into(), places.len() as i32))
    }

    /// Reads a number that may have more places than any type, because it will be rounded.
    pub fn parse_big(text: &str) -> Result<BigDecimal> {
        let plain = text.trim();
        let is_plain = plain.len() <= 1000
            && plain.bytes().all(|byte| byte.is_ascii_digit() || b"+-._eE".contains(&byte));
        let number = plain.parse::<BigDecimal>().ok().filter(|_| is_plain);
        let number =
            number.ok_or_else(|| Error::invalid(format!("{} is not a number", quote(text))))?;
        match number.fractional_digit_count() {
            ..-1000 => Err(too_large()),
            1001.. => Err(too_small()),
            _ => Ok(number),
        }
    }

    /// Converts a big number, and rounds it if it has more than [`MOST_PLACES`] places.
    pub fn from_big(number: &BigDecimal) -> Result<Self> {
        let scale = number.fractional_digit_count().clamp(0, MOST_PLACES.into());
        let rounded = number.with_scale_round(scale, RoundingMode::HalfUp);
        let (units, _) = rounded.into_bigint_and_exponent();
        let mut bytes = units.to_signed_bytes_le();
        if bytes.len() < 32 {
            bytes.resize(32, if units.is_negative() { 0xff } else { 0 });
        }
        let bytes = bytes.try_into().map_err(|_| too_large())?;
        Ok(Self { units: i256::from_le_bytes(bytes), scale: scale as i32 })
    }

    /// Works like [`Self::from_big`], but refuses to round away most of the number.
    pub fn from_big_if_significant(number: &BigDecimal) -> Result<Self> {
        let rounded = Self::from_big(number)?;
        let kept = rounded.to_big();
        if kept != *number && kept.digits() < FEWEST_DIGITS {
            return Err(too_small());
        }
        Ok(rounded)
    }

    pub fn to_big(self) -> BigDecimal {
        let units = BigInt::from_signed_bytes_le(&self.units.to_le_bytes());
        BigDecimal::new(units, self.scale.into())
    }

    /// Returns the nearest floating-point number.
    pub fn to_f64(self) -> f64 {
        match (self.units.to_i128(), self.scale) {
            // Both operands are exact, so the division rounds once.
            (Some(units), 0..=22) if units.unsigned_abs() < 1 << 53 => {
                units as i64 as f64 / 10i128.pow(self.scale as u32) as f64
            }
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    /// Returns how many digits the units have.
    pub fn precision(self) -> i32 {
        let magnitude = self.units.wrapping_abs();
        POWERS_OF_TEN.partition_point(|power| *power <= magnitude) as i32
    }

    pub fn digits(self) -> Digits {
        Digits { whole: (self.precision() - self.scale).max(1), places: self.scale }
    }

    /// Returns the same number without zeros at the end of its places.
    pub fn trimmed(mut self) -> Self {
        for step in [32, 16, 8, 4, 2, 1] {
            if let Some(power) = power_of_ten(step).filter(|_| step <= self.scale)
                && self.units.wrapping_rem(power) == i256::ZERO
            {
                self = Self { units: self.units.wrapping_div(power), scale: self.scale - step };
            }
        }
        self
    }

    #[inline]
    pub fn rescale(self, scale: i32, rounding: Rounding) -> Result<Self> {
        let units = match scale - self.scale {
            0 => self.units,
            more @ 1.. => power_of_ten(more)
                .and_then(|power| product(self.units, power))
                .ok_or_else(too_large)?,
            fewer => {
                let power = power_of_ten(-fewer).unwrap_or(i256::MAX);
                rounded_quotient(self.units, power, rounding)
            }
        };
        Ok(Self { units, scale })
    }

    /// Combines the units of two numbers, once they are at one scale.
    #[inline]
    pub fn aligned(self, other: Self, combine: fn(i256, i256) -> Option<i256>) -> Result<Self> {
        let scale = self.scale.max(other.scale);
        let left = self.rescale(scale, Rounding::Nearest)?;
        let right = other.rescale(scale, Rounding::Nearest)?;
        Ok(Self { units: combine(left.units, right.units).ok_or_else(too_large)?, scale })
    }

    #[inline]
    pub fn multiply(self, other: Self) -> Result<Self> {
        match product(self.units, other.units) {
            Some(units) => Ok(Self { units, scale: self.scale + other.scale }),
            None => Self::from_big(&(self.to_big() * other.to_big())),
        }
    }

    /// Returns the quotient, rounded to the places that PostgreSQL gives it.
    pub fn divide(self, divisor: Self) -> Result<Self> {
        if divisor.units == i256::ZERO {
            return Err(division_by_zero());
        }
        let quick = || {
            let dividend = LeadingGroup::new(self.units.to_i128()?, self.scale);
            let scale =
                dividend.scale_over(LeadingGroup::new(divisor.units.to_i128()?, divisor.scale));
            let scale = scale.max(self.scale).max(divisor.scale);
            let shifted = product(self.units, power_of_ten(scale - self.scale + divisor.scale)?)?;
            let units = rounded_quotient(shifted, divisor.units, Rounding::Nearest);
            (scale <= MOST_PLACES).then_some(Self { units, scale })
        };
        match quick() {
            Some(quotient) => Ok(quotient),
            None => Self::from_big_if_significant(&divide_big(&self.to_big(), &divisor.to_big())),
        }
    }
}

/// Returns the quotient of two numbers of any size, rounded to the places that PostgreSQL gives it.
pub fn divide_big(dividend: &BigDecimal, divisor: &BigDecimal) -> BigDecimal {
    let scale = LeadingGroup::of(dividend).scale_over(LeadingGroup::of(divisor));
    let scale = i64::from(scale.max(0))
        .max(dividend.fractional_digit_count())
        .max(divisor.fractional_digit_count());
    divide_at(dividend, divisor, scale)
}

pub fn divide_at(dividend: &BigDecimal, divisor: &BigDecimal, scale: i64) -> BigDecimal {
    let (divisor, divisor_scale) = divisor.as_bigint_and_exponent();
    // One more place, cut off, decides the rounding.
    let (dividend, _) = dividend.with_scale(scale + 1 + divisor_scale).into_bigint_and_exponent();
    BigDecimal::new(dividend / divisor, scale + 1).with_scale_round(scale, RoundingMode::HalfUp)
}

/// PostgreSQL keeps a number in groups of four digits, and estimates a result's size by the first.
#[derive(Clone, Copy)]
pub struct LeadingGroup {
    /// The group stands for so many times four digits before the point.
    pub weight: i32,
    group: u128,
}

impl LeadingGroup {
    fn new(units: i128, scale: i32) -> Self {
        let magnitude = units.unsigned_abs();
        let Some(exponent) = magnitude.checked_ilog10() else {
            return Self { weight: 0, group: 0 };
        };
        let weight = (exponent as i32 - scale).div_euclid(4);
        let group = match scale + 4 * weight {
            lower @ 0.. => magnitude / 10u128.pow(lower as u32),
            missing => magnitude * 10u128.pow(missing.unsigned_abs()),
        };
        Self { weight, group }
    }

    pub fn of(number: &BigDecimal) -> Self {
        let excess = number.digits().saturating_sub(8) as i64;
        let scale = number.fractional_digit_count() - excess;
        let (units, _) = number.with_scale(scale).into_bigint_and_exponent();
        Self::new(units.to_i128().unwrap_or(0), if units.is_zero() { 0 } else { scale as i32 })
    }

    fn scale_over(self, divisor: Self) -> i32 {
        let weight = self.weight - divisor.weight - i32::from(self.group <= divisor.group);
        SIGNIFICANT_DIGITS - 4 * weight
    }
}

impl Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = self.scale.max(0) as usize;
        let magnitude = self.units.wrapping_abs().to_string();
        let digits = format!("{magnitude:0>width$}", width = places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        let sign = if self.units.is_negative() { "-" } else { "" };
        let point = if places == 0 { "" } else { "." };
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

/// This reads a column of whole or decimal numbers.
pub struct Decimals<'a> {
    units: Units<'a>,
    scale: i32,
    has_varying_places: bool,
}

enum Units<'a> {
    Of16(&'a [i16]),
    Of32(&'a [i32]),
    Of64(&'a [i64]),
    Of128(&'a [i128]),
    Of256(&'a [i256]),
}

impl<'a> Decimals<'a> {
    pub fn new(column: &'a ArrayRef) -> Self {
        let data_type = column.data_type();
        let units = match data_type {
            DataType::Int16 => Units::Of16(values::<Int16Type>(column)),
            DataType::Int32 => Units::Of32(values::<Int32Type>(column)),
            DataType::Int64 => Units::Of64(values::<Int64Type>(column)),
            DataType::Decimal128(..) => Units::Of128(values::<Decimal128Type>(column)),
            _ => Units::Of256(values::<Decimal256Type>(column)),
        };
        let scale = Digits::of(data_type).places;
        Self { units, scale, has_varying_places: *data_type == NUMERIC }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Decimal {
        let units = match self.units {
            Units::Of16(units) => i256::from(units[row]),
            Units::Of32(units) => i256::from(units[row]),
            Units::Of64(units) => i256::from(units[row]),
            Units::Of128(units) => i256::from_i128(units[row]),
            Units::Of256(units) => units[row],
        };
        Decimal { units, scale: self.scale }
    }

    /// Returns the number with the places that it is shown with.
    pub fn shown(&self, row: usize) -> Decimal {
        if self.has_varying_places { self.get(row).trimmed() } else { self.get(row) }
    }
}

/// Builds a column of any exact type. Each number is rounded to its places, and must fit its digits.
#[inline]
pub fn map(
    arguments: &[ArrayRef],
    result: &DataType,
    mut value: impl FnMut(usize) -> Result<Decimal>,
) -> Result<ArrayRef> {
    let Digits { whole, places } = Digits::of(result);
    let limit = power_of_ten(whole + places).unwrap_or(i256::MAX);
    let misfit = |units: i256| match whole + places {
        MOST_DIGITS => too_large(),
        _ => out_of_range(Decimal { units, scale: places }, result),
    };
    let mut units = |row: usize| {
        let units = value(row)?.rescale(places, Rounding::Nearest)?.units;
        if units < limit && units > limit.wrapping_neg() { Ok(units) } else { Err(misfit(units)) }
    };
    match result {
        DataType::Decimal256(..) => columns::map::<Decimal256Type>(arguments, result, units),
        DataType::Decimal128(..) => {
            columns::map::<Decimal128Type>(arguments, result, |row| Ok(units(row)?.as_i128()))
        }
        _ => map_to_whole(arguments, result, &mut |row| Ok(units(row)?.as_i128())),
    }
}

pub fn map_to_whole(
    arguments: &[ArrayRef],
    result: &DataType,
    value: &mut dyn FnMut(usize) -> Result<i128>,
) -> Result<ArrayRef> {
    fn narrow<T: TryFrom<i128>>(value: i128, result: &DataType) -> Result<T> {
        T::try_from(value).map_err(|_| out_of_range(value, result))
    }
    match result {
        DataType::Int16 => {
            columns::map::<Int16Type>(arguments, result, |row| narrow(value(row)?, result))
        }
        DataType::Int32 => {
            columns::map::<Int32Type>(arguments, result, |row| narrow(value(row)?, result))
        }
        _ => columns::map::<Int64Type>(arguments, result, |row| narrow(value(row)?, result)),
    }
}

pub fn out_of_range(value: impl Display, data_type: &DataType) -> Error {
    Error::invalid(format!("{value} is out of range for {}", sql_name(data_type)))
}
