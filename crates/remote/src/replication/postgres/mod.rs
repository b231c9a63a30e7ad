//! A source follows PostgreSQL through a publication and a logical replication slot of one name.

mod catalog;
mod log;
mod session;
mod snapshot;
mod values;

use std::time::{Duration, Instant};

use reprise_model::replica::SourceTable;
use reprise_model::table_name::TableName;
use reprise_model::{Error, ErrorKind, Result};
use tokio_postgres::types::PgLsn;

use self::session::Session;
use self::snapshot::ExportedSnapshot;
use super::{Bound, Database, Faults, Log, Snapshot, identifier, lost, number};
use crate::Address;
use crate::connection::Connection;

const OLDEST_VERSION: u32 = 130_000;
const VERSION_THAT_LOGS_GENERATED: u32 = 180_000;
/// The server's process for a reader that has just gone may hold the slot for a moment.
const SLOT_TIMEOUT: Duration = Duration::from_secs(5);
const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::int8::text";

pub struct Postgres {
    address: Address,
    connection: Connection,
    /// The slot's name holds only small letters, digits and `_`, so it needs no quotes.
    slot: String,
    origin: String,
    version: u32,
}

fn connect(address: &Address) -> Result<Connection> {
    let mut connection = Connection::open(address)?;
    // Compiling the catalog's queries would take longer than running them.
    let settings = values::SETTINGS.into_iter().chain([("jit", "off")]);
    let calls = settings.map(|(name, value)| format!("set_config('{name}', '{value}', false)"));
    connection.run(&format!("SELECT {}", calls.collect::<Vec<_>>().join(", ")), &[])?;
    connection.run(values::NO_TIMEOUTS, &[])?;
    Ok(connection)
}

fn full_name(table: &TableName) -> String {
    format!("{}.{}", identifier(&table.schema), identifier(&table.name))
}

fn offset(position: &str) -> Result<u64> {
    number::<PgLsn>(position).map(u64::from)
}

pub fn statements_to_forget(slot: &str) -> String {
    format!("SELECT pg_drop_replication_slot('{slot}'); DROP PUBLICATION {slot};")
}

/// The statement does nothing if there is no such slot.
fn drop_slot(slot: &str) -> String {
    format!(
        "SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots WHERE slot_name = '{slot}'"
    )
}

/// Tries again for a while as long as the slot is in use.
fn when_slot_is_free<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match work() {
            Err(error) if error.kind() != ErrorKind::Conflict => return Err(error),
            Err(error) if began.elapsed() > SLOT_TIMEOUT => return Err(Error::unavailable(error)),
            Err(_) => std::thread::sleep(SLOT_TIMEOUT / 50),
            done => return done,
        }
    }
}

impl Postgres {
    pub fn open(address: &Address, slot: &str) -> Result<Self> {
        let mut connection = connect(address)?;
        let [version, system, database] = connection.only_row(
            "SELECT current_setting('server_version_num'), system_identifier::text, current_database()::text
             FROM pg_control_system()",
            &[],
        )?;
        Ok(Self {
            address: address.clone(),
            connection,
            slot: slot.to_owned(),
            origin: format!("the database {database} of the PostgreSQL cluster {system}"),
            version: number(&version)?,
        })
    }

    fn check_slot(&mut self, position: &str) -> Result<()> {
        let slots = self.connection.texts(
            "SELECT confirmed_flush_lsn::text, wal_status, pg_current_wal_lsn()::text
             FROM pg_replication_slots WHERE slot_name = $1",
            &[&self.slot],
        )?;
        let slot = &self.slot;
        let own = offset(position)?;
        let cause = match &slots[..] {
            [] => format!("the replication slot {slot} is gone"),
            [[_, status, _], ..] if status == "lost" => {
                format!("the server has removed log that the slot {slot} still needed")
            }
            [[confirmed, ..], ..] if offset(confirmed)? > own => {
                format!(
                    "the slot {slot} has moved on to {confirmed}, and the store is at {position}"
                )
            }
            [[.., end], ..] if offset(end)? < own => {
                format!("the server's log ends at {end}, and the store has it up to {position}")
            }
            _ => return Ok(()),
        };
        Err(lost(&cause))
    }

    /// Only the owner of a table may publish it, so another user is told what the owner has to run.
    /// Returns whether it has published any.
    fn publish(&mut self, tables: &[SourceTable]) -> Result<bool> {
        let slot = &self.slot;
        let mut statements = Vec::new();
        let exists = "SELECT pubname::text FROM pg_publication WHERE pubname = $1";
        if self.connection.texts::<1>(exists, &[slot])?.is_empty() {
            let generated = match self.version >= VERSION_THAT_LOGS_GENERATED {
                true => ", publish_generated_columns = stored",
                false => "",
            };
            statements.push(format!(
                "CREATE PUBLICATION {slot} WITH (publish_via_partition_root = true{generated});"
            ));
        }
        let published = self.connection.texts(
            "SELECT schemaname::text, tablename::text FROM pg_publication_tables WHERE pubname = $1",
            &[slot],
        )?;
        for [schema, name] in &published {
            if !tables.iter().any(|it| it.name.schema == *schema && it.name.name == *name) {
                let table = full_name(&TableName::new("", schema, name));
                // If the publication is somebody else's, the table's changes are read and left out.
                let _ = self
                    .connection
                    .run(&format!("ALTER PUBLICATION {slot} DROP TABLE ONLY {table}"), &[]);
            }
        }
        let is_missing =
            |name: &&TableName| !published.contains(&[name.schema.clone(), name.name.clone()]);
        let missing = tables.iter().map(|table| &table.name).filter(is_missing);
        let missing: Vec<_> = missing.map(|name| format!("ONLY {}", full_name(name))).collect();
        if !missing.is_empty() {
            statements.push(format!("ALTER PUBLICATION {slot} ADD TABLE {};", missing.join(", ")));
        }
        let mut faults = Faults::default();
        for (index, statement) in statements.iter().enumerate() {
            if let Err(error) = self.connection.run(statement, &[]) {
                // If the connection is at fault, so is this query.
                self.connection.run("SELECT", &[])?;
                faults.add(
                    format!("{error}. Run as the tables' owner"),
                    statements[index..].join("\n    "),
                );
                break;
            }
        }
        faults.into_result()?;
        Ok(!missing.is_empty())
    }

