//! OCEL 2.0 is the format of process mining's object-centric event logs, in JSON or XML.
//!
//! Each object is an entity, of the entity type that its own type names. An event is about several
//! objects, so each of them gets a copy, and the copies share the field `ocel_event`. An object's
//! attributes become events too, one for each time at which some of them change.

use std::collections::{BTreeMap, HashMap, HashSet};

use reprise_model::json::{self, Json};
use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::xml::{self, Element, Elements};
use super::{first_key, flattened, number_or_text, truth_or_text};
use crate::ids::joined_id;
use crate::read::{Input, Records};

/// The standard gives an object's first attributes this time.
const BEGINNING: &str = "1970-01-01T00:00:00Z";
/// Events about no object, and objects that the log does not list, get this entity type.
const UNTYPED: &str = "untyped";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Log {
    object_types: Vec<Declared>,
    event_types: Vec<Declared>,
    objects: Vec<Item>,
    events: Vec<Item>,
}

/// The log declares its types and their attributes in this one form.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Declared {
    name: String,
    r#type: String,
    attributes: Vec<Declared>,
}

/// An item is an object or an event.
#[derive(Deserialize)]
struct Item {
    id: String,
    r#type: String,
    #[serde(default)]
    time: String,
    attributes: Option<Vec<Attribute>>,
    relationships: Option<Vec<Relationship>>,
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    time: Option<String>,
    value: Box<RawValue>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Relationship {
    object_id: String,
    qualifier: Option<String>,
}

pub fn is_json(start: &[u8]) -> bool {
    let has = |key: &str| memchr::memmem::find(start, key.as_bytes()).is_some();
    match first_key(start) {
        Some(b"objectTypes" | b"eventTypes") => true,
        Some(b"objects" | b"events") => has("\"objectTypes\"") && has("\"eventTypes\""),
        _ => false,
    }
}

pub fn is_xml(start: &[u8]) -> bool {
    xml::has_element(start, "object-types") || xml::has_element(start, "event-types")
}

impl Log {
    pub fn of_json(text: &[u8]) -> Result<Self> {
        serde_json::from_slice(text).map_err(|error| Error::invalid(error).at("it is no OCEL 2.0"))
    }

    pub fn of_xml(name: &str, input: Input) -> Result<Self> {
        let mut log = Self::default();
        for element in Elements::new(name, input, 2) {
            let element = element?;
            match element.name.as_str() {
                "object-type" => log.object_types.push(Declared::of(&element)),
                "event-type" => log.event_types.push(Declared::of(&element)),
                "object" => log.objects.push(Item::of(&element)?),
                "event" => log.events.push(Item::of(&element)?),
                _ => {}
            }
        }
        Ok(log)
    }

