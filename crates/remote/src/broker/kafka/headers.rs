//! Kafka lets a message have one header several times, and an event's tags have each name once.
//! So the last value keeps the name, and the earlier ones become `NAME#1`, `NAME#2` and so on.

use std::collections::{BTreeMap, HashMap};

use reprise_model::message::Blob;

pub fn by_name<'a>(headers: impl Iterator<Item = (&'a str, Blob)>) -> BTreeMap<String, Blob> {
    let mut named = BTreeMap::new();
    let mut repeats: HashMap<&str, usize> = HashMap::new();
    for (name, value) in headers {
        if let Some(earlier) = named.insert(name.to_owned(), value) {
            let number = repeats.entry(name).or_default();
            *number += 1;
            named.insert(format!("{name}#{number}"), earlier);
        }
    }
    named
}

/// Undoes [`by_name`].
pub fn as_sent(named: &BTreeMap<String, Blob>) -> Vec<(&str, &Blob)> {
    let mut headers = Vec::with_capacity(named.len());
    for (name, value) in named {
        let repeat = name.rsplit_once('#').filter(|(plain, _)| named.contains_key(*plain));
        let repeat = repeat.and_then(|(plain, number)| Some((plain, number.parse().ok()?)));
        headers.push((repeat.unwrap_or((name, usize::MAX)), value));
    }
    headers.sort_by_key(|(place, _)| *place);
    headers.into_iter().map(|((name, _), value)| (name, value)).collect()
}
