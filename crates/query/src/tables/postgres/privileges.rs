//! These functions tell what the session may do. It may read every table that it can see.

use datafusion::common::ScalarValue;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::objects::{Catalog, NAME, OWNER_OID, oid_of};
use super::relations::{SCHEMAS, schema_oid};

const OF_TABLES: [&str; 8] =
    ["select", "insert", "update", "delete", "truncate", "references", "trigger", "maintain"];
const OF_SCHEMAS: [&str; 2] = ["usage", "create"];

pub fn has_table_privilege(catalog: &Catalog, arguments: &[ScalarValue]) -> Result<ScalarValue> {
    let Some((table, asked)) = without_role(arguments)? else { return Ok(None::<bool>.into()) };
    let is_held = holds_any(asked, &OF_TABLES, &["select"])?;
    Ok(catalog.with_oid(catalog.regclass(table)?).map(|_| is_held).into())
}

pub fn has_schema_privilege(catalog: &Catalog, arguments: &[ScalarValue]) -> Result<ScalarValue> {
    let Some((schema, asked)) = without_role(arguments)? else { return Ok(None::<bool>.into()) };
    let oid = oid_of(schema, "schema", schema_oid)?;
    let may_create = catalog.tables.connection.get().is_none_or(|it| it.may_create);
    let takes_views = Some(oid) == schema_oid("public");
    let held: &[&str] = if may_create && takes_views { &OF_SCHEMAS } else { &["usage"] };
    let is_held = holds_any(asked, &OF_SCHEMAS, held)?;
    Ok(SCHEMAS.iter().find(|it| it.0 == oid).map(|_| is_held).into())
}

/// Gives the object and the privileges that a call asks about, unless an argument is NULL.
fn without_role(arguments: &[ScalarValue]) -> Result<Option<(&ScalarValue, &ScalarValue)>> {
    let [roles @ .., object, asked] = arguments else { return Ok(None) };
    if arguments.iter().any(ScalarValue::is_null) {
        return Ok(None);
    }
    let mut roles = roles.iter().map(ScalarValue::to_string);
    match roles.find(|role| role != NAME && role.parse() != Ok(OWNER_OID)) {
        Some(role) => Err(Error::not_found(format!("there is no role {}", quote(&role)))),
        None => Ok(Some((object, asked))),
    }
}

/// A call may list several privileges. Nobody here can grant one to another role.
fn holds_any(asked: &ScalarValue, known: &[&str], held: &[&str]) -> Result<bool> {
    let mut is_held = false;
    for privilege in asked.to_string().to_lowercase().split(',').map(str::trim) {
        if !known.contains(&privilege.trim_end_matches(" with grant option")) {
            return Err(Error::invalid(format!("there is no privilege {}", quote(privilege))));
        }
        is_held |= held.contains(&privilege);
    }
    Ok(is_held)
}
