//! This module reads one data file of a Delta table, with the columns that the table has now.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field, Fields, Schema};
use futures::{StreamExt, TryFutureExt};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use reprise_model::names::{self, quote};
use reprise_model::value::Number;
use reprise_model::{Error, Result};

use super::actions::Add;
use crate::conform::{self, Origin, UTC, parts_of};
use crate::damaged;
use crate::data_file::{DataFile, project};
use crate::table::{Batches, Part, batch};

/// How a table's columns are found in its files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mapping {
    None,
    Name,
    Id,
}

pub struct File {
    pub file: DataFile,
    pub add: Add,
    pub mapping: Mapping,
    pub partition_columns: Arc<[String]>,
}

fn id_of(field: &Field) -> Option<&String> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)
}

impl Part for File {
    fn read(self: Arc<Self>, columns: Fields) -> Batches {
        let opening = async move {
            let builder = self.file.open().await?;
            let in_file = builder.schema().fields().clone();
            if self.mapping == Mapping::Id && in_file.iter().all(|field| id_of(field).is_none()) {
                return Err(damaged(
                    &self.file.objects,
                    &self.file.name,
                    "its columns have no ids",
                ));
            }
            let plain = conform::plain(&columns, UTC);
            let origin = |(wanted, plain): (&Arc<Field>, &Arc<Field>)| {
                if self.partition_columns.contains(wanted.name()) {
                    self.partition_value(plain).map(Origin::Constant)
                } else {
                    Ok(self.origin(wanted, &in_file))
                }
            };
            let origins = columns.iter().zip(&plain).map(origin).collect::<Result<Vec<_>>>()?;
            let mut builder =
                project(builder, |name| origins.iter().any(|it| it.is_stored_as(name)));
            if let Some(vector) = &self.add.deletion_vector {
                let rows = builder.metadata().file_metadata().num_rows() as usize;
                builder = builder.with_row_selection(vector.kept(&self.file.objects, rows).await?);
            }
            let schema = Arc::new(Schema::new(plain));
            let conformed = move |rows: RecordBatch| {
                let columns = origins.iter().zip(schema.fields());
                let columns = columns.map(|(origin, field)| origin.column(&rows, field));
                batch(schema.clone(), columns.collect::<Result<_>>()?, rows.num_rows())
            };
            Ok(self.file.batches(builder)?.map(move |rows| conformed(rows?)))
        };
        opening.try_flatten_stream().boxed()
    }
}

impl File {
    /// Finds a column or a member among a file's. As in Spark, a name counts in any letter case.
    fn origin(&self, wanted: &Field, among: &Fields) -> Origin {
        let index = match self.mapping {
            Mapping::Id => {
                among.iter().position(|it| id_of(it).is_some() && id_of(it) == id_of(wanted))
            }
            _ => names::find(wanted.name(), among.iter().map(|it| it.name().as_str())),
        };
        match index {
            Some(index) => self.origin_in(wanted, &among[index]),
            None => Origin::Stored { name: String::new(), parts: Vec::new() },
        }
    }

    fn origin_in(&self, wanted: &Field, found: &Field) -> Origin {
        let parts = match (wanted.data_type(), found.data_type()) {
            (DataType::Struct(members), DataType::Struct(among)) => {
                members.iter().map(|member| self.origin(member, among)).collect()
            }
            (wanted, found) => {
                let pairs = parts_of(wanted).into_iter().zip(parts_of(found));
                pairs.map(|(wanted, found)| self.origin_in(wanted, found)).collect()
            }
        };
        Origin::Stored { name: found.name().clone(), parts }
    }

    /// The log has the value as text, where an empty one is NULL.
    fn partition_value(&self, column: &Field) -> Result<ArrayRef> {
        let values = &self.add.partition_values;
        let alike = || values.iter().find(|(name, _)| names::are_alike(name, column.name()));
        let value = values.get(column.name()).or_else(|| alike().map(|(_, value)| value));
        let mut text = value.cloned().flatten().filter(|text| !text.is_empty());
        // Java spells a small decimal with an exponent, as in 1.00E-8.
        if let (DataType::Decimal128(_, scale), Some(text)) = (column.data_type(), &mut text)
            && let Some(unscaled) = Number::parse(text).and_then(|it| it.to_decimal(*scale as u8))
        {
            *text = Decimal128Type::format_decimal(unscaled, Decimal128Type::MAX_PRECISION, *scale);
        }
        conform::cast(&StringArray::from(vec![text]), column.data_type()).map_err(|error| {
            Error::invalid(error).at(format!("the partition {}", quote(column.name())))
        })
    }
}
