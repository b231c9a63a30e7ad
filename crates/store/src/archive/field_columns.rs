//! Builds the columns of the payload fields: each value goes to the first part that holds it exactly.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, Decimal128Array, Float64Array, Int64Array,
    StringBuilder,
};
use arrow::buffer::NullBuffer;
use reprise_model::batch::{Cell, EventBatch, Row};
use reprise_model::fields::{Fields, Part, Storage};
use reprise_model::redaction::{ERASED_TAG, Redaction};
use reprise_model::value::{Class, Number, power_of_ten};
use reprise_model::{Error, Result};

use super::columns;
use super::slice::Slice;

pub struct FieldColumns<'a> {
    fields: &'a Fields,
    total: usize,
    /// The rows so far.
    rows: usize,
    /// For each field, its parts and then its overflow.
    parts: Vec<Vec<PartColumn<'a>>>,
    last_row_of_field: Vec<usize>,
    cleared: Texts,
}

/// For each of a batch's names, its field and the first of that field's columns that may take it.
pub struct Targets {
    of_names: Vec<Option<(usize, usize)>>,
    /// The positions of the events for which these targets hold.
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
}

impl<'a> FieldColumns<'a> {
    pub fn new(fields: &'a Fields, total: usize) -> Self {
        let parts = fields.iter().map(|field| {
            let parts = field.parts.iter().chain(&field.overflow);
            parts.map(|part| PartColumn { part, filled: None }).collect()
        });
        Self {
            fields,
            total,
            rows: 0,
            parts: parts.collect(),
            last_row_of_field: vec![usize::MAX; fields.len()],
            cleared: Texts::new(total),
        }
    }

    pub fn push_slice(&mut self, Slice { events, rows }: &Slice) -> Result<()> {
        let mut targets = Targets { of_names: Vec::new(), positions: 0..0 };
        for row in rows.iter().map(|row| *row as usize) {
            if !targets.positions.contains(&events.positions[row]) {
                targets = Targets::new(self.fields, &events.batch, events.positions[row]);
            }
            self.push(self.rows, events.batch.row(row), &targets)?;
        }
        Ok(())
    }

    /// Rows come in the order of their indexes, and those that are left out are null.
    #[inline]
    pub fn push(&mut self, index: usize, row: Row<'_>, targets: &Targets) -> Result<()> {
        let batch = row.batch();
        let total = self.total;
        let mut cleared = Vec::new();
        // The loop goes backwards, as the last of a JSON object's repeated names counts.
        for cell in row.cells().iter().rev() {
            let unplaced = || {
                let name = &batch.names()[cell.name as usize];
                Error::bug(format!("no column holds a value of the field {name}"))
            };
            let (field, first_part) = targets.of_names[cell.name as usize].ok_or_else(unplaced)?;
            if std::mem::replace(&mut self.last_row_of_field[field], index) == index {
                continue;
            }
            let mut parts = self.parts[field][first_part..].iter_mut();
            if cell.class == Class::Null {
                cleared.push((field + 1).to_string());
            } else if !parts.any(|part| part.offer(index, total, cell, batch)) {
                return Err(unplaced());
            }
        }
        // A file's row has no cell for an erased field, so in a copy of it only the tag shows that
        // the field is cleared.
        if let Some(erased) = row.tag(ERASED_TAG).map(Redaction::of_tag) {
            for (number, field) in self.fields.iter().enumerate() {
                if erased.covers(&field.name) && self.last_row_of_field[number] != index {
                    cleared.push((number + 1).to_string());
                }
            }
        }
        if !cleared.is_empty() {
            cleared.reverse();
            self.cleared.set(index, &cleared.join(","));
        }
        self.rows = index + 1;
        Ok(())
    }

    /// Returns the parts that have a value, with their names, and the `_cleared` column if that has
    /// one.
    pub fn finish(self) -> (Vec<(&'a str, ArrayRef)>, Option<ArrayRef>) {
        let parts = self.parts.into_iter().flatten();
        let parts = parts.filter_map(|it| Some((it.part.column.as_str(), it.filled?.finish())));
        (parts.collect(), (self.cleared.rows > 0).then(|| self.cleared.finish()))
    }
}

/// A column of texts whose rows are given by number. Those that get no value are null.
struct Texts {
    builder: StringBuilder,
    rows: usize,
    total: usize,
}

impl Texts {
    fn new(total: usize) -> Self {
        Self { builder: StringBuilder::with_capacity(0, 0), rows: 0, total }
    }

