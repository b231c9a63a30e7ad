//! A total holds the value of a `count`, `sum`, `min` or `max` for one group. The same type holds a
//! change to that value.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array, Float64Array, Int64Array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, i256};
use reprise_model::Result;
use reprise_query::FloatSum;

use crate::bytes::{Put, Reader};
use crate::codec::{Codec, Encoded};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    /// The call is `min` or `max`. The codec sorts the wanted value first.
    Extreme,
    /// The call is `first_value` or `last_value`, which is the extreme of a struct of the sort keys
    /// and the value.
    First,
}

impl Function {
    pub fn is_extreme(self) -> bool {
        matches!(self, Self::Extreme | Self::First)
    }
}

pub struct Call {
    pub function: Function,
    pub is_distinct: bool,
    /// The codec of the call's argument.
    pub codec: Codec,
    pub result: DataType,
}

/// A call's argument in one batch.
pub struct Argument<'a> {
    nulls: Option<NullBuffer>,
    numbers: Numbers<'a>,
    encoded: Option<Encoded>,
}

enum Numbers<'a> {
    None,
    Narrow(&'a [i128]),
    Wide(&'a [i256]),
    Float(&'a [f64]),
}

impl Call {
    pub fn keeps_values(&self) -> bool {
        self.is_distinct || self.function.is_extreme()
    }

    pub fn argument<'a>(&self, column: &'a ArrayRef) -> Result<Argument<'a>> {
        let numbers = match column.data_type() {
            _ if self.function != Function::Sum => Numbers::None,
            DataType::Decimal128(..) => {
                Numbers::Narrow(column.as_primitive::<Decimal128Type>().values())
            }
            DataType::Decimal256(..) => {
                Numbers::Wide(column.as_primitive::<Decimal256Type>().values())
            }
            _ => Numbers::Float(column.as_primitive::<Float64Type>().values()),
        };
        let parts = match self.function {
            Function::First => column.as_struct().columns(),
            _ => std::slice::from_ref(column),
        };
        let encoded = if self.keeps_values() { Some(self.codec.encode(parts)?) } else { None };
        Ok(Argument { nulls: column.logical_nulls(), numbers, encoded })
    }

    pub fn results<'a>(&self, totals: impl Iterator<Item = &'a Total>) -> Result<ArrayRef> {
        let sum = |total: &Total| (total.count != 0).then_some(total.exact);
        Ok(match (self.function, &self.result) {
            (Function::Count, _) => {
                Arc::new(Int64Array::from_iter_values(totals.map(|total| total.count)))
            }
            (Function::Extreme | Function::First, _) => {
                let null = self.codec.nulls()?;
                let values: Vec<&[u8]> =
                    totals.map(|total| total.best.as_deref().unwrap_or(&null)).collect();
                self.codec.decode(values.into_iter())?.swap_remove(self.codec.width() - 1)
            }
            (_, DataType::Decimal128(..)) => {
                let sums: Decimal128Array =
                    totals.map(|total| sum(total).map(i256::as_i128)).collect();
                Arc::new(sums.with_data_type(self.result.clone()))
            }
            (_, DataType::Decimal256(..)) => Arc::new(
                totals.map(sum).collect::<Decimal256Array>().with_data_type(self.result.clone()),
            ),
            _ => Arc::new(
                totals.map(|total| total.float.as_ref()?.value()).collect::<Float64Array>(),
            ),
        })
    }
}

impl Argument<'_> {
    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Returns a row's encoded value. Only a distinct call or an extreme has one.
    pub fn value(&self, row: usize) -> &[u8] {
        self.encoded.as_ref().map_or(&[], |encoded| encoded.get(row))
    }
}

#[derive(Clone, Default)]
pub struct Total {
    count: i64,
    exact: i256,
    float: Option<Box<FloatSum>>,
    /// The extreme. In a change, it is the best of the values that are added.
    pub best: Option<Vec<u8>>,
    /// In a change, this is the best of the values that are retracted.
    pub best_removed: Option<Vec<u8>>,
}

