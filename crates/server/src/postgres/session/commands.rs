//! Carrying out one command, whichever protocol has brought it.

use futures::{StreamExt, TryStreamExt, stream};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};
use reprise_engine::{ColumnType, Scope, Script, Value, object};
use reprise_model::{Error, Result};

use super::Session;
use crate::jobs::Work;
use crate::postgres::command::Command;
use crate::postgres::settings::Settings;
use crate::postgres::values::{self, Layout};
use crate::service::{Items, Table};

pub(super) struct Cursor {
    pub layout: Layout,
    rows: Items<Vec<Value>>,
    verb: &'static str,
    sent: usize,
}

pub(super) fn each_row(pages: Items<Vec<Vec<Value>>>) -> Items<Vec<Value>> {
    pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().fuse().boxed()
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
            Command::Sql { text, verb: None } => self.query(text, parameters).await?,
            Command::Show(name) => self.show(name)?,
            Command::Fetch { name, rows, is_move: false } => self.cursor(name)?.next_rows(*rows),
            _ => return Ok(None),
        };
        let types = described.map_or(Ok(table.types.clone()), |described| {
            values::as_described(described, &table.types)
        })?;
        let layout = Layout::new(&table.columns, &types, formats)?;
        let verb = if matches!(command, Command::Fetch { .. }) { "FETCH" } else { "SELECT" };
        Ok(Some(Cursor { layout, rows: each_row(table.pages), verb, sent: 0 }))
    }

    pub(super) async fn query(&mut self, text: &str, parameters: Vec<Value>) -> Result<Table> {
        let mut options = self.query_options();
        options.parameters = parameters;
        let table = self.service.query(self.grant, text.to_owned(), options).await?;
        for notice in &table.notices {
            self.notice("NOTICE", notice).await?;
        }
        Ok(table)
    }

    pub(super) async fn notice(&mut self, severity: &str, message: &str) -> Result<()> {
        if self.settings.wants(severity) {
            self.socket.notice(severity, message).await
        } else {
            Ok(())
        }
    }

    fn set(&mut self, name: &str, values: &[String]) -> Result<()> {
        match values {
            [] if name == "timezone" => self.options.timezone = None,
            [] => self.settings.set(name, &self.first_settings.show(name, self.modes()))?,
            _ => self.settings.set(name, &values.join(","))?,
        }
        Ok(())
    }

    fn reset_all(&mut self) {
        self.settings = self.first_settings.clone();
        self.options.timezone = None;
        // A transaction that reads one version stays on its branch.
        if self.options.known_at.is_none() {
            self.options.branch = None;
        }
    }

    fn show(&self, name: &str) -> Result<Table> {
        let value =
            if name == "timezone" { self.zone()? } else { self.settings.show(name, self.modes()) };
        let name = Settings::spelling(name).unwrap_or(name);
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
        self.complete(&format!("{} {}", cursor.verb, cursor.sent - before)).await
    }

    async fn complete(&mut self, tag: &str) -> Result<()> {
        self.socket.send(Backend::CommandComplete(CommandComplete::new(tag.to_owned()))).await
    }

    /// Carries out a command that has no rows.
    pub(super) async fn perform(
        &mut self,
        command: &Command,
        parameters: Vec<Value>,
    ) -> Result<()> {
        let tag = match command {
            Command::Begin(modes) => self.begin(*modes).map(|()| "BEGIN")?,
            Command::SetTransaction(modes) => self.set_modes(*modes).map(|()| "SET")?,
            Command::SetDefaultModes(modes) => {
                self.settings.default_modes = modes.or(self.settings.default_modes);
                "SET"
            }
            Command::Commit => {
                self.end_transaction();
                "COMMIT"
            }
            Command::Rollback => {
                let has_written = self.end_transaction();
                self.warn_of_writes(has_written).await.map(|()| "ROLLBACK")?
            }
            Command::Savepoint(name) => {
                self.open_transaction()?.save(name).map(|()| "SAVEPOINT")?
            }
            Command::Release(name) => self.open_transaction()?.release(name).map(|_| "RELEASE")?,
            Command::RollbackTo(name) => {
                let has_written = self.open_transaction()?.release(name)?;
                self.open_transaction()?.save(name)?;
                self.warn_of_writes(has_written).await.map(|()| "ROLLBACK")?
            }
            Command::Set { name, values } => self.set(name, values).map(|()| "SET")?,
            Command::Reset(name) => self.set(name, &[]).map(|()| "RESET")?,
            Command::ResetAll => {
                self.reset_all();
                "RESET"
            }
            Command::Declare { name, query, outlives_transaction } => {
                self.declare(name, query, parameters, *outlives_transaction).await?;
                "DECLARE CURSOR"
            }
            Command::Fetch { name, rows, .. } => {
                let pages = self.cursor(name)?.next_rows(*rows).pages;
                &format!(
                    "MOVE {}",
                    pages.try_fold(0, async |count, page| Ok(count + page.len())).await?
                )
            }
            Command::Close(Some(name)) => {
                self.cursor(name)?;
                self.cursors.remove(name);
                "CLOSE CURSOR"
            }
            Command::Close(None) => {
                self.cursors.clear();
                "CLOSE CURSOR ALL"
            }
            Command::Copy { query, format } => {
                &format!("COPY {}", self.copy(query, parameters, format).await?)
            }
            Command::Deallocate(name) => {
                self.forget(name.as_deref());
                "DEALLOCATE"
            }
            Command::DiscardAll => {
                self.forget(None);
                self.cursors.clear();
                self.reset_all();
                "DISCARD ALL"
            }
            Command::Sql { text, verb } => {
                self.change(text.clone()).await?;
                verb.as_deref().unwrap_or_default()
            }
            Command::Agree(tag) => tag,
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
        // The names in a stored query are always read in `public`.
        if self.settings.search_path() != ["public"] && Script::parse(&text)?.writes() {
            return Err(Error::invalid("a statement that writes needs SET search_path = public"));
        }
        let grant = self.grant;
        let mut options = self.options.clone();
        let is_read_only = self.modes().is_read_only == Some(true);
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
        self.transaction
            .iter_mut()
            .for_each(|transaction| transaction.writes += usize::from(writes));
        for notice in notices {
            self.notice("NOTICE", &notice).await?;
        }
        Ok(())
    }
}
