//! `reprise completions` and `reprise man` generate shell completions and man pages from the
//! definition of the command line, so neither can go stale.

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::commands::Arguments;
use crate::failure::{Failure, Result};
use crate::output;

/// Print the script with which a shell completes commands and flags
#[derive(Args)]
#[command(after_help = "\
Examples:
  source <(reprise completions bash)
  reprise completions zsh > ~/.zfunc/_reprise
  reprise completions fish > ~/.config/fish/completions/reprise.fish")]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Print the man page, or write one for each command into a folder
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise man | man -l -
  reprise man ~/.local/share/man/man1")]
pub struct Man {
    folder: Option<PathBuf>,
}

impl Completions {
    pub fn run(self) -> Result {
        // The library panics if it cannot write, as into a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "reprise", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}

impl Man {
    pub fn run(self) -> Result {
        let Some(folder) = self.folder else {
            let mut out = output::stdout();
            clap_mangen::Man::new(Arguments::command()).render(&mut out)?;
            return Ok(out.flush()?);
        };
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), &folder))
            .map_err(|error| Failure::with_file("write in", &folder, &error))
    }
}
