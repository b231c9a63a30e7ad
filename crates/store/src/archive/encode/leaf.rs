//! A leaf is an Arrow column as Parquet sees it: the values that are not null, and *levels* for the
//! rest.
//!
//! A plain column has one definition level for each row, which is 1 where the row has a value. A
//! map is two leaves, its keys and its values, with a level for each entry or empty row. There the
//! definition level counts how many of map, entry and value exist, and a repetition level of 0
//! starts a row.

use arrow::array::{Array, ArrayRef, AsArray, MapArray};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::compute::{cast, filter, is_not_null};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int32Type, Int64Type};
use parquet::basic::Type;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

pub struct Leaf {
    pub rows: usize,
    pub definitions: Definitions,
    /// Only a map has repetition levels.
    pub repetitions: Vec<u8>,
    pub values: Values,
}

pub enum Definitions {
    /// Every row has this level.
    Same(u8),
    Each(Vec<u8>),
}

/// The values in Parquet's plain form, one after the other. A boolean takes a byte here.
pub struct Values {
    bytes: Buffer,
    ends: Ends,
    pub count: usize,
}

enum Ends {
    Every(usize),
    At(ScalarBuffer<i32>),
}

impl Values {
    pub fn fixed(bytes: impl Into<Buffer>, width: usize) -> Self {
        let bytes: Buffer = bytes.into();
        Self { count: bytes.len() / width, bytes, ends: Ends::Every(width) }
    }

    /// Returns the bytes of the values from `first` to before `end`.
    #[inline]
    pub fn between(&self, first: usize, end: usize) -> &[u8] {
        match &self.ends {
            Ends::Every(width) => &self.bytes[first * width..end * width],
            Ends::At(offsets) => &self.bytes[offsets[first] as usize..offsets[end] as usize],
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        self.between(index, index + 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count).map(|index| self.get(index))
    }

    /// There must be at least one value.
    pub fn are_all_the_same(&self) -> bool {
        let is_as_long = match &self.ends {
            Ends::Every(_) => true,
            Ends::At(at) => at.windows(2).all(|pair| pair[1] - pair[0] == at[1] - at[0]),
        };
        is_as_long && self.between(0, self.count - 1) == self.between(1, self.count)
    }

    /// The values must be Parquet's integers, of 32 or 64 bits.
    pub fn as_longs(&self) -> ScalarBuffer<i64> {
        match self.ends {
            Ends::Every(4) => {
                self.bytes.typed_data::<i32>().iter().map(|it| i64::from(*it)).collect()
            }
            _ => self.bytes.clone().into(),
        }
    }
}

/// Builds one leaf of a field's column. Without a column, all rows are null.
pub fn of(
    leaf: &ColumnDescriptor,
    field: &Field,
    column: Option<&ArrayRef>,
    rows: usize,
) -> Result<Leaf> {
    let plain = |definitions, values| Leaf { rows, definitions, repetitions: Vec::new(), values };
    let nulls = column.map_or(rows, Array::null_count);
    if nulls > 0 && !field.is_nullable() {
        return Err(ParquetError::General(format!("the column {} has nulls", field.name())));
    }
    let Some(column) = column.filter(|_| nulls < rows) else {
        return Ok(plain(Definitions::Same(0), Values::fixed(Vec::<u8>::new(), 8)));
    };
    if let Some(map) = column.as_map_opt() {
        return of_map(leaf, map);
    } else if column.data_type() != field.data_type() {
        return Err(ParquetError::General(format!("the column {} has another type", field.name())));
    }
    let definitions = match column.nulls().filter(|_| nulls > 0) {
        Some(nulls) => Definitions::Each(nulls.iter().map(u8::from).collect()),
        None => Definitions::Same(leaf.max_def_level() as u8),
    };
    Ok(plain(definitions, values(leaf, column)?))
}

/// The map's rows that are null have no entries.
fn of_map(leaf: &ColumnDescriptor, map: &MapArray) -> Result<Leaf> {
    let inner = if leaf.name() == "key" { map.keys() } else { map.values() };
    let offsets = map.value_offsets();
    let inner = inner.slice(offsets[0] as usize, (offsets[map.len()] - offsets[0]) as usize);
    let most = leaf.max_def_level() as u8;
    let mut entries = (0..inner.len()).map(|entry| most - u8::from(inner.is_null(entry)));
    let mut definitions = Vec::new();
    let mut repetitions = Vec::new();
    for (row, count) in map.offsets().lengths().enumerate() {
        match count {
            0 => definitions.push(u8::from(map.is_valid(row))),
            _ => definitions.extend(entries.by_ref().take(count)),
        }
        repetitions.push(0);
        repetitions.resize(definitions.len(), 1);
    }
    let definitions = Definitions::Each(definitions);
    Ok(Leaf { rows: map.len(), definitions, repetitions, values: values(leaf, &inner)? })
}

fn values(leaf: &ColumnDescriptor, column: &ArrayRef) -> Result<Values> {
    let column = match column.null_count() {
        0 => column.clone(),
        _ => filter(column, &is_not_null(column)?)?,
    };
    let decimals = || column.as_primitive::<Decimal128Type>();
    Ok(match (column.data_type(), leaf.physical_type()) {
        (DataType::Boolean, _) => {
            Values::fixed(column.as_boolean().values().iter().map(u8::from).collect::<Vec<u8>>(), 1)
        }
        (DataType::Utf8 | DataType::Binary, _) => {
            let (offsets, bytes, _) =
                cast(&column, &DataType::Binary)?.as_binary().clone().into_parts();
            Values { bytes, ends: Ends::At(offsets.into_inner()), count: column.len() }
        }
        (DataType::Decimal128(..), Type::INT32) => {
            Values::fixed(decimals().unary::<_, Int32Type>(|it| it as i32).into_parts().1, 4)
        }
        (DataType::Decimal128(..), Type::INT64) => {
            Values::fixed(decimals().unary::<_, Int64Type>(|it| it as i64).into_parts().1, 8)
        }
        (DataType::Decimal128(..), _) => {
            let width = leaf.type_length() as usize;
            let mut bytes = Vec::with_capacity(column.len() * width + 16);
            for digits in decimals().values() {
                let end = bytes.len() + width;
                bytes.extend_from_slice(&(digits << (128 - 8 * width)).to_be_bytes());
                bytes.truncate(end);
            }
            Values::fixed(bytes, width)
        }
        (other, _) => {
            let width = other.primitive_width().filter(|width| matches!(width, 4 | 8));
            let width = width.ok_or_else(|| ParquetError::NYI(format!("columns of {other}")))?;
            let data = column.to_data();
            Values::fixed(
                data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width),
                width,
            )
        }
    })
}
