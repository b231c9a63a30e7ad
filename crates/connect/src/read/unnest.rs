//! `--unnest`: one record for each element of an array.
//!
//! The element's members join those of the object around it. Where both have one name, the
//! element's gets the array's name in front: `id` and `items_id`.

use reprise_model::json::{self, Path, Step};
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result};

use super::{Record, Records};
use crate::parser::text_of;

#[derive(Clone)]
pub struct Unnest {
    written: String,
    path: Path,
    /// The array's own name.
    pub name: String,
    keeps_surroundings: bool,
}

type Members = Vec<(String, String)>;

impl Unnest {
    pub fn new(written: &str) -> Result<Self> {
        let path = Path::parse(written.trim().trim_end_matches("[*]").trim_end_matches("[]"));
        match path.as_ref().map(|path| (path, path.0.last())) {
            Some((path, Some(Step::Key(name)))) => Ok(Self {
                written: written.to_owned(),
                path: path.clone(),
                name: name.clone(),
                keeps_surroundings: true,
            }),
            _ => Err(Error::invalid(format!(
                "--unnest: {} is not a path such as order.items",
                quote(written)
            ))),
        }
    }

    /// Gives the elements as they are.
    pub fn bare(self) -> Self {
        Self { keeps_surroundings: false, ..self }
    }

    /// The steps of `path` inside an element, if it leads through the array.
    pub fn inside<'a>(&self, path: &'a Path) -> Option<&'a [Step]> {
        let own = &self.path.0;
        let inside = path.0.strip_prefix(&own[..]).or(path.0.strip_prefix(&own[own.len() - 1..]));
        inside.filter(|steps| !steps.is_empty())
    }

    pub fn apply(self, file: &str, records: Records) -> Records {
        let (file, mut has_array) = (file.to_owned(), false);
        // The `None` at the end is where a path that never fitted is reported.
        let numbered = (1..).zip(records.map(Some).chain([None]));
        Box::new(numbered.flat_map(move |(number, record)| -> Records {
            let elements = match record {
                Some(record) => record.and_then(|record| {
                    let place =
                        record.line.map_or(format!("row {number}"), |line| format!("line {line}"));
                    self.elements(&record).map_err(|error| error.at(format!("{file}, {place}")))
                }),
                None if has_array => Ok(None),
                None => Err(Error::invalid(format!(
                    "{file}: no object has an array at {}, which --unnest names",
                    quote(&self.written)
                ))),
            };
            has_array |= matches!(elements, Ok(Some(_)));
            elements
                .unwrap_or_else(|error| Some(Box::new(std::iter::once(Err(error)))))
                .unwrap_or_else(|| Box::new(std::iter::empty()))
        }))
    }

    pub fn elements(&self, record: &Record) -> Result<Option<Records>> {
        let text = text_of(&record.bytes)?;
        let elements = match self.path.find(text)? {
            None | Some("null") => return Ok(None),
            Some(array) if array.starts_with('[') => json::raw_elements(array)?,
            Some(_) => {
                return Err(Error::invalid(format!("{} is not an array", quote(&self.written))));
            }
        };
        let elements: Vec<String> = elements.into_iter().map(str::to_owned).collect();
        let around = self.keeps_surroundings.then(|| without(text, &self.path.0)).transpose()?;
        // In a file that is one object, its first line is no help.
        let (name, line) = (self.name.clone(), record.line.filter(|line| *line > 1));
        Ok(Some(Box::new(elements.into_iter().map(move |element| {
            let text = match &around {
                Some(around) => joined(around, &name, &element)?,
                None => element,
            };
            Ok(Record { bytes: text.into_bytes(), line })
        }))))
    }
}

/// An object's members, but for the value at `steps`.
fn without(object: &str, steps: &[Step]) -> Result<Members> {
    let members = json::raw_members(object)?.into_iter();
    let mut members: Members =
        members.map(|(name, raw)| (name.into_owned(), raw.to_owned())).collect();
    if let [Step::Key(key), rest @ ..] = steps
        && let Some(index) = names::find(key, members.iter().map(|(name, _)| name.as_str()))
    {
        let has_more = matches!(rest, [Step::Key(_), ..]);
        let inner = if has_more { without(&members[index].1, rest)? } else { Vec::new() };
        if inner.is_empty() {
            members.remove(index);
        } else {
            members[index].1 = json::object(inner);
        }
    }
    Ok(members)
}

fn joined(around: &Members, array: &str, element: &str) -> Result<String> {
    let own = if element.starts_with('{') {
        json::raw_members(element)?
    } else {
        vec![(array.into(), element)]
    };
    let own = own.into_iter().map(|(name, raw)| {
        let mut name = name.into_owned();
        while around.iter().any(|(taken, _)| taken.eq_ignore_ascii_case(&name)) {
            name = format!("{array}_{name}");
        }
        (name, raw)
    });
    Ok(json::object(around.iter().map(|(name, raw)| (name.clone(), raw.as_str())).chain(own)))
}
