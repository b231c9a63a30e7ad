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

const NAMES: [Header; 2] = [Header::EventId, Header::TraceId];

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
    let is_naming = |(original, id): (Option<i64>, Option<&str>)| match original {
        Some(position) => erased.contains(position as u64),
        None => id.zip(entity_id).is_some_and(|(id, word)| names::mentions(id.as_bytes(), word)),
    };
    Ok(originals.as_primitive::<Int64Type>().iter().zip(ids).map(is_naming).map(Some).collect())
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
    pub(super) fn attempts_without_names(
        &self,
        erased: &RoaringTreemap,
        entity_id: Option<&str>,
    ) -> Result<Vec<Arc<DataFile>>> {
        let schema = Attempt::to_rows(&[])?.schema();
        let is_touched = |file: &ParquetFile, _: &DataFile| {
            file.read_groups().try_fold(false, |found, rows| {
                let rows = system::conform(&rows?, &schema)?;
                Ok(found || naming(&rows, erased, entity_id).map_err(Error::bug)?.true_count() > 0)
            })
        };
        let blank = |rows: RecordBatch| {
            let (naming, mut columns) =
                (naming(&rows, erased, entity_id)?, rows.columns().to_vec());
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
