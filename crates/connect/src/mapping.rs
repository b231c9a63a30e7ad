//! Which columns of a file give which parts of an event.

use std::borrow::Cow;

use reprise_model::batch::Header;
use reprise_model::content;
use reprise_model::names::{self, quote};
use reprise_model::time_text::{TimeReader, WrittenTime};
use reprise_model::{BusinessTime, Error, RecordTime, Result, Zone};
use serde::{Deserialize, Serialize};

/// How to read a file. Each field is the `reprise import` flag of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Mapping {
    /// The columns that identify the entity.
    pub entity_id: Vec<String>,
    /// The column with the business time.
    pub time: Option<String>,
    /// The columns that identify the event. Without them the id is derived from the row.
    pub id: Vec<String>,
    /// The column with the event type.
    pub event_type: Option<String>,
    /// The column with the source system.
    pub source: Option<String>,
    /// The column with the trace id.
    pub trace: Option<String>,
    /// The column with the time at which an older system recorded the event.
    pub record_time: Option<String>,
    /// Stores rows in the order of their record times, or else of their business times.
    pub sort: bool,
    /// The separator of a CSV file. By default the header shows it.
    pub delimiter: Option<char>,
    /// The encoding, if it is not UTF-8.
    pub encoding: Option<String>,
    /// A `strftime` pattern for the business time, or `epoch`.
    pub time_format: Option<String>,
    /// The zone of times that name none. By default the store's.
    pub timezone: Option<String>,
    /// Texts that mean "no value" in a CSV file.
    pub null: Vec<String>,
    /// The business time of every row, for a file that has no time column.
    #[serde(skip)]
    pub time_value: Option<String>,
}

impl Mapping {
    /// Takes what this one leaves open from the mapping of an earlier import.
    pub(crate) fn or(&self, earlier: Self) -> Self {
        let list = |given: &Vec<String>, earlier: Vec<String>| {
            if given.is_empty() { earlier } else { given.clone() }
        };
        let given = self.clone();
        Self {
            entity_id: list(&self.entity_id, earlier.entity_id),
            time: given.time.or(earlier.time.filter(|_| self.time_value.is_none())),
            id: list(&self.id, earlier.id),
            event_type: given.event_type.or(earlier.event_type),
            source: given.source.or(earlier.source),
            trace: given.trace.or(earlier.trace),
            record_time: given.record_time.or(earlier.record_time),
            sort: given.sort || earlier.sort,
            delimiter: given.delimiter.or(earlier.delimiter),
            encoding: given.encoding.or(earlier.encoding),
            time_format: given.time_format.or(earlier.time_format),
            timezone: given.timezone.or(earlier.timezone),
            null: list(&self.null, earlier.null),
            time_value: given.time_value,
        }
    }

    /// Every column that it names, with the flag that names it.
    pub(crate) fn columns(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let lists = [
            ("--entity-id", &self.entity_id[..]),
            ("--time", self.time.as_slice()),
            ("--id", &self.id[..]),
            ("--type", self.event_type.as_slice()),
            ("--source", self.source.as_slice()),
            ("--trace", self.trace.as_slice()),
            ("--record-time", self.record_time.as_slice()),
        ];
        lists
            .into_iter()
            .flat_map(|(flag, columns)| columns.iter().map(move |column| (flag, column.trim())))
    }

    pub(crate) fn times(&self, store_zone: &Zone) -> Result<TimeReader> {
        self.time_format.as_deref().map(TimeReader::check_format).transpose()?;
        let zone = self.timezone.as_deref().map_or(Ok(store_zone.clone()), str::parse)?;
        Ok(TimeReader::new(zone, self.time_format.clone()))
    }
}

enum Time {
    Column(usize),
    Fixed(WrittenTime),
}

/// A mapping whose columns have been found in a file.
pub(crate) struct Columns {
    pub names: Vec<String>,
    entity_type: String,
    entity_id: Vec<usize>,
    id: Vec<usize>,
    time: Time,
    event_type: Option<usize>,
    source: Option<usize>,
    trace: Option<usize>,
    record_time: Option<usize>,
    times: TimeReader,
}

