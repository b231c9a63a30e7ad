//! Carrying out one command, whichever protocol has brought it.
//!
//! Each statement is its own commit. A transaction only decides what its queries see: with
//! `REPEATABLE READ`, the version at its start.

use futures::{StreamExt, TryStreamExt, stream};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};
use reprise_engine::{ColumnType, Scope, Script, Value, object};
use reprise_model::{Error, Result};

use super::Session;
use crate::jobs::Work;
use crate::postgres::settings::{Command, Shown};
use crate::postgres::values::{self, Layout};
use crate::service::{Items, Table};

pub(super) struct Transaction {
    is_read_only: bool,
    has_written: bool,
}

pub(super) struct Cursor {
    pub layout: Layout,
    rows: Items<Vec<Value>>,
    sent: usize,
}

impl Session<'_> {
    /// Starts a command that has rows.
    pub(super) async fn open(
        &mut self,
        command: &Command,
        parameters: Vec<Value>,
        formats: &[i16],
        described: Option<Vec<ColumnType>>,
    ) -> Result<Option<Cursor>> {
        let table = match command {
            Command::Sql { text, verb: None } => {
                let mut options = self.options.clone();
                options.parameters = parameters;
                self.service.query(self.grant, text.clone(), options).await?
            }
            Command::Show(shown) => self.show(*shown)?,
            _ => return Ok(None),
        };
        for notice in &table.notices {
            self.socket.notice("NOTICE", notice).await?;
        }
        let types = described.map_or(Ok(table.types.clone()), |described| {
            values::as_described(described, &table.types)
        })?;
        let rows =
            table.pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().fuse().boxed();
        Ok(Some(Cursor { layout: Layout::new(&table.columns, &types, formats)?, rows, sent: 0 }))
    }

    fn show(&self, shown: Shown) -> Result<Table> {
        let (name, value) = match shown {
            Shown::Fixed(name, value) => (name, value.to_owned()),
            Shown::TimeZone => ("TimeZone", self.zone()?),
            Shown::Isolation => (
                "transaction_isolation",
                if self.options.known_at.is_some() { "repeatable read" } else { "read committed" }
                    .to_owned(),
            ),
        };
        let pages = stream::iter([Ok(vec![vec![Value::Text(value)]])]).boxed();
        Ok(Table {
            columns: vec![name.to_owned()],
            types: vec![ColumnType::Text],
            notices: Vec::new(),
            pages,
        })
    }

    /// All rows if `most_rows` is 0.
    pub(super) async fn fetch(&mut self, cursor: &mut Cursor, most_rows: usize) -> Result<()> {
        let before = cursor.sent;
        while let Some(row) = cursor.rows.try_next().await? {
            self.socket.send(cursor.layout.row(&row)?).await?;
            cursor.sent += 1;
            if cursor.sent - before == most_rows {
                return self.socket.send(Backend::PortalSuspended(PortalSuspended::new())).await;
            }
        }
        self.complete(&format!("SELECT {}", cursor.sent - before)).await
    }

    async fn complete(&mut self, tag: &str) -> Result<()> {
        self.socket.send(Backend::CommandComplete(CommandComplete::new(tag.to_owned()))).await
    }

    /// Carries out a command that has no rows.
    pub(super) async fn perform(&mut self, command: &Command) -> Result<()> {
        let tag = match command {
            Command::Begin { is_repeatable, is_read_only } if self.transaction.is_none() => {
                self.options.known_at = is_repeatable
                    .then(|| self.line()?.version())
                    .transpose()?
                    .map(|version| version.to_string());
                self.transaction =
                    Some(Transaction { is_read_only: *is_read_only, has_written: false });
                "BEGIN"
            }
            Command::Begin { .. } => "BEGIN",
            Command::Commit => {
                (self.transaction, self.options.known_at) = (None, None);
                "COMMIT"
            }
            Command::Rollback => {
                self.options.known_at = None;
                if self.transaction.take().is_some_and(|transaction| transaction.has_written) {
                    self.socket
                        .notice(
                            "WARNING",
                            "each statement is its own commit, so nothing was rolled back",
                        )
                        .await?;
                }
                "ROLLBACK"
            }
            Command::Deallocate(name) => {
                self.forget(name.as_deref());
                "DEALLOCATE"
            }
            Command::DiscardAll => {
                self.forget(None);
                (self.options.timezone, self.options.branch) = (None, None);
                "DISCARD ALL"
            }
            Command::Sql { text, verb } => {
                self.change(text.clone()).await?;
                verb.as_deref().unwrap_or_default()
            }
            Command::Agree => "SET",
            Command::Empty | Command::Show(_) => {
                return self
                    .socket
                    .send(Backend::EmptyQueryResponse(EmptyQueryResponse::new()))
                    .await;
            }
        };
        self.complete(tag).await
    }

    /// Changes the store or the session's zone or branch. What the statement reports becomes a notice.
    async fn change(&mut self, text: String) -> Result<()> {
        let (grant, mut options) = (self.grant, self.options.clone());
        let is_read_only =
            self.transaction.as_ref().is_some_and(|transaction| transaction.is_read_only);
        if !is_read_only && let Some(notices) = self.pass_on(&text).await? {
            return self.report(true, notices).await;
        }
        let job = self.service.admit(grant, Work::Query(&text)).await?;
        let run = move |engine: &reprise_engine::Engine| {
            let mut script = Script::parse(&text)?;
            grant.require(Scope::of_script(&script))?;
            let writes = script.writes();
            if writes && is_read_only {
                return Err(Error::invalid("the transaction is read-only"));
            }
            let mut rows = script
                .run_next(engine, &mut options)
                .ok_or_else(|| Error::bug("a statement is missing"))??;
            let report = rows.next().transpose()?.map(|row| object(rows.columns(), &row));
            Ok((writes, options, rows.notices().iter().cloned().chain(report).collect::<Vec<_>>()))
        };
        let (writes, options, notices) = job.run(run).await?;
        if options.branch != self.options.branch && self.options.known_at.is_some() {
            return Err(Error::invalid(
                "a REPEATABLE READ transaction stays on the branch that it began on",
            ));
        }
        self.options = options;
        self.report(writes, notices).await
    }

    /// Has a cluster's writer run a statement that this server cannot, and returns its notices.
    async fn pass_on(&mut self, text: &str) -> Result<Option<Vec<String>>> {
        let Some(cluster) = &self.service.cluster else { return Ok(None) };
        if !Script::parse(text)?.writes() {
            return Ok(None);
        }
        let fork = self.line()?.store().snapshot()?.catalog().fork.clone();
        let choices = [
            ("branch", fork.map(|fork| fork.name)),
            ("timezone", self.options.timezone.as_ref().map(ToString::to_string)),
            ("known_at", self.options.known_at.clone()),
        ];
        cluster.forward_sql(text, self.service.access.secret(self.grant), &choices).await
    }

    async fn report(&mut self, writes: bool, notices: Vec<String>) -> Result<()> {
        self.transaction.iter_mut().for_each(|transaction| transaction.has_written |= writes);
        for notice in notices {
            self.socket.notice("NOTICE", &notice).await?;
        }
        Ok(())
    }
}
