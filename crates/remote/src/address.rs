//! An address is the URL of a broker or a database. It is stored and shown, so it only names where
//! secrets are, and never holds one.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use reprise_model::names::{self, quote};
use reprise_model::{Error, Result};

const COMMON_OPTIONS: [&str; 4] = ["password_env", "password_file", "tls", "ca_file"];
const KAFKA_OPTIONS: [&str; 5] = ["sasl", "certificate_file", "key_file", "group", "max_bytes"];
const PULSAR_OPTIONS: [&str; 2] = ["group", "max_bytes"];
pub(crate) const NO_PASSWORD: &str = "a URL may not hold a password. Say where it is, with ?password_env=NAME or ?password_file=PATH";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Kafka,
    Pulsar,
    Postgres,
    MySql,
}

impl System {
    /// Returns the system whose scheme a URL has.
    pub fn of(url: &str) -> Option<Self> {
        match url.split_once("://")?.0.to_ascii_lowercase().as_str() {
            "kafka" => Some(Self::Kafka),
            "pulsar" | "pulsar+ssl" => Some(Self::Pulsar),
            "postgres" | "postgresql" => Some(Self::Postgres),
            "mysql" | "mariadb" => Some(Self::MySql),
            _ => None,
        }
    }

    pub fn is_broker(self) -> bool {
        matches!(self, Self::Kafka | Self::Pulsar)
    }

    fn path_parts(self) -> usize {
        match self {
            Self::Kafka => 1,
            Self::Pulsar => 3,
            Self::Postgres | Self::MySql => 2,
        }
    }

    fn usual_port(self) -> u16 {
        match self {
            Self::Kafka => 9092,
            Self::Pulsar => 6650,
            Self::Postgres => 5432,
            Self::MySql => 3306,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub system: System,
    pub(crate) user: Option<String>,
    pub(crate) servers: Vec<(String, u16)>,
    pub(crate) path: Vec<String>,
    options: BTreeMap<String, String>,
    text: String,
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (system, (scheme, rest)) =
            System::of(text).zip(text.split_once("://")).ok_or_else(|| {
                Error::invalid("the URL starts with kafka://, pulsar://, postgres:// or mysql://, or for a sink with rocksdb:// or https://")
            })?;
        if scheme.contains('+') {
            return Err(Error::invalid("for TLS, write pulsar://HOST:6651/TOPIC?tls=true"));
        }
        // A password may hold any of the characters that end the other parts.
        if rest
            .split_once('@')
            .is_some_and(|(account, _)| account.contains(':') && !account.contains('='))
        {
            return Err(Error::invalid(NO_PASSWORD));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        if user.contains(':') {
            return Err(Error::invalid(NO_PASSWORD));
        }
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let address = Self {
            system,
            user: Some(decoded(user)).filter(|user| !user.is_empty()),
            servers: servers.split(',').map(|text| server(text, system)).collect::<Result<_>>()?,
            path: path.split('/').filter(|part| !part.is_empty()).map(decoded).collect(),
            options: options(query, system)?,
            text: text.to_owned(),
        };
        address.check()?;
        Ok(address)
    }
}

/// Reads a password from the variable or the file that a URL names.
pub(crate) fn password(variable: Option<&str>, file: Option<&str>) -> Result<Option<String>> {
    let of_variable = variable.map(|name| {
        let unset = |_| format!("the variable {} that password_env names is not set", quote(name));
        std::env::var(name).map_err(unset)
    });
    let of_file = file.map(|path| {
        let text = std::fs::read_to_string(path);
        let text = text.map_err(|error| format!("cannot read {}: {error}", quote(path)))?;
        Ok(text.trim_end_matches(['\r', '\n']).to_owned())
    });
    of_variable.or(of_file).transpose().map_err(Error::invalid)
}

fn is_plain(name: &str) -> bool {
    name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter))
}

fn server(text: &str, system: System) -> Result<(String, u16)> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()),
        None => (text, Some(system.usual_port())),
    };
    let in_brackets = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_host = in_brackets.map_or(!host.is_empty() && is_plain(host), |inner| {
        inner.parse::<std::net::Ipv6Addr>().is_ok()
    });
    let server = port.filter(|_| is_host).map(|port| (host.to_ascii_lowercase(), port));
    server.ok_or_else(|| Error::invalid("the URL needs a host, such as localhost or 10.0.0.5:9092"))
}

fn options(query: &str, system: System) -> Result<BTreeMap<String, String>> {
    let own: &[&str] = match system {
        System::Kafka => &KAFKA_OPTIONS,
        System::Pulsar => &PULSAR_OPTIONS,
        _ => &[],
    };
    let known = COMMON_OPTIONS.iter().chain(own).copied();
    let mut options = BTreeMap::new();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let name = name.to_ascii_lowercase();
        if name.ends_with("password") {
            return Err(Error::invalid(NO_PASSWORD));
        } else if !known.clone().any(|known| known == name) {
            return Err(Error::invalid(format!(
                "the URL has no option {}. {}",
                quote(&name),
                names::alternatives(&name, "options", known)
            )));
        } else if options.insert(name.clone(), value.into_owned()).is_some() {
            return Err(Error::invalid(format!("the URL has {} twice", quote(&name))));
        }
    }
    Ok(options)
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&names::printable(self.text.split('?').next().unwrap_or_default()))
    }
}

