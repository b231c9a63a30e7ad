//! Once a mapping's columns have been found in a file, they make the headers of each row's events.

use std::borrow::Cow;

use reprise_model::batch::Header;
use reprise_model::names::{self, quote};
use reprise_model::time_text::{Repeated, TimeProblem, TimeReader, WrittenTime};
use reprise_model::value::Value;
use reprise_model::{BusinessTime, Error, RecordTime, Result, content};

use super::timed_events::TimedEvents;
use super::wanted::{Origin, Wanted};
use crate::Mapping;
use crate::ids::joined_id;

enum Time {
    Column(usize),
    Fixed(WrittenTime),
    Several(TimedEvents),
}

/// Tells whether a column belongs to an event. `None` is a key that the mapping does not know.
pub type BelongsToEvent<'a> = &'a dyn Fn(Option<usize>) -> bool;

/// What a path or an expression gives counts as one more column, after those of the file.
pub struct Columns {
    pub names: Vec<String>,
    derived: Vec<(String, Origin)>,
    /// This says for each of the file's columns whether it becomes a field.
    are_fields: Vec<bool>,
    /// The header is made from these columns of the file.
    pub used: Vec<usize>,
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
        let mut derived = Vec::new();
        let mut found = Vec::new();
        for wanted in wanted {
            let column = match wanted.find(&names)? {
                Origin::Read(place) if place.path.0.is_empty() => place.column,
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
        let timed_events = TimedEvents::new(mapping, |text| {
            find(&text.to_owned()).ok_or_else(|| Error::bug("a column was not looked for"))
        })?;
        let time =
            match (mapping.time.as_ref().and_then(find), &mapping.time_value, timed_events.0.len())
            {
                (Some(column), None, 0) => Time::Column(column),
                (None, Some(text), 0) => {
                    Time::Fixed(times.read_as_written(text).map_err(|problem| {
                        Error::invalid(problem.describe(text)).at("--time-value")
                    })?)
                }
                (None, None, 1..) if mapping.event_type.is_none() => Time::Several(timed_events),
                (None, None, 1..) => {
                    return Err(Error::invalid("--event gives the types, so leave out --type"));
                }
                _ => {
                    return Err(Error::invalid(
                        "give only one of --time, --time-value and --event",
                    ));
                }
            };
        let mut columns = Self {
            are_fields: Vec::new(),
            used: Vec::new(),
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
        };
        columns.are_fields = (0..columns.names.len()).map(|it| columns.is_unmapped(it)).collect();
        let inputs = columns.derived.iter().flat_map(|(_, origin)| origin.columns());
        columns.used =
            columns.mapped().filter(|it| *it < columns.names.len()).chain(inputs).collect();
        Ok(columns)
    }

    fn business_times(&self) -> impl Iterator<Item = usize> {
        let (single, several) = match &self.time {
            Time::Column(column) => (Some(*column), &[][..]),
            Time::Fixed(_) => (None, &[][..]),
            Time::Several(timed_events) => (None, &timed_events.0[..]),
        };
        single.into_iter().chain(several.iter().map(|event| event.time))
    }

    /// Returns the columns of business and record times.
    pub fn time_columns(&self) -> impl Iterator<Item = usize> {
        self.business_times().chain(self.record_time)
    }

    /// Returns the columns that give a header value.
    pub fn mapped(&self) -> impl Iterator<Item = usize> {
        let single = [self.event_type, self.source, self.trace].into_iter().flatten();
        self.entity_id.iter().chain(&self.id).copied().chain(single).chain(self.time_columns())
    }

    /// Returns the file's columns that the business time is made from.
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

    /// Says whether equal rows of two files may be two events. With `--event`, an id stands for a
    /// moment in an entity's life, whichever file tells of it.
    pub fn may_overlap(&self) -> bool {
        self.id.is_empty() && !self.has_several_events()
    }

    pub fn is_time(&self, column: usize) -> bool {
        self.business_times().any(|time| time == column)
    }

    pub fn has_several_events(&self) -> bool {
        matches!(self.time, Time::Several(_))
    }

    #[inline]
    pub fn is_field(&self, column: usize) -> bool {
        self.are_fields[column]
    }

    /// A column that alone gives a header value is not repeated as a field.
    fn is_unmapped(&self, column: usize) -> bool {
        self.mapped().all(|mapped| mapped != column)
            || [&self.entity_id, &self.id]
                .iter()
                .any(|columns| columns.len() > 1 && columns.contains(&column))
    }

    pub fn warnings(&self) -> Vec<String> {
        let Time::Several(timed_events) = &self.time else { return Vec::new() };
        let unassigned = (0..self.names.len())
            .filter(|column| self.is_field(*column) && !timed_events.is_assigned(Some(*column)))
            .map(|column| self.names[column].as_str());
        if unassigned.clone().next().is_none() {
            return Vec::new();
        }
        vec![format!(
            "fields that no --event-fields names show only from each row's latest event on. To have them from the start, add --event-fields '{}=*'. {}",
            names::printable(&timed_events.0[0].event_type),
            names::alternatives("", "fields", unassigned)
        )]
    }

    pub fn name(&self, column: usize) -> &str {
        self.names.get(column).unwrap_or_else(|| &self.derived[column - self.names.len()].0)
    }

    /// Computes the texts of the columns after those of the file.
    pub fn derive<'a>(&self, cell: impl Fn(usize) -> &'a str) -> Result<Vec<String>> {
        let read = |(name, origin): &(String, Origin)| {
            origin.read(&cell).map_err(|error| error.at(format!("column {}", quote(name))))
        };
        self.derived.iter().map(read).collect()
    }

