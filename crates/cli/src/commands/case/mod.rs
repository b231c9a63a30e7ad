//! `reprise minimize` and `reprise case` write and run cases. This module holds what they share:
//! the flags of a trial, and reading and writing a case's file.

mod run;
mod write;

use std::io::Read;
use std::num::NonZeroU32;
use std::path::Path;

use clap::{Args, Subcommand};
use reprise_engine::open_target;
use reprise_replay::case::{self, Bench, Target};

pub use self::write::Minimize;
use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::interrupt;

const MOST_BYTES: u64 = 512 << 20;

#[derive(Subcommand)]
pub enum Case {
    Save(Box<write::Save>),
    Run(Box<run::Run>),
}

impl Case {
    pub fn run(self, common: &Common) -> Result {
        match self {
            Self::Save(save) => save.run(common),
            Self::Run(run) => run.run(common),
        }
    }
}

/// The flags of every command that tries a case.
#[derive(Args)]
struct Trials {
    /// A shell command that puts the target back into its first state. It runs before each trial
    #[arg(long, value_name = "COMMAND", help_heading = "Trials")]
    reset: Option<String>,
    /// A shell command that runs after each trial, and fails if the bug is there
    #[arg(long, value_name = "COMMAND", help_heading = "Trials")]
    check: Option<String>,
    /// For a bug that shows only sometimes: a trial has it if one of N runs does
    #[arg(long, value_name = "N", help_heading = "Trials")]
    repeat: Option<NonZeroU32>,
}

impl Trials {
    fn bench(&self, target: Target) -> Bench<'static> {
        let reset = self.reset.clone();
        let check = self.check.clone();
        Bench { target, reset, check, open_store: open_target, is_stopped: &interrupt::was_pressed }
    }
}

pub fn is_case_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("case"))
}

/// Reads the case in a file, and returns its text too.
pub fn read(path: &Path) -> Result<(case::Case, String)> {
    let mut text = String::new();
    let read =
        std::fs::File::open(path).and_then(|it| it.take(MOST_BYTES + 1).read_to_string(&mut text));
    if read.map_err(|error| Failure::with_file("read", path, &error))? as u64 > MOST_BYTES {
        return Err(Failure::Failed(format!("{} has more than 512 MiB", path.display())));
    }
    Ok((case::Case::read(&text).map_err(|error| error.at(path.display()))?, text))
}

/// Makes a temporary file beside `path`, which can take its place once it is whole.
fn file_beside(path: &Path) -> Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let create = |path: &Path| std::fs::File::create_new(path);
    tempfile::Builder::new()
        .make_in(folder, create)
        .map_err(|error| Failure::with_file("write", path, &error))
}

fn write_whole(path: &Path, text: &str) -> Result {
    let file = file_beside(path)?;
    let written = std::fs::write(file.path(), text).and_then(|()| Ok(file.persist(path)?));
    written.map(drop).map_err(|error| Failure::with_file("write", path, &error))
}
