//! MySQL's snapshot is a transaction that sees the database as it was at some moment within its
//! bound.

use reprise_model::replica::SourceTable;
use reprise_model::{ErrorKind, Result};

use super::catalog;
use super::values::Form;
use crate::connection::Connection;
use crate::replication::image::Layout;
use crate::replication::lock_watch::LockWatch;
use crate::replication::{Bound, Image, Snapshot, identifier, select_list};

pub struct ReadView {
    /// This connection holds the transaction, and has the savepoint `unlocked`.
    pub connection: Connection,
    /// This connection sees the present, and waits only briefly for a lock.
    pub observer: Connection,
    pub bound: Bound,
}

impl Snapshot for ReadView {
    fn bound(&self) -> &Bound {
        &self.bound
    }

    fn is_exact(&self) -> bool {
        false
    }

    fn read(
        &mut self,
        table: &SourceTable,
        take: &mut dyn FnMut(Image) -> Result<()>,
    ) -> Result<bool> {
        let name = identifier(&table.name.name);
        let layout = Layout::of(table)?;
        // This locks the table's definition. It fails if the table was rebuilt after the snapshot, and it
        // has to wait if anybody is waiting to redefine the table.
        let open = format!("SELECT 1 FROM {name} LIMIT 1");
        let opened = self.connection.run(&open, &[]);
        if opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict)
            || catalog::tables(&mut self.observer, true, &|it| *it == table.name)?.first()
                != Some(table)
        {
            return Ok(false);
        }
        opened?;
        let mut lock_watch = LockWatch::new(|| Ok(self.observer.run(&open, &[]).is_err()));
        let query = format!("SELECT {} FROM {name}", select_list(table));
        let mut forms = None;
        let reading = self.connection.each_mysql_row(&query, |row| {
            lock_watch.check()?;
            let forms: &Vec<Form> = forms
                .get_or_insert_with(|| row.columns_ref().iter().map(Form::of_result).collect());
            let cells = forms.iter().zip(row.unwrap()).map(|(form, value)| form.cell(value));
            take(layout.image(&cells.collect::<Result<Vec<_>>>()?))
        });
        let is_whole = lock_watch.outcome(reading)?;
        if is_whole {
            self.connection.run("ROLLBACK TO unlocked", &[])?;
        }
        Ok(is_whole)
    }

    fn keep_log(&mut self) -> Result<()> {
        Ok(())
    }
}
