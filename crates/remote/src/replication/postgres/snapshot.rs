//! PostgreSQL's snapshot is a transaction that sees the database as it was where a temporary slot
//! begins. Such a slot leaves nothing behind if the snapshot is cut short.

use reprise_model::replica::SourceTable;
use reprise_model::table_name::TableName;
use reprise_model::{Error, Result};

use super::session::Session;
use super::{NOW, catalog, connect, drop_slot, full_name, offset, values};
use crate::Address;
use crate::connection::Connection;
use crate::replication::image::{Cell, Layout};
use crate::replication::lock_watch::LockWatch;
use crate::replication::{Bound, Image, Snapshot, number, select_list};

/// A table that has been rewritten or truncated since the snapshot would look empty.
const KIND_IF_INTACT: &str = "
    SELECT relkind::text, pg_backend_pid()::text FROM pg_class
    WHERE oid = $1::regclass AND (relkind = 'p' OR relfilenode = pg_relation_filenode(oid))";
const WAITERS: &str =
    "SELECT pid::text FROM pg_locks WHERE NOT granted AND $1::int = ANY(pg_blocking_pids(pid))";

pub struct ExportedSnapshot {
    connection: Connection,
    /// This connection sees the present.
    observer: Connection,
    catalog: catalog::Reader,
    session: Session,
    own_slot: String,
    bound: Bound,
}

impl ExportedSnapshot {
    /// Gives none if the tables are no longer as they are given.
    pub fn take(
        address: &Address,
        catalog: catalog::Reader,
        tables: &[SourceTable],
    ) -> Result<Option<Self>> {
        let mut session = Session::open(address)?;
        let own_slot =
            format!("reprise_snapshot_{}", session.run("SELECT pg_backend_pid()")?.concat());
        let create = format!(
            "CREATE_REPLICATION_SLOT {own_slot} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
        );
        let Ok([_, visible, exported, _]) = <[String; 4]>::try_from(session.run(&create)?) else {
            return Err(Error::bug("a new slot is not described"));
        };
        let mut connection = connect(address)?;
        connection.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", &[])?;
        connection
            .run(&format!("SET TRANSACTION SNAPSHOT '{}'", exported.replace('\'', "''")), &[])?;
        connection.run("SAVEPOINT unlocked", &[])?;
        let [time] = connection.only_row(&format!("SELECT {NOW}"), &[])?;
        let is_listed = |name: &TableName| tables.iter().any(|table| table.name == *name);
        if catalog.tables(&mut connection, &is_listed)? != tables {
            return Ok(None);
        }
        let bound = Bound { end: offset(&visible)?, visible, time: number(&time)? };
        Ok(Some(Self {
            connection,
            observer: connect(address)?,
            catalog,
            session,
            own_slot,
            bound,
        }))
    }
}

impl Snapshot for ExportedSnapshot {
    fn bound(&self) -> &Bound {
        &self.bound
    }

    fn is_exact(&self) -> bool {
        true
    }

    fn read(
        &mut self,
        table: &SourceTable,
        take: &mut dyn FnMut(Image) -> Result<()>,
    ) -> Result<bool> {
        let name = full_name(&table.name);
        let layout = Layout::of(table)?;
        let locked = self.connection.run(&format!("LOCK {name} IN ACCESS SHARE MODE"), &[]);
        if !self.catalog.confirms(&mut self.observer, table)? {
            return Ok(false);
        }
        locked?;
        let Some([kind, process]) = self.connection.texts(KIND_IF_INTACT, &[&name])?.pop() else {
            return Ok(false);
        };
        // A table that inherits from this one is followed by itself.
        let only = if kind == "p" { "" } else { "ONLY" };
        let query = format!("SELECT {} FROM {only} {name}", select_list(table));
        let mut lock_watch =
            LockWatch::new(|| Ok(!self.observer.texts::<1>(WAITERS, &[&process])?.is_empty()));
        let reading = self.connection.each_postgres_row(&query, |row| {
            lock_watch.check()?;
            let cells = table.columns.iter().enumerate().map(|(index, column)| {
                let text = row.try_get(index).map_err(Error::invalid)?;
                Ok(text.map_or(Cell::Null, |text| values::cell(column.declared.as_ref(), text)))
            });
            take(layout.image(&cells.collect::<Result<Vec<_>>>()?))
        });
        let is_whole = lock_watch.outcome(reading)?;
        if is_whole {
            self.connection.run("ROLLBACK TO unlocked", &[])?;
        }
        Ok(is_whole)
    }

    fn keep_log(&mut self) -> Result<()> {
        let own_slot = &self.own_slot;
        let slot = &self.catalog.publication;
        self.session.run(&drop_slot(slot))?;
        let copy =
            format!("SELECT pg_copy_logical_replication_slot('{own_slot}', '{slot}', false)");
        self.session.run(&copy).map(drop)
    }
}
