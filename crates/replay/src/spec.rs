//! A `Spec` says what a replay is asked to do. This one definition gives the command's flags, the
//! keys of the server's JSON, and what a run stores so that it can be resumed.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::str::FromStr;

use axum::http::{HeaderName, HeaderValue};
use clap::{Args, ValueEnum};
use reprise_model::{Error, Result, Zone};
use serde::{Deserialize, Serialize};

use crate::chaos::Chaos;
use crate::destination::{BodyForm, Destination};
use crate::given::Given;
use crate::message::{Pattern, Place, server};
use crate::pace::{Pace, Pacer, Speed, above_zero};
use crate::plan::shard::Shard;
use crate::plan::{Order, PlanRequest, Selection};
use crate::rewrite::{Alias, Capture, IdOptions, Shift};
use crate::secrets::{Secret, Secrets};

const ONLY_FOR_CALLS: [&str; 7] =
    ["header", "secret", "concurrency", "attempts", "timeout", "capture", "mock"];
const ONLY_WITH_MOCKS: [&str; 3] = ["match_ignore", "trace_from", "linger"];
/// These options may change when a run is resumed. [`Spec::resumed`] takes exactly these.
pub const GIVEN_AGAIN: [&str; 9] =
    ["to", "header", "secret", "concurrency", "attempts", "timeout", "speed", "rate", "paused"];

