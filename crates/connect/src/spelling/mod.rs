//! People spell one number in many ways, and a store holds it in one.
//!
//! A [`Spelling`] turns the cells `1.234,50` and `€1,234.50` into `1234.50`. Which spelling a column
//! has is for the `survey` module to find out.

mod amounts;

use std::str::FromStr;

use reprise_model::names::quote;
use reprise_model::value::Number;
use reprise_model::{Error, Result};

pub use self::amounts::Amount;

pub const OTHER_SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
const LONGEST_NUMBER: usize = 80;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    Point,
    Comma,
}

impl FromStr for Notation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => {
                Err(Error::invalid(format!("--decimal takes point or comma, not {}", quote(text))))
            }
        }
    }
}

impl Notation {
    /// Rewrites a number with a decimal point and no separators. It gives none if the text is plain
    /// already, or is no number.
    pub fn plain(self, text: &str) -> Option<String> {
        let text = text.trim();
        let is_plain = |byte: u8| {
            byte.is_ascii_digit() || byte == b'-' || (self == Self::Point && byte == b'.')
        };
        if text.len() > LONGEST_NUMBER || text.bytes().all(is_plain) {
            return None;
        }
        let (mark, other) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
        let (number, exponent) =
            unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let (whole, fraction) =
            number.split_once(mark).map_or((number, None), |(whole, rest)| (whole, Some(rest)));
        let separator =
            whole.chars().find(|found| *found == other || OTHER_SEPARATORS.contains(found));
        let groups: Vec<&str> = whole.split(separator.unwrap_or(other)).collect();
        let is_grouped = match groups[..] {
            [only] => only == "0" || !only.starts_with('0'),
            // India groups by two, but for the last three digits.
            [first, ref middle @ .., last] => {
                let is_even = |size: usize| {
                    first.len() <= size && middle.iter().all(|group| group.len() == size)
                };
                !first.starts_with('0')
                    && last.len() == 3
                    && (is_even(3) || (separator == Some(',') && is_even(2)))
            }
            [] => false,
        };
        let has_exponent = || {
            exponent[1..].starts_with(['+', '-'])
                && is_digits(&exponent[2..])
                && separator.is_none()
        };
        let is_number = is_grouped
            && groups.iter().copied().chain(fraction).all(is_digits)
            && (exponent.is_empty() || has_exponent());
        let point = if fraction.is_some() { "." } else { "" };
        is_number.then(|| {
            format!("{sign}{}{point}{}{exponent}", groups.concat(), fraction.unwrap_or_default())
        })
    }
}

/// A spelling says how a column writes its numbers.
pub struct Spelling {
    pub column: usize,
    pub notation: Option<Notation>,
    pub reads_amounts: bool,
    /// An amount in any other currency stays text.
    pub currency: Option<String>,
}

impl Spelling {
    /// Tells at a glance that [`Self::plain`] has nothing to do.
    #[inline]
    pub fn is_plain(&self, text: &str) -> bool {
        self.notation.is_none() && Amount::is_ruled_out(text)
    }

    /// Returns the number as a program would write it, if the text is one that is written
    /// otherwise.
    pub fn plain(&self, text: &str) -> Option<String> {
        let respelled = |text: &str| self.notation?.plain(text);
        let Some(amount) = Amount::parse(text).filter(|_| self.reads_amounts) else {
            return respelled(text);
        };
        let is_own = amount.currency.is_none() || amount.currency == self.currency;
        let number = respelled(&amount.number).unwrap_or(amount.number);
        (is_own && Number::parse(&number).is_some()).then_some(number)
    }
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