    fn catalog(&self) -> catalog::Reader {
        catalog::Reader {
            user: self.address.user.clone().unwrap_or_default(),
            publication: self.slot.clone(),
            logs_generated: self.version >= VERSION_THAT_LOGS_GENERATED,
        }
    }
}

impl Database for Postgres {
    fn origin(&self) -> &str {
        &self.origin
    }

    fn check(&mut self, position: Option<&str>) -> Result<()> {
        if self.version < OLDEST_VERSION {
            return Err(Error::invalid("following a database needs PostgreSQL 13 or later"));
        }
        let [level, user, may_replicate, is_standby, slots, free_slots] = self.connection.only_row(
            "SELECT current_setting('wal_level'), quote_ident(rolname),
               (rolsuper OR rolreplication OR EXISTS (
                 SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')))::text,
               pg_is_in_recovery()::text, current_setting('max_replication_slots'),
               (current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots))::text
             FROM pg_roles WHERE rolname = current_user",
            &[],
        )?;
        let mut faults = Faults::default();
        if level != "logical" {
            let remedy = "ALTER SYSTEM SET wal_level = logical; -- Then restart the server.";
            faults.add(format!("wal_level is {level}"), remedy);
        }
        if may_replicate != "true" {
            faults.add(
                format!("{user} may not replicate"),
                format!("ALTER ROLE {user} REPLICATION;"),
            );
        }
        let [standbys] =
            self.connection.only_row("SELECT current_setting('synchronous_standby_names')", &[])?;
        if standbys.contains('*') {
            let remedy = "Name the standbys in place of *.";
            faults.add(
                "with synchronous_standby_names as it is, commits could wait for this source",
                remedy,
            );
        }
        if is_standby == "true" {
            faults.add("the server is a standby", "Give the primary's address.");
        }
        if position.is_none() && number::<i32>(&free_slots)? < 2 {
            let more = number::<i32>(&slots)? + 2;
            let remedy = format!(
                "ALTER SYSTEM SET max_replication_slots = {more}; -- Then restart the server."
            );
            faults.add("a snapshot needs two free replication slots", remedy);
        }
        faults.into_result()?;
        position.map_or(Ok(()), |position| self.check_slot(position))
    }

    fn tables(&mut self, wants: &dyn Fn(&TableName) -> bool) -> Result<Vec<SourceTable>> {
        self.catalog().tables(&mut self.connection, wants)
    }

    fn end_of_log(&mut self) -> Result<Bound> {
        let query = format!("SELECT pg_current_wal_flush_lsn()::text, {NOW}");
        let [visible, time] = self.connection.only_row(&query, &[])?;
        Ok(Bound { end: offset(&visible)?, visible, time: number(&time)? })
    }

    fn snapshot(
        &mut self,
        tables: &[SourceTable],
        _: Option<&str>,
    ) -> Result<Option<Box<dyn Snapshot>>> {
        if self.publish(tables)? {
            return Ok(None);
        }
        let snapshot = ExportedSnapshot::take(&self.address, self.catalog(), tables)?;
        Ok(snapshot.map(|it| Box::new(it) as Box<dyn Snapshot>))
    }

    fn log(&mut self, from: &str, until: Option<&Bound>, tables: &[SourceTable]) -> Result<Log> {
        let slot = &self.slot;
        let range = (offset(from)?, until.map(|bound| bound.end));
        let domains = "SELECT oid::text, typbasetype::text FROM pg_type WHERE typtype = 'd'";
        let domains = self.connection.texts(domains, &[])?.into_iter();
        let domains = domains.map(|[own, base]| Ok((number(&own)?, number(&base)?)));
        let start = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {} (proto_version '1', publication_names '{slot}')",
            PgLsn::from(range.0)
        );
        let session = when_slot_is_free(|| {
            let mut session = Session::open(&self.address)?;
            session.run(&start).map(|_| session)
        })?;
        // The server silently starts at the slot's position if that is later. Now nobody else can move it.
        self.check_slot(from)?;
        Log::new(log::Wal::new(session, range, tables, domains.collect::<Result<_>>()?)?)
    }

    fn held_bytes(&mut self) -> Result<Option<u64>> {
        let query = "SELECT (pg_current_wal_lsn() - restart_lsn)::text FROM pg_replication_slots WHERE slot_name = $1";
        let row = self.connection.texts(query, &[&self.slot])?.pop();
        Ok(row.and_then(|[bytes]| bytes.parse().ok()))
    }

    fn forget(&mut self) -> Result<()> {
        let slot = &self.slot;
        // Whoever runs the source notices that it is dropped, and lets go of the slot.
        when_slot_is_free(|| Session::open(&self.address)?.run(&drop_slot(slot)))?;
        self.connection.run(&format!("DROP PUBLICATION IF EXISTS {slot}"), &[]).map(drop)
    }
}
