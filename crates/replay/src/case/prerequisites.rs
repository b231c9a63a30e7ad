//! Some things are known of a case's events before any trial. An event cannot work without the one
//! that gives it a token or an id, and the events of one entity or trace tend to matter together.
//! The search uses both to need fewer trials.

use std::collections::HashMap;

use reprise_model::Result;

use super::Case;
use crate::rewrite::{ByTypedId, Ids};
use crate::secrets::{Secrets, Tokens};

/// Lists for each sent event the earlier ones that give it a token or an id.
pub fn of(case: &Case) -> Result<Vec<Vec<usize>>> {
    let ids =
        Ids::new(case.settings.spec()?.id_options(), 0, &Default::default(), Secrets::default());
    let mut issuers = HashMap::<String, Vec<usize>>::new();
    let mut makers = ByTypedId::default();
    let mut all = Vec::new();
    for (number, entry) in case.sent().enumerate() {
        let parsed = entry.parsed()?;
        let mut required =
            if makers.is_empty() { Vec::new() } else { ids.mentioned(&parsed, &makers) };
        let tokens = parsed.call.as_deref().map(Tokens::of).unwrap_or_default();
        // A cookie that many logins set is best taken from the one that is needed anyway.
        let mut choices: Vec<&Vec<usize>> =
            tokens.used.iter().filter_map(|it| issuers.get(it)).collect();
        choices.sort_by_key(|choices| choices.len());
        for choices in choices {
            let has_one = required.iter().any(|giver| choices.binary_search(giver).is_ok());
            if !has_one && let Some(last) = choices.last() {
                required.push(*last);
            }
        }
        all.push(required);
        for token in tokens.issued {
            issuers.entry(token).or_default().push(number);
        }
        // A call that only reads an id, or that already knows it, has not made it.
        for (_, typed_id) in ids.to_capture(&parsed) {
            let makes = parsed.call.as_ref().is_none_or(|call| {
                call.method != "GET" && !call.path.split(['/', '?']).any(|part| part == typed_id.id)
            });
            if makes && makers.get(&typed_id).is_none() {
                makers.insert(&typed_id, number);
            }
        }
    }
    Ok(all)
}

/// Returns two groupings of the sent events, by entity and by trace. Each has the number of every
/// event's group.
pub fn groupings(case: &Case) -> [Vec<usize>; 2] {
    let mut entities = HashMap::new();
    let mut traces = HashMap::new();
    let each = case.sent().enumerate().map(|(number, entry)| {
        let event = &entry.stored.event;
        let entity = *entities.entry((&event.entity_type, &event.entity_id)).or_insert(number);
        let is_alone = entry.trace().is_empty();
        (entity, if is_alone { number } else { *traces.entry(entry.trace()).or_insert(number) })
    });
    <(Vec<_>, Vec<_>)>::from_iter(each).into()
}
