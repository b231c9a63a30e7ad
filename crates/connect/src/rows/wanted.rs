//! A mapping flag names a column, a path into one, or an SQL expression over several.
//!
//! A [`Wanted`] is such a name as the user wrote it. Once a file's columns are known, it is
//! resolved to an [`Origin`].

use std::sync::Arc;

use reprise_model::json::{Json, Path, Step};
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result, Zone, limits};

use super::timed_events;
use crate::Mapping;
use crate::read::csv_header::HeaderTest;
use crate::read::unnest::{self, Unnest};

/// This is an SQL expression. The engine that runs it lies outside this crate.
pub trait Expression: Send + Sync {
    /// Returns the columns or paths that the expression reads.
    fn inputs(&self) -> &[String];
    /// Takes one text for each input. NULL is empty, in both directions.
    fn evaluate(&self, inputs: &[&str]) -> Result<String>;
}

pub type Compile = fn(&str, &Zone) -> Result<Arc<dyn Expression>>;

pub struct Wanted {
    pub flag: &'static str,
    pub text: String,
    /// This is set if the text looks like SQL. It counts only if no column has that name.
    expression: Option<Result<Arc<dyn Expression>>>,
    unnest: Option<Unnest>,
}

/// This leads to a column, or to a place in the JSON that the column holds.
pub struct ColumnPath {
    pub column: usize,
    pub path: Path,
}

pub enum Origin {
    Read(ColumnPath),
    Computed(Arc<dyn Expression>, Vec<ColumnPath>),
}

