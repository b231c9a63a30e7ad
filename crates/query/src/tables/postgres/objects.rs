//! This module finds the objects that the arguments of the catalog's functions name.

use std::sync::{Arc, OnceLock};

use datafusion::common::ScalarValue;
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result};

use super::relations::{Relation, relations};
use crate::dialect::parse_ident;
use crate::tables::{Point, Tables};

/// This is the name of the database, and of the one role that owns everything.
pub const NAME: &str = "reprise";
pub const OWNER_OID: i64 = 10;

/// Most sessions call none of the functions, so the tables are listed only on demand.
pub struct Catalog {
    pub tables: Arc<Tables>,
    point: Point,
    relations: OnceLock<Vec<Relation>>,
}

impl Catalog {
    pub fn new(tables: Arc<Tables>, point: Point) -> Self {
        Self { tables, point, relations: OnceLock::new() }
    }

    pub fn relations(&self) -> &[Relation] {
        self.relations.get_or_init(|| relations(&self.tables, self.point))
    }

    pub fn with_oid(&self, oid: i64) -> Option<&Relation> {
        self.relations().iter().find(|relation| relation.oid == oid)
    }

    pub fn regclass(&self, value: &ScalarValue) -> Result<i64> {
        oid_of(value, "table", |text| self.table_oid(text))
    }

    pub fn table_oid(&self, text: &str) -> Option<i64> {
        let parts = parse_ident(text).ok()?;
        let (schema, name) = match &parts[..] {
            [name] => (None, name),
            [schema, name] => (Some(schema), name),
            [database, schema, name] if database == NAME => (Some(schema), name),
            _ => return None,
        };
        let is_in_scope = |it: &&Relation| match schema {
            Some(schema) => names::are_alike(it.schema, schema),
            None => it.is_visible,
        };
        let scope: Vec<_> = self.relations().iter().filter(is_in_scope).collect();
        Some(scope[names::find(name, scope.iter().map(|it| it.name.as_str()))?].oid)
    }
}

pub fn number(value: &ScalarValue) -> Result<i64> {
    let text = value.to_string();
    text.trim().parse().map_err(|_| Error::invalid(format!("{} is not an oid", quote(&text))))
}

/// A number stands for itself, whether or not anything has it, and a dash for no object.
pub fn oid_of(value: &ScalarValue, noun: &str, find: impl Fn(&str) -> Option<i64>) -> Result<i64> {
    let text = value.to_string();
    let oid = if text == "-" { Some(0) } else { number(value).ok().or_else(|| find(&text)) };
    oid.ok_or_else(|| Error::not_found(format!("there is no {noun} {}", quote(&text))))
}
