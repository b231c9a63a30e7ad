//! The one way to read events: some columns of one entity type, in a prefix of the log.
//!
//! A scan is planned into pieces that any thread can read. Files are skipped by the ranges in the
//! catalog, row groups by their statistics and bloom filters, and rows by the filter itself.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int32Type, Int64Type, TimestampMicrosecondType};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::statistics::Statistics;
use reprise_model::definition::Definition;
use reprise_model::schema::Schemas;
use reprise_model::{BusinessTime, Error, Position, Result, time_in_parts};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::logical::{Column, Projection};
use super::snapshot::{Moment, Snapshot};
use crate::archive::checked::ParquetFile;
use crate::archive::columns::{Header, UTC};
use crate::archive::file::Extent;
use crate::archive::{decoded, rows};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub after: Position,
    pub through: Option<Position>,
    /// Inclusive, as is [`Self::happened_by`].
    #[serde(with = "time_in_parts")]
    pub happened_from: Option<BusinessTime>,
    #[serde(with = "time_in_parts")]
    pub happened_by: Option<BusinessTime>,
    /// Sorted.
    pub positions: Option<Arc<[i64]>>,
    pub entity_ids: Option<Vec<String>>,
    pub event_ids: Option<Vec<String>>,
    /// Leaves out voids, and events that were superseded by the scan's moment.
    pub current_only: bool,
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub entity_type: String,
    pub moment: Moment,
    pub columns: Vec<Column>,
    pub filter: Filter,
    /// The zone that time columns are labelled with.
    pub zone: String,
}

#[derive(Default)]
pub struct Plan {
    /// In position order.
    pub pieces: Vec<Piece>,
    pub files: usize,
    pub files_skipped: usize,
}

/// A row group, or the part of the log that is not archived yet.
#[derive(Clone)]
pub struct Piece {
    reader: Arc<Reader>,
    group: Option<(Arc<ParquetFile>, usize)>,
    /// The rules that its statistics leave open.
    rules: Vec<Rule>,
    /// Whether its fields may have been filled under other schemas than the scan's.
    decodes: bool,
    /// None of its events lies before this.
    pub first_position: Position,
    /// Its rows before the filter.
    pub most_rows: u64,
}

struct Reader {
    snapshot: Snapshot,
    entity_type: String,
    latest: Arc<Definition>,
    projection: Projection,
    /// At the scan's moment.
    schemas: Schemas,
    positions: (i64, i64),
}

/// One condition on rows.
#[derive(Clone)]
enum Rule {
    Between(Header, i64, i64),
    Happened(BusinessTime, BusinessTime),
    OneOf(Header, Arc<[String]>),
    At(Arc<[i64]>),
    Current(Arc<[i64]>),
    Except(Arc<RoaringTreemap>),
}

impl Scan {
    /// Some header columns of all events, with times in UTC.
    pub fn of_headers(
        entity_type: &str,
        moment: Moment,
        headers: &[Header],
        filter: Filter,
    ) -> Self {
        let columns = headers.iter().copied().map(Column::Header).collect();
        Self { entity_type: entity_type.to_owned(), moment, columns, filter, zone: UTC.to_owned() }
    }
}

impl Snapshot {
    /// Reads a scan on this thread, in position order.
    pub fn scan(&self, scan: &Scan, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let pieces = self.plan(scan)?.pieces;
        pieces.iter().try_for_each(|piece| piece.read()?.into_iter().try_for_each(&mut take))
    }

