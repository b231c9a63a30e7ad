//! A mirror in PostgreSQL or MySQL is a table that Reprise owns, and has a row in `reprise_sinks`.
//!
//! That row says who owns the table and how far it is. It changes in the rows' own transaction.

use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::dialect::{Dialect, KEY, quoted};
use super::{Cell, Kind, Mirror, Row};
use crate::connection::Connection;
use crate::{Address, System};

const STATEMENT_VALUES: usize = 20_000;
/// MySQL takes 4 MiB in its strictest usual setting.
const STATEMENT_BYTES: usize = 1 << 20;

pub struct Table {
    connection: Connection,
    dialect: Dialect,
    name: String,
    /// This name and the next two are quoted for SQL.
    table: String,
    cursors: String,
    names: Vec<String>,
    kinds: Vec<Kind>,
}

impl Table {
    /// Fails if the table is there and is not `owner`'s.
    pub fn open(address: &Address, usual_name: &str, owner: &str) -> Result<Self> {
        let dialect =
            if address.system == System::MySql { Dialect::MySql } else { Dialect::Postgres };
        let given = address.database()?.1;
        let with_schema =
            given.and_then(|given| given.split_once('.')).filter(|_| dialect == Dialect::Postgres);
        let (schema, name) = match with_schema {
            Some((schema, name)) => (format!("{}.", quoted(schema)?), name),
            None => (String::new(), given.unwrap_or(usual_name)),
        };
        let mut mirror = Self {
            table: format!("{schema}{}", quoted(name)?),
            cursors: format!("{schema}reprise_sinks"),
            connection: Connection::open(address)?,
            name: name.to_owned(),
            dialect,
            names: Vec::new(),
            kinds: Vec::new(),
        };
        mirror.claim(owner)?;
        Ok(mirror)
    }

    fn claim(&mut self, owner: &str) -> Result<()> {
        let columns = "table_name varchar(64) PRIMARY KEY, owner text NOT NULL, version bigint, resume_from text";
        let options = self.dialect.table_options();
        self.run(
            &format!("CREATE TABLE IF NOT EXISTS {} ({columns}){options}", self.cursors),
            &[],
        )?;
        let has_table = !self.columns()?.is_empty();
        let found = self.own_row("owner", "")?;
        if found.as_deref() == Some(owner) {
            return Ok(());
        } else if has_table {
            let whose = found.map_or("was not made by a sink".to_owned(), |other| {
                format!("belongs to {}", quote(&other))
            });
            return Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "the table {} {whose}. Drop it, or name another at the URL's end",
                    self.table
                ),
            ));
        }
        let cursors = self.cursors.clone();
        let name = self.name.clone();
        let first = self.text(1);
        self.run(&format!("DELETE FROM {cursors} WHERE table_name = {first}"), &[&name])?;
        let insert =
            format!("INSERT INTO {cursors} (table_name, owner) VALUES ({first}, {})", self.text(2));
        self.run(&insert, &[&name, owner]).map(drop)
    }

    fn text(&self, number: usize) -> String {
        self.dialect.placeholder(number, Kind::Text)
    }

    fn run(&mut self, sql: &str, values: &[&str]) -> Result<Vec<Vec<Cell>>> {
        let values: Vec<Cell> = values.iter().map(|value| Some((*value).to_owned())).collect();
        self.connection.run(sql, &values)
    }

    fn own_row(&mut self, column: &str, clause: &str) -> Result<Cell> {
        let query = format!(
            "SELECT {column} FROM {} WHERE table_name = {}{clause}",
            self.cursors,
            self.text(1)
        );
        Ok(self.run(&query, &[&self.name.clone()])?.pop().and_then(|mut row| row.pop()?))
    }

    fn columns(&mut self) -> Result<Vec<Vec<Cell>>> {
        let name = if self.dialect == Dialect::MySql { &self.name } else { &self.table }.clone();
        self.run(self.dialect.columns_query(), &[&name])
    }

    /// A name that the table has for itself gets underscores at its end, until it is free.
    fn without_reserved_names(&self, columns: &[(String, Kind)]) -> Vec<(String, Kind)> {
        let is_taken = |name: &str| columns.iter().any(|(other, _)| other == name);
        let rename = |(name, kind): &(String, Kind)| {
            let mut name = name.clone();
            if self.dialect.is_reserved(&name) {
                while is_taken(&name) {
                    name.push('_');
                }
            }
            (name, *kind)
        };
        columns.iter().map(rename).collect()
    }

    fn set_cursor(&mut self, version: Option<i64>, resume_from: Cell) -> Result<()> {
        let update = format!(
            "UPDATE {} SET version = {}, resume_from = {} WHERE table_name = {}",
            self.cursors,
            self.dialect.placeholder(1, Kind::Integer),
            self.text(2),
            self.text(3)
        );
        let values =
            [version.map(|version| version.to_string()), resume_from, Some(self.name.clone())];
        self.connection.run(&update, &values).map(drop)
    }
}

