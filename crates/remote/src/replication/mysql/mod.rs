//! A source follows MySQL through its binlog, by global transaction ids.
//!
//! MySQL tells the position of a snapshot only under a lock that stops all writers. So the snapshot
//! is taken between two looks at the log. The transactions between them have whole rows, and those
//! count in place of the snapshot's.

mod catalog;
mod gtids;
mod log;
mod rows;
mod snapshot;
mod statements;
mod values;

use std::collections::HashMap;

use reprise_model::replica::SourceTable;
use reprise_model::table_name::TableName;
use reprise_model::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use self::catalog::backticked;
use self::snapshot::ReadView;
use super::{Bound, Database, Faults, Log, Snapshot, lost, number};
use crate::Address;
use crate::connection::Connection;

/// A source needs the server's variables to have these values.
const SETTINGS: [(&str, &str); 4] = [
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_metadata", "FULL"),
    ("binlog_row_value_options", ""),
];
const GTID_MODES: [&str; 4] = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];

pub struct MySql {
    address: Address,
    connection: Connection,
    /// The server drops a replica when another comes with its number.
    replica_id: u32,
    origin: String,
    variables: HashMap<String, String>,
}

fn connect(address: &Address) -> Result<Connection> {
    let mut connection = Connection::open(address)?;
    let settings = "SET time_zone = '+00:00', net_write_timeout = 3600, wait_timeout = 604800, max_execution_time = 0";
    connection.run(settings, &[])?;
    Ok(connection)
}

/// Packs a place in a file of the binlog, such as `binlog.000012`, into one number.
fn offset(file: &str, place: u64) -> Result<u64> {
    Ok(number::<u64>(file.rsplit('.').next().unwrap_or_default())? << 32
        | place.min(u32::MAX.into()))
}

impl MySql {
    pub fn open(address: &Address, name: &str) -> Result<Self> {
        let variables = Connection::open(address)?.texts("SHOW GLOBAL VARIABLES", &[])?;
        let variables: HashMap<_, _> =
            variables.into_iter().map(|[name, value]| (name, value)).collect();
        if !variables.contains_key("gtid_mode") || !variables.contains_key("binlog_row_metadata") {
            return Err(Error::invalid(
                "following a database needs MySQL 8 or later. For MariaDB, import the changes that Maxwell or Debezium captures",
            ));
        }
        Ok(Self {
            address: address.clone(),
            connection: connect(address)?,
            replica_id: xxh3_64(name.as_bytes()) as u32 | 1 << 31,
            origin: format!("the MySQL database {}", address.database()?.0),
            variables,
        })
    }

    fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    fn check_settings(&self, faults: &mut Faults) {
        if self.variable("log_bin") != "ON" {
            faults.add("the server writes no binlog", "Start it without --skip-log-bin.");
        }
        for (name, needed) in SETTINGS.into_iter().filter(|(name, it)| self.variable(name) != *it) {
            faults.add(
                format!("{name} is {}", self.variable(name)),
                format!("SET PERSIST {name} = '{needed}';"),
            );
        }
        let mode = self.variable("gtid_mode");
        if mode != "ON" {
            let steps = GTID_MODES.iter().skip_while(|it| **it != mode).skip(1);
            let steps: Vec<_> = steps.map(|it| format!("SET PERSIST gtid_mode = {it};")).collect();
            let remedy = format!("SET PERSIST enforce_gtid_consistency = ON; {}", steps.join(" "));
            faults.add(format!("gtid_mode is {mode}"), remedy);
        }
    }