    /// Gives events in their own JSON form. With `entity_type`, all objects are entities of that
    /// type.
    pub fn records(self, entity_type: Option<String>) -> Records {
        let relationships = self.events.iter().flat_map(|it| it.relationships.iter().flatten());
        let related = relationships.map(|it| it.object_id.clone()).collect();
        let types = self.objects.iter().map(|it| (it.id.clone(), it.r#type.clone())).collect();
        let object_types = self.object_types;
        let event_types = self.event_types;
        let writer = Writer { entity_type, object_types, event_types, types, related };
        let objects = self.objects.into_iter().map(|object| (object, true));
        let items = objects.chain(self.events.into_iter().map(|event| (event, false)));
        flattened(items.map(move |(item, is_object)| match is_object {
            true => writer.object(&item),
            false => writer.event(&item),
        }))
    }
}

impl Declared {
    fn of(element: &Element) -> Self {
        Self {
            name: element.attribute("name").to_owned(),
            r#type: element.attribute("type").to_owned(),
            attributes: element.grandchildren("attribute").map(Self::of).collect(),
        }
    }
}

impl Item {
    fn of(element: &Element) -> Result<Self> {
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let attribute = |attribute: &Element| {
            Ok(Attribute {
                name: attribute.attribute("name").to_owned(),
                time: given(attribute.attribute("time")),
                value: serde_json::value::to_raw_value(&attribute.text).map_err(Error::bug)?,
            })
        };
        let relationship = |relationship: &Element| Relationship {
            object_id: relationship.attribute("object-id").to_owned(),
            qualifier: given(relationship.attribute("qualifier")),
        };
        // The standard's own example calls a relationship `object`, and its schema `relobj`.
        let related = ["relationship", "relobj", "object"].map(|name| element.grandchildren(name));
        let attributes = element.grandchildren("attribute").map(attribute);
        Ok(Self {
            id: element.attribute("id").to_owned(),
            r#type: element.attribute("type").to_owned(),
            time: element.attribute("time").to_owned(),
            attributes: Some(attributes.collect::<Result<_>>()?),
            relationships: Some(related.into_iter().flatten().map(relationship).collect()),
        })
    }

    /// Returns an attribute's name, and its value as JSON of the type that is declared for it.
    fn member<'a>(&self, types: &[Declared], attribute: &'a Attribute) -> Result<Member<'a>> {
        let declared =
            types.iter().filter(|it| it.name == self.r#type).flat_map(|it| &it.attributes);
        let mut declared =
            declared.filter(|it| it.name == attribute.name).map(|it| it.r#type.as_str());
        let value = match (Json::parse(attribute.value.get())?, declared.next_back()) {
            (Json::String(text), Some("integer" | "float")) => number_or_text(&text),
            (Json::String(text), Some("boolean")) => truth_or_text(&text),
            _ => attribute.value.get().to_owned(),
        };
        Ok((&attribute.name, value))
    }
}

type Member<'a> = (&'a str, String);

struct Writer {
    entity_type: Option<String>,
    object_types: Vec<Declared>,
    event_types: Vec<Declared>,
    /// This maps each object's id to its type.
    types: HashMap<String, String>,
    /// Some event is about each of these objects.
    related: HashSet<String>,
}

impl Writer {
    fn object(&self, object: &Item) -> Result<Vec<String>> {
        let mut changes: BTreeMap<&str, Vec<Member<'_>>> = BTreeMap::new();
        for attribute in object.attributes.iter().flatten() {
            let time = attribute.time.as_deref().unwrap_or(BEGINNING);
            changes.entry(time).or_default().push(object.member(&self.object_types, attribute)?);
        }
        if let Some(others) = object.relationships.as_ref().filter(|others| !others.is_empty()) {
            let others = serde_json::to_string(others).map_err(Error::bug)?;
            let first = changes.keys().next().copied().unwrap_or(BEGINNING);
            changes.entry(first).or_default().push(("ocel_relationships", others));
        }
        if changes.is_empty() && !self.related.contains(&object.id) {
            changes.insert(BEGINNING, Vec::new());
        }
        let write = |(time, members): (&str, _)| {
            self.write(&object.id, &format!("attributes at {time}"), "attributes", time, members)
        };
        Ok(changes.into_iter().map(write).collect())
    }

    fn event(&self, event: &Item) -> Result<Vec<String>> {
        let attributes = event.attributes.iter().flatten();
        let members = attributes.map(|attribute| event.member(&self.event_types, attribute));
        let mut members = members.collect::<Result<Vec<_>>>()?;
        members.push(("ocel_event", json::string(&event.id)));
        let mut qualifiers: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for related in event.relationships.iter().flatten() {
            qualifiers.entry(&related.object_id).or_default().extend(related.qualifier.as_deref());
        }
        if qualifiers.is_empty() {
            qualifiers.insert(&event.id, Vec::new());
        }
        let write = |(object, qualifiers): (&str, Vec<&str>)| {
            let mut members = members.clone();
            members.push(("ocel_qualifier", json::string(&qualifiers.join(", "))));
            self.write(object, &event.id, &event.r#type, &event.time, members)
        };
        Ok(qualifiers.into_iter().map(write).collect())
    }

    fn write(
        &self,
        object: &str,
        id: &str,
        event_type: &str,
        time: &str,
        mut members: Vec<Member<'_>>,
    ) -> String {
        let object_type = self.types.get(object).map_or(UNTYPED, String::as_str);
        if self.entity_type.is_some() {
            members.push(("ocel_type", json::string(object_type)));
        }
        let header = [
            ("entity_type", self.entity_type.as_deref().unwrap_or(object_type)),
            ("entity_id", object),
            ("event_id", &joined_id([id, object].into_iter())),
            ("event_type", event_type),
            ("business_time", time),
        ];
        let header = header.map(|(name, text)| (name, json::string(text)));
        json::object(header.into_iter().chain([("payload", json::object(members))]))
    }
}
