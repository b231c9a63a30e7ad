//! Internal to Reprise: use `reprise-db` instead.
//!
//! The store is a state machine over one ordered log. Each [entry](log::entry) brings events, or
//! changes the catalog, and [`state::State::apply`] is the only thing that acts on one:
//!
//! ```text
//! checkpoint + the entries since = the catalog, which lists immutable Parquet files and index runs,
//!                                  and the memtable, which has the events since the last flush
//! ```
//!
//! The [writer](write) decides entries. [Jobs](job) do the slow work beside it. The id index and the
//! Iceberg metadata are derived from the events, and can be rebuilt. The store keeps no threads, and
//! reaches the outside only through [`disk::Disk`] and a clock.
//!
//! The modules form layers, and each imports only from its own layer and those below it:
//!
//! ```text
//! work         job, edit, backup, remote, check
//! the handle   store, write, shared
//! reading      read, indexer, lake, tail
//! state        log, catalog, memtable, state, checkpoint, format1
//! files        disk, folder, layout, staging, numbered, copied, archive, index
//! ```

mod archive;
mod backup;
mod catalog;
mod check;
mod checkpoint;
mod copied;
pub mod disk;
mod edit;
mod folder;
mod format1;
mod index;
mod indexer;
mod job;
mod lake;
mod layout;
mod log;
mod memtable;
mod numbered;
mod read;
mod remote;
mod shared;
mod staging;
mod state;
mod store;
mod tail;
mod write;

pub use archive::column_of;
pub use archive::columns::{Header, timestamp_type};
pub use archive::encode::Group;
pub use archive::file::{DataFile, Extent};
pub use archive::system::{Attempt, VersionInfo};
pub use catalog::{Catalog, Epoch, FormerTag, ImportedFile, MAIN_LINE, Period, Table};
pub use check::Findings;
pub use copied::Copied;
pub use edit::{Edit, Edited, Editor, Sample, Submitted};
pub use folder::{Folder, Handle, seal};
pub use job::TRIES_BESIDE_WRITER;
pub use job::erase::{ErasedField, Loss, Target};
pub use job::load::{Admitted, Load, LoadFiles, LoadOptions, Loaded, PendingGroup};
pub use job::maintain::{Maintained, Maintenance};
pub use job::schema::Registered;
pub use lake::{IcebergTable, SnapshotInfo};
pub use log::change::Fork;
pub use log::entry::frames;
pub use read::events::{EVENT_COLUMNS, EventStream, stored_events};
pub use read::logical::Column;
pub use read::periods::Reaching;
pub use read::request::{Filter, Scan};
pub use read::scan::{Piece, Plan};
pub use read::snapshot::{Moment, Snapshot};
pub use read::system_tables::SystemRows;
pub use remote::RemoteArchive;
pub use shared::{BucketLog, ReplicaStatus, Sharing};
pub use store::Store;
pub use write::Writer;
pub use write::append::{Answer, Outcome, Receipt};
pub use write::prepare::{Append, AppendBuilder};
