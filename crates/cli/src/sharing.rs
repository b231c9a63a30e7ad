//! A shared store keeps its log and its files in S3 or Kafka, and the local folder is only a cache.
//! `serve`, `worker` and `sql` name one with these flags.

use std::path::Path;

use clap::Args;
use reprise_engine::{Engine, Host, Result, sharing};

use crate::size;

#[derive(Args, Clone)]
#[command(next_help_heading = "A shared store")]
pub struct SharedFlags {
    /// The shared log: s3://BUCKET/PATH or kafka://HOST/TOPIC. The local disk is then only a cache
    #[arg(long, value_name = "URL")]
    pub log: Option<String>,
    /// Where the files lie, as in s3://BUCKET/PATH [default: with a log on S3, the same place]
    #[arg(long, value_name = "URL", requires = "log")]
    archive: Option<String>,
    /// The most that copies of the archive's files take on the local disk
    #[arg(long, value_name = "SIZE", default_value = "10GiB", value_parser = size::parse, requires = "log")]
    cache_size: u64,
}

impl SharedFlags {
    /// Opens the shared store, or returns `None` without `--log`.
    pub fn open(&self, cache: &Path, may_create: bool) -> Result<Option<Engine>> {
        let Some(log) = &self.log else { return Ok(None) };
        let sharing = sharing(log, self.archive.as_deref())?;
        Engine::open_shared(Host::default(), cache, sharing, self.cache_size, may_create).map(Some)
    }
}
