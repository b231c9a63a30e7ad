//! `--unnest` gives one record for each element of an array, through any arrays on the way to it.
//!
//! The element's members join those of the objects around it. Where both have one name, the
//! element's gets the array's name in front: `id` and `items_id`. Other arrays beside the way are
//! left out unless the mapping reads them, as a copy in every record would square the file's size.

use std::collections::BTreeSet;
use std::sync::Arc;

use reprise_model::json::{self, Path, Step};
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result};

use super::{Record, Records, text_of};

#[derive(Clone)]
pub struct Unnest {
    written: String,
    path: Path,
    /// This is the array's own name, without the path to it.
    pub name: String,
    surroundings: Surroundings,
    /// Each record also comes as the first release made it, with every array.
    gives_formers: bool,
}

/// This says which members of the objects around an element join it.
#[derive(Clone)]
enum Surroundings {
    None,
    /// All members join, except for arrays that have other names than these.
    Some(Vec<String>),
    All,
}

type Members = Vec<(String, String)>;

/// A walk finds the elements of one object's arrays, each with what is around it.
#[derive(Default)]
struct Found {
    elements: Vec<(Arc<Members>, String)>,
    has_array: bool,
    left_out: BTreeSet<String>,
}

/// A path may mark its arrays, as in `orders[*].items`, but need not.
pub fn parse_path(written: &str) -> Option<Path> {
    let selectors = json::selectors(written.trim())?;
    Path::of(selectors.into_iter().filter(|selector| *selector != json::Selector::AnyIndex))
}

impl Unnest {
    pub fn new(written: &str) -> Result<Self> {
        let path = parse_path(written).unwrap_or_default();
        let Some(Step::Key(name)) = path.0.last().cloned() else {
            return Err(Error::invalid(format!(
                "--unnest: {} is not a path such as order.items",
                quote(written)
            )));
        };
        let surroundings = Surroundings::Some(Vec::new());
        Ok(Self { written: written.to_owned(), path, name, surroundings, gives_formers: false })
    }

    /// Gives the elements as they are.
    pub fn bare(self) -> Self {
        Self { surroundings: Surroundings::None, ..self }
    }

    /// Keeps the arrays of these names.
    pub fn keeping(self, arrays: Vec<String>) -> Self {
        Self { surroundings: Surroundings::Some(arrays), ..self }
    }

    pub fn with_formers(self, gives_formers: bool) -> Self {
        Self { gives_formers, ..self }
    }

    /// Returns the steps of `path` inside an element, if it leads through the array.
    pub fn inside<'a>(&self, path: &'a Path) -> Option<&'a [Step]> {
        let own = &self.path.0;
        let inside = path.0.strip_prefix(&own[..]).or(path.0.strip_prefix(&own[own.len() - 1..]));
        inside.filter(|steps| !steps.is_empty())
    }

    /// Splits a path that turns off before the array. Returns the last key that the two share, and
    /// the steps after it.
    pub fn beside<'a>(&self, path: &'a Path) -> Option<(&'a str, &'a [Step])> {
        let shared = self.path.0.iter().zip(&path.0).take_while(|(own, it)| own == it).count();
        match &path.0[shared.checked_sub(1)?..] {
            [Step::Key(array), rest @ ..] => Some((array, rest)),
            _ => None,
        }
    }

    pub fn apply(self, file: &str, records: Records) -> Records {
        let file = file.to_owned();
        let mut has_array = false;
        let mut reported = BTreeSet::new();
        // The `None` at the end is where a path that never fitted is reported.
        let numbered = (1..).zip(records.map(Some).chain([None]));
        Box::new(numbered.flat_map(move |(number, record)| -> Records {
            let elements = match record {
                Some(record) => record.and_then(|record| {
                    let place =
                        record.line.map_or(format!("row {number}"), |line| format!("line {line}"));
                    let elements = self.elements(&record, &mut reported);
                    elements.map_err(|error| error.at(format!("{file}, {place}")))
                }),
                None if has_array => Ok(None),
                None => Err(Error::invalid(format!(
                    "{file}: no object has an array at {}, which --unnest names",
                    quote(&self.written)
                ))),
            };
            has_array |= matches!(elements, Ok(Some(_)));
            match elements {
                Ok(Some(elements)) => elements,
                Ok(None) => Box::new(std::iter::empty()),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        }))
    }

    /// `reported` has the arrays that a warning has named already.
    pub fn elements(
        &self,
        record: &Record,
        reported: &mut BTreeSet<String>,
    ) -> Result<Option<Records>> {
        let text = text_of(&record.bytes)?;
        let found = self.find(text, &self.surroundings)?;
        if !found.has_array {
            return Ok(None);
        }
        let formers = match self.gives_formers && !found.left_out.is_empty() {
            true => self.find(text, &Surroundings::All)?.elements,
            false => Vec::new(),
        };
        let mut formers = formers.into_iter();
        let unreported = found.left_out.iter().filter(|_| !found.elements.is_empty());
        let mut warnings: Vec<String> = unreported
            .filter(|name| reported.insert((*name).clone()))
            .map(|name| format!(
                "the array {} beside the rows is left out. Another import with --unnest can read it",
                quote(name)
            ))
            .collect();
        // In a file that is one object, its first line is no help.
        let line = record.line.filter(|line| *line > 1);
        let name = self.name.clone();
        let is_bare = matches!(self.surroundings, Surroundings::None);
        let write = move |(around, element): (Arc<Members>, String)| match is_bare {
            true => Ok(element.into_bytes()),
            false => joined(&around, &name, own_members(&name, &element)?),
        };
        Ok(Some(Box::new(found.elements.into_iter().map(move |element| {
            Ok(Record {
                bytes: write(element)?,
                line,
                former: formers.next().map(&write).transpose()?,
                warnings: std::mem::take(&mut warnings),
            })
        }))))
    }

    fn find(&self, object: &str, surroundings: &Surroundings) -> Result<Found> {
        let mut walk = Walk { surroundings, written: &self.written, found: Found::default() };
        walk.enter(object, &self.path.0, &Members::new(), "")?;
        Ok(walk.found)
    }
}

