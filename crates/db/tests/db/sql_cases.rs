//! Runs the `sqllogictest` files in `tests/sql`, on Reprise and on PostgreSQL.
//!
//! Both get each CSV file in `tests/sql/tables` as a table. On Reprise, a query that a view takes
//! must give the same rows as that view.

use std::path::{Path, PathBuf};

use futures::FutureExt;
use reprise_db::{Error, ImportOptions, QueryOptions, Result, Rows, Value};
use reprise_engine::{Engine, Script};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::support::Shop;

type Output = DBOutput<DefaultColumnType>;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(folder);
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let found: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    assert!(!found.is_empty());
    found
}

fn table_name(file: &Path) -> &str {
    file.file_stem().unwrap().to_str().unwrap()
}

fn shop_with_tables() -> Shop {
    let shop = Shop::new();
    for file in files("sql/tables", "csv") {
        let mut options = ImportOptions::default();
        options.entity_type = Some(table_name(&file).to_owned());
        options.mapping.entity_id = vec!["id".into()];
        options.mapping.time = Some("at".into());
        shop.try_import(std::fs::read(&file).unwrap(), &options).unwrap();
    }
    shop
}

fn run_files<D: DB + Send>(label: &str, connect: impl Fn() -> D) {
    let mut failures = Vec::new();
    for file in files("sql", "slt") {
        let mut runner = Runner::new(|| std::future::ready(Ok(connect())));
        runner.add_label(label);
        for record in sqllogictest::parse_file(&file).unwrap() {
            // Neither database awaits anything, and each blocks on an executor of its own.
            let outcome = runner.run_async(record).now_or_never().unwrap();
            failures.extend(outcome.err().map(|error| error.to_string()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// The zeros at the end of a fraction are left out, as the places of a quotient may differ.
fn without_last_zeros(cell: &str) -> String {
    let is_fraction = cell.contains('.') && !cell.contains('e') && cell.parse::<f64>().is_ok();
    if is_fraction { cell.trim_end_matches('0').trim_end_matches('.') } else { cell }.to_owned()
}

fn is_command(sql: &str) -> bool {
    sql.starts_with("SET ") || sql.starts_with("ALTER ")
}

fn output(rows: Vec<Vec<String>>) -> Output {
    let rows = rows.iter().map(|row| row.iter().map(|cell| without_last_zeros(cell)).collect());
    DBOutput::Rows { types: Vec::new(), rows: rows.collect() }
}

struct Reprise {
    engine: Engine,
    /// It keeps the folder.
    _shop: Shop,
    options: QueryOptions,
}

/// The values as PostgreSQL writes them.
fn cells(rows: Rows) -> Result<Vec<Vec<String>>> {
    let is_timestamp: Vec<bool> = rows.types().iter().map(|it| it.name() == "timestamp").collect();
    let cell = |(value, is_timestamp): (Value, &bool)| match value {
        Value::Null => "NULL".to_owned(),
        Value::Bool(value) => value.to_string()[..1].to_owned(),
        Value::Time(time) => {
            time.replace('T', " ").replace('Z', "+00:00").strip_suffix(":00").unwrap().to_owned()
        }
        Value::Text(time) if *is_timestamp => time.replace('T', " "),
        other => other.to_string(),
    };
    rows.map(|row| Ok(row?.into_iter().zip(&is_timestamp).map(cell).collect())).collect()
}

impl Reprise {
    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        cells(Script::parse(sql)?.run_next(&self.engine, &mut self.options).unwrap()?)
    }

    fn check_as_view(&mut self, sql: &str, mut expected: Vec<Vec<String>>) -> Result<()> {
        let zone = self.options.timezone.as_ref().map_or("UTC".to_owned(), ToString::to_string);
        let create = format!(
            "CREATE OR REPLACE MATERIALIZED VIEW checked WITH (timezone = '{zone}') AS {sql}"
        );
        match self.rows(&create).map_err(|error| (error.to_string(), error)) {
            Err((message, _))
                if message.contains("cannot be kept") || message.contains("two columns") =>
            {
                return Ok(());
            }
            created => created.map_err(|(_, error)| error)?,
        };
        let mut rows = self.rows("SELECT * FROM checked")?;
        rows.sort();
        expected.sort();
        if rows == expected {
            Ok(())
        } else {
            Err(Error::invalid(format!("its view has {rows:?}")))
        }
    }
}

impl DB for Reprise {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<Output> {
        let rows = self.rows(sql)?;
        if is_command(sql) {
            return Ok(DBOutput::StatementComplete(0));
        }
        self.check_as_view(sql, rows.clone())?;
        Ok(output(rows))
    }
}

struct Postgres {
    runtime: Runtime,
    client: Client,
}

impl Postgres {
    /// Its tables are temporary, and have the types that Reprise gave their columns.
    fn connect(url: &str, shop: &Shop) -> Self {
        let runtime = Runtime::new().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls)).unwrap();
        runtime.spawn(connection);
        let mut postgres = Self { runtime, client };
        postgres.run("SET TIME ZONE 'UTC'").unwrap();
        for file in files("sql/tables", "csv") {
            let table = table_name(&file);
            let text = std::fs::read_to_string(&file).unwrap();
            let header =
                text.lines().next().unwrap().replacen("id,at", "entity_id,business_time", 1);
            let columns = shop
                .rows(&format!("DESCRIBE SELECT {header} FROM {table}"))
                .join(", ")
                .replace('|', " ");
            postgres.run(&format!("CREATE TEMPORARY TABLE {table} ({columns})")).unwrap();
            for line in text.lines().skip(1) {
                let values = format!("'{}'", line.replace(',', "','")).replace("''", "NULL");
                postgres.run(&format!("INSERT INTO {table} VALUES ({values})")).unwrap();
            }
        }
        postgres
    }
}

impl DB for Postgres {
    type Error = std::io::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> std::io::Result<Output> {
        let messages = self.runtime.block_on(self.client.simple_query(sql)).map_err(|error| {
            std::io::Error::other(
                error.as_db_error().map_or(error.to_string(), ToString::to_string),
            )
        })?;
        if is_command(sql) {
            return Ok(DBOutput::StatementComplete(0));
        }
        let cells = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len()).map(|index| row.get(index).unwrap_or("NULL").to_owned()).collect(),
            ),
            _ => None,
        };
        Ok(output(messages.iter().filter_map(cells).collect()))
    }
}

#[test]
fn reprise_gives_the_answers() {
    run_files("reprise", || {
        let shop = shop_with_tables();
        Reprise { engine: shop.engine(), _shop: shop, options: QueryOptions::default() }
    });
}

#[test]
#[ignore = "`suites/run dialect` starts PostgreSQL and runs it"]
fn postgresql_gives_the_answers() {
    let url = std::env::var("REPRISE_POSTGRES_URL").unwrap();
    let shop = shop_with_tables();
    run_files("postgresql", || Postgres::connect(&url, &shop));
}
