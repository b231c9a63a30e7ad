//! Somebody who has given no mapping gets an outline of the file: its columns, some values, and a
//! command to try.

use std::collections::HashSet;
use std::path::Path;

use reprise_model::json::{self, Json};
use reprise_model::names::{printable, quote};
use reprise_model::time_text::{TimeProblem, TimeReader};
use reprise_model::{Error, Zone};

use crate::Mapping;
use crate::read::csv_header::{self, CsvHeader};

const SAMPLED_ROWS: usize = 200;
const SHOWN_VALUES: usize = 3;
const SHOWN_COLUMNS: usize = 100;
const SHOWN_DEPTH: usize = 3;
const ID_ENDINGS: [&str; 10] =
    ["id", "no", "nr", "number", "key", "code", "号", "號", "编码", "主键"];
const TIME_WORDS: [&str; 8] = ["time", "date", "_at", "ts", "created", "updated", "时间", "日期"];
const TYPE_NAMES: [&str; 6] = ["event_type", "type", "event", "action", "activity", "事件类型"];

#[derive(Default)]
pub struct Outline {
    columns: Vec<Column>,
    /// If the file is one object around an array of objects, this is the array's path.
    rows_inside: Option<String>,
    /// These names are suggested for the columns of a file that has no header.
    made_up_names: Option<String>,
}

struct Column {
    name: String,
    values: Vec<String>,
}

impl Outline {
    pub fn of_csv(header: &CsvHeader, start: &[u8]) -> Self {
        let made_up_names = header.is_made_up.then(|| header.names.join(","));
        let mut outline = Self { made_up_names, ..Self::default() };
        for name in &header.names {
            outline.add(name, "");
        }
        let mut reader = csv_header::reader(&start[header.end..], header.delimiter);
        for record in reader.byte_records().flatten().take(SAMPLED_ROWS) {
            for (name, cell) in header.names.iter().zip(&record) {
                outline.add(name, &String::from_utf8_lossy(cell));
            }
        }
        outline
    }