    /// Hands `push` the header of each event of the row whose texts `cell` gives. `values` hashes the
    /// row if its id is to be derived.
    ///
    /// This runs for every row. Inlined with `push`, the header never has to be built in memory.
    #[inline(always)]
    pub fn with_headers<'a>(
        &self,
        line: u64,
        cell: impl Fn(usize) -> &'a str,
        values: impl FnOnce() -> Result<u128>,
        mut push: impl FnMut(&Header<'_>, BelongsToEvent<'_>) -> Result<()>,
    ) -> Result<()> {
        let derived = if self.derived.is_empty() { Vec::new() } else { self.derive(&cell)? };
        let row = Cells { own: cell, count: self.names.len(), derived: &derived };
        let record_time = match self.record_time {
            Some(column) => Some(self.read_record_time(column, row.text(column))?),
            None => None,
        };
        let entity_id = self.read_id(&self.entity_id, "entity id", &row)?;
        let id = match self.id.is_empty() {
            true => None,
            false => Some(self.read_id(&self.id, "event id", &row)?),
        };
        let header = Header {
            has_derived_id: id.is_none(),
            event_type: row.optional(self.event_type),
            source_system: row.optional(self.source),
            trace_id: row.optional(self.trace),
            record_time,
            line,
            ..Header::new(&self.entity_type, &entity_id, BusinessTime::from_parts(0, 0))
        };
        let time = match &self.time {
            Time::Column(column) => self.read_time(*column, row.text(*column), &self.times)?,
            Time::Fixed(time) => (
                *time,
                time.in_zone(&self.times.zone, self.times.repeated)
                    .map_err(|problem| Error::invalid(problem.describe("--time-value")))?,
            ),
            Time::Several(timed_events) => {
                return self.with_timed_events(
                    timed_events,
                    &row,
                    id.as_deref(),
                    header,
                    &mut push,
                );
            }
        };
        let event_id = match id {
            Some(id) => id,
            None => Cow::Owned(derived_id(values()?, time)),
        };
        push(&Header { event_id: &event_id, ..self.at_time(header, time) }, &|_| true)
    }

    #[inline(always)]
    fn at_time<'a>(&self, header: Header<'a>, (written, business_time): ReadTime) -> Header<'a> {
        let has_repeated_time = self.defers_repeated_times
            && written.in_zone(&self.times.zone, self.times.repeated).is_err();
        Header { business_time, has_repeated_time, ..header }
    }

    /// Hands `push` a header for each of a row's times that is filled.
    #[inline(never)]
    fn with_timed_events<'a: 'r, 'r>(
        &self,
        timed_events: &TimedEvents,
        row: &Cells<'r, impl Fn(usize) -> &'a str>,
        id: Option<&str>,
        header: Header<'_>,
        push: &mut impl FnMut(&Header<'_>, BelongsToEvent<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut filled = Vec::new();
        for event in timed_events.0.iter().filter(|event| !row.text(event.time).is_empty()) {
            filled.push((event, self.read_time(event.time, row.text(event.time), &self.times)?));
        }
        filled.sort_by_key(|(_, (_, time))| *time);
        let last = filled
            .len()
            .checked_sub(1)
            .ok_or_else(|| Error::invalid("none of the times that --event names is filled"))?;
        filled.into_iter().enumerate().try_for_each(|(index, (event, time))| {
            let event_type = &event.event_type;
            // The other cells change as the row lives on, so they cannot be part of the id.
            let of_entity =
                || content::named(content::member_name(event_type), &Value::Text(header.entity_id));
            let event_id = match id {
                Some(id) => format!("{id}|{event_type}"),
                None => derived_id(of_entity(), time),
            };
            let header = Header { event_id: &event_id, event_type, ..self.at_time(header, time) };
            push(&header, &|column| timed_events.includes(event, index == last, column))
        })
    }

    #[cold]
    fn in_column(&self, column: usize, problem: String) -> Error {
        Error::invalid(problem).at(format!("column {}", quote(self.name(column))))
    }

    #[inline(always)]
    fn read_time(&self, column: usize, text: &str, times: &TimeReader) -> Result<ReadTime> {
        let repeated =
            if self.defers_repeated_times { Repeated::First } else { self.times.repeated };
        let written = times.read_as_written(text).map_err(|it| self.bad_time(column, text, it))?;
        let time =
            written.in_zone(&times.zone, repeated).map_err(|it| self.bad_time(column, text, it))?;
        Ok((written, time))
    }

    #[cold]
    fn bad_time(&self, column: usize, text: &str, problem: TimeProblem) -> Error {
        let cause = match text {
            "" => "the time is empty".to_owned(),
            _ => problem.describe(text) + &problem.advice(),
        };
        self.in_column(column, cause)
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

    #[inline(always)]
    fn read_id<'a: 'r, 'r>(
        &self,
        columns: &[usize],
        what: &str,
        row: &Cells<'r, impl Fn(usize) -> &'a str>,
    ) -> Result<Cow<'r, str>> {
        if let [column] = columns
            && let id = row.text(*column)
            && !id.is_empty()
            && !is_rounded(id)
        {
            return Ok(Cow::Borrowed(id));
        }
        let parts: Vec<&str> = columns.iter().map(|column| row.text(*column)).collect();
        self.join_id(columns, what, &parts).map(Cow::Owned)
    }

    fn join_id(&self, columns: &[usize], what: &str, parts: &[&str]) -> Result<String> {
        if let Some(part) = parts.iter().position(|part| is_rounded(part)) {
            return Err(self.in_column(columns[part], format!(
                "the {what} {} has lost its last digits in a spreadsheet. Export it again with that column as text",
                quote(parts[part])
            )));
        } else if parts.iter().all(|part| part.is_empty()) {
            return Err(self.in_column(columns[0], format!("the {what} is empty")));
        }
        Ok(joined_id(parts.iter().copied()))
    }
}

