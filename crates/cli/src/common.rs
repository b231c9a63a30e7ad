//! Every command takes these options. They say which store to open, whether a folder or a server,
//! and how to print results.

use std::path::{Path, PathBuf};

use clap::Args;
use reprise_client::Client;
use reprise_engine::{Engine, ErrorKind, Host, QueryOptions, Zone};

use crate::failure::{Failure, Result, read_text};
use crate::output::{AnyFormat, Format};
use crate::sharing::SharedFlags;
use crate::size;
use crate::store::Store;

pub const DEFAULT_STORE: &str = "./reprise-data";
/// Sorting on disk needs this much by itself.
const LEAST_QUERY_MEMORY: u64 = 256 << 20;

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The store's folder, a server's URL, or those of a cluster's servers with commas between them [default: ./reprise-data]
    #[arg(long, global = true, env = "REPRISE_STORE", value_name = "PATH|URL")]
    pub store: Option<PathBuf>,
    /// Read and write this branch, which CREATE BRANCH has made [default: the main line]
    #[arg(long, global = true, value_name = "NAME")]
    pub branch: Option<String>,
    /// Take a quicker answer from a cluster's server, which may lack the newest commits
    #[arg(long, global = true)]
    pub stale: bool,
    /// A file with the token for a server's URL or for workers [default: the value of REPRISE_TOKEN, or of REPRISE_WORKER_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The PEM certificate that an https server's or worker's is signed with [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    pub ca_certificate: Option<PathBuf>,
    /// How to print results. `arrow-stream` is only for `sql` and `export`, and the last three only for `export` [default: table]
    #[arg(long, global = true, ignore_case = true)]
    pub format: Option<AnyFormat>,
    /// The zone of printed times, and of times that name none [default: the store's, else UTC]
    #[arg(long, global = true, value_name = "ZONE", allow_hyphen_values = true)]
    pub timezone: Option<Zone>,
    /// Memory for a query or for the state of views, such as 2GB. The rest lies on disk
    /// [default: no limit for queries, 512MiB for views]
    #[arg(long, global = true,  value_name = "SIZE", value_parser = size::parse)]
    pub memory: Option<u64>,
}

/// Holds what both a worker and its caller need.
pub struct WorkerAccess {
    pub engine: Engine,
    pub token: String,
    /// The workers' certificates are signed with this PEM certificate, if not with one of the
    /// system's.
    pub authority: Option<String>,
}

/// A moment on either clock.
#[derive(Args)]
pub struct Moment {
    /// Only what had happened by this business time
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Only what was recorded by this time, version or tag
    #[arg(long, value_name = "TIME|VERSION")]
    known_at: Option<String>,
}

impl Common {
    pub fn format(&self) -> Format {
        self.format.and_then(AnyFormat::printed).unwrap_or_default()
    }

    pub fn place(&self) -> &Path {
        self.store.as_deref().unwrap_or(Path::new(DEFAULT_STORE))
    }

    pub fn is_server(&self) -> bool {
        folder_only(self.place()).is_err()
    }

    pub fn store_path(&self) -> Result<&Path> {
        let path = folder_only(self.place())?;
        if self.token_file.is_some() || self.ca_certificate.is_some() {
            return Err(Failure::usage("--token-file and --ca-certificate are for a server's URL"));
        }
        Ok(path)
    }

    pub fn open(&self) -> Result<Store> {
        if self.is_server() { self.connect() } else { self.open_folder().map(Store::Folder) }
    }

