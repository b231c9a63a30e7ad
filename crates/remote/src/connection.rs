//! A connection to PostgreSQL or MySQL hides which of the two it is. Its calls block, and all
//! values travel as text.

use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use mysql_async::prelude::Queryable;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result, innermost_cause};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Address, System, tls};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(600);
pub const CHUNK_ROWS: usize = 256;
/// An event of the binlog can be larger than the server's own limit, since it has a row twice.
const LARGEST_PACKET: usize = 1 << 30;
const MYSQL_DUPLICATE_KEY: u16 = 1062;
const MYSQL_TABLE_REBUILT: u16 = 1412;
/// MySQL would otherwise cut off what does not fit, and say nothing.
const MYSQL_SETTINGS: &str = "SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES,ANSI_QUOTES'";

pub type Cell = Option<String>;

pub struct Connection {
    client: Client,
    runtime: Runtime,
}

enum Client {
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
}

pub fn within<T>(
    runtime: &Runtime,
    limit: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let done = runtime.block_on(async { tokio::time::timeout(limit, work).await });
    done.map_err(|_| Error::unavailable(format!("no answer came in {} s", limit.as_secs())))?
}

impl Connection {
    pub fn open(address: &Address) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::unavailable)?;
        let client = match address.system {
            System::MySql => within(&runtime, CONNECT_TIMEOUT, mysql(address)),
            _ => within(&runtime, CONNECT_TIMEOUT, postgres(address)),
        };
        Ok(Self { client: client?, runtime })
    }

    /// A key that is taken, or a table that is newer than the snapshot, gives an error of the kind `Conflict`.
    pub fn run(&mut self, sql: &str, values: &[Cell]) -> Result<Vec<Vec<Cell>>> {
        within(&self.runtime, STATEMENT_TIMEOUT, async {
            match &mut self.client {
                Client::Postgres(client) => {
                    let typed =
                        values.iter().map(|value| (value as &(dyn ToSql + Sync), Type::TEXT));
                    let rows = client.query_typed(sql, &typed.collect::<Vec<_>>()).await;
                    let cells = |row: &tokio_postgres::Row| {
                        (0..row.len()).map(|column| row.try_get(column)).collect::<Result<_, _>>()
                    };
                    rows.and_then(|rows| rows.iter().map(cells).collect()).map_err(of_postgres)
                }
                Client::MySql(client) => {
                    let rows: Vec<mysql_async::Row> = match values {
                        [] => client.query(sql).await,
                        _ => client.exec(sql, values.to_vec()).await,
                    }
                    .map_err(of_mysql)?;
                    let cells = |row: &mysql_async::Row| {
                        (0..row.len()).map(|column| row.get_opt::<Cell, _>(column)?.ok()?).collect()
                    };
                    Ok(rows.iter().map(cells).collect())
                }
            }
        })
    }

    /// Does what [`Self::run`] does for a result of `N` columns, in which NULL counts as empty.
    pub fn texts<const N: usize>(
        &mut self,
        sql: &str,
        values: &[&str],
    ) -> Result<Vec<[String; N]>> {
        let values: Vec<Cell> = values.iter().map(|value| Some((*value).to_owned())).collect();
        let texts = |row: Vec<Cell>| {
            let cells =
                <[Cell; N]>::try_from(row).map_err(|_| Error::bug("a row has other columns"));
            Ok(cells?.map(Option::unwrap_or_default))
        };
        self.run(sql, &values)?.into_iter().map(texts).collect()
    }

    pub fn only_row<const N: usize>(&mut self, sql: &str, values: &[&str]) -> Result<[String; N]> {
        self.texts(sql, values)?.pop().ok_or_else(|| Error::bug("a query has given no row"))
    }

    /// Hands on the rows as they come, however many there are.
    pub fn each_postgres_row(
        &mut self,
        sql: &str,
        mut take: impl FnMut(&SimpleQueryRow) -> Result<()>,
    ) -> Result<()> {
        let Client::Postgres(client) = &self.client else { return Err(other_system()) };
        let messages = self.runtime.block_on(client.simple_query_raw(sql)).map_err(of_postgres)?;
        each_item(&self.runtime, messages.map_err(of_postgres), |message| match message {
            SimpleQueryMessage::Row(row) => take(&row),
            _ => Ok(()),
        })
    }

    /// Hands on the rows as they come, with the typed values of the binary protocol.
    pub fn each_mysql_row(
        &mut self,
        sql: &str,
        take: impl FnMut(mysql_async::Row) -> Result<()>,
    ) -> Result<()> {
        let Client::MySql(client) = &mut self.client else { return Err(other_system()) };
        let rows = self.runtime.block_on(client.exec_stream(sql, ())).map_err(of_mysql)?;
        each_item(&self.runtime, rows.map_err(of_mysql), take)
    }

    pub fn into_mysql(self) -> Result<(mysql_async::Conn, Runtime)> {
        let Client::MySql(client) = self.client else { return Err(other_system()) };
        Ok((client, self.runtime))
    }
}

