//! The `reprise` command reads arguments and prints results. The engine does the work, in this
//! process for a folder and in a server for a URL.

mod commands;
mod common;
mod config_file;
mod failure;
mod interrupt;
mod junit;
mod log;
mod output;
mod sharing;
mod size;
mod store;
mod terminal;
mod tokens;
mod transport;

use std::process::ExitCode;

use crate::commands::{Arguments, Command};
use crate::failure::{Failure, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match config_file::read_arguments().and_then(run) {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(failure) => {
            terminal::say(format!("error: {failure}"));
            ExitCode::from(failure.exit_status())
        }
    }
}

fn run(arguments: Arguments) -> Result {
    if !matches!(
        arguments.command,
        Command::Serve(_) | Command::Record(_) | Command::Ingest(_) | Command::Sync(_)
    ) {
        interrupt::install();
    }
    commands::run(arguments)
}