impl Wanted {
    /// Returns everything that a mapping names.
    pub fn all(mapping: &Mapping, zone: &Zone, compile: Compile) -> Result<Vec<Self>> {
        let unnest = mapping.unnest.as_deref().map(Unnest::new).transpose()?;
        let (times, fields) = timed_events::named_columns(mapping)?;
        let lists = [
            ("--entity-id", &mapping.entity_id[..]),
            ("--time", mapping.time.as_slice()),
            ("--event", &times),
            ("--id", &mapping.id),
            ("--type", mapping.event_type.as_slice()),
            ("--source", mapping.source.as_slice()),
            ("--trace", mapping.trace.as_slice()),
            ("--record-time", mapping.record_time.as_slice()),
            ("--event-fields", &fields),
        ];
        let wanted = |flag: &'static str, text: &str| {
            let is_sql = text.contains(['(', '\'', '"', '|', '+', '*', '/', ':'])
                || text.contains(" - ")
                || text.to_ascii_lowercase().starts_with("case ");
            let expression = is_sql.then(|| match text.len() {
                ..=limits::EXPRESSION_BYTES => compile(text, zone),
                _ => Err(Error::invalid(format!(
                    "it is longer than {} bytes",
                    limits::EXPRESSION_BYTES
                ))),
            });
            Self { flag, text: text.trim().to_owned(), expression, unnest: unnest.clone() }
        };
        let each =
            lists.iter().flat_map(|(flag, texts)| texts.iter().map(|text| wanted(flag, text)));
        Ok(each.collect())
    }

    /// Returns every key that any of these paths and expressions names.
    pub fn keys(wanted: &[Self]) -> Vec<String> {
        let texts = wanted.iter().flat_map(|wanted| match &wanted.expression {
            Some(Ok(expression)) => expression.inputs(),
            _ => std::slice::from_ref(&wanted.text),
        });
        let steps = texts.flat_map(|text| unnest::parse_path(text).unwrap_or_default().0);
        steps.filter_map(|step| if let Step::Key(key) = step { Some(key) } else { None }).collect()
    }

    /// Returns a test for each of these that reads a column, by which a header is recognized.
    pub fn header_tests(wanted: &[Self]) -> Vec<HeaderTest<'_>> {
        let readers = wanted.iter().filter(|wanted| !wanted.is_constant());
        readers
            .map(|wanted| Box::new(|names: &[String]| wanted.is_among(names)) as HeaderTest<'_>)
            .collect()
    }

    fn is_constant(&self) -> bool {
        matches!(&self.expression, Some(Ok(expression)) if expression.inputs().is_empty())
    }

    /// Returns the keys that an object needs at its top for this to have a value.
    pub fn roots(&self) -> Vec<String> {
        let root =
            |text: &String| match Path::parse(text).and_then(|path| path.0.into_iter().next()) {
                Some(Step::Key(key)) => key,
                _ => text.clone(),
            };
        match &self.expression {
            Some(Ok(expression)) => expression.inputs().iter().map(root).collect(),
            _ => vec![root(&self.text)],
        }
    }

    pub fn is_among(&self, names: &[String]) -> bool {
        let has = |text: &String| self.column_path(text, names).is_some();
        has(&self.text) || matches!(&self.expression, Some(Ok(sql)) if sql.inputs().iter().all(has))
    }

    pub fn find(&self, names: &[String]) -> Result<Origin> {
        let missing = |text: &str, more: String| {
            let known = names.iter().map(String::as_str).filter(|name| !name.is_empty());
            Error::invalid(format!(
                "there is no column {} for {}{more}. {}",
                quote(text),
                self.flag,
                names::alternatives(text, "columns", known)
            ))
        };
        match (self.column_path(&self.text, names), &self.expression) {
            (Some(column_path), _) => column_path.map(Origin::Read),
            (None, None) => Err(missing(&self.text, String::new())),
            (None, Some(Err(error))) => {
                Err(missing(&self.text, format!(", nor is it an expression ({error})")))
            }
            (None, Some(Ok(expression))) => {
                let input = |text: &String| {
                    self.column_path(text, names).ok_or_else(|| missing(text, String::new()))?
                };
                let inputs = expression.inputs().iter().map(input).collect::<Result<_>>()?;
                Ok(Origin::Computed(expression.clone(), inputs))
            }
        }
    }

    fn column_path(&self, text: &str, names: &[String]) -> Option<Result<ColumnPath>> {
        let find = |name: &str| names::find(name, names.iter().map(String::as_str));
        let whole = Path(vec![Step::Key(text.to_owned())]);
        let path = if find(text).is_some() { whole } else { unnest::parse_path(text)? };
        let inside = self.unnest.as_ref().and_then(|unnest| unnest.inside(&path));
        let [Step::Key(key), rest @ ..] = inside.unwrap_or(&path.0) else { return None };
        let array = self.unnest.as_ref().map(|unnest| &unnest.name);
        let renamed = array.and_then(|array| Some((array, find(&format!("{array}_{key}"))?)));
        let column = match renamed {
            Some((_, column)) if inside.is_some() => column,
            Some((array, _)) if !text.starts_with('$') && find(key).is_some() => {
                return Some(Err(Error::invalid(format!(
                    "both the elements and the object around them have {}. For {}, write {array}.{key} or '$.{key}'",
                    quote(key),
                    self.flag
                ))));
            }
            _ if let Some(column) = find(key) => column,
            // An array on the way to the elements has given its members to each of them.
            _ => {
                let (array, steps) = self.unnest.as_ref()?.beside(&path)?;
                let [Step::Key(key), rest @ ..] = steps else { return None };
                let column = find(&format!("{array}_{key}")).or_else(|| find(key))?;
                return Some(Ok(ColumnPath { column, path: Path(rest.to_vec()) }));
            }
        };
        Some(Ok(ColumnPath { column, path: Path(rest.to_vec()) }))
    }
}

impl ColumnPath {
    fn read<'a>(&self, cell: &'a str) -> Result<std::borrow::Cow<'a, str>> {
        if self.path.0.is_empty() {
            return Ok(cell.trim_ascii().into());
        }
        let value = self.path.find(cell)?.map(Json::parse).transpose()?;
        Ok(value.map(|value| value.text().to_owned()).unwrap_or_default().into())
    }
}

impl Origin {
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        let paths = match self {
            Self::Read(column_path) => std::slice::from_ref(column_path),
            Self::Computed(_, inputs) => inputs,
        };
        paths.iter().map(|column_path| column_path.column)
    }

    pub fn read<'a>(&self, cell: impl Fn(usize) -> &'a str) -> Result<String> {
        match self {
            Self::Read(column_path) => {
                match column_path
                    .path
                    .find(cell(column_path.column))?
                    .map(Json::parse)
                    .transpose()?
                {
                    Some(Json::Array(_) | Json::Object(_)) => Err(not_single()),
                    value => Ok(value.map(|value| value.text().to_owned()).unwrap_or_default()),
                }
            }
            Self::Computed(expression, inputs) => {
                let inputs = inputs.iter().map(|input| input.read(cell(input.column)));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                expression.evaluate(&inputs.iter().map(|input| &**input).collect::<Vec<_>>())
            }
        }
    }
}

pub fn not_single() -> Error {
    Error::invalid("a single value is needed here, not an object or an array")
}
