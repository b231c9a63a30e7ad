//! Erases the values of fields, and keeps their events.
//!
//! Such an event afterwards *clears* the field, as an explicit `null` does. If it merely said
//! nothing, an older value would seem to have lasted. It also gets a tag that names what it has
//! lost, so that readers can tell, and so that its content differs from that of any other event.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, MapBuilder, RecordBatch, StringArray, StringBuilder,
};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use reprise_model::fields::Fields;
use reprise_model::names::{are_alike, quote};
use reprise_model::redaction::{ERASED_TAG, Redaction};
use reprise_model::schema::Schemas;
use reprise_model::{BusinessTime, Error, Position, RecordTime, Result, wire};
use roaring::RoaringTreemap;

use super::loss::Loss;
use super::target::ErasedField;
use crate::archive::{columns, redact};
use crate::{Column, Filter, Header, Scan, Snapshot};

impl Snapshot {
    /// Works out what a line loses of some fields, in one entity or in all. It may be nothing.
    pub(super) fn loss_of_values(
        &self,
        entity_type: &str,
        entity_id: Option<&str>,
        fields: &[ErasedField],
    ) -> Result<Loss> {
        let mut own = Filter { after: self.catalog().inherited_through(), ..Filter::default() };
        if let Some(entity_id) = entity_id {
            own.positions = Some(self.revisions_of_entity(entity_type, entity_id)?);
            self.require_known_messages(entity_type, own.clone())?;
        }
        let mut loss = Loss::of_type(entity_type);
        for field in fields {
            self.add_values(&mut loss, field, own.clone())?;
        }
        Ok(loss)
    }

    /// An earlier revision counts even if it named another entity, as it holds the same values.
    fn revisions_of_entity(&self, entity_type: &str, entity_id: &str) -> Result<Arc<[i64]>> {
        let filter = Filter { entity_ids: Some(vec![entity_id.to_owned()]), ..Filter::default() };
        let mut events = self.loss_of_events(entity_type, filter)?;
        events.take_earlier_revisions(&self.corrections_after(entity_type, Position(0))?);
        Ok(events.positions.iter().map(|position| position as i64).collect())
    }

    /// A payload that cannot be decoded may hold the field, and the erasure would leave it there.
    fn require_known_messages(&self, entity_type: &str, filter: Filter) -> Result<()> {
        let headers = [Header::PayloadType, Header::PayloadBytes];
        let schemas = &self.catalog().schemas;
        self.scan(&Scan::of_headers(entity_type, self.present(), &headers, filter), |rows| {
            let types = rows.column(0).as_string::<i32>().iter();
            let payloads = types.zip(rows.column(1).as_binary::<i32>());
            let mut payloads = payloads.filter_map(|(type_url, bytes)| type_url.zip(bytes));
            match payloads.find(|(type_url, bytes)| !schemas.knows_fields(type_url, bytes)) {
                Some((unknown, _)) => Err(Error::invalid(format!(
                    "the entity has a payload of the type {}, whose fields are not all known. Register its newest schema with `reprise schema add`, or erase the whole entity",
                    quote(wire::message_name(unknown))
                ))),
                None => Ok(()),
            }
        })
    }

    fn add_values(&self, loss: &mut Loss, field: &ErasedField, mut filter: Filter) -> Result<()> {
        const HEADERS: [Header; 3] = [Header::Position, Header::BusinessTime, Header::RecordTime];
        let definition = self.table(&loss.entity_type)?.1.definition();
        let Some(number) = definition.fields.by_column(&field.column) else { return Ok(()) };
        let name = &definition.fields[number].name;
        let is_of_field = |column: &Column| {
            column.field_number().is_some_and(|it| are_alike(&definition.fields[it].name, name))
        };
        let before = field.before.map_or(i64::MAX, RecordTime::micros);
        filter.happened_by = field.before.map(|_| BusinessTime::from_parts(before, 0));
        let mut scan = Scan::of_headers(&loss.entity_type, self.present(), &HEADERS, filter);
        scan.columns.extend(Column::of_fields(&definition).filter(is_of_field));
        self.scan(&scan, |rows| {
            let (headers, values) = rows.columns().split_at(HEADERS.len());
            let time = |column: usize, row: usize| {
                headers[column].as_primitive::<TimestampMicrosecondType>().value(row)
            };
            let has_value = |row: &usize| values.iter().any(|column| column.is_valid(*row));
            for row in (0..rows.num_rows()).filter(has_value).filter(|row| time(2, *row) < before) {
                let position = headers[0].as_primitive::<Int64Type>().value(row);
                loss.values.entry(name.to_lowercase()).or_default().insert(position as u64);
                loss.cover(time(1, row));
            }
            Ok(())
        })
    }

    /// Returns the events of this line that may have lost a field at or after a time. An event that
    /// lost one earlier is among them only if it lies between those of a later erasure.
    pub fn redacted_since(&self, time: RecordTime) -> Result<RoaringTreemap> {
        let mut positions = self.own_redacted_since(time)?;
        if let Some((parent, fork)) = self.inherited() {
            let mut inherited = parent.own_redacted_since(time)?;
            inherited.remove_range(fork.position.0 as u64 + 1..);
            positions |= inherited;
        }
        Ok(positions)
    }

