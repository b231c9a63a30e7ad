//! A table that another system writes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExternalTable {
    pub name: String,
    pub format: TableFormat,
    /// A URL.
    pub location: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableFormat {
    Iceberg,
    Delta,
    Hudi,
}

impl TableFormat {
    pub const ALL: [Self; 3] = [Self::Iceberg, Self::Delta, Self::Hudi];

    pub fn name(self) -> &'static str {
        ["iceberg", "delta", "hudi"][self as usize]
    }
}
