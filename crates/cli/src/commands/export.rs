//! `reprise export` writes events or a query's result to a file or to standard output. The engine
//! encodes the bytes, and this module chooses the format and saves them.

use std::fs::{File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use reprise_engine::{Exported, FileFormat, Reply, Selection, Subject};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::output::{AnyFormat, amount};
use crate::store::{Store, unexpected};
use crate::terminal;

/// Write events or a query's result as JSON Lines, JSON, CSV, Parquet, Arrow, xlsx or Protobuf
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise export events.jsonl                            `reprise import` reads it back
  reprise export orders.xlsx --entity-type orders --from 2024-03-01
  reprise export revenue.parquet --query 'SELECT day, total FROM revenue'
  reprise export --format protobuf | zstd > events.pb.zst

In CSV, text that starts like a formula gets ' in front. `reprise sql --format csv` prints it as it is.")]
pub struct Export {
    /// Its ending gives the format, unless --format does [default: standard output, as JSON Lines]
    file: Option<PathBuf>,
    /// Write this query's result instead of events
    #[arg(long, value_name = "SQL", conflicts_with_all = ["entity_type", "condition", "from", "until"])]
    query: Option<String>,
    /// Only this entity type. Tables then have its fields as columns
    #[arg(long, value_name = "NAME")]
    entity_type: Option<String>,
    /// An SQL condition on the columns of `events`, and on the fields of --entity-type
    #[arg(long = "where", value_name = "SQL")]
    condition: Option<String>,
    /// From this business time on
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Before this business time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only what was recorded by this time, version or tag
    #[arg(long, value_name = "TIME|VERSION")]
    known_at: Option<String>,
    /// Start CSV with a byte order mark, which Excel needs to read UTF-8
    #[arg(long)]
    bom: bool,
    /// Replace the file if it exists
    #[arg(long, requires = "file")]
    force: bool,
}

impl Export {
    pub fn run(self, common: &Common) -> Result {
        let path = self.file.as_deref().filter(|path| *path != Path::new("-"));
        let export = reprise_engine::Export {
            format: self.format(common.format, path)?,
            subject: self.subject(),
            known_at: self.known_at.clone(),
            timezone: common.timezone.clone(),
        };
        let store = common.open()?;
        let noun = if self.query.is_some() { "row" } else { "event" };
        let Some(path) = path else {
            return receive(&store, export, &mut io::stdout().lock()).map(drop);
        };
        let rows = self.save(path, |file| receive(&store, export, file))?;
        terminal::say(format!("Wrote {} to {}.", amount(rows, noun), path.display()));
        Ok(())
    }

    fn subject(&self) -> Subject {
        let mut selection = Selection::default();
        selection.entity_type.clone_from(&self.entity_type);
        selection.condition.clone_from(&self.condition);
        selection.from = self.from.clone();
        selection.until = self.until.clone();
        self.query.clone().map_or(Subject::Events(Box::new(selection)), Subject::Query)
    }

    fn format(&self, given: Option<AnyFormat>, path: Option<&Path>) -> Result<FileFormat> {
        let by_ending = |path: &Path| AnyFormat::from_str(path.extension()?.to_str()?, true).ok();
        let format = match given.or(path.map_or(Some(AnyFormat::Jsonl), by_ending)) {
            Some(AnyFormat::Csv) => return Ok(FileFormat::Csv { has_bom: self.bom }),
            Some(AnyFormat::Json) => FileFormat::Json,
            Some(AnyFormat::Jsonl) => FileFormat::Jsonl,
            Some(AnyFormat::Parquet) => FileFormat::Parquet,
            Some(AnyFormat::ArrowStream) => FileFormat::Arrow,
            Some(AnyFormat::Xlsx) => FileFormat::Xlsx,
            Some(AnyFormat::Protobuf) => FileFormat::Protobuf,
            Some(AnyFormat::Table) | None => {
                return Err(Failure::usage(
                    "end the file's name in .jsonl, .json, .csv, .parquet, .arrows, .xlsx or .pb, or give one of these with --format",
                ));
            }
        };
        let is_text = matches!(format, FileFormat::Json | FileFormat::Jsonl);
        if self.bom {
            Err(Failure::usage("--bom is for CSV"))
        } else if !is_text && path.is_none() && io::stdout().is_terminal() {
            Err(Failure::usage("that format is not for a terminal. Name a file"))
        } else {
            Ok(format)
        }
    }

    /// Writes the file so that it appears whole or not at all.
    fn save(&self, path: &Path, write: impl FnOnce(&mut File) -> Result<u64>) -> Result<u64> {
        let failure = |error: io::Error| Failure::with_file("write", path, &error);
        match path.metadata() {
            // A pipe or a device is not to be replaced.
            Ok(found) if !found.is_file() => {
                return write(&mut File::create(path).map_err(failure)?);
            }
            Ok(_) if !self.force => {
                return Err(Failure::Failed(format!(
                    "{} exists. Replace it with --force",
                    path.display()
                )));
            }
            _ => {}
        }
        let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(failure)?;
        let mode = target.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let mut draft = tempfile::Builder::new()
            .prefix(".reprise-export-")
            .permissions(mode)
            .tempfile_in(target.parent().unwrap_or(&target))
            .map_err(|error| failure(error.kind().into()))?;
        let rows = write(draft.as_file_mut())?;
        draft.as_file().sync_all().map_err(failure)?;
        draft.persist(&target).map_err(|error| failure(error.error))?;
        Ok(rows)
    }
}

fn receive(store: &Store, export: reprise_engine::Export, out: &mut impl Write) -> Result<u64> {
    let bar = terminal::bytes_bar("exporting", None);
    let exported = store.call(export).finish_with(|reply, _| {
        let Reply::Bytes(bytes) = reply else { return Err(unexpected()) };
        bar.inc(bytes.len() as u64);
        Ok(out.write_all(&bytes)?)
    });
    bar.finish_and_clear();
    let Exported { rows, notices } = exported?;
    terminal::say_each("note", &notices);
    out.flush()?;
    Ok(rows)
}
