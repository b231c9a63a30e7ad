//! A [`Rule`] is one condition of a scan. It is first tested against the extent of a file or a row
//! group, and against single rows only if that leaves it open.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int32Type, Int64Type, TimestampMicrosecondType};
use reprise_model::{BusinessTime, Error, Result};
use roaring::RoaringTreemap;

use crate::archive::columns::Header;
use crate::archive::file::Extent;

const FEW_POSITIONS: i64 = 1024;

#[derive(Clone)]
pub enum Rule {
    Between(Header, i64, i64),
    Happened(BusinessTime, BusinessTime),
    OneOf(Header, Arc<[String]>),
    At(Arc<[i64]>),
    Current(Arc<[i64]>),
    Except(Arc<RoaringTreemap>),
}

pub fn apply(rules: &[Rule], rows: RecordBatch) -> Result<RecordBatch> {
    if rules.is_empty() {
        Ok(rows)
    } else {
        filter_record_batch(&rows, &passing(rules, &rows)).map_err(Error::bug)
    }
}

pub fn passing(rules: &[Rule], rows: &RecordBatch) -> BooleanArray {
    let each = rules
        .iter()
        .map(|rule| rule.test(rows).unwrap_or_else(|| BooleanBuffer::new_unset(rows.num_rows())));
    BooleanArray::new(
        each.reduce(|all, next| &all & &next)
            .unwrap_or_else(|| BooleanBuffer::new_set(rows.num_rows())),
        None,
    )
}

impl Rule {
    /// Returns `Some` if the rule holds for all of these rows or for none.
    pub fn holds_in(&self, extent: &Extent) -> Option<bool> {
        let inside = |(lowest, highest): (i64, i64), low: i64, high: i64| {
            if highest < low || lowest > high {
                Some(false)
            } else if low <= lowest && highest <= high {
                Some(true)
            } else {
                None
            }
        };
        match self {
            Self::Between(Header::Position, low, high) => inside(extent.positions, *low, *high),
            Self::Between(_, low, high) => inside(extent.record_times, *low, *high),
            Self::Happened(from, by) => {
                // At either end the nanoseconds decide.
                let is_at_an_end = extent.business_times.0 == from.micros()
                    || extent.business_times.1 == by.micros();
                inside(extent.business_times, from.micros(), by.micros())
                    .filter(|all| !(*all && is_at_an_end))
            }
            Self::OneOf(_, ids) => ids.is_empty().then_some(false),
            Self::At(positions) => within(positions, extent).is_empty().then_some(false),
            Self::Current(superseded) => {
                (extent.corrections == 0 && within(superseded, extent).is_empty()).then_some(true)
            }
            Self::Except(hidden) => (!extent.spans_any(hidden)).then_some(true),
        }
    }

    /// Returns whether so few rows pass that it pays to find them before decoding the other
    /// columns.
    pub fn is_selective(&self) -> bool {
        matches!(self, Self::OneOf(..) | Self::At(_))
            || matches!(self, Self::Between(Header::Position, low, high) if high.saturating_sub(*low) < FEW_POSITIONS)
    }

    /// Returns the positions within an extent that can pass, if the rule names them.
    pub fn few_positions(&self, extent: &Extent) -> Option<Vec<i64>> {
        let (first, last) = extent.positions;
        match self {
            Self::At(positions) => {
                let mut within = within(positions, extent).to_vec();
                within.dedup();
                Some(within)
            }
            Self::Between(Header::Position, low, high) if self.is_selective() => {
                Some((first.max(*low)..=last.min(*high)).collect())
            }
            _ => None,
        }
    }

    pub fn needs(&self, column: &str) -> bool {
        match self {
            Self::Between(header, ..) | Self::OneOf(header, _) => column == header.name(),
            Self::Happened(..) => {
                column == Header::BusinessTime.name() || column == Header::BusinessNanos.name()
            }
            Self::At(_) | Self::Except(_) => column == Header::Position.name(),
            Self::Current(_) => column == Header::Position.name() || column == Header::Void.name(),
        }
    }

    /// Returns `None` if the column that it tests is null throughout.
    fn test(&self, rows: &RecordBatch) -> Option<BooleanBuffer> {
        let column = |header: Header| rows.column_by_name(header.name());
        let longs = |header: Header| {
            let column = column(header)?;
            let times = || column.as_primitive::<TimestampMicrosecondType>().values();
            Some(column.as_primitive_opt::<Int64Type>().map_or_else(times, |longs| longs.values()))
        };
        let count = rows.num_rows();
        Some(match self {
            Self::Between(header, low, high) => {
                let values = longs(*header)?;
                BooleanBuffer::collect_bool(count, |row| (*low..=*high).contains(&values[row]))
            }
            Self::Happened(from, by) => {
                let micros = longs(Header::BusinessTime)?;
                let nanos =
                    column(Header::BusinessNanos).map(|nanos| nanos.as_primitive::<Int32Type>());
                BooleanBuffer::collect_bool(count, |row| {
                    let nanos = nanos
                        .filter(|nanos| nanos.is_valid(row))
                        .map_or(0, |nanos| nanos.value(row));
                    (*from..=*by).contains(&BusinessTime::from_parts(micros[row], nanos as u16))
                })
            }
            Self::OneOf(header, ids) => {
                let values = column(*header)?.as_string::<i32>();
                BooleanBuffer::collect_bool(count, |row| {
                    ids.binary_search_by(|id| id.as_str().cmp(values.value(row))).is_ok()
                })
            }
            Self::At(wanted) => {
                let positions = longs(Header::Position)?;
                BooleanBuffer::collect_bool(count, |row| {
                    wanted.binary_search(&positions[row]).is_ok()
                })
            }
            Self::Except(hidden) => {
                let positions = longs(Header::Position)?;
                BooleanBuffer::collect_bool(count, |row| !hidden.contains(positions[row] as u64))
            }
            Self::Current(superseded) => {
                let positions = longs(Header::Position)?;
                let voids = column(Header::Void)?.as_boolean();
                BooleanBuffer::collect_bool(count, |row| {
                    !voids.value(row) && superseded.binary_search(&positions[row]).is_err()
                })
            }
        })
    }
}

fn within<'a>(sorted_positions: &'a [i64], extent: &Extent) -> &'a [i64] {
    let start = sorted_positions.partition_point(|position| *position < extent.positions.0);
    let rest = &sorted_positions[start..];
    &rest[..rest.partition_point(|position| *position <= extent.positions.1)]
}
