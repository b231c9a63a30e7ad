//! This kernel computes `to_char` of a number, with PostgreSQL's patterns such as `FM999,990.00`.
//!
//! `9` is a digit or a blank, and `0` is a digit or a zero. The sign has a place of its own before
//! the first digit, unless `S`, `MI`, `SG` or `PR` says where it goes. `FM` drops the blanks, and the
//! zeros at the end that stand for a `9`.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Float64Type};
use bigdecimal::{BigDecimal, RoundingMode};
use num_traits::Signed;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::columns::{CachedParser, map_to_text, values};
use super::decimal::{Decimal, Decimals, out_of_range};
use crate::dialect::types::NUMERIC;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Item {
    Digit {
        keeps_zero: bool,
    },
    Point,
    Comma,
    /// A pattern writes this as `MI`.
    MinusOrBlank,
    /// A pattern writes this as `SG`.
    PlusOrMinus,
    Character(char),
}

/// This is the sign that stands right beside the digits.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Sign {
    #[default]
    MinusBefore,
    Before,
    After,
    Brackets,
    Elsewhere,
}

#[derive(Default)]
struct Pattern {
    items: Vec<Item>,
    sign: Sign,
    is_trimmed: bool,
    whole_digits: usize,
    places: usize,
}

pub fn format(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut patterns = CachedParser::new(&arguments[1], Pattern::read);
    if *arguments[0].data_type() == DataType::Float64 {
        let numbers = values::<Float64Type>(&arguments[0]);
        return map_to_text(arguments, |row| patterns.get(row)?.write_float(numbers[row]));
    }
    let numbers = Decimals::new(&arguments[0]);
    map_to_text(arguments, |row| {
        let pattern = patterns.get(row)?;
        let number = numbers.get(row).to_big();
        let rounded = number.with_scale_round(pattern.places as i64, RoundingMode::HalfUp);
        Ok(pattern.write(&rounded, rounded.is_negative()))
    })
}

