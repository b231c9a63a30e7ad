//! The `reprise` command. It reads arguments and prints; `reprise-db` does the work.

mod arguments;
mod commands;
mod failure;
mod interrupt;
mod junit;
mod log;
mod output;
mod sharing;
mod store;
mod terminal;
mod transport;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::{Arguments, Command};
use crate::failure::{Failure, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(failure) => {
            terminal::say(format!("error: {failure}"));
            ExitCode::from(failure.exit_status())
        }
    }
}

fn run(mut arguments: Arguments) -> Result {
    if let Command::Serve(serve) = &arguments.command {
        arguments = serve.with_config_file()?.unwrap_or(arguments);
    } else if !matches!(
        arguments.command,
        Command::Record(_) | Command::Ingest(_) | Command::Sync(_)
    ) {
        interrupt::install();
    }
    commands::run(arguments)
}
