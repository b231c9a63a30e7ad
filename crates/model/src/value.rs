//! A cell's text means a number, a truth value or just that text.
//!
//! Numbers never pass through a float unless that gives the same digits back. Text that only looks
//! like a number, such as `00123` or `+4930123`, stays text.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// An exact decimal may have this many digits before the point.
pub const WHOLE_DIGITS: u8 = 20;
/// An exact decimal may have this many digits after the point.
pub const FRACTION_DIGITS: u8 = 18;
/// The archive's usual decimal column has this many digits after the point.
pub const USUAL_SCALE: u8 = 9;

/// A value's class is the narrowest type that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    /// This is JSON's `null`, which clears a field.
    Null,
    Bool,
    Whole,
    Decimal {
        scale: u8,
    },
    Float,
    Text,
}

/// A set of classes has one bit for each, and one for each scale of a decimal.
#[derive(Clone, Copy, Default)]
pub struct Classes(u32);

impl Classes {
    const PLAIN: [Class; 5] = [Class::Null, Class::Bool, Class::Whole, Class::Float, Class::Text];

    #[inline]
    fn bit(class: Class) -> u32 {
        1 << match class {
            Class::Decimal { scale } => scale,
            Class::Null => 27,
            Class::Bool => 28,
            Class::Whole => 29,
            Class::Float => 30,
            Class::Text => 31,
        }
    }

    #[inline]
    pub fn add(&mut self, class: Class) {
        self.0 |= Self::bit(class);
    }

    pub fn iter(self) -> impl Iterator<Item = Class> {
        let decimals = (0..=FRACTION_DIGITS).map(|scale| Class::Decimal { scale });
        Self::PLAIN.into_iter().chain(decimals).filter(move |class| self.0 & Self::bit(*class) != 0)
    }
}

/// A value is free of the way it was spelled: `64.80` and `64.8` are the same.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
}

impl<'a> Value<'a> {
    /// Reads a cell of a file that does not say what type its values have.
    #[inline(always)]
    pub fn of_cell(text: &'a str) -> Self {
        let trimmed = text.trim_ascii();
        // `12E345` is more often a code than a number, and programs write `1e-05` or `1.2E7`.
        let is_code = |number: &Number| number.has_exponent && !trimmed.contains(['.', '+', '-']);
        match trimmed.as_bytes().first() {
            Some(b'0'..=b'9' | b'-' | b'.') => Number::parse(trimmed)
                .filter(|number| !is_code(number))
                .map_or(Self::Text(text), Self::Number),
            Some(b't' | b'T') if trimmed.eq_ignore_ascii_case("true") => Self::Bool(true),
            Some(b'f' | b'F') if trimmed.eq_ignore_ascii_case("false") => Self::Bool(false),
            _ => Self::Text(text),
        }
    }

    pub fn class(&self) -> Class {
        self.typed().0
    }

    /// Returns the value's class. An exact number also comes times ten to the class's scale, if
    /// that fits.
    #[inline(always)]
    pub fn typed(&self) -> (Class, Option<i64>) {
        match self {
            Self::Null => (Class::Null, None),
            Self::Bool(_) => (Class::Bool, None),
            Self::Number(number) => number.typed(),
            Self::Text(_) => (Class::Text, None),
        }
    }
}

/// A number is `digits` × 10^`exponent`, where `digits` does not end in 0.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub digits: i128,
    pub exponent: i32,
    digit_count: i32,
    written_scale: i32,
    has_exponent: bool,
}