    #[inline]
    fn set(&mut self, row: usize, text: &str) {
        if self.rows == 0 {
            // The first value hints at the size of the others, which saves copies as the column grows.
            let bytes = if row == 0 { self.total * text.len().min(64) } else { 0 };
            self.builder = StringBuilder::with_capacity(self.total, bytes);
        }
        if row > self.rows {
            self.builder.append_nulls(row - self.rows);
        }
        self.builder.append_value(text);
        self.rows = row + 1;
    }

    fn finish(mut self) -> ArrayRef {
        if self.total > self.rows {
            self.builder.append_nulls(self.total - self.rows);
        }
        Arc::new(self.builder.finish())
    }
}

struct PartColumn<'a> {
    part: &'a Part,
    /// A part takes memory only once it is offered a value.
    filled: Option<Filled>,
}

struct Filled {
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

/// Returns the cell's number times ten to `scale`, if that is whole.
#[inline]
fn scaled(cell: &Cell, batch: &EventBatch, scale: u8) -> Option<i128> {
    let own_scale = match cell.class {
        Class::Whole => 0,
        Class::Decimal { scale } => scale,
        _ => return number(cell, batch)?.to_decimal(scale),
    };
    match cell.unscaled() {
        Some(unscaled) if own_scale <= scale => {
            Some(i128::from(unscaled) * power_of_ten((scale - own_scale).into())?)
        }
        Some(unscaled) => {
            let divisor = power_of_ten((own_scale - scale).into())? as i64;
            (unscaled % divisor == 0).then(|| (unscaled / divisor).into())
        }
        None => number(cell, batch)?.to_decimal(scale),
    }
}

fn number(cell: &Cell, batch: &EventBatch) -> Option<Number> {
    let is_number = matches!(cell.class, Class::Whole | Class::Decimal { .. } | Class::Float);
    Number::parse(batch.text(cell.text).trim_ascii()).filter(|_| is_number)
}

impl PartColumn<'_> {
    /// Takes the value for `row` if this part holds it exactly.
    #[inline]
    fn offer(&mut self, row: usize, total: usize, cell: &Cell, batch: &EventBatch) -> bool {
        let filled = self.filled.get_or_insert_with(|| Filled::new(self.part.storage, total));
        match &mut filled.values {
            Values::Text(column) => {
                column.set(row, batch.text(cell.text));
                return true;
            }
            Values::Bool(_) if cell.class != Class::Bool => return false,
            Values::Bool(column) => column[row] = batch.text(cell.text).contains(['t', 'T']),
            Values::Long(column) => {
                let whole = scaled(cell, batch, 0).and_then(|it| i64::try_from(it).ok());
                let Some(whole) = whole else { return false };
                column[row] = whole;
            }
            Values::Decimal(column, scale) => {
                let Some(digits) = scaled(cell, batch, *scale) else { return false };
                column[row] = digits;
            }
            Values::Double(column) => {
                let Some(float) = number(cell, batch).and_then(|it| it.to_float()) else {
                    return false;
                };
                column[row] = float;
            }
        }
        filled.is_set.set_bit(row, true);
        true
    }
}

impl Filled {
    #[cold]
    fn new(storage: Storage, total: usize) -> Self {
        let values = match storage {
            Storage::Bool => Values::Bool(vec![false; total]),
            Storage::Long => Values::Long(vec![0; total]),
            Storage::Decimal { scale } => Values::Decimal(vec![0; total], scale),
            Storage::Double => Values::Double(vec![0.0; total]),
            Storage::Text => Values::Text(Texts::new(total)),
        };
        let mut is_set = BooleanBufferBuilder::new(total);
        is_set.append_n(total, false);
        Self { values, is_set }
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
            Values::Text(column) => column.finish(),
        }
    }
}
