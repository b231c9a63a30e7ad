//! A mapping says which columns of a file give which parts of an event.
//!
//! An entity type remembers its last mapping, so that its next file needs no flags.

use std::collections::BTreeMap;

use reprise_model::time_text::{Repeated, TimeReader};
use reprise_model::{Error, Result, Zone};
use serde::{Deserialize, Serialize};

/// A mapping says how to read a file. Each field is the `reprise import` flag of the same name.
/// Where a column is asked for, a path into nested JSON or an SQL expression will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Mapping {
    /// These columns identify the entity.
    pub entity_id: Vec<String>,
    /// This column has the business time.
    pub time: Option<String>,
    /// These columns identify the event. Without them the id is derived from the row.
    pub id: Vec<String>,
    /// This column has the event type.
    pub event_type: Option<String>,
    /// This column has the source system.
    pub source: Option<String>,
    /// This column has the trace id.
    pub trace: Option<String>,
    /// This column has the time at which an older system recorded the event.
    pub record_time: Option<String>,
    /// Rows are stored in the order of their record times, or else of their business times.
    pub sort: bool,
    /// This character separates the cells of a CSV file. By default the header shows it.
    pub delimiter: Option<char>,
    /// These name the columns of a CSV file or a sheet that has no header.
    pub columns: Vec<String>,
    /// The file has this encoding, if it is not UTF-8.
    pub encoding: Option<String>,
    /// The business time is written in this `strftime` pattern, or as `epoch` or `excel`.
    pub time_format: Option<String>,
    /// Times that name no zone are in this one. By default it is the store's.
    pub timezone: Option<String>,
    /// `first` or `second` says which is meant by a local time that the clocks showed twice.
    pub repeated_time: Option<String>,
    /// `same` or `distinct` says whether a row without an id that an earlier file also had is the
    /// same event.
    pub overlap: Option<String>,
    /// These texts mean "no value" in a CSV file.
    pub null: Vec<String>,
    /// The order of dates is `dmy`, `mdy` or `ymd`. By default the file's dates must show it.
    pub date_order: Option<String>,
    /// The decimal mark is `point` or `comma`. By default the file's numbers must show it.
    pub decimal: Option<String>,
    /// The format is `csv`, `json`, `parquet`, `xlsx`, `xls`, `protobuf`, `access-log` or `xml`. By
    /// default the first bytes show it.
    pub input_format: Option<String>,
    /// This chooses a workbook's sheet, by its name or by its number from 1.
    pub sheet: Option<String>,
    /// The messages in a Protobuf file are of this registered type. By default they are events.
    pub message: Option<String>,
    /// The elements of the array at this path are the rows.
    pub unnest: Option<String>,
    /// Each is written `TYPE=COLUMN`. A row gives one event for each of these times that it has.
    pub event: Vec<String>,
    /// Each is written `TYPE=COLUMN,COLUMN…`, and names the fields of such an event. `*` stands for
    /// all others.
    pub event_fields: Vec<String>,
    /// Captured changes are taken only from these tables, such as `orders_*`, `acme.orders` or
    /// `*.orders`.
    pub table: Option<String>,
    /// The keys of a topic's messages are written as `text`, `int32` or `int64`.
    pub key_format: Option<String>,
    /// Every row gets this business time. It is for a file that has no time column.
    #[serde(skip)]
    pub time_value: Option<String>,
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Learned::is_empty")]
    pub learned: Learned,
}

/// An entity type's earlier files have shown these facts. They hold for the next file, whatever its
/// flags are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    /// The first release imported none of the files, so no row needs its former reading.
    pub(crate) has_no_formers: bool,
    /// The amounts of a column had this currency sign. The keys are column names in lower case.
    pub(crate) currencies: BTreeMap<String, String>,
}

