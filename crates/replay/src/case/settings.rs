//! A case keeps the flags of a replay that shape its events, such as `--capture`. It never keeps
//! where they go or any secret, so running someone else's case is safe. Those come from a `Target`
//! each time.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;

use clap::Args;
use reprise_model::names::{alternatives, quote};
use reprise_model::{Error, Result, Zone};
use serde_json::{Map, Value};

use crate::destination::Destination;
use crate::given::Given;
use crate::secrets::Secret;
use crate::spec::{Header, Mock, Spec};

/// None of these can run a command, read a file or a variable, or name a place to send to.
const KEPT: [&str; 20] = [
    "mock",
    "match_ignore",
    "trace_from",
    "linger",
    "capture",
    "id_kind",
    "body",
    "template",
    "concurrency",
    "attempts",
    "timeout",
    "speed",
    "rate",
    "max_gap",
    "chaos",
    "seed",
    "fresh_ids",
    "fresh_entities",
    "shift_time",
    "timezone",
];

/// Holds a case's settings under the keys that a [`Spec`] has in JSON.
#[derive(Clone, Default)]
pub struct Settings(pub Map<String, Value>);

/// Where a case is sent.
#[derive(Args, Clone)]
pub struct Target {
    /// The URL of the build to try
    #[arg(long, value_name = "URL")]
    to: Given<Destination>,
    /// A header for every request. May be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<Given<Header>>,
    /// The value for a field's placeholders, as in password=env:PASSWORD, or for one of the case's `secrets`. May be repeated
    #[arg(long, value_name = "NAME=env:VARIABLE|file:PATH")]
    pub(super) secret: Vec<Given<Secret>>,
    /// Another address for a dependency's mock than the case's. May be repeated
    #[arg(long, value_name = "NAME=ADDRESS")]
    mock: Vec<Given<Mock>>,
}

impl Target {
    /// Returns the target of a replay, or `None` if it has no `--to`.
    pub fn of(spec: &Spec) -> Option<Self> {
        let header = spec.header.clone();
        let secret = spec.secret.clone();
        let mock = spec.mock.clone();
        Some(Self { to: spec.to.clone()?, header, secret, mock })
    }
}

fn spec_of(keys: Map<String, Value>) -> Result<Spec> {
    serde_json::from_value(Value::Object(keys)).map_err(Error::invalid)
}

impl Settings {
    pub fn of(spec: &Spec, zone: &Zone) -> Result<Self> {
        let on_loopback = |mock: &Given<Mock>| {
            let mut address = mock.address;
            if !address.ip().is_loopback() {
                address.set_ip(Ipv4Addr::LOCALHOST.into());
            }
            format!("{}={address}", mock.dependency).parse()
        };
        let mut spec = spec.clone();
        spec.mock = spec.mock.iter().map(on_loopback).collect::<Result<_>>()?;
        spec.zone = Some(zone.clone()).filter(|zone| *zone != Zone::UTC);
        // Each trial must meet the same faults.
        spec.choose_seed();
        let [own, usual] =
            [spec, Spec::default()].map(|it| serde_json::to_value(it).unwrap_or_default());
        let set = KEPT.iter().filter(|key| own[**key] != usual[**key]);
        Ok(Self(set.map(|key| ((*key).to_owned(), own[*key].clone())).collect()))
    }

    /// Takes one setting of a file.
    pub fn add(&mut self, key: &str, value: Value) -> Result<()> {
        if !KEPT.contains(&key) {
            let others = alternatives(key, "settings", KEPT.into_iter());
            return Err(Error::invalid(format!("a case has no setting {}. {others}", quote(key))));
        }
        // This comes before the flag's own reading, which would look a name up.
        for mock in value.as_array().filter(|_| key == "mock").into_iter().flatten() {
            let address = mock.as_str().and_then(|text| text.rsplit_once('=')).map(|(_, it)| it);
            let is_local = |address: &str| {
                address.parse::<u16>().is_ok()
                    || address.parse::<SocketAddr>().is_ok_and(|it| it.ip().is_loopback())
            };
            if !address.is_some_and(is_local) {
                return Err(Error::invalid(
                    "a case's mock listens on loopback, as in gateway=127.0.0.1:9001. For another address, give --mock",
                ));
            }
        }
        spec_of([(key.to_owned(), value.clone())].into_iter().collect())
            .map_err(|error| error.at(key))?;
        self.0.insert(key.to_owned(), value);
        Ok(())
    }

    pub fn zone(&self) -> Zone {
        self.0.get("timezone").and_then(|zone| zone.as_str()?.parse().ok()).unwrap_or(Zone::UTC)
    }

    pub fn spec(&self) -> Result<Spec> {
        spec_of(self.0.clone())
    }

    /// Returns the spec of one trial. By default it tries each event once, since a retry would be
    /// one more event.
    pub fn spec_for(&self, target: &Target) -> Result<Spec> {
        let mut spec = self.spec()?;
        if matches!(*target.to, Destination::Output | Destination::File(_)) {
            return Err(Error::invalid(
                "--to must be a URL, a topic or a store, where a bug can show",
            ));
        }
        let is_given =
            |name: &str| target.mock.iter().any(|it| it.dependency.eq_ignore_ascii_case(name));
        spec.mock.retain(|mock| !is_given(&mock.dependency));
        spec.mock.extend(target.mock.iter().cloned());
        spec.attempts = spec.attempts.or(target.to.url().map(|_| NonZeroU32::MIN));
        spec.to = Some(target.to.clone());
        spec.header = target.header.clone();
        spec.secret = target.secret.clone();
        spec.is_trial = true;
        Ok(spec)
    }
}
