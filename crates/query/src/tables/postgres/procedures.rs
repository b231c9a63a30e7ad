//! This module lists the rows of `pg_proc`: the functions that a query can call, and those that
//! `pg_type` names.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use reprise_model::{Result, Zone};

use super::functions;
use super::layout::{CATALOG, Layout};
use crate::engine::engine_state;

/// PostgreSQL fixes no oid from here up to those of a database's own objects.
const FIRST_OID: i64 = 14000;

static PROCEDURES: LazyLock<Result<Vec<Procedure>>> = LazyLock::new(list);

pub struct Procedure {
    pub oid: i64,
    pub name: String,
    /// This is the letter for a plain function, an aggregate or a window function.
    pub kind: &'static str,
}

pub fn procedures() -> Result<&'static [Procedure]> {
    PROCEDURES.as_deref().map_err(Clone::clone)
}

fn list() -> Result<Vec<Procedure>> {
    let mut all = Vec::new();
    if let Some(layout) = Layout::find(CATALOG, "pg_proc") {
        let oids = layout.values("oid").flatten().flat_map(str::parse);
        for (oid, name) in oids.zip(layout.values("proname").flatten()) {
            all.push(Procedure { oid, name: name.to_owned(), kind: "f" });
        }
    }
    let state = engine_state(&Zone::UTC)?;
    let mut callable = BTreeMap::new();
    callable.extend(state.window_functions().keys().map(|name| (name.as_str(), "w")));
    callable.extend(state.aggregate_functions().keys().map(|name| (name.as_str(), "a")));
    callable.extend(state.scalar_functions().keys().map(|name| (name.as_str(), "f")));
    callable.extend(functions::names().into_iter().map(|name| (name, "f")));
    for (oid, (name, kind)) in (FIRST_OID..).zip(callable) {
        all.push(Procedure { oid, name: name.to_owned(), kind });
    }
    Ok(all)
}
