//! Internal to Reprise: use `reprise-db` instead.
//!
//! The store is one ordered log. Its old part lies in Parquet files that a checkpoint lists, and
//! its new part in one segment. The *mark* names the checkpoint and the segment's durable length,
//! so writing the mark is what makes any change visible:
//!
//! ```text
//! mark --> checkpoint --> archive files      (positions 1 to archived)
//!      \-> segment, up to a length           (the commits after that)
//! ```
//!
//! Always: trimmed <= archived <= durable. The id index and the Iceberg metadata are derived from
//! these and can be rebuilt. The store keeps no threads, and reaches the outside only through
//! [`disk::Disk`] and a clock.

mod archive;
mod backup;
mod catalog;
mod check;
pub mod disk;
mod folder;
mod index;
mod lake;
mod log;
mod read;
mod remote;
mod store;
mod write;

pub use archive::column_of;
pub use archive::columns::{Header, timestamp_type};
pub use archive::encode::Group;
pub use archive::file::{DataFile, Extent};
pub use archive::system::{Attempt, VersionInfo};
pub use backup::Copied;
pub use catalog::{Catalog, Epoch, ImportedFile, Table};
pub use check::Findings;
pub use folder::{Folder, Handle, seal};
pub use lake::SnapshotInfo;
pub use log::commits_in;
pub use read::events::{EVENT_COLUMNS, EventStream, stored_events};
pub use read::logical::Column;
pub use read::scan::{Filter, Piece, Plan, Scan};
pub use read::snapshot::{Moment, Snapshot, SystemRows};
pub use remote::RemoteArchive;
pub use store::Store;
pub use write::append::{Answer, Append, Outcome, Receipt};
pub use write::checkpoint::EncodedLog;
pub use write::erase::{Loss, Target};
pub use write::load::{Admitted, Load, LoadFiles, LoadOptions, PendingGroup};
pub use write::maintain::{Maintained, Maintenance};
pub use write::schema::Registered;
pub use write::{PausedWriter, Writer};
