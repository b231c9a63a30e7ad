//! Reserves numbers from a counter in Redis, etcd, ZooKeeper or PostgreSQL. A counter hands out
//! each number once, whoever else asks.

use std::fmt::{self, Display};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_model::{Error, Result, innermost_cause};
use serde_json::json;
use url::Url;
use zookeeper_client as zookeeper;

const FORMS: &str = "expected snowflake:WORKER, redis://HOST?key=NAME, etcd://HOST?key=NAME, zookeeper://HOST/PATH or postgres://USER@HOST/DATABASE?sequence=NAME";
const DEFAULT_NAME: &str = "reprise_sequence";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Redis,
    Etcd,
    ZooKeeper,
    Postgres,
}

#[derive(Clone)]
pub struct Address {
    kind: Kind,
    /// The URL has no query string, which is where the counter's name may have been.
    url: Url,
    name: String,
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut url =
            Url::parse(text).ok().filter(Url::has_host).ok_or_else(|| Error::invalid(FORMS))?;
        let (kind, key) = match url.scheme() {
            "redis" => (Kind::Redis, "key"),
            "etcd" if url.path().len() <= 1 => (Kind::Etcd, "key"),
            "zookeeper" => (Kind::ZooKeeper, ""),
            "postgres" | "postgresql" => (Kind::Postgres, "sequence"),
            _ => return Err(Error::invalid(FORMS)),
        };
        let name = match &url.query_pairs().collect::<Vec<_>>()[..] {
            [] if kind == Kind::ZooKeeper => {
                if url.path().len() > 1 {
                    url.path().to_owned()
                } else {
                    format!("/{DEFAULT_NAME}")
                }
            }
            [] => DEFAULT_NAME.to_owned(),
            [(given, name)] if given == key && !key.is_empty() => name.to_string(),
            _ => return Err(Error::invalid(FORMS)),
        };
        if matches!(kind, Kind::Etcd | Kind::ZooKeeper)
            && (!url.username().is_empty() || url.password().is_some())
        {
            return Err(Error::invalid("accounts of etcd and ZooKeeper are not supported"));
        }
        url.set_query(None);
        Ok(Self { kind, url, name })
    }
}

/// An address is shown without its password.
impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}://{}", self.name, self.url.scheme(), self.server())
    }
}

pub struct Connection {
    name: String,
    client: Client,
}

enum Client {
    Redis(redis::aio::MultiplexedConnection),
    Etcd(Etcd),
    ZooKeeper(zookeeper::Client),
    Postgres(tokio_postgres::Client),
}

fn failed(error: impl std::error::Error) -> Error {
    Error::unavailable(innermost_cause(&error))
}

impl Address {
    fn server(&self) -> String {
        let default_port = match self.kind {
            Kind::Redis => 6379,
            Kind::Etcd => 2379,
            Kind::ZooKeeper => 2181,
            Kind::Postgres => 5432,
        };
        format!(
            "{}:{}",
            self.url.host_str().unwrap_or_default(),
            self.url.port().unwrap_or(default_port)
        )
    }

    pub async fn connect(&self) -> Result<Connection> {
        let client = match self.kind {
            Kind::Redis => {
                let settings = redis::AsyncConnectionConfig::new()
                    .set_connection_timeout(None)
                    .set_response_timeout(None);
                let client = redis::Client::open(self.url.as_str()).map_err(failed)?;
                Client::Redis(
                    client
                        .get_multiplexed_async_connection_with_config(&settings)
                        .await
                        .map_err(failed)?,
                )
            }
            Kind::Etcd => Client::Etcd(Etcd {
                http: reqwest::Client::builder().no_proxy().build().map_err(failed)?,
                server: self.server(),
            }),
            Kind::ZooKeeper => {
                Client::ZooKeeper(zookeeper::Client::connect(&self.server()).await.map_err(failed)?)
            }
            Kind::Postgres => {
                let (client, connection) =
                    tokio_postgres::connect(self.url.as_str(), tokio_postgres::NoTls)
                        .await
                        .map_err(failed)?;
                tokio::spawn(connection);
                Client::Postgres(client)
            }
        };
        Ok(Connection { name: self.name.clone(), client })
    }
}

impl Connection {
    pub async fn reserve(&mut self, count: usize) -> Result<Vec<i64>> {
        let name = &self.name;
        let count = count as i64;
        let last: i64 = match &mut self.client {
            Client::Redis(connection) => redis::cmd("INCRBY")
                .arg(name)
                .arg(count)
                .query_async(connection)
                .await
                .map_err(failed)?,
            Client::Etcd(etcd) => etcd.add(name, count).await?,
            Client::ZooKeeper(client) => add_in_zookeeper(client, name, count).await?,
            Client::Postgres(client) => {
                let rows = client
                    .query(
                        "SELECT nextval($1::text::regclass) FROM generate_series(1, $2::int8)",
                        &[name, &count],
                    )
                    .await;
                return rows
                    .map_err(failed)?
                    .iter()
                    .map(|row| row.try_get(0).map_err(failed))
                    .collect();
            }
        };
        Ok((last - count + 1..=last).collect())
    }
}

/// A counter is the last number given out, as decimal text.
fn raised(stored: &[u8], count: i64) -> Result<i64> {
    let text = String::from_utf8_lossy(stored);
    let last = if text.is_empty() { Some(0) } else { text.trim().parse::<i64>().ok() };
    last.and_then(|last| last.checked_add(count))
        .ok_or_else(|| Error::unavailable("it does not hold a number that can be raised"))
}

async fn add_in_zookeeper(client: &zookeeper::Client, path: &str, count: i64) -> Result<i64> {
    loop {
        let (stored, stat) = match client.get_data(path).await {
            Err(zookeeper::Error::NoNode) => {
                let options =
                    zookeeper::CreateMode::Persistent.with_acls(zookeeper::Acls::anyone_all());
                client.mkdir(path, &options).await.map_err(failed)?;
                continue;
            }
            found => found.map_err(failed)?,
        };
        let last = raised(&stored, count)?;
        match client.set_data(path, last.to_string().as_bytes(), Some(stat.version)).await {
            Err(zookeeper::Error::BadVersion) => {}
            set => return set.map(|_| last).map_err(failed),
        }
    }
}

/// A client of etcd's JSON gateway. Its gRPC client would need `protoc` to build.
struct Etcd {
    http: reqwest::Client,
    server: String,
}

impl Etcd {
    async fn call(&self, method: &str, request: serde_json::Value) -> Result<serde_json::Value> {
        let response = self
            .http
            .post(format!("http://{}/v3/kv/{method}", self.server))
            .json(&request)
            .send()
            .await;
        response
            .and_then(reqwest::Response::error_for_status)
            .map_err(failed)?
            .json()
            .await
            .map_err(failed)
    }

    async fn add(&self, name: &str, count: i64) -> Result<i64> {
        let key = BASE64.encode(name);
        loop {
            let found = self.call("range", json!({"key": key})).await?;
            let text = |name: &str| found["kvs"][0][name].as_str();
            let last =
                raised(&BASE64.decode(text("value").unwrap_or_default()).map_err(failed)?, count)?;
            let swap = json!({
                "compare": [{"key": key, "target": "MOD", "mod_revision": text("mod_revision").unwrap_or("0")}],
                "success": [{"request_put": {"key": key, "value": BASE64.encode(last.to_string())}}],
            });
            if self.call("txn", swap).await?["succeeded"] == true {
                return Ok(last);
            }
        }
    }
}