struct Walk<'a> {
    surroundings: &'a Surroundings,
    written: &'a str,
    found: Found,
}

impl Walk<'_> {
    /// Follows `steps` in an object, which is an element of `array` with the members `outer` around it.
    fn enter(&mut self, object: &str, steps: &[Step], outer: &Members, array: &str) -> Result<()> {
        let mut value = object;
        let mut taken = 0;
        while taken < steps.len() {
            if taken > 0 && value.starts_with('[') && matches!(steps[taken], Step::Key(_)) {
                break;
            }
            match Path(vec![steps[taken].clone()]).find(value)? {
                None | Some("null") => return Ok(()),
                Some(inner) => value = inner,
            }
            taken += 1;
        }
        if !value.starts_with('[') {
            return Err(Error::invalid(format!("{} is not an array", quote(self.written))));
        }
        let (way, rest) = steps.split_at(taken);
        let around = Arc::new(merged(outer, array, self.beside(object, way)?));
        self.found.has_array |= rest.is_empty();
        let name = way.iter().rev().find_map(|step| match step {
            Step::Key(key) => Some(key.as_str()),
            Step::Index(_) => None,
        });
        for element in json::raw_elements(value)? {
            match rest {
                [] => self.found.elements.push((around.clone(), element.to_owned())),
                _ => self.enter(element, rest, &around, name.unwrap_or(array))?,
            }
        }
        Ok(())
    }

    /// Returns an object's members, but for the value at `steps` and the arrays that are left out.
    fn beside(&mut self, object: &str, steps: &[Step]) -> Result<Members> {
        let ([Step::Key(key), rest @ ..], Surroundings::Some(_) | Surroundings::All) =
            (steps, self.surroundings)
        else {
            return Ok(Members::new());
        };
        let members = json::raw_members(object)?;
        let on_the_way = names::find(key, members.iter().map(|(name, _)| &**name));
        let mut kept = Members::new();
        for (index, (name, raw)) in members.into_iter().enumerate() {
            if Some(index) == on_the_way {
                let inner = self.beside(raw, rest)?;
                if !inner.is_empty() {
                    kept.push((name.into_owned(), json::object(inner)));
                }
            } else if raw.starts_with('[')
                && let Surroundings::Some(arrays) = self.surroundings
                && !arrays.iter().any(|array| names::are_alike(array, &name))
            {
                self.found.left_out.insert(name.into_owned());
            } else {
                kept.push((name.into_owned(), raw.to_owned()));
            }
        }
        Ok(kept)
    }
}

fn own_members(array: &str, element: &str) -> Result<Members> {
    if !element.starts_with('{') {
        return Ok(vec![(array.to_owned(), element.to_owned())]);
    }
    let members = json::raw_members(element)?.into_iter();
    Ok(members.map(|(name, raw)| (name.into_owned(), raw.to_owned())).collect())
}

fn renamed(around: &Members, array: &str, mut own: Members) -> Members {
    for (name, _) in &mut own {
        while around.iter().any(|(taken, _)| taken.eq_ignore_ascii_case(name)) {
            *name = format!("{array}_{name}");
        }
    }
    own
}

fn merged(around: &Members, array: &str, own: Members) -> Members {
    around.iter().cloned().chain(renamed(around, array, own)).collect()
}

fn joined(around: &Members, array: &str, own: Members) -> Result<Vec<u8>> {
    let own = renamed(around, array, own);
    Ok(json::object(around.iter().chain(&own).map(|(name, raw)| (name, raw))).into_bytes())
}
