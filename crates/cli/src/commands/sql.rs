use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::Args;
use reprise_db::{Database, QueryOptions, Script};

use super::shell;
use crate::arguments::{Common, Moment};
use crate::failure::{Failure, Result};
use crate::output::{self, Format};
use crate::terminal::Progress;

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
    #[command(flatten)]
    moment: Moment,
}

impl Sql {
    pub fn run(self, common: &Common) -> Result {
        let mut options = common.query_options(self.moment);
        let text = match (self.query, self.file) {
            (Some(query), _) => query,
            (_, Some(path)) if path != Path::new("-") => std::fs::read_to_string(&path)
                .map_err(|error| Failure::with_file("read", &path, &error))?,
            (_, None) if io::stdin().is_terminal() => {
                return shell::run(&common.open(Progress::default())?, options, common.format());
            }
            _ => io::read_to_string(io::stdin())
                .map_err(|error| Failure::with_file("read", Path::new("standard input"), &error))?,
        };
        let script = Script::parse(&text)?;
        let database = if script.writes() {
            common.open_or_create()?
        } else {
            common.open(Progress::default())?
        };
        match run_script(&database, script, &mut options, common.format())? {
            0 => Err(Failure::Usage("the SQL has no statement".to_owned())),
            _ => Ok(()),
        }
    }
}

/// Prints each statement's result, and returns how many statements there were.
pub fn run_script(
    database: &Database,
    mut script: Script,
    options: &mut QueryOptions,
    format: Format,
) -> Result<usize> {
    std::iter::from_fn(|| script.run_next(database, options))
        .try_fold(0, |done, rows| output::result(format, rows?).map(|()| done + 1))
}
