//! Works out the files of the Iceberg table that equals `history.<type>`.
//!
//! Most data files serve as they are. One is copied if a field's values are not all in one column of
//! the type that SQL sees: after the field has widened, has been given a type, or has been decoded
//! from Protobuf later. Voids and superseded events are taken out by files of position deletes, so a
//! correction does not rewrite the file of its original.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use reprise_model::definition::Definition;
use reprise_model::{Error, Position, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::ledger::{File, Ledger, Origin};
use super::metadata::{DELETED_FILE_ID, DELETED_ROW_ID};
use crate::archive::columns::{self, Header, UTC, with_id};
use crate::archive::file::DataFile;
use crate::archive::file_set::FileSet;
use crate::archive::parquet_file::ParquetFile;
use crate::archive::{decoded, system};
use crate::read::logical::{Column, Projection};
use crate::staging::Job;
use crate::{Filter, Moment, Scan, Snapshot};

pub const FOLDER: &str = "derived";
/// The ids of columns that no data file has start here, two for each field.
const FIRST_DERIVED_ID: i32 = 100_001;

/// Where a column of the table comes from.
enum ColumnSource {
    /// The data files have it under this name.
    Stored(String),
    /// It is worked out from these stored columns. A file that fills none of the `others` has it
    /// ready, or is null in it.
    Derived { column: Column, others: Vec<String> },
}

pub struct History<'a> {
    snapshot: &'a Snapshot,
    entity_type: &'a str,
    definition: Arc<Definition>,
    pub schema: SchemaRef,
    sources: Vec<ColumnSource>,
}

impl<'a> History<'a> {
    pub fn new(snapshot: &'a Snapshot, entity_type: &'a str) -> Self {
        let definition = snapshot.catalog().tables[entity_type].definition();
        let header = columns::schema(&Default::default());
        let header = header
            .fields()
            .iter()
            .map(|it| ((**it).clone(), ColumnSource::Stored(it.name().clone())));
        let fields =
            Column::of_fields(&definition).filter_map(|column| field_column(&definition, column));
        let (fields, sources): (Vec<Field>, _) = header.chain(fields).unzip();
        Self { snapshot, entity_type, schema: Arc::new(Schema::new(fields)), definition, sources }
    }

    /// Returns the table's files. `known` are the files that are still good for these columns.
    /// `job` starts the job that writes others.
    pub fn files(
        &self,
        data_files: &[Arc<DataFile>],
        ledger: &Ledger,
        known: &[File],
        job: &mut dyn FnMut() -> Result<Arc<Job>>,
    ) -> Result<Vec<File>> {
        let folder = format!("{}/{FOLDER}", ledger.root);
        let dropped = self.dropped_positions()?;
        let mut by_origin: HashMap<&Origin, Vec<&File>> = HashMap::new();
        known.iter().for_each(|file| by_origin.entry(&file.origin).or_default().push(file));
        let shared: HashMap<&str, &File> =
            known.iter().map(|file| (file.path.as_str(), file)).collect();
        let mut files = Vec::new();
        for data in data_files {
            let copy = Origin::CopyOf(data.path.clone());
            let own: Vec<File> = match (shared.get(data.path.as_str()), by_origin.get(&copy)) {
                (Some(file), _) => vec![(*file).clone()],
                (_, Some(copies)) => copies.iter().copied().cloned().collect(),
                _ if self.needs_copy(data)? => self.copy(&job()?, &folder, data)?,
                _ => vec![File::shared(data)],
            };
            let mut first_row = 0;
            for file in own {
                let (first, last) = file.extent.positions;
                let within = &dropped[dropped.partition_point(|it| *it < first)
                    ..dropped.partition_point(|it| *it <= last)];
                let bytes: Vec<u8> =
                    within.iter().flat_map(|position| position.to_le_bytes()).collect();
                let deletes = Origin::DeletesOf(file.path.clone(), xxh3_64(&bytes));
                if let Some(known) = by_origin.get(&deletes) {
                    files.extend(known.iter().copied().cloned());
                } else if !within.is_empty() {
                    let rows = self.rows_at(data, within)?.into_iter().map(|row| row - first_row);
                    let rows = deleted_rows(&ledger.uri(&file.path), rows.collect())?;
                    files.extend(write(&job()?, &folder, &deletes, [Ok(rows)].into_iter())?);
                }
                first_row += file.extent.rows as i64;
                files.push(file);
            }
        }
        Ok(files)
    }

