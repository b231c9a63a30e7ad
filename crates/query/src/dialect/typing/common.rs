//! This module finds the one type to which the sides of a comparison, or the branches of a choice,
//! are converted.

use arrow::datatypes::DataType;
use reprise_model::Result;

use super::{Typed, Typer};
use crate::dialect::types::{Digits, Kind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// These are the operands of a comparison or of arithmetic.
    Operands,
    /// These are the values that a `CASE`, a `coalesce` or a `UNION` may give.
    Choices,
}

impl Typer<'_> {
    /// Converts values to one type. Those that have none in common are left to DataFusion.
    pub fn unify(&self, values: Vec<Typed>, purpose: Purpose) -> Result<Vec<Typed>> {
        let is_among_exact = values.iter().any(|value| value.kind().is_exact());
        let as_number = |value: &Typed| match value.text_constant().filter(|_| is_among_exact) {
            Some(text) => Typed::number(text).unwrap_or_else(|_| value.clone()),
            None => value.clone(),
        };
        let read: Vec<Typed> = values.iter().map(as_number).collect();
        let Some(common) = common_type(&read, purpose) else { return Ok(values) };
        match read.into_iter().map(|value| value.to(&common)).collect() {
            // A label among numbers, as in coalesce(year, 'total'), makes them all text.
            Err(_) if purpose == Purpose::Choices && is_among_exact => {
                values.into_iter().map(|value| value.to(&DataType::Utf8)).collect()
            }
            converted => converted,
        }
    }

    pub(super) fn unify_two(&self, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
        let mut both = self.unify(vec![left, right], Purpose::Operands)?;
        let right = both.swap_remove(1);
        Ok((both.swap_remove(0), right))
    }
}

fn common_type(values: &[Typed], purpose: Purpose) -> Option<DataType> {
    let typed: Vec<&Typed> = values.iter().filter(|value| !value.is_untyped()).collect();
    let all = |is_of: fn(Kind) -> bool| typed.iter().all(|value| is_of(value.kind()));
    let width = |value: &&&Typed| (value.kind(), value.data_type.primitive_width());
    let Some(widest) = typed.iter().max_by_key(width) else {
        return values.iter().any(|value| value.kind() == Kind::Text).then_some(DataType::Utf8);
    };
    let has_text = typed.iter().any(|value| value.kind() == Kind::Text);
    match widest.kind() {
        Kind::Other => None,
        // Texts of several Arrow types need no conversion of ours, but a NULL among them needs a type.
        Kind::Text if typed.iter().any(|value| value.data_type != DataType::Utf8) => None,
        _ if has_text && purpose == Purpose::Choices => Some(DataType::Utf8),
        Kind::Decimal if all(Kind::is_exact) => {
            typed.iter().map(|value| value.digits()).reduce(Digits::covering).map(Digits::data_type)
        }
        Kind::Float if all(Kind::is_number) => {
            let stays_narrow = purpose == Purpose::Choices || all(|kind| kind == Kind::Float);
            Some(if stays_narrow { widest.data_type.clone() } else { DataType::Float64 })
        }
        kind if kind.is_point_in_time()
            && all(|kind| kind.is_point_in_time() || kind == Kind::Text) =>
        {
            Some(widest.data_type.clone())
        }
        Kind::Interval if all(|kind| matches!(kind, Kind::Interval | Kind::Time | Kind::Text)) => {
            Some(widest.data_type.clone())
        }
        kind => typed.iter().all(|value| value.kind() == kind).then(|| widest.data_type.clone()),
    }
}