impl Number {
    /// Reads a number of up to 38 significant digits, with no leading `+` or zeros.
    #[inline(always)]
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let bytes = unsigned.as_bytes();
        if bytes.len() > 400 || matches!(bytes, [b'0', b'0'..=b'9', ..]) {
            return None;
        }
        let mut short = 0u64;
        let mut point = None;
        let mut end = bytes.len();
        for (index, byte) in bytes.iter().enumerate() {
            match byte {
                b'0'..=b'9' => short = short.wrapping_mul(10).wrapping_add(u64::from(byte - b'0')),
                b'.' if point.is_none() => point = Some(index),
                b'e' | b'E' => {
                    end = index;
                    break;
                }
                _ => return None,
            }
        }
        if !bytes[..end].last().is_some_and(u8::is_ascii_digit) {
            return None;
        }
        let (digits, digit_count, zeros) =
            if end < 20 { significant(short) } else { significant_of_long(&bytes[..end])? };
        let has_exponent = end < bytes.len();
        let shift =
            if has_exponent { i32::from(unsigned[end + 1..].parse::<i16>().ok()?) } else { 0 };
        let written_scale = point.map_or(0, |point| (end - point - 1) as i32) - shift;
        Some(Self {
            digits: if unsigned.len() < text.len() { -digits } else { digits },
            exponent: if digits == 0 { 0 } else { zeros - written_scale },
            digit_count,
            written_scale,
            has_exponent,
        })
    }

    #[inline(always)]
    fn typed(&self) -> (Class, Option<i64>) {
        // Most numbers have few digits and no exponent, and then their spelling gives their class.
        let zeros = self.exponent + self.written_scale;
        if !self.has_exponent
            && self.written_scale <= USUAL_SCALE.into()
            && self.digit_count + zeros <= 18
        {
            let class = match self.written_scale {
                0 => Class::Whole,
                scale => Class::Decimal { scale: scale as u8 },
            };
            return (class, power_of_ten(zeros).map(|power| self.digits as i64 * power as i64));
        }
        self.typed_slowly()
    }

    #[cold]
    fn typed_slowly(self) -> (Class, Option<i64>) {
        let class = self.class();
        let unscaled = match class {
            Class::Whole => self.to_whole(),
            Class::Decimal { scale } => self.to_decimal(scale).and_then(|it| it.try_into().ok()),
            _ => None,
        };
        (class, unscaled)
    }

    fn class(&self) -> Class {
        let needed_scale = (-self.exponent).max(0);
        if self.written_scale <= 0 && self.to_whole().is_some() {
            Class::Whole
        } else if self.to_decimal(FRACTION_DIGITS).is_some() {
            Class::Decimal {
                scale: self.written_scale.min(USUAL_SCALE.into()).max(needed_scale) as u8,
            }
        } else if (self.has_exponent || self.written_scale > 0) && self.to_float().is_some() {
            Class::Float
        } else {
            Class::Text
        }
    }

    pub fn to_whole(&self) -> Option<i64> {
        self.to_decimal(0)?.try_into().ok()
    }

    /// Returns the number times 10^`scale`, if that is exact.
    pub fn to_decimal(&self, scale: u8) -> Option<i128> {
        if self.digit_count + self.exponent > WHOLE_DIGITS.into() {
            return None;
        }
        Some(self.digits * power_of_ten(self.exponent + i32::from(scale))?)
    }

    /// Returns the float that prints as this number, if there is one.
    pub fn to_float(&self) -> Option<f64> {
        let float: f64 = format!("{}e{}", self.digits, self.exponent).parse().ok()?;
        let printed = Self::of_float(float)?;
        (printed.digits == self.digits && printed.exponent == self.exponent).then_some(float)
    }

    pub fn of_float(float: f64) -> Option<Self> {
        Self::parse(&format!("{float:e}"))
    }

    pub fn of_decimal(unscaled: i128, scale: u8) -> Option<Self> {
        Self::parse(&format!("{unscaled}e-{scale}"))
    }
}

/// Returns a number without the zeros at its end, how many digits are left, and how many zeros
/// there were.
#[inline]
fn significant(mut number: u64) -> (i128, i32, i32) {
    let mut zeros = 0;
    while number != 0 && number.is_multiple_of(10) {
        number /= 10;
        zeros += 1;
    }
    (number.into(), number.checked_ilog10().map_or(0, |log| log as i32 + 1), zeros)
}

