//! A column's numbers show whether they have a decimal point or a decimal comma.
//!
//! `12,5` and `1,234.5` have one meaning. `1,234` and `1.234` have two, so they follow the other
//! numbers of their column, or else those of the file.

use reprise_model::names::quote;
use reprise_model::{Error, Result};

use crate::spelling::{Amount, Notation, OTHER_SEPARATORS, Spelling, is_digits};

pub struct Spellings {
    pub current: Vec<Spelling>,
    /// The first release found these spellings. It took amounts for text.
    pub former: Vec<Spelling>,
}

/// A cell's shape is what it says about its column.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// `12.5`
    Point,
    /// `1,234.5` or `1,234,567`
    GroupedPoint,
    /// `12,5` or `1.234.567`
    Comma,
    /// `1.234`
    DoubtfulPoint,
    /// `1,234`
    DoubtfulComma,
    /// A phone number may look like `1 234` too.
    Spaced,
    Whole,
    /// `1,2,3` or `10.0.0.1` makes its column one of lists or addresses.
    Code,
    Text,
}

impl Shape {
    fn of(text: &str) -> Self {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, rest) =
            unsigned.split_at(unsigned.bytes().take_while(u8::is_ascii_digit).count());
        match rest.strip_prefix('.') {
            _ if whole.is_empty() => return Self::Text,
            None if rest.is_empty() => return Self::Whole,
            Some(fraction) if is_digits(fraction) => {
                let could_group =
                    fraction.len() == 3 && whole.len() <= 3 && !whole.starts_with('0');
                return if could_group { Self::DoubtfulPoint } else { Self::Point };
            }
            _ if !rest.starts_with(['.', ',']) && !rest.starts_with(OTHER_SEPARATORS) => {
                return Self::Text;
            }
            _ => {}
        }
        match (Notation::Point.plain(text), Notation::Comma.plain(text)) {
            _ if text.parse::<std::net::Ipv4Addr>().is_ok() => Self::Code,
            (Some(one), Some(other)) if one == other => Self::Spaced,
            (Some(_), Some(_)) => Self::DoubtfulComma,
            (Some(_), None) if text.contains(['e', 'E']) => Self::Point,
            (Some(_), None) => Self::GroupedPoint,
            (None, Some(_)) => Self::Comma,
            _ if text.split([',', '.']).all(is_digits) => Self::Code,
            _ => Self::Text,
        }
    }
}

#[derive(Clone, Default)]
struct Evidence {
    counts: [u64; Shape::Text as usize + 1],
    /// Each shape has its first cell here, with that cell's row.
    first: [Option<(u64, String)>; Shape::Text as usize + 1],
}

impl Evidence {
    fn add(&mut self, shape: Shape, row: u64, text: &str) {
        self.counts[shape as usize] += 1;
        self.first[shape as usize].get_or_insert_with(|| (row, text.to_owned()));
    }

    fn example(&self, shapes: &[Shape]) -> Option<&(u64, String)> {
        shapes.iter().find_map(|shape| self.first[*shape as usize].as_ref())
    }

    fn is_numeric(&self) -> bool {
        let numbers: u64 = self.counts[..Shape::Code as usize].iter().sum();
        self.counts[Shape::Code as usize] == 0 && numbers >= self.counts[Shape::Text as usize]
    }

    fn point(&self) -> Option<&(u64, String)> {
        self.example(&[Shape::Point, Shape::GroupedPoint])
    }
}

/// This holds what the cells of one column have shown.
pub struct Column {
    index: usize,
    /// Amounts count as text here.
    plain: Evidence,
    amounts: Evidence,
    currency: Option<String>,
    /// An earlier file has settled the currency, so another sign is an exception.
    has_known_currency: bool,
    /// Amounts stay text, as the column's field is text already or it has several currencies.
    keeps_signs: bool,
}

impl Column {
    pub fn new(index: usize, is_text: bool, currency: Option<String>) -> Self {
        Self {
            index,
            plain: Evidence::default(),
            amounts: Evidence::default(),
            has_known_currency: currency.is_some(),
            currency,
            keeps_signs: is_text,
        }
    }

    fn see_amount(&mut self, row: u64, text: &str) {
        let Some(amount) = Amount::parse(text) else { return };
        let shape = match Shape::of(&amount.number) {
            Shape::Code | Shape::Text => return,
            Shape::Spaced if amount.currency.is_none() => return,
            Shape::Spaced => Shape::Whole,
            Shape::DoubtfulComma if amount.groups_with_commas() => Shape::GroupedPoint,
            shape => shape,
        };
        self.amounts.add(shape, row, text);
        if let Some(currency) = amount.currency
            && *self.currency.get_or_insert_with(|| currency.clone()) != currency
        {
            self.keeps_signs |= !self.has_known_currency;
        }
    }

    fn with_amounts(&self) -> Evidence {
        let mut all = self.plain.clone();
        if self.keeps_signs {
            return all;
        }
        for shape in 0..Shape::Code as usize {
            all.counts[shape] += self.amounts.counts[shape];
            all.counts[Shape::Text as usize] -= self.amounts.counts[shape];
            all.first[shape] = all.first[shape].take().or(self.amounts.first[shape].clone());
        }
        all
    }
}

/// What separates a file's cells says something about its numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TableKind {
    Commas,
    OtherSeparator,
    /// A sheet's number cells come with a point, whatever its text cells have.
    Sheet,
}

