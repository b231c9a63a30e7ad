//! A table's schema changes while its files stay as they were written. This module gives a file's
//! columns the types that its table has now.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, UInt32Array,
    new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, Fields};
use arrow::error::ArrowError;
use reprise_model::{Error, Result};

pub const UTC: &str = "+00:00";

/// Returns the fields as queries see them: nullable, without metadata, and with times in `zone`.
pub fn plain(fields: &Fields, zone: &str) -> Fields {
    fields.iter().map(|field| plain_field(field, zone)).collect()
}

fn plain_field(field: &Field, zone: &str) -> Field {
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(plain(members, zone)),
        DataType::List(item) => DataType::List(plain_field(item, zone).into()),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let key = plain_field(&pair[0], zone);
            let value = plain_field(&pair[1], zone);
            let pair = vec![key.with_nullable(false), value];
            DataType::Map(Field::new_struct(entries.name(), pair, false).into(), false)
        }
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(zone.into())),
        DataType::LargeBinary => DataType::Binary,
        other => other.clone(),
    };
    Field::new(field.name(), data_type, true)
}

/// Where a file has the values of a column, or of a part of one.
#[derive(Clone)]
pub enum Origin {
    /// The values are stored under `name`, and are NULL if the file is too old to have it. The
    /// `parts` are a struct's members, a list's item, or a map's key and value.
    Stored { name: String, parts: Vec<Origin> },
    /// The file lacks the values, and every row has the one value of this array.
    Constant(ArrayRef),
}

impl Origin {
    /// Finds the field and its members by their names.
    pub fn by_name(field: &Field) -> Self {
        let parts = parts_of(field.data_type()).into_iter().map(Self::by_name).collect();
        Self::Stored { name: field.name().clone(), parts }
    }

    /// Whether the values are stored under this name.
    pub fn is_stored_as(&self, column: &str) -> bool {
        matches!(self, Self::Stored { name, .. } if name == column)
    }

    /// Takes the column from a file's rows, with the type of `shown`.
    pub fn column(&self, rows: &RecordBatch, shown: &Field) -> Result<ArrayRef> {
        self.member(|name| rows.column_by_name(name), rows.num_rows(), shown.data_type())
            .map_err(|error| Error::invalid(error).at(format!("the column {}", shown.name())))
    }

    fn member<'a>(
        &self,
        find: impl Fn(&str) -> Option<&'a ArrayRef>,
        length: usize,
        shown: &DataType,
    ) -> Result<ArrayRef, ArrowError> {
        match self {
            Self::Constant(value) => take(value, &UInt32Array::from_value(0, length), None),
            Self::Stored { name, .. } => match find(name) {
                Some(values) => self.conform(values, shown),
                None => Ok(new_null_array(shown, length)),
            },
        }
    }

    fn conform(&self, values: &ArrayRef, shown: &DataType) -> Result<ArrayRef, ArrowError> {
        let parts = match self {
            Self::Stored { parts, .. } => &parts[..],
            Self::Constant(_) => &[],
        };
        Ok(match (parts, shown) {
            (_, DataType::Struct(shown)) if let Some(values) = values.as_struct_opt() => {
                let length = values.len();
                let members = parts.iter().zip(shown).map(|(origin, shown)| {
                    origin.member(|name| values.column_by_name(name), length, shown.data_type())
                });
                let members = members.collect::<Result<_, _>>()?;
                let nulls = values.nulls().cloned();
                Arc::new(StructArray::try_new_with_length(shown.clone(), members, nulls, length)?)
            }
            ([item], DataType::List(shown)) if let Some(lists) = values.as_list_opt::<i32>() => {
                let items = item.conform(lists.values(), shown.data_type())?;
                let offsets = lists.offsets().clone();
                let nulls = lists.nulls().cloned();
                Arc::new(ListArray::try_new(shown.clone(), offsets, items, nulls)?)
            }
            ([key, value], DataType::Map(entries, _))
                if let (Some(maps), DataType::Struct(shown)) =
                    (values.as_map_opt(), entries.data_type()) =>
            {
                // Writers name the key and the value as they like.
                let keys = key.conform(maps.keys(), shown[0].data_type())?;
                let items = value.conform(maps.values(), shown[1].data_type())?;
                let pairs = StructArray::try_new(shown.clone(), vec![keys, items], None)?;
                let offsets = maps.offsets().clone();
                let nulls = maps.nulls().cloned();
                Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?)
            }
            _ => cast(values, shown)?,
        })
    }
}

/// Lists a struct's members, a list's item, or a map's key and value.
pub fn parts_of(data_type: &DataType) -> Vec<&Field> {
    match data_type {
        DataType::Struct(members) => members.iter().map(AsRef::as_ref).collect(),
        DataType::List(item) => vec![item],
        DataType::Map(entries, _) => parts_of(entries.data_type()),
        _ => Vec::new(),
    }
}

/// Casts values, and fails for one that does not fit the type.
pub fn cast(values: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let DataType::Timestamp(unit, Some(_)) = to else {
        return cast_with_options(values, to, &strict);
    };
    // A time that a file has without a zone is in UTC, and a direct cast would take it for local.
    let in_utc = DataType::Timestamp(*unit, Some(UTC.into()));
    cast_with_options(&cast_with_options(values, &in_utc, &strict)?, to, &strict)
}
