//! One client's statements.
//!
//! Each statement is its own commit. A transaction only decides what its queries see: with
//! `REPEATABLE READ`, the version at its start.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use pgwire::api::ConnectionHandle;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    self as extended, BindComplete, CloseComplete, ParseComplete, PortalSuspended,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus,
};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use reprise_db::service::{Scope, object, split_script};
use reprise_db::{ColumnType, QueryOptions, Script, Value};
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};

use super::settings::{Command, FIXED, Shown};
use super::socket::Socket;
use super::values::{self, Layout};
use crate::access::Grant;
use crate::service::{Items, Service, Table, blocking, shutting_down};

const PREPARED_BYTES: usize = 16 << 20;
const PORTALS: usize = 16;

pub struct Session<'a> {
    service: &'a Service,
    socket: &'a mut Socket,
    grant: Grant,
    options: QueryOptions,
    transaction: Option<Transaction>,
    statements: HashMap<String, Arc<Prepared>>,
    prepared_bytes: usize,
    portals: HashMap<String, Portal>,
    /// After an error, the extended protocol skips messages up to the next `Sync`.
    is_skipping: bool,
    told_zone: String,
}

struct Transaction {
    is_read_only: bool,
    has_written: bool,
}

struct Prepared {
    command: Command,
    bytes: usize,
    parameter_types: Vec<u32>,
    /// What the client was told. It reads all later results by that.
    described: parking_lot::Mutex<Option<Vec<ColumnType>>>,
}

struct Portal {
    statement: Arc<Prepared>,
    parameters: Vec<Value>,
    formats: Vec<i16>,
    result: Option<Cursor>,
}

struct Cursor {
    layout: Layout,
    rows: Items<Vec<Value>>,
    sent: usize,
}

async fn parse(text: String) -> Result<Vec<Command>> {
    blocking(move || {
        split_script(&text)?.iter().map(|(text, words)| Command::parse(text, words)).collect()
    })
    .await
}

impl<'a> Session<'a> {
    pub fn new(service: &'a Service, socket: &'a mut Socket, grant: Grant) -> Self {
        Self {
            service,
            socket,
            grant,
            options: QueryOptions::default(),
            transaction: None,
            statements: HashMap::new(),
            prepared_bytes: 0,
            portals: HashMap::new(),
            is_skipping: false,
            told_zone: String::new(),
        }
    }

    pub async fn run(mut self, cancels: &ConnectionHandle) -> Result<()> {
        for (name, value) in FIXED {
            self.tell(name, value).await?;
        }
        self.ready().await?;
        loop {
            let message = match self
                .service
                .stopping
                .run_until_cancelled(self.socket.receive())
                .await
                .ok_or_else(shutting_down)??
            {
                None | Some(Frontend::Terminate(_)) => return Ok(()),
                Some(Frontend::Sync(_)) => {
                    self.ready().await?;
                    continue;
                }
                Some(_) if self.is_skipping => continue,
                Some(message) => message,
            };
            let (is_simple, cancelled) =
                (matches!(message, Frontend::Query(_)), cancels.start_query().await);
            let done = tokio::select! {
                done = self.answer(message) => done,
                Ok(()) = cancelled => Err(Error::new(ErrorKind::Cancelled, "the query was cancelled")),
            };
            if let Err(error) = done {
                self.socket.error("ERROR", &error).await?;
                self.is_skipping = true;
            }
            if is_simple {
                self.ready().await?;
            }
        }
    }

    async fn tell(&mut self, name: &str, value: &str) -> Result<()> {
        self.socket
            .send(Backend::ParameterStatus(ParameterStatus::new(name.to_owned(), value.to_owned())))
            .await
    }

    fn zone(&self) -> Result<String> {
        self.options
            .timezone
            .clone()
            .map_or_else(|| self.service.database.timezone(), Ok)
            .map(|zone| zone.to_string())
    }

    async fn ready(&mut self) -> Result<()> {
        self.is_skipping = false;
        if self.transaction.is_none() {
            self.portals.clear();
        }
        let zone = self.zone()?;
        if zone != self.told_zone {
            self.tell("TimeZone", &zone).await?;
            self.told_zone = zone;
        }
        let status = if self.transaction.is_some() {
            TransactionStatus::Transaction
        } else {
            TransactionStatus::Idle
        };
        self.socket.send(Backend::ReadyForQuery(ReadyForQuery::new(status))).await?;
        self.socket.flush().await
    }

