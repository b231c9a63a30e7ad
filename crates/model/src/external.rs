//! An external table is one that another system writes. The store keeps only where it is.

use serde::{Deserialize, Serialize};

use crate::Zone;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExternalTable {
    pub name: String,
    pub format: TableFormat,
    /// The location is a URL.
    pub location: String,
    /// A Hudi table's writer spells its instants in this zone, if the table does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline_zone: Option<Zone>,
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
