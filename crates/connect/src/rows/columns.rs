//! A mapping whose columns have been found in a file, and the headers that it makes of a row.

use std::borrow::Cow;

use reprise_model::batch::Header;
use reprise_model::names::{self, quote};
use reprise_model::time_text::{Repeated, TimeReader, WrittenTime};
use reprise_model::value::Value;
use reprise_model::{BusinessTime, Error, RecordTime, Result, content};

use super::joined_id;
use super::moments::Moments;
use super::wanted::{Origin, Wanted};
use crate::Mapping;

enum Time {
    Column(usize),
    Fixed(WrittenTime),
    Several(Moments),
}

/// Tells whether a column belongs to an event. `None` is a key that the mapping does not know.
pub type Share<'a> = &'a dyn Fn(Option<usize>) -> bool;

/// What a path or an expression gives counts as one more column, after those of the file.
pub struct Columns {
    pub names: Vec<String>,
    derived: Vec<(String, Origin)>,
    entity_type: String,
    entity_id: Vec<usize>,
    id: Vec<usize>,
    time: Time,
    event_type: Option<usize>,
    source: Option<usize>,
    trace: Option<usize>,
    record_time: Option<usize>,
    pub times: TimeReader,
    /// See [`Header::has_repeated_time`].
    pub defers_repeated_times: bool,
}

impl Columns {
    pub fn find(
        entity_type: &str,
        mapping: &Mapping,
        wanted: &[Wanted],
        names: Vec<String>,
        times: TimeReader,
    ) -> Result<Self> {
        let (mut derived, mut found) = (Vec::new(), Vec::new());
        for wanted in wanted {
            let column = match wanted.find(&names)? {
                Origin::Read(reach) if reach.path.0.is_empty() => reach.column,
                _ if wanted.flag == "--event-fields" => {
                    return Err(Error::invalid(format!(
                        "--event-fields takes whole columns, and {} is none",
                        quote(&wanted.text)
                    )));
                }
                origin => {
                    derived.push((wanted.text.clone(), origin));
                    names.len() + derived.len() - 1
                }
            };
            found.push((wanted.text.as_str(), column));
        }
        let find = |text: &String| {
            found.iter().find(|(wanted, _)| *wanted == text.trim()).map(|(_, column)| *column)
        };
        let moments = Moments::new(mapping, |text| {
            find(&text.to_owned()).ok_or_else(|| Error::bug("a column was not looked for"))
        })?;
        let time =
            match (mapping.time.as_ref().and_then(find), &mapping.time_value, moments.0.len()) {
                (Some(column), None, 0) => Time::Column(column),
                (None, Some(text), 0) => {
                    Time::Fixed(times.read_as_written(text).map_err(|problem| {
                        Error::invalid(problem.describe(text)).at("--time-value")
                    })?)
                }
                (None, None, 1..) if mapping.event_type.is_none() => Time::Several(moments),
                (None, None, 1..) => {
                    return Err(Error::invalid("--event gives the types, so leave out --type"));
                }
                _ => {
                    return Err(Error::invalid(
                        "give only one of --time, --time-value and --event",
                    ));
                }
            };
        Ok(Self {
            entity_type: entity_type.to_owned(),
            entity_id: mapping.entity_id.iter().filter_map(find).collect(),
            id: mapping.id.iter().filter_map(find).collect(),
            time,
            event_type: mapping.event_type.as_ref().and_then(find),
            source: mapping.source.as_ref().and_then(find),
            trace: mapping.trace.as_ref().and_then(find),
            record_time: mapping.record_time.as_ref().and_then(find),
            times,
            defers_repeated_times: false,
            derived,
            names,
        })
    }

    fn business_times(&self) -> impl Iterator<Item = usize> {
        let (single, several) = match &self.time {
            Time::Column(column) => (Some(*column), &[][..]),
            Time::Fixed(_) => (None, &[][..]),
            Time::Several(moments) => (None, &moments.0[..]),
        };
        single.into_iter().chain(several.iter().map(|moment| moment.time))
    }

    /// The columns of business and record times.
    pub fn time_columns(&self) -> impl Iterator<Item = usize> {
        self.business_times().chain(self.record_time)
    }

    /// The columns that give a header value.
    pub fn mapped(&self) -> impl Iterator<Item = usize> {
        let single = [self.event_type, self.source, self.trace].into_iter().flatten();
        self.entity_id.iter().chain(&self.id).copied().chain(single).chain(self.time_columns())
    }

