//! Takes the names of erased events out of `system.attempts`, and removes the attempts that are
//! past their retention.

use arrow::array::{AsArray, BooleanArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::kernels::cmp::gt_eq;
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;
use reprise_model::{Error, RecordTime, Result, names};
use roaring::RoaringTreemap;

use super::PreparedErasure;
use crate::archive::columns::{Header, UTC};
use crate::archive::system;
use crate::job::rewrite::Rewriter;
use crate::layout::MAINTENANCE_LOCK;
use crate::log::change::{Change, TableId};
use crate::{Snapshot, Store};

const NAMES: [Header; 3] = [Header::EventId, Header::TraceId, Header::SourceSystem];

fn index_of(attempts: &RecordBatch, header: Header) -> Result<usize, ArrowError> {
    attempts.schema().index_of(header.name())
}

/// Marks the attempts that name an erased event. One that has no original is recognised only by
/// `entity_id` in its event's id.
pub(super) fn rows_naming_erased(
    attempts: &RecordBatch,
    erased: &RoaringTreemap,
    entity_id: Option<&str>,
) -> Result<BooleanArray, ArrowError> {
    let originals = attempts.column(index_of(attempts, Header::Position)?);
    let ids = attempts.column(index_of(attempts, Header::EventId)?).as_string::<i32>();
    let counts = attempts.column(attempts.schema().index_of("event_count")?);
    let is_naming = |(row, original): (usize, Option<i64>)| match original {
        // A series of duplicates has one source and one trace for all of its events.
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

impl PreparedErasure {
    /// Rewrites the attempts that name erased events, and adds their versions to `versions`.
    pub(super) fn attempts_without_names(
        &self,
        versions: &mut RoaringTreemap,
    ) -> Result<Vec<Change>> {
        let naming =
            |rows: &RecordBatch| rows_naming_erased(rows, &self.erased, self.target.named_id());
        let mut blank = |rows: RecordBatch| {
            let naming = naming(&rows)?;
            let mut columns = rows.columns().to_vec();
            let of_rows = rows.column(0).as_primitive::<Int64Type>();
            versions.extend(naming.values().set_indices().map(|row| of_rows.value(row) as u64));
            for header in NAMES {
                let column = &mut columns[index_of(&rows, header)?];
                *column = nullif(column, &naming)?;
            }
            RecordBatch::try_new(rows.schema(), columns)
        };
        let catalog = self.base.catalog();
        let mut changes = Vec::new();
        let rewriter = Rewriter::new(&self.job, catalog, TableId::Attempts)?;
        for file in catalog.attempt_files.iter() {
            let mut is_touched = false;
            for rows in rewriter.open(file)?.read_groups() {
                let rows = system::conform(&rows?, &rewriter.schema)?;
                is_touched |= naming(&rows).map_err(Error::bug)?.true_count() > 0;
            }
            if is_touched {
                let files = std::slice::from_ref(file);
                changes.push(rewriter.replace(files, |rows| blank(rows).map_err(Error::bug))?);
            }
        }
        Ok(changes)
    }
}

impl Store {
    pub fn remove_attempts_before(&self, time: RecordTime) -> Result<()> {
        let _lock = self.lock(MAINTENANCE_LOCK)?;
        self.flush()?;
        let job = self.start_job()?;
        let catalog = self.snapshot()?.state.catalog;
        let rewriter = Rewriter::new(&job, &catalog, TableId::Attempts)?;
        let recent = |rows: RecordBatch| {
            let kept = since(&rows, time).and_then(|kept| filter_record_batch(&rows, &kept));
            kept.map_err(Error::bug)
        };
        let old =
            catalog.attempt_files.iter().filter(|it| it.extent.record_times.0 < time.micros());
        let changes = old.map(|file| rewriter.replace(std::slice::from_ref(file), recent));
        let changes = changes.collect::<Result<_>>()?;
        self.write(|writer| {
            let commit = writer.begin("maintenance", "the retention of attempts", 0);
            writer.finish_job(&job, Some(commit), changes)
        })
    }
}
