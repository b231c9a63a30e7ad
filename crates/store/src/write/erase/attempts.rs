//! Erasure and retention in `system.attempts`.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::kernels::cmp::gt_eq;
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;
use reprise_model::{Error, RecordTime, Result, names};
use roaring::RoaringTreemap;

use crate::archive::columns::{Header, UTC};
use crate::archive::file::DataFile;
use crate::archive::parquet_file::ParquetFile;
use crate::archive::system::{self, Attempt};
use crate::{Snapshot, Writer};

const NAMES: [Header; 3] = [Header::EventId, Header::TraceId, Header::SourceSystem];

fn index_of(attempts: &RecordBatch, header: Header) -> Result<usize, ArrowError> {
    attempts.schema().index_of(header.name())
}

/// An attempt that has no original is known only by what its id says.
fn naming(
    attempts: &RecordBatch,
    erased: &RoaringTreemap,
    entity_id: Option<&str>,
) -> Result<BooleanArray, ArrowError> {
    let originals = attempts.column(index_of(attempts, Header::Position)?);
    let ids = attempts.column(index_of(attempts, Header::EventId)?).as_string::<i32>();
    let counts = attempts.column(attempts.schema().index_of("event_count")?);
    let is_naming = |(row, original): (usize, Option<i64>)| match original {
        // A run of duplicates has one source and one trace for all of its events.
        Some(first) => {
            let count = counts.as_primitive::<Int64Type>().value(row).max(1);
            erased.rank((first + count - 1) as u64) > erased.rank(first as u64 - 1)
        }
        None => entity_id.is_some_and(|word| names::mentions(ids.value(row).as_bytes(), word)),
    };
    Ok(originals.as_primitive::<Int64Type>().iter().enumerate().map(is_naming).map(Some).collect())
}

fn since(attempts: &RecordBatch, time: RecordTime) -> Result<BooleanArray, ArrowError> {
    let time = TimestampMicrosecondArray::from_value(time.micros(), 1).with_timezone(UTC);
    let times = attempts.column(index_of(attempts, Header::RecordTime)?);
    gt_eq(times, &arrow::array::Scalar::new(time))
}

impl Snapshot {
    pub fn attempts_before(&self, time: RecordTime) -> Result<u64> {
        let count = |rows: Result<RecordBatch>| {
            Ok(since(&rows?, time).map_err(Error::bug)?.false_count() as u64)
        };
        self.attempts()?.read().map(count).sum()
    }
}

impl Writer {
    /// Adds the versions of the attempts that it changes to `versions`.
    pub(super) fn attempts_without_names(
        &self,
        erased: &RoaringTreemap,
        entity_id: Option<&str>,
        versions: &mut RoaringTreemap,
    ) -> Result<Vec<Arc<DataFile>>> {
        let schema = Attempt::to_rows(&[])?.schema();
        let is_touched = |file: &ParquetFile, _: &DataFile| {
            file.read_groups().try_fold(false, |found, rows| {
                let rows = system::conform(&rows?, &schema)?;
                Ok(found || naming(&rows, erased, entity_id).map_err(Error::bug)?.true_count() > 0)
            })
        };
        let mut blank = |rows: RecordBatch| {
            let (naming, mut columns) =
                (naming(&rows, erased, entity_id)?, rows.columns().to_vec());
            let of_rows = rows.column(0).as_primitive::<Int64Type>();
            versions.extend(naming.values().set_indices().map(|row| of_rows.value(row) as u64));
            for header in NAMES {
                let column = &mut columns[index_of(&rows, header)?];
                *column = nullif(column, &naming)?;
            }
            RecordBatch::try_new(rows.schema(), columns)
        };
        self.rewrite(&self.catalog.attempt_files, &schema, is_touched, |rows| {
            blank(rows).map_err(Error::bug)
        })
    }

    pub fn remove_attempts_before(&mut self, time: RecordTime) -> Result<()> {
        self.checkpoint()?;
        let mut catalog = self.catalog_after("maintenance", "the retention of attempts");
        catalog.attempt_files = Arc::new(self.rewrite(
            &catalog.attempt_files,
            &Attempt::to_rows(&[])?.schema(),
            |_, listed| Ok(listed.extent.record_times.0 < time.micros()),
            |rows| {
                let kept = since(&rows, time).and_then(|kept| filter_record_batch(&rows, &kept));
                kept.map_err(Error::bug)
            },
        )?);
        self.roll(catalog)
    }
}
