//! `reprise ingest` and `reprise sync` run a source or a sink in the foreground, until it ends or
//! the user presses Ctrl-C.

use std::io::{self, Write};

use clap::{Args, ValueEnum};
use reprise_engine::{
    Address, Connect, Input, Mapping, Moved, Role, Settings, SinkSettings, SourceSettings, Value,
};

use super::import::MappingFlags;
use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::interrupt;
use crate::output::{self, amount, count};
use crate::store::Store;
use crate::terminal::Progress;

/// Store the changes of PostgreSQL or MySQL, or the messages of Kafka or Pulsar, as events. It goes on until Ctrl-C
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise ingest 'postgres://ada@localhost/shop?password_env=PGPASSWORD' --table 'orders,customers'
  reprise ingest mysql://ada@localhost/shop          all its tables, and those that come later
  reprise ingest kafka://localhost:9092/orders --entity-type orders --entity-id order_id --time at
  reprise ingest orders --no-follow                  go on from its offsets, and stop at the end
  reprise ingest kafka://localhost:9092/carts --entity-type carts --entity-id _key --time _time
  reprise ingest kafka://localhost:9092/shop.public.orders        captured changes need no mapping
  reprise ingest 'kafka://ada@broker:9093/orders?tls=true&sasl=scram-sha-512&password_env=KAFKA_PASSWORD'
  reprise ingest pulsar://localhost:6650/public/default/events