    pub fn of_objects<'a>(objects: impl Iterator<Item = &'a str>) -> Self {
        let mut outline = Self::default();
        let objects = objects.take(SAMPLED_ROWS).collect::<Vec<_>>();
        for object in &objects {
            outline.add_members("", object, 1, objects.len() == 1);
        }
        outline
    }

    fn add_members(&mut self, prefix: &str, object: &str, depth: usize, is_alone: bool) {
        for member in json::fields(object).unwrap_or_default() {
            let name = format!("{prefix}{}", member.name);
            match member.value {
                Json::Object(inner) if depth < SHOWN_DEPTH => {
                    self.add_members(&(name + "."), inner, depth + 1, is_alone)
                }
                Json::Array(array)
                    if is_alone
                        && self.rows_inside.is_none()
                        && array[1..].trim_start().starts_with('{') =>
                {
                    let elements = json::raw_elements(array).unwrap_or_default();
                    for element in elements.iter().take(SAMPLED_ROWS) {
                        self.add_members(&format!("{name}."), element, depth + 1, false);
                    }
                    self.rows_inside = Some(name);
                }
                value => self.add(&name, value.text()),
            }
        }
    }

    fn add(&mut self, name: &str, value: &str) {
        let known = self.columns.iter().position(|column| column.name == name);
        if known.is_none() && !name.is_empty() && self.columns.len() < SHOWN_COLUMNS {
            self.columns.push(Column { name: name.to_owned(), values: Vec::new() });
        }
        let value = value.trim();
        if !value.is_empty()
            && let Some(column) = self.columns.iter_mut().find(|column| column.name == name)
        {
            column.values.push(value.to_owned());
        }
    }

    /// Writes a paragraph of the columns with some values, if there are any.
    pub fn listing(&self) -> String {
        let mut listing = String::new();
        for column in &self.columns {
            let shown: Vec<String> =
                column.distinct().take(SHOWN_VALUES).map(|value| quote(value)).collect();
            let shown = if shown.is_empty() { "no values".to_owned() } else { shown.join(", ") };
            listing += &format!("\n  {}: {shown}", printable(&column.name));
        }
        if listing.is_empty() { listing } else { format!("\n\nThe columns are:{listing}") }
    }

    pub fn into_error(self, file: &str, entity_type: Option<&str>, mapping: &Mapping) -> Error {
        let mut mapping = mapping.clone();
        let mut first = "say";
        if self.made_up_names.is_some() {
            first = "the file has no header, so name its columns (--columns). Also say";
            // These can only have named the cells of the first row.
            mapping.entity_id.clear();
            mapping.id.clear();
            mapping.time = None;
        }
        Error::invalid(format!(
            "{first} what the rows are about (--entity-type), which column identifies the entity (--entity-id) and which has the time (--time){}\n\nCheck this guess, and run it:\n  {}",
            self.listing(),
            self.command(file, entity_type, &mapping)
        ))
    }

    fn command(&self, file: &str, entity_type: Option<&str>, mapping: &Mapping) -> String {
        let rows = self.columns.iter().map(|column| column.values.len()).max().unwrap_or(0);
        let full = || self.columns.iter().filter(|column| column.values.len() == rows && rows > 0);
        let time = full()
            .filter(|column| column.is_time())
            .min_by_key(|column| !column.is_named(&TIME_WORDS));
        let others = || full().filter(|column| !column.is_time());
        let ids = || {
            others().filter(|column| {
                ID_ENDINGS.iter().any(|end| column.name.to_lowercase().ends_with(end))
            })
        };
        let is_unique = |column: &Column| column.distinct().count() == rows;
        let event_id =
            ids().find(|column| is_unique(column) && column.is_named(&["event", "事件"]));
        let candidates = || ids().filter(|column| event_id.is_none_or(|id| id.name != column.name));
        let entity = candidates()
            .min_by_key(|column| is_unique(column) && column.name.eq_ignore_ascii_case("id"))
            .or(others().next());
        let event_type =
            others().find(|column| TYPE_NAMES.contains(&column.name.to_lowercase().as_str()));
        let guess = |given: &[String], found: Option<&Column>| {
            Some(given.join(","))
                .filter(|given| !given.is_empty())
                .or(found.map(|column| column.name.clone()))
        };
        let stem = Path::new(file).file_name().and_then(|name| {
            name.to_str()?
                .split(|c: char| !c.is_alphabetic() && c != '_')
                .find(|word| !word.is_empty())
        });
        let is_piped = file == "standard input";
        let name = entity_type
            .or(stem.filter(|_| !is_piped))
            .unwrap_or("items")
            .trim_matches('_')
            .to_lowercase();
        let time = guess(mapping.time.as_slice(), time)
            .filter(|_| mapping.time_value.is_none() && mapping.event.is_empty());
        let undated = || (time.is_none() && mapping.event.is_empty()).then(|| "TIME".to_owned());
        let flags = [
            ("--encoding", mapping.encoding.clone()),
            ("--columns", guess(&mapping.columns, None).or(self.made_up_names.clone())),
            ("--delimiter", mapping.delimiter.map(String::from)),
            ("--sheet", mapping.sheet.clone()),
            ("--message", mapping.message.clone()),
            ("--unnest", mapping.unnest.clone().or(self.rows_inside.clone())),
            ("--entity-type", Some(name)),
            ("--entity-id", guess(&mapping.entity_id, entity).or(Some("COLUMN".to_owned()))),
            ("--time", time.clone()),
            ("--time-value", mapping.time_value.clone().or_else(undated)),
            ("--id", guess(&mapping.id, event_id)),
            (
                "--type",
                guess(mapping.event_type.as_slice(), event_type)
                    .filter(|_| mapping.event.is_empty()),
            ),
        ];
        let events = mapping.event.iter().map(|event| ("--event", Some(event.clone())));
        let word = |text: &str| printable(&shell_word(text));
        let flags = flags
            .into_iter()
            .chain(events)
            .filter_map(|(flag, value)| Some(format!(" {flag} {}", word(&value?))));
        format!(
            "reprise import {}{}",
            word(if is_piped { "-" } else { file }),
            flags.collect::<String>()
        )
    }
}

impl Column {
    fn distinct(&self) -> impl Iterator<Item = &String> {
        let mut seen = HashSet::new();
        self.values.iter().filter(move |value| seen.insert(*value))
    }

    fn is_named(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.to_lowercase().contains(word))
    }

    /// Any whole number is a count since 1970, so those need a name that says so.
    fn is_time(&self) -> bool {
        let times = TimeReader::new(Zone::UTC, None);
        self.values.iter().all(|value| match times.read(value) {
            Ok(_) if value.parse::<f64>().is_ok() => value.len() >= 9 && self.is_named(&TIME_WORDS),
            Err(TimeProblem::DateOrCount(_)) => self.is_named(&TIME_WORDS),
            Ok(_) | Err(TimeProblem::DayOrMonth) => true,
            Err(_) => false,
        })
    }
}

/// Quotes a text if a shell would otherwise read something into it.
fn shell_word(text: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "_-./:,=".contains(character);
    match text.chars().all(is_plain) && !text.is_empty() {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', "'\\''")),
    }
}
