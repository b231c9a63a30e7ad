//! Makes, changes and drops sources and sinks.
//!
//! A connector is either declared in SQL, and then a server keeps it running, or it is made by
//! `reprise ingest` or `reprise sync`. A command may run a declared connector, but not change it.

use reprise_model::connector::{Connector, ConnectorChange, ConnectorState, Role, Step};
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result, Version};
use reprise_query::{ConnectorStatement, Declaration, IfExists};
use reprise_remote::mirror::rocksdb_folder;
use reprise_remote::{Address, System, Webhook};
use reprise_store::Writer;
use serde::{Deserialize, Serialize};

use super::intake::Intake;
use super::{Settings, SinkSettings, mirror, replica};
use crate::{Engine, QueryOptions, Rows, Value};

/// What `reprise ingest` and `reprise sync` ask for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Connect {
    pub name: String,
    pub role: Role,
    /// The URL and the settings are kept from before if they are not given.
    pub url: Option<String>,
    pub settings: Option<Settings>,
    pub resets: bool,
    pub follows: bool,
}

fn of_role(state: &ConnectorState, role: Role) -> Result<&ConnectorState> {
    let Connector { name, role: own, .. } = &state.connector;
    if *own != role {
        return Err(Error::invalid(format!("{} is the name of a {}", quote(name), own.name())));
    }
    Ok(state)
}

fn is_database(url: &str) -> bool {
    System::of(url).is_some_and(|system| !system.is_broker())
}

impl Engine {
    /// Brings the definition up to date, and returns the name.
    pub(crate) fn prepare(&self, connect: Connect) -> Result<String> {
        let Connect { name, role, url, settings, resets, .. } = connect;
        let known = self.store.snapshot()?.catalog().connector(&name).cloned();
        let earlier = known.as_ref().ok().map(|state| of_role(state, role)).transpose()?;
        let earlier = earlier.map(|state| state.connector.clone());
        let url = match url {
            Some(url) => url,
            None => known?.connector.url.clone(),
        };
        let settings = match (settings, earlier.as_ref().map(Settings::of).transpose()?) {
            (Some(Settings::Source(mut given)), Some(Settings::Source(before))) => {
                // As with `import`, flags that name no entity only amend the last ones.
                if given.mapping.entity_id.is_empty() {
                    given.mapping = given.mapping.or(before.mapping);
                    given.entity_type = given.entity_type.or(before.entity_type);
                }
                given.start = given.start.or(before.start);
                given.corrects |=
                    earlier.as_ref().is_some_and(|it| it.is_declared) && before.corrects;
                Settings::Source(given)
            }
            (given, before) => {
                given.or(before).ok_or_else(|| Error::bug("a connector has no settings"))?
            }
        };
        self.check_allowed(&url)?;
        let is_declared = earlier.as_ref().is_some_and(|earlier| earlier.is_declared);
        let connector = self.checked(
            earlier.as_ref().map_or(name, |it| it.name.clone()),
            url,
            &settings,
            is_declared,
        )?;
        let is_changed = resets || earlier.as_ref() != Some(&connector);
        if is_changed && is_declared {
            return Err(Error::invalid(format!(
                "{} was declared in SQL. Change it with CREATE OR REPLACE {}",
                quote(&connector.name),
                role.name().to_uppercase()
            )));
        } else if is_changed {
            self.write(|writer| define(writer, connector.clone(), resets))?;
        }
        Ok(connector.name)
    }

    /// Builds a connector, after every check that needs no call to the other system.
    fn checked(
        &self,
        name: String,
        url: String,
        settings: &Settings,
        is_declared: bool,
    ) -> Result<Connector> {
        self.require_main_line("sources and sinks belong to the main line")?;
        let snapshot = self.store.snapshot()?;
        match settings {
            Settings::Sink(settings) if Webhook::of(&url)?.is_some() => {
                if !mirror::Mirrored::find(self, settings)?.is_view || !settings.key.is_empty() {
                    return Err(Error::invalid("a URL takes the changes of a view, and no key"));
                }
            }
            Settings::Sink(settings) if rocksdb_folder(&url)?.is_some() => {
                mirror::Mirrored::find(self, settings)?;
            }
            Settings::Source(_) if is_database(&url) => {
                if url.parse::<Address>()?.database()?.1.is_some() {
                    return Err(Error::invalid(
                        "the URL ends with the database. Choose its tables with --table",
                    ));
                }
                settings.allow_only("table", "a database's source takes whole tables")?;
            }
            Settings::Source(settings) => {
                let address = url.parse::<Address>()?;
                settings.reader(address.topic()?, snapshot.catalog())?;
                settings.start(snapshot.catalog())?;
            }
            Settings::Sink(settings) => {
                let address = url.parse::<Address>()?;
                let subject = mirror::Mirrored::find(self, settings)?;
                if !address.system.is_broker() {
                    address.database()?;
                } else if !subject.is_view {
                    return Err(Error::invalid(format!(
                        "a topic takes a view's changelog, and {} is an entity type. Make a view of it, or send its events with `reprise replay`",
                        quote(&settings.of)
                    )));
                } else if address.system == System::Pulsar {
                    return Err(Error::invalid(
                        "a changelog needs transactions, which the Pulsar client lacks. Send it to Kafka, PostgreSQL or MySQL",
                    ));
                } else {
                    address.topic()?;
                }
            }
        }
        Ok(Connector {
            name,
            role: settings.role(),
            url,
            settings: settings.to_json()?,
            is_declared,
        })
    }

