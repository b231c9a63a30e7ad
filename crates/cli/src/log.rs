//! A server or a worker logs to standard error, as text for a person or as JSON for a collector.
//! `REPRISE_LOG` sets the level.

use std::io::{IsTerminal, stderr};

use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

#[derive(Args, Clone, Copy)]
#[group(skip)]
pub struct Log {
    /// How to write the log, on standard error [default: text on a terminal, else json]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Log {
    pub fn start(self) {
        let level = std::env::var("REPRISE_LOG").unwrap_or_else(|_| "info".to_owned());
        let log = tracing_subscriber::fmt()
            .with_writer(stderr)
            .with_ansi(false)
            .with_target(false)
            .with_env_filter(EnvFilter::new(format!(
                "reprise_server={level},reprise_query={level}"
            )));
        match self.log_format {
            Some(Format::Text) => log.init(),
            None if stderr().is_terminal() => log.init(),
            _ => log.json().flatten_event(true).init(),
        }
    }
}