impl Pattern {
    fn read(text: &str) -> Result<Self> {
        let mut pattern = Self::default();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let starts =
                |key: &&str| rest.starts_with(*key) || rest.starts_with(&key.to_lowercase());
            let unsupported = ["B", "C", "EEEE", "L", "PL", "RN", "SP", "TH", "V", "\\"];
            if let Some(key) = unsupported.into_iter().find(starts) {
                return Err(Error::invalid(format!(
                    "not supported: {key} in the number pattern {}",
                    quote(text)
                )));
            }
            let key = ["9", "0", ".", "D", ",", "G", "FM", "MI", "PR", "SG", "S"]
                .into_iter()
                .find(starts);
            rest = &rest[key.map_or(first.len_utf8(), str::len)..];
            match key {
                Some(key) => pattern.add(key),
                None if first == '"' => {
                    let (quoted, after) = rest.split_once('"').unwrap_or((rest, ""));
                    pattern.items.extend(quoted.chars().map(Item::Character));
                    rest = after;
                }
                None => pattern.items.push(Item::Character(first)),
            }
        }
        Ok(pattern)
    }

    fn add(&mut self, key: &str) {
        match key {
            "9" | "0" => {
                if self.items.contains(&Item::Point) {
                    self.places += 1;
                } else {
                    self.whole_digits += 1;
                }
                self.items.push(Item::Digit { keeps_zero: key == "0" });
            }
            "." | "D" => self.items.push(Item::Point),
            "," | "G" => self.items.push(Item::Comma),
            "FM" => self.is_trimmed = true,
            "PR" => self.sign = Sign::Brackets,
            "S" if self.whole_digits == 0 && !self.items.contains(&Item::Point) => {
                self.sign = Sign::Before
            }
            "S" => self.sign = Sign::After,
            _ => {
                self.sign = Sign::Elsewhere;
                self.items.push(if key == "MI" { Item::MinusOrBlank } else { Item::PlusOrMinus });
            }
        }
    }

    /// A floating-point number shows no places beyond the digits that its type is sure of.
    fn write_float(&self, number: f64) -> Result<String> {
        if !number.is_finite() {
            return Err(out_of_range(number, &NUMERIC));
        }
        let whole_digits = format!("{:.0}", number.abs()).len();
        let places = self.places.min((f64::DIGITS as usize).saturating_sub(whole_digits));
        let rounded = Decimal::parse_big(&format!("{number:.places$}"))?;
        Ok(self.write(&rounded, number.is_sign_negative()))
    }

    fn write(&self, number: &BigDecimal, is_negative: bool) -> String {
        let text = number.abs().to_plain_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let overflows = whole.len() > self.whole_digits && (whole != "0" || self.places == 0);
        let (whole, fraction) = match overflows {
            true => ("#".repeat(self.whole_digits), "#".repeat(self.places)),
            false => (self.shown_whole(whole, fraction), self.shown_fraction(fraction)),
        };
        let blank = if self.is_trimmed { "" } else { " " };
        let plus_or_minus = if is_negative { "-" } else { "+" };
        let minus_or_blank = if is_negative { "-" } else { blank };
        let (before, after) = match self.sign {
            Sign::MinusBefore => (minus_or_blank, ""),
            Sign::Before => (plus_or_minus, ""),
            Sign::After => ("", plus_or_minus),
            Sign::Brackets if is_negative => ("<", ">"),
            Sign::Brackets => (blank, blank),
            Sign::Elsewhere => ("", ""),
        };
        let is_of_number = |item: &Item| matches!(item, Item::Digit { .. } | Item::Point);
        let last = self.items.iter().rposition(is_of_number);
        let mut blanks = self.whole_digits - whole.len();
        let mut digits = whole.chars().chain(fraction.chars());
        let mut has_begun = false;
        let mut written = String::new();
        for (index, item) in self.items.iter().enumerate() {
            if is_of_number(item) && blanks == 0 && !has_begun {
                has_begun = true;
                written.push_str(before);
            }
            match item {
                Item::Digit { .. } if blanks > 0 => {
                    blanks -= 1;
                    written.push_str(blank);
                }
                Item::Digit { .. } => written.extend(digits.next()),
                Item::Point => written.push('.'),
                Item::Comma => written.push_str(if has_begun { "," } else { blank }),
                Item::MinusOrBlank => written.push_str(minus_or_blank),
                Item::PlusOrMinus => written.push_str(plus_or_minus),
                Item::Character(character) => written.push(*character),
            }
            if Some(index) == last {
                written.push_str(after);
            }
        }
        written
    }

    fn zeros(&self) -> impl Iterator<Item = bool> {
        self.items.iter().filter_map(|item| match item {
            Item::Digit { keeps_zero } => Some(*keeps_zero),
            _ => None,
        })
    }

    /// A number below one has no digit before its point, unless a `0` asks for it or nothing else would show.
    fn shown_whole(&self, whole: &str, fraction: &str) -> String {
        let first_zero = self.zeros().take(self.whole_digits).position(|keeps_zero| keeps_zero);
        let width = first_zero.map_or(0, |first| self.whole_digits - first);
        let has_places = !self.shown_fraction(fraction).is_empty();
        let whole = if whole == "0" && (has_places || self.whole_digits == 0) { "" } else { whole };
        format!("{whole:0>width$}")
    }

    fn shown_fraction(&self, fraction: &str) -> String {
        if !self.is_trimmed {
            return fraction.to_owned();
        }
        let places = self.zeros().skip(self.whole_digits).enumerate();
        let kept =
            places.filter(|(_, keeps_zero)| *keeps_zero).last().map_or(0, |(last, _)| last + 1);
        let needed = fraction.trim_end_matches('0').len();
        fraction[..needed.max(kept).min(fraction.len())].to_owned()
    }
}