    /// Returns the sorted positions of the voids and superseded events, as of the last flush.
    fn dropped_positions(&self) -> Result<Vec<i64>> {
        let flushed = self.snapshot.catalog().flushed;
        let mut dropped = Vec::new();
        let moment =
            Moment { version: flushed.version, position: flushed.position, recorded_by: None };
        let files = self.snapshot.catalog().tables[self.entity_type].files.iter();
        for (first, last) in
            files.filter(|it| it.extent.corrections > 0).map(|it| it.extent.positions)
        {
            let filter = Filter {
                after: Position(first - 1),
                through: Some(Position(last)),
                ..Filter::default()
            };
            let headers = [Header::Position, Header::Supersedes, Header::Void];
            self.snapshot.scan(
                &Scan::of_headers(self.entity_type, moment, &headers, filter),
                |rows| {
                    let longs = |column: usize| rows.column(column).as_primitive::<Int64Type>();
                    let voids = rows.column(2).as_boolean().values().set_indices();
                    dropped.extend(
                        voids.map(|row| longs(0).value(row)).chain(longs(1).iter().flatten()),
                    );
                    Ok(())
                },
            )?;
        }
        dropped.sort_unstable();
        dropped.dedup();
        Ok(dropped)
    }

    /// Returns the numbers of a file's rows that have these positions.
    fn rows_at(&self, file: &Arc<DataFile>, positions: &[i64]) -> Result<Vec<i64>> {
        let (first, last) = file.extent.positions;
        if last - first + 1 == file.extent.rows as i64 {
            return Ok(positions.iter().map(|position| position - first).collect());
        }
        let parquet = self.snapshot.open(file)?;
        let mut all = Vec::new();
        for group in 0..parquet.groups().len() {
            let rows = parquet.read(group, |name| name == Header::Position.name(), None)?;
            all.extend_from_slice(rows.column(0).as_primitive::<Int64Type>().values());
        }
        Ok(positions.iter().filter_map(|it| Some(all.binary_search(it).ok()? as i64)).collect())
    }

    fn decodes(&self, file: &ParquetFile) -> bool {
        file.file.extent.versions.0 < self.definition.decoded_before.0
            && file.fills(Header::PayloadBytes.name())
    }

    fn needs_copy(&self, file: &Arc<DataFile>) -> Result<bool> {
        let others = self.sources.iter().flat_map(|source| match source {
            ColumnSource::Stored(_) => &[][..],
            ColumnSource::Derived { others, .. } => others,
        });
        let others: Vec<&String> = others.collect();
        if others.is_empty() && file.extent.versions.0 >= self.definition.decoded_before.0 {
            return Ok(false);
        }
        let file = self.snapshot.open(file)?;
        Ok(self.decodes(&file) || others.iter().any(|column| file.fills(column)))
    }

