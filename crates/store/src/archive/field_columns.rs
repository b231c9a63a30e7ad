//! Builds the columns of the payload fields: each value goes to the first part that holds it exactly.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, Decimal128Array, Float64Array, Int64Array,
};
use arrow::buffer::NullBuffer;
use reprise_model::batch::{EventBatch, Row};
use reprise_model::fields::{Fields, Part, Storage};
use reprise_model::value::{Class, Number};
use reprise_model::{Error, Result};

use super::columns;
use super::header_columns::Texts;

pub struct FieldColumns {
    /// For each field, its parts and then its overflow.
    parts: Vec<Vec<PartColumn>>,
    last_row_of_field: Vec<usize>,
    cleared: Texts,
}

/// For each of a batch's names, its field and the first of that field's columns that may take it.
pub struct Targets {
    of_names: Vec<Option<(usize, usize)>>,
    /// The positions for which they hold.
    positions: Range<i64>,
}

impl Targets {
    pub fn new(fields: &Fields, batch: &EventBatch, position: i64) -> Self {
        let target = |name: u32| {
            let index = fields.resolve(batch, name, position)?;
            let field = &fields[index];
            Some((index, if field.takes(batch.shape(name)) { 0 } else { field.parts.len() }))
        };
        Self {
            of_names: (0..batch.names().len() as u32).map(target).collect(),
            positions: position..fields.next_split(position).unwrap_or(i64::MAX),
        }
    }

    pub fn hold_at(&self, position: i64) -> bool {
        self.positions.contains(&position)
    }
}

impl FieldColumns {
    pub fn new(fields: &Fields, total: usize) -> Self {
        let parts = fields.iter().map(|field| {
            field
                .parts
                .iter()
                .chain(&field.overflow)
                .map(|part| PartColumn::new(part, total))
                .collect()
        });
        Self {
            parts: parts.collect(),
            last_row_of_field: vec![usize::MAX; fields.len()],
            cleared: Texts::new(total),
        }
    }

    pub fn push(
        &mut self,
        index: usize,
        batch: &EventBatch,
        row: &Row,
        targets: &Targets,
    ) -> Result<()> {
        let mut cleared = Vec::new();
        // Backwards, as the last of a JSON object's repeated names counts.
        for cell in batch.cells(row).iter().rev() {
            let unplaced = || {
                Error::bug(format!(
                    "no column holds a value of the field {}",
                    batch.names()[cell.name as usize]
                ))
            };
            let (field, first_part) = targets.of_names[cell.name as usize].ok_or_else(unplaced)?;
            if std::mem::replace(&mut self.last_row_of_field[field], index) == index {
                continue;
            } else if cell.class == Class::Null {
                cleared.push((field + 1).to_string());
            } else if !self.parts[field][first_part..]
                .iter_mut()
                .any(|part| part.offer(index, cell.class, batch.text(cell.text)))
            {
                return Err(unplaced());
            }
        }
        if !cleared.is_empty() {
            cleared.reverse();
            self.cleared.set(index, &cleared.join(","));
        }
        Ok(())
    }

    /// The parts in the order of their ids, and the `_cleared` column.
    pub fn finish(mut self) -> (Vec<ArrayRef>, ArrayRef) {
        let mut parts: Vec<PartColumn> = self.parts.into_iter().flatten().collect();
        parts.sort_by_key(|part| part.id);
        (parts.into_iter().map(PartColumn::finish).collect(), self.cleared.finish())
    }
}

struct PartColumn {
    id: i32,
    values: Values,
    is_set: BooleanBufferBuilder,
}

enum Values {
    Bool(Vec<bool>),
    Long(Vec<i64>),
    Decimal(Vec<i128>, u8),
    Double(Vec<f64>),
    Text(Texts),
}

impl PartColumn {
    fn new(part: &Part, total: usize) -> Self {
        let values = match part.storage {
            Storage::Bool => Values::Bool(vec![false; total]),
            Storage::Long => Values::Long(vec![0; total]),
            Storage::Decimal { scale } => Values::Decimal(vec![0; total], scale),
            Storage::Double => Values::Double(vec![0.0; total]),
            Storage::Text => Values::Text(Texts::new(total)),
        };
        let mut is_set = BooleanBufferBuilder::new(total);
        is_set.append_n(total, false);
        Self { id: part.id, values, is_set }
    }

    /// Takes the value for `row` if this part holds it exactly.
    fn offer(&mut self, row: usize, class: Class, text: &str) -> bool {
        let is_number = matches!(class, Class::Whole | Class::Decimal { .. } | Class::Float);
        let number = || Number::parse(text.trim_ascii()).filter(|_| is_number);
        let taken = match &mut self.values {
            Values::Bool(column) => {
                (class == Class::Bool).then(|| column[row] = text.contains(['t', 'T']))
            }
            Values::Long(column) => text
                .parse()
                .ok()
                .filter(|_| is_number)
                .or_else(|| number()?.to_whole())
                .map(|value| column[row] = value),
            Values::Decimal(column, scale) => number()
                .and_then(|number| number.to_decimal(*scale))
                .map(|value| column[row] = value),
            Values::Double(column) => {
                number().and_then(|number| number.to_float()).map(|value| column[row] = value)
            }
            Values::Text(column) => {
                column.set(row, text);
                return true;
            }
        };
        taken.inspect(|()| self.is_set.set_bit(row, true)).is_some()
    }

    fn finish(mut self) -> ArrayRef {
        let nulls =
            Some(NullBuffer::new(self.is_set.finish())).filter(|nulls| nulls.null_count() > 0);
        match self.values {
            Values::Bool(column) => Arc::new(BooleanArray::new(column.into(), nulls)),
            Values::Long(column) => Arc::new(Int64Array::new(column.into(), nulls)),
            Values::Decimal(column, scale) => Arc::new(
                Decimal128Array::new(column.into(), nulls)
                    .with_data_type(columns::storage_type(Storage::Decimal { scale })),
            ),
            Values::Double(column) => Arc::new(Float64Array::new(column.into(), nulls)),
            Values::Text(mut column) => column.finish(),
        }
    }
}