    fn check_rights(&mut self, faults: &mut Faults) -> Result<()> {
        let [account] = self.connection.only_row("SELECT current_user()", &[])?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let account = format!("{}@{}", backticked(user), backticked(host));
        let grants = self.connection.texts::<1>("SHOW GRANTS", &[])?.concat();
        let has = |right: &str| {
            let mut global = grants.iter().filter(|grant| grant.contains(" ON *.* "));
            global.any(|grant| grant.contains(right) || grant.contains("ALL PRIVILEGES"))
        };
        if !has("REPLICATION SLAVE") || !has("REPLICATION CLIENT") {
            let remedy =
                format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account};");
            faults.add(format!("{account} may not read the binlog"), remedy);
        }
        if !grants.iter().any(|grant| grant.contains("SELECT") || grant.contains("ALL PRIVILEGES"))
        {
            let database = backticked(self.address.database()?.0);
            faults.add(
                format!("{account} may not read the tables"),
                format!("GRANT SELECT ON {database}.* TO {account};"),
            );
        }
        Ok(())
    }

    /// Gives the newest file, its end, and the databases that are logged and that are ignored.
    fn log_status(&mut self) -> Result<[String; 5]> {
        let is_old =
            ["8.0.", "8.1."].iter().any(|start| self.variable("version").starts_with(start));
        self.connection
            .only_row(if is_old { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" }, &[])
    }

    fn check_that_all_is_logged(&mut self) -> Result<()> {
        let mut faults = Faults::default();
        let [_, _, logged, ignored, _] = self.log_status()?;
        let database = self.address.database()?.0;
        let is_among = |list: &str| list.split(',').any(|name| name == database);
        if is_among(&ignored) || !(logged.is_empty() || is_among(&logged)) {
            faults.add(
                "the binlog leaves this database out",
                "Start the server without --binlog-do-db and --binlog-ignore-db.",
            );
        }
        if self.variable("log_replica_updates") == "OFF"
            && !self.connection.run("SHOW REPLICA STATUS", &[])?.is_empty()
        {
            faults.add(
                "the server is a replica that does not log what it gets",
                "Start it with --log-replica-updates.",
            );
        }
        faults.into_result()
    }

    /// The binlog has a transaction a moment before queries see it.
    fn wait_until_visible(&mut self, position: &str) -> Result<()> {
        let wait = "SELECT CAST(wait_for_executed_gtid_set(?, 15) AS CHAR)";
        if self.connection.only_row(wait, &[position])? != ["0"] {
            return Err(lost("the server lacks transactions that the store has from it"));
        }
        Ok(())
    }
}

impl Database for MySql {
    fn origin(&self) -> &str {
        &self.origin
    }

    fn check(&mut self, position: Option<&str>) -> Result<()> {
        let mut faults = Faults::default();
        self.check_settings(&mut faults);
        self.check_rights(&mut faults)?;
        faults.into_result()?;
        self.check_that_all_is_logged()?;
        let Some(position) = position else { return Ok(()) };
        let has_the_rest = "SELECT CAST(gtid_subset(@@gtid_purged, ?) AS CHAR)";
        if self.connection.only_row(has_the_rest, &[position])? != ["1"] {
            return Err(lost("the server has purged a part of the binlog that was not read"));
        }
        self.wait_until_visible(position)
    }

    fn tables(&mut self, wants: &dyn Fn(&TableName) -> bool) -> Result<Vec<SourceTable>> {
        let logs_cascades = self.variable("innodb_native_foreign_keys") == "OFF";
        catalog::tables(&mut self.connection, logs_cascades, wants)
    }

    fn end_of_log(&mut self) -> Result<Bound> {
        let now = "SELECT @@gtid_executed, CAST(unix_timestamp(now(6)) * 1000000 AS SIGNED)";
        let [visible, time] = self.connection.only_row(now, &[])?;
        let [file, place, ..] = self.log_status()?;
        Ok(Bound { visible, end: offset(&file, number(&place)?)?, time: number(&time)? })
    }

    fn snapshot(
        &mut self,
        tables: &[SourceTable],
        position: Option<&str>,
    ) -> Result<Option<Box<dyn Snapshot>>> {
        if let Some(position) = position {
            self.wait_until_visible(position)?;
        }
        let mut connection = connect(&self.address)?;
        connection.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", &[])?;
        let visible = self.end_of_log()?.visible;
        connection.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY", &[])?;
        connection.run("SAVEPOINT unlocked", &[])?;
        let bound = Bound { visible, ..self.end_of_log()? };
        let is_listed = |name: &TableName| tables.iter().any(|table| table.name == *name);
        let is_unchanged = self.tables(&is_listed)? == tables;
        if !is_unchanged {
            return Ok(None);
        }
        let mut observer = connect(&self.address)?;
        observer.run("SET lock_wait_timeout = 1", &[])?;
        Ok(Some(Box::new(ReadView { connection, observer, bound })))
    }

    fn log(&mut self, from: &str, until: Option<&Bound>, tables: &[SourceTable]) -> Result<Log> {
        Log::new(log::Binlog::open(&self.address, self.replica_id, from, until, tables)?)
    }

    /// MySQL expires its binlog by age, whoever reads it.
    fn held_bytes(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn forget(&mut self) -> Result<()> {
        Ok(())
    }
}
