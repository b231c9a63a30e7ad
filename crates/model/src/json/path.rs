//! A path such as `$.customer.phones[0]` leads into nested JSON.
//!
//! Mappings, `json_value` and the rules of a replay all spell a path in this one way. The leading `$`
//! is optional, and a name with a dot in it is written `["a.b"]` or `['a.b']`.

use super::{raw_elements, raw_members};
use crate::{Result, limits, names};

/// A selector is one part of a written path. Only some users of paths allow the wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector<'a> {
    Name(&'a str),
    Index(usize),
    /// It is written `.*`.
    AnyName,
    /// It is written `[*]` or `[]`.
    AnyIndex,
}

/// Splits a path into its parts. It gives none if the text is no path.
pub fn selectors(text: &str) -> Option<Vec<Selector<'_>>> {
    let after_root =
        text.strip_prefix('$').filter(|it| it.is_empty() || it.starts_with(['.', '[']));
    let mut rest = after_root.unwrap_or(text);
    let mut selectors = Vec::new();
    while !rest.is_empty() && selectors.len() <= limits::JSON_DEPTH {
        let (selector, after) = first_selector(rest)?;
        selectors.push(selector);
        rest = after;
    }
    rest.is_empty().then_some(selectors)
}

/// Returns the first part of a path, and the text after it.
fn first_selector(text: &str) -> Option<(Selector<'_>, &str)> {
    for (opening, closing) in [("[\"", "\"]"), ("['", "']")] {
        if let Some(quoted) = text.strip_prefix(opening) {
            return quoted.split_once(closing).map(|(name, after)| (Selector::Name(name), after));
        }
    }
    if let Some(inside) = text.strip_prefix('[') {
        return match inside.split_once(']')? {
            ("" | "*", after) => Some((Selector::AnyIndex, after)),
            (index, after) => Some((Selector::Index(index.parse().ok()?), after)),
        };
    }
    let text = text.strip_prefix('.').unwrap_or(text);
    match text.split_at(text.find(['.', '[']).unwrap_or(text.len())) {
        ("", _) => None,
        ("*", after) => Some((Selector::AnyName, after)),
        (name, after) => Some((Selector::Name(name), after)),
    }
}

/// A path leads to one value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl Path {
    pub fn parse(text: &str) -> Option<Self> {
        Self::of(selectors(text)?)
    }

    /// A path has no wildcards. So `*` is a name like any other, and `[*]` gives no path.
    pub fn of<'a>(selectors: impl IntoIterator<Item = Selector<'a>>) -> Option<Self> {
        let step = |selector| match selector {
            Selector::Name(name) => Some(Step::Key(name.to_owned())),
            Selector::AnyName => Some(Step::Key("*".to_owned())),
            Selector::Index(index) => Some(Step::Index(index)),
            Selector::AnyIndex => None,
        };
        selectors.into_iter().map(step).collect::<Option<_>>().map(Self)
    }

    /// Returns the value at this path, as it was written. Keys match in any letter case.
    pub fn find<'a>(&self, mut text: &'a str) -> Result<Option<&'a str>> {
        for step in &self.0 {
            let inner = match (step, text.trim_ascii_start().as_bytes().first()) {
                (Step::Key(key), Some(b'{')) => {
                    let members = raw_members(text)?;
                    let found = names::find(key, members.iter().map(|(name, _)| &**name));
                    found.map(|index| members[index].1)
                }
                (Step::Index(index), Some(b'[')) => raw_elements(text)?.get(*index).copied(),
                _ => None,
            };
            let Some(inner) = inner else { return Ok(None) };
            text = inner;
        }
        Ok(Some(text))
    }
}
