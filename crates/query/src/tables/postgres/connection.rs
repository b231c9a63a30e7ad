//! A query may ask these things about the PostgreSQL connection that has sent it.

use super::POSTGRES_VERSION;
use super::layout::{CATALOG, Layout};
use crate::tables::Tables;

#[derive(Debug)]
pub struct Connection {
    /// The client got this number when it connected, and cancels queries by it.
    pub process_id: i32,
    /// This tells whether the connection's token allows it to create views.
    pub may_create: bool,
    /// A table's name is looked up in these schemas, in their order.
    pub search_path: Vec<&'static str>,
    /// This holds the name and the value of each setting that `SHOW` gives.
    pub settings: Vec<(&'static str, String)>,
}

/// It has at least one schema.
pub fn search_path(tables: &Tables) -> &[&'static str] {
    match tables.connection.get() {
        Some(connection) if !connection.search_path.is_empty() => &connection.search_path,
        _ => &["public"],
    }
}

/// Gives the settings of the connection if there is one, and those that every query has.
pub fn settings(tables: &Tables) -> Vec<(&'static str, String)> {
    let mut settings = vec![
        ("TimeZone", tables.zone.to_string()),
        ("server_version", POSTGRES_VERSION.to_owned()),
    ];
    if let Some(layout) = Layout::find(CATALOG, "pg_settings") {
        let fixed = layout.values("name").flatten().zip(layout.values("setting").flatten());
        settings.extend(fixed.map(|(name, value)| (name, value.to_owned())));
    }
    for (name, value) in tables.connection.get().iter().flat_map(|it| &it.settings) {
        if !settings.iter().any(|(known, _)| known == name) {
            settings.push((name, value.clone()));
        }
    }
    settings
}