    fn open_folder(&self) -> Result<Engine> {
        match Engine::open_existing(Host::default(), self.store_path()?) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Failure::Failed(format!(
                "{error}. Name one with --store, or make one with `reprise import` or `reprise demo`"
            ))),
            opened => Ok(self.set_up(opened?)?),
        }
    }

    pub fn open_or_create(&self) -> Result<Store> {
        if self.is_server() {
            self.connect()
        } else if self.branch.is_some() {
            self.open()
        } else {
            Ok(Store::Folder(self.set_up(Engine::open(Host::default(), self.store_path()?)?)?))
        }
    }

    pub fn set_up(&self, engine: Engine) -> reprise_engine::Result<Engine> {
        let engine = match &self.branch {
            Some(name) => engine.on_branch(name)?,
            None => engine,
        };
        let Some(bytes) = self.memory else { return Ok(engine) };
        // A query also holds what it has read and not yet counted.
        engine.with_view_memory(bytes).with_query_memory((bytes / 4 * 3).max(LEAST_QUERY_MEMORY))
    }

    /// Returns the token in `--token-file`, or else the one from the environment.
    fn token(&self, of_environment: Option<String>) -> Result<Option<String>> {
        let token = self.token_file.as_deref().map(read_text).transpose()?.or(of_environment);
        Ok(token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()))
    }

    pub fn open_for_workers(&self, shared: &SharedFlags) -> Result<WorkerAccess> {
        let token = self.token(std::env::var("REPRISE_WORKER_TOKEN").ok())?.ok_or_else(|| {
            Failure::usage(
                "workers need a token of their own: set REPRISE_WORKER_TOKEN, or give --token-file",
            )
        })?;
        if token_in_environment().is_some_and(|of_server| of_server.trim() == token) {
            return Err(Failure::usage(
                "the workers' token is also REPRISE_TOKEN, which is a server's. Give them another",
            ));
        }
        folder_only(self.place())?;
        let local = Self { token_file: None, ca_certificate: None, ..self.clone() };
        Ok(WorkerAccess {
            engine: local.open_to_read(shared)?,
            token,
            authority: self.authority()?,
        })
    }

    /// Opens the folder, which with `--log` is the cache of a shared store.
    pub fn open_to_read(&self, shared: &SharedFlags) -> Result<Engine> {
        match shared.open(self.store_path()?, false)? {
            Some(engine) => Ok(self.set_up(engine)?),
            None => self.open_folder(),
        }
    }

    /// Reads the PEM certificate of `--ca-certificate`, if one is given.
    pub fn authority(&self) -> Result<Option<String>> {
        self.ca_certificate.as_deref().map(read_text).transpose()
    }

    /// Returns these options once for each server that `--store` names.
    pub fn for_each_server(&self) -> Vec<Self> {
        let of = |url: &str| Self { store: Some(url.trim().into()), ..self.clone() };
        let urls = self.place().to_str().filter(|_| self.is_server());
        urls.into_iter().flat_map(|urls| urls.split(',')).map(of).collect()
    }

    fn connect(&self) -> Result<Store> {
        if self.memory.is_some() {
            return Err(Failure::usage("--memory is for a folder. A server has its own"));
        }
        let mut options = reprise_client::Options::default();
        // A command is sent once, and the recorder does its own waiting.
        options.retry_for = std::time::Duration::ZERO;
        options.branch.clone_from(&self.branch);
        options.stale_reads = self.stale;
        options.token = self.token(token_in_environment())?;
        options.ca_certificate = self.authority()?.map(String::into_bytes);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .map_err(reprise_engine::Error::unavailable)?;
        let client =
            runtime.block_on(async { Client::new(&self.place().to_string_lossy(), options) });
        Ok(Store::Server(client.map_err(Failure::usage)?, runtime))
    }

    pub fn query_options(&self, moment: Moment) -> QueryOptions {
        let mut options = QueryOptions::default();
        options.at = moment.at;
        options.known_at = moment.known_at;
        options.timezone = self.timezone.clone();
        options
    }
}

/// Refuses a URL, so that it is not taken for a folder of that name.
pub fn folder_only(path: &Path) -> Result<&Path> {
    if path.to_string_lossy().contains("://") {
        Err(Failure::Usage(format!("{} is a URL, and a folder is needed", path.display())))
    } else {
        Ok(path)
    }
}

pub fn token_in_environment() -> Option<String> {
    std::env::var("REPRISE_TOKEN").ok().filter(|token| !token.is_empty())
}
