//! The binlog describes a table before it gives that table's rows. A reader is made from the
//! description, and decodes the rows by it.

use std::collections::HashMap;
use std::io;

use mysql_async::Value;
use mysql_async::binlog::events::{OptionalMetaExtractor, OptionalMetadataField, TableMapEvent};
use mysql_async::binlog::value::BinlogValue;
use mysql_async::consts::ColumnType;
use mysql_common::binlog::misc::time_from_packed;
use mysql_common::io::ParseBuf;
use reprise_model::{Error, Result};

use super::values::{self, BINARY, Form};
use crate::replication::Image;
use crate::replication::image::{Cell, Layout};

pub fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("an event of the binlog cannot be read: {cause}"))
}

pub struct RowReader {
    pub layout: Layout,
    forms: Vec<Form>,
    stored: Vec<Stored>,
}

/// Each enum and each set has its labels here, in the order of their columns.
#[derive(Default)]
struct Labels {
    of_enums: Vec<Vec<Vec<u8>>>,
    of_sets: Vec<Vec<Vec<u8>>>,
}

impl Labels {
    fn of(map: &TableMapEvent<'_>) -> io::Result<Self> {
        let mut labels = Self::default();
        for field in map.iter_optional_meta() {
            match field? {
                OptionalMetadataField::EnumStrValue(columns) => {
                    for column in columns.iter_values() {
                        labels.of_enums.push(
                            column?.values().iter().map(|it| it.value_raw().into()).collect(),
                        );
                    }
                }
                OptionalMetadataField::SetStrValue(columns) => {
                    for column in columns.iter_values() {
                        labels.of_sets.push(
                            column?.values().iter().map(|it| it.value_raw().into()).collect(),
                        );
                    }
                }
                _ => {}
            }
        }
        Ok(labels)
    }
}

impl RowReader {
    /// Gives none if the description is not enough. `charsets` are by the number of a collation.
    pub fn new(
        map: &TableMapEvent<'_>,
        key: &[String],
        charsets: &HashMap<u16, String>,
    ) -> io::Result<Option<Self>> {
        let extractor = OptionalMetaExtractor::new(map.iter_optional_meta())?;
        let names = extractor.iter_column_name().map(|name| Ok(name?.name().into_owned()));
        let Some(layout) = Layout::new(names.collect::<io::Result<_>>()?, key) else {
            return Ok(None);
        };
        let Labels { of_enums, of_sets } = Labels::of(map)?;
        let mut of_enums = of_enums.into_iter();
        let mut of_sets = of_sets.into_iter();
        let mut are_unsigned = extractor.iter_signedness();
        let mut collations = extractor.iter_charset();
        let mut label_collations = extractor.iter_enum_and_set_charset();
        let encoding = |collation: u16| values::encoding(charsets.get(&collation)?);
        let mut stored = Vec::new();
        let mut form = |index: usize| {
            let column_type = map.get_column_type(index).ok()??;
            let is_unsigned = column_type.is_numeric_type() && are_unsigned.next()?;
            let metadata = map.get_column_metadata(index).unwrap_or_default().to_vec();
            stored.push(Stored { column_type, metadata, is_unsigned });
            if column_type == ColumnType::MYSQL_TYPE_INT24 && !is_unsigned {
                return Some(Form::SignedMedium);
            } else if column_type.is_enum_or_set_type() {
                let encoding = encoding(label_collations.next()?.ok()?)?;
                let texts = |raw: Vec<Vec<u8>>| {
                    raw.iter().map(|it| values::decoded(encoding, it).into()).collect()
                };
                return Some(match column_type {
                    ColumnType::MYSQL_TYPE_ENUM => Form::Enum(texts(of_enums.next()?)),
                    _ => Form::Set(texts(of_sets.next()?)),
                });
            } else if !column_type.is_character_type() {
                return Form::of_type(column_type).or(Some(Form::Bytes { width: 0 }));
            }
            Some(match (collations.next()?.ok()?, column_type) {
                (BINARY, ColumnType::MYSQL_TYPE_STRING) => {
                    Form::Bytes { width: (*map.get_column_metadata(index)?.get(1)?).into() }
                }
                (BINARY, _) => Form::Bytes { width: 0 },
                (collation, _) => Form::Text(encoding(collation)?),
            })
        };
        let forms: Option<Vec<Form>> = (0..map.columns_count() as usize).map(&mut form).collect();
        let forms = forms.filter(|forms| forms.len() == layout.names.len());
        Ok(forms.map(|forms| Self { layout, forms, stored }))
    }

    /// Reads one row that has all its columns. The library's reader of rows would describe the
    /// columns anew for each.
    pub fn image<'a>(&'a self, data: &mut ParseBuf<'a>, only_key: bool) -> Result<Image> {
        let nulls: &[u8] = data.parse(self.forms.len().div_ceil(8)).map_err(malformed)?;
        let mut cells = Vec::with_capacity(self.forms.len());
        for (index, (form, stored)) in self.forms.iter().zip(&self.stored).enumerate() {
            let is_null = nulls[index / 8] >> (index % 8) & 1 == 1;
            let value = if is_null {
                BinlogValue::Value(Value::NULL)
            } else {
                stored.read(data).map_err(malformed)?
            };
            cells.push(match value {
                _ if only_key && !self.layout.key.contains(&index) => Cell::Absent,
                BinlogValue::Value(value) => form.cell(value)?,
                BinlogValue::Jsonb(value) => {
                    Cell::Text(values::document(value).map_err(malformed)?.into())
                }
                BinlogValue::JsonDiff(_) => {
                    return Err(malformed("a whole row has a part of a document"));
                }
            });
        }
        Ok(self.layout.image(&cells))
    }
}

/// This says how the binlog stores a column's values.
struct Stored {
    column_type: ColumnType,
    metadata: Vec<u8>,
    is_unsigned: bool,
}

impl Stored {
    fn read<'a>(&'a self, data: &mut ParseBuf<'a>) -> io::Result<BinlogValue<'a>> {
        if self.column_type != ColumnType::MYSQL_TYPE_TIME2 || !matches!(self.metadata[..], [1 | 2])
        {
            return data.parse((self.column_type, &self.metadata[..], self.is_unsigned, false));
        }
        // The library overflows on a negative time whose last byte counts hundredths of a second.
        let signed = i64::from(u32::from_be_bytes(data.parse(())?)) - (1 << 31);
        let whole = signed.abs() >> 8;
        let hundredths = signed.abs() & 0xff;
        Ok(BinlogValue::Value(time_from_packed(
            signed.signum() * ((whole << 24) + hundredths * 10_000),
        )))
    }
}
