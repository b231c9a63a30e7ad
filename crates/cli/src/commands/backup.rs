//! `backup`, `restore` and `share` each copy a whole store: to a folder, back from one, or to a
//! shared log.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use reprise_engine::{
    Copied, Engine, ErrorKind, Host, Location, Reply, Value, command, restore_archive, sharing,
};

use crate::common::{Common, folder_only};
use crate::failure::{Failure, Result};
use crate::output::{self, amount, count};
use crate::store::{Store, unexpected};
use crate::terminal::{self, Progress};

/// Copy the store to a folder while it is in use. A later backup to the same folder copies only what is new
#[derive(Args)]
#[command(after_help = "Example:\n  reprise backup /mnt/backups/shop")]
pub struct Backup {
    /// A new folder, or an earlier backup of this store
    folder: PathBuf,
}

impl Backup {
    pub fn run(self, common: &Common) -> Result {
        let target = folder_only(&self.folder)?;
        let copied = match common.open()? {
            Store::Folder(engine) => {
                engine.with_observer(Arc::new(Progress::bar("copying"))).backup(target)?
            }
            // A file that is there with the right size may be damaged all the same.
            server => {
                back_up_server(&server, target, data_files(target)).or_else(
                    |failure| match failure {
                        Failure::Store(error) if error.kind() == ErrorKind::Corrupt => {
                            back_up_server(&server, target, Vec::new())
                        }
                        other => Err(other),
                    },
                )?
            }
        };
        report_copy(
            common,
            &format!("Backed up version {} to {}", copied.version, self.folder.display()),
            &copied,
        )
    }
}

/// Lists the names and sizes of an earlier backup's data files.
fn data_files(backup: &Path) -> Vec<(String, u64)> {
    let listed = Engine::open_existing(Host::default(), backup)
        .and_then(|earlier| earlier.data_files())
        .unwrap_or_default();
    let with_size = |name: String| backup.join(&name).metadata().ok().map(|it| (name, it.len()));
    listed.into_iter().filter_map(with_size).collect()
}

/// Makes a store of the server's files beside the backup, and backs that up, with all the checks of a local one.
fn back_up_server(server: &Store, target: &Path, present: Vec<(String, u64)>) -> Result<Copied> {
    let beside = target.parent().filter(|parent| parent.is_dir()).unwrap_or(Path::new("."));
    let cannot_write = |error: io::Error| Failure::with_file("write in", beside, &error);
    let staging = tempfile::Builder::new()
        .prefix(".reprise-backup-")
        .tempdir_in(beside)
        .map_err(cannot_write)?;
    let mut file = None;
    server.call_showing(command::Backup { present }, Progress::bar("fetching")).finish_with(
        |reply, _| match (reply, &mut file) {
            (Reply::File { name, is_new }, file)
                if Path::new(&name)
                    .components()
                    .all(|part| matches!(part, Component::Normal(_))) =>
            {
                let path = staging.path().join(&name);
                path.parent().map_or(Ok(()), fs::create_dir_all).map_err(cannot_write)?;
                *file = if is_new {
                    File::create_new(path).map(Some)
                } else {
                    fs::hard_link(target.join(name), path).map(|()| None)
                }
                .map_err(cannot_write)?;
                Ok(())
            }
            (Reply::Bytes(bytes), Some(file)) => file.write_all(&bytes).map_err(cannot_write),
            _ => Err(unexpected()),
        },
    )?;
    Ok(Engine::open_existing(Host::default(), staging.path())?
        .with_observer(Arc::new(Progress::bar("copying")))
        .backup(target)?)
}

/// Make a new store, at --store, from a backup or a remote archive
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise restore /mnt/backups/shop --store ./restored
  reprise restore s3://lake/shop --store ./restored")]
pub struct Restore {
    /// The folder that `reprise backup` wrote, or the URL of a remote archive
    #[arg(value_name = "FOLDER|URL")]
    from: PathBuf,
}

impl Restore {
    pub fn run(self, common: &Common) -> Result {
        let target = common.store_path()?;
        let progress = Progress::bar("restoring");
        let url = self.from.to_str().filter(|text| Location::has_scheme(text));
        let copied = match url {
            Some(url) => restore_archive(url.trim_end_matches('/'), target, &{ progress })?,
            None => Engine::open_existing(Host::default(), folder_only(&self.from)?)?
                .with_observer(Arc::new(progress))
                .restore(target)?,
        };
        if url.is_some() {
            terminal::say(
                "note: the new store has no remote archive. Give it a new place, with ALTER STORE SET (archive = '…')",
            );
        }
        report_copy(
            common,
            &format!("Restored version {} to {}", copied.version, target.display()),
            &copied,
        )
    }
}

/// Move a store, or a backup, to a shared log. Its folder stays as a backup, and takes no more writes
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise share --store ./shop --log s3://lake/shop
  reprise share --store ./shop --log kafka://broker:9092/shop-log --archive s3://lake/shop

Then start `reprise serve` with the same --log and --archive, and a new folder as its cache.")]
pub struct Share {
    /// The shared log, which must be new: s3://BUCKET/PATH or kafka://HOST/TOPIC
    #[arg(long, value_name = "URL")]
    log: String,
    /// An empty place for the files, as in s3://BUCKET/PATH [default: with a log on S3, the same place]
    #[arg(long, value_name = "URL")]
    archive: Option<String>,
}

impl Share {
    pub fn run(self, common: &Common) -> Result {
        let engine = Engine::open_existing(Host::default(), common.store_path()?)?;
        let sharing = sharing(&self.log, self.archive.as_deref())?;
        let copied = engine.with_observer(Arc::new(Progress::bar("moving"))).share(&sharing)?;
        report_copy(
            common,
            &format!("Moved version {} to {}", copied.version, sharing.archive_url),
            &copied,
        )
    }
}

fn report_copy(common: &Common, headline: &str, copied: &Copied) -> Result {
    let sentence = format!(
        "{headline}: {}; {} copied ({}), {} already there.",
        amount(copied.events, "event"),
        amount(copied.files_copied, "file"),
        indicatif::HumanBytes(copied.bytes_copied),
        copied.files_kept,
    );
    let record = vec![
        ("version", Value::Integer(copied.version.0)),
        ("events", count(copied.events)),
        ("files_copied", count(copied.files_copied)),
        ("files_kept", count(copied.files_kept)),
        ("bytes_copied", count(copied.bytes_copied)),
    ];
    output::report(common.format(), &sentence, record)
}