type Duration = Given<humantime::Duration>;

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// Only this entity type. --where may then use its fields
    #[arg(long, value_name = "NAME", help_heading = "Select")]
    entity_type: Option<String>,
    /// An SQL condition on the columns of `events`
    #[arg(long = "where", value_name = "SQL", help_heading = "Select")]
    #[serde(rename = "where")]
    condition: Option<String>,
    /// From this business time on
    #[arg(long, value_name = "TIME", help_heading = "Select")]
    from: Option<String>,
    /// Before this business time
    #[arg(long, value_name = "TIME", help_heading = "Select")]
    until: Option<String>,
    /// Only this entity. May be repeated
    #[arg(long, value_name = "TYPE/ID", help_heading = "Select")]
    entity: Vec<Given<Entity>>,
    /// Only this trace. May be repeated
    #[arg(long, value_name = "ID", help_heading = "Select")]
    trace: Vec<String>,
    /// Add the events that are linked to the selected ones
    #[arg(long, value_name = "LINK", help_heading = "Select")]
    follow: Option<Link>,
    /// Replay what was recorded by this time, version or tag
    #[arg(long, value_name = "TIME|VERSION", help_heading = "Select")]
    known_at: Option<String>,
    /// Also send each retry that the store dropped
    #[arg(long, help_heading = "Select")]
    with_duplicates: bool,
    /// First send the earlier events of the selected entities, unpaced
    #[arg(long, help_heading = "Select")]
    warm_up: bool,
    /// Do not add the recorded logins whose tokens the selected calls use
    #[arg(long, help_heading = "Select")]
    without_logins: bool,
    /// Only the entities of one of N shards, so that N replays share the work
    #[arg(long, value_name = "I/N", help_heading = "Select")]
    shard: Option<Given<Shard>>,

    /// The order of the events [default: timeline]
    #[arg(long, ignore_case = true, help_heading = "Order and pace")]
    order: Option<Sequence>,
    /// How fast business time passes, such as 1x or 60x [default: max]
    #[arg(long, help_heading = "Order and pace")]
    speed: Option<Given<Speed>>,
    /// The most events in a second
    #[arg(long, value_name = "N", value_parser = above_zero, help_heading = "Order and pace")]
    rate: Option<f64>,
    /// The longest wait between two events, such as 2s
    #[arg(long, value_name = "DURATION", help_heading = "Order and pace")]
    max_gap: Option<Duration>,
    /// Start paused, for `reprise run step`
    #[arg(long, help_heading = "Order and pace")]
    pub(crate) paused: bool,
    /// Repeat, delay and reorder events, as in duplicate=0.01,delay=0.1:2s,reorder=0.01
    #[arg(long, value_name = "FAULTS", help_heading = "Order and pace")]
    pub(crate) chaos: Option<Given<Chaos>>,
    /// Makes --chaos choose the same events again [default: random]
    #[arg(long, value_name = "N", help_heading = "Order and pace")]
    pub(crate) seed: Option<u64>,

    /// A file, store:FOLDER, an http(s):// URL with placeholders such as {entity_id}, grpc(s)://HOST[/SERVICE/METHOD], kafka://HOST/TOPIC or pulsar://HOST/TOPIC [default: -, standard output]
    #[arg(long, value_name = "TARGET", help_heading = "Send")]
    pub to: Option<Given<Destination>>,
    /// The run's name. A replay to a URL is always kept as a run [default: run_N]
    #[arg(long, help_heading = "Send")]
    pub name: Option<String>,
    /// What is sent: the event as JSON or as protobuf, its payload, or a JSON template [default: event]
    #[arg(long, value_name = "event|protobuf|payload|@FILE", help_heading = "Send")]
    pub body: Option<String>,
    /// The text of `--body @FILE`.
    #[arg(skip)]
    pub template: Option<String>,
    /// A header for every request. Its value is not kept with the run. May be repeated
    #[arg(long, value_name = "NAME: VALUE", help_heading = "Send")]
    pub(crate) header: Vec<Given<Header>>,
    /// The value for the placeholders of a recorded field, header or cookie, as in password=env:PASSWORD, or for one login password@ada=env:ADA. May be repeated
    #[arg(long, value_name = "NAME=env:VARIABLE|file:PATH", help_heading = "Send")]
    pub(crate) secret: Vec<Given<Secret>>,
    /// Requests at a time. An entity's next event waits for the one before [default: 1]
    #[arg(long, value_name = "N", help_heading = "Send")]
    pub(crate) concurrency: Option<NonZeroU16>,
    /// How often to try after a time-out, 429 or 5xx [default: 10]
    #[arg(long, value_name = "N", help_heading = "Send")]
    pub(crate) attempts: Option<NonZeroU32>,
    /// How long one attempt may take [default: 30s]
    #[arg(long, value_name = "DURATION", help_heading = "Send")]
    pub(crate) timeout: Option<Duration>,

    /// Give events new ids, which are the same throughout a run
    #[arg(long, help_heading = "Rewrite")]
    pub(crate) fresh_ids: bool,
    /// Give entities new ids, in payloads too
    #[arg(long, help_heading = "Rewrite")]
    pub(crate) fresh_entities: bool,
    /// Move business times, as in 30d or -1h. With now, the first is the present
    #[arg(long, value_name = "DURATION|now", allow_hyphen_values = true, help_heading = "Rewrite")]
    pub(crate) shift_time: Option<Given<Shift>>,
    /// Replace this field's values with pseudonyms. May be repeated
    #[arg(long, value_name = "FIELD", help_heading = "Rewrite")]
    pub(crate) mask: Vec<Given<Pattern>>,
    /// The id at this path of an answer, or in header:NAME, replaces the recorded one, or FIELD's, from then on. May be repeated
    #[arg(long, value_name = "PATH[=FIELD]", help_heading = "Rewrite")]
    pub(crate) capture: Vec<Given<Capture>>,
    /// Numbers under this name are captured ids of that kind, as in buyer_id=customer. May be repeated
    #[arg(long, value_name = "NAME=KIND", help_heading = "Rewrite")]
    pub(crate) id_kind: Vec<Given<Alias>>,

    /// Answer a dependency's calls from the recording, at this address. May be repeated
    #[arg(long, value_name = "NAME=ADDRESS", help_heading = "Dependencies")]
    pub(crate) mock: Vec<Given<Mock>>,
    /// A part of such calls that need not match, such as nonce. May be repeated
    #[arg(long, value_name = "PATH", help_heading = "Dependencies")]
    pub(crate) match_ignore: Vec<Given<Pattern>>,
    /// Where such calls have their trace id: header:NAME or body:PATH [default: header:traceparent]
    #[arg(long, value_name = "PLACE", help_heading = "Dependencies")]
    pub(crate) trace_from: Option<Given<Place>>,
    /// After the last event, answer until no call has come for so long [default: 1s]
    #[arg(long, value_name = "DURATION", help_heading = "Dependencies")]
    pub(crate) linger: Option<Duration>,

    #[arg(skip)]
    #[serde(rename = "timezone")]
    pub zone: Option<Zone>,
    /// In a trial of a case, a failure holds back no later event of its entity, and a secret need
    /// not be used.
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) is_trial: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Link {
    /// By the same trace id
    Trace,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Sequence {
    /// As things happened
    Timeline,
    /// As the store recorded them
    Arrival,
}

#[derive(Clone, Debug)]
struct Entity((String, String));

impl FromStr for Entity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (entity_type, id) = text
            .split_once('/')
            .ok_or_else(|| Error::invalid("give the type and the id, as in orders/ORD-1"))?;
        Ok(Self((entity_type.to_owned(), id.to_owned())))
    }
}

