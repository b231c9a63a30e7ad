//! Turns numbered events into the archive's columns.

use arrow::array::RecordBatch;
use reprise_model::fields::Fields;
use reprise_model::{Error, Result};

use super::columns::Header;
use super::field_columns::FieldColumns;
use super::file::Extent;
use super::header_columns::HeaderColumns;
use super::slice::Slice;
use crate::numbered::NumberedBatch;

const GROUP_ROWS: usize = 128 * 1024;
const GROUP_CELLS: usize = 8 << 20;
pub const GROUP_BYTES: usize = 64 << 20;

/// Returns the most rows that one row group may have. Very wide rows get smaller groups.
pub fn group_rows(columns: usize) -> usize {
    GROUP_ROWS.min(GROUP_CELLS / columns.max(1))
}

/// Returns the stored rows of each entity type that has any, in the order of the types' names.
pub fn by_type(events: &NumberedBatch) -> Vec<(&str, Vec<u32>)> {
    let types = events.batch.entity_types();
    let capacity = if types.len() == 1 { events.positions.len() } else { 0 };
    let mut by_type: Vec<(&str, Vec<u32>)> =
        types.iter().map(|name| (name.as_str(), Vec::with_capacity(capacity))).collect();
    for row in events.stored_rows() {
        by_type[events.batch.row(row).type_number()].1.push(row as u32);
    }
    by_type.retain(|(_, rows)| !rows.is_empty());
    by_type.sort_unstable_by_key(|(name, _)| *name);
    by_type
}

/// Returns what the slices span. Their events must come from the log, so none has a record time of
/// its own.
pub fn extent(slices: &[Slice]) -> Extent {
    let of_slice = |Slice { events, rows }: &Slice| {
        let position = |row: Option<&u32>| row.map_or(0, |row| events.positions[*row as usize]);
        let times = rows.iter().map(|row| events.batch.row(*row as usize).business_time().micros());
        let corrections =
            events.corrections.iter().filter(|it| rows.binary_search(&it.row).is_ok());
        Extent {
            rows: rows.len() as u64,
            positions: (position(rows.first()), position(rows.last())),
            versions: (events.version.0, events.version.0),
            record_times: (events.record_time.micros(), events.record_time.micros()),
            business_times: times
                .fold((i64::MAX, i64::MIN), |(low, high), it| (low.min(it), high.max(it))),
            corrections: corrections.count() as u64,
        }
    };
    slices.iter().map(of_slice).fold(Extent::default(), Extent::join)
}

/// Returns the rows of some slices, in pieces no longer than a row group.
pub fn groups(fields: &Fields, slices: &[Slice]) -> impl Iterator<Item = Result<RecordBatch>> {
    let most = group_rows(fields.len());
    let pieces = slices.iter().flat_map(move |slice| {
        slice
            .rows
            .chunks(most)
            .map(|rows| Slice { events: slice.events.clone(), rows: rows.to_vec() })
    });
    let mut pieces = pieces.peekable();
    std::iter::from_fn(move || {
        let mut group = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        while let Some(piece) =
            pieces.next_if(|it| rows + it.rows.len() <= most && bytes < GROUP_BYTES)
        {
            rows += piece.rows.len();
            bytes += piece.events.batch.memory() * piece.rows.len() / piece.events.batch.len();
            group.push(piece);
        }
        (rows > 0).then(|| to_columns(fields, &group))
    })
}

/// Builds the stored columns of the slices, and leaves out those that have no value.
pub fn to_columns(fields: &Fields, slices: &[Slice]) -> Result<RecordBatch> {
    let header = HeaderColumns::new(slices);
    let mut parts = FieldColumns::new(fields, header.total);
    slices.iter().try_for_each(|slice| parts.push_slice(slice))?;
    let (parts, cleared) = parts.finish();
    let headers = Header::ALL.into_iter().filter_map(|it| Some((it.name(), header.column(it)?)));
    let columns =
        headers.chain(cleared.map(|cleared| (Header::Cleared.name(), cleared))).chain(parts);
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .map_err(Error::bug)
}
