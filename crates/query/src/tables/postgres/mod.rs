//! This module imitates PostgreSQL's catalog, for the clients that read it to list tables and
//! columns.
//!
//! A query gets the rows that PostgreSQL would give for a database with the store's tables, or an
//! error. So `pg_index` exists and is empty, since a store has no indexes, and a `LEFT JOIN` with it
//! keeps its rows. `pg_locks` would have rows that we cannot give, so it is refused by name.
//! `catalog.txt` lists the tables and their columns.

mod connection;
mod functions;
mod keywords;
mod layout;
mod lookup;
mod objects;
mod privileges;
mod procedures;
mod relations;
mod rows;
mod settings;
mod types;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use reprise_model::{Error, Result};

pub use self::connection::{Connection, search_path};
pub use self::functions::register_functions;
pub use self::layout::is_empty_table;
use self::layout::{CATALOG, Layout};
pub use self::lookup::Lookup;
pub use self::relations::relations;
use self::settings::Settings;
pub use self::types::{array_oid, has_type_of_kind};
use super::{Point, Tables, in_memory};

/// This is what clients are told, and choose their catalog queries by.
pub const POSTGRES_VERSION: &str = "14.0";

/// As in PostgreSQL, the tables of `pg_catalog` can be named without their schema.
pub fn table(
    tables: &Tables,
    schema: &str,
    name: &str,
    point: Point,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let Some(layout) = Layout::find(if schema == "public" { CATALOG } else { schema }, name) else {
        if schema == "public" {
            return Ok(None);
        }
        return Err(Error::not_found(format!(
            "there is no table {schema}.{name} in Reprise, whose catalog describes only tables and their columns"
        )));
    };
    let table = in_memory(rows::rows(tables, point, layout)?)?;
    if name != "pg_settings" {
        return Ok(Some(table));
    }
    let known = connection::settings(tables).into_iter().map(|(name, _)| name).collect();
    Ok(Some(Arc::new(Settings { known, table })))
}
