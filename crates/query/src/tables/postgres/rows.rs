//! This module builds the rows of the catalog that depend on the store or on the session.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::Field;
use reprise_model::Result;
use reprise_store::column_of::{longs, texts};

use super::connection::settings;
use super::layout::{CATALOG, Layout};
use super::procedures::procedures;
use super::relations::{Kind, Relation, SCHEMAS, relations, schema_oid};
use super::types::Type;
use crate::sql::references::references;
use crate::tables::{Point, Tables};
use crate::{PostgresType, exact_column_type};

const HEAP_OID: i64 = 2;
const TIME_PLACES: i64 = 6;

type Columns = Vec<(&'static str, ArrayRef)>;

struct Attribute<'a> {
    of: &'a Relation,
    number: i64,
    name: String,
    of_type: PostgresType,
}

pub fn rows(tables: &Tables, point: Point, layout: &Layout) -> Result<RecordBatch> {
    let all = &relations(tables, point)[..];
    let is_table = |it: &Relation| it.kind == Kind::Table;
    let columns = match layout.name {
        "schemata" => vec![("schema_name", texts(&SCHEMAS, |it| it.1))],
        "pg_namespace" => {
            vec![("oid", longs(&SCHEMAS, |it| Some(it.0))), ("nspname", texts(&SCHEMAS, |it| it.1))]
        }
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
        "pg_tables" => of_kind(all, Kind::Table, ["schemaname", "tablename", ""]),
        "pg_views" => of_kind(all, Kind::View, ["schemaname", "viewname", "definition"]),
        "views" => of_kind(all, Kind::View, ["table_schema", "table_name", "view_definition"]),
        "pg_matviews" => {
            of_kind(all, Kind::MaterializedView, ["schemaname", "matviewname", "definition"])
        }
        "pg_stat_user_tables" => {
            let is_stored = |it: &&Relation| it.kind != Kind::View && it.schema != CATALOG;
            let stored: Vec<_> = all.iter().filter(is_stored).collect();
            vec![
                ("relid", longs(&stored, |it| Some(it.oid))),
                ("schemaname", texts(&stored, |it| it.schema)),
                ("relname", texts(&stored, |it| &it.name)),
            ]
        }
        "pg_rewrite" => {
            let views: Vec<_> = all.iter().filter(|it| it.view.is_some()).collect();
            vec![
                ("oid", longs(&views, |it| Some(it.rule_oid()))),
                ("ev_class", longs(&views, |it| Some(it.oid))),
            ]
        }
        "pg_depend" => dependencies(all)?,
        "columns" => standard_columns(&attributes(tables, point, all)),
        "pg_attribute" => {
            let all = attributes(tables, point, all);
            let type_of = |it: &Attribute| Type::with_oid(it.of_type.oid.into());
            vec![
                ("attrelid", longs(&all, |it| Some(it.of.oid))),
                ("attname", texts(&all, |it| &it.name)),
                ("attnum", longs(&all, |it| Some(it.number))),
                ("atttypid", longs(&all, |it| Some(it.of_type.oid.into()))),
                ("attlen", longs(&all, |it| type_of(it)?.length)),
                ("attstorage", texts(&all, |it| storage(it.of_type))),
                ("attcollation", longs(&all, |it| type_of(it)?.collation)),
            ]
        }
        "pg_proc" => {
            let all = procedures()?;
            vec![
                ("oid", longs(all, |it| Some(it.oid))),
                ("proname", texts(all, |it| &it.name)),
                ("prokind", texts(all, |it| it.kind)),
            ]
        }
        "pg_settings" => {
            let mut all = settings(tables);
            // This table gives a length of time without its unit.
            for (_, value) in all.iter_mut().filter(|it| it.0 == "statement_timeout") {
                value.retain(|letter| letter.is_ascii_digit());
            }
            vec![("name", texts(&all, |it| it.0)), ("setting", texts(&all, |it| &it.1))]
        }
        _ => Vec::new(),
    };
    layout.batch(&columns, &tables.zone.to_string())
}