    pub fn plan(&self, scan: &Scan) -> Result<Plan> {
        let (entity_type, table) = self.table(&scan.entity_type)?;
        let positions = (
            scan.filter.after.0.saturating_add(1),
            scan.filter.through.unwrap_or(scan.moment.position).min(scan.moment.position).0,
        );
        let rules = self.rules(scan, positions)?;
        let reader = Arc::new(Reader {
            snapshot: self.clone(),
            entity_type: entity_type.to_owned(),
            latest: table.definition(),
            projection: Projection::new(
                table.definition_at(scan.moment.version),
                scan.columns.clone(),
                &scan.zone,
            ),
            schemas: self.catalog().schemas.at(scan.moment.version),
            positions,
        });
        let decodes = |first_version: i64| {
            first_version < reader.latest.decoded_before.0
                && scan.columns.iter().any(|column| !matches!(column, Column::Header(_)))
        };
        let mut plan = Plan { pieces: Vec::new(), files: table.files.len(), files_skipped: 0 };
        for file in &table.files {
            let pieces_before = plan.pieces.len();
            if rules.iter().all(|rule| rule.holds_in(&file.extent) != Some(false)) {
                let parquet = Arc::new(ParquetFile::open(&self.folder, file)?);
                for group in 0..parquet.groups().len() {
                    let extent = group_extent(&parquet, group, file.extent);
                    if rules.iter().all(|rule| rule.holds_in(&extent) != Some(false))
                        && may_hold_ids(&parquet, group, &rules)?
                    {
                        plan.pieces.push(Piece {
                            reader: reader.clone(),
                            group: Some((parquet.clone(), group)),
                            rules: rules
                                .iter()
                                .filter(|rule| rule.holds_in(&extent).is_none())
                                .cloned()
                                .collect(),
                            decodes: decodes(extent.versions.0),
                            first_position: Position(extent.positions.0),
                            most_rows: extent.rows,
                        });
                    }
                }
            }
            plan.files_skipped += usize::from(plan.pieces.len() == pieces_before);
        }
        if let Some(first) = reader.logged_positions().next() {
            plan.pieces.push(Piece {
                reader: reader.clone(),
                group: None,
                rules,
                decodes: decodes(scan.moment.version.0),
                first_position: Position(first),
                most_rows: (positions.1 - first + 1) as u64,
            });
        }
        Ok(plan)
    }

    fn rules(&self, scan: &Scan, positions: (i64, i64)) -> Result<Vec<Rule>> {
        let filter = &scan.filter;
        let mut rules = vec![Rule::Between(Header::Position, positions.0, positions.1)];
        rules.extend(
            scan.moment
                .recorded_by
                .map(|time| Rule::Between(Header::RecordTime, i64::MIN, time.micros())),
        );
        rules.extend(filter.positions.clone().map(Rule::At));
        rules.extend(self.hidden.clone().map(Rule::Except));
        if filter.happened_from.is_some() || filter.happened_by.is_some() {
            let from = filter.happened_from.unwrap_or(BusinessTime::from_parts(i64::MIN, 0));
            rules.push(Rule::Happened(
                from,
                filter.happened_by.unwrap_or(BusinessTime::from_parts(i64::MAX, 0)),
            ));
        }
        for (header, ids) in
            [(Header::EntityId, &filter.entity_ids), (Header::EventId, &filter.event_ids)]
        {
            if let Some(mut ids) = ids.clone() {
                ids.sort();
                rules.push(Rule::OneOf(header, ids.into()));
            }
        }
        if filter.current_only {
            let superseded = self.superseded(scan)?;
            // A void always supersedes something, so with nothing superseded there is no void.
            rules.extend((!superseded.is_empty()).then(|| Rule::Current(superseded.into())));
        }
        Ok(rules)
    }