impl Columns {
    pub fn find(
        entity_type: Option<&str>,
        mapping: &Mapping,
        names: Vec<String>,
        store_zone: &Zone,
    ) -> Result<Self> {
        let all = || names.iter().map(String::as_str).filter(|name| !name.is_empty());
        let find = |column: &String| names::find(column.trim(), names.iter().map(String::as_str));
        if let Some((flag, column)) =
            mapping.columns().find(|(_, column)| find(&(*column).to_owned()).is_none())
        {
            return Err(Error::invalid(format!(
                "there is no column {} for {flag}. {}",
                quote(column),
                names::alternatives(column, "columns", all())
            )));
        }
        let needs = |what: &str| {
            Error::invalid(format!("say {what}. {}", names::alternatives("", "columns", all())))
        };
        let entity_type = entity_type.ok_or_else(|| {
            needs(
                "what the rows are about, with --entity-type NAME --entity-id COLUMN --time COLUMN",
            )
        })?;
        if mapping.entity_id.is_empty() {
            return Err(needs(
                "which column identifies the entity and which has the time, with --entity-id COLUMN --time COLUMN",
            ));
        }
        let times = mapping.times(store_zone)?;
        let time = match (mapping.time.as_ref().and_then(find), &mapping.time_value) {
            (Some(column), None) => Time::Column(column),
            (None, Some(text)) => Time::Fixed(
                times
                    .read_as_written(text)
                    .map_err(|problem| Error::invalid(problem.describe(text)).at("--time-value"))?,
            ),
            _ => {
                return Err(needs(
                    "when the events happened, with either --time COLUMN or --time-value TIME",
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
            names,
        })
    }

    /// The columns that the mapping names.
    pub fn mapped(&self) -> impl Iterator<Item = usize> {
        let time = if let Time::Column(column) = self.time { Some(column) } else { None };
        let single = [time, self.event_type, self.source, self.trace, self.record_time]
            .into_iter()
            .flatten();
        self.entity_id.iter().chain(&self.id).copied().chain(single)
    }

    pub fn is_time(&self, column: usize) -> bool {
        matches!(self.time, Time::Column(time) if time == column)
    }

    /// A column that alone gives a header value is not repeated as a field.
    pub fn is_field(&self, column: usize) -> bool {
        self.mapped().all(|mapped| mapped != column)
            || [&self.entity_id, &self.id]
                .iter()
                .any(|columns| columns.len() > 1 && columns.contains(&column))
    }

    /// Hands `push` the header of the row whose texts `cell` gives. `values` hashes the row if its id is to be derived.
    pub fn with_header<'a>(
        &self,
        line: u64,
        cell: impl Fn(usize) -> &'a str,
        values: impl FnOnce() -> Result<u128>,
        push: impl FnOnce(&Header<'_>) -> Result<()>,
    ) -> Result<()> {
        let cell = |column: usize| cell(column).trim_ascii();
        let (written_time, business_time) = match self.time {
            Time::Column(column) => self.read_time(column, cell(column), &self.times)?,
            Time::Fixed(time) => (
                time,
                time.in_zone(&self.times.zone)
                    .map_err(|problem| Error::invalid(problem.describe("--time-value")))?,
            ),
        };
        let event_id = match self.id[..] {
            [] => Cow::Owned(content::derived_id(
                values()?,
                written_time.in_utc().unwrap_or(business_time),
            )),
            _ => self.read_id(&self.id, "event id", cell)?,
        };
        let record_time = self
            .record_time
            .map(|column| self.read_record_time(column, cell(column)))
            .transpose()?;
        let entity_id = self.read_id(&self.entity_id, "entity id", cell)?;
        push(&Header {
            event_id: &event_id,
            has_derived_id: self.id.is_empty(),
            event_type: self.event_type.map_or("", cell),
            source_system: self.source.map_or("", cell),
            trace_id: self.trace.map_or("", cell),
            record_time,
            line,
            ..Header::new(&self.entity_type, &entity_id, business_time)
        })
    }

    fn in_column(&self, column: usize, problem: String) -> Error {
        Error::invalid(problem).at(format!("column {}", quote(&self.names[column])))
    }

    fn read_time(
        &self,
        column: usize,
        text: &str,
        times: &TimeReader,
    ) -> Result<(WrittenTime, BusinessTime)> {
        let read = times
            .read_as_written(text)
            .and_then(|written| Ok((written, written.in_zone(&times.zone)?)));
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

    /// The parts of a composite id are joined by `|`, with `\` before any `|` or `\` in them.
    fn read_id<'a>(
        &self,
        columns: &[usize],
        what: &str,
        cell: impl Fn(usize) -> &'a str,
    ) -> Result<Cow<'a, str>> {
        match columns {
            _ if columns.iter().all(|column| cell(*column).is_empty()) => {
                Err(self.in_column(columns[0], format!("the {what} is empty")))
            }
            [column] => Ok(Cow::Borrowed(cell(*column))),
            _ => Ok(Cow::Owned(
                columns
                    .iter()
                    .map(|column| cell(*column).replace('\\', "\\\\").replace('|', "\\|"))
                    .collect::<Vec<_>>()
                    .join("|"),
            )),
        }
    }
}
