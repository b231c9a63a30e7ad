//! XES (IEEE 1849) is the format of process mining's event logs. A log has traces, a trace has
//! events, and both have typed attributes. An event also gets those of its trace, with `case:` in
//! front.

use reprise_model::json;

use super::xml::{Element, Elements};
use super::{DefaultMapping, flattened, number_or_text, truth_or_text};
use crate::read::{Input, Records};

pub const DEFAULT_MAPPING: DefaultMapping = DefaultMapping {
    entity_type: "cases",
    entity_id: "case:concept:name",
    time: "time:timestamp",
    event_type: "concept:name",
};

pub fn records(name: &str, input: Input) -> Records {
    flattened(Elements::new(name, input, 1).map(|element| Ok(events(&element?))))
}

fn events(element: &Element) -> Vec<String> {
    match element.name.as_str() {
        "event" => vec![json::object(attributes(element))],
        "trace" => {
            let of_case = attributes(element).map(|(key, value)| (format!("case:{key}"), value));
            let of_case: Vec<(String, String)> = of_case.collect();
            let events = element.children.iter().filter(|child| child.name == "event");
            let own = |event| attributes(event).map(|(key, value)| (key.to_owned(), value));
            events.map(|event| json::object(of_case.iter().cloned().chain(own(event)))).collect()
        }
        _ => Vec::new(),
    }
}

/// Returns an element's attributes, each with its value as JSON.
fn attributes(element: &Element) -> impl Iterator<Item = (&str, String)> {
    let attributes = element.children.iter().filter(|child| child.name != "event");
    attributes.map(|attribute| (attribute.attribute("key"), value(attribute)))
}

fn value(attribute: &Element) -> String {
    let text = attribute.attribute("value");
    match attribute.name.as_str() {
        "int" | "float" => number_or_text(text),
        "boolean" => truth_or_text(text),
        "container" => json::object(attributes(attribute)),
        "list" => {
            // Logs from before the standard have the items directly in the list.
            let values = attribute.children.iter().find(|child| child.name == "values");
            let items = attributes(values.unwrap_or(attribute)).map(|item| json::object([item]));
            format!("[{}]", items.collect::<Vec<_>>().join(","))
        }
        _ => json::string(text),
    }
}
