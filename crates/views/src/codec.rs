//! A codec turns rows into bytes that sort as the rows do, using Arrow's row format.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, BinaryArray, make_array, new_null_array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use reprise_model::{Error, Result};

pub struct Codec {
    converter: RowConverter,
    types: Vec<DataType>,
}

/// A batch of encoded rows. No row's bytes are a prefix of another's.
pub struct Encoded(Option<BinaryArray>);

impl Encoded {
    /// Returns the size of all rows together.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |rows| rows.value_data().len())
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.value(row))
    }
}

impl Codec {
    pub fn new(types: &[DataType]) -> Result<Self> {
        Self::sorted(types, &vec![SortOptions::default(); types.len()])
    }

    pub fn of(columns: &[ArrayRef]) -> Result<Self> {
        Self::new(&columns.iter().map(|column| column.data_type().clone()).collect::<Vec<_>>())
    }

    pub fn sorted(types: &[DataType], orders: &[SortOptions]) -> Result<Self> {
        let field = |(data_type, order): (&DataType, &SortOptions)| {
            SortField::new_with_options(without_maps(data_type), *order)
        };
        let converter = RowConverter::new(types.iter().zip(orders).map(field).collect());
        Ok(Self { converter: converter.map_err(Error::invalid)?, types: types.to_vec() })
    }

    pub fn types(&self) -> &[DataType] {
        &self.types
    }

    pub fn width(&self) -> usize {
        self.types.len()
    }

    /// Encodes the first [`Self::width`] columns, and ignores any others.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        let plain = |(column, data_type): (&ArrayRef, &DataType)| {
            relabel(&cast(column, data_type)?, &without_maps(data_type))
        };
        let columns: Vec<ArrayRef> = columns
            .iter()
            .zip(&self.types)
            .map(plain)
            .collect::<Result<_, _>>()
            .map_err(Error::bug)?;
        if columns.is_empty() {
            return Ok(Encoded(None));
        }
        let rows = self.converter.convert_columns(&columns).map_err(Error::bug)?;
        Ok(Encoded(Some(rows.try_into_binary().map_err(Error::bug)?)))
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        let rows: Vec<_> = rows.map(|bytes| parser.parse(bytes)).collect();
        let columns = self.converter.convert_rows(rows).map_err(Error::bug)?;
        let typed = |(column, data_type): (&ArrayRef, &DataType)| {
            relabel(&cast(column, &without_maps(data_type))?, data_type)
        };
        columns.iter().zip(&self.types).map(typed).collect::<Result<_, _>>().map_err(Error::bug)
    }

    pub fn nulls(&self) -> Result<Vec<u8>> {
        let columns: Vec<ArrayRef> =
            self.types.iter().map(|data_type| new_null_array(data_type, 1)).collect();
        Ok(self.encode(&columns)?.get(0).to_vec())
    }
}

/// The row format has no maps, but a map is laid out as a list of its entries.
fn without_maps(data_type: &DataType) -> DataType {
    let inner = |field: &FieldRef| {
        Arc::new((**field).clone().with_data_type(without_maps(field.data_type())))
    };
    match data_type {
        DataType::Map(item, _) | DataType::List(item) => DataType::List(inner(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    }
}

fn relabel(column: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    fn relabel_data(data: &ArrayData, to: &DataType) -> Result<ArrayData, ArrowError> {
        let fields = match to {
            DataType::Map(item, _) | DataType::List(item) => std::slice::from_ref(item),
            DataType::Struct(fields) => fields,
            _ => return Ok(data.clone()),
        };
        let children = data
            .child_data()
            .iter()
            .zip(fields)
            .map(|(child, field)| relabel_data(child, field.data_type()));
        data.clone()
            .into_builder()
            .data_type(to.clone())
            .child_data(children.collect::<Result<_, _>>()?)
            .build()
    }
    if column.data_type() == to {
        Ok(column.clone())
    } else {
        relabel_data(&column.to_data(), to).map(make_array)
    }
}
