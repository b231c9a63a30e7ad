//! These sums never wrap, and are the same in any order.

mod distinct_floats;
mod float_sum;
mod sum;

pub use self::float_sum::FloatSum;
pub use self::sum::exact_sum;
