//! Turns numbered events into the archive's columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use reprise_model::batch::{self, EventBatch};
use reprise_model::fields::Fields;
use reprise_model::schema::Schemas;
use reprise_model::{Error, Result, Version};

use super::columns::{self, Header};
use super::field_columns::{FieldColumns, Targets};
use super::header_columns::HeaderColumns;
use crate::log::commit::{Commit, Placement};

const GROUP_ROWS: usize = 128 * 1024;
const GROUP_CELLS: usize = 8 << 20;
pub const GROUP_BYTES: usize = 64 << 20;

/// The most rows in one row group: fewer if they are very wide.
pub fn group_rows(columns: usize) -> usize {
    GROUP_ROWS.min(GROUP_CELLS / columns.max(1))
}

#[derive(Clone, Copy)]
pub struct Placed {
    pub row: u32,
    pub version: Version,
    pub placement: Placement,
}

/// Some rows of a batch, all of one entity type.
pub struct Slice {
    pub batch: Arc<EventBatch>,
    pub rows: Vec<Placed>,
}

/// The events in the log, by entity type. `wanted` chooses among them by type and position.
pub fn slices_of_log<'a>(
    commits: &'a [Arc<Commit>],
    schemas: &Schemas,
    wanted: impl Fn(&str, i64) -> bool,
) -> Result<BTreeMap<&'a str, Slice>> {
    let mut by_type: BTreeMap<&str, (EventBatch, Vec<Placed>)> = BTreeMap::new();
    for commit in commits {
        for (placement, event) in commit
            .events
            .iter()
            .filter(|(placement, event)| wanted(&event.entity_type, placement.position))
        {
            let (batch, rows) = by_type.entry(&event.entity_type).or_default();
            let header = batch::Header {
                record_time: Some(commit.info.record_time),
                ..batch::Header::of_event(event, 0)
            };
            batch.push_event(&header, &event.payload)?;
            rows.push(Placed {
                row: rows.len() as u32,
                version: commit.info.version,
                placement: *placement,
            });
        }
    }
    Ok(by_type
        .into_iter()
        .map(|(name, (mut batch, rows))| {
            batch.decode_payloads(schemas, 0..rows.len());
            (name, Slice { batch: Arc::new(batch), rows })
        })
        .collect())
}

impl Slice {
    /// The rows, in pieces no longer than a row group.
    pub fn groups<'a>(
        &'a self,
        fields: &'a Fields,
    ) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
        let piece = |rows: &[Placed]| {
            to_columns(fields, &[Self { batch: self.batch.clone(), rows: rows.to_vec() }])
        };
        self.rows.chunks(group_rows(fields.len())).map(piece)
    }
}

/// A row with no record time gets 0, which is overwritten when its import commits.
pub fn to_columns(fields: &Fields, slices: &[Slice]) -> Result<RecordBatch> {
    let count = slices.iter().map(|slice| slice.rows.len()).sum();
    let (mut header, mut parts) = (HeaderColumns::new(count), FieldColumns::new(fields, count));
    let mut index = 0;
    for Slice { batch, rows } in slices {
        let targets = Targets::new(fields, batch);
        for placed in rows {
            let row = &batch.rows()[placed.row as usize];
            header.push(index, batch, row, placed);
            parts.push(index, batch, row, &targets)?;
            index += 1;
        }
    }
    let (parts, cleared) = parts.finish();
    let header = Header::ALL.map(|column| header.finish(column).unwrap_or_else(|| cleared.clone()));
    RecordBatch::try_new(columns::schema(fields), header.into_iter().chain(parts).collect())
        .map_err(Error::bug)
}