    fn own_redacted_since(&self, time: RecordTime) -> Result<RoaringTreemap> {
        let mut positions = RoaringTreemap::new();
        for (entity_type, table) in self.catalog().tables.iter() {
            for (version, (first, last)) in table.redacted_spans.iter().rev() {
                if self.version(*version)?.record_time < time {
                    break;
                }
                let after = Position(*first as i64 - 1);
                let through = Some(Position(*last as i64));
                let filter = Filter { after, through, ..Filter::default() };
                let headers = [Header::Position, Header::Tags];
                self.scan(
                    &Scan::of_headers(entity_type, self.present(), &headers, filter),
                    |rows| {
                        for (row, position) in
                            rows.column(0).as_primitive::<Int64Type>().values().iter().enumerate()
                        {
                            if tags_of(rows.column(1), row).contains_key(ERASED_TAG) {
                                positions.insert(*position as u64);
                            }
                        }
                        Ok(())
                    },
                )?;
            }
        }
        Ok(positions)
    }
}

/// Gives the rows of a file without the values that they lose. For each row that changes, it adds
/// all the fields that the row has lost by now to `redactions`.
pub(super) fn without_values(
    mut rows: RecordBatch,
    loss: &Loss,
    fields: &Fields,
    schemas: &Schemas,
    redactions: &mut BTreeSet<Redaction>,
) -> Result<RecordBatch> {
    let lost_at = |position: &i64| -> Redaction {
        let lost = loss.values.iter().filter(|(_, positions)| positions.contains(*position as u64));
        lost.map(|(name, _)| name).collect()
    };
    let positions = rows[Header::Position.name()].as_primitive::<Int64Type>().values();
    let lost: Vec<Redaction> = positions.iter().map(lost_at).collect();
    if lost.iter().all(Redaction::is_empty) {
        return Ok(rows);
    }
    rows = redact::edit_json(rows, |row, payload| match lost[row].is_empty() {
        true => Ok(payload.to_owned()),
        false => lost[row].clear_members(payload),
    })?;
    rows = redact::edit_messages(rows, |row, type_url, bytes| match lost[row].is_empty() {
        true => Ok(Some(bytes.to_vec())),
        false => lost[row].clear_message(schemas, type_url, bytes).map(Some),
    })?;
    let is_erased = |name: &str| loss.values.contains_key(&name.to_lowercase());
    for (number, field) in fields.iter().enumerate().filter(|(_, it)| is_erased(&it.name)) {
        let mask: BooleanArray = lost.iter().map(|lost| Some(lost.covers(&field.name))).collect();
        rows = redact::clear_parts(rows, field, &mask)?;
        rows = redact::edit_column(rows, Header::Cleared.name(), |lists| {
            Ok(with_cleared(lists, number, &mask))
        })?;
    }
    redact::edit_column(rows, Header::Tags.name(), |tags| with_tags(tags, &lost, redactions))
}

/// Adds a field to the lists of cleared fields of the rows that `mask` marks.
fn with_cleared(lists: &ArrayRef, field: usize, mask: &BooleanArray) -> ArrayRef {
    let extended = |(list, is_marked): (Option<&str>, bool)| {
        if !is_marked {
            return list.map(str::to_owned);
        }
        let before = list.into_iter().flat_map(columns::cleared_fields);
        let fields: BTreeSet<usize> = before.chain([field]).collect();
        let numbers: Vec<String> = fields.iter().map(|field| (field + 1).to_string()).collect();
        Some(numbers.join(","))
    };
    let lists = lists.as_string::<i32>().iter().zip(mask.values());
    Arc::new(lists.map(extended).collect::<StringArray>())
}

fn with_tags(
    column: &ArrayRef,
    lost: &[Redaction],
    redactions: &mut BTreeSet<Redaction>,
) -> Result<ArrayRef> {
    let mut builder = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for (row, lost) in lost.iter().enumerate() {
        let mut tags = tags_of(column, row);
        let tag;
        if !lost.is_empty() {
            let earlier = tags.get(ERASED_TAG).map(|it| Redaction::of_tag(it)).unwrap_or_default();
            let all: Redaction = earlier.names().chain(lost.names()).collect();
            tag = all.to_tag();
            tags.insert(ERASED_TAG, &tag);
            redactions.insert(all);
        }
        for (name, value) in &tags {
            builder.keys().append_value(name);
            builder.values().append_value(value);
        }
        builder.append(column.is_valid(row) || !tags.is_empty()).map_err(Error::bug)?;
    }
    let tags: ArrayRef = Arc::new(builder.finish());
    Ok(columns::as_tags(&tags))
}

fn tags_of(column: &ArrayRef, row: usize) -> BTreeMap<&str, &str> {
    let tags = column.as_map();
    let names = tags.keys().as_string::<i32>();
    let values = tags.values().as_string::<i32>();
    let entries = tags.value_offsets()[row] as usize..tags.value_offsets()[row + 1] as usize;
    entries.map(|entry| (names.value(entry), values.value(entry))).collect()
}
