//! These functions tell about the catalog and the session.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ScalarUDF;
use datafusion::prelude::SessionContext;
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result};

use super::POSTGRES_VERSION;
use super::connection::{search_path, settings};
use super::keywords::Keywords;
use super::layout::{CATALOG, Layout};
use super::lookup::{Compute, Lookup};
use super::objects::{Catalog, NAME, OWNER_OID, number, oid_of};
use super::privileges::{has_schema_privilege, has_table_privilege};
use super::procedures::procedures;
use super::relations::{Kind, Relation, SCHEMAS, schema_oid};
use super::types::Type;
use crate::tables::{Point, Tables};

const UTF8: i64 = 6;

/// Each of these describes a comment, a default, an index or another thing that a store does not have.
const ALWAYS_NULL: [&str; 10] = [
    "col_description",
    "obj_description",
    "shobj_description",
    "pg_get_constraintdef",
    "pg_get_expr",
    "pg_get_indexdef",
    "pg_get_partkeydef",
    "pg_get_serial_sequence",
    "pg_get_statisticsobjdef_columns",
    "pg_get_triggerdef",
];

pub fn register_functions(context: &SessionContext, tables: &Arc<Tables>, point: Point) {
    let catalog = Arc::new(Catalog::new(tables.clone(), point));
    each_function(&mut |name, counts, gives, compute| {
        let lookup = Lookup::new(name, counts, gives, compute, catalog.clone());
        context.register_udf(ScalarUDF::new_from_impl(lookup));
    });
    context.register_udtf("pg_get_keywords", Arc::new(Keywords));
}

pub fn names() -> Vec<&'static str> {
    let mut names = Vec::new();
    each_function(&mut |name, _, _, _| names.push(name));
    names
}

/// It takes a function's name, the numbers of arguments that it may have, its type and its code.
type Register<'a> = dyn FnMut(&'static str, &[usize], DataType, Compute) + 'a;

fn each_function(register: &mut Register) {
    about_session(register);
    about_objects(register);
    casts(register);
}

fn about_session(register: &mut Register) {
    for name in ["current_database", "current_catalog", "current_user", "session_user"] {
        register(name, &[0], DataType::Utf8, |_, _| Ok(NAME.into()));
    }
    register("current_schema", &[0], DataType::Utf8, |it, _| Ok(search_path(&it.tables)[0].into()));
    register("current_schemas", &[1], DataType::new_list(DataType::Utf8, true), current_schemas);
    register("current_setting", &[1, 2], DataType::Utf8, current_setting);
    register("set_config", &[3], DataType::Utf8, set_config);
    register("version", &[0], DataType::Utf8, |_, _| {
        Ok(format!("PostgreSQL {POSTGRES_VERSION} (Reprise {})", env!("CARGO_PKG_VERSION")).into())
    });
    register("pg_backend_pid", &[0], DataType::Int32, |catalog, _| {
        Ok(catalog.tables.connection.get().map(|it| it.process_id).into())
    });
    // No session has temporary tables, and so none has a schema for them.
    register("pg_my_temp_schema", &[0], DataType::Int64, |_, _| Ok(0i64.into()));
    register("pg_is_other_temp_schema", &[1], DataType::Boolean, |_, _| Ok(false.into()));
    // A pool of asyncpg calls it, and a session here holds no lock.
    register("pg_advisory_unlock_all", &[0], DataType::Utf8, |_, _| Ok("".into()));
    register("has_table_privilege", &[2, 3], DataType::Boolean, has_table_privilege);
    register("has_any_column_privilege", &[2, 3], DataType::Boolean, has_table_privilege);
    register("has_schema_privilege", &[2, 3], DataType::Boolean, has_schema_privilege);
}

fn about_objects(register: &mut Register) {
    for name in ALWAYS_NULL {
        register(name, &[1, 2, 3], DataType::Utf8, |_, _| Ok(ScalarValue::Utf8(None)));
    }
    register("pg_type_is_visible", &[1], DataType::Boolean, |_, arguments| {
        Ok(Type::with_oid(number(&arguments[0])?).map(|_| true).into())
    });
    register("pg_collation_is_visible", &[1], DataType::Boolean, |_, arguments| {
        let oid = number(&arguments[0])?.to_string();
        let mut oids =
            Layout::find(CATALOG, "pg_collation").into_iter().flat_map(|it| it.values("oid"));
        Ok(oids.any(|it| it == Some(&oid)).then_some(true).into())
    });
    register("pg_function_is_visible", &[1], DataType::Boolean, |_, arguments| {
        let oid = number(&arguments[0])?;
        Ok(procedures()?.iter().any(|it| it.oid == oid).then_some(true).into())
    });
    register("pg_get_function_result", &[1], DataType::Utf8, |_, arguments| {
        let oid = number(&arguments[0])?;
        Ok(procedures()?.iter().any(|it| it.oid == oid).then_some("unknown").into())
    });
    register("pg_get_viewdef", &[1, 2], DataType::Utf8, |catalog, arguments| {
        let view = catalog.with_oid(catalog.regclass(&arguments[0])?);
        Ok(view.and_then(Relation::definition).into())
    });
    register("pg_get_ruledef", &[1, 2], DataType::Utf8, |catalog, arguments| {
        let oid = number(&arguments[0])?;
        let view = catalog.relations().iter().find(|it| it.rule_oid() == oid);
        let rule = view.and_then(|it| Some((it.qualified_name(), it.definition()?)));
        let text = rule.map(|(name, query)| {
            format!("CREATE RULE \"_RETURN\" AS ON SELECT TO {name} DO INSTEAD {query};")
        });
        Ok(ScalarValue::Utf8(text))
    });
    register("pg_table_is_visible", &[1], DataType::Boolean, |catalog, arguments| {
        Ok(catalog.with_oid(number(&arguments[0])?).map(|it| it.is_visible).into())
    });
    register("pg_relation_is_publishable", &[1], DataType::Boolean, |catalog, arguments| {
        let is_own_table = |it: &Relation| it.kind == Kind::Table && it.schema != CATALOG;
        Ok(catalog.with_oid(catalog.regclass(&arguments[0])?).map(is_own_table).into())
    });
    register("pg_get_userbyid", &[1], DataType::Utf8, |_, arguments| {
        match number(&arguments[0])? {
            OWNER_OID => Ok(NAME.into()),
            other => Ok(format!("unknown (OID={other})").into()),
        }
    });
    register("pg_encoding_to_char", &[1], DataType::Utf8, |_, arguments| {
        match number(&arguments[0])? {
            UTF8 => Ok("UTF8".into()),
            other => Err(Error::invalid(format!("not supported: the encoding {other}"))),
        }
    });
    register("format_type", &[2], DataType::Utf8, format_type);
}

