//! The archive holds nested and repeated fields as JSON text. This module gives them their Arrow
//! types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, new_empty_array};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use reprise_model::schema::Shape;
use reprise_model::value::WHOLE_DIGITS;

use crate::timestamp_type;

pub fn data_type(shape: &Shape, zone: &str) -> DataType {
    let field = |name: &str, shape: &Shape| Field::new(name, data_type(shape, zone), true);
    match shape {
        Shape::Bool => DataType::Boolean,
        Shape::Whole => DataType::Int64,
        Shape::Unsigned => DataType::Decimal128(WHOLE_DIGITS, 0),
        Shape::Float => DataType::Float64,
        Shape::Text => DataType::Utf8,
        Shape::Time => timestamp_type(zone),
        Shape::List(item) => DataType::new_list(data_type(item, zone), true),
        Shape::Map(value) => {
            let entry = vec![Field::new("key", DataType::Utf8, false), field("value", value)];
            DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
        }
        Shape::Struct(members) => {
            DataType::Struct(members.iter().map(|(name, shape)| field(name, shape)).collect())
        }
    }
}

pub fn parse(texts: &StringArray, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let builder = ReaderBuilder::new_with_field(Field::new("value", to.clone(), true));
    let mut decoder = builder.with_batch_size(texts.len() + 1).build_decoder()?;
    for text in texts {
        decoder.decode(text.unwrap_or("null").as_bytes())?;
    }
    Ok(decoder.flush()?.map_or_else(|| new_empty_array(to), |rows| rows.column(0).clone()))
}
