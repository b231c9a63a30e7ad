//! Internal to Reprise: what the server and the command need beyond the library's public calls.

#![allow(missing_docs)]

mod changelog;
mod command;
mod execute;
mod feed;
mod group;
mod plans;
mod status;

pub use reprise_inspect as inspect;
pub use reprise_model::bucket::Bucket;
pub use reprise_model::connector::Role;
pub use reprise_model::consumer::Topic;
pub use reprise_model::names::printable;
use reprise_model::{Error, Result};
pub use reprise_query::{POSTGRES_VERSION, split_script};
pub use reprise_remote::{Address, Location, Objects, System};
pub use reprise_replay as replay;
pub use reprise_store::Append;
use tokio::sync::watch;

pub use self::command::{Reply, Request, Scope};
pub use self::execute::{object, unique_names};
pub use self::feed::{Changes, Feed, FeedRequest, Page, Start};
pub(crate) use self::group::Groups;
pub use self::group::Membership;
pub use self::plans::{open_target, receive_plan};
pub use self::status::Status;
pub use crate::allowed::Allowed;
pub use crate::connectors::{Connect, Moved, Settings, SinkSettings, SourceSettings, Supervisor};
pub use crate::export::{Export, Exported, FileFormat, Subject};
pub use crate::import::{Preview, check_mapping};
pub use crate::remote_archive::restore_archive;
pub use crate::replay::Planner;
use crate::{Database, Receipt};

/// Dropping it cancels the queries of the [`Database`] that it came with.
pub struct Cancellation {
    _sender: crossbeam_channel::Sender<()>,
}

#[doc(hidden)]
impl Database {
    /// Queues an append without waiting. Some thread has to call [`Self::commit_queued`] afterwards.
    pub fn enqueue(&self, append: Append, answer: impl FnOnce(Result<Receipt>) + Send + 'static) {
        self.writer.enqueue(append, Box::new(answer));
    }

    /// Commits one group of appends, and returns whether more are queued.
    pub fn commit_queued(&self) -> Result<bool> {
        self.writer.commit_queued(&|| self.observer.waiting_for_writer())
    }

    /// Recovers from a crash now, rather than at the first append.
    pub fn prepare_writer(&self) -> Result<()> {
        self.write(|writer| writer.check_writable())?;
        self.finish_erasure().map(drop)
    }

    pub fn write_failure(&self) -> Option<Error> {
        self.writer.failure.lock().clone()
    }

    /// Changes when a feed may have more to give.
    pub fn news(&self) -> watch::Receiver<()> {
        self.writer.news.subscribe()
    }

    pub fn cancellable(&self) -> (Self, Cancellation) {
        let ((sender, receiver), mut database) = (crossbeam_channel::bounded(0), self.clone());
        database.budget.cancelled = Some(receiver);
        (database, Cancellation { _sender: sender })
    }

    pub fn needs_ticks(&self) -> Result<bool> {
        self.on_views(|views, snapshot| Ok(views.needs_ticks(snapshot)))
    }

    pub fn sequenced_through(&self) -> Result<i64> {
        Ok(self.store.snapshot()?.catalog().sequenced_through)
    }

    pub fn data_files(&self) -> Result<Vec<String>> {
        Ok(self.store.snapshot()?.catalog().files().map(|(_, file)| file.path.clone()).collect())
    }

    pub fn iceberg_tables(&self) -> Result<Vec<String>> {
        Ok(self.store.snapshot()?.iceberg_tables())
    }

    pub fn iceberg_metadata(&self, entity_type: &str) -> Result<(String, Vec<u8>)> {
        self.store.snapshot()?.iceberg_metadata(entity_type)
    }

    /// The same store, for a server: it connects only to these.
    pub fn with_allowed(self, allowed: Allowed) -> Self {
        Self { allowed: Some(allowed.into()), ..self }
    }

    pub fn now(&self) -> crate::RecordTime {
        self.store.now()
    }

    pub fn runs(&self) -> replay::Runs {
        replay::Runs::of_store(self.folder())
    }

    pub fn folder(&self) -> &std::path::Path {
        self.store.path()
    }
}