    /// The sorted positions that had been corrected or voided by the scan's moment.
    fn superseded(&self, scan: &Scan) -> Result<Vec<i64>> {
        let (entity_type, table) = self.table(&scan.entity_type)?;
        let mut known = vec![Rule::Between(Header::Position, 1, scan.moment.position.0)];
        known.extend(
            scan.moment
                .recorded_by
                .map(|time| Rule::Between(Header::RecordTime, i64::MIN, time.micros())),
        );
        known.extend(self.hidden.clone().map(Rule::Except));
        let mut positions = Vec::new();
        for file in table.files.iter().filter(|file| {
            file.extent.corrections > 0 && file.extent.positions.0 <= scan.moment.position.0
        }) {
            let parquet = ParquetFile::open(&self.folder, file)?;
            for group in (0..parquet.groups().len())
                .filter(|group| group_extent(&parquet, *group, file.extent).corrections > 0)
            {
                let wanted = |name: &str| {
                    name == Header::Supersedes.name() || known.iter().any(|rule| rule.needs(name))
                };
                let rows = apply(&known, parquet.read(group, wanted, None)?)?;
                let column = rows.column_by_name(Header::Supersedes.name());
                positions.extend(
                    column
                        .iter()
                        .flat_map(|column| column.as_primitive::<Int64Type>().iter().flatten()),
                );
            }
        }
        let logged = self.tail.iter().flat_map(|commit| &commit.events);
        let logged = logged.filter(|(placed, event)| {
            placed.supersedes != 0
                && placed.position <= scan.moment.position.0
                && event.entity_type == entity_type
                && self.hidden.as_ref().is_none_or(|it| !it.contains(placed.position as u64))
        });
        positions.extend(logged.map(|(placed, _)| placed.supersedes));
        positions.sort_unstable();
        Ok(positions)
    }
}

impl Reader {
    fn logged_commits(&self) -> &[Arc<crate::log::commit::Commit>] {
        let tail = &self.snapshot.tail;
        &tail[tail.partition_point(|commit| commit.info.last_position.0 < self.positions.0)..]
    }

    fn wants(&self, entity_type: &str, position: i64) -> bool {
        entity_type == self.entity_type && (self.positions.0..=self.positions.1).contains(&position)
    }

    fn logged_positions(&self) -> impl Iterator<Item = i64> {
        let events = self.logged_commits().iter().flat_map(|commit| &commit.events);
        events
            .filter(|(placed, event)| self.wants(&event.entity_type, placed.position))
            .map(|(placed, _)| placed.position)
    }
}

impl Piece {
    /// The rows that pass the filter, in position order. No batch is empty.
    pub fn read(&self) -> Result<Vec<RecordBatch>> {
        let stored = match &self.group {
            Some((file, group)) => self.read_group(file, *group)?.into_iter().collect(),
            None => {
                let slices = rows::slices_of_log(
                    self.reader.logged_commits(),
                    &self.reader.snapshot.catalog().schemas,
                    |entity_type, position| self.reader.wants(entity_type, position),
                )?;
                slices
                    .values()
                    .flat_map(|slice| slice.groups(&self.reader.latest.fields))
                    .collect::<Result<Vec<_>>>()?
            }
        };
        let mut batches = Vec::new();
        for rows in stored {
            let mut rows = apply(&self.rules, rows)?;
            if self.decodes {
                rows = decoded::with_fields(
                    rows,
                    &self.reader.schemas,
                    self.reader.projection.fields(),
                )?;
            }
            if rows.num_rows() > 0 {
                batches.push(self.reader.projection.apply(&rows)?);
            }
        }
        Ok(batches)
    }

    fn read_group(&self, file: &ParquetFile, group: usize) -> Result<Option<RecordBatch>> {
        let for_rules = |name: &str| self.rules.iter().any(|rule| rule.needs(name));
        let mut selection = None;
        if self.rules.iter().any(Rule::is_selective) {
            let passing = passing(&self.rules, &file.read(group, for_rules, None)?);
            if passing.true_count() == 0 {
                return Ok(None);
            }
            selection = Some(RowSelection::from_filters(&[passing]));
        }
        let mut needed: HashSet<&str> = self.reader.projection.stored_columns();
        if self.decodes {
            needed.extend([Header::PayloadType, Header::PayloadBytes].map(Header::name));
        }
        file.read(group, |name| needed.contains(name) || for_rules(name), selection).map(Some)
    }
}

fn apply(rules: &[Rule], rows: RecordBatch) -> Result<RecordBatch> {
    if rules.is_empty() {
        Ok(rows)
    } else {
        filter_record_batch(&rows, &passing(rules, &rows)).map_err(Error::bug)
    }
}

