//! One client's messages, and the simple protocol.

mod commands;
mod cursors;
mod extended;
mod transaction;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pgwire::api::ConnectionHandle;
use pgwire::messages::extendedquery::{CloseComplete, TARGET_TYPE_BYTE_STATEMENT};
use pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use reprise_engine::{Connection, Engine, QueryOptions, Scope, split_script};
use reprise_model::{Error, ErrorKind, Result};

use self::cursors::Declared;
use self::extended::{Portal, Prepared};
use self::transaction::Transaction;
use super::command::Command;
use super::peer::Peer;
use super::settings::{REPORTED, Settings};
use super::socket::Socket;
use crate::access::Grant;
use crate::service::{Service, shutting_down};
use crate::threads::blocking;

pub struct Session<'a> {
    service: &'a Service,
    socket: &'a mut Socket,
    grant: Grant,
    /// Whether its reads may lack the newest commits of a cluster.
    is_stale: bool,
    process_id: i32,
    options: QueryOptions,
    settings: Settings,
    /// `RESET` goes back to these.
    first_settings: Settings,
    cursors: HashMap<String, Declared>,
    transaction: Option<Transaction>,
    statements: HashMap<String, Arc<Prepared>>,
    prepared_bytes: usize,
    portals: HashMap<String, Portal>,
    /// After an error, the extended protocol skips messages up to the next `Sync`.
    is_skipping: bool,
    told_zone: String,
}

async fn parse(text: String) -> Result<Vec<Command>> {
    blocking(move || {
        split_script(&text)?.iter().map(|(text, words)| Command::parse(text, words)).collect()
    })
    .await
}

async fn within<T>(limit: Option<Duration>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(limit) = limit else { return work.await };
    let late =
        |_| Error::new(ErrorKind::Cancelled, "the query has taken longer than statement_timeout");
    tokio::time::timeout(limit, work).await.map_err(late)?
}

impl<'a> Session<'a> {
    pub fn new(
        service: &'a Service,
        socket: &'a mut Socket,
        grant: Grant,
        is_stale: bool,
        settings: Settings,
        process_id: i32,
    ) -> Self {
        Self {
            service,
            socket,
            grant,
            is_stale,
            process_id,
            options: QueryOptions::default(),
            first_settings: settings.clone(),
            settings,
            cursors: HashMap::new(),
            transaction: None,
            statements: HashMap::new(),
            prepared_bytes: 0,
            portals: HashMap::new(),
            is_skipping: false,
            told_zone: String::new(),
        }
    }

    pub async fn run(mut self, cancels: &ConnectionHandle, peer: &Peer) -> Result<()> {
        for (name, value) in REPORTED {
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
            let is_simple = matches!(message, Frontend::Query(_));
            let cancelled = cancels.start_query().await;
            let done = tokio::select! {
                done = self.answer(message) => done,
                Ok(()) = cancelled => Err(Error::new(ErrorKind::Cancelled, "the query was cancelled")),
                () = peer.gone() => return Ok(()),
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
        // The session goes on after its branch has been dropped, so that it can choose another.
        let line = self.line().unwrap_or_else(|_| self.service.engine.clone());
        let zone = line.zone_or(self.options.timezone.clone());
        Ok(zone.or_else(|_| self.service.engine.timezone())?.to_string())
    }

    /// Gives the session's options, with what a query may ask about the session itself.
    fn query_options(&self) -> QueryOptions {
        let mut options = self.options.clone();
        options.connection = Some(Arc::new(Connection {
            process_id: self.process_id,
            may_create: self.grant.require(Scope::Admin).is_ok(),
            search_path: self.settings.search_path().to_vec(),
            settings: self.settings.all(self.modes()),
        }));
        options
    }

    fn line(&self) -> Result<Engine> {
        match &self.options.branch {
            Some(name) => self.service.engine.on_branch(name),
            None => Ok(self.service.engine.on_line(self.grant.branch)),
        }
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
        let starts_work =
            matches!(message, Frontend::Query(_) | Frontend::Parse(_) | Frontend::Bind(_));
        if starts_work && !self.is_stale {
            self.service.catch_up().await?;
        }
        match message {
            Frontend::Query(query) => self.simple_query(query.query).await,
            Frontend::Parse(parse) => self.prepare(parse).await,
            Frontend::Bind(bind) => self.bind(bind).await,
            Frontend::Describe(target) if target.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                self.describe_statement(target.name).await
            }
            Frontend::Describe(target) => {
                let name = target.name.unwrap_or_default();
                within(self.portal_time_limit(&name), self.describe_portal(name)).await
            }
            Frontend::Execute(execute) => {
                let name = execute.name.unwrap_or_default();
                within(self.portal_time_limit(&name), self.execute(name, execute.max_rows)).await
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
            within(self.time_limit(&command), self.simple_command(&command)).await?;
        }
        Ok(())
    }

    async fn simple_command(&mut self, command: &Command) -> Result<()> {
        let Some(mut cursor) = self.open(command, Vec::new(), &[], None).await? else {
            return self.perform(command, Vec::new()).await;
        };
        self.socket.send(cursor.layout.description()).await?;
        self.fetch(&mut cursor, 0).await
    }

    /// A statement that writes runs to its end, so it would commit after its client was told otherwise.
    fn time_limit(&self, command: &Command) -> Option<Duration> {
        self.settings
            .statement_timeout
            .filter(|_| !matches!(command, Command::Sql { verb: Some(_), .. }))
    }
}
