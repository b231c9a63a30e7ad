//! A template is a URL or JSON with placeholders such as `{entity_id}`. Each value is escaped for
//! the place where it stands, so that it cannot change the structure around it.

use reprise_model::json::{self, Json};
use reprise_model::names::{alternatives, quote};
use reprise_model::{Error, Payload, Result, StoredEvent, Zone, event_json};

use crate::message::edit::escaped;

const NAMES: [&str; 14] = [
    "event_id",
    "entity_type",
    "entity_id",
    "event_type",
    "business_time",
    "record_time",
    "position",
    "global_sequence",
    "shard_sequence",
    "source_system",
    "event_version",
    "trace_id",
    "tags",
    "payload",
];

pub struct Template {
    pieces: Vec<(String, Placeholder)>,
    end: String,
}

struct Placeholder {
    /// These names lead into the event's JSON form, as in `payload.total.cents`.
    names: Vec<String>,
    escaping: Escaping,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Escaping {
    Url,
    JsonValue,
    JsonString,
}

impl Template {
    pub fn of_url(text: &str) -> Result<Self> {
        Self::parse(text, Escaping::Url)
    }

    pub fn of_json(text: &str) -> Result<Self> {
        let template =
            Self::parse(text.trim_start_matches('\u{feff}').trim(), Escaping::JsonValue)?;
        Json::parse(&template.sample()).map_err(|error| error.at("the template"))?;
        Ok(template)
    }

    fn parse(text: &str, mut escaping: Escaping) -> Result<Self> {
        let mut pieces = Vec::new();
        let mut literal = String::new();
        let mut rest = text.chars();
        while let Some(letter) = rest.next() {
            let is_in_name = |letter: char| letter.is_alphanumeric() || "_.-".contains(letter);
            let name = rest
                .as_str()
                .split(|letter| !is_in_name(letter))
                .next()
                .filter(|_| letter == '{')
                .unwrap_or_default();
            if let Some(after) =
                rest.as_str()[name.len()..].strip_prefix('}').filter(|_| !name.is_empty())
            {
                let names: Vec<String> = name.split('.').map(str::to_owned).collect();
                if !NAMES.contains(&names[0].as_str()) {
                    return Err(Error::invalid(format!(
                        "there is no placeholder {}. A field is {{payload.NAME}}. {}",
                        quote(name),
                        alternatives(name, "placeholders", NAMES.into_iter())
                    )));
                }
                pieces.push((std::mem::take(&mut literal), Placeholder { names, escaping }));
                rest = after.chars();
                continue;
            }
            literal.push(letter);
            match (letter, escaping) {
                ('"', Escaping::JsonValue) => escaping = Escaping::JsonString,
                ('"', Escaping::JsonString) => escaping = Escaping::JsonValue,
                ('\\', Escaping::JsonString) => literal.extend(rest.next()),
                _ => {}
            }
        }
        Ok(Self { pieces, end: literal })
    }

    /// Fills every placeholder with `null`, so that the result's syntax can be checked.
    pub fn sample(&self) -> String {
        self.pieces
            .iter()
            .flat_map(|(literal, _)| [literal, "null"])
            .chain([self.end.as_str()])
            .collect()
    }

    pub fn fill(&self, stored: &StoredEvent, zone: &Zone) -> Result<String> {
        let event =
            if self.pieces.is_empty() { String::new() } else { event_json::write(stored, zone) };
        let mut text = String::new();
        for (literal, Placeholder { names, escaping }) in &self.pieces {
            if names.len() > 1
                && names[0] == "payload"
                && matches!(stored.event.payload, Payload::Protobuf { .. })
            {
                return Err(Error::invalid(
                    "placeholders reach the fields of JSON payloads, and this one is Protobuf",
                ));
            }
            let raw = names
                .iter()
                .try_fold(event.as_str(), |object, name| member(object, name))
                .unwrap_or("null");
            let value = Json::parse(raw)?;
            text += literal;
            match escaping {
                Escaping::Url if value.text().is_empty() => {
                    return Err(Error::invalid(format!(
                        "it has no {} for the URL",
                        names.join(".")
                    )));
                }
                Escaping::Url => text += &escaped(value.text()),
                Escaping::JsonValue => text += raw,
                Escaping::JsonString => {
                    let quoted = json::string(value.text());
                    text += &quoted[1..quoted.len() - 1];
                }
            }
        }
        Ok(text + &self.end)
    }
}

/// Names match in any letter case, as in SQL.
fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    let members = json::raw_members(object).ok()?;
    reprise_model::names::find(name, members.iter().map(|(name, _)| &**name))
        .map(|index| members[index].1)
}
