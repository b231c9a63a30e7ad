//! `reprise import` streams each file to the store as one commit, and sums up what came of them.
//! The engine reads the formats, so a folder and a server import alike.

mod files;
mod flags;
mod preview;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use reprise_engine::{
    Engine, ErrorKind, Host, ImportOptions, Imported, Input, OnConflict, Reply, Value,
    check_mapping, command,
};

use self::files::is_stdin;
use self::flags::FileFlags;
pub use self::flags::MappingFlags;
use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, Format, amount, count};
use crate::store::{Store, unexpected};
use crate::terminal::{self, Progress};

/// Import CSV, JSON, Parquet, workbooks, logs and more. Each file is one commit, and importing it again adds nothing
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise import orders.csv                                               show the columns, suggest flags
  reprise import orders.csv --entity-type orders --entity-id order_id --time updated_at --id event_id
  reprise import exports/ --entity-type orders                            the last mapping again
  reprise import export.csv --entity-type orders --on-conflict correct    changed rows are corrections
  reprise import 订单.xlsx --entity-type orders --entity-id 订单号 \\
      --event Created=下单时间 --event Refunded=退款时间 \\
      --event-fields 'Created=*' --event-fields Refunded=退款金额
  reprise import carts.json --entity-type items --unnest lines --entity-id lines.sku \\
      --time \"concat(day, ' ', clock)\"
  reprise import debezium.jsonl                                           captured changes need no mapping")]
pub struct Import {
    /// Files, folders or patterns such as 'logs/**/*.gz', also under s3:// or hdfs://, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What the rows are about, such as orders. It names the tables
    #[arg(long, value_name = "NAME")]
    entity_type: Option<String>,
    /// What to do with a row whose id is stored with other content
    #[arg(long, default_value = "fail", ignore_case = true)]
    on_conflict: Conflicts,
    /// Write bad rows to this file, as JSON Lines, and import the others
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Show the first events and their types, check the files against the store, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    mapping: FileFlags,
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

impl Import {
    pub fn run(self, common: &Common) -> Result {
        let files = files::find(&self.files, self.rejects.as_deref())?;
        let options = self.options(common);
        // A dry run leaves no store behind.
        let mut scratch = None;
        let is_missing = |path| {
            Engine::open_existing(Host::default(), path)
                .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let is_new = !common.is_server() && is_missing(common.store_path()?);
        // A first look at a file, with no mapping yet, leaves no store behind either.
        let may_be_a_look =
            is_new && (options.mapping.entity_id.is_empty() || options.entity_type.is_none());
        if let Some(path) = files.first().filter(|it| may_be_a_look && files::can_be_read_twice(it))
        {
            check_mapping(&path.display().to_string(), Box::new(files::open(path)?.0), &options)?;
        }
        let store = if self.dry_run && is_new {
            let folder = tempfile::tempdir()
                .map_err(|error| Failure::with_file("write in", &std::env::temp_dir(), &error))?;
            Store::Folder(Engine::open(Host::default(), scratch.insert(folder).path())?)
        } else {
            common.open_or_create()?
        };
        let create = |path: &PathBuf| {
            File::create(path)
                .map(BufWriter::new)
                .map_err(|error| Failure::with_file("write", path, &error))
        };
        let mut rejects = self.rejects.as_ref().map(create).transpose()?;
        let mut total = Imported::default();
        for (done, path) in files.iter().enumerate() {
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
            if let Some(preview) =
                imported.preview.filter(|_| done == 0 && common.format() == Format::Table)
            {
                preview::show(preview, common.timezone.as_ref())?;
            }
            terminal::say_each("warning", &imported.warnings);
            total.appended += imported.appended;
            total.duplicates += imported.duplicates;
            total.rejected += imported.rejected;
            total.version = imported.version;
            total.entity_types.extend(imported.entity_types);
        }
        self.report(common, &total)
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
        options.mapping = self.mapping.to_mapping();
        options.mapping.timezone = common.timezone.as_ref().map(ToString::to_string);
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
        )?;
        if !self.dry_run && total.appended > 0 && common.format() == output::Format::Table {
            name_tables(&total.entity_types);
        }
        Ok(())
    }
}

/// Says which table has the file's rows, since newcomers sum the entity table when they mean those.
fn name_tables(entity_types: &[String]) {
    let Some(first) = entity_types.first() else { return };
    let is_one = entity_types.iter().all(|other| other == first);
    let name = if is_one { first.as_str() } else { "TYPE" };
    let entities = if name.eq_ignore_ascii_case("events") { "entities." } else { "" };
    terminal::say(format!(
        "hint: `history.{name}` has every row, so sum amounts there. `{entities}{name}` has one row for each entity, with its latest values"
    ));
}

fn import_file(
    store: &Store,
    path: &Path,
    options: &ImportOptions,
    mut rejects: Option<&mut BufWriter<File>>,
) -> Result<Imported> {
    let (name, input, size): (_, Input, _) = if is_stdin(path) {
        ("standard input".to_owned(), Input::new(io::stdin()), None)
    } else {
        let (input, size) = files::open(path)?;
        (path.display().to_string(), input, size)
    };
    let bar = terminal::bytes_bar(&name, size);
    let request = command::Import {
        name,
        options: options.clone(),
        time_value: options.mapping.time_value.clone(),
        keeps_rejects: rejects.is_some(),
    };
    let input = match input {
        Input::File(file) => Input::File(Box::new(bar.wrap_read(file))),
        Input::Stream(stream) => Input::Stream(Box::new(bar.wrap_read(stream))),
    };
    let imported = store.call_with(request, input, Progress::default()).finish_with(|reply, _| {
        match (reply, &mut rejects) {
            (Reply::Bytes(rows), Some(rejects)) => {
                rejects.write_all(&rows).and_then(|()| rejects.flush()).map_err(|error| {
                    Failure::Failed(format!("cannot write the rejected rows: {error}"))
                })
            }
            _ => Err(unexpected()),
        }
    });
    bar.finish_and_clear();
    imported
}