impl Learned {
    pub(crate) fn of_new_type() -> Self {
        Self { has_no_formers: true, ..Self::default() }
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Mapping {
    /// Takes what this one leaves open from the mapping of an earlier import.
    #[doc(hidden)]
    pub fn or(&self, earlier: Self) -> Self {
        let list = |given: &Vec<String>, earlier: Vec<String>| {
            if given.is_empty() { earlier } else { given.clone() }
        };
        let given = self.clone();
        Self {
            entity_id: list(&self.entity_id, earlier.entity_id),
            time: given.time.or(earlier.time.filter(|_| !self.gives_time())),
            event: if self.gives_time() { given.event } else { earlier.event },
            event_fields: match self.gives_time() {
                true => given.event_fields,
                false => list(&self.event_fields, earlier.event_fields),
            },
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
            date_order: given.date_order.or(earlier.date_order),
            decimal: given.decimal.or(earlier.decimal),
            input_format: given.input_format,
            sheet: given.sheet.or(earlier.sheet),
            message: given.message.or(earlier.message),
            unnest: given.unnest.or(earlier.unnest),
            table: given.table.or(earlier.table),
            time_value: given.time_value,
            key_format: given.key_format,
            columns: list(&self.columns, earlier.columns),
            // Which of two hours a file means says nothing about the next file.
            repeated_time: given.repeated_time,
            overlap: given.overlap,
            learned: earlier.learned,
        }
    }

    /// Splits a list of columns at the commas that are not inside an expression.
    #[doc(hidden)]
    pub fn items(list: &str) -> Vec<String> {
        let mut depth = 0;
        let mut quote = None;
        let is_separator = |character: char| {
            match (quote, character) {
                (None, '\'' | '"') => quote = Some(character),
                (None, '(' | '[') => depth += 1,
                (None, ')' | ']') => depth -= 1,
                (Some(open), _) if open == character => quote = None,
                _ => {}
            }
            character == ',' && depth == 0 && quote.is_none()
        };
        let items: Vec<String> = list.split(is_separator).map(str::to_owned).collect();
        // A lone quote, as in "buyer's id", belongs to a name.
        if depth == 0 && quote.is_none() {
            items
        } else {
            list.split(',').map(str::to_owned).collect()
        }
    }

    pub(crate) fn gives_time(&self) -> bool {
        self.time.is_some() || self.time_value.is_some() || !self.event.is_empty()
    }

    /// Returns the flags that are given, among those that only some kinds of file take.
    pub(crate) fn flags(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            ("--entity-id", !self.entity_id.is_empty()),
            ("--time", self.time.is_some()),
            ("--time-value", self.time_value.is_some()),
            ("--time-format", self.time_format.is_some()),
            ("--date-order", self.date_order.is_some()),
            ("--id", !self.id.is_empty()),
            ("--type", self.event_type.is_some()),
            ("--source", self.source.is_some()),
            ("--trace", self.trace.is_some()),
            ("--record-time", self.record_time.is_some()),
            ("--event", !self.event.is_empty()),
            ("--event-fields", !self.event_fields.is_empty()),
            ("--delimiter", self.delimiter.is_some()),
            ("--columns", !self.columns.is_empty()),
            ("--repeated-time", self.repeated_time.is_some()),
            ("--encoding", self.encoding.is_some()),
            ("--null", !self.null.is_empty()),
            ("--decimal", self.decimal.is_some()),
            ("--sheet", self.sheet.is_some()),
            ("--message", self.message.is_some()),
            ("--unnest", self.unnest.is_some()),
            ("--table", self.table.is_some()),
            ("--key-format", self.key_format.is_some()),
        ];
        flags.into_iter().filter(|(_, is_given)| *is_given).map(|(flag, _)| flag)
    }

    pub(crate) fn zone(&self, store_zone: &Zone) -> Result<Zone> {
        self.timezone.as_deref().map_or(Ok(store_zone.clone()), str::parse)
    }

    pub(crate) fn times(&self, store_zone: &Zone) -> Result<TimeReader> {
        if let Some(format) = &self.time_format {
            TimeReader::check_format(format)?;
        }
        let mut times = TimeReader::new(self.zone(store_zone)?, self.time_format.clone());
        times.order = self.date_order.as_deref().map(str::parse).transpose()?;
        times.repeated = match self.repeated_time.as_deref().map(str::to_ascii_lowercase).as_deref()
        {
            None => Repeated::Refused,
            Some("first") => Repeated::First,
            Some("second") => Repeated::Second,
            Some(_) => return Err(Error::invalid("--repeated-time takes first or second")),
        };
        Ok(times)
    }
}
