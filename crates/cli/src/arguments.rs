//! The commands, and the options that they all take.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand};
use reprise_db::{Database, ErrorKind, QueryOptions, Zone};

use crate::commands::{care, entity, import, replay, sql};
use crate::failure::{Failure, Result};
use crate::output::Format;
use crate::terminal::Progress;

const DEFAULT_STORE: &str = "./reprise-data";
const LEAST_MEMORY: u64 = 1_000_000;

/// Records business events in an immutable log, shows any entity at any moment, and replays them.
#[derive(Parser)]
#[command(
    name = "reprise",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  reprise demo
  reprise import orders.csv --entity-type orders --entity-id order_id --time updated_at
  reprise sql \"SELECT * FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 10:00'\"
  reprise replay --entity orders/ORD-1 --speed 10x

Exit status: 0 done, 1 failed, 2 wrong usage, 3 problems found."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show what Reprise does on a small shop, and leave its store in ./reprise-demo to explore
    Demo,
    Import(Box<import::Import>),
    Sql(sql::Sql),
    /// Show one entity, now or at any moment
    #[command(after_help = "\
Examples:
  reprise state orders ORD-1
  reprise state orders ORD-1 --at '2024-03-15 10:00'         what had happened by then
  reprise state orders ORD-1 --known-at '2024-03-15 10:00'   what was recorded by then")]
    State(entity::Entity),
    /// List one entity's events, in entity order
    #[command(after_help = "Example:\n  reprise history orders ORD-1 --format jsonl")]
    History(entity::Entity),
    Replay(Box<replay::Replay>),
    Void(entity::Void),
    Check(care::Check),
    Maintain(care::Maintain),
    Backup(care::Backup),
    Restore(care::Restore),
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The store's folder [default: ./reprise-data]
    #[arg(long, global = true, env = "REPRISE_STORE", value_name = "PATH")]
    pub store: Option<PathBuf>,
    /// How to print results [default: table]
    #[arg(long, global = true, ignore_case = true)]
    pub format: Option<Format>,
    /// The zone of printed times, and of times that name none [default: the store's, else UTC]
    #[arg(long, global = true, value_name = "ZONE", allow_hyphen_values = true)]
    pub timezone: Option<Zone>,
    /// Memory for the state of views, such as 2GB. The rest lies on disk [default: 512MiB]
    #[arg(long, global = true,  value_name = "SIZE", value_parser = memory)]
    pub memory: Option<u64>,
}

fn memory(text: &str) -> std::result::Result<u64, String> {
    let bytes =
        text.parse::<ByteSize>().ok().map(|size| size.0).filter(|bytes| *bytes >= LEAST_MEMORY);
    bytes.ok_or_else(|| "expected a size of 1MB or more, such as 512MB or 2GB".to_owned())
}

/// A moment on either clock.
#[derive(Args)]
pub struct Moment {
    /// Only what had happened by this business time
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Only what was recorded by this time, version or tag
    #[arg(long, value_name = "TIME|VERSION")]
    known_at: Option<String>,
}

impl Common {
    pub fn format(&self) -> Format {
        self.format.unwrap_or_default()
    }

    pub fn store_path(&self) -> Result<&Path> {
        folder(self.store.as_deref().unwrap_or(Path::new(DEFAULT_STORE)))
    }

    pub fn open(&self, progress: Progress) -> Result<Database> {
        match Database::open_existing(self.store_path()?) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Failure::Failed(format!(
                "{error}. Name one with --store, or make one with `reprise import` or `reprise demo`"
            ))),
            opened => Ok(self.set_up(opened?, progress)),
        }
    }

    pub fn open_or_create(&self) -> Result<Database> {
        Ok(self.set_up(Database::open(self.store_path()?)?, Progress::default()))
    }

    fn set_up(&self, database: Database, progress: Progress) -> Database {
        self.memory
            .into_iter()
            .fold(database.with_observer(Arc::new(progress)), Database::with_memory)
    }

    pub fn query_options(&self, moment: Moment) -> QueryOptions {
        let mut options = QueryOptions::default();
        (options.at, options.known_at, options.timezone) =
            (moment.at, moment.known_at, self.timezone.clone());
        options
    }
}

/// Keeps a URL from being taken for a folder of that name.
pub fn folder(path: &Path) -> Result<&Path> {
    if path.to_string_lossy().contains("://") {
        Err(Failure::Usage(format!("{} is a URL, and a folder is needed", path.display())))
    } else {
        Ok(path)
    }
}
