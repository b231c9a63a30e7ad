//! PostgreSQL's catalog, for the clients that read it to list tables and columns.
//!
//! A query gets the rows that PostgreSQL would give for a database with the store's tables, or an
//! error. So `pg_index` exists and is empty, since a store has no indexes, and a `LEFT JOIN` with it
//! keeps its rows. `pg_proc` would have rows that we cannot give, so it is refused by name.
//! `catalog.txt` lists the tables and their columns.

mod functions;
mod layout;
mod rows;
mod settings;
mod types;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use reprise_model::{Error, Result};

pub use self::functions::{Lookup, register_functions};
pub use self::layout::is_empty_table;
use self::layout::{CATALOG, Layout};
use self::rows::Relations;
use self::settings::Settings;
use super::{Point, Tables, in_memory};

/// What clients are told, and choose their catalog queries by.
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
    let table = in_memory(Relations::new(tables, point).rows(tables, layout)?)?;
    Ok(Some(if name == "pg_settings" { Arc::new(Settings { layout, table }) } else { table }))
}
