//! An id has a kind, so that order 1 is never taken for customer 1.
//!
//! A kind is read from the place of an id: `order_id`, `order.id` and `/orders/1` all give `order`.

use std::collections::HashMap;
use std::str::FromStr;

use reprise_model::{Error, Result};
use serde::{Deserialize, Serialize};

use super::ParsedEvent;
use crate::message::Step;
use crate::message::edit::is_whole_number;

const ID_WORDS: [&str; 4] = ["id", "ids", "no", "number"];
/// These names of members and segments say nothing about the kind of an id.
const VAGUE: [&str; 20] = [
    "",
    "add",
    "api",
    "attributes",
    "body",
    "create",
    "data",
    "details",
    "edit",
    "entity",
    "get",
    "new",
    "node",
    "payload",
    "response",
    "result",
    "results",
    "show",
    "update",
    "view",
];

/// Holds an id with its kind. A token's kind is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypedId {
    pub kind: String,
    pub id: String,
}

impl TypedId {
    pub fn token(placeholder: &str) -> Self {
        Self { kind: String::new(), id: placeholder.to_owned() }
    }
}

/// Holds one `--id-kind`: the kind that a name suggests, and the kind that it really means.
#[derive(Clone, Debug)]
pub struct Alias(String, String);

impl FromStr for Alias {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let kinds = text.split_once('=').and_then(|(name, other)| kind(name).zip(kind(other)));
        let wrong =
            || Error::invalid("give a name and the kind of its ids, as in buyer_id=customer");
        kinds.map(|(name, other)| Self(name, other)).ok_or_else(wrong)
    }
}

