//! Prints what a dry run has seen.

use reprise_engine::{Preview, Value, Zone};

use crate::failure::Result;
use crate::output;

const SHOWN_CHARS: usize = 40;

pub fn show(Preview { events, types }: Preview, zone: Option<&Zone>) -> Result {
    if events.is_empty() {
        return Ok(());
    }
    let cell = |text: &str| match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => Value::Text(format!("{}…", &text[..end])),
        None => Value::Text(text.to_owned()),
    };
    let mut fields: Vec<&str> = Vec::new();
    for (name, _) in events.iter().flat_map(|event| &event.fields) {
        if !fields.contains(&name.as_str()) {
            fields.push(name);
        }
    }
    let in_zone = |time: &str| zone.and_then(|zone| Some(zone.format(zone.read(time).ok()?)));
    let rows: Vec<Vec<Value>> = events
        .iter()
        .map(|event| {
            let time = in_zone(&event.business_time).unwrap_or_else(|| event.business_time.clone());
            let field = |name: &&str| {
                event.fields.iter().find(|(own, _)| own == name).map_or("", |(_, text)| text)
            };
            let header =
                [&event.entity_id, &time, &event.event_type, &event.event_id].map(String::as_str);
            header.into_iter().chain(fields.iter().map(field)).map(cell).collect()
        })
        .collect();
    let names = ["entity_id", "business_time", "event_type", "event_id"].into_iter().chain(fields);
    let names: Vec<String> = names.map(str::to_owned).collect();
    output::line(format!("The first events:\n{}", output::table(&names, &rows)))?;
    let types: Vec<Vec<Value>> =
        types.into_iter().map(|row| row.map(Value::Text).to_vec()).collect();
    let names = output::names(["entity_type", "field", "type"]);
    output::line(format!("The types of the fields:\n{}", output::table(&names, &types)))
}
