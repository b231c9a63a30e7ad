//! Gives chosen events the values of `--set`.

use reprise_model::fields::Field;
use reprise_model::names::{self, are_alike, quote};
use reprise_model::value::Value as Cell;
use reprise_model::{Error, Result, Zone};
use reprise_query::{Assignment, ColumnType};
use reprise_store::{Edit, Editor, Snapshot, Submitted};

use super::position_of;
use crate::Value;

/// A correction may change these columns besides the fields.
const HEADERS: [&str; 5] =
    ["business_time", "entity_id", "event_type", "source_system", "trace_id"];

enum Target {
    Header(&'static str),
    Field(Box<Field>),
}

pub struct Assigner {
    entity_type: String,
    targets: Vec<Target>,
    zone: Zone,
}

impl Assigner {
    pub fn new(
        snapshot: &Snapshot,
        entity_type: &str,
        set: &[Assignment],
        zone: Zone,
    ) -> Result<Self> {
        let (entity_type, table) = snapshot.table(entity_type)?;
        let fields = &table.definition().fields;
        let mut targets = Vec::new();
        for (index, Assignment { column, .. }) in set.iter().enumerate() {
            if set[..index].iter().any(|earlier| are_alike(&earlier.column, column)) {
                return Err(Error::invalid(format!("--set names {} twice", quote(column))));
            }
            let header = HEADERS.into_iter().find(|header| are_alike(header, column));
            let field =
                fields.by_column(column).map(|index| Target::Field(fields[index].clone().into()));
            targets.push(header.map(Target::Header).or(field).ok_or_else(|| {
                let known = fields.iter().map(|field| field.column.as_str()).chain(HEADERS);
                let alternatives = names::alternatives(column, "columns", known);
                Error::not_found(format!(
                    "{} is no column that can be set. {alternatives}",
                    quote(column)
                ))
            })?);
        }
        Ok(Self { entity_type: entity_type.to_owned(), targets, zone })
    }

    /// A row has an event's position, and then the old and the new value for each target.
    pub fn correct(&self, editor: &mut Editor, rows: &[Vec<Value>]) -> Result<()> {
        let differs = |pair: &[Value]| shortest(&pair[0]) != shortest(&pair[1]);
        let changed: Vec<_> = rows.iter().filter(|row| row[1..].chunks(2).any(differs)).collect();
        editor.edited.kept += (rows.len() - changed.len()) as u64;
        let positions = changed.iter().map(|row| position_of(row)).collect();
        let mut stored = editor.base().submitted(&self.entity_type, positions)?;
        let mut edits = Vec::new();
        for row in changed {
            let position = position_of(row);
            let mut event =
                stored.remove(&position).ok_or_else(|| Error::bug("an event is gone"))?;
            let mut words = Vec::new();
            for (target, pair) in
                self.targets.iter().zip(row[1..].chunks(2)).filter(|it| differs(it.1))
            {
                let name = target.name();
                let new = shortest(&pair[1]);
                let at_event = format!("{name} of the event {}", quote(&event.event.event_id));
                self.assign(&mut event, target, &new).map_err(|error| error.at(at_event))?;
                words.push(format!("{name} {} -> {}", shown(&pair[0]), shown(&new)));
            }
            edits.push(Edit::Correct(position, event.into(), words.join(", ")));
        }
        editor.edit(&self.entity_type, edits)
    }

    fn assign(&self, submitted: &mut Submitted, target: &Target, value: &Value) -> Result<()> {
        let event = &mut submitted.event;
        let text = value.to_string();
        match target {
            Target::Header(name @ ("business_time" | "entity_id")) if text.is_empty() => {
                return Err(Error::invalid(format!("every event needs its {name}")));
            }
            Target::Header("business_time") => event.business_time = self.zone.read(&text)?,
            Target::Header("entity_id") => event.entity_id = text,
            Target::Header("event_type") => event.event_type = text,
            Target::Header("source_system") => event.source_system = text,
            Target::Header(_) => event.trace_id = text,
            Target::Field(field) => {
                let cell = match value {
                    Value::Null => Cell::Null,
                    Value::Text(_) | Value::Time(_) if !submitted.is_row => Cell::Text(&text),
                    _ => Cell::of_cell(&text),
                };
                if !field.can_hold(cell.class()) {
                    return Err(Error::invalid(format!(
                        "{} does not fit this field, which holds {}. Round or cast it",
                        quote(&text),
                        field.noun()
                    )));
                }
                submitted.set(&field.name, &value.to_json())?;
            }
        }
        Ok(())
    }
}

impl Target {
    fn name(&self) -> &str {
        match self {
            Self::Header(name) => name,
            Self::Field(field) => &field.column,
        }
    }
}

/// Trims a number's zeros after the point. A division gives many, and they would widen the field.
fn shortest(value: &Value) -> Value {
    match value {
        Value::Decimal(digits) if digits.contains('.') => {
            Value::Decimal(digits.trim_end_matches('0').trim_end_matches('.').to_owned())
        }
        Value::Integer(number) => Value::Decimal(number.to_string()),
        other => other.clone(),
    }
}

fn shown(value: &Value) -> String {
    if *value == Value::Null { "NULL".to_owned() } else { value.to_string() }
}

/// Warns of each assignment that divides and gives a whole number. `types` are those of the chosen rows.
pub fn whole_divisions(set: &[Assignment], types: &[ColumnType]) -> Vec<String> {
    let new_types = types.iter().skip(2).step_by(2);
    let whole = set
        .iter()
        .zip(new_types)
        .filter(|(it, kind)| **kind == ColumnType::Integer && it.expression.contains('/'));
    let note = |(Assignment { expression, .. }, _): (&Assignment, _)| {
        format!(
            "{expression} divides whole numbers, which drops the remainder. A divisor such as 100.0 keeps it"
        )
    };
    whole.map(note).collect()
}
