//! The kernels of numbers, of intervals and of times share these operators of arithmetic.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    /// This is `div`, which drops the places of a quotient.
    WholeQuotient,
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide | Self::WholeQuotient => "/",
            Self::Modulo => "%",
        }
    }

    pub fn divides(self) -> bool {
        matches!(self, Self::Divide | Self::Modulo | Self::WholeQuotient)
    }
}
