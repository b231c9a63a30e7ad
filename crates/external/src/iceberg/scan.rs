//! This module reads one data file without its deleted rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{and, filter_record_batch};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use futures::{StreamExt, TryFutureExt};
use reprise_model::{Error, Result};

use super::deletes::{DeletedKeys, Deletes};
use super::manifests::Entry;
use super::projection::Projection;
use super::schema::Schemas;
use crate::deletion_vector;
use crate::table::{Batches, Part, batch};

pub struct FileScan {
    pub entry: Entry,
    pub deletes: Deletes,
    pub schemas: Arc<Schemas>,
}

impl Part for FileScan {
    fn read(self: Arc<Self>, columns: Fields) -> Batches {
        async move { self.open(columns).await }.try_flatten_stream().boxed()
    }
}

impl FileScan {
    async fn open(&self, wanted: Fields) -> Result<Batches> {
        let mut columns = Vec::new();
        for field in &wanted {
            let column = self.schemas.columns().iter().find(|it| it.name == *field.name());
            columns.push(column.cloned().ok_or_else(|| Error::bug("a column is in no schema"))?);
        }
        let mut deleted_keys = Vec::new();
        for deletes in &self.deletes.equalities {
            let first = columns.len();
            columns.extend_from_slice(&deletes.columns);
            deleted_keys.push((first..columns.len(), deletes.keys(&self.schemas).await?));
        }
        let (mut builder, projection) =
            Projection::open(&self.entry, &columns, &self.schemas).await?;
        let deleted = self.deletes.positions(&self.entry).await?;
        if !deleted.is_empty() {
            let rows = builder.metadata().file_metadata().num_rows() as usize;
            builder = builder.with_row_selection(deletion_vector::kept(&deleted, rows));
        }
        let schema = Arc::new(Schema::new(wanted));
        let reader = Reader { projection, schema, deleted_keys, sequence: self.entry.sequence };
        Ok(self.entry.file.batches(builder)?.map(move |rows| reader.convert(&rows?)).boxed())
    }
}

struct Reader {
    /// The projection gives the wanted columns first, and then the keys of equality deletes.
    projection: Projection,
    schema: SchemaRef,
    /// Each range says which of the projection's columns are the key.
    deleted_keys: Vec<(Range<usize>, Arc<DeletedKeys>)>,
    sequence: i64,
}

impl Reader {
    fn convert(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.projection.apply(stored)?;
        let wanted = columns[..self.schema.fields().len()].to_vec();
        let rows = batch(self.schema.clone(), wanted, stored.num_rows())?;
        let mut kept: Option<BooleanArray> = None;
        for (key, deleted) in &self.deleted_keys {
            let stays = deleted.kept(&columns[key.clone()], self.sequence)?;
            kept = Some(match kept {
                Some(so_far) => and(&so_far, &stays).map_err(Error::bug)?,
                None => stays,
            });
        }
        match kept {
            Some(kept) => filter_record_batch(&rows, &kept).map_err(Error::bug),
            None => Ok(rows),
        }
    }
}
