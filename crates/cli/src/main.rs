//! The `reprise` command. It reads arguments and prints; `reprise-db` does the work.

mod arguments;
mod commands;
mod failure;
mod output;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::Arguments;
use crate::failure::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERRUPTED: i32 = 130;

fn main() -> ExitCode {
    // Ending at any moment leaves the store whole, so Ctrl-C has nothing to wait for.
    let _ = ctrlc::set_handler(|| std::process::exit(INTERRUPTED));
    match commands::run(Arguments::parse()) {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(failure) => {
            terminal::say(format!("error: {failure}"));
            ExitCode::from(failure.exit_status())
        }
    }
}