pub struct Numbers {
    columns: Vec<Column>,
    given: Option<Notation>,
    table_kind: TableKind,
}

impl Numbers {
    pub fn new(columns: Vec<Column>, given: Option<Notation>, table_kind: TableKind) -> Self {
        Self { columns, given, table_kind }
    }

    /// Surveys nothing, for a file that has types of its own.
    pub fn none() -> Self {
        Self::new(Vec::new(), None, TableKind::Commas)
    }

    pub fn is_open(&self) -> bool {
        !self.columns.is_empty()
    }

    pub fn see(&mut self, row: u64, cells: &[&str]) {
        for column in &mut self.columns {
            let text = cells[column.index].trim();
            let shape = match Shape::of(text) {
                _ if text.is_empty() => continue,
                Shape::DoubtfulPoint if self.table_kind == TableKind::Sheet => Shape::Point,
                shape => shape,
            };
            column.plain.add(shape, row, text);
            let has_digit =
                || text.contains(|found| matches!(found, '0'..='9' | '０'..='９' | '-'));
            if shape == Shape::Text && !column.keeps_signs && has_digit() {
                column.see_amount(row, text);
            }
        }
    }

    pub fn spellings(&self, place: &dyn Fn(u64, usize) -> String) -> Result<Spellings> {
        Ok(Spellings {
            current: self.spell(true, place)?,
            // The first release cannot have imported a file that it found doubtful.
            former: self.spell(false, place).unwrap_or_default(),
        })
    }

    /// Settles the spelling of each column of numbers.
    fn spell(
        &self,
        reads_amounts: bool,
        place: &dyn Fn(u64, usize) -> String,
    ) -> Result<Vec<Spelling>> {
        let evidence =
            |it: &Column| if reads_amounts { it.with_amounts() } else { it.plain.clone() };
        let all = self.columns.iter().map(|column| (column, evidence(column)));
        let numeric: Vec<_> = all.filter(|(_, evidence)| evidence.is_numeric()).collect();
        let any = |shapes: &[Shape]| numeric.iter().any(|(_, it)| it.example(shapes).is_some());
        let has_point = any(&[Shape::Point, Shape::GroupedPoint]);
        let has_comma = any(&[Shape::Comma]);
        let spelling = |(column, evidence): &(&Column, Evidence)| {
            let notation =
                self.notation(evidence, has_point, has_comma).map_err(|((row, text), doubt)| {
                    Error::invalid(format!(
                        "{}: {} {doubt}",
                        place(*row, column.index),
                        quote(text)
                    ))
                })?;
            let reads_amounts = reads_amounts && !column.keeps_signs;
            let currency = column.currency.clone().filter(|_| reads_amounts);
            // Larger amounts, with separators for their thousands, may follow the first rows.
            let may_group =
                currency.is_some() && evidence.example(&[Shape::DoubtfulPoint]).is_none();
            let notation = notation.or(may_group.then_some(Notation::Point));
            Ok(Spelling { column: column.index, notation, reads_amounts, currency })
        };
        numeric.iter().map(spelling).collect()
    }

    fn notation<'a>(
        &self,
        evidence: &'a Evidence,
        has_point: bool,
        has_comma: bool,
    ) -> Result<Option<Notation>, (&'a (u64, String), String)> {
        const ADVICE: &str =
            "Say which mark comes before the decimals with --decimal point or --decimal comma";
        let shown = |shape: Shape| evidence.example(&[shape]);
        let grouped = evidence.example(&[Shape::GroupedPoint, Shape::DoubtfulComma]);
        match (evidence.point(), shown(Shape::Comma), self.given) {
            (Some((_, point)), Some(comma), given)
                if given.is_none() || self.table_kind == TableKind::Sheet =>
            {
                let advice = if self.table_kind == TableKind::Sheet {
                    "Make the cells numbers"
                } else {
                    ADVICE
                };
                return Err((
                    comma,
                    format!("and {} in one column are spelled in two ways. {advice}", quote(point)),
                ));
            }
            (Some(_), None, given) if given.is_none() || self.table_kind == TableKind::Sheet => {
                return Ok(grouped.or(shown(Shape::Spaced)).map(|_| Notation::Point));
            }
            (.., Some(given)) => return Ok(Some(given)),
            (_, Some(comma), _) if has_point && self.table_kind == TableKind::Commas => {
                return Err((
                    comma,
                    format!(
                        "could be a number or a list, as other columns have decimal points. {ADVICE}"
                    ),
                ));
            }
            (_, Some(_), _) => return Ok(Some(Notation::Comma)),
            _ => {}
        }
        let is_point = !has_comma && (has_point || self.table_kind == TableKind::Commas);
        match (shown(Shape::DoubtfulPoint), shown(Shape::DoubtfulComma)) {
            // Later rows may bring what the first did not.
            (None, None) => {
                let follows_file = has_comma
                    && !has_point
                    && shown(Shape::Spaced).is_none()
                    && self.table_kind != TableKind::Sheet;
                Ok(follows_file.then_some(Notation::Comma))
            }
            (Some(_), None) if is_point => Ok(None),
            (_, Some(_)) if has_point && !has_comma && self.table_kind != TableKind::Sheet => {
                Ok(Some(Notation::Point))
            }
            (None, Some(_)) if has_comma && !has_point => Ok(Some(Notation::Comma)),
            (_, Some(doubtful)) | (Some(doubtful), _) => {
                Err((doubtful, format!("could have decimals or a thousands separator. {ADVICE}")))
            }
        }
    }
}
