//! Schema evolution widens an entity type's fields until they hold the values of a new batch.
//!
//! A new field gets its type from all its values in the batch. A known field only widens, as from
//! whole numbers to decimals, and a value that no widening holds goes to its overflow column. So
//! every value that is already stored keeps its column and its meaning.

use std::collections::HashMap;

use super::{Field, Fields, Kind, RESERVED_COLUMNS, Storage};
use crate::batch::{Cell, EventBatch, Row};
use crate::schema::Shape;
use crate::value::{Class, Classes, Number};
use crate::{Error, Result, limits, names};

impl Fields {
    /// Returns fields that also hold the values of `rows`, or none if these do already. The rows
    /// are to be stored from `position` on.
    pub fn grown<'a>(
        &self,
        batch: &'a EventBatch,
        rows: impl Iterator<Item = Row<'a>> + Clone,
        position: i64,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        if self.hold_all(batch, position) {
            return Ok(None);
        }
        let mut evolution = Evolution {
            batch,
            position,
            fields: std::borrow::Cow::Borrowed(self),
            is_twin: twins(batch, rows.clone()),
            resolved: vec![None; batch.names().len()],
            is_misfit: vec![false; batch.names().len()],
            warnings,
        };
        for name in 0..batch.declared_names() as u32 {
            evolution.field_for(name)?;
        }
        let cells = || rows.clone().flat_map(|row| row.cells().iter().map(move |cell| (row, cell)));
        let mut last_type = 0..0;
        let mut by_name = None;
        for (row, cell) in cells() {
            // A message's fields become columns together, also those that it leaves out.
            if !last_type.contains(&cell.name)
                && let Some(names) = batch.names_of_message(cell.name)
            {
                last_type = names.clone();
                for name in names {
                    evolution.field_for(name)?;
                }
            }
            let index = evolution.field_for(cell.name)?;
            if evolution.fields[index].kind == Kind::Unknown && cell.class != Class::Null {
                let by_name = by_name.get_or_insert_with(|| {
                    let mut by_name = vec![Vec::new(); batch.names().len()];
                    for (row, cell) in cells() {
                        by_name[cell.name as usize].push((row, cell));
                    }
                    by_name
                });
                evolution.choose_kind(index, by_name[cell.name as usize].iter().copied());
            }
            evolution.admit(index, row, cell);
        }
        Ok(match evolution.fields {
            std::borrow::Cow::Borrowed(_) => None,
            std::borrow::Cow::Owned(fields) => Some(fields),
        })
    }

    /// Says whether it is plain, without a look at any cell, that a batch changes nothing.
    fn hold_all(&self, batch: &EventBatch, position: i64) -> bool {
        let holds = |(name, classes): (u32, &Classes)| {
            let found = match batch.has_columns() {
                true => self.resolve(batch, name, position),
                false => self.resolve_exactly(batch, name, position),
            };
            let Some(field) = found.map(|index| &self[index]) else {
                return name as usize >= batch.declared_names() && classes.iter().next().is_none();
            };
            field.shape.is_none()
                && field.kind != Kind::Float
                && classes.iter().all(|class| field.kind.widened(class) == Some(field.kind))
        };
        batch.classes().is_some_and(|classes| (0..).zip(classes).all(holds))
    }
}

/// Says for each of a batch's names whether one row has it in two letter cases.
fn twins<'a>(batch: &EventBatch, rows: impl Iterator<Item = Row<'a>>) -> Vec<bool> {
    let mut groups = HashMap::new();
    let names = (0..).zip(batch.names());
    let group_of: Vec<usize> =
        names.map(|(name, text)| *groups.entry(text.to_lowercase()).or_insert(name)).collect();
    let mut is_twin = vec![false; group_of.len()];
    if groups.len() == group_of.len() {
        return is_twin;
    }
    let mut last_seen = vec![None; group_of.len()];
    for (number, row) in rows.enumerate() {
        for name in row.cells().iter().map(|cell| cell.name as usize) {
            let before = last_seen[group_of[name]].replace((number, name));
            if let Some((_, other)) = before.filter(|(row, other)| *row == number && *other != name)
            {
                is_twin[name] = true;
                is_twin[other] = true;
            }
        }
    }
    is_twin
}

struct Evolution<'a> {
    batch: &'a EventBatch,
    position: i64,
    /// This says for each of the batch's names whether it needs a field of exactly that name.
    is_twin: Vec<bool>,
    fields: std::borrow::Cow<'a, Fields>,
    resolved: Vec<Option<usize>>,
    /// This says for each of the batch's names whether its field has another shape.
    is_misfit: Vec<bool>,
    warnings: &'a mut Vec<String>,
}

