//! One commit, and its bytes in the log: a Protobuf message with a list of tagged entries.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use reprise_model::batch::EventBatch;
use reprise_model::connector::ConnectorChange;
use reprise_model::consumer::ConsumerStep;
use reprise_model::content::Fingerprint;
use reprise_model::definition::{Definition, Retained, View};
use reprise_model::external::ExternalTable;
use reprise_model::proto::ReplayEvent;
use reprise_model::schema::Schema;
use reprise_model::{Error, Event, Position, RecordTime, Result, Version};
use serde::{Deserialize, Serialize};

use crate::archive::file::DataFile;
use crate::archive::system::{Attempt, VersionInfo};

const ENTRIES_FIELD: u32 = 7;
const EVENT: u32 = 1;
const ATTEMPT: u32 = 2;
const CHANGE: u32 = 3;

pub struct Commit {
    pub info: VersionInfo,
    pub events: Vec<(Placement, Event)>,
    pub attempts: Vec<Attempt>,
    pub changes: Vec<Change>,
    /// Its events as they were parsed. Only the process that made the commit may have it, and is
    /// spared parsing them again.
    pub batch: Option<Arc<EventBatch>>,
}

/// What the store decided about an event.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Placement {
    #[prost(int64, tag = "1")]
    pub position: i64,
    #[prost(int64, tag = "2")]
    pub global_sequence: i64,
    #[prost(int32, tag = "3")]
    pub shard_sequence: i32,
    /// The position of the event that this one corrects or voids, or 0.
    #[prost(int64, tag = "4")]
    pub supersedes: i64,
    /// The position whose place in entity order this one takes, or 0.
    #[prost(int64, tag = "5")]
    pub original_position: i64,
    #[prost(bool, tag = "6")]
    pub is_void: bool,
}

/// A change to the catalog.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Define {
        entity_type: String,
        definition: Arc<Definition>,
    },
    /// How the last import read its file, in the importer's own terms.
    Mapping {
        entity_type: String,
        mapping: String,
    },
    /// This commit was made from a file whose rows have no ids of their own.
    Fingerprint {
        fingerprint: Fingerprint,
    },
    Files {
        entity_type: String,
        files: Vec<Arc<DataFile>>,
    },
    AttemptFiles {
        files: Vec<Arc<DataFile>>,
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
    /// `name` is in lower case. No definition drops the table.
    ExternalTable {
        name: String,
        definition: Option<Arc<ExternalTable>>,
    },
    /// `name` is in lower case. No definition drops the view.
    View {
        name: String,
        definition: Option<Arc<View>>,
    },
    Schema {
        schema: Arc<Schema>,
    },
    /// No step drops the consumer.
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
}

#[derive(Message)]
struct Frame {
    #[prost(int64, tag = "1")]
    version: i64,
    #[prost(int64, tag = "2")]
    record_time: i64,
    #[prost(int64, tag = "3")]
    last_position: i64,
    #[prost(int64, tag = "4")]
    events: i64,
    #[prost(string, tag = "5")]
    kind: String,
    #[prost(string, tag = "6")]
    source: String,
    #[prost(message, repeated, tag = "7")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(uint32, tag = "1")]
    tag: u32,
    #[prost(bytes = "vec", tag = "2")]
    body: Vec<u8>,
}

#[derive(Message)]
struct EventEntry {
    #[prost(message, required, tag = "1")]
    placement: Placement,
    /// As it was submitted.
    #[prost(message, required, tag = "2")]
    event: ReplayEvent,
}

impl Commit {
    pub fn new(info: VersionInfo) -> Self {
        Self { info, events: Vec::new(), attempts: Vec::new(), changes: Vec::new(), batch: None }
    }

    /// Adds its bytes to `output`.
    pub fn encode(&self, output: &mut Vec<u8>) -> Result<()> {
        let info = self.info.clone();
        let frame = Frame {
            version: info.version.0,
            record_time: info.record_time.micros(),
            last_position: info.last_position.0,
            events: info.events,
            kind: info.kind,
            source: info.source,
            entries: Vec::new(),
        };
        frame.encode_raw(output);
        // The entries follow one by one, through buffers that are used again.
        let mut entry = Entry::default();
        let mut add = |tag: u32, write: &dyn Fn(&mut Vec<u8>)| {
            entry.tag = tag;
            entry.body.clear();
            write(&mut entry.body);
            prost::encoding::message::encode(ENTRIES_FIELD, &entry, output);
        };
        for change in &self.changes {
            let json = serde_json::to_vec(change).map_err(Error::bug)?;
            add(CHANGE, &|body| body.extend_from_slice(&json));
        }
        for (placement, event) in &self.events {
            let logged = EventEntry { placement: *placement, event: event.clone().into() };
            add(EVENT, &|body| logged.encode_raw(body));
        }
        self.attempts.iter().for_each(|attempt| add(ATTEMPT, &|body| attempt.encode_raw(body)));
        Ok(())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let frame = Frame::decode(bytes)?;
        let mut commit = Self::new(VersionInfo {
            version: Version(frame.version),
            record_time: RecordTime::from_micros(frame.record_time),
            last_position: Position(frame.last_position),
            events: frame.events,
            kind: frame.kind,
            source: frame.source,
        });
        for entry in frame.entries {
            match entry.tag {
                EVENT => {
                    let EventEntry { placement, event } = EventEntry::decode(&entry.body[..])?;
                    commit.events.push((placement, event.try_into()?));
                }
                ATTEMPT => commit.attempts.push(Attempt::decode(&entry.body[..])?),
                CHANGE => commit.changes.push(serde_json::from_slice(&entry.body)?),
                tag => return Err(format!("this format has no entry with the tag {tag}").into()),
            }
        }
        Ok(commit)
    }
}
