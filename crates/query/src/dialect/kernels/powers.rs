//! These kernels compute powers, roots and logarithms.
//!
//! Of exact numbers they are computed with far more digits than are kept, and then rounded to the
//! places that PostgreSQL would give: about 16 significant digits, and no fewer places than an argument.

use std::sync::LazyLock;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use bigdecimal::{BigDecimal, RoundingMode};
use num_bigint::BigInt;
use num_traits::{One, Signed, ToPrimitive, Zero};
use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};

use super::arithmetic::finite_if;
use super::columns::{self, values};
use super::decimal::{
    self, Decimal, Decimals, LeadingGroup, SIGNIFICANT_DIGITS, big_power_of_ten, divide_at,
    divide_big, division_by_zero, too_large, too_small,
};
use crate::dialect::types::{MOST_PLACES, NUMERIC};

/// Series are summed in fixed-point numbers that have so many bits after the point.
const BITS: u64 = 300;
/// A whole power with up to this many digits is multiplied out.
const MOST_EXACT_DIGITS: u64 = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Power {
    /// This function takes a base and an exponent.
    Raise,
    SquareRoot,
    Exponential,
    NaturalLogarithm,
    /// This function takes a base and a number.
    Logarithm,
}

impl Power {
    pub(super) fn evaluate(self, arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
        let first = &arguments[0];
        let last = &arguments[arguments.len() - 1];
        if result.is_floating() {
            let first = values::<Float64Type>(first);
            let last = values::<Float64Type>(last);
            let value = |row: usize| self.of_floats(first[row], last[row]);
            return columns::map::<Float64Type>(arguments, result, value);
        }
        let first = Decimals::new(first);
        let last = Decimals::new(last);
        decimal::map(arguments, result, |row| {
            Decimal::from_big_if_significant(&self.of_decimals(first.shown(row), last.shown(row))?)
        })
    }

    fn check_domain(self, first: f64, last: f64) -> Result<()> {
        let problem = match self {
            Self::Raise if first == 0.0 && last < 0.0 => "zero has no negative power",
            Self::Raise if first < 0.0 && last.is_finite() && last.fract() != 0.0 => {
                "a negative number has only whole powers"
            }
            Self::SquareRoot if first < 0.0 => "a negative number has no square root",
            Self::NaturalLogarithm | Self::Logarithm if first <= 0.0 || last <= 0.0 => {
                "only a number above zero has a logarithm"
            }
            Self::Logarithm if first == 1.0 => return Err(division_by_zero()),
            _ => return Ok(()),
        };
        Err(Error::invalid(problem))
    }

    fn of_floats(self, first: f64, last: f64) -> Result<f64> {
        self.check_domain(first, last)?;
        let value = match self {
            Self::Raise => first.powf(last),
            Self::SquareRoot => first.sqrt(),
            Self::Exponential => first.exp(),
            Self::NaturalLogarithm => first.ln(),
            Self::Logarithm if first == 10.0 => last.log10(),
            Self::Logarithm => last.log(first),
        };
        finite_if(first.is_finite() && last.is_finite(), value)
    }

    fn of_decimals(self, first: Decimal, last: Decimal) -> Result<BigDecimal> {
        let rough_first = first.to_f64();
        let rough_last = last.to_f64();
        self.check_domain(rough_first, rough_last)?;
        // The weight is about the result's number of digits before the point.
        let places = |weight: i32| {
            i64::from((SIGNIFICANT_DIGITS - weight).max(first.scale).max(last.scale).max(0))
        };
        let first = first.to_big();
        let last = last.to_big();
        Ok(match self {
            Self::SquareRoot => {
                square_root(&first, places(LeadingGroup::of(&first).weight * 2 + 1))
            }
            Self::Exponential => {
                let weight = within_range(rough_first * std::f64::consts::LOG10_E)?;
                to_decimal(exponential(to_fixed(&first)), places(weight))
            }
            Self::NaturalLogarithm => to_decimal(logarithm(&first), places(log_weight(&first))),
            Self::Logarithm => {
                let places = places(log_weight(&last) - log_weight(&first));
                divide_at(&logarithm(&last).into(), &logarithm(&first).into(), places)
            }
            Self::Raise if first.is_zero() => BigDecimal::from(u8::from(last.is_zero())),
            Self::Raise => {
                let weight = within_range(rough_last * rough_first.abs().log10())?;
                raise(&first, &last, places(weight))
            }
        })
    }
}

fn within_range(weight: f64) -> Result<i32> {
    match weight as i32 {
        weight if weight > MOST_PLACES => Err(too_large()),
        weight if weight < -MOST_PLACES => Err(too_small()),
        weight => Ok(weight),
    }
}