fn hashed(key: &str) -> String {
    format!("{:032x}", xxh3_128(key.as_bytes()))
}

impl Mirror for Table {
    /// Other columns that the table has stay.
    fn shape(&mut self, columns: &[(String, Kind)]) -> Result<()> {
        let columns = &self.without_reserved_names(columns);
        self.names = columns.iter().map(|(name, _)| quoted(name)).collect::<Result<_>>()?;
        self.kinds = columns.iter().map(|(_, kind)| *kind).collect();
        let present = self.columns()?;
        let mut changes = Vec::new();
        for ((name, kind), column) in columns.iter().zip(&self.names) {
            let wanted = self.dialect.type_name(*kind);
            let is_it = |found: &&Vec<Cell>| {
                let found = found[0].as_deref().unwrap_or_default();
                found == name
                    || (self.dialect == Dialect::MySql
                        && found.to_lowercase() == name.to_lowercase())
            };
            match present.iter().find(is_it) {
                None => changes.push(format!("ADD COLUMN {column} {wanted}")),
                Some(found) if found[1].as_ref() == Some(&wanted) => {}
                Some(_) => changes.push(self.dialect.retype(column, &wanted)),
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        // MySQL has no transaction around such a change, so the cursor goes first.
        self.set_cursor(None, None)?;
        let table = self.table.clone();
        let options = self.dialect.table_options();
        self.run(
            &format!("CREATE TABLE IF NOT EXISTS {table} ({KEY} varchar(32) PRIMARY KEY){options}"),
            &[],
        )?;
        self.run(&format!("ALTER TABLE {table} {}", changes.join(", ")), &[]).map(drop)
    }

    fn begin(&mut self) -> Result<Option<String>> {
        self.run("BEGIN", &[])?;
        self.own_row("resume_from", " FOR UPDATE")
    }

    fn commit(&mut self, version: i64, resume_from: String) -> Result<()> {
        self.set_cursor(Some(version), Some(resume_from))?;
        self.run("COMMIT", &[]).map(drop)
    }

    fn clear(&mut self) -> Result<()> {
        self.run(&format!("DELETE FROM {}", self.table), &[]).map(drop)
    }

    fn delete(&mut self, keys: &[String]) -> Result<()> {
        keys.chunks(STATEMENT_VALUES).try_for_each(|keys| {
            let list: Vec<String> = keys.iter().map(|key| format!("'{}'", hashed(key))).collect();
            let delete = format!("DELETE FROM {} WHERE {KEY} IN ({})", self.table, list.join(","));
            self.run(&delete, &[]).map(drop)
        })
    }

    fn write(
        &mut self,
        rows: &mut dyn Iterator<Item = Result<Row>>,
        replaces: bool,
    ) -> Result<u64> {
        let start =
            format!("INSERT INTO {} ({KEY}, {}) VALUES ", self.table, self.names.join(", "));
        let end = if replaces { self.dialect.or_update(&self.names) } else { String::new() };
        let mut rows = rows.peekable();
        let mut written = 0;
        while rows.peek().is_some() {
            let mut tuples = Vec::new();
            let mut values = Vec::new();
            let mut bytes = 0;
            while values.len() < STATEMENT_VALUES
                && bytes < STATEMENT_BYTES
                && let Some(Row { key, cells }) = rows.next().transpose()?
            {
                let mut tuple = Vec::new();
                let cells = cells.into_iter().zip(self.kinds.iter().copied());
                for (cell, kind) in [(Some(hashed(&key)), Kind::Text)].into_iter().chain(cells) {
                    bytes += cell.as_ref().map_or(0, String::len);
                    values.push(cell.and_then(|text| self.dialect.cell(text, kind)));
                    tuple.push(self.dialect.placeholder(values.len(), kind));
                }
                tuples.push(format!("({})", tuple.join(",")));
            }
            self.connection.run(&format!("{start}{}{end}", tuples.join(",")), &values)?;
            written += tuples.len() as u64;
        }
        Ok(written)
    }
}