impl Address {
    fn check(&self) -> Result<()> {
        let has = |name: &str| self.options.contains_key(name);
        let has_password = has("password_env") || has("password_file");
        let is_kafka = self.system == System::Kafka;
        let is_pulsar = self.system == System::Pulsar;
        let is_one_of = |name: &str, values: &[&str]| {
            self.option(name).is_none_or(|given| values.contains(&&*given.to_ascii_lowercase()))
        };
        let faults = [
            (
                has("password_env") && has("password_file"),
                "give password_env or password_file, not both",
            ),
            (
                !is_pulsar && has_password && self.user.is_none(),
                "a password needs a user, as in USER@HOST",
            ),
            (
                is_pulsar && self.user.is_some(),
                "Pulsar takes no user. Give its token as password_env or password_file",
            ),
            (
                self.option("max_bytes").is_some_and(|bytes| bytes.parse::<u32>().is_err()),
                "max_bytes is a whole number",
            ),
            (!is_one_of("tls", &["true", "false"]), "tls is true or false"),
            (
                !self.uses_tls() && ["ca_file", "certificate_file"].into_iter().any(has),
                "certificates need tls=true",
            ),
            (
                has("certificate_file") != has("key_file"),
                "certificate_file and key_file go together",
            ),
            (
                !is_one_of("sasl", &["plain", "scram-sha-256", "scram-sha-512"]),
                "sasl is plain, scram-sha-256 or scram-sha-512",
            ),
            (
                is_kafka && (has("sasl") != has_password || has("sasl") != self.user.is_some()),
                "an account needs all of USER@, sasl, and password_env or password_file",
            ),
            (!self.system.is_broker() && self.servers.len() > 1, "a database has one host"),
            (self.path.len() > self.system.path_parts(), "the URL's path has too many parts"),
        ];
        match faults.iter().find(|(is_there, _)| *is_there) {
            Some((_, why)) => Err(Error::invalid(why)),
            None => Ok(()),
        }
    }

    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.option("tls").is_some_and(|given| given.eq_ignore_ascii_case("true"))
    }

    pub(crate) fn password(&self) -> Result<Option<String>> {
        password(self.option("password_env"), self.option("password_file"))
    }

    pub fn topic(&self) -> Result<&str> {
        let is_topic = self.system.is_broker()
            && self.path.len() != 2
            && self.path.iter().all(|part| is_plain(part));
        self.path.last().filter(|_| is_topic).map(String::as_str).ok_or_else(|| {
            Error::invalid(match self.system {
                System::Pulsar => "the URL needs a topic, as in pulsar://localhost/orders or pulsar://localhost/TENANT/NAMESPACE/orders",
                _ => "the URL needs one topic, as in kafka://localhost:9092/orders",
            })
        })
    }

    /// Returns the database, and the table if the URL names one.
    pub fn database(&self) -> Result<(&str, Option<&str>)> {
        let database = self.path.first().filter(|_| self.user.is_some()).ok_or_else(|| {
            Error::invalid(
                "the URL needs a user and a database, as in postgres://ada@localhost/shop",
            )
        })?;
        Ok((database, self.path.get(1).map(String::as_str)))
    }

    /// Says whether this address has only servers of `allowed`, and lies under its path.
    pub fn is_within(&self, allowed: &Self) -> bool {
        self.system == allowed.system
            && self.servers.iter().all(|server| allowed.servers.contains(server))
            && self.path.starts_with(&allowed.path)
            // One part names a topic of Pulsar's default namespace, and not a tenant.
            && (self.system != System::Pulsar || allowed.path.len() != 1 || self.path.len() == 1)
            && (allowed.user.is_none() || self.user == allowed.user)
            && allowed.options.iter().all(|(name, value)| self.options.get(name) == Some(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_refused_and_not_repeated() {
        for url in [
            "postgres://ada:sesame@host/shop",
            "postgres://ada:ses/ame?@host/shop",
            "mysql://ada:sesame=@host/shop",
            "kafka://host/orders?sasl.password=sesame",
        ] {
            assert_eq!(
                url.parse::<Address>().map_err(|error| error.to_string()),
                Err(NO_PASSWORD.into())
            );
        }
    }

    #[test]
    fn only_what_lies_under_an_allowed_address_is_within_it() -> Result<()> {
        let allowed: Address = "kafka://a,b:9093".parse()?;
        for (url, is_within) in [
            ("KAFKA://A:9092/orders?tls=true", true),
            ("kafka://b:9093,a/orders", true),
            ("kafka://b/orders", false),
            ("kafka://a,c/orders", false),
            ("postgres://ada@a:9092/orders", false),
        ] {
            assert_eq!(url.parse::<Address>()?.is_within(&allowed), is_within, "{url}");
        }
        let orders: Address = "kafka://a/orders".parse()?;
        assert!(!"kafka://a/orders2".parse::<Address>()?.is_within(&orders));
        let orders: Address = "pulsar://a/orders".parse()?;
        assert!(!"pulsar://a/orders/eu/refunds".parse::<Address>()?.is_within(&orders));
        Ok(())
    }
}
