//! A target often makes its own ids, which differ from the recorded ones. A `--capture` says where
//! an answer has such an id, so that later events can be sent with it.

use std::str::FromStr;

use reprise_model::{Error, Payload, Result};

use super::ParsedEvent;
use super::kinds::{KindContext, Kinds, TypedId};
use crate::message::{Message, Pattern, Step};
use crate::placeholder;

#[derive(Clone, Debug)]
pub struct Capture {
    in_answer: Pattern,
    field: Option<Pattern>,
}

impl FromStr for Capture {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (path, field) =
            text.split_once('=').map_or((text, None), |(path, field)| (path, Some(field)));
        Ok(Self { in_answer: path.parse()?, field: field.map(str::parse).transpose()? })
    }
}

/// Finds the first value that a pattern matches, with its path. In `Location` the value is the last
/// segment, and in `Set-Cookie` it is the cookie's value.
fn find(message: &Message, pattern: &Pattern) -> Option<(Vec<Step>, String)> {
    let mut found = None;
    message.clone().edit(&mut |path, value| {
        if found.is_none() && pattern.matches(path) {
            found = Some((path.to_vec(), value.to_owned()));
        }
        None
    });
    let (path, value) = found?;
    match &path[..] {
        [Step::Header(name)] if name.eq_ignore_ascii_case("location") => {
            let mut segments = value.split(['?', '#']).next()?.trim_end_matches('/').rsplit('/');
            // A redirect to `/home` names no new thing.
            let id = segments
                .next()
                .filter(|id| id.contains(|it: char| it.is_ascii_digit()))?
                .to_owned();
            Some((vec![Step::Segment(segments.next().unwrap_or_default().to_owned())], id))
        }
        [Step::Header(name)] if name.eq_ignore_ascii_case("set-cookie") => {
            let (name, value) = value.split(';').next()?.split_once('=')?;
            Some((vec![Step::Name(name.to_owned())], value.trim().to_owned()))
        }
        _ => Some((path, value)),
    }
}

impl Capture {
    /// Returns the id that a target's answer has.
    pub fn made(&self, answer: &Message) -> Option<String> {
        find(answer, &self.in_answer).map(|(_, id)| id)
    }

    /// Returns the recorded id that the target's answer to this event will replace. A token does
    /// not count, since it is bound to its placeholder without any flag.
    pub fn recorded(&self, parsed: &ParsedEvent, kinds: &Kinds) -> Option<TypedId> {
        let event = &parsed.stored.event;
        let (path, id) = match (&self.field, &parsed.call, &event.payload) {
            (None, Some(call), _) => find(&call.response, &self.in_answer)?,
            (None, None, _) => (Vec::new(), event.entity_id.clone()),
            (Some(field), Some(call), _) => find(&call.request, field)?,
            (Some(field), None, Payload::Json(text)) => {
                (vec![Step::Name(field.last_name())], field.find_in_json(text)?)
            }
            _ => return None,
        };
        let named = kinds.at(&path, &id, &KindContext::default()).into_iter().next();
        let named = named.or_else(|| {
            let (path, located) =
                find(&parsed.call.as_ref()?.response, &"header:location".parse().ok()?)?;
            kinds
                .at(&path, &id, &KindContext::default())
                .into_iter()
                .next()
                .filter(|_| located == id)
        });
        // A call whose entity is given by its answer has made that entity.
        let is_entity = id == event.entity_id
            && parsed.call.as_ref().is_none_or(|call| {
                let request = format!("{} {}", call.path, call.request.text());
                !reprise_model::names::mentions(request.as_bytes(), &id)
            });
        let kind = named.or_else(|| kinds.of_name(&event.entity_type).filter(|_| is_entity));
        let bare = [Step::Name("id".to_owned())];
        let kind =
            kind.or_else(|| kinds.at(&bare, &id, &KindContext::of(parsed)).into_iter().next());
        (!placeholder::is_in(&id)).then(|| TypedId { kind: kind.unwrap_or_default(), id })
    }
}
