//! A case is stored as TOML, so that people can read, review and edit it. `docs/cases.md` describes
//! the format.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::Range;

use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toml::Spanned;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table};

use super::entry::Spelled;
use super::settings::Settings;
use super::{Case, Criteria, Entry, Expected};
use crate::given::Given;
use crate::message::Pattern;
use crate::runs::Condition;
use crate::tags;

const FORMAT: u32 = 1;
const HEADING: &str = "# A Reprise case. Try a build with: reprise case run FILE --to URL\n";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    case: Spanned<u32>,
    fails_when: Option<Spanned<String>>,
    #[serde(default)]
    needs_check: bool,
    repeat: Option<NonZeroU32>,
    #[serde(default)]
    ignore: Vec<Given<Pattern>>,
    #[serde(default)]
    mask: Vec<Given<Pattern>>,
    #[serde(default)]
    secrets: Vec<String>,
    #[serde(default)]
    settings: BTreeMap<String, Spanned<toml::Value>>,
    #[serde(default)]
    event: Vec<Spanned<Spelled>>,
}

impl Case {
    /// Reads a case. An error starts with the number of its line.
    pub fn read(text: &str) -> Result<Self> {
        let at = |place: Range<usize>, error: Error| {
            let before = text.as_bytes().get(..place.start).unwrap_or_default();
            error.at(format!("line {}", memchr::memchr_iter(b'\n', before).count() + 1))
        };
        let file: File = toml::from_str(text).map_err(|error| {
            at(error.span().unwrap_or_default(), Error::invalid(error.message()))
        })?;
        if *file.case.get_ref() != FORMAT {
            let message = format!("this release reads cases of format {FORMAT}");
            return Err(at(file.case.span(), Error::invalid(message)));
        }
        let mut settings = Settings::default();
        for (key, value) in &file.settings {
            let added = serde_json::to_value(value.get_ref()).map_err(Error::invalid);
            added.and_then(|it| settings.add(key, it)).map_err(|error| at(value.span(), error))?;
        }
        if let Some(text) = &file.fails_when {
            let condition = Condition::new(text.get_ref(), &settings.zone());
            condition.map_err(|error| at(text.span(), error.at("fails_when")))?;
        }
        let positions = file.event.iter().filter_map(|event| event.get_ref().position());
        let last = positions.max().unwrap_or(0);
        let mut entries = Vec::new();
        for (event, number) in file.event.into_iter().zip(1..) {
            let place = event.span();
            let entry = event.into_inner().into_entry(entries.last(), last.saturating_add(number));
            entries.push(entry.map_err(|error| at(place, error))?);
        }
        let File { fails_when, needs_check, repeat, ignore, mask, secrets, .. } = file;
        let criteria = Criteria {
            fails_when: fails_when.map(Spanned::into_inner),
            needs_check,
            repeat,
            ignore,
        };
        let case = Self { criteria, mask, secrets, settings, entries };
        if case.sent().next().is_none() {
            return Err(at(
                text.len()..text.len(),
                Error::invalid("the case has no [[event]] to send"),
            ));
        }
        Ok(case)
    }

    pub(super) fn write(&self) -> Result<String> {
        let Criteria { fails_when, needs_check, repeat, ignore } = &self.criteria;
        let head = json!({
            "case": FORMAT,
            "fails_when": fails_when,
            "needs_check": needs_check,
            "repeat": repeat,
            "ignore": unless_empty(ignore),
            "mask": unless_empty(&self.mask),
            "secrets": unless_empty(&self.secrets),
        });
        let mut document = DocumentMut::from(table(head)?);
        if !self.settings.0.is_empty() {
            document.insert("settings", table(&self.settings.0)?.into());
        }
        let event = |entry: &Entry| {
            table(Spelled::of(entry).map_err(|error| error.at(tags::name(&entry.stored.event)))?)
        };
        let events: ArrayOfTables = self.entries.iter().map(event).collect::<Result<_>>()?;
        document.insert("event", events.into());
        Ok(format!("{HEADING}{document}"))
    }

    /// Puts the case's present expectations into the text that it was read from. All else in the
    /// text stays as it is, comments too.
    pub(super) fn write_expectations(&self, text: &str) -> Result<String> {
        let mut document: DocumentMut = text.parse().map_err(Error::invalid)?;
        if !self.criteria.ignore.is_empty() {
            document.extend(table(json!({"ignore": self.criteria.ignore}))?);
        }
        let events = document.get_mut("event").and_then(Item::as_array_of_tables_mut);
        let events =
            events.ok_or_else(|| Error::invalid("each event must start with [[event]]"))?;
        for (event, entry) in events.iter_mut().zip(&self.entries) {
            event.remove("expected");
            if entry.expected != Expected::default() {
                event.extend(table(json!({"expected": entry.expected}))?);
            }
        }
        let new = document.to_string();
        Ok(if text.contains("\r\n") {
            new.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            new
        })
    }
}

fn unless_empty<T>(items: &[T]) -> Option<&[T]> {
    (!items.is_empty()).then_some(items)
}

/// Makes a TOML table without the members that are not set. The members of a nested object get
/// dotted keys.
fn table(members: impl Serialize) -> Result<Table> {
    let mut table = Table::new();
    let Value::Object(members) = serde_json::to_value(members).map_err(Error::bug)? else {
        return Err(Error::bug("a case's table has no members"));
    };
    for (key, value) in members {
        let item = match value {
            Value::Object(_) => {
                let mut inner = self::table(value)?;
                inner.set_dotted(true);
                Some(inner).filter(|inner| !inner.is_empty()).map(Item::from)
            }
            Value::Array(elements) => Some(array(&elements).into()),
            other => scalar(&other).map(Item::from),
        };
        table.extend(item.map(|item| (key, item)));
    }
    Ok(table)
}

fn scalar(value: &Value) -> Option<toml_edit::Value> {
    match value {
        Value::Bool(true) => Some(true.into()),
        Value::Number(number) => {
            number.as_i64().map(Into::into).or(number.as_f64().map(Into::into))
        }
        Value::String(text) => Some(text.into()),
        _ => None,
    }
}

/// Several elements get a line each, so that a review shows which one has changed.
fn array(elements: &[Value]) -> Array {
    let mut array: Array = elements.iter().filter_map(scalar).collect();
    if array.len() > 1 {
        array.iter_mut().for_each(|element| element.decor_mut().set_prefix("\n    "));
        array.set_trailing_comma(true);
        array.set_trailing("\n");
    }
    array
}
