//! This module lists the tables and views that the catalog describes: those of the session's
//! snapshot, and its own.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use reprise_model::definition::View;

use super::connection::search_path;
use super::layout::{CATALOG, LAYOUTS};
use crate::dialect::quote_ident;
use crate::tables::{Point, Tables};

pub const SCHEMAS: [(i64, &str); 6] = [
    (11, CATALOG),
    (2200, "public"),
    (13000, "information_schema"),
    (16380, "history"),
    (16381, "system"),
    (16382, "entities"),
];
const FIRST_VIEW_OID: i64 = 12000;
const FIRST_TABLE_OID: i64 = 16384;
/// The store's tables share so many oids, and their rules the next as many. All fit in an `INTEGER`.
const TABLE_OIDS: i64 = 1 << 29;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Table,
    View,
    MaterializedView,
}

pub struct Relation {
    pub oid: i64,
    pub schema: &'static str,
    pub name: String,
    pub kind: Kind,
    /// Returns whether a query finds the relation by its name alone.
    pub is_visible: bool,
    /// Only a view of the store has it.
    pub view: Option<Arc<View>>,
}

pub fn schema_oid(name: &str) -> Option<i64> {
    SCHEMAS.iter().find(|(_, known)| *known == name).map(|(oid, _)| *oid)
}

pub fn relations(tables: &Tables, point: Point) -> Vec<Relation> {
    let mut all = Vec::new();
    let mut taken = HashSet::new();
    for name in tables.names() {
        let mut oid = usual_oid(&name);
        while !taken.insert(oid) {
            oid += 1;
        }
        let view = tables.snapshot.catalog().any_view_at(&name, point.moment.version);
        all.push(Relation::of_store(oid, &name, view.map(|(_, view)| view)));
    }
    all.extend((FIRST_VIEW_OID..).zip(LAYOUTS.iter()).map(|(spare, layout)| Relation {
        oid: layout.oid.unwrap_or(spare),
        schema: layout.schema,
        name: layout.name.to_owned(),
        kind: if layout.oid.is_some() { Kind::Table } else { Kind::View },
        is_visible: false,
        view: None,
    }));
    let mut hidden: HashSet<String> = HashSet::new();
    for schema in search_path(tables).iter().chain([&CATALOG]) {
        let mut names = Vec::new();
        for relation in all.iter_mut().filter(|it| it.schema == *schema) {
            let name = relation.name.to_lowercase();
            relation.is_visible = !hidden.contains(&name);
            names.push(name);
        }
        hidden.extend(names);
    }
    all
}

/// A client asks for an oid in one query and uses it in the next, while other tables may come and go.
fn usual_oid(name: &str) -> i64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    FIRST_TABLE_OID + hasher.finish().cast_signed().rem_euclid(TABLE_OIDS / 2)
}

impl Relation {
    fn of_store(oid: i64, listed: &str, view: Option<Arc<View>>) -> Self {
        let kind = match &view {
            Some(view) if view.is_plain => Kind::View,
            Some(_) => Kind::MaterializedView,
            None => Kind::Table,
        };
        let within = |(_, schema): (i64, &'static str)| {
            Some((schema, listed.strip_prefix(schema)?.strip_prefix('.')?))
        };
        let qualified = SCHEMAS.into_iter().find_map(within).filter(|_| kind == Kind::Table);
        let (schema, name) = qualified.unwrap_or(("public", listed));
        Self { oid, schema, name: name.to_owned(), kind, is_visible: false, view }
    }

    /// Gives its name as a query must write it.
    pub fn qualified_name(&self) -> String {
        let name = quote_ident(&self.name);
        if self.is_visible { name } else { format!("{}.{name}", self.schema) }
    }

    pub fn definition(&self) -> Option<&str> {
        self.view.as_ref().map(|view| view.query.as_str())
    }

    /// In PostgreSQL a view's query is a rule, and it is the rule that depends on other tables.
    pub fn rule_oid(&self) -> i64 {
        self.oid + TABLE_OIDS
    }

    pub fn letter(&self) -> &'static str {
        match self.kind {
            Kind::Table => "r",
            Kind::View => "v",
            Kind::MaterializedView => "m",
        }
    }
}
