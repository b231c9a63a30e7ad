//! This module reads a Parquet file by byte ranges, so that only its footer and the wanted columns
//! are fetched.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::Type;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use reprise_model::{Error, Result};
use reprise_remote::Objects;

use crate::conform::UTC;
use crate::damaged;
use crate::table::Batches;

const BATCH_ROWS: usize = 8192;
/// Fetching this much of a file's end gets most footers in one request.
const FOOTER_BYTES: usize = 64 << 10;

pub type Builder = ParquetRecordBatchStreamBuilder<DataFile>;

#[derive(Clone)]
pub struct DataFile {
    pub objects: Objects,
    pub name: String,
    pub size: u64,
}

impl DataFile {
    pub async fn open(&self) -> Result<Builder> {
        self.open_with_nanoseconds(|_| Vec::new()).await
    }

    /// Opens the file. INT96 times come in microseconds, except in the columns whose names `choose`
    /// gives.
    pub async fn open_with_nanoseconds(
        &self,
        choose: impl FnOnce(&Fields) -> Vec<String>,
    ) -> Result<Builder> {
        let opening = async {
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let mut footer =
                ArrowReaderMetadata::load_async(&mut self.clone(), options.clone()).await?;
            let columns = footer.parquet_schema().columns();
            if columns.iter().any(|column| column.physical_type() == Type::INT96) {
                let stored = footer.schema().fields();
                let chosen = choose(stored);
                let retyped = |field: &FieldRef| match chosen.contains(field.name()) {
                    true => field.clone(),
                    false => in_microseconds(field),
                };
                let fields: Fields = stored.iter().map(retyped).collect();
                let options = options.with_schema(Arc::new(Schema::new(fields)));
                footer = ArrowReaderMetadata::try_new(footer.metadata().clone(), options)?;
            }
            Ok(Builder::new_with_metadata(self.clone(), footer).with_batch_size(BATCH_ROWS))
        };
        opening.await.map_err(|error| self.explain(error))
    }

    /// Opens the file for those of its columns that are wanted.
    pub async fn open_columns(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Builder> {
        Ok(project(self.open().await?, is_wanted))
    }

    pub fn batches(&self, builder: Builder) -> Result<Batches> {
        let stream = builder.build().map_err(|error| self.explain(error))?;
        let file = self.clone();
        Ok(stream.map_err(move |error| file.explain(error)).boxed())
    }

    fn explain(&self, error: ParquetError) -> Error {
        match &error {
            ParquetError::External(cause) if let Some(ours) = cause.downcast_ref::<Error>() => {
                ours.clone()
            }
            _ => damaged(&self.objects, &self.name, error),
        }
    }
}

/// Narrows a file to the columns whose names are wanted.
pub fn project(builder: Builder, is_wanted: impl Fn(&str) -> bool) -> Builder {
    let fields = builder.schema().fields().iter().enumerate();
    let roots = fields.filter(|(_, field)| is_wanted(field.name())).map(|(index, _)| index);
    let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
    builder.with_projection(mask)
}

/// Spark's INT96 times would be read as nanoseconds, which wrap around outside 1677 to 2262.
fn in_microseconds(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
        }
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(in_microseconds).collect())
        }
        DataType::List(item) => DataType::List(in_microseconds(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(in_microseconds(entries), *is_sorted),
        other => other.clone(),
    };
    Arc::new((**field).clone().with_data_type(data_type))
}

fn from_ours(error: Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl AsyncFileReader for DataFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.objects.read_range(&self.name, range).map_err(from_ours).boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.objects.read_ranges(&self.name, ranges).map_err(from_ours).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let size = self.size;
        let reader = ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_BYTES));
        reader.load_and_finish(self, size).map_ok(Arc::new).boxed()
    }
}