/// Does what [`significant`] does for digits, and perhaps a point, that are too many for 64 bits.
#[cold]
fn significant_of_long(bytes: &[u8]) -> Option<(i128, i32, i32)> {
    let mut digits = 0i128;
    let mut count = 0;
    let mut zeros = 0;
    for byte in bytes {
        match byte {
            b'0' => zeros += i32::from(digits != 0),
            b'1'..=b'9' => {
                count += zeros + 1;
                if count > 38 {
                    return None;
                }
                digits = digits * power_of_ten(zeros + 1)? + i128::from(byte - b'0');
                zeros = 0;
            }
            _ => {}
        }
    }
    Some((digits, count, zeros))
}

/// Writes the shortest plain form, or an exponent where that would be very long.
impl Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.digits < 0 { "-" } else { "" };
        let digits = self.digits.unsigned_abs().to_string();
        let places = self.exponent.unsigned_abs() as usize;
        match self.exponent {
            0..=20 => write!(f, "{sign}{digits}{}", "0".repeat(places)),
            -38..0 => {
                let padded = format!("{digits:0>width$}", width = places + 1);
                let (whole, fraction) = padded.split_at(padded.len() - places);
                write!(f, "{sign}{whole}.{fraction}")
            }
            exponent => write!(f, "{sign}{digits}e{exponent:+}"),
        }
    }
}

#[inline]
pub fn power_of_ten(exponent: i32) -> Option<i128> {
    const POWERS: [i128; 39] = {
        let mut powers = [1; 39];
        let mut index = 1;
        while index < powers.len() {
            powers[index] = powers[index - 1] * 10;
            index += 1;
        }
        powers
    };
    POWERS.get(usize::try_from(exponent).ok()?).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_get_the_narrowest_exact_type() {
        for (text, class) in [
            ("0", Class::Whole),
            (" -12 ", Class::Whole),
            ("9223372036854775807", Class::Whole),
            ("9223372036854775808", Class::Decimal { scale: 0 }),
            ("64.8", Class::Decimal { scale: 1 }),
            ("10.00", Class::Decimal { scale: 2 }),
            (".5", Class::Decimal { scale: 1 }),
            ("1e-05", Class::Decimal { scale: 5 }),
            ("0.30000000000000004", Class::Decimal { scale: 17 }),
            ("1.5e-30", Class::Float),
            ("1e+38", Class::Float),
            ("TRUE", Class::Bool),
        ] {
            assert_eq!(Value::of_cell(text).class(), class, "{text}");
        }
        for text in [
            "00123",
            "+4930123",
            "NA",
            "NaN",
            "12E3",
            "5.",
            "-",
            "1.2.3",
            "1,5",
            "100000000000000000000000",
            "1e+999",
        ] {
            assert_eq!(Value::of_cell(text).class(), Class::Text, "{text}");
        }
    }

    #[test]
    fn the_short_way_to_a_class_agrees_with_the_long_one() {
        for digits in ["0", "5", "50", "123456789", "100000000000000000", "9223372036854775807"] {
            for fraction in ["", ".0", ".50", ".000000001", ".1234567890", ".000000000"] {
                let text = format!("-{digits}{fraction}");
                let number = Number::parse(&text).unwrap();
                let scale = match number.class() {
                    Class::Decimal { scale } => scale,
                    _ => 0,
                };
                let unscaled = number.to_decimal(scale).and_then(|it| it.try_into().ok());
                assert_eq!(number.typed(), (number.class(), unscaled), "{text}");
            }
        }
    }

    #[test]
    fn numbers_print_in_one_form() {
        for (text, printed) in [
            ("64.80", "64.8"),
            ("-0.050", "-0.05"),
            ("1.2e3", "1200"),
            ("-0.0", "0"),
            ("1e300", "1e+300"),
        ] {
            assert_eq!(Number::parse(text).unwrap().to_string(), printed);
        }
    }
}
