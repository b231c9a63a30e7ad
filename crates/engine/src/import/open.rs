//! Opens a file for an import, with what the store knows about its entity type.

use std::io::Read;
use std::sync::Arc;

use reprise_connect::{Conceal, Expression, InputFile, Mapping, Request};
use reprise_model::{Error, Result, Zone};
use reprise_query::RowExpression;
use reprise_replay::Concealer;
use reprise_store::Table;

use super::ImportOptions;
use super::overlap::Choice;
use crate::Engine;

pub struct Opened {
    pub source: InputFile,
    /// This is what `--overlap` says now, or has said for the entity type before.
    pub choice: Option<Choice>,
    /// The import stores this mapping, as JSON, with this entity type.
    pub remembered: Option<(String, String)>,
}

pub fn open(
    engine: &Engine,
    name: &str,
    input: Box<dyn Read + Send>,
    options: &ImportOptions,
) -> Result<Opened> {
    let snapshot = engine.store.snapshot()?;
    // A dry run must not commit a key.
    let concealer = || match options.dry_run && snapshot.catalog().secret_key.is_none() {
        true => any_concealer(),
        false => Ok(Box::new(Placeholders(Concealer::new(&engine.secret_key()?, &[]))) as _),
    };
    let find = |given: Option<&str>| snapshot.table(given?).ok();
    let known = find(options.entity_type.as_deref());
    let definition = known.map(|(_, table)| table.definition()).unwrap_or_default();
    let request = Request {
        name,
        entity_type: known.map(|(name, _)| name).or(options.entity_type.as_deref()),
        mapping: &options.mapping,
        earlier_mapping: last_mapping(known)?,
        fields: definition.fields.iter().map(|field| (field.name.clone(), field.kind)).collect(),
        store_zone: snapshot.catalog().zone()?,
        schemas: snapshot.catalog().schemas.clone(),
        compile,
        concealer: &concealer,
    };
    let source = InputFile::open(input, request)?;
    let given = options.mapping.overlap.clone();
    if given.is_some() && !source.may_overlap {
        return Err(
            Error::invalid("--overlap is for rows without ids, and these have them").at(name)
        );
    }
    let earlier = last_mapping(find(source.entity_type.as_deref()))?.unwrap_or_default();
    let is_remembered = source.is_mapped || given.is_some();
    let overlap = given.or(earlier.overlap.clone());
    let mut mapping = if source.is_mapped { source.mapping.clone() } else { earlier };
    mapping.overlap.clone_from(&overlap);
    let mapping = serde_json::to_string(&mapping).map_err(Error::bug)?;
    Ok(Opened {
        choice: overlap.filter(|_| source.may_overlap).as_deref().map(str::parse).transpose()?,
        remembered: source.entity_type.clone().filter(|_| is_remembered).map(|it| (it, mapping)),
        source,
    })
}

fn last_mapping(known: Option<(&str, &Table)>) -> Result<Option<Mapping>> {
    let stored = known.and_then(|(_, table)| table.mapping.as_deref());
    stored.map(serde_json::from_str).transpose().map_err(Error::bug)
}

/// Fails if the start of a file shows that a new store could not import it with these options.
pub fn check_mapping(
    name: &str,
    input: Box<dyn Read + Send>,
    options: &ImportOptions,
) -> Result<()> {
    let request = Request {
        name,
        entity_type: options.entity_type.as_deref(),
        mapping: &options.mapping,
        earlier_mapping: None,
        fields: Vec::new(),
        store_zone: Zone::UTC,
        schemas: Default::default(),
        compile,
        concealer: &any_concealer,
    };
    InputFile::open(input, request).map(drop)
}

struct Placeholders(Concealer);

impl Conceal for Placeholders {
    fn learn(&mut self, call: &str) -> Result<()> {
        self.0.learn(call)
    }

    fn conceal(&self, call: &str) -> Result<String> {
        self.0.conceal(call)
    }

    fn digest(&self, call: &str) -> [u8; 32] {
        self.0.digest(call)
    }
}

/// Returns a concealer for reading that stores no call, where any key will do.
pub fn any_concealer() -> Result<Box<dyn Conceal>> {
    Ok(Box::new(Placeholders(Concealer::new("", &[]))))
}

impl Engine {
    /// Returns the key of the store's placeholders, and commits one if there is none yet.
    pub(crate) fn secret_key(&self) -> Result<String> {
        let main = self.on_line(None);
        match main.store.snapshot()?.catalog().secret_key.clone() {
            Some(key) => Ok(key),
            None => main.write(|writer| writer.secret_key()),
        }
    }
}

struct Sql(RowExpression);

impl Expression for Sql {
    fn inputs(&self) -> &[String] {
        self.0.inputs()
    }

    fn evaluate(&self, inputs: &[&str]) -> Result<String> {
        self.0.evaluate(inputs)
    }
}

pub fn compile(text: &str, zone: &Zone) -> Result<Arc<dyn Expression>> {
    Ok(Arc::new(Sql(RowExpression::parse(text, zone)?)))
}
