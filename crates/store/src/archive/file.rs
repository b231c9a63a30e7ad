//! Describes a Parquet file as the catalog lists it. A scan can skip a file by this description,
//! without opening it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type};
use reprise_model::{RecordTime, Version};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::columns::Header;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFile {
    /// The path is relative to the store, so that the store can move.
    pub path: String,
    pub bytes: u64,
    #[serde(flatten)]
    pub extent: Extent,
    /// A CRC-32 for each block, in base64.
    pub(crate) checksums: String,
    /// What to change in its rows when they are read. The extent is that of the changed rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) patch: Option<Patch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Patch {
    Overtaken(Overtaken),
    /// The file holds stubs, and this is the version of their erasure.
    ErasedBy(Version),
}

/// The patch of an import that other commits have overtaken. [`super::patch`] applies it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overtaken {
    /// The positions after this one are the import's own, and move by `shift`.
    pub after: i64,
    pub shift: i64,
    pub version: Version,
    /// The commit's time. It is `None` if the rows have record times of their own.
    pub record_time: Option<RecordTime>,
    /// The file's entity type, and a file that says how much each entity's numbers rise.
    pub rises: Option<(String, Arc<DataFile>)>,
}

/// What some rows span: the lowest and highest value of each clock, with times in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub rows: u64,
    pub positions: (i64, i64),
    pub versions: (i64, i64),
    pub record_times: (i64, i64),
    pub business_times: (i64, i64),
    /// How many of the rows supersede another.
    pub corrections: u64,
}

impl Extent {
    pub(crate) fn of(rows: &RecordBatch) -> Self {
        let range = |header: Header| {
            let values = cast(rows.column_by_name(header.name())?, &DataType::Int64).ok()?;
            min(values.as_primitive::<Int64Type>()).zip(max(values.as_primitive::<Int64Type>()))
        };
        Self {
            rows: rows.num_rows() as u64,
            positions: range(Header::Position).unwrap_or_default(),
            versions: range(Header::Version).unwrap_or_default(),
            record_times: range(Header::RecordTime).unwrap_or_default(),
            business_times: range(Header::BusinessTime).unwrap_or_default(),
            corrections: rows
                .column_by_name(Header::Supersedes.name())
                .map_or(0, |column| (column.len() - column.null_count()) as u64),
        }
    }

    pub(crate) fn spans_any(&self, positions: &RoaringTreemap) -> bool {
        let (first, last) = self.positions;
        positions.rank(last as u64) > positions.rank((first as u64).saturating_sub(1))
    }

    pub(crate) fn join(self, other: Self) -> Self {
        let span = |a: (i64, i64), b: (i64, i64)| {
            if self.rows == 0 { b } else { (a.0.min(b.0), a.1.max(b.1)) }
        };
        Self {
            rows: self.rows + other.rows,
            positions: span(self.positions, other.positions),
            versions: span(self.versions, other.versions),
            record_times: span(self.record_times, other.record_times),
            business_times: span(self.business_times, other.business_times),
            corrections: self.corrections + other.corrections,
        }
    }
}
