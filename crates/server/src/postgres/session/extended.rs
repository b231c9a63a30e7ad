//! The extended protocol: prepared statements, and the portals that bind their parameters.

use std::sync::Arc;
use std::time::Duration;

use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{Bind, BindComplete, Parse, ParseComplete};
use reprise_engine::{ColumnType, Scope, Script, Value};
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::commands::Cursor;
use super::{Session, parse};
use crate::jobs::Work;
use crate::postgres::command::Command;
use crate::postgres::parameters;
use crate::postgres::values::Layout;
use crate::threads::blocking;

const PREPARED_BYTES: usize = 16 << 20;
const PORTALS: usize = 16;

pub(super) struct Prepared {
    command: Command,
    bytes: usize,
    /// A type that the client leaves open is inferred when it asks for a description.
    parameter_types: parking_lot::Mutex<Vec<u32>>,
    /// What the client was told. It reads all later results by that.
    described: parking_lot::Mutex<Option<Vec<ColumnType>>>,
}

pub(super) struct Portal {
    statement: Arc<Prepared>,
    parameters: Vec<Value>,
    formats: Vec<i16>,
    result: Option<Cursor>,
}

impl Session<'_> {
    pub(super) async fn prepare(&mut self, message: Parse) -> Result<()> {
        let name = message.name.unwrap_or_default();
        let mut parameter_types = message.type_oids;
        let bytes = size_of::<Prepared>() + name.len() + message.query.len();
        let mut commands = parse(message.query).await?;
        let command = commands.pop().unwrap_or(Command::Empty);
        if !commands.is_empty() {
            return Err(Error::invalid("a prepared statement must be one statement"));
        } else if let Some(text) = command.sql().map(str::to_owned) {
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
        let parameter_types = parameter_types.into();
        self.statements.insert(
            name,
            Arc::new(Prepared { command, bytes, parameter_types, described: Default::default() }),
        );
        self.socket.send(Backend::ParseComplete(ParseComplete::new())).await
    }

    /// One prepared statement, or all.
    pub(super) fn forget(&mut self, name: Option<&str>) {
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

    pub(super) fn portal_time_limit(&self, name: &str) -> Option<Duration> {
        self.time_limit(&self.portals.get(name)?.statement.command)
    }

    fn take_portal(&mut self, name: &str) -> Result<Portal> {
        self.portals
            .remove(name)
            .ok_or_else(|| Error::invalid(format!("there is no portal {}", quote(name))))
    }

    pub(super) async fn bind(&mut self, message: Bind) -> Result<()> {
        let statement = self.statement(message.statement_name)?;
        let name = message.portal_name.unwrap_or_default();
        let parameters = parameters::read(
            &statement.parameter_types.lock(),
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

    /// Gives the types that the client has named, and infers the others.
    async fn parameter_types(&mut self, statement: &Prepared) -> Result<Vec<u32>> {
        let given = statement.parameter_types.lock().clone();
        let has_open = given.iter().copied().any(parameters::is_open);
        let Some(text) = statement.command.sql().filter(|_| has_open).map(str::to_owned) else {
            return Ok(given);
        };
        self.grant.require(Scope::Read)?;
        let stand_in = |oid: &u32| (!parameters::is_open(*oid)).then(|| parameters::stand_in(*oid));
        let values = given.iter().map(stand_in).collect();
        let options = self.query_options();
        let job = self.service.admit(self.grant, Work::Query(&text)).await?;
        let inferred =
            job.run(move |engine| Script::parse(&text)?.parameter_types(engine, &options, values));
        let types = given.into_iter().zip(inferred.await?);
        Ok(types.map(|(given, inferred)| inferred.unwrap_or(parameters::or_text(given))).collect())
    }

    pub(super) async fn describe_statement(&mut self, name: Option<String>) -> Result<()> {
        let statement = self.statement(name)?;
        let types = self.parameter_types(&statement).await?;
        let layout = match statement.command.clone() {
            Command::Sql { text, verb: None } => {
                self.grant.require(Scope::Read)?;
                let mut options = self.query_options();
                options.parameters = types.iter().copied().map(parameters::stand_in).collect();
                let job = self.service.admit(self.grant, Work::Query(&text)).await?;
                let rows =
                    job.run(move |engine| Script::parse(&text)?.describe_next(engine, &options));
                let rows = rows.await?;
                *statement.described.lock() = Some(rows.exact_types().to_vec());
                Some(Layout::new(rows.columns(), rows.exact_types(), &[])?)
            }
            other => self.open(&other, Vec::new(), &[], None).await?.map(|cursor| cursor.layout),
        };
        statement.parameter_types.lock().clone_from(&types);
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
                    portal.parameters.clone(),
                    &portal.formats,
                    described,
                )
                .await?;
        }
        Ok(())
    }

    pub(super) async fn describe_portal(&mut self, name: String) -> Result<()> {
        if let Ok(cursor) = self.cursor(&name) {
            let table = cursor.next_rows(0);
            return self
                .socket
                .send(Layout::new(&table.columns, &table.types, &[])?.description())
                .await;
        }
        let mut portal = self.take_portal(&name)?;
        self.start(&mut portal).await?;
        let description = portal
            .result
            .as_ref()
            .map_or(Backend::NoData(NoData::new()), |cursor| cursor.layout.description());
        self.portals.insert(name, portal);
        self.socket.send(description).await
    }

    pub(super) async fn execute(&mut self, name: String, most_rows: i32) -> Result<()> {
        let mut portal = self.take_portal(&name)?;
        self.start(&mut portal).await?;
        let Some(cursor) = &mut portal.result else {
            return self.perform(&portal.statement.command, portal.parameters).await;
        };
        self.fetch(cursor, most_rows.try_into().unwrap_or(0)).await?;
        self.portals.insert(name, portal);
        Ok(())
    }
}
