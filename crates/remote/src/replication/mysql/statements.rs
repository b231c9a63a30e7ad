//! A statement in the binlog may change followed tables without giving their rows. It is not
//! parsed: a table that it may have changed is in doubt, and a table in doubt is compared with a
//! snapshot.

use reprise_model::names::mentions;
use reprise_model::replica::SourceTable;

use crate::replication::Item;

/// These change no row.
const HARMLESS: [&str; 9] =
    ["analyze", "optimize", "grant", "revoke", "flush", "savepoint", "release", "set", "commit"];
/// These change only the tables that they name.
const DEFINITIONS: [&str; 6] = ["alter", "create", "drop", "rename", "truncate", "repair"];

/// `database` is the one that the statement's session was using.
pub fn effects(statement: &str, database: &str, tables: &[SourceTable]) -> Vec<Item> {
    let lower = statement.to_lowercase();
    let words: Vec<&str> = without_comments(&lower).split_whitespace().collect();
    let is_named = |name: &str| mentions(lower.as_bytes(), &name.to_lowercase());
    let is_near =
        |table: &SourceTable| table.name.database == database || is_named(&table.name.database);
    let doubts = |is_in_doubt: &dyn Fn(&SourceTable) -> bool| {
        let doubted = tables.iter().enumerate().filter(|(_, table)| is_in_doubt(table));
        doubted.map(|(table, _)| Item::Doubt { table }).collect()
    };
    if let Some(table) = truncated(statement, database, tables) {
        return vec![Item::Truncate { table }];
    }
    match words[..] {
        ["xa", ..] | ["create" | "drop", "index", ..] => Vec::new(),
        [first, ..] if HARMLESS.contains(&first) => Vec::new(),
        ["drop", "database" | "schema", ..] => doubts(&|table| is_named(&table.name.database)),
        [first, ..] if DEFINITIONS.contains(&first) => {
            doubts(&|table| is_near(table) && is_named(&table.name.name))
        }
        // A session has logged a statement in place of its rows, and triggers may have run.
        _ => doubts(&is_near),
    }
}

fn without_comments(mut text: &str) -> &str {
    while let Some((_, rest)) =
        text.trim_start().strip_prefix("/* ").and_then(|it| it.split_once("*/"))
    {
        text = rest;
    }
    text
}

fn truncated(statement: &str, database: &str, tables: &[SourceTable]) -> Option<usize> {
    let mut words = without_comments(statement).split_whitespace().peekable();
    words.next_if(|word| word.eq_ignore_ascii_case("truncate"))?;
    words.next_if(|word| word.eq_ignore_ascii_case("table"));
    let name = words.next().filter(|_| words.next().is_none())?.replace(['`', '"', ';'], "");
    let (database, name) = name.split_once('.').unwrap_or((database, &name));
    tables.iter().position(|table| table.name.database == database && table.name.name == name)
}