/// `take` runs outside the runtime, so that it may block on another.
fn each_item<T>(
    runtime: &Runtime,
    items: impl Stream<Item = Result<T>>,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let mut chunks = std::pin::pin!(items.ready_chunks(CHUNK_ROWS));
    while let Some(chunk) = within(runtime, STATEMENT_TIMEOUT, chunks.next().map(Ok))? {
        chunk.into_iter().try_for_each(|item| take(item?))?;
    }
    Ok(())
}

fn other_system() -> Error {
    Error::bug("the connection is to another kind of database")
}

/// Quotes a name for the SQL of either database. MySQL's sessions have `ANSI_QUOTES`.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn server(address: &Address) -> (&str, u16) {
    let (host, port) = &address.servers[0];
    (host.trim_matches(['[', ']']), *port)
}

pub fn roots(address: &Address) -> Result<Vec<CertificateDer<'static>>> {
    match address.option("ca_file") {
        Some(path) => {
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| {
                Error::invalid(format!("cannot read {} as PEM: {error}", quote(path)))
            })
        }
        None if address.uses_tls() => Ok(tls::system_roots()),
        None => Ok(Vec::new()),
    }
}

async fn postgres(address: &Address) -> Result<Client> {
    let (host, port) = server(address);
    let mut config = tokio_postgres::Config::new();
    config.host(host).port(port).dbname(address.database()?.0).application_name("reprise");
    config.user(address.user.clone().unwrap_or_default()).keepalives_idle(CONNECT_TIMEOUT);
    config.ssl_mode(if address.uses_tls() { SslMode::Require } else { SslMode::Disable });
    if let Some(password) = address.password()? {
        config.password(password);
    }
    let tls = tls::trusting(roots(address)?)?;
    let (client, connection) =
        config.connect(MakeRustlsConnect::new(tls)).await.map_err(of_postgres)?;
    tokio::spawn(connection);
    Ok(Client::Postgres(client))
}

async fn mysql(address: &Address) -> Result<Client> {
    let (host, port) = server(address);
    let trusted = roots(address)?.iter().map(|root| root.to_vec().into()).collect();
    let tls =
        mysql_async::SslOpts::default().with_disable_built_in_roots(true).with_root_certs(trusted);
    let options = mysql_async::OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(port)
        .prefer_socket(false)
        .max_allowed_packet(Some(LARGEST_PACKET))
        .tcp_keepalive(Some(CONNECT_TIMEOUT))
        .user(address.user.clone())
        .pass(address.password()?)
        .db_name(Some(address.database()?.0))
        .ssl_opts(address.uses_tls().then_some(tls))
        .init(vec![MYSQL_SETTINGS]);
    mysql_async::Conn::new(options).await.map(Client::MySql).map_err(of_mysql)
}

fn failed(error: &dyn std::error::Error, is_conflict: bool) -> Error {
    let kind = if is_conflict { ErrorKind::Conflict } else { ErrorKind::Unavailable };
    Error::new(kind, innermost_cause(error))
}

fn of_postgres(error: tokio_postgres::Error) -> Error {
    failed(&error, error.code() == Some(&SqlState::UNIQUE_VIOLATION))
}

pub fn of_mysql(error: mysql_async::Error) -> Error {
    let conflicts = [MYSQL_DUPLICATE_KEY, MYSQL_TABLE_REBUILT];
    let is_conflict =
        matches!(&error, mysql_async::Error::Server(it) if conflicts.contains(&it.code));
    failed(&error, is_conflict)
}
