//! An erased event leaves a *stub*, which keeps its position, its times and a hash of its id. The
//! stubs are the rows of `system.erased`.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::Int64Type;
use reprise_model::content::Key;
use reprise_model::{Error, Result};

use super::column_of::{longs, texts, times};
use super::system::table;

pub const STUBS_FOLDER: &str = "archive/erased";

pub struct Stub<'a> {
    pub position: i64,
    pub version: i64,
    pub record_time: i64,
    pub business_time: i64,
    pub entity_type: &'a str,
    pub id_hash: String,

    /// Whether an event with its id is taken for a duplicate.
    pub blocks_id: bool,
}

impl Stub<'_> {
    pub fn hash(Key([high, low]): Key) -> String {
        format!("{high:016x}{low:016x}")
    }

    pub fn to_rows(stubs: &[Self]) -> Result<RecordBatch> {
        let blocks: BooleanArray = stubs.iter().map(|stub| Some(stub.blocks_id)).collect();
        table([
            ("position", longs(stubs, |stub| Some(stub.position))),
            ("_version", longs(stubs, |stub| Some(stub.version))),
            ("record_time", times(stubs, |stub| stub.record_time)),
            ("business_time", times(stubs, |stub| stub.business_time)),
            ("entity_type", texts(stubs, |stub| stub.entity_type)),
            ("id_hash", texts(stubs, |stub| &stub.id_hash)),
            // The erasure's version is known only when it commits, and comes as a patch.
            ("erased_by", longs(stubs, |_| Some(0))),
            ("blocks_id", Arc::new(blocks)),
        ])
    }
}

pub fn positions(stubs: &RecordBatch) -> &[i64] {
    stubs.column(0).as_primitive::<Int64Type>().values()
}

/// Returns the positions and the ids of the stubs that block their ids.
pub fn blocked_ids(stubs: &RecordBatch) -> impl Iterator<Item = Result<(i64, Key)>> {
    let hashes = stubs.column(5).as_string::<i32>();
    let blocks = stubs.column(7).as_boolean();
    blocks.values().set_indices().map(|row| {
        let hash = u128::from_str_radix(hashes.value(row), 16).map_err(Error::bug)?;
        Ok((positions(stubs)[row], Key([(hash >> 64) as u64, hash as u64])))
    })
}