#[derive(Clone, Debug)]
pub struct Header(pub HeaderName, pub HeaderValue);

impl FromStr for Header {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let header = text.split_once(':').and_then(|(name, value)| {
            Some(Self(name.trim().parse().ok()?, value.trim().parse().ok()?))
        });
        let header = header
            .ok_or_else(|| Error::invalid("give a header on one line, as in 'X-Tenant: test'"))?;
        match header {
            Self(name, _) if name == "content-length" || name == "transfer-encoding" => {
                Err(Error::invalid(format!("{name} follows from the body")))
            }
            header => Ok(header),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Mock {
    pub dependency: String,
    pub address: SocketAddr,
}

impl FromStr for Mock {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, address) = text.rsplit_once('=').ok_or_else(|| {
            Error::invalid("give the dependency and an address, as in gateway=127.0.0.1:9001")
        })?;
        Ok(Self { dependency: name.to_owned(), address: server::address(address)? })
    }
}

impl Spec {
    pub fn destination(&self) -> &Destination {
        self.to.as_deref().unwrap_or(&Destination::Output)
    }

    /// Says whether the replay is stored as a run. One that goes to a URL or a topic always is.
    pub fn is_kept(&self) -> bool {
        self.name.is_some()
            || matches!(self.destination(), Destination::Url(_) | Destination::Topic(_))
    }

    /// Says whether the events can be written in bulk: nothing paces or changes them, and no run
    /// keeps a row for each.
    pub(crate) fn sends_events_as_they_are(&self) -> bool {
        let Pace { speed, rate, .. } = self.pace();
        let is_rewritten = self.fresh_ids
            || self.fresh_entities
            || self.shift_time.is_some()
            || !self.mask.is_empty();
        speed.or(rate).is_none() && !is_rewritten && self.chaos.is_none() && !self.is_kept()
    }

    /// Says whether the replay needs a local store, to keep its run or to hold the key of its
    /// masks.
    pub fn needs_a_store(&self) -> bool {
        self.is_kept() || !self.mask.is_empty()
    }

    /// Returns this spec with the options that were given again to resume its run.
    pub fn resumed(&self, changes: Self) -> Self {
        let Self {
            to, header, secret, concurrency, attempts, timeout, speed, rate, paused, ..
        } = changes;
        Self {
            to: to.or_else(|| self.to.clone()),
            concurrency: concurrency.or(self.concurrency),
            attempts: attempts.or(self.attempts),
            timeout: timeout.or_else(|| self.timeout.clone()),
            speed: speed.or_else(|| self.speed.clone()),
            rate: rate.or(self.rate),
            secret: if secret.is_empty() { self.secret.clone() } else { secret },
            header,
            paused,
            ..self.clone()
        }
    }

    /// Returns the spec as a run stores it. The headers are left out, since they may hold
    /// credentials.
    pub(crate) fn without_secrets(&self) -> Self {
        Self { header: Vec::new(), ..self.clone() }
    }

    /// Removes the options that may name an entity or an event, for an erasure. Returns `None` if
    /// the spec has none of them.
    pub(crate) fn without_names(&self) -> Option<Self> {
        let has_names = self.condition.is_some() || self.entity.len() + self.trace.len() > 0;
        has_names.then(|| Self {
            condition: None,
            entity: Vec::new(),
            trace: Vec::new(),
            ..self.clone()
        })
    }

    pub fn reads_secrets(&self) -> bool {
        !self.secret.is_empty()
    }

    /// Draws a seed for `--chaos`, unless `--seed` has given one.
    pub(crate) fn choose_seed(&mut self) {
        if self.chaos.is_some() && self.seed.is_none() {
            self.seed = Some(rand::random::<u32>().into());
        }
    }