Messages that give no event are kept in system.dead_letters. It exits 3 if it added any.")]
pub struct Ingest {
    /// A database, a topic, or the name of a source that has run before
    #[arg(value_name = "URL|NAME")]
    from: String,
    /// The name under which the store keeps the offsets [default: the database's or the topic's]
    #[arg(long)]
    name: Option<String>,
    /// What the messages are about, such as orders. It names the tables
    #[arg(long, value_name = "NAME")]
    entity_type: Option<String>,
    /// Where a new source begins: earliest, latest, an offset or a time [default: earliest]
    #[arg(long, value_name = "PLACE")]
    start: Option<String>,
    /// Forget the offsets, and begin at --start or with a new snapshot. Messages that are stored already are duplicates
    #[arg(long)]
    reset_offsets: bool,
    /// What to do with a message whose id is stored with other content
    #[arg(long, default_value = "reject", ignore_case = true)]
    on_conflict: Conflicts,
    /// How the keys are written, for a mapping that names _key [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = ["text", "int32", "int64"])]
    key_format: Option<String>,
    /// Stop at the end of the log or the topic, rather than wait
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    mapping: MappingFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Conflicts {
    /// Keep it as a dead letter
    Reject,
    /// Store it as a correction of the stored event
    Correct,
}

impl Ingest {
    pub fn run(self, common: &Common) -> Result {
        let (url, usual_name) = match self.from.contains("://") {
            true => {
                let address: Address = self.from.parse().map_err(Failure::usage)?;
                let is_topic = address.system.is_broker();
                let name =
                    if is_topic { address.topic() } else { address.database().map(|it| it.0) };
                (Some(self.from), name.map_err(Failure::usage)?.to_owned())
            }
            false if self.name.is_some() => {
                return Err(Failure::usage("--name needs a URL"));
            }
            false => (None, self.from),
        };
        let mut mapping = self.mapping.to_mapping();
        mapping.timezone = common.timezone.as_ref().map(ToString::to_string);
        mapping.key_format = self.key_format;
        let corrects = self.on_conflict == Conflicts::Correct;
        let settings =
            SourceSettings { entity_type: self.entity_type, mapping, corrects, start: self.start };
        let store = if url.is_some() { common.open_or_create()? } else { common.open()? };
        let connect = Connect {
            name: self.name.unwrap_or(usual_name),
            role: Role::Source,
            url,
            settings: Some(Settings::Source(Box::new(settings))),
            resets: self.reset_offsets,
            follows: !self.no_follow,
        };
        let Moved { messages, appended, duplicates, dead_letters, version, held_bytes, .. } =
            run(&store, connect, "messages")?;
        let mut sentence = format!(
            "Read {}: {}, {}, {}. The store is at version {version}.",
            amount(messages, "message"),
            amount(appended, "new event"),
            amount(duplicates, "duplicate"),
            amount(dead_letters, "dead letter")
        );
        if let Some(bytes) = held_bytes {
            sentence += &format!(
                " The database holds back {} of log, and more until this runs again or DROP SOURCE frees it.",
                bytesize::ByteSize(bytes)
            );
        }
        let counts = [
            ("messages", messages),
            ("appended", appended),
            ("duplicates", duplicates),
            ("dead_letters", dead_letters),
        ];
        let counts = counts.into_iter().map(|(name, number)| (name, count(number)));
        output::report(
            common.format(),
            &sentence,
            counts.chain([("version", Value::Integer(version.0))]).collect(),
        )?;
        match dead_letters {
            0 => Ok(()),
            _ => Err(Failure::ProblemsFound(
                "some messages gave no event. See system.dead_letters".to_owned(),
            )),
        }
    }
}

/// Keep a table in PostgreSQL, MySQL or RocksDB equal to a view or an entity table, or send a view's changes to Kafka or a URL
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise sync orders --to 'postgres://ada@localhost/shop?password_env=PGPASSWORD'
  reprise sync gmv --to mysql://ada@localhost/shop/daily_gmv --key window_start --no-follow
  reprise sync gmv --to kafka://localhost:9092/gmv-changes
  reprise sync failed_checks --to 'https://alerts.example.com/reprise?password_env=TOKEN'
  reprise sync gmv                                   go on with the sink of that name")]
pub struct Sync {
    /// A view or an entity type. Without --to, the name of a sink that has run before
    #[arg(value_name = "NAME")]
    of: String,
    /// postgres://USER@HOST/DATABASE[/TABLE], the same with mysql://, rocksdb:///PATH, kafka://HOST/TOPIC, or an https:// URL to post to
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// The columns that identify a row [default: entity_id, or all of a view's]
    #[arg(long, value_name = "COL[,COL…]", requires = "to")]
    key: Option<String>,
    /// The sink's name [default: that of the view or entity type]
    #[arg(long, requires = "to")]
    name: Option<String>,
    /// Stop once the newest version is there, rather than wait
    #[arg(long)]
    no_follow: bool,
}

impl Sync {
    pub fn run(self, common: &Common) -> Result {
        if common.timezone.is_some() {
            return Err(Failure::usage("a sink takes no --timezone"));
        }
        let key = self.key.as_deref().map(Mapping::items).unwrap_or_default();
        let connect = Connect {
            name: self.name.unwrap_or_else(|| self.of.clone()),
            role: Role::Sink,
            settings: self
                .to
                .is_some()
                .then_some(Settings::Sink(SinkSettings { of: self.of, key })),
            url: self.to,
            resets: false,
            follows: !self.no_follow,
        };
        let Moved { messages, rows_written, rows_deleted, version, .. } =
            run(&common.open()?, connect, "rows")?;
        let written = messages + rows_written;
        let sentence = format!(
            "Wrote {} and deleted {rows_deleted}, through version {version}.",
            amount(written, "row")
        );
        let counts = vec![
            ("written", count(written)),
            ("deleted", count(rows_deleted)),
            ("version", Value::Integer(version.0)),
        ];
        output::report(common.format(), &sentence, counts)
    }
}

/// Runs a connector. The first Ctrl-C lets it finish its step. A second ends the process, which is
/// safe at any moment.
fn run(store: &Store, connect: Connect, unit: &str) -> Result<Moved> {
    let (stop, mut say_stop) = io::pipe()?;
    let mut has_said = false;
    let handler = move || {
        if std::mem::replace(&mut has_said, true) || say_stop.write_all(&[0]).is_err() {
            std::process::exit(interrupt::EXIT_STATUS);
        }
    };
    ctrlc::set_handler(handler).map_err(|error| Failure::Failed(error.to_string()))?;
    store.call_with(connect, Input::new(stop), Progress::counter(unit)).finish()
}
