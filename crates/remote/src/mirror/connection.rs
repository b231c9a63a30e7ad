//! One connection to PostgreSQL or MySQL, over which all values travel as text.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result, innermost_cause};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Address, System, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(600);
const MYSQL_DUPLICATE_KEY: u16 = 1062;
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

fn within<T>(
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

    /// A key that is taken gives an error of the kind `Conflict`.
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
}

fn server(address: &Address) -> (&str, u16) {
    let (host, port) = &address.servers[0];
    (host.trim_matches(['[', ']']), *port)
}

fn roots(address: &Address) -> Result<Vec<CertificateDer<'static>>> {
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
    let ((host, port), mut config) = (server(address), tokio_postgres::Config::new());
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
        .tcp_keepalive(Some(CONNECT_TIMEOUT))
        .user(address.user.clone())
        .pass(address.password()?)
        .db_name(Some(address.database()?.0))
        .ssl_opts(address.uses_tls().then_some(tls))
        .init(vec![MYSQL_SETTINGS]);
    mysql_async::Conn::new(options).await.map(Client::MySql).map_err(of_mysql)
}

fn failed(error: &dyn std::error::Error, is_duplicate: bool) -> Error {
    let kind = if is_duplicate { ErrorKind::Conflict } else { ErrorKind::Unavailable };
    Error::new(kind, innermost_cause(error))
}

fn of_postgres(error: tokio_postgres::Error) -> Error {
    failed(&error, error.code() == Some(&SqlState::UNIQUE_VIOLATION))
}

fn of_mysql(error: mysql_async::Error) -> Error {
    failed(
        &error,
        matches!(&error, mysql_async::Error::Server(it) if it.code == MYSQL_DUPLICATE_KEY),
    )
}
