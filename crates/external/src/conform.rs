//! Gives a file's columns the types that its table has now.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;

pub const UTC: &str = "+00:00";

/// The fields as queries see them: free to be NULL, without metadata, and with times in `zone`.
pub fn plain(fields: &Fields, zone: &str) -> Fields {
    fields.iter().map(|field| plain_field(field, zone)).collect()
}

fn plain_field(field: &Field, zone: &str) -> Field {
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(plain(members, zone)),
        DataType::List(item) => DataType::List(plain_field(item, zone).into()),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let (key, value) = (plain_field(&pair[0], zone), plain_field(&pair[1], zone));
            let pair = vec![key.with_nullable(false), value];
            DataType::Map(Field::new_struct(entries.name(), pair, false).into(), false)
        }
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(zone.into())),
        DataType::LargeBinary => DataType::Binary,
        other => other.clone(),
    };
    Field::new(field.name(), data_type, true)
}

/// A column, or a struct's member, that a file may be too old to have.
pub fn member(
    found: Option<&ArrayRef>,
    length: usize,
    stored: &FieldRef,
    shown: &FieldRef,
) -> Result<ArrayRef, ArrowError> {
    match found {
        Some(values) => conform(values, stored.data_type(), shown.data_type()),
        None => Ok(new_null_array(shown.data_type(), length)),
    }
}

fn conform(values: &ArrayRef, stored: &DataType, shown: &DataType) -> Result<ArrayRef, ArrowError> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(match (stored, shown) {
        (DataType::Struct(stored), DataType::Struct(shown))
            if let Some(values) = values.as_struct_opt() =>
        {
            let members = stored.iter().zip(shown).map(|(stored, shown)| {
                member(values.column_by_name(stored.name()), values.len(), stored, shown)
            });
            let (members, nulls) = (members.collect::<Result<_, _>>()?, values.nulls().cloned());
            Arc::new(StructArray::try_new_with_length(shown.clone(), members, nulls, values.len())?)
        }
        (DataType::List(stored), DataType::List(shown))
            if let Some(lists) = values.as_list_opt::<i32>() =>
        {
            let items = conform(lists.values(), stored.data_type(), shown.data_type())?;
            let (offsets, nulls) = (lists.offsets().clone(), lists.nulls().cloned());
            Arc::new(ListArray::try_new(shown.clone(), offsets, items, nulls)?)
        }
        (DataType::Map(stored, _), DataType::Map(entries, _))
            if let (Some(maps), DataType::Struct(stored), DataType::Struct(shown)) =
                (values.as_map_opt(), stored.data_type(), entries.data_type()) =>
        {
            // Writers name the key and the value as they like.
            let keys = conform(maps.keys(), stored[0].data_type(), shown[0].data_type())?;
            let items = conform(maps.values(), stored[1].data_type(), shown[1].data_type())?;
            let pairs = StructArray::try_new(shown.clone(), vec![keys, items], None)?;
            let (offsets, nulls) = (maps.offsets().clone(), maps.nulls().cloned());
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?)
        }
        // A time that a file has without a zone is in UTC, and a direct cast would take it for local.
        (_, DataType::Timestamp(unit, Some(_))) => {
            let in_utc = DataType::Timestamp(*unit, Some(UTC.into()));
            cast_with_options(&cast_with_options(values, &in_utc, &strict)?, shown, &strict)?
        }
        _ => cast_with_options(values, shown, &strict)?,
    })
}
