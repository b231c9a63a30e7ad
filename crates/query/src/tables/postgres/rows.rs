//! The rows of the catalog that describe the store's tables, and the catalog's own.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Field;
use reprise_model::Result;
use reprise_store::column_of::{longs, texts};

use super::layout::{CATALOG, LAYOUTS, Layout};
use super::types::Type;
use crate::tables::{Point, Tables};
use crate::{PostgresType, exact_column_type};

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
const HEAP_OID: i64 = 2;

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
}

struct Attribute<'a> {
    of: &'a Relation,
    number: i64,
    name: String,
    of_type: PostgresType,
}

pub struct Relations {
    pub all: Vec<Relation>,
    point: Point,
}

pub fn schema_oid(name: &str) -> Option<i64> {
    SCHEMAS.iter().find(|(_, known)| *known == name).map(|(oid, _)| *oid)
}

impl Relation {
    /// Whether its name alone finds it.
    pub fn is_visible(&self) -> bool {
        [CATALOG, "public"].contains(&self.schema)
    }

    fn of_store(oid: i64, listed: &str, kind: Kind) -> Self {
        let within = |(_, schema): (i64, &'static str)| {
            Some((schema, listed.strip_prefix(schema)?.strip_prefix('.')?))
        };
        let qualified = SCHEMAS.into_iter().find_map(within).filter(|_| kind == Kind::Table);
        let (schema, name) = qualified.unwrap_or(("public", listed));
        Self { oid, schema, name: name.to_owned(), kind }
    }

    fn letter(&self) -> &'static str {
        match self.kind {
            Kind::Table => "r",
            Kind::View => "v",
            Kind::MaterializedView => "m",
        }
    }
}

impl Relations {
    pub fn new(tables: &Tables, point: Point) -> Self {
        let listed = (FIRST_TABLE_OID..).zip(tables.names());
        let kind = |name: &str| match tables.plain_view(name, point) {
            Some(_) => Kind::View,
            None if tables.is_view(name, point) => Kind::MaterializedView,
            None => Kind::Table,
        };
        let of_store = listed.map(|(oid, name)| Relation::of_store(oid, &name, kind(&name)));
        let of_catalog = (FIRST_VIEW_OID..).zip(LAYOUTS.iter()).map(|(spare, layout)| Relation {
            oid: layout.oid.unwrap_or(spare),
            schema: layout.schema,
            name: layout.name.to_owned(),
            kind: if layout.oid.is_some() { Kind::Table } else { Kind::View },
        });
        Self { all: of_store.chain(of_catalog).collect(), point }
    }

    pub fn rows(&self, tables: &Tables, layout: &Layout) -> Result<RecordBatch> {
        let all = &self.all;
        let is_table = |it: &Relation| it.kind == Kind::Table;
        let columns = match layout.name {
            "schemata" => vec![("schema_name", texts(&SCHEMAS, |it| it.1))],
            "pg_namespace" => vec![
                ("oid", longs(&SCHEMAS, |it| Some(it.0))),
                ("nspname", texts(&SCHEMAS, |it| it.1)),
            ],
            "tables" => vec![
                ("table_schema", texts(all, |it| it.schema)),
                ("table_name", texts(all, |it| &it.name)),
                ("table_type", texts(all, |it| if is_table(it) { "BASE TABLE" } else { "VIEW" })),
            ],
            "pg_class" => vec![
                ("oid", longs(all, |it| Some(it.oid))),
                ("relname", texts(all, |it| &it.name)),
                ("relnamespace", longs(all, |it| schema_oid(it.schema))),
                ("relkind", texts(all, |it| it.letter())),
                ("relam", longs(all, |it| Some(if it.kind == Kind::View { 0 } else { HEAP_OID }))),
                ("relhasrules", texts(all, |it| if is_table(it) { "false" } else { "true" })),
            ],
            "pg_tables" => self.names_of(Kind::Table, "tablename"),
            "pg_views" => self.names_of(Kind::View, "viewname"),
            "pg_matviews" => self.names_of(Kind::MaterializedView, "matviewname"),
            "columns" => {
                let all = self.attributes(tables);
                vec![
                    ("table_schema", texts(&all, |it| it.of.schema)),
                    ("table_name", texts(&all, |it| &it.of.name)),
                    ("column_name", texts(&all, |it| &it.name)),
                    ("ordinal_position", longs(&all, |it| Some(it.number))),
                    ("data_type", texts(&all, |it| it.of_type.sql_name)),
                    ("udt_name", texts(&all, |it| it.of_type.name)),
                ]
            }
            "pg_attribute" => {
                let all = self.attributes(tables);
                let type_of = |it: &Attribute| Type::with_oid(it.of_type.oid.into());
                vec![
                    ("attrelid", longs(&all, |it| Some(it.of.oid))),
                    ("attname", texts(&all, |it| &it.name)),
                    ("attnum", longs(&all, |it| Some(it.number))),
                    ("atttypid", longs(&all, |it| Some(it.of_type.oid.into()))),
                    ("attlen", longs(&all, |it| type_of(it)?.length)),
                    ("attcollation", longs(&all, |it| type_of(it)?.collation)),
                ]
            }
            _ => Vec::new(),
        };
        layout.batch(&columns, &tables.zone.to_string())
    }

    fn names_of(&self, kind: Kind, column: &'static str) -> Vec<(&'static str, ArrayRef)> {
        let some: Vec<_> = self.all.iter().filter(|it| it.kind == kind).collect();
        vec![("schemaname", texts(&some, |it| it.schema)), (column, texts(&some, |it| &it.name))]
    }

    fn attributes(&self, tables: &Tables) -> Vec<Attribute<'_>> {
        let mut attributes = Vec::new();
        for of in &self.all {
            attributes.extend((1..).zip(self.fields(tables, of)).map(|(number, field)| {
                Attribute {
                    of,
                    number,
                    name: tables.spelling(field.name()).unwrap_or_else(|| field.name().clone()),
                    of_type: PostgresType::of(exact_column_type(field.data_type())),
                }
            }));
        }
        attributes
    }

    /// A table that cannot be read, such as a view whose plan fails, has no columns here.
    fn fields(&self, tables: &Tables, of: &Relation) -> Vec<Field> {
        if let Some(layout) = Layout::find(of.schema, &of.name) {
            let zone = tables.zone.to_string();
            return layout.columns.iter().map(|column| column.field(&zone)).collect();
        }
        let Ok(table) = tables.find(of.schema, &of.name, self.point) else { return Vec::new() };
        table.schema().fields().iter().map(|field| (**field).clone()).collect()
    }
}