fn passing(rules: &[Rule], rows: &RecordBatch) -> BooleanArray {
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
    /// `Some` if the rule holds for all of these rows or for none.
    fn holds_in(&self, extent: &Extent) -> Option<bool> {
        let within = |(lowest, highest): (i64, i64), low: i64, high: i64| match () {
            () if highest < low || lowest > high => Some(false),
            () if low <= lowest && highest <= high => Some(true),
            () => None,
        };
        match self {
            Self::Between(Header::Position, low, high) => within(extent.positions, *low, *high),
            Self::Between(_, low, high) => within(extent.record_times, *low, *high),
            Self::Happened(from, by) => {
                // At either end the nanoseconds decide.
                let is_at_an_end = extent.business_times.0 == from.micros()
                    || extent.business_times.1 == by.micros();
                within(extent.business_times, from.micros(), by.micros())
                    .filter(|all| !(*all && is_at_an_end))
            }
            Self::OneOf(_, ids) => ids.is_empty().then_some(false),
            Self::At(positions) => (!any_within(positions, extent)).then_some(false),
            Self::Current(superseded) => {
                (extent.corrections == 0 && !any_within(superseded, extent)).then_some(true)
            }
            Self::Except(hidden) => (!extent.spans_any(hidden)).then_some(true),
        }
    }

    /// Whether so few rows pass that it pays to find them before decoding the other columns.
    fn is_selective(&self) -> bool {
        matches!(self, Self::OneOf(..) | Self::At(_))
            || matches!(self, Self::Between(Header::Position, low, high) if high.saturating_sub(*low) < 1024)
    }

    fn needs(&self, column: &str) -> bool {
        match self {
            Self::Between(header, ..) | Self::OneOf(header, _) => column == header.name(),
            Self::Happened(..) => {
                column == Header::BusinessTime.name() || column == Header::BusinessNanos.name()
            }
            Self::At(_) | Self::Except(_) => column == Header::Position.name(),
            Self::Current(_) => column == Header::Position.name() || column == Header::Void.name(),
        }
    }

    /// `None` if the column that it tests is null throughout.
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
                let (positions, voids) =
                    (longs(Header::Position)?, column(Header::Void)?.as_boolean());
                BooleanBuffer::collect_bool(count, |row| {
                    !voids.value(row) && superseded.binary_search(&positions[row]).is_err()
                })
            }
        })
    }
}

fn any_within(sorted_positions: &[i64], extent: &Extent) -> bool {
    let next = sorted_positions.partition_point(|position| *position < extent.positions.0);
    sorted_positions.get(next).is_some_and(|position| *position <= extent.positions.1)
}

/// Narrows a file's extent to one row group, where that has statistics.
pub(super) fn group_extent(file: &ParquetFile, group: usize, whole: Extent) -> Extent {
    let statistics = |header: Header| file.chunk(group, header.name())?.statistics();
    let range = |header: Header| match statistics(header)? {
        Statistics::Int64(range) => range.min_opt().copied().zip(range.max_opt().copied()),
        _ => None,
    };
    let rows = file.groups()[group].num_rows() as u64;
    Extent {
        rows,
        positions: range(Header::Position).unwrap_or(whole.positions),
        versions: range(Header::Version).unwrap_or(whole.versions),
        record_times: range(Header::RecordTime).unwrap_or(whole.record_times),
        business_times: range(Header::BusinessTime).unwrap_or(whole.business_times),
        corrections: statistics(Header::Supersedes)
            .and_then(Statistics::null_count_opt)
            .map_or(whole.corrections, |nulls| rows - nulls),
    }
}

fn may_hold_ids(file: &ParquetFile, group: usize, rules: &[Rule]) -> Result<bool> {
    for rule in rules {
        let Rule::OneOf(header, ids) = rule else { continue };
        let statistics = file.chunk(group, header.name()).and_then(|chunk| chunk.statistics());
        let range = statistics
            .and_then(|statistics| statistics.min_bytes_opt().zip(statistics.max_bytes_opt()));
        let is_in_range = range.is_none_or(|(lowest, highest)| {
            ids.iter().any(|id| (lowest..=highest).contains(&id.as_bytes()))
        });
        if !is_in_range || !file.may_hold(group, header.name(), ids)? {
            return Ok(false);
        }
    }
    Ok(true)
}