/// A cast to one of PostgreSQL's aliases of `oid` becomes these.
fn casts(register: &mut Register) {
    register("regclassin", &[1], DataType::Int64, |it, given| Ok(it.regclass(&given[0])?.into()));
    register("to_regclassin", &[1], DataType::Int64, |catalog, arguments| {
        Ok(catalog.table_oid(&arguments[0].to_string()).into())
    });
    for name in ["regclassout", "to_regclassout"] {
        register(name, &[1], DataType::Utf8, |catalog, arguments| {
            name_of(&arguments[0], |oid| catalog.with_oid(oid).map(Relation::qualified_name))
        });
    }
    register("regprocin", &[1], DataType::Int64, |_, arguments| {
        let all = procedures()?;
        let find = |name: &str| {
            let name = name.strip_prefix("pg_catalog.").unwrap_or(name);
            all.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.oid)
        };
        Ok(oid_of(&arguments[0], "function", find)?.into())
    });
    register("regprocout", &[1], DataType::Utf8, |_, arguments| {
        let all = procedures()?;
        name_of(&arguments[0], |oid| Some(all.iter().find(|it| it.oid == oid)?.name.clone()))
    });
    register("regtypein", &[1], DataType::Int64, |_, arguments| {
        Ok(oid_of(&arguments[0], "type", type_oid)?.into())
    });
    register("to_regtypein", &[1], DataType::Int64, |_, arguments| {
        Ok(type_oid(&arguments[0].to_string()).into())
    });
    for name in ["regtypeout", "to_regtypeout"] {
        register(name, &[1], DataType::Utf8, |_, arguments| {
            name_of(&arguments[0], |oid| Type::with_oid(oid).map(Type::sql_name))
        });
    }
    register("regnamespacein", &[1], DataType::Int64, |_, arguments| {
        Ok(oid_of(&arguments[0], "schema", |name| schema_oid(&name.to_lowercase()))?.into())
    });
    register("regnamespaceout", &[1], DataType::Utf8, |_, arguments| {
        name_of(&arguments[0], |oid| Some(SCHEMAS.iter().find(|it| it.0 == oid)?.1.to_owned()))
    });
}

fn type_oid(name: &str) -> Option<i64> {
    let name = name.trim().to_lowercase();
    Some(Type::named(name.strip_prefix("pg_catalog.").unwrap_or(&name))?.oid)
}

fn name_of(value: &ScalarValue, find: impl Fn(i64) -> Option<String>) -> Result<ScalarValue> {
    Ok(match number(value)? {
        0 => "-".into(),
        oid => find(oid).unwrap_or_else(|| oid.to_string()).into(),
    })
}

/// A second argument that is true makes an unknown setting NULL.
fn current_setting(catalog: &Catalog, arguments: &[ScalarValue]) -> Result<ScalarValue> {
    let name = arguments[0].to_string();
    let all = settings(&catalog.tables);
    match all.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name)) {
        Some((_, value)) => Ok(value.as_str().into()),
        None if arguments.get(1) == Some(&true.into()) => Ok(ScalarValue::Utf8(None)),
        None => Err(Error::invalid(format!(
            "there is no setting {}. {}",
            quote(&name),
            names::alternatives(&name, "settings", all.iter().map(|it| it.0))
        ))),
    }
}

/// A query cannot change its session, so this only agrees to the value that a setting has.
fn set_config(catalog: &Catalog, arguments: &[ScalarValue]) -> Result<ScalarValue> {
    let value = current_setting(catalog, &arguments[..1])?;
    if value.to_string() != arguments[1].to_string() {
        return Err(Error::invalid("not supported: changing a setting in a query. Use SET"));
    }
    Ok(value)
}

fn current_schemas(catalog: &Catalog, arguments: &[ScalarValue]) -> Result<ScalarValue> {
    let implicit = (arguments[0] == true.into()).then_some(CATALOG);
    let schemas: Vec<_> = implicit
        .into_iter()
        .chain(search_path(&catalog.tables).iter().copied())
        .map(ScalarValue::from)
        .collect();
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&schemas, &DataType::Utf8)))
}

/// No column here has a modifier, such as the length of a `VARCHAR`.
fn format_type(_: &Catalog, arguments: &[ScalarValue]) -> Result<ScalarValue> {
    if !arguments[1].is_null() && number(&arguments[1])? >= 0 {
        return Err(Error::invalid("not supported: format_type with a type modifier"));
    }
    Ok(match number(&arguments[0])? {
        0 => "-".into(),
        oid => Type::with_oid(oid).map_or("???".to_owned(), Type::sql_name).into(),
    })
}
