//! `reprise sql` takes statements from an argument, a file, standard input or the shell. It creates
//! a missing store only if they write.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::Args;
use reprise_engine::{FileFormat, QueryOptions, Reply, Script, Value, command, parameter};
use serde_json::value::RawValue;

use super::{script, shell};
use crate::common::{Common, Moment, WorkerAccess};
use crate::failure::{Failure, Result, read_text};
use crate::output::AnyFormat;
use crate::sharing::SharedFlags;
use crate::store::{Store, unexpected};

/// Run SQL on events and entities, at any moment. With no query it reads standard input, or opens a shell
#[derive(Args)]
#[command(after_help = "\
Tables:
  orders            one row for each entity of the type orders
  history.orders    one row for each of its events
  events            the events of every type
  system.versions   one row for each commit; SHOW TABLES lists the rest

Examples:
  reprise sql 'SELECT status, count(*) FROM orders GROUP BY status'
  reprise sql \"SELECT * FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 10:00'\"
  reprise sql \"SELECT * FROM changes('orders', 10, 12)\" --format csv
  reprise sql \"CREATE MATERIALIZED VIEW paid AS SELECT status, count(*) FROM orders GROUP BY 1\"
  reprise sql -f report.sql --known-at '2024-03-16 06:00'")]
pub struct Sql {
    /// Statements, with ; between them
    #[arg(value_name = "QUERY")]
    query: Option<String>,
    /// Read the statements from a file, or - for standard input
    #[arg(short, long, conflicts_with = "query")]
    file: Option<PathBuf>,
    /// A file with the values of $1, $2… as a JSON array
    #[arg(long, value_name = "FILE")]
    parameters: Option<PathBuf>,
    /// Share queries among these `reprise worker` processes, which read the same store
    #[arg(long, value_name = "HOST:PORT,…", value_delimiter = ',')]
    workers: Vec<String>,
    #[command(flatten)]
    moment: Moment,
    #[command(flatten)]
    shared: SharedFlags,
}

impl Sql {
    pub fn run(self, common: &Common) -> Result {
        let cache = self.shared.log.as_ref().map(|_| tempfile::tempdir()).transpose();
        let cache = cache.map_err(|error| {
            Failure::with_file("make a folder in", &std::env::temp_dir(), &error)
        })?;
        let store = cache.as_ref().map(|cache| cache.path().to_owned()).or(common.store.clone());
        let common = &Common { store, ..common.clone() };
        let mut options = common.query_options(self.moment);
        if let Some(path) = &self.parameters {
            options.parameters = parameters_in(path)?;
        }
        let is_arrow = common.format == Some(AnyFormat::ArrowStream);
        if is_arrow && io::stdout().is_terminal() {
            return Err(Failure::usage("that format is not for a terminal"));
        }
        let text = match (self.query, self.file) {
            (Some(query), _) => query,
            (_, Some(path)) if path != Path::new("-") => read_text(&path)?,
            (_, None) if !is_arrow && io::stdin().is_terminal() => {
                return shell::run(
                    &open(common, &self.workers, &self.shared, false)?,
                    options,
                    common.format(),
                );
            }
            _ => io::read_to_string(io::stdin())
                .map_err(|error| Failure::with_file("read", Path::new("standard input"), &error))?,
        };
        let store = open(common, &self.workers, &self.shared, Script::parse(&text)?.writes())?;
        if is_arrow {
            return write_arrow(&store, text, options);
        }
        match script::run(&store, text, &mut options, common.format())? {
            0 => Err(Failure::usage("the SQL has no statement")),
            _ => Ok(()),
        }
    }
}

fn parameters_in(path: &Path) -> Result<Vec<Value>> {
    let text = read_text(path)?;
    let wrong = |cause: String| Failure::Usage(format!("{}: {cause}", path.display()));
    let values: Vec<&RawValue> =
        serde_json::from_str(&text).map_err(|error| wrong(error.to_string()))?;
    values.iter().map(|it| parameter(it.get()).map_err(|error| wrong(error.to_string()))).collect()
}

/// Writes the last statement's result.
fn write_arrow(store: &Store, text: String, options: QueryOptions) -> Result {
    // The usual handle would search the bytes for ends of lines.
    let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let call = store.call(command::Sql { text, options, format: Some(FileFormat::Arrow) });
    let written = call.finish_with(|reply, _| {
        let Reply::Bytes(bytes) = reply else { return Err(unexpected()) };
        Ok(out.write_all(&bytes)?)
    });
    written.map(drop)
}

fn open(common: &Common, workers: &[String], shared: &SharedFlags, writes: bool) -> Result<Store> {
    if shared.log.is_some() && writes {
        return Err(Failure::usage(
            "with --log the store is only read. To write, give a server's URL as --store",
        ));
    } else if shared.log.is_some() && workers.is_empty() {
        return common.open_to_read(shared).map(Store::Folder);
    } else if workers.is_empty() {
        return if writes { common.open_or_create() } else { common.open() };
    }
    let WorkerAccess { engine, token, authority } = common.open_for_workers(shared)?;
    let shared = engine.with_workers(workers, &token, authority);
    shared.map(Store::Folder).map_err(|error| Failure::Usage(error.at("--workers").to_string()))
}