    /// The file's columns that the header is made from.
    pub fn used(&self) -> impl Iterator<Item = usize> {
        let inputs = self.derived.iter().flat_map(|(_, origin)| origin.columns());
        self.mapped().filter(|column| *column < self.names.len()).chain(inputs)
    }

    /// The file's columns that the business time is made from.
    pub fn time_inputs(&self) -> Vec<usize> {
        self.business_times().flat_map(|column| self.inputs(column)).collect()
    }

    pub fn entity_id_inputs(&self) -> Vec<usize> {
        self.entity_id.iter().flat_map(|column| self.inputs(*column)).collect()
    }

    fn inputs(&self, column: usize) -> Vec<usize> {
        match column.checked_sub(self.names.len()) {
            None => vec![column],
            Some(index) => self.derived[index].1.columns().collect(),
        }
    }

    /// Whether equal rows of two files may be two events. With `--event`, an id stands for a moment
    /// in an entity's life, whichever file tells of it.
    pub fn may_overlap(&self) -> bool {
        self.id.is_empty() && !self.has_several_events()
    }

    pub fn is_time(&self, column: usize) -> bool {
        self.business_times().any(|time| time == column)
    }

    pub fn has_several_events(&self) -> bool {
        matches!(self.time, Time::Several(_))
    }

    /// A column that alone gives a header value is not repeated as a field.
    pub fn is_field(&self, column: usize) -> bool {
        self.mapped().all(|mapped| mapped != column)
            || [&self.entity_id, &self.id]
                .iter()
                .any(|columns| columns.len() > 1 && columns.contains(&column))
    }

    pub fn warnings(&self) -> Vec<String> {
        let Time::Several(moments) = &self.time else { return Vec::new() };
        let unassigned = (0..self.names.len())
            .filter(|column| self.is_field(*column) && !moments.is_assigned(Some(*column)))
            .map(|column| self.names[column].as_str());
        unassigned.clone().next().map(|_| format!(
            "fields that no --event-fields names show only from each row's latest event on. To have them from the start, add --event-fields '{}=*'. {}",
            names::printable(&moments.0[0].event_type),
            names::alternatives("", "fields", unassigned)
        )).into_iter().collect()
    }

    pub fn name(&self, column: usize) -> &str {
        self.names.get(column).unwrap_or_else(|| &self.derived[column - self.names.len()].0)
    }