    pub(crate) fn load_secrets(&self) -> Result<Secrets> {
        Secrets::new(&self.secret, self.header_names())
    }

    pub(crate) fn header_names(&self) -> Vec<String> {
        self.header.iter().map(|header| header.0.to_string()).collect()
    }

    pub(crate) fn id_options(&self) -> IdOptions {
        IdOptions {
            fresh_events: self.fresh_ids,
            fresh_entities: self.fresh_entities,
            captures: self.capture.clone(),
            aliases: self.id_kind.iter().map(|alias| (**alias).clone()).collect(),
        }
    }

    pub(crate) fn body_form(&self) -> Result<BodyForm> {
        BodyForm::new(self.destination(), self.body.as_deref(), self.template.as_deref())
    }

    pub fn mock_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.mock.iter().map(|mock| mock.address)
    }

    pub fn plan_request(&self) -> PlanRequest {
        let selection = Selection {
            entity_type: self.entity_type.clone(),
            condition: self.condition.clone(),
            from: self.from.clone(),
            until: self.until.clone(),
            entities: self.entity.iter().map(|entity| entity.0.clone()).collect(),
            traces: self.trace.clone(),
            follow_trace: self.follow.is_some(),
            with_duplicates: self.with_duplicates,
            warm_up: self.warm_up,
            without_logins: self.without_logins,
            shard: self.shard.as_deref().map(|shard| (shard.0, shard.1)),
            order: if matches!(self.order, Some(Sequence::Arrival)) {
                Order::Arrival
            } else {
                Order::Timeline
            },
        };
        PlanRequest {
            selection,
            known_at: self.known_at.clone(),
            timezone: self.zone.clone(),
            ..PlanRequest::default()
        }
    }

    pub fn pace(&self) -> Pace {
        Pace {
            speed: self.speed.as_ref().and_then(|speed| speed.0),
            rate: self.rate,
            max_gap: self.max_gap.as_deref().map(|gap| **gap),
        }
    }

    /// Fails with `why` for the first option that differs from its default and meets `is_refused`.
    pub(crate) fn refuse(&self, is_refused: impl Fn(&str) -> bool, why: &str) -> Result<()> {
        let [own, usual] =
            [self, &Self::default()].map(|spec| serde_json::to_value(spec).unwrap_or_default());
        let mut options = own.as_object().into_iter().flatten();
        let refused = options.find(|(key, value)| usual[key] != **value && is_refused(key));
        match refused {
            Some((key, _)) => Err(Error::invalid(format!(
                "--{} {why}",
                key.replace("template", "body").replace('_', "-")
            ))),
            None => Ok(()),
        }
    }

    /// Does [`Self::check`] for the options of a case, which may be saved without a target.
    pub fn check_for_case(&self) -> Result<()> {
        self.refuse(
            |key| ["name", "paused"].contains(&key),
            "is for a run, and a case keeps none",
        )?;
        if self.to.is_some() {
            return self.check();
        }
        self.refuse(|key| ["header", "secret"].contains(&key), "needs --to, as no case holds it")?;
        Self { to: Some("http://127.0.0.1".parse()?), ..self.clone() }.check()
    }

    /// Refuses an option that would have no effect.
    pub fn check(&self) -> Result<()> {
        let destination = self.destination();
        let url = destination.url();
        Pacer::new(self.pace())?;
        self.body_form()?;
        self.refuse(
            |key| url.is_none() && ONLY_FOR_CALLS.contains(&key),
            "needs an HTTP or gRPC URL as --to",
        )?;
        self.refuse(|key| self.mock.is_empty() && ONLY_WITH_MOCKS.contains(&key), "needs --mock")?;
        self.refuse(|key| self.capture.is_empty() && key == "id_kind", "needs --capture")?;
        self.refuse(|key| self.chaos.is_none() && key == "seed", "needs --chaos")?;
        self.refuse(
            |key| !self.is_kept() && key == "paused",
            "needs a --name, by which the run can be resumed",
        )?;
        let takes_whole_events = matches!(destination, Destination::Store(_))
            || url.is_some_and(|url| url.is_event_store());
        self.refuse(
            |key| takes_whole_events && ["body", "template"].contains(&key),
            "does not apply to a store, which takes whole events",
        )
    }
}