pub fn keep_better(best: &mut Option<Vec<u8>>, value: Option<&[u8]>) {
    if let Some(value) = value.filter(|value| best.as_deref().is_none_or(|best| *value < best)) {
        *best = Some(value.to_vec());
    }
}

#[inline(always)]
fn times(value: i256, weight: i64) -> i256 {
    if weight == 1 { value } else { value.wrapping_mul(weight.into()) }
}

impl Total {
    /// A null adds nothing. Nulls come at random, so the usual types do without a branch for them.
    #[inline(always)]
    pub fn add(&mut self, argument: &Argument<'_>, row: usize, weight: i64) {
        let is_null = argument.is_null(row);
        self.count += select_unpredictable(is_null, 0, weight);
        match argument.numbers {
            Numbers::Narrow(values) => {
                let value = i256::from_i128(select_unpredictable(is_null, 0, values[row]));
                self.exact = self.exact.wrapping_add(times(value, weight))
            }
            Numbers::Wide(values) if !is_null => {
                self.exact = self.exact.wrapping_add(times(values[row], weight))
            }
            Numbers::Float(values) if !is_null => {
                self.float.get_or_insert_default().add(values[row], weight)
            }
            _ => {}
        }
    }
}

#[derive(Clone)]
pub struct Totals {
    pub rows: i64,
    pub calls: Vec<Total>,
}

impl Totals {
    pub fn new(calls: usize) -> Self {
        Self { rows: 0, calls: vec![Total::default(); calls] }
    }

    /// Adds counts and sums. Extremes cannot be subtracted, and are left as they are.
    pub fn add(&mut self, other: &Self, weight: i64) {
        self.rows += other.rows * weight;
        for (total, other) in self.calls.iter_mut().zip(&other.calls) {
            total.count += other.count * weight;
            total.exact = total.exact.wrapping_add(times(other.exact, weight));
            if let Some(float) = &other.float {
                total.float.get_or_insert_default().merge(float, weight);
            }
        }
    }

    pub fn encode(&self, calls: &[Call]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(32);
        bytes.put_number(self.rows);
        for (total, call) in self.calls.iter().zip(calls) {
            match (call.function, &call.result) {
                (Function::Count, _) => bytes.put_number(total.count),
                (Function::Extreme | Function::First, _) => {
                    bytes.put_optional(total.best.as_deref())
                }
                (_, DataType::Float64) => {
                    bytes.put_optional(total.float.as_ref().map(|sum| sum.to_bytes()).as_deref())
                }
                _ => {
                    let (low, high) = total.exact.to_parts();
                    let parts = [
                        total.count,
                        low as i64,
                        (low >> 64) as i64,
                        high as i64,
                        (high >> 64) as i64,
                    ];
                    parts.into_iter().for_each(|part| bytes.put_number(part));
                }
            }
        }
        bytes
    }

    pub fn decode(bytes: &[u8], calls: &[Call]) -> Self {
        let mut reader = Reader(bytes);
        let mut totals = Self { rows: reader.number(), ..Self::new(calls.len()) };
        for (total, call) in totals.calls.iter_mut().zip(calls) {
            match (call.function, &call.result) {
                (Function::Count, _) => total.count = reader.number(),
                (Function::Extreme | Function::First, _) => {
                    total.best = reader.optional().map(<[u8]>::to_vec)
                }
                (_, DataType::Float64) => {
                    total.float =
                        reader.optional().map(|bytes| Box::new(FloatSum::from_bytes(bytes)))
                }
                _ => {
                    total.count = reader.number();
                    let mut half = || {
                        u128::from(reader.number() as u64)
                            | u128::from(reader.number() as u64) << 64
                    };
                    total.exact = i256::from_parts(half(), half() as i128);
                }
            }
        }
        totals
    }
}
