//! This sum of floating-point numbers is rounded once, at the end. So it is the same in any order,
//! and taking a number out again leaves no trace of it.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use num_bigint::BigInt;
use num_traits::{Float, Signed, ToPrimitive, Zero};

/// The finite numbers add up to `scaled * 2^exponent`.
#[derive(Clone, Debug, Default)]
pub struct FloatSum {
    scaled: BigInt,
    exponent: i64,
    nans: i64,
    positive_infinities: i64,
    negative_infinities: i64,
    count: i64,
}

impl FloatSum {
    pub fn add(&mut self, value: f64, times: i64) {
        self.count += times;
        match value {
            f64::INFINITY => self.positive_infinities += times,
            f64::NEG_INFINITY => self.negative_infinities += times,
            0.0 => {}
            _ if value.is_nan() => self.nans += times,
            _ => {
                let (mantissa, exponent, sign) = value.integer_decode();
                let zeros = mantissa.trailing_zeros();
                let scaled = i128::from(mantissa >> zeros) * i128::from(sign) * i128::from(times);
                self.add_scaled(scaled.into(), i64::from(exponent) + i64::from(zeros));
            }
        }
    }

    pub fn merge(&mut self, other: &Self, times: i64) {
        self.add_scaled(&other.scaled * times, other.exponent);
        self.nans += other.nans * times;
        self.positive_infinities += other.positive_infinities * times;
        self.negative_infinities += other.negative_infinities * times;
        self.count += other.count * times;
    }

    fn add_scaled(&mut self, scaled: BigInt, exponent: i64) {
        if exponent < self.exponent {
            self.scaled <<= self.exponent - exponent;
            self.exponent = exponent;
        }
        self.scaled += scaled << (exponent - self.exponent);
    }

    /// Returns `None` for a sum of no numbers.
    pub fn value(&self) -> Option<f64> {
        (self.count != 0).then(|| {
            match (self.nans, self.positive_infinities, self.negative_infinities) {
                (0, 0, 0) => self.finite_value(),
                (0, _, 0) => f64::INFINITY,
                (0, 0, _) => f64::NEG_INFINITY,
                _ => f64::NAN,
            }
        })
    }

    fn finite_value(&self) -> f64 {
        if self.scaled.is_zero() {
            return 0.0;
        }
        let magnitude = self.scaled.magnitude();
        let dropped = magnitude.bits().saturating_sub(64);
        // The lowest bit stands for all that are dropped, which is what rounding needs of them.
        let sticky = u64::from(magnitude.trailing_zeros().is_some_and(|zeros| zeros < dropped));
        let top = ((magnitude >> dropped).to_u64().unwrap_or(0) | sticky) as f64;
        let exponent = (self.exponent + dropped as i64) as i32;
        let value = top * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
        if self.scaled.is_negative() { -value } else { value }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let counts = [
            self.exponent,
            self.nans,
            self.positive_infinities,
            self.negative_infinities,
            self.count,
        ];
        [counts.map(i64::to_le_bytes).concat(), self.scaled.to_signed_bytes_le()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (counts, scaled) = bytes.split_at(40);
        let count = |index: usize| i64::from_le_bytes(counts.as_chunks().0[index]);
        Self {
            scaled: BigInt::from_signed_bytes_le(scaled),
            exponent: count(0),
            nans: count(1),
            positive_infinities: count(2),
            negative_infinities: count(3),
            count: count(4),
        }
    }

    fn add_all(&mut self, values: &ArrayRef, times: i64) {
        for value in values.as_primitive::<Float64Type>().iter().flatten() {
            self.add(value, times);
        }
    }
}

impl Accumulator for FloatSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add_all(&values[0], 1);
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add_all(&values[0], -1);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(self.value()))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.scaled.bits() as usize / 8
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Binary(Some(self.to_bytes()))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for bytes in states[0].as_binary::<i32>().iter().flatten() {
            self.merge(&Self::from_bytes(bytes), 1);
        }
        Ok(())
    }
}