    /// The texts of the columns after those of the file.
    pub fn derive<'a>(&self, cell: impl Fn(usize) -> &'a str) -> Result<Vec<String>> {
        let read = |(name, origin): &(String, Origin)| {
            origin.read(&cell).map_err(|error| error.at(format!("column {}", quote(name))))
        };
        self.derived.iter().map(read).collect()
    }

    /// Hands `push` the header of each event of the row whose texts `cell` gives. `values` hashes the
    /// row if its id is to be derived.
    pub fn with_headers<'a>(
        &self,
        line: u64,
        cell: impl Fn(usize) -> &'a str,
        values: impl FnOnce() -> Result<u128>,
        mut push: impl FnMut(&Header<'_>, Share<'_>) -> Result<()>,
    ) -> Result<()> {
        let derived = if self.derived.is_empty() { Vec::new() } else { self.derive(&cell)? };
        let cell = |column: usize| match column.checked_sub(self.names.len()) {
            None => cell(column).trim_ascii(),
            Some(index) => derived[index].trim_ascii(),
        };
        let record_time = self
            .record_time
            .map(|column| self.read_record_time(column, cell(column)))
            .transpose()?;
        let entity_id = self.read_id(&self.entity_id, "entity id", cell)?;
        let id =
            (!self.id.is_empty()).then(|| self.read_id(&self.id, "event id", cell)).transpose()?;
        let header = |(written, business_time): (WrittenTime, BusinessTime)| Header {
            has_derived_id: id.is_none(),
            has_repeated_time: self.defers_repeated_times
                && written.in_zone(&self.times.zone, self.times.repeated).is_err(),
            event_type: self.event_type.map_or("", cell),
            source_system: self.source.map_or("", cell),
            trace_id: self.trace.map_or("", cell),
            record_time,
            line,
            ..Header::new(&self.entity_type, &entity_id, business_time)
        };
        let derived_id = |values: u128, (written, time): (WrittenTime, BusinessTime)| {
            content::derived_id(values, written.in_utc().unwrap_or(time))
        };
        let time = match &self.time {
            Time::Column(column) => self.read_time(*column, cell(*column), &self.times)?,
            Time::Fixed(time) => (
                *time,
                time.in_zone(&self.times.zone, self.times.repeated)
                    .map_err(|problem| Error::invalid(problem.describe("--time-value")))?,
            ),
            Time::Several(moments) => {
                let filled = moments.0.iter().filter(|moment| !cell(moment.time).is_empty());
                let mut filled = filled
                    .map(|moment| {
                        Ok((moment, self.read_time(moment.time, cell(moment.time), &self.times)?))
                    })
                    .collect::<Result<Vec<_>>>()?;
                filled.sort_by_key(|(_, (_, time))| *time);
                let last = filled.len().checked_sub(1).ok_or_else(|| {
                    Error::invalid("none of the times that --event names is filled")
                })?;
                return filled.into_iter().enumerate().try_for_each(|(index, (moment, time))| {
                    // The other cells change as the row lives on, so they cannot be part of the id.
                    let event_id = match &id {
                        Some(id) => format!("{id}|{}", moment.event_type),
                        None => derived_id(
                            content::named(
                                content::member_name(&moment.event_type),
                                &Value::Text(&entity_id),
                            ),
                            time,
                        ),
                    };
                    push(
                        &Header {
                            event_id: &event_id,
                            event_type: &moment.event_type,
                            ..header(time)
                        },
                        &|column| moments.includes(moment, index == last, column),
                    )
                });
            }
        };
        let event_id = match &id {
            Some(id) => Cow::Borrowed(&**id),
            None => Cow::Owned(derived_id(values()?, time)),
        };
        push(&Header { event_id: &event_id, ..header(time) }, &|_| true)
    }

    fn in_column(&self, column: usize, problem: String) -> Error {
        Error::invalid(problem).at(format!("column {}", quote(self.name(column))))
    }

    fn read_time(
        &self,
        column: usize,
        text: &str,
        times: &TimeReader,
    ) -> Result<(WrittenTime, BusinessTime)> {
        let repeated =
            if self.defers_repeated_times { Repeated::First } else { self.times.repeated };
        let read = times
            .read_as_written(text)
            .and_then(|written| Ok((written, written.in_zone(&times.zone, repeated)?)));
        read.map_err(|problem| {
            self.in_column(
                column,
                if text.is_empty() {
                    "the time is empty".to_owned()
                } else {
                    problem.describe(text) + &problem.advice()
                },
            )
        })
    }

    /// `--time-format` need not fit this column, as another system wrote it.
    fn read_record_time(&self, column: usize, text: &str) -> Result<RecordTime> {
        let unformatted =
            || self.read_time(column, text, &TimeReader::new(self.times.zone.clone(), None));
        let (_, time) = self
            .read_time(column, text, &self.times)
            .or_else(|error| unformatted().map_err(|_| error))?;
        Ok(RecordTime::from_micros(time.micros()))
    }

    #[inline]
    fn read_id<'a>(
        &self,
        columns: &[usize],
        what: &str,
        cell: impl Fn(usize) -> &'a str,
    ) -> Result<Cow<'a, str>> {
        if let Some(column) = columns.iter().find(|column| is_rounded(cell(**column))) {
            return Err(self.in_column(*column, format!(
                "the {what} {} has lost its last digits in a spreadsheet. Export it again with that column as text",
                quote(cell(*column))
            )));
        }
        match columns {
            _ if columns.iter().all(|column| cell(*column).is_empty()) => {
                Err(self.in_column(columns[0], format!("the {what} is empty")))
            }
            [column] => Ok(Cow::Borrowed(cell(*column))),
            _ => Ok(Cow::Owned(joined_id(columns.iter().map(|column| cell(*column))))),
        }
    }
}

/// Whether an id is spelled as a spreadsheet saves a long number: `1.23457E+18`.
#[inline]
fn is_rounded(id: &str) -> bool {
    match id.as_bytes() {
        [b'1'..=b'9', middle @ .., b'E' | b'e', b'+', b'0'..=b'9', b'0'..=b'9'] => {
            middle.iter().all(|byte| byte.is_ascii_digit() || matches!(byte, b'.' | b','))
        }
        _ => false,
    }
}
