//! The options of a source or a sink. They come from SQL or from flags, and the catalog stores them
//! as JSON.

use reprise_connect::{Mapping, MessageReader, Request};
use reprise_model::connector::{Connector, Role};
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result, Zone};
use reprise_remote::broker::Start;
use reprise_store::Catalog;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const OF_SOURCES: [&str; 20] = [
    "entity_type",
    "entity_id",
    "time",
    "id",
    "type",
    "source",
    "trace",
    "event",
    "event_fields",
    "unnest",
    "table",
    "message",
    "time_format",
    "date_order",
    "timezone",
    "repeated_time",
    "key_format",
    "on_conflict",
    "start",
    "reset_offsets",
];
const REPEATED: [&str; 2] = ["event", "event_fields"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Settings {
    Source(Box<SourceSettings>),
    Sink(SinkSettings),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceSettings {
    pub entity_type: Option<String>,
    #[serde(flatten)]
    pub mapping: Mapping,
    /// Whether other content under a stored id is a correction, and so no dead letter.
    pub corrects: bool,
    pub start: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkSettings {
    /// This names the view or the entity type that the sink sends.
    pub of: String,
    pub key: Vec<String>,
}

impl Settings {
    pub(super) fn of(connector: &Connector) -> Result<Self> {
        match connector.role {
            Role::Source => serde_json::from_str(&connector.settings).map(Self::Source),
            Role::Sink => serde_json::from_str(&connector.settings).map(Self::Sink),
        }
        .map_err(Error::bug)
    }

    pub(super) fn role(&self) -> Role {
        if matches!(self, Self::Source(_)) { Role::Source } else { Role::Sink }
    }

    /// Users read this JSON too, so it leaves out the options that were not given.
    pub(super) fn to_json(&self) -> Result<String> {
        let value = match self {
            Self::Source(settings) => serde_json::to_value(settings),
            Self::Sink(settings) => serde_json::to_value(settings),
        };
        let mut value = value.map_err(Error::bug)?;
        let unset = [Value::Null, Value::Bool(false), Value::Array(Vec::new())];
        if let Some(members) = value.as_object_mut() {
            members.retain(|_, value| !unset.contains(value));
        }
        Ok(value.to_string())
    }

    /// Fails if any option but `allowed` is given.
    pub(super) fn allow_only(&self, allowed: &str, reason: &str) -> Result<()> {
        let given: serde_json::Map<String, Value> =
            serde_json::from_str(&self.to_json()?).map_err(Error::bug)?;
        let Some(name) = given.keys().find(|name| *name != allowed) else { return Ok(()) };
        let name = if name == "corrects" { "on_conflict" } else { name };
        Err(Error::invalid(format!("{reason}, so the option {} is not for it", quote(name))))
    }

    /// Reads the options of `CREATE SOURCE`, or of `CREATE SINK` if `of` is given. Also returns
    /// whether the offsets are to be reset.
    pub(super) fn of_sql(of: Option<String>, options: &[(String, String)]) -> Result<(Self, bool)> {
        let known: &[&str] = if of.is_some() { &["key"] } else { &OF_SOURCES };
        let all = |name: &str| -> Vec<String> {
            options
                .iter()
                .filter(|(given, _)| given == name)
                .map(|(_, value)| value.clone())
                .collect()
        };
        for (name, _) in options {
            if !known.contains(&name.as_str()) {
                let alternatives = names::alternatives(name, "options", known.iter().copied());
                return Err(Error::invalid(format!(
                    "there is no option {}. {alternatives}",
                    quote(name)
                )));
            } else if all(name).len() > 1 && !REPEATED.contains(&name.as_str()) {
                return Err(Error::invalid(format!("the option {} is given twice", quote(name))));
            }
        }
        let one = |name: &str| all(name).pop();
        let list = |name: &str| one(name).map(|list| Mapping::items(&list)).unwrap_or_default();
        if let Some(of) = of {
            return Ok((Self::Sink(SinkSettings { of, key: list("key") }), false));
        }
        let is_second = |name: &str, values: [&str; 2]| {
            let given = one(name).unwrap_or_else(|| values[0].to_owned());
            let found = names::find(&given, values.into_iter());
            found
                .map(|index| index == 1)
                .ok_or_else(|| Error::invalid(format!("{name} is {}", values.join(" or "))))
        };
        let mut mapping = Mapping::default();
        mapping.entity_id = list("entity_id");
        mapping.id = list("id");
        mapping.event = all("event");
        mapping.event_fields = all("event_fields");
        mapping.time = one("time");
        mapping.event_type = one("type");
        mapping.source = one("source");
        mapping.trace = one("trace");
        mapping.unnest = one("unnest");
        mapping.table = one("table");
        mapping.message = one("message");
        mapping.time_format = one("time_format");
        mapping.date_order = one("date_order");
        mapping.timezone = one("timezone");
        mapping.repeated_time = one("repeated_time");
        mapping.key_format = one("key_format");
        let corrects = is_second("on_conflict", ["reject", "correct"])?;
        let settings = SourceSettings {
            entity_type: one("entity_type"),
            mapping,
            corrects,
            start: one("start"),
        };
        Ok((Self::Source(Box::new(settings)), is_second("reset_offsets", ["false", "true"])?))
    }
}

impl SourceSettings {
    pub(super) fn reader(&self, topic: &str, catalog: &Catalog) -> Result<MessageReader> {
        let known = |given: &str| {
            let types = catalog.tables.keys().map(String::as_str);
            types.clone().nth(names::find(given, types)?)
        };
        MessageReader::new(Request {
            name: topic,
            entity_type: self.entity_type.as_deref().map(|given| known(given).unwrap_or(given)),
            mapping: &self.mapping,
            earlier_mapping: None,
            fields: Vec::new(),
            store_zone: catalog.zone()?,
            schemas: catalog.schemas.clone(),
            compile: crate::import::compile,
            concealer: &crate::import::any_concealer,
        })
    }

    pub(super) fn start(&self, catalog: &Catalog) -> Result<Start> {
        let given = self.start.as_deref().unwrap_or("earliest").trim();
        if given.eq_ignore_ascii_case("earliest") {
            return Ok(Start::Earliest);
        } else if given.eq_ignore_ascii_case("latest") {
            return Ok(Start::Latest);
        } else if let Ok(offset) = given.parse::<i64>() {
            if offset < 0 {
                return Err(Error::invalid("the start is an offset below 0"));
            }
            return Ok(Start::Offset(offset));
        }
        let zone: Zone =
            self.mapping.timezone.as_deref().map_or_else(|| catalog.zone(), str::parse)?;
        let time = zone
            .read(given)
            .map_err(|error| error.at("the start is earliest, latest, an offset or a time"))?;
        Ok(Start::Time { millis: time.micros().div_euclid(1000) })
    }
}

impl SinkSettings {
    /// Returns the indexes of the key's columns.
    pub(super) fn key_among(&self, columns: &[String]) -> Result<Vec<usize>> {
        let known = columns.iter().map(String::as_str);
        let find = |name: &String| {
            names::find(name.trim(), known.clone()).ok_or_else(|| {
                Error::invalid(format!(
                    "{} has no column {} for the key. {}",
                    quote(&self.of),
                    quote(name),
                    names::alternatives(name, "columns", known.clone())
                ))
            })
        };
        self.key.iter().map(find).collect()
    }
}
