//! Reads the rows of the binlog by the description of their table that comes before them.

use std::collections::HashMap;
use std::io;

use mysql_async::binlog::events::{OptionalMetaExtractor, OptionalMetadataField, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::consts::ColumnType;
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
}

/// The labels of each enum and each set, in the order of their columns.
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
        let (mut of_enums, mut of_sets) = (of_enums.into_iter(), of_sets.into_iter());
        let mut are_unsigned = extractor.iter_signedness();
        let mut collations = extractor.iter_charset();
        let mut label_collations = extractor.iter_enum_and_set_charset();
        let encoding = |collation: u16| values::encoding(charsets.get(&collation)?);
        let mut form = |index: usize| {
            let column_type = map.get_column_type(index).ok()??;
            let is_unsigned = column_type.is_numeric_type() && are_unsigned.next()?;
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
        let forms: Option<Vec<Form>> = (0..layout.names.len()).map(&mut form).collect();
        Ok(forms.map(|forms| Self { layout, forms }))
    }

    /// Gives none for a row of which only a part was logged.
    pub fn image(&self, row: BinlogRow) -> Result<Option<Image>> {
        if row.len() != self.forms.len() {
            return Ok(None);
        }
        let mut cells = Vec::with_capacity(row.len());
        for (form, value) in self.forms.iter().zip(row.unwrap()) {
            cells.push(match value {
                BinlogValue::Value(value) => form.cell(value)?,
                BinlogValue::Jsonb(value) => {
                    Cell::Text(values::document(value).map_err(malformed)?.into())
                }
                BinlogValue::JsonDiff(_) => return Ok(None),
            });
        }
        Ok(Some(self.layout.image(&cells)))
    }
}