    pub(crate) fn run_on_connector(
        &self,
        statement: ConnectorStatement,
        options: &QueryOptions,
    ) -> Result<Rows> {
        let mut notices = Vec::new();
        let count = |name, count: u64| (name, Value::Integer(count as i64));
        let (mut cells, version) = match statement {
            ConnectorStatement::Create(declaration, if_exists) => {
                if let Err(error) = self.check_allowed(&declaration.url) {
                    notices.push(error.to_string());
                }
                (Vec::new(), self.declare(declaration, if_exists, options)?)
            }
            ConnectorStatement::Drop { role, name, may_be_missing } => {
                let remove = |writer: &mut Writer<'_>| match writer.catalog().connector(&name) {
                    Err(_) if may_be_missing => Ok((None, writer.catalog().version)),
                    found => {
                        let state = of_role(found?, role)?.clone();
                        Ok((Some(state), writer.change_connector(&name, ConnectorChange::Drop)?))
                    }
                };
                let (dropped, version) = self.write(remove)?;
                if let Some(state) =
                    dropped.filter(|it| role == Role::Source && is_database(&it.connector.url))
                {
                    notices.extend(replica::forget(self, &state, &state.connector.url.parse()?)?);
                }
                (Vec::new(), version)
            }
            ConnectorStatement::RetryDeadLetters(name) => {
                let state = self.store.snapshot()?.catalog().connector(&name)?.clone();
                let (moved, warnings) = Intake::retry(self, of_role(&state, Role::Source)?)?;
                notices = warnings;
                let counts = [
                    ("appended", moved.appended),
                    ("duplicates", moved.duplicates),
                    ("still_dead", moved.dead_letters),
                ];
                (counts.map(|(name, number)| count(name, number)).into(), moved.version)
            }
            ConnectorStatement::DiscardDeadLetters(name) => self.write(|writer| {
                let letters =
                    &of_role(writer.catalog().connector(&name)?, Role::Source)?.dead_letters;
                let step = Step {
                    settled: letters.iter().map(|letter| letter.place()).collect(),
                    ..Step::default()
                };
                let cells = vec![count("discarded", letters.len() as u64)];
                Ok((cells, writer.change_connector(&name, ConnectorChange::Step(step))?))
            })?,
        };
        cells.push(("version", Value::Integer(version.0)));
        Ok(Rows::of_row(cells, notices))
    }

    fn declare(
        &self,
        declaration: Declaration,
        if_exists: IfExists,
        options: &QueryOptions,
    ) -> Result<Version> {
        let Declaration { name, url, of, options: given } = declaration;
        let (mut settings, resets) = Settings::of_sql(of, &given)?;
        if let Settings::Source(source) = &mut settings
            && !is_database(&url)
        {
            let zone = options.timezone.as_ref().map(ToString::to_string);
            source.mapping.timezone = source.mapping.timezone.take().or(zone);
        }
        let connector = self.checked(name, url, &settings, true)?;
        self.write(|writer| {
            let known = writer.catalog().connector(&connector.name).ok();
            match (known.map(|state| of_role(state, connector.role)).transpose()?, if_exists) {
                // A connector that a command has made is taken over, with its offsets.
                (Some(state), IfExists::Keep) if state.connector.is_declared => {
                    Ok(writer.catalog().version)
                }
                (Some(state), IfExists::Fail) if state.connector.is_declared => Err(Error::new(
                    ErrorKind::Conflict,
                    format!("{} exists. Change it with CREATE OR REPLACE", quote(&connector.name)),
                )),
                _ => define(writer, connector, resets),
            }
        })
    }
}

fn define(writer: &mut Writer<'_>, connector: Connector, mut resets: bool) -> Result<Version> {
    if let Ok(known) = writer.catalog().connector(&connector.name) {
        match (Settings::of(&known.connector)?, Settings::of(&connector)?) {
            (Settings::Source(before), Settings::Source(now))
                if !resets
                    && !known.offsets.is_empty()
                    && now.start.is_some()
                    && now.start != before.start =>
            {
                return Err(Error::invalid(format!(
                    "{} has started already, and goes on from its offsets. To start it anew, add --reset-offsets (in SQL, reset_offsets = true)",
                    quote(&connector.name)
                )));
            }
            (Settings::Sink(SinkSettings { of: before, .. }), Settings::Sink(now)) => {
                let place = |url: &str| match Webhook::of(url)? {
                    Some(webhook) => Ok(Some(webhook.target())),
                    None => url.parse::<Address>().map(|it| it.topic().ok().map(str::to_owned)),
                };
                resets |= before.to_lowercase() != now.of.to_lowercase()
                    || place(&known.connector.url)? != place(&connector.url)?;
            }
            _ => {}
        }
    }
    let name = connector.name.clone();
    let known = writer.catalog().connector(&name).ok();
    let followed = known
        .filter(|it| resets && is_database(&it.connector.url))
        .and_then(|it| it.origin.clone());
    let version = writer.change_connector(&name, ConnectorChange::Define { connector, resets })?;
    // A source stays with its database until it is dropped, or its slot there would be forgotten.
    match followed {
        None => Ok(version),
        origin => writer
            .change_connector(&name, ConnectorChange::Step(Step { origin, ..Step::default() })),
    }
}