/// Gives the letter of the way in which PostgreSQL keeps a type's values.
fn storage(of_type: PostgresType) -> &'static str {
    match of_type.name {
        "text" | "json" => "x",
        "numeric" => "m",
        _ => "p",
    }
}

fn of_kind(all: &[Relation], kind: Kind, [schema, name, definition]: [&'static str; 3]) -> Columns {
    let some: Vec<_> = all.iter().filter(|it| it.kind == kind).collect();
    let definitions: StringArray = some.iter().map(|it| it.definition()).collect();
    vec![
        (schema, texts(&some, |it| it.schema)),
        (name, texts(&some, |it| &it.name)),
        (definition, Arc::new(definitions)),
    ]
}

/// A view's rule is an internal part of the view, and depends normally on each table that it reads.
fn dependencies(all: &[Relation]) -> Result<Columns> {
    let mut rows = Vec::new();
    for view in all {
        let Some(query) = view.definition() else { continue };
        rows.push((view.rule_oid(), view.oid, "i"));
        let named = references(query)?;
        for table in all {
            let name = table.name.to_lowercase();
            if named.iter().any(|it| it.schema == table.schema && it.name == name) {
                rows.push((view.rule_oid(), table.oid, "n"));
            }
        }
    }
    Ok(vec![
        ("objid", longs(&rows, |it| Some(it.0))),
        ("refobjid", longs(&rows, |it| Some(it.1))),
        ("deptype", texts(&rows, |it| it.2)),
    ])
}

/// Gives `information_schema.columns`.
fn standard_columns(all: &[Attribute]) -> Columns {
    let bits = |it: &Attribute| match it.of_type.name {
        "int2" => Some(16),
        "int4" => Some(32),
        "int8" => Some(64),
        "float4" => Some(24),
        "float8" => Some(53),
        _ => None,
    };
    let radix = |it: &Attribute| match it.of_type.name {
        "numeric" => Some(10),
        _ => bits(it).map(|_| 2),
    };
    let scale = |it: &Attribute| matches!(it.of_type.name, "int2" | "int4" | "int8").then_some(0);
    let time_places = |it: &Attribute| match it.of_type.name {
        "date" => Some(0),
        "time" | "timestamp" | "timestamptz" | "interval" => Some(TIME_PLACES),
        _ => None,
    };
    vec![
        ("table_schema", texts(all, |it| it.of.schema)),
        ("table_name", texts(all, |it| &it.of.name)),
        ("column_name", texts(all, |it| &it.name)),
        ("ordinal_position", longs(all, |it| Some(it.number))),
        ("data_type", texts(all, |it| it.of_type.sql_name)),
        ("numeric_precision", longs(all, bits)),
        ("numeric_precision_radix", longs(all, radix)),
        ("numeric_scale", longs(all, scale)),
        ("datetime_precision", longs(all, time_places)),
        ("udt_name", texts(all, |it| it.of_type.name)),
    ]
}

fn attributes<'a>(tables: &Tables, point: Point, all: &'a [Relation]) -> Vec<Attribute<'a>> {
    let mut attributes = Vec::new();
    for of in all {
        attributes.extend((1..).zip(fields(tables, point, of)).map(|(number, field)| Attribute {
            of,
            number,
            name: tables.spelling(field.name()).unwrap_or_else(|| field.name().clone()),
            of_type: PostgresType::of(exact_column_type(field.data_type())),
        }));
    }
    attributes
}

/// A table that cannot be read, such as a view whose plan fails, has no columns here.
fn fields(tables: &Tables, point: Point, of: &Relation) -> Vec<Field> {
    if let Some(layout) = Layout::find(of.schema, &of.name) {
        let zone = tables.zone.to_string();
        return layout.columns.iter().map(|column| column.field(&zone)).collect();
    }
    let Ok(table) = tables.find(of.schema, &of.name, point) else { return Vec::new() };
    table.schema().fields().iter().map(|field| (**field).clone()).collect()
}