/// Splits a name such as `parentOrderId` or `x-order-id` into its words, in lower case.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut is_after_small = false;
    for letter in name.chars() {
        if letter.is_uppercase() && is_after_small {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
        is_after_small = letter.is_lowercase();
    }
    let words = spaced.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn names_an_id(name: &str) -> bool {
    let name = name.to_lowercase();
    ID_WORDS.iter().any(|ending| name.ends_with(ending))
}

/// Reads a kind from a name, or returns `None` if the name does not tell.
fn kind(name: &str) -> Option<String> {
    let name = words(name).join(" ");
    let stem = ID_WORDS.iter().find_map(|word| name.strip_suffix(word)).unwrap_or(&name).trim_end();
    let stem = Some(stem).filter(|stem| !VAGUE.contains(stem))?;
    let stem = if stem == "people" { "person" } else { stem };
    Some(stem.strip_suffix("ies").map_or_else(|| stem.to_owned(), |stem| format!("{stem}y")))
}

/// Returns a stem that is the same for a singular and its plural.
pub fn root(kind: &str) -> &str {
    kind.trim_end_matches(['s', 'e'])
}

/// Lists the kinds that a bare `id` can mean in one event.
#[derive(Clone, Default)]
pub struct KindContext {
    /// The likeliest kind comes first. A kind that has an id beside it counts only for that id.
    kinds: Vec<(String, Option<String>)>,
}

impl KindContext {
    pub fn of_path(url: &str) -> Self {
        let segments: Vec<&str> = url.split('?').next().unwrap_or(url).split('/').collect();
        let mut kinds = Vec::new();
        for (index, segment) in segments.iter().enumerate().rev() {
            let is_word = !segment.contains(|letter: char| letter.is_ascii_digit());
            if let Some(kind) = kind(segment).filter(|_| is_word) {
                let id = segments.get(index + 1).filter(|_| !kinds.is_empty());
                kinds.push((kind, id.map(|id| (*id).to_owned())));
            }
        }
        Self { kinds }
    }

    pub fn of(parsed: &ParsedEvent) -> Self {
        let event = &parsed.stored.event;
        let mut context =
            parsed.call.as_ref().map(|call| Self::of_path(&call.path)).unwrap_or_default();
        let id = Some(event.entity_id.clone()).filter(|_| !context.kinds.is_empty());
        context.kinds.extend(kind(&event.entity_type).map(|kind| (kind, id)));
        context
    }
}

#[derive(Clone, Default)]
pub struct Kinds {
    pub aliases: Vec<Alias>,
}

impl Kinds {
    fn resolved(&self, kind: String) -> String {
        let alias = self.aliases.iter().find(|alias| root(&alias.0) == root(&kind));
        alias.map_or(kind, |alias| alias.1.clone())
    }

    pub fn of_name(&self, name: &str) -> Option<String> {
        kind(name).map(|kind| self.resolved(kind))
    }

    /// Lists the kinds that a value at a path may have, the likeliest first. There are none unless
    /// the path says that the value is an id.
    pub fn at(&self, path: &[Step], value: &str, context: &KindContext) -> Vec<String> {
        let mut names = path.iter().rev().filter_map(Step::name);
        let last = names.next().unwrap_or_default();
        let is_aliased = kind(last).is_some_and(|kind| self.aliases.iter().any(|it| it.0 == kind));
        if !(names_an_id(last) || is_aliased || matches!(path, [Step::Segment(_)])) {
            return Vec::new();
        }
        if let Some(kind) = self.of_name(last).or_else(|| self.of_name(names.next()?)) {
            return vec![kind];
        }
        let fitting =
            context.kinds.iter().filter(|(_, id)| id.as_ref().is_none_or(|id| id == value));
        fitting.map(|(kind, _)| self.resolved(kind.clone())).collect()
    }
}

/// Maps ids to values. Two keys are equal if they have the same id, and their kinds have the same
/// [`root`].
#[derive(Clone)]
pub struct ByTypedId<T>(HashMap<String, Vec<(String, T)>>);

impl<T> Default for ByTypedId<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> ByTypedId<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, typed_id: &TypedId) -> Option<&T> {
        let known = self.0.get(&typed_id.id)?;
        known.iter().find(|(kind, _)| root(kind) == root(&typed_id.kind)).map(|(_, value)| value)
    }

    pub fn insert(&mut self, typed_id: &TypedId, value: T) {
        self.remove(typed_id);
        self.0.entry(typed_id.id.clone()).or_default().push((typed_id.kind.clone(), value));
    }

    pub fn remove(&mut self, typed_id: &TypedId) {
        let Some(known) = self.0.get_mut(&typed_id.id) else { return };
        known.retain(|(kind, _)| root(kind) != root(&typed_id.kind));
        if known.is_empty() {
            self.0.remove(&typed_id.id);
        }
    }

    /// Lists the kinds under which the map has an id.
    pub fn kinds_of(&self, id: &str) -> impl Iterator<Item = &str> {
        self.0.get(id).into_iter().flatten().map(|(kind, _)| kind.as_str())
    }

    /// Looks up an id that stands where one of `kinds` is expected. A whole number must be of one
    /// of them, since it may as well be an amount or the id of something else. Any other id is
    /// found without a kind.
    pub fn find(&self, id: &str, kinds: impl FnOnce() -> Vec<String>) -> Option<&T> {
        let known = self.0.get(id)?;
        let only = |is_meant: &dyn Fn(&str) -> bool| {
            let mut meant = known.iter().filter(|(kind, _)| is_meant(root(kind)));
            meant.next().filter(|_| meant.next().is_none()).map(|(_, value)| value)
        };
        // A `parent order` is a sort of `order`. An id without a kind fits any kind.
        let is_sort_of = |special: &str, general: &str| {
            special
                .strip_suffix(general)
                .is_some_and(|rest| rest.ends_with(' ') || general.is_empty())
        };
        let of_kind = |kind: &String| {
            let kind = root(kind);
            only(&|own| own == kind)
                .or_else(|| only(&|own| is_sort_of(kind, own) || is_sort_of(own, kind)))
        };
        kinds().iter().find_map(of_kind).or_else(|| only(&|_| !is_whole_number(id)))
    }
}
