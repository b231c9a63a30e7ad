//! `reprise serve --config FILE` takes its options from a TOML file. Each option becomes a flag, and
//! the command line is parsed again with those flags, so a file is checked exactly as flags are.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, Parser};

use crate::commands::{Arguments, Command};
use crate::failure::{Failure, Result, read_text};
use crate::tokens::ADDITIVE_OPTIONS;

/// Reads the command line, and for `serve` also the options of its file for which no flag is given.
pub fn read_arguments() -> Result<Arguments> {
    let of_flags = Arguments::try_parse();
    // The file may hold an option that a flag needs.
    let is_incomplete = |error: &clap::Error| error.kind() == ErrorKind::MissingRequiredArgument;
    let may_have_file =
        of_flags.as_ref().map_or_else(is_incomplete, |it| matches!(it.command, Command::Serve(_)));
    let matches = may_have_file.then(|| Arguments::command().ignore_errors(true).get_matches());
    let given = matches.as_ref().and_then(|matches| matches.subcommand_matches("serve"));
    let Some((given, path)) = given.and_then(|it| Some((it, it.get_one::<PathBuf>("config")?)))
    else {
        return Ok(of_flags.unwrap_or_else(|error| error.exit()));
    };
    Arguments::try_parse_from(std::env::args_os().chain(flags_in(path, given)?)).map_err(|error| {
        let message = error.to_string();
        let cause = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Failure::Usage(format!("{}: {cause}", path.display()))
    })
}

fn flags_in(path: &Path, given: &ArgMatches) -> Result<Vec<OsString>> {
    let text = read_text(path)?;
    let options: toml::Table =
        text.parse().map_err(|error| Failure::Usage(format!("{}: {error}", path.display())))?;
    let mut flags = Vec::new();
    let is_given = |id: &str| {
        !ADDITIVE_OPTIONS.contains(&id)
            && given.ids().any(|known| known == id)
            && given.value_source(id) != Some(ValueSource::DefaultValue)
    };
    for (name, value) in options {
        let name = name.to_lowercase();
        if is_given(&name.replace('-', "_")) {
            continue;
        }
        if let (Some(is_on), "insecure") = (value.as_bool(), name.as_str()) {
            if is_on {
                flags.push("--insecure".into());
            }
            continue;
        }
        for value in value.as_array().cloned().unwrap_or_else(|| vec![value]) {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            flags.push(format!("--{}={value}", name.replace('_', "-")).into());
        }
    }
    Ok(flags)
}
