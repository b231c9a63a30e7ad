//! This module describes MySQL's tables, and finds those that cannot be followed.

use std::collections::HashMap;

use reprise_model::declared_type::DeclaredType;
use reprise_model::replica::{SourceColumn, SourceTable};
use reprise_model::table_name::TableName;
use reprise_model::{Result, Zone};
use xxhash_rust::xxh3::xxh3_64;

use super::values;
use crate::connection::Connection;
use crate::replication::Faults;

const TABLES: &str = "
    SELECT table_schema, table_name, engine, unix_timestamp(create_time) FROM information_schema.tables
    WHERE table_schema = database() AND table_type = 'BASE TABLE' ORDER BY table_name";
const COLUMNS: &str = "
    SELECT table_name, column_name, data_type, column_type, character_set_name FROM information_schema.columns
    WHERE table_schema = database() ORDER BY ordinal_position";
const KEYS: &str = "
    SELECT table_name, column_name FROM information_schema.statistics
    WHERE table_schema = database() AND index_name = 'PRIMARY' ORDER BY seq_in_index";
const CASCADES: &str = "
    SELECT table_name, constraint_name FROM information_schema.referential_constraints
    WHERE constraint_schema = database()
      AND (delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL'))";

/// Quotes a name so that a user's session takes it, whatever its mode.
pub fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn tables(
    connection: &mut Connection,
    logs_cascades: bool,
    wants: &dyn Fn(&TableName) -> bool,
) -> Result<Vec<SourceTable>> {
    let mut tables = Vec::new();
    let mut faults = Faults::default();
    let mut places = HashMap::new();
    for [database, name, engine, created] in connection.texts(TABLES, &[])? {
        let name = TableName::new(&database, "", &name);
        if !wants(&name) {
            continue;
        } else if engine != "InnoDB" {
            let table = backticked(&name.name);
            faults.add(
                format!("{table} has no transactions"),
                format!("ALTER TABLE {table} ENGINE = InnoDB;"),
            );
        }
        places.insert(name.name.clone(), tables.len());
        tables.push(SourceTable {
            name,
            columns: Vec::new(),
            key: Vec::new(),
            fingerprint: created,
        });
    }
    for [table, name, data_type, full_type, charset] in connection.texts(COLUMNS, &[])? {
        let Some(place) = places.get(&table) else { continue };
        if !charset.is_empty() && values::encoding(&charset).is_none() {
            let table = backticked(&table);
            let cause = format!(
                "the column {} of {table} has the character set {charset}",
                backticked(&name)
            );
            faults.add(cause, format!("ALTER TABLE {table} CONVERT TO CHARACTER SET utf8mb4;"));
        }
        let table = &mut tables[*place];
        table.fingerprint =
            format!("{:x}", xxh3_64([&*table.fingerprint, &full_type].concat().as_bytes()));
        table.columns.push(SourceColumn { name, declared: declared(&data_type, &full_type) });
    }
    for [table, column] in connection.texts(KEYS, &[])? {
        if let Some(place) = places.get(&table) {
            tables[*place].key.push(column);
        }
    }
    // A snapshot and the log overlap, and only a key shows that both have the same row.
    for table in tables.iter().filter(|table| table.key.is_empty() && !table.columns.is_empty()) {
        let table = backticked(&table.name.name);
        let remedy = format!(
            "ALTER TABLE {table} ADD my_row_id BIGINT UNSIGNED AUTO_INCREMENT INVISIBLE PRIMARY KEY;"
        );
        faults.add(format!("{table} has no primary key"), remedy);
    }
    let cascades = if logs_cascades { Vec::new() } else { connection.texts(CASCADES, &[])? };
    for [table, rule] in cascades.iter().filter(|[table, _]| places.contains_key(table)) {
        let cause = format!(
            "the binlog lacks what the foreign key {} does to {}",
            backticked(rule),
            backticked(table)
        );
        faults.add(cause, "Leave the table out with --table, or use MySQL 9.6 or later without innodb_native_foreign_keys.");
    }
    // A table without columns was dropped between the queries.
    tables.retain(|table| !table.columns.is_empty());
    faults.into_result()?;
    Ok(tables)
}

fn declared(data_type: &str, full_type: &str) -> Option<DeclaredType> {
    let unsigned_long = DeclaredType::Decimal { precision: 20, scale: 0 };
    Some(match data_type {
        "bigint" if full_type.contains("unsigned") => unsigned_long,
        "bit" if full_type == "bit(64)" => unsigned_long,
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" | "bit" => {
            DeclaredType::Bigint
        }
        "decimal" => return DeclaredType::parse(full_type.split(' ').next()?, &Zone::UTC).ok(),
        "float" => DeclaredType::Real,
        "double" => DeclaredType::Double,
        "date" => DeclaredType::Date,
        "datetime" => DeclaredType::Timestamp,
        "timestamp" => DeclaredType::Timestamptz { zone: Zone::UTC },
        _ => DeclaredType::Varchar,
    })
}
