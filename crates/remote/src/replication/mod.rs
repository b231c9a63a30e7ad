//! These modules read a database's tables and its log of changes, as a replica of it would.
//!
//! PostgreSQL and MySQL both give whole rows, in the order of their commits. They differ in two ways:
//!
//! | | PostgreSQL | MySQL |
//! |---|---|---|
//! | A snapshot lies | at one known position | somewhere between two positions |
//! | A changed definition shows | only in the catalog | also as a statement in the log |
//!
//! So a transaction says whether the snapshot may lack it, and the log names the tables that it
//! cannot vouch for.

mod image;
mod lock_watch;
mod log;
mod mysql;
mod postgres;

use reprise_model::replica::SourceTable;
use reprise_model::table_name::TableName;
use reprise_model::{Error, Result};

pub use self::image::Image;
pub use self::log::Log;
use crate::connection::identifier;
use crate::{Address, System};

pub trait Database {
    /// Returns what tells this database from all others.
    fn origin(&self) -> &str;
    /// Checks the settings and the rights, and that the log goes on from `position`.
    fn check(&mut self, position: Option<&str>) -> Result<()>;
    /// Describes the tables that `wants` accepts. It fails if one of them cannot be followed.
    fn tables(&mut self, wants: &dyn Fn(&TableName) -> bool) -> Result<Vec<SourceTable>>;
    fn end_of_log(&mut self) -> Result<Bound>;
    /// The snapshot has at least the transactions up to `position`. There is none if a table has
    /// been redefined just now.
    fn snapshot(
        &mut self,
        tables: &[SourceTable],
        position: Option<&str>,
    ) -> Result<Option<Box<dyn Snapshot>>>;
    /// The store has all that lies before `from`. Items name `tables` by their indexes.
    fn log(&mut self, from: &str, until: Option<&Bound>, tables: &[SourceTable]) -> Result<Log>;
    /// Returns how much log the server keeps only for this source.
    fn held_bytes(&mut self) -> Result<Option<u64>>;
    /// Removes what the server keeps for this source.
    fn forget(&mut self) -> Result<()>;
}

/// A bound is one moment in the log.
#[derive(Clone)]
pub struct Bound {
    /// All transactions up to this position were visible then.
    pub visible: String,
    /// No transaction beyond this offset was.
    end: u64,
    /// The server's clock showed this time, in microseconds.
    pub time: i64,
}

pub trait Snapshot {
    fn bound(&self) -> &Bound;
    /// Says whether the snapshot has exactly the transactions that were visible at its bound.
    fn is_exact(&self) -> bool;
    /// Reads a table, and locks only its definition meanwhile. Returns false if the table has been
    /// redefined since the snapshot, or somebody waits to do that. The snapshot is then of no
    /// further use.
    fn read(
        &mut self,
        table: &SourceTable,
        take: &mut dyn FnMut(Image) -> Result<()>,
    ) -> Result<bool>;
    /// Has the server keep its log from this snapshot on.
    fn keep_log(&mut self) -> Result<()>;
}

pub enum Item {
    Begin {
        id: String,
        /// The transaction committed at this time, in microseconds.
        time: i64,
        /// The transaction was not yet visible at the log's bound.
        is_beyond_snapshot: bool,
    },
    /// An insert has no old row, and a delete no new one. The old row may have only its key.
    Change {
        table: usize,
        old: Option<Image>,
        new: Option<Image>,
    },
    Truncate {
        table: usize,
    },
    /// The table's next changes have these columns.
    Columns {
        table: usize,
        names: Vec<String>,
    },
    /// The table's rows may have changed in a way that the log does not tell.
    Doubt {
        table: usize,
    },
    /// No transaction is open here.
    Boundary,
    /// The rest of a transaction has not arrived yet.
    Waiting,
    /// The log has reached its bound.
    End,
}

/// `name` tells this source from all others that read the server.
pub fn open(address: &Address, name: &str) -> Result<Box<dyn Database>> {
    match address.system {
        System::MySql => Ok(Box::new(mysql::MySql::open(address, name)?)),
        _ => Ok(Box::new(postgres::Postgres::open(address, name)?)),
    }
}

/// Returns what a database's owner can run if [`Database::forget`] fails.
pub fn statements_to_forget(address: &Address, name: &str) -> Option<String> {
    (address.system == System::Postgres).then(|| postgres::statements_to_forget(name))
}

/// This collects all that stands in the way, so that one message names it all.
#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn add(&mut self, cause: impl std::fmt::Display, remedy: impl std::fmt::Display) {
        self.0.push(format!("\n  {cause}:\n    {remedy}"));
    }

    fn into_result(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!("the database cannot be followed as it is.{}", self.0.concat())))
    }
}

fn lost(cause: &str) -> Error {
    Error::not_found(format!(
        "{cause}, so changes are missing. To go on from a new snapshot, give --reset-offsets (in SQL, reset_offsets = true)"
    ))
}

fn select_list(table: &SourceTable) -> String {
    table.columns.iter().map(|it| identifier(&it.name)).collect::<Vec<_>>().join(", ")
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::invalid(format!("the server gave {text:?} for a number")))
}
