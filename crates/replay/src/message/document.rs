//! A document is the meaning of a body or a query, without the order of members and the spelling of
//! numbers. So `{"a":1.50,"b":2}` and `{"b":2,"a":1.5}` are equal documents.

use std::collections::BTreeMap;

use reprise_model::json::{self, Json};
use reprise_model::value::Number;

use super::pattern::form_path;
use super::{Step, edit};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Document {
    /// A scalar is held as its JSON text.
    Value(String),
    List(Vec<Document>),
    Object(BTreeMap<String, Document>),
}

impl Document {
    pub fn of_text(text: &str) -> Self {
        Self::Value(json::string(text))
    }

    pub(super) fn of_json(raw: &str) -> Self {
        let parts = || {
            edit::parts(raw)
                .into_iter()
                .map(|(step, raw)| (step.name().unwrap_or_default().to_owned(), Self::of_json(raw)))
        };
        match Json::parse(raw) {
            Ok(Json::Object(_)) if json::raw_members(raw).is_ok() => {
                Self::Object(parts().collect())
            }
            Ok(Json::Array(_)) => Self::List(parts().map(|(_, element)| element).collect()),
            Ok(Json::String(text)) => Self::of_text(&text),
            Ok(Json::Number(digits)) if let Some(number) = Number::parse(digits) => {
                Self::Value(number.to_string())
            }
            _ => Self::Value(raw.to_owned()),
        }
    }

    pub fn of_form(text: &str) -> Self {
        let mut values: BTreeMap<String, Vec<Self>> = BTreeMap::new();
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            values.entry(name.into_owned()).or_default().push(Self::of_text(&value));
        }
        Self::of_members(values)
    }

    /// Builds an object. A name that occurs several times gets its values as a list.
    pub fn of_members(values: BTreeMap<String, Vec<Self>>) -> Self {
        let one_or_list = |mut values: Vec<Self>| {
            if values.len() == 1 { values.remove(0) } else { Self::List(values) }
        };
        Self::Object(values.into_iter().map(|(name, values)| (name, one_or_list(values))).collect())
    }

    /// Returns the steps that lead to a member. A form's `card[number]` is two steps.
    pub fn steps(name: &str) -> Vec<Step> {
        if name.ends_with(']') { form_path(name) } else { vec![Step::Name(name.to_owned())] }
    }

    /// Returns the document without the values that are ignored. `path` leads to the document
    /// itself.
    pub fn without(
        &self,
        path: &[Step],
        is_ignored: &impl Fn(&[Step]) -> bool,
        sorts_lists: bool,
    ) -> Option<Self> {
        let inner = |steps: &[Step], part: &Self| {
            part.without(&[path, steps].concat(), is_ignored, sorts_lists)
        };
        Some(match self {
            _ if is_ignored(path) => return None,
            Self::Value(_) => self.clone(),
            Self::Object(members) => Self::Object(
                members
                    .iter()
                    .filter_map(|(name, member)| {
                        Some((name.clone(), inner(&Self::steps(name), member)?))
                    })
                    .collect(),
            ),
            Self::List(elements) => {
                let mut elements: Vec<Self> = elements
                    .iter()
                    .enumerate()
                    .filter_map(|(index, element)| inner(&[Step::Index(index)], element))
                    .collect();
                if sorts_lists {
                    elements.sort();
                }
                Self::List(elements)
            }
        })
    }

    pub fn to_json(&self) -> String {
        match self {
            Self::Value(text) => text.clone(),
            Self::List(elements) => {
                format!("[{}]", elements.iter().map(Self::to_json).collect::<Vec<_>>().join(","))
            }
            Self::Object(members) => {
                let members = members
                    .iter()
                    .map(|(name, member)| format!("{}:{}", json::string(name), member.to_json()));
                format!("{{{}}}", members.collect::<Vec<_>>().join(","))
            }
        }
    }
}
