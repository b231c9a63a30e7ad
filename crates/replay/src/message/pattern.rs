//! A path leads to one value in a message, and a pattern matches paths. The pattern
//! `$.items[*].price` starts at the top, while a bare `price` matches at any depth.

use std::str::FromStr;

use reprise_model::json::{Selector, selectors};
use reprise_model::{Error, Result};

/// A path is a series of these steps from a message towards a value in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// This is a member of JSON, a form or a query.
    Name(String),
    Index(usize),
    /// This is a header of a message, or a tag of an event.
    Header(String),
    /// This is a segment of a URL's path. It is named by the segment before it, so the `7` of
    /// `/orders/7` has the name `orders`.
    Segment(String),
}

impl Step {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) | Self::Header(name) | Self::Segment(name) => Some(name),
            Self::Index(_) => None,
        }
    }

    /// Returns the name of the last step that has one. For `items[2]`, that is `items`.
    pub fn last_name(path: &[Self]) -> Option<&str> {
        path.iter().rev().find_map(Self::name)
    }
}

/// A pattern matches the value that it names, and everything inside that value.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// A pattern that does not start at the top matches at any depth.
    is_from_top: bool,
    /// A step that is `None` matches any name or index.
    steps: Vec<Option<Step>>,
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || {
            Error::invalid(
                "give a name such as email, or a path such as $.items[*].price or header:NAME",
            )
        };
        let text = text.trim();
        if let Some(name) = text.strip_prefix("header:") {
            return Ok(Self {
                is_from_top: true,
                steps: vec![Some(Step::Header(name.trim().to_owned()))],
            });
        }
        let at_any_depth = text.strip_prefix("$..");
        let is_rooted = text == "$" || text.starts_with("$.") || text.starts_with("$[");
        let is_from_top = is_rooted && at_any_depth.is_none();
        let step = |selector| match selector {
            Selector::Name(name) => Some(Step::Name(name.to_owned())),
            Selector::Index(index) => Some(Step::Index(index)),
            Selector::AnyName | Selector::AnyIndex => None,
        };
        let selectors = selectors(at_any_depth.unwrap_or(text)).ok_or_else(wrong)?;
        let steps: Vec<Option<Step>> = selectors.into_iter().map(step).collect();
        if steps.is_empty() && !is_from_top {
            Err(wrong())
        } else {
            Ok(Self { is_from_top, steps })
        }
    }
}

impl Pattern {
    /// A name such as `card.number` or `card[number]` also counts as two steps.
    pub fn matches(&self, path: &[Step]) -> bool {
        let is_compound =
            |step: &Step| matches!(step, Step::Name(name) if name.contains(['.', '[']));
        let split = |step: &Step| match step {
            Step::Name(name) => form_path(name),
            other => vec![other.clone()],
        };
        self.matches_steps(path)
            || (path.iter().any(is_compound)
                && self.matches_steps(&path.iter().flat_map(split).collect::<Vec<_>>()))
    }

    fn matches_steps(&self, path: &[Step]) -> bool {
        let starts = if self.is_from_top { 1 } else { path.len() };
        (0..starts).any(|start| self.leads(&self.steps, &path[start..]))
    }

    fn leads(&self, wanted: &[Option<Step>], path: &[Step]) -> bool {
        let ([first, others @ ..], [step, rest @ ..]) = (wanted, path) else {
            return wanted.is_empty() && !matches!(path, [Step::Header(_) | Step::Segment(_)]);
        };
        let is_same = |one: &str, other: &str| {
            one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
        };
        match (first, step) {
            (Some(Step::Name(name)), Step::Name(found))
            | (Some(Step::Header(name)), Step::Header(found)) => {
                is_same(name, found) && self.leads(others, rest)
            }
            (Some(Step::Name(name)), Step::Header(found)) => {
                !self.is_from_top && others.is_empty() && is_same(name, found)
            }
            // `items.price` means each item's.
            (Some(Step::Name(_)), Step::Index(_)) => self.leads(wanted, rest),
            (Some(Step::Index(index)), Step::Index(found)) => {
                index == found && self.leads(others, rest)
            }
            (None, Step::Name(_) | Step::Index(_)) => self.leads(others, rest),
            _ => false,
        }
    }

    /// Returns the last name in the pattern, in lower case.
    pub fn last_name(&self) -> String {
        self.steps
            .iter()
            .flatten()
            .filter_map(Step::name)
            .next_back()
            .unwrap_or_default()
            .to_lowercase()
    }

    /// Spells a path as a pattern, with `[*]` for every index.
    pub fn spell(path: &[Step]) -> String {
        path.iter().fold("$".to_owned(), |text, step| match step.name() {
            Some(name) if !name.is_empty() && name != "*" && !name.contains(['.', '[']) => {
                format!("{text}.{name}")
            }
            Some(name) => format!("{text}['{name}']"),
            None => text + "[*]",
        })
    }
}

/// Splits the name of a form's field into steps. `card[number]` means the same as `card.number`.
pub fn form_path(name: &str) -> Vec<Step> {
    let steps = name.split(['[', ']', '.']).filter(|part| !part.is_empty());
    steps
        .map(|part| part.parse().map_or_else(|_| Step::Name(part.to_owned()), Step::Index))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_what_it_names_and_what_is_inside() {
        let name = |name: &str| Step::Name(name.to_owned());
        let path = [name("items"), Step::Index(2), name("Price"), name("a.b")];
        let matches = |text: &str| text.parse::<Pattern>().unwrap().matches(&path);
        for text in [
            "$",
            "$.items",
            "$.items[*].price",
            "$.items[2]",
            "$.items.price",
            "price",
            "$..price",
            "$.*[].price['a.b']",
            &Pattern::spell(&path),
        ] {
            assert!(matches(text), "{text}");
        }
        for text in ["$.price", "$.items[1]", "pri", "header:items", "$.items[*].price['a.b'].c"] {
            assert!(!matches(text), "{text}");
        }
        assert!(
            ["", "$.", "a[x]", "a..b", "a[1"].iter().all(|text| text.parse::<Pattern>().is_err())
        );
    }
}