    fn copy(&self, job: &Arc<Job>, folder: &str, file: &Arc<DataFile>) -> Result<Vec<File>> {
        let derived = self.sources.iter().filter_map(|source| match source {
            ColumnSource::Stored(_) => None,
            ColumnSource::Derived { column, .. } => Some(*column),
        });
        let projection = Projection::new(self.definition.clone(), derived.collect(), UTC);
        let parquet = self.snapshot.open(file)?;
        let convert = |rows: Result<RecordBatch>| {
            let mut rows = rows?;
            if self.decodes(&parquet) {
                rows = decoded::with_fields(
                    rows,
                    &self.snapshot.catalog().schemas,
                    &self.definition.fields,
                )?;
            }
            let derived = projection.apply(&rows)?;
            let mut derived = derived.columns().iter();
            let mut columns = Vec::new();
            for (source, field) in self.sources.iter().zip(self.schema.fields()) {
                let column = match source {
                    ColumnSource::Stored(name) => rows.column_by_name(name).cloned(),
                    ColumnSource::Derived { .. } => derived
                        .next()
                        .map(|it| cast(it, field.data_type()))
                        .transpose()
                        .map_err(Error::bug)?,
                };
                columns.extend(column.map(|column| (field.name(), column, true)));
            }
            system::conform(
                &RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::bug)?,
                &self.schema,
            )
        };
        write(job, folder, &Origin::CopyOf(file.path.clone()), parquet.read_groups().map(convert))
    }
}

/// A field that has had no value yet has no column, as its type is still open.
fn field_column(definition: &Definition, column: Column) -> Option<(Field, ColumnSource)> {
    let (Column::Value(index) | Column::Overflow(index)) = column else { return None };
    let field = &definition.fields[index];
    let logical = column.field(definition, UTC);
    let is_overflow = column == Column::Overflow(index);
    let named =
        |data_type: DataType, id: i32| with_id(Field::new(logical.name(), data_type, true), id);
    // Nested values stay JSON text.
    let is_retyped = definition.declared_type(index).is_some()
        || (field.shape.is_some() && !is_overflow && !logical.data_type().is_nested());
    if is_retyped {
        let data_type = if *logical.data_type() == DataType::Int16 {
            DataType::Int32
        } else {
            logical.data_type().clone()
        };
        let others =
            field.parts.iter().chain(&field.overflow).map(|part| part.column.clone()).collect();
        let id = FIRST_DERIVED_ID + 2 * index as i32 + i32::from(is_overflow);
        return Some((named(data_type, id), ColumnSource::Derived { column, others }));
    }
    let (widest, narrower) = match is_overflow {
        true => (field.overflow.as_ref()?, &[][..]),
        false => field.parts.split_last()?,
    };
    let source = match narrower {
        [] => ColumnSource::Stored(widest.column.clone()),
        _ => ColumnSource::Derived {
            column,
            others: narrower.iter().map(|part| part.column.clone()).collect(),
        },
    };
    Some((named(columns::storage_type(widest.storage), widest.id), source))
}

fn deleted_rows(uri: &str, rows: Vec<i64>) -> Result<RecordBatch> {
    let schema = Schema::new(vec![
        with_id(Field::new("file_path", DataType::Utf8, false), DELETED_FILE_ID),
        with_id(Field::new("pos", DataType::Int64, false), DELETED_ROW_ID),
    ]);
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::new_repeated(uri, rows.len())),
        Arc::new(Int64Array::from(rows)),
    ];
    RecordBatch::try_new(Arc::new(schema), columns).map_err(Error::bug)
}

fn write(
    job: &Arc<Job>,
    folder: &str,
    origin: &Origin,
    groups: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<Vec<File>> {
    let mut output = FileSet::new(job);
    for rows in groups {
        let rows = rows?;
        output.push_rows(folder, &rows.schema(), &rows)?;
    }
    let file = |file: Arc<DataFile>| {
        let checksum = Some(crc32fast::hash(&job.folder.read(&file.path)?));
        Ok(File { origin: origin.clone(), checksum, ..File::shared(&file) })
    };
    output.finish()?.take(folder).into_iter().map(file).collect()
}

impl File {
    pub fn shared(file: &DataFile) -> Self {
        Self {
            path: file.path.clone(),
            bytes: file.bytes,
            extent: file.extent,
            origin: Origin::Shared,
            checksum: None,
        }
    }
}