    async fn answer(&mut self, message: Frontend) -> Result<()> {
        match message {
            Frontend::Query(query) => self.simple_query(query.query).await,
            Frontend::Parse(parse) => self.prepare(parse).await,
            Frontend::Bind(bind) => self.bind(bind).await,
            Frontend::Describe(target) if target.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                self.describe_statement(target.name).await
            }
            Frontend::Describe(target) => {
                self.describe_portal(target.name.unwrap_or_default()).await
            }
            Frontend::Execute(execute) => {
                self.execute(execute.name.unwrap_or_default(), execute.max_rows).await
            }
            Frontend::Close(target) => {
                let name = target.name.unwrap_or_default();
                if target.target_type == TARGET_TYPE_BYTE_STATEMENT {
                    self.forget(Some(&name))
                } else {
                    drop(self.portals.remove(&name))
                }
                self.socket.send(Backend::CloseComplete(CloseComplete::new())).await
            }
            Frontend::Flush(_) => self.socket.flush().await,
            _ => Err(Error::invalid("the server does not take this kind of message")),
        }
    }

    async fn simple_query(&mut self, text: String) -> Result<()> {
        let commands = parse(text).await?;
        for command in if commands.is_empty() { vec![Command::Empty] } else { commands } {
            match self.open(&command, Vec::new(), &[], None).await? {
                Some(mut cursor) => {
                    self.socket.send(cursor.layout.description()).await?;
                    self.fetch(&mut cursor, 0).await?;
                }
                None => self.perform(&command).await?,
            }
        }
        Ok(())
    }

    async fn prepare(&mut self, message: extended::Parse) -> Result<()> {
        let (name, mut parameter_types) = (message.name.unwrap_or_default(), message.type_oids);
        let bytes = size_of::<Prepared>() + name.len() + message.query.len();
        let mut commands = parse(message.query).await?;
        let command = commands.pop().unwrap_or(Command::Empty);
        if !commands.is_empty() {
            return Err(Error::invalid("a prepared statement must be one statement"));
        } else if let Command::Sql { text, .. } = command.clone() {
            let count = blocking(move || Ok(Script::parse(&text)?.parameter_count())).await?;
            parameter_types.resize(count.max(parameter_types.len()), 0);
        }
        self.forget(Some(&name));
        let bytes = bytes + size_of_val(&parameter_types[..]);
        if self.prepared_bytes + bytes > PREPARED_BYTES {
            return Err(Error::too_large(format!(
                "a connection may have {} MiB of prepared statements",
                PREPARED_BYTES >> 20
            )));
        }
        self.prepared_bytes += bytes;
        self.statements.insert(
            name,
            Arc::new(Prepared { command, bytes, parameter_types, described: Default::default() }),
        );
        self.socket.send(Backend::ParseComplete(ParseComplete::new())).await
    }

    /// One prepared statement, or all.
    fn forget(&mut self, name: Option<&str>) {
        match name {
            Some(name) => {
                self.prepared_bytes -=
                    self.statements.remove(name).map_or(0, |statement| statement.bytes)
            }
            None => (self.statements, self.prepared_bytes) = Default::default(),
        }
    }

    fn statement(&self, name: Option<String>) -> Result<Arc<Prepared>> {
        let name = name.unwrap_or_default();
        self.statements.get(&name).cloned().ok_or_else(|| {
            Error::invalid(format!("there is no prepared statement {}", quote(&name)))
        })
    }

    fn take_portal(&mut self, name: &str) -> Result<Portal> {
        self.portals
            .remove(name)
            .ok_or_else(|| Error::invalid(format!("there is no portal {}", quote(name))))
    }

    async fn bind(&mut self, message: extended::Bind) -> Result<()> {
        let (statement, name) =
            (self.statement(message.statement_name)?, message.portal_name.unwrap_or_default());
        let parameters = values::parameters(
            &statement.parameter_types,
            &message.parameter_format_codes,
            &message.parameters,
        )?;
        if self.portals.len() >= PORTALS && !self.portals.contains_key(&name) {
            return Err(Error::too_large(format!("a connection may have {PORTALS} open results")));
        }
        self.portals.insert(
            name,
            Portal {
                statement,
                parameters,
                formats: message.result_column_format_codes,
                result: None,
            },
        );
        self.socket.send(Backend::BindComplete(BindComplete::new())).await
    }

    async fn describe_statement(&mut self, name: Option<String>) -> Result<()> {
        let statement = self.statement(name)?;
        let layout = match statement.command.clone() {
            Command::Sql { text, verb: None } => {
                self.grant.require(Scope::Read)?;
                let mut options = self.options.clone();
                options.parameters =
                    statement.parameter_types.iter().copied().map(values::stand_in).collect();
                let _turn = self.service.query_turn().await?;
                let rows = self
                    .service
                    .call(move |database| Script::parse(&text)?.describe_next(database, &options))
                    .await?;
                *statement.described.lock() = Some(rows.types().to_vec());
                Some(Layout::new(rows.columns(), rows.types(), &[])?)
            }
            other => self.open(&other, Vec::new(), &[], None).await?.map(|cursor| cursor.layout),
        };
        let types = statement.parameter_types.iter().copied().map(values::or_text).collect();
        self.socket.send(Backend::ParameterDescription(ParameterDescription::new(types))).await?;
        self.socket
            .send(layout.map_or(Backend::NoData(NoData::new()), |layout| layout.description()))
            .await
    }

    async fn start(&mut self, portal: &mut Portal) -> Result<()> {
        if portal.result.is_none() {
            let described = portal.statement.described.lock().clone();
            portal.result = self
                .open(
                    &portal.statement.command,
                    std::mem::take(&mut portal.parameters),
                    &portal.formats,
                    described,
                )
                .await?;
        }
        Ok(())
    }

    async fn describe_portal(&mut self, name: String) -> Result<()> {
        let mut portal = self.take_portal(&name)?;
        self.start(&mut portal).await?;
        let description = portal
            .result
            .as_ref()
            .map_or(Backend::NoData(NoData::new()), |cursor| cursor.layout.description());
        self.portals.insert(name, portal);
        self.socket.send(description).await
    }

    async fn execute(&mut self, name: String, most_rows: i32) -> Result<()> {
        let mut portal = self.take_portal(&name)?;
        self.start(&mut portal).await?;
        let Some(cursor) = &mut portal.result else {
            return self.perform(&portal.statement.command).await;
        };
        self.fetch(cursor, most_rows.try_into().unwrap_or(0)).await?;
        self.portals.insert(name, portal);
        Ok(())
    }

    /// Starts a command that has rows.
    async fn open(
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
    async fn fetch(&mut self, cursor: &mut Cursor, most_rows: usize) -> Result<()> {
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
    async fn perform(&mut self, command: &Command) -> Result<()> {
        let tag = match command {
            Command::Begin { is_repeatable, is_read_only } if self.transaction.is_none() => {
                self.options.known_at = is_repeatable
                    .then(|| self.service.database.version())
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
                self.options.timezone = None;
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

    /// Changes the store or the session's zone. What the statement reports becomes a notice.
    async fn change(&mut self, text: String) -> Result<()> {
        let (grant, mut options) = (self.grant, self.options.clone());
        let is_read_only =
            self.transaction.as_ref().is_some_and(|transaction| transaction.is_read_only);
        let _turn = self.service.query_turn().await?;
        let run = move |database: &reprise_db::Database| {
            let mut script = Script::parse(&text)?;
            grant.require(Scope::of_script(&script))?;
            let writes = script.writes();
            if writes && is_read_only {
                return Err(Error::invalid("the transaction is read-only"));
            }
            let mut rows = script
                .run_next(database, &mut options)
                .ok_or_else(|| Error::bug("a statement is missing"))??;
            let report = rows.next().transpose()?.map(|row| object(rows.columns(), &row));
            Ok((writes, options, rows.notices().iter().cloned().chain(report).collect::<Vec<_>>()))
        };
        let (writes, options, notices) = self.service.call(run).await?;
        self.options = options;
        self.transaction.iter_mut().for_each(|transaction| transaction.has_written |= writes);
        for notice in notices {
            self.socket.notice("NOTICE", &notice).await?;
        }
        Ok(())
    }
}