impl Evolution<'_> {
    #[inline]
    fn field_for(&mut self, name: u32) -> Result<usize> {
        self.resolved[name as usize].map_or_else(|| self.resolve(name), Ok)
    }

    #[cold]
    fn resolve(&mut self, name: u32) -> Result<usize> {
        let found = match self.is_twin[name as usize] {
            true => self.fields.resolve_exactly(self.batch, name, self.position),
            false => self.fields.resolve(self.batch, name, self.position),
        };
        let index = match found {
            Some(index) => index,
            None => self.add_field(&self.batch.names()[name as usize])?,
        };
        self.resolved[name as usize] = Some(index);
        if let Some(shape) = self.batch.shape(name) {
            self.declare(index, shape);
        }
        self.is_misfit[name as usize] = !self.fields[index].takes(self.batch.shape(name));
        Ok(index)
    }

    /// A schema types a new field before its values can, and adds members to a struct.
    fn declare(&mut self, index: usize, shape: &Shape) {
        let field = &self.fields[index];
        if field.kind == Kind::Unknown {
            let kind = match shape {
                Shape::Bool => Kind::Bool,
                Shape::Whole => Kind::Whole,
                Shape::Unsigned => Kind::Decimal { scale: 0 },
                Shape::Float => Kind::Float,
                _ => Kind::Text,
            };
            self.fields.to_mut().set_kind(index, kind);
            self.fields.to_mut().0[index].shape =
                shape.is_typed_on_reading().then(|| shape.clone());
        } else if let Some(known) = &field.shape
            && let Some(joined) = known.join(shape).filter(|joined| joined != known)
        {
            self.fields.to_mut().0[index].shape = Some(joined);
        }
    }

    fn add_field(&mut self, name: &str) -> Result<usize> {
        if self.fields.len() == limits::FIELDS {
            return Err(Error::invalid(format!(
                "the field {} is one more than the {} that an entity type may have",
                names::quote(name),
                limits::FIELDS
            )));
        }
        let is_reserved =
            name.is_empty() || RESERVED_COLUMNS.contains(&name.to_lowercase().as_str());
        let wanted = if is_reserved { format!("payload_{name}") } else { name.to_owned() };
        let column = self.fields.unused_column(&wanted);
        let has_twin = self.fields.iter().any(|field| names::are_alike(&field.name, name));
        let field = Field {
            since: has_twin.then_some(self.position),
            name: name.to_owned(),
            column,
            kind: Kind::Unknown,
            parts: Vec::new(),
            overflow: None,
            shape: None,
        };
        self.fields.to_mut().0.push(field);
        Ok(self.fields.len() - 1)
    }

    /// Gives a field its first type, from all its values in the batch.
    fn choose_kind<'a>(&mut self, index: usize, cells: impl Iterator<Item = (Row<'a>, &'a Cell)>) {
        let mut kind = Kind::Unknown;
        let mut numbers = 0;
        let mut texts = 0;
        let mut first_text = None;
        for (row, cell) in cells {
            kind = match kind.widened(cell.class) {
                Some(wider) => wider,
                None if kind.is_number() && cell.class == Class::Float => Kind::Float,
                // In a file without types, one code among numbers shows that they are all codes.
                None if self.batch.has_columns() => Kind::Text,
                None => kind,
            };
            if cell.class == Class::Text {
                texts += 1;
                first_text.get_or_insert((row.line(), self.batch.text(cell.text)));
            } else {
                numbers += usize::from(cell.class != Class::Bool);
            }
        }
        if let Some((line, text)) = first_text.filter(|_| self.batch.has_columns()) {
            let advice = if numbers > 0 && is_word_for_nothing(text) {
                Some(format!(". If that means no value, import with --null {}", names::quote(text)))
            } else {
                (numbers > texts || is_formatted_number(text)).then(String::new)
            };
            if let Some(advice) = advice {
                let column = names::quote(&self.fields[index].column);
                self.warnings.push(format!(
                    "the field {column} is text, not numbers, as line {line} has {}{advice}",
                    names::quote(text)
                ));
            }
        }
        self.fields.to_mut().set_kind(index, kind);
    }

    fn admit(&mut self, index: usize, row: Row<'_>, cell: &Cell) {
        let field = &self.fields[index];
        let is_exact = |kind: &Kind| {
            *kind != Kind::Float
                || cell.class == Class::Null
                || Number::parse(self.batch.text(cell.text).trim_ascii())
                    .is_some_and(|number| number.to_float().is_some())
        };
        let is_misfit = self.is_misfit[cell.name as usize] && cell.class != Class::Null;
        match field.kind.widened(cell.class).filter(|kind| !is_misfit && is_exact(kind)) {
            Some(kind) if kind == field.kind => {}
            Some(kind) => self.fields.to_mut().set_kind(index, kind),
            None => self.overflow(index, row, cell),
        }
    }

    fn overflow(&mut self, index: usize, row: Row<'_>, cell: &Cell) {
        if self.fields[index].overflow.is_none() {
            let column = self.fields.new_text_column(index);
            self.fields.to_mut().0[index].overflow =
                Some(self.fields.new_part(column, Storage::Text));
        }
        let field = &self.fields[index];
        let subject = format!("the field {} holds {}", names::quote(&field.column), field.noun());
        if let Some(part) = &field.overflow
            && !self.warnings.iter().any(|given| given.starts_with(&subject))
        {
            self.warnings.push(format!(
                "{subject}, so values that do not fit are in {}. The first is {}, of event {}",
                names::quote(&part.column),
                names::quote(self.batch.text(cell.text)),
                names::quote(row.event_id()),
            ));
        }
    }
}

fn is_word_for_nothing(text: &str) -> bool {
    ["na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n", ""]
        .contains(&text.trim().to_lowercase().as_str())
}

/// Recognizes texts such as `12,50`, `1,200.00`, `$5` and `(3.10)`.
fn is_formatted_number(text: &str) -> bool {
    const MARKS: &str = ",'$€£¥%()−\u{a0}\u{202f}";
    text.contains(|character: char| character.is_ascii_digit())
        && text.contains(|character| MARKS.contains(character))
        && text.chars().all(|character| {
            character.is_ascii_digit() || MARKS.contains(character) || ".-+ ".contains(character)
        })
}
