//! A [`Change`] is anything that an entry does besides adding events. In the log and in checkpoints
//! a change is JSON.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use reprise_model::connector::ConnectorChange;
use reprise_model::consumer::ConsumerStep;
use reprise_model::content::Fingerprint;
use reprise_model::definition::{Retained, View};
use reprise_model::external::ExternalTable;
use reprise_model::message::Offset;
use reprise_model::redaction::Redaction;
use reprise_model::redefinition::Redefinition;
use reprise_model::schema::Schema;
use reprise_model::{Position, RecordTime, Version};
use serde::{Deserialize, Serialize};

use super::link::Link;
use crate::archive::file::DataFile;
use crate::archive::system::VersionInfo;
use crate::index::run::SortedRun;

/// What one entry does to a catalog.
pub type Delta = (Link, Option<VersionInfo>, Vec<Change>);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Redefine {
        entity_type: String,
        redefinition: Arc<Redefinition>,
    },
    AddFiles {
        table: TableId,
        files: Vec<Arc<DataFile>>,
    },
    /// The new files take the place of neighbours that had the same rows, or more.
    ReplaceFiles {
        table: TableId,
        removed: Vec<String>,
        added: Vec<Arc<DataFile>>,
    },
    /// The id index loses the runs of these names, and gains others.
    Runs {
        removed: Vec<String>,
        added: Vec<Arc<SortedRun>>,
    },
    Flush(Arc<Flush>),
    Erase(Arc<Erase>),
    /// How the last import read its file, in the importer's own terms.
    Mapping {
        entity_type: String,
        mapping: String,
    },
    /// This commit was made from a file whose rows have no ids of their own.
    Fingerprint {
        fingerprint: Fingerprint,
    },
    /// This commit's events have the record times of an older system.
    CarriedTimes {
        first: RecordTime,
        last: RecordTime,
    },
    Tag {
        name: String,
        version: Option<Version>,
    },
    SecretKey {
        key: String,
    },
    Zone {
        zone: Option<String>,
    },
    Retention {
        of: Retained,
        length: Option<Duration>,
    },
    Epoch {
        id: u64,
    },
    /// The URL of the remote archive.
    Archive {
        url: Option<String>,
    },
    /// `name` is in lower case. Without a definition, the table is dropped.
    ExternalTable {
        name: String,
        definition: Option<Arc<ExternalTable>>,
    },
    /// `name` is in lower case. Without a definition, the view is dropped.
    View {
        name: String,
        definition: Option<Arc<View>>,
    },
    Schema {
        schema: Arc<Schema>,
    },
    /// Without a step, the consumer is dropped.
    Consumer {
        name: String,
        step: Option<ConsumerStep>,
    },
    /// `name` is in lower case.
    Connector {
        name: String,
        change: ConnectorChange,
    },
    /// The highest number of an outside sequencer that this commit used.
    Sequenced {
        through: i64,
    },
    /// Why the user has made this commit.
    Reason {
        text: String,
    },
    /// See [`crate::catalog::undo::Undo`].
    Undo {
        version: Version,
        positions: (i64, i64),
        has_own_rows: bool,
    },
    /// Closes the business time before a bound, which is in microseconds.
    Close {
        name: String,
        before: i64,
        is_locked: bool,
    },
    Reopen {
        name: String,
    },
    CreateBranch {
        fork: Fork,
    },
    /// A branch's own entries. Its events are in the files that these name.
    OnBranch {
        id: u64,
        deltas: Arc<Vec<Delta>>,
    },
    DropBranch {
        id: u64,
    },
    /// The server at this URL writes a shared log from here on.
    TakeOver {
        url: String,
        nonce: u64,
    },
}

impl Change {
    /// Names what it changes, if only the main line has such a thing.
    pub fn only_for_main_line(&self) -> Option<&'static str> {
        Some(match self {
            Self::Consumer { .. } => "named consumers",
            Self::Connector { .. } => "sources and sinks",
            Self::Archive { .. } | Self::Retention { .. } => "the archive and the retentions",
            Self::Close { .. } | Self::Reopen { .. } => "closed periods",
            _ => return None,
        })
    }

    pub fn new_files(&self) -> Vec<&str> {
        let (files, runs): (Vec<&Arc<DataFile>>, &[Arc<SortedRun>]) = match self {
            Self::AddFiles { files, .. } | Self::ReplaceFiles { added: files, .. } => {
                (files.iter().collect(), &[])
            }
            Self::Runs { added, .. } => (Vec::new(), added),
            Self::Flush(flush) => {
                (flush.files.iter().flat_map(|(_, files)| files).collect(), &flush.runs)
            }
            Self::OnBranch { deltas, .. } => {
                let changes = deltas.iter().flat_map(|(.., changes)| changes);
                return changes.flat_map(Self::new_files).collect();
            }
            _ => return Vec::new(),
        };
        let of_patches = files.iter().filter_map(|file| file.patch.as_ref()?.own_file());
        let files = files.iter().copied().chain(of_patches).map(|file| file.path.as_str());
        files.chain(runs.iter().map(|run| run.path.as_str())).collect()
    }
}

/// An entity type or a system table, as the owner of files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableId {
    Events(String),
    Versions,
    Attempts,
    Stubs,
}

/// The last entry whose events, attempts and commit are in files.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Flushed {
    pub sequence: u64,
    pub version: Version,
    pub position: Position,
    pub record_time: RecordTime,
}

/// The memtable's entries up to a point are in files now.
#[derive(Serialize, Deserialize)]
pub struct Flush {
    pub through: Flushed,
    pub files: Vec<(TableId, Vec<Arc<DataFile>>)>,
    pub runs: Vec<Arc<SortedRun>>,
    /// The commits that are in no file of versions yet.
    pub recent_versions: Arc<Vec<VersionInfo>>,
    /// No reader needs the files that were replaced up to this entry.
    pub unpinned_through: u64,
}

/// What an erasure does besides replacing files. It names nothing that it erases.
#[derive(Default, Serialize, Deserialize)]
pub struct Erase {
    pub tables: Vec<ErasedTable>,
    /// The erased events that a consumer has parked.
    pub parked: Vec<Position>,
    /// Each is a source's name in lower case, a topic, a partition and an offset.
    pub dead_letters: Vec<(String, (String, i32, Offset))>,
    /// If a whole commit is erased, its version and its last position.
    pub commit: Option<(Version, Position)>,
}

#[derive(Serialize, Deserialize)]
pub struct ErasedTable {
    pub entity_type: String,
    pub events: u64,
    pub reverts_fields_of: Option<Version>,
    /// See [`crate::Table::redactions`].
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub redactions: BTreeSet<Redaction>,
    /// These are the first and the last position of the events that have lost a field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redacted_span: Option<(u64, u64)>,
}

/// Where a branch leaves the main line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    /// A branch that is dropped and made again has another id.
    pub id: u64,
    pub name: String,
    /// The last commit that the two lines share.
    pub version: Version,
    pub position: Position,
    pub record_time: RecordTime,
    pub created_at: RecordTime,
}
