//! A file's dates show which of day, month and year comes first. It is the one order in which all
//! of them exist: `13/04/2024` settles what `03/04/2024` means.

use std::ops::Range;

use reprise_model::names::quote;
use reprise_model::time_text::{self, DateOrder};
use reprise_model::{Error, Result};

use crate::Mapping;

/// As a spreadsheet's days, these numbers are the years 1954 to 2119. As seconds, they would all be
/// on 1 January 1970.
const SPREADSHEET_DAYS: Range<f64> = 20_000.0..80_000.0;
/// After so many times that need no order, the file is taken to have no others.
const PLAIN_TIMES: u32 = 1000;

/// A sample is a time that a message can point to.
#[derive(Clone)]
struct Sample {
    row: u64,
    column: usize,
    text: String,
}

pub struct Dates {
    given: Option<DateOrder>,
    is_wanted: bool,
    /// Each order has the first date that does not exist in it.
    ruled_out: [Option<Sample>; 3],
    /// Each pair of orders has the first date that they read differently, at the index of the third
    /// order.
    differing: [Option<Sample>; 3],
    has_bare_dates: bool,
    plain_times: u32,
    count_of_days: Option<Sample>,
}

impl Dates {
    pub fn new(mapping: &Mapping, given: Option<DateOrder>) -> Self {
        Self {
            given,
            is_wanted: mapping.time_format.is_none(),
            ruled_out: Default::default(),
            differing: Default::default(),
            has_bare_dates: false,
            plain_times: 0,
            count_of_days: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_wanted && (self.has_bare_dates || self.plain_times < PLAIN_TIMES)
    }

    pub fn see(&mut self, row: u64, column: usize, text: &str) {
        let seen = || Sample { row, column, text: text.to_owned() };
        match time_text::readings(text).filter(|readings| readings.iter().any(Option::is_some)) {
            Some(readings) if self.given.is_none() => {
                self.has_bare_dates = true;
                for order in 0..readings.len() {
                    if readings[order].is_none() {
                        self.ruled_out[order].get_or_insert_with(seen);
                    }
                    if readings[(order + 1) % 3] != readings[(order + 2) % 3] {
                        self.differing[order].get_or_insert_with(seen);
                    }
                }
            }
            _ if text.is_empty() => {}
            _ => {
                let is_days = text
                    .replace(',', ".")
                    .parse()
                    .is_ok_and(|days| SPREADSHEET_DAYS.contains(&days));
                match is_days {
                    true if self.plain_times == 0 => self.count_of_days = Some(seen()),
                    true => {}
                    false => self.count_of_days = None,
                }
                self.plain_times += 1;
            }
        }
    }

    pub fn order(&self, place: &dyn Fn(u64, usize) -> String) -> Result<Option<DateOrder>> {
        let error = |Sample { row, column, text }: &Sample, problem: &str| {
            Error::invalid(format!("{}: {} {problem}", place(*row, *column), quote(text)))
        };
        if let Some(seen) = &self.count_of_days {
            return Err(error(
                seen,
                "could be a spreadsheet's count of days, or seconds since 1970. Say which with --time-format excel or --time-format epoch",
            ));
        }
        let is_left = |order: usize| self.ruled_out[order % 3].is_none();
        let doubt = (0..3).find_map(|third| {
            self.differing[third].as_ref().filter(|_| is_left(third + 1) && is_left(third + 2))
        });
        if let Some(seen) = doubt {
            let orders: Vec<&str> = (0..3)
                .filter(|order| is_left(*order))
                .map(|order| DateOrder::ALL[order].name())
                .collect();
            return Err(error(
                seen,
                &format!(
                    "does not show which number is the day, and no other date in the file does. Say so with --date-order {}, or with --time-format",
                    orders.join(" or --date-order ")
                ),
            ));
        }
        let mut left = DateOrder::ALL.into_iter().filter(|order| is_left(*order as usize));
        match (left.next(), left.next(), &self.ruled_out) {
            (Some(only), None, _) => Ok(Some(only)),
            (None, _, [Some(one), Some(other), _]) => {
                let (first, second) = if one.row < other.row { (one, other) } else { (other, one) };
                Err(error(
                    second,
                    &format!(
                        "has day and month in another order than {} before it. Mend the file, or choose with --date-order and collect the others with --rejects",
                        quote(&first.text)
                    ),
                ))
            }
            _ => Ok(self.given),
        }
    }
}