/// A time is kept as it was written, beside the instant that it stands for.
type ReadTime = (WrittenTime, BusinessTime);

/// A row has its own texts, followed by those that paths and expressions give.
struct Cells<'r, F> {
    own: F,
    count: usize,
    derived: &'r [String],
}

impl<'a: 'r, 'r, F: Fn(usize) -> &'a str> Cells<'r, F> {
    #[inline(always)]
    fn text(&self, column: usize) -> &'r str {
        match column.checked_sub(self.count) {
            None => (self.own)(column).trim_ascii(),
            Some(index) => self.derived[index].trim_ascii(),
        }
    }

    #[inline(always)]
    fn optional(&self, column: Option<usize>) -> &'r str {
        match column {
            Some(column) => self.text(column),
            None => "",
        }
    }
}

fn derived_id(values: u128, (written, time): ReadTime) -> String {
    content::derived_id(values, written.in_utc().unwrap_or(time))
}

/// Says whether an id is spelled as a spreadsheet saves a long number, such as `1.23457E+18`.
#[inline]
fn is_rounded(id: &str) -> bool {
    match id.as_bytes() {
        [b'1'..=b'9', middle @ .., b'E' | b'e', b'+', b'0'..=b'9', b'0'..=b'9'] => {
            middle.iter().all(|byte| byte.is_ascii_digit() || matches!(byte, b'.' | b','))
        }
        _ => false,
    }
}
