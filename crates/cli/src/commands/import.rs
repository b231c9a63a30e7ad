use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use reprise_db::service::{Reply, Request};
use reprise_db::{Database, ErrorKind, ImportOptions, Imported, OnConflict, Value};

use crate::arguments::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, amount, count};
use crate::store::{Input, Store, unexpected};
use crate::terminal::{self, Progress};

/// Import CSV or JSON Lines, plain or gzip. Each file is one commit, and importing it again adds nothing
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise import orders.csv --entity-type orders --entity-id order_id --time updated_at --id event_id
  reprise import next-day.csv.gz --entity-type orders                     the last mapping again
  reprise import export.csv --entity-type orders --on-conflict correct    changed rows are corrections
  reprise replay --store old | reprise import - --store new               events need no mapping")]
pub struct Import {
    /// Files to import, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What the rows are about, such as orders. It names the tables
    #[arg(long, value_name = "NAME")]
    entity_type: Option<String>,
    /// The columns that identify the entity
    #[arg(long, value_name = "COL[,COL…]", value_delimiter = ',')]
    entity_id: Vec<String>,
    /// The column that says when the event happened
    #[arg(long, value_name = "COL")]
    time: Option<String>,
    /// The columns that identify the event [default: an id derived from the row]
    #[arg(long, value_name = "COL[,COL…]", value_delimiter = ',')]
    id: Vec<String>,
    /// The column that says what happened
    #[arg(long = "type", value_name = "COL")]
    event_type: Option<String>,
    /// The column that names the producer
    #[arg(long, value_name = "COL")]
    source: Option<String>,
    /// The column with the trace id
    #[arg(long, value_name = "COL")]
    trace: Option<String>,
    /// The column that says when an older system recorded the event
    #[arg(long, value_name = "COL")]
    record_time: Option<String>,
    /// Store rows by record time, or else by business time. Holds the file in memory
    #[arg(long)]
    sort: bool,
    /// The separator of a CSV file, or "tab" [default: whichever of , ; tab | the header has]
    #[arg(long, value_name = "C", value_parser = delimiter)]
    delimiter: Option<char>,
    /// The file's encoding, such as gbk or windows-1252 [default: UTF-8]
    #[arg(long, value_name = "E")]
    encoding: Option<String>,
    /// How times are spelled, such as '%d.%m.%Y %H:%M' [default: year first, or a count since 1970]
    #[arg(long, value_name = "F")]
    time_format: Option<String>,
    /// Text that means "no value" in a CSV cell, such as NA. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// The business time of every row, for a file that has no time column
    #[arg(long, value_name = "TIME", conflicts_with = "time")]
    time_value: Option<String>,
    /// What to do with a row whose id is stored with other content
    #[arg(long, default_value = "fail", ignore_case = true)]
    on_conflict: Conflicts,
    /// Write bad rows to this file, as JSON Lines, and import the others
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Check the files against the store, and store nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Conflicts {
    /// Store nothing of the file
    Fail,
    /// Leave the row out
    Reject,
    /// Store the row as a correction of the stored event
    Correct,
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    if matches!(text, "tab" | "\\t") {
        Ok('\t')
    } else {
        text.parse().map_err(|_| "give one character, or tab")
    }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

impl Import {
    pub fn run(self, common: &Common) -> Result {
        self.check_files()?;
        // A dry run leaves no store behind.
        let mut scratch = None;
        let is_missing = |path| {
            Database::open_existing(path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let store = if self.dry_run && !common.is_server() && is_missing(common.store_path()?) {
            let folder = tempfile::tempdir()
                .map_err(|error| Failure::with_file("write in", &std::env::temp_dir(), &error))?;
            Store::Folder(Database::open(scratch.insert(folder).path())?)
        } else {
            common.open_or_create()?
        };
        let create = |path: &PathBuf| {
            File::create(path)
                .map(BufWriter::new)
                .map_err(|error| Failure::with_file("write", path, &error))
        };
        let mut rejects = self.rejects.as_ref().map(create).transpose()?;
        let (options, mut total) = (self.options(common), Imported::default());
        for (done, path) in self.files.iter().enumerate() {
            let imported =
                import_file(&store, path, &options, rejects.as_mut()).inspect_err(|_| {
                    if done > 0 && !self.dry_run {
                        terminal::say(format!(
                            "note: the {} before this one went in whole, up to version {}",
                            amount(done as u64, "file"),
                            total.version
                        ));
                    }
                })?;
            terminal::say_each("warning", &imported.warnings);
            total.appended += imported.appended;
            total.duplicates += imported.duplicates;
            total.rejected += imported.rejected;
            total.version = imported.version;
        }
        self.report(common, &total)
    }

    /// Finds a mistyped name before any file is imported.
    fn check_files(&self) -> Result {
        let rejects = self.rejects.as_ref().and_then(|path| path.metadata().ok());
        for path in self.files.iter().filter(|path| !is_stdin(path)) {
            let file = path.metadata().map_err(|error| Failure::with_file("read", path, &error))?;
            if file.is_dir() {
                return Err(Failure::Failed(format!(
                    "{} is a folder. Name the files in it",
                    path.display()
                )));
            } else if rejects
                .as_ref()
                .is_some_and(|rejects| (rejects.dev(), rejects.ino()) == (file.dev(), file.ino()))
            {
                return Err(Failure::Usage(format!(
                    "--rejects would overwrite {}, which is to be imported",
                    path.display()
                )));
            }
        }
        Ok(())
    }

    fn options(&self, common: &Common) -> ImportOptions {
        let mut options = ImportOptions::default();
        options.entity_type.clone_from(&self.entity_type);
        options.dry_run = self.dry_run;
        options.on_conflict = match self.on_conflict {
            Conflicts::Fail => OnConflict::Fail,
            Conflicts::Reject => OnConflict::Reject,
            Conflicts::Correct => OnConflict::Correct,
        };
        let mapping = &mut options.mapping;
        mapping.entity_id.clone_from(&self.entity_id);
        mapping.time.clone_from(&self.time);
        mapping.id.clone_from(&self.id);
        mapping.event_type.clone_from(&self.event_type);
        mapping.source.clone_from(&self.source);
        mapping.trace.clone_from(&self.trace);
        mapping.record_time.clone_from(&self.record_time);
        mapping.encoding.clone_from(&self.encoding);
        mapping.time_format.clone_from(&self.time_format);
        mapping.null.clone_from(&self.null);
        mapping.time_value.clone_from(&self.time_value);
        mapping.sort = self.sort;
        mapping.delimiter = self.delimiter;
        mapping.timezone = common.timezone.as_ref().map(ToString::to_string);
        options
    }

    fn report(&self, common: &Common, total: &Imported) -> Result {
        if self.entity_type.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("events")) {
            terminal::say(
                "hint: the table `events` lists the events of every type. The entities of this type are in `entities.events`",
            );
        }
        let counts = format!(
            "{}, {}, {} rejected",
            amount(total.appended, "new event"),
            amount(total.duplicates, "duplicate"),
            total.rejected
        );
        let mut sentence = if self.dry_run {
            format!("Dry run: {counts}. Nothing was stored.")
        } else {
            format!("Imported {counts}. The store is at version {}.", total.version)
        };
        if let Some(path) = self.rejects.as_ref().filter(|_| total.rejected > 0) {
            sentence += &format!(" The rejected rows are in {}.", path.display());
        }
        let counts = [
            ("appended", total.appended),
            ("duplicates", total.duplicates),
            ("rejected", total.rejected),
        ]
        .map(|(name, value)| (name, count(value)));
        output::report(
            common.format(),
            &sentence,
            counts.into_iter().chain([("version", Value::Integer(total.version.0))]).collect(),
        )
    }
}

fn import_file(
    store: &Store,
    path: &Path,
    options: &ImportOptions,
    mut rejects: Option<&mut BufWriter<File>>,
) -> Result<Imported> {
    let (name, input, size): (_, Input, _) = if is_stdin(path) {
        ("standard input".to_owned(), Box::new(io::stdin()), None)
    } else {
        let file = File::open(path).map_err(|error| Failure::with_file("read", path, &error))?;
        let size = file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        (path.display().to_string(), Box::new(file), size)
    };
    let bar = terminal::bytes_bar(&name, size);
    let request = Request::Import {
        name,
        options: Box::new(options.clone()),
        time_value: options.mapping.time_value.clone(),
        keeps_rejects: rejects.is_some(),
    };
    let imported = store
        .call_with(request, Box::new(bar.wrap_read(input)), Progress::default())
        .finish_with(|reply, _| match (reply, &mut rejects) {
            (Reply::Bytes(rows), Some(rejects)) => {
                rejects.write_all(&rows).and_then(|()| rejects.flush()).map_err(|error| {
                    Failure::Failed(format!("cannot write the rejected rows: {error}"))
                })
            }
            _ => Err(unexpected()),
        });
    bar.finish_and_clear();
    imported
}
