//! This module finds a table's columns in one of its files.
//!
//! Columns are renamed, moved, dropped and added while the files stay as they are, so only a
//! field's id says which one it is. For an id that a file lacks, the specification gives this order:
//! the file's partition, the table's name mapping, the field's initial default, and NULL.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields};
use iceberg::spec::{Literal, MappedField, NestedField, NestedFieldRef, PrimitiveType, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use reprise_model::{Error, Result};

use super::manifests::{Content, Entry};
use super::schema::{self, Schemas};
use crate::conform::{self, Origin};
use crate::data_file::{self, Builder};
use crate::{damaged, unsupported};

/// Turns a file's rows into some of the table's columns.
pub struct Projection {
    columns: Vec<(Origin, Field)>,
}

impl Projection {
    /// Opens the file for just what the columns need of it.
    pub async fn open(
        entry: &Entry,
        columns: &[NestedFieldRef],
        schemas: &Schemas,
    ) -> Result<(Builder, Self)> {
        let mapping = schemas.name_mapping.as_ref().map(|it| it.fields().iter().collect());
        let matcher = Matcher { entry, is_mapped: mapping.is_some() };
        let mapping: Vec<&MappedField> = mapping.unwrap_or_default();
        let in_nanoseconds = |stored: &Fields| {
            let level = Level::new(stored, &mapping, true);
            let exact = columns.iter().filter(|column| schema::holds(column, has_nanoseconds));
            let found = exact.filter_map(|column| matcher.find(column, &level));
            found.map(|field| field.name().clone()).collect()
        };
        let builder = entry.file.open_with_nanoseconds(in_nanoseconds).await?;
        let level = Level::new(builder.schema().fields(), &mapping, true);
        let column = |column: &NestedFieldRef| {
            if schema::holds(column, Type::is_variant) {
                return Err(unsupported(format!("the type variant in the column {}", column.name)));
            }
            Ok((matcher.origin(column, &level)?, schema::arrow_field(column)?))
        };
        let projection = Self { columns: columns.iter().map(column).collect::<Result<_>>()? };
        Ok((data_file::project(builder, |name| projection.reads(name)), projection))
    }

    fn reads(&self, column: &str) -> bool {
        self.columns.iter().any(|(origin, _)| origin.is_stored_as(column))
    }

    pub fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.columns.iter().map(|(origin, field)| origin.column(rows, field)).collect()
    }
}

fn has_nanoseconds(of: &Type) -> bool {
    matches!(of, Type::Primitive(PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs))
}

/// A file's columns or the members of one of its structs, with their part of the name mapping.
struct Level<'a> {
    fields: &'a Fields,
    ids: Vec<Option<i32>>,
    mapping: &'a [&'a MappedField],
    is_top: bool,
}

impl<'a> Level<'a> {
    fn new(fields: &'a Fields, mapping: &'a [&'a MappedField], is_top: bool) -> Self {
        let id = |field: &Field| field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok();
        Self { fields, ids: fields.iter().map(|field| id(field)).collect(), mapping, is_top }
    }

    fn with_id(&self, id: i32) -> Option<&'a Field> {
        Some(&self.fields[self.ids.iter().position(|own| *own == Some(id))?])
    }

    fn mapped_to(&self, id: i32) -> Option<&'a Field> {
        let names = self.mapping.iter().find(|mapped| mapped.field_id() == Some(id))?.names();
        let mut fields = self.fields.iter().zip(&self.ids);
        Some(fields.find(|(field, own)| own.is_none() && names.contains(field.name()))?.0)
    }
}

struct Matcher<'a> {
    entry: &'a Entry,
    is_mapped: bool,
}

impl Matcher<'_> {
    fn origin(&self, field: &NestedField, level: &Level) -> Result<Origin> {
        if let Some(value) =
            self.partition_value(field).filter(|_| level.with_id(field.id).is_none())
        {
            return Ok(Origin::Constant(schema::constant(field, value.as_ref())?));
        } else if let Some(stored) = self.find(field, level) {
            return self.stored(field, stored, level.mapping);
        } else if self.has_only_names(level) && !level.is_top {
            return Err(unsupported(
                "a changed struct in a file with no field ids or name mapping",
            ));
        }
        let is_data = self.entry.is_data();
        if !is_data || (field.required && field.initial_default.is_none()) {
            return Err(self.damaged(format!("it lacks the field {}", field.name)));
        }
        Ok(Origin::Constant(schema::constant(field, field.initial_default.as_ref())?))
    }

    fn partition_value(&self, field: &NestedField) -> Option<&Option<Literal>> {
        let Content::Data { constants } = &self.entry.content else { return None };
        constants.iter().find(|(id, _)| *id == field.id).map(|(_, value)| value)
    }

    fn has_only_names(&self, level: &Level) -> bool {
        !self.is_mapped && level.ids.iter().all(Option::is_none)
    }

    fn find<'a>(&self, field: &NestedField, level: &Level<'a>) -> Option<&'a Field> {
        if !self.has_only_names(level) {
            return level.with_id(field.id).or_else(|| level.mapped_to(field.id));
        }
        // Tables from before name mappings numbered a file's columns from one.
        let found = match level.is_top {
            true => level.fields.get(usize::try_from(field.id).ok()?.checked_sub(1)?),
            false => level.fields.find(&field.name).map(|(_, found)| found),
        };
        found.map(Arc::as_ref)
    }

    /// Matches a field with the one that a file stores. `mapping` is that of the field and its
    /// siblings.
    fn stored(
        &self,
        field: &NestedField,
        stored: &Field,
        mapping: &[&MappedField],
    ) -> Result<Origin> {
        let own = mapping.iter().find(|mapped| mapped.field_id() == Some(field.id));
        let mapping: Vec<&MappedField> =
            own.into_iter().flat_map(|mapped| mapped.fields()).map(Arc::as_ref).collect();
        let wanted = schema::parts_of(field).into_iter();
        let parts = match (&*field.field_type, stored.data_type()) {
            (Type::Struct(_), DataType::Struct(members)) => {
                let level = Level::new(members, &mapping, false);
                wanted.map(|member| self.origin(member, &level)).collect::<Result<_>>()?
            }
            (Type::List(_), DataType::List(_)) | (Type::Map(_), DataType::Map(..)) => wanted
                .zip(conform::parts_of(stored.data_type()))
                .map(|(part, stored)| self.stored(part, stored, &mapping))
                .collect::<Result<_>>()?,
            (Type::Primitive(_), stored) if !stored.is_nested() => Vec::new(),
            _ => return Err(self.damaged(format!("its field {} has another type", field.name))),
        };
        Ok(Origin::Stored { name: stored.name().clone(), parts })
    }

    fn damaged(&self, cause: String) -> Error {
        damaged(&self.entry.file.objects, &self.entry.file.name, cause)
    }
}
