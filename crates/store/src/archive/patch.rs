//! A patch corrects a file's rows for what its commit knew and its job could not.
//!
//! An import numbers its rows from the position at which it began. If appends come meanwhile, its
//! rows really lie later, in a later version, and have higher numbers within the entities that were
//! appended to. Rewriting the files would hold up the writer. So the commit notes the differences,
//! every read applies them, and the files are rewritten afterwards, before other engines see them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, TimestampMicrosecondArray,
};
use arrow::datatypes::{Int32Type, Int64Type};
use reprise_model::content::Key;
use reprise_model::{Error, Result};

use super::checked::CheckedFile;
use super::columns::{Header, UTC, flag};
use super::file::{DataFile, Extent, Overtaken, Patch};
use crate::folder::Folder;

/// For each entity, how much the `shard_sequence` of the imported events rises.
pub type Rises = HashMap<Key, i32>;

pub fn encode_rises(rises: &Rises) -> Result<Vec<u8>> {
    postcard::to_allocvec(&rises.iter().collect::<Vec<_>>()).map_err(Error::bug)
}

impl Patch {
    /// Returns the file that holds the patch's [`Rises`], if it has one.
    pub fn own_file(&self) -> Option<&Arc<DataFile>> {
        match self {
            Self::Overtaken(Overtaken { rises: Some((_, file)), .. }) => Some(file),
            _ => None,
        }
    }

    pub fn read_rises(&self, folder: &Folder) -> Result<Rises> {
        let Some(file) = self.own_file() else { return Ok(Rises::new()) };
        let file = CheckedFile::open(folder, file)?;
        let rises: Vec<_> =
            postcard::from_bytes(&file.read_all()?).map_err(|cause| file.damaged(cause))?;
        Ok(rises.into_iter().collect())
    }

    /// Returns whether the patch needs this column to change one of the `wanted` ones.
    pub fn needs(&self, column: &str, wanted: impl Fn(&str) -> bool) -> bool {
        (column == Header::Flags.name() && wanted(Header::GlobalSequence.name()))
            || (column == Header::EntityId.name()
                && self.own_file().is_some()
                && wanted(Header::ShardSequence.name()))
    }

    pub fn extent(&self, mut extent: Extent) -> Extent {
        if let Self::Overtaken(patch) = self {
            extent.positions =
                (patch.position(extent.positions.0), patch.position(extent.positions.1));
            extent.versions = (patch.version.0, patch.version.0);
            if let Some(time) = patch.record_time {
                extent.record_times = (time.micros(), time.micros());
            }
        }
        extent
    }

    pub fn apply(&self, rows: RecordBatch, rises: &Rises) -> Result<RecordBatch> {
        let patched = |(field, column): (&arrow::datatypes::FieldRef, &ArrayRef)| {
            let changed = match self {
                Self::Overtaken(patch) => patch.column(field.name(), column, &rows, rises),
                Self::ErasedBy(version) => (field.name() == "erased_by")
                    .then(|| Arc::new(Int64Array::from_value(version.0, column.len())) as ArrayRef),
            };
            changed.unwrap_or_else(|| column.clone())
        };
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(patched);
        RecordBatch::try_new(rows.schema(), columns.collect()).map_err(Error::bug)
    }
}

impl Overtaken {
    fn position(&self, position: i64) -> i64 {
        if position > self.after { position.wrapping_add(self.shift) } else { position }
    }

    /// Events and attempts have these columns under the same names. An event's field may have the
    /// name `arrived_after` too, so that one is changed only among attempts.
    fn column(
        &self,
        name: &str,
        column: &ArrayRef,
        rows: &RecordBatch,
        rises: &Rises,
    ) -> Option<ArrayRef> {
        let longs = || column.as_primitive::<Int64Type>();
        let is = |header: Header| name == header.name();
        Some(if is(Header::Position) || is(Header::Supersedes) || is(Header::OriginalPosition) {
            Arc::new(longs().unary::<_, Int64Type>(|position| self.position(position)))
        } else if name == "arrived_after" && rows.column_by_name("event_count").is_some() {
            Arc::new(longs().unary::<_, Int64Type>(|position| position + self.shift))
        } else if is(Header::Version) {
            Arc::new(Int64Array::from_value(self.version.0, column.len()))
        } else if is(Header::RecordTime) {
            let time = self.record_time?.micros();
            Arc::new(TimestampMicrosecondArray::from_value(time, column.len()).with_timezone(UTC))
        } else if is(Header::GlobalSequence) {
            let flags = rows.column_by_name(Header::Flags.name())?.as_primitive::<Int32Type>();
            let patched = longs().values().iter().zip(flags.values()).map(|(sequence, flags)| {
                let is_position = flags & flag::FILLED_GLOBAL_SEQUENCE != 0;
                if is_position { self.position(*sequence) } else { *sequence }
            });
            Arc::new(Int64Array::from_iter_values(patched))
        } else if is(Header::ShardSequence) {
            let (entity_type, _) = self.rises.as_ref()?;
            let ids = rows.column_by_name(Header::EntityId.name())?.as_string::<i32>();
            let sequences = column.as_primitive::<Int32Type>().values().iter().enumerate();
            Arc::new(Int32Array::from_iter_values(sequences.map(|(row, sequence)| {
                sequence + rises.get(&Key::of_entity(entity_type, ids.value(row))).unwrap_or(&0)
            })))
        } else {
            return None;
        })
    }
}