/// Estimates how many digits the logarithm of a number has before the point.
fn log_weight(number: &BigDecimal) -> i32 {
    let distance = (number - BigDecimal::one()).abs();
    if distance.is_zero() {
        0
    } else if distance <= BigDecimal::new(1.into(), 1) {
        (distance.digits() as i64 - 1 - distance.fractional_digit_count()) as i32
    } else {
        number.to_f64().unwrap_or(1.0).ln().abs().log10() as i32
    }
}

fn raise(base: &BigDecimal, exponent: &BigDecimal, places: i64) -> BigDecimal {
    let small = exponent.to_i32().filter(|whole| {
        exponent.is_integer()
            && u64::from(whole.unsigned_abs()) * base.digits() <= MOST_EXACT_DIGITS
    });
    if let Some(whole) = small {
        let (units, scale) = base.as_bigint_and_exponent();
        let count = whole.unsigned_abs();
        let power = BigDecimal::new(units.pow(count), scale * i64::from(count));
        return match whole {
            0.. => power.with_scale_round(places, RoundingMode::HalfUp),
            _ => divide_at(&BigDecimal::one(), &power, places),
        };
    }
    let power = exponential((logarithm(&base.abs()) * to_fixed(exponent)) >> BITS);
    let is_negative = base.is_negative() && !exponent.half().is_integer();
    to_decimal(if is_negative { -power } else { power }, places)
}

fn square_root(number: &BigDecimal, places: i64) -> BigDecimal {
    let (units, _) = number.with_scale(2 * (places + 1)).into_bigint_and_exponent();
    BigDecimal::new(units.sqrt(), places + 1).with_scale_round(places, RoundingMode::HalfUp)
}

fn to_fixed(number: &BigDecimal) -> BigInt {
    let (units, scale) = number.as_bigint_and_exponent();
    (units << BITS) / big_power_of_ten(scale)
}

fn to_decimal(fixed: BigInt, places: i64) -> BigDecimal {
    divide_at(&fixed.into(), &(BigInt::one() << BITS).into(), places)
}

static LOGARITHM_OF_TWO: LazyLock<BigInt> =
    LazyLock::new(|| logarithm_near_one(BigInt::from(2) << BITS));

/// The logarithm of `x` is twice the sum of `z^n / n` over odd `n`, where `z = (x - 1) / (x + 1)`.
fn logarithm_near_one(fixed: BigInt) -> BigInt {
    let one = BigInt::one() << BITS;
    let mut power = ((&fixed - &one) << BITS) / (fixed + one);
    let square = (&power * &power) >> BITS;
    let mut sum = BigInt::zero();
    for odd in (1u32..).step_by(2) {
        if power.is_zero() {
            break;
        }
        sum += &power / odd;
        power = (power * &square) >> BITS;
    }
    sum * 2
}

fn logarithm(number: &BigDecimal) -> BigInt {
    let fixed = to_fixed(number);
    let doublings = fixed.bits() as i64 - 1 - BITS as i64;
    logarithm_near_one(shifted(fixed, -doublings)) + &*LOGARITHM_OF_TWO * doublings
}

fn exponential(fixed: BigInt) -> BigInt {
    // The quotient is rounded down, so that the series has no negative term.
    let doublings = (&fixed / &*LOGARITHM_OF_TWO).to_i64().unwrap_or(0) - 1;
    let rest = fixed - &*LOGARITHM_OF_TWO * doublings;
    let mut term = BigInt::one() << BITS;
    let mut sum = BigInt::zero();
    for count in 1u32.. {
        if term.is_zero() {
            break;
        }
        sum += &term;
        term = ((term * &rest) >> BITS) / count;
    }
    shifted(sum, doublings)
}

fn shifted(number: BigInt, doublings: i64) -> BigInt {
    if doublings >= 0 { number << doublings } else { number >> -doublings }
}

/// Returns the variance or the standard deviation of exact numbers. A sample of one row has none.
pub fn spread(arguments: &[ArrayRef], is_sample: bool, is_deviation: bool) -> Result<ArrayRef> {
    let counts = values::<Int64Type>(&arguments[0]);
    let sums = Decimals::new(&arguments[1]);
    let squares = Decimals::new(&arguments[2]);
    let results = decimal::map(arguments, &NUMERIC, |row| {
        let count = BigDecimal::from(counts[row]);
        let sum = sums.shown(row).to_big();
        let scatter = &count * squares.shown(row).to_big() - &sum * &sum;
        if counts[row] < 2 || !scatter.is_positive() {
            return Ok(Decimal::new(0, 0));
        }
        let pairs = i128::from(counts[row]) * i128::from(counts[row] - i64::from(is_sample));
        let variance = divide_big(&scatter, &pairs.into());
        if is_deviation {
            return Decimal::from_big(&square_root(&variance, variance.fractional_digit_count()));
        }
        Decimal::from_big(&variance)
    })?;
    let is_single: BooleanArray = counts.iter().map(|count| is_sample && *count < 2).collect();
    nullif(&results, &is_single).map_err(Error::bug)
}
