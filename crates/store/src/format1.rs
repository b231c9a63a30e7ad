//! Reads the log of format 1, and moves such a store to the current format.
//!
//! The archive's files are the same in both. Reading changes nothing, and the first write migrates:
//! it writes a checkpoint under a new name, then the `format` file, and then replaces the mark. The
//! mark decides which format is read, so a crash at any point leaves one or the other whole.

use std::sync::Arc;

use prost::Message;
use reprise_model::batch::{EventBatch, Header};
use reprise_model::definition::Definition;
use reprise_model::proto::ReplayEvent;
use reprise_model::redefinition::Redefinition;
use reprise_model::{Error, Event, Position, RecordTime, Result, Version};
use serde_json::{Value, json};

use crate::archive::system::{Attempt, VersionInfo};
use crate::catalog::{Catalog, Contents};
use crate::checkpoint;
use crate::disk::Access;
use crate::folder::Folder;
use crate::layout::{FORMAT_FILE, write_format};
use crate::log::change::{Change, Flushed};
use crate::log::entry::{Entry, Logged, frames};
use crate::log::link::Link;
use crate::log::local::segment_name;
use crate::log::mark::Mark;
use crate::numbered::{Correction, NumberedBatch};
use crate::state::State;

/// The new id index takes at most this much disk space while it is being built and merged.
const INDEX_BYTES_PER_EVENT: u64 = 64;

type Failure = Box<dyn std::error::Error>;

#[derive(Message)]
struct Commit {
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
    parts: Vec<Part>,
}

#[derive(Message)]
struct Part {
    #[prost(uint32, tag = "1")]
    tag: u32,
    #[prost(bytes = "vec", tag = "2")]
    body: Vec<u8>,
}

#[derive(Message)]
struct PlacedEvent {
    #[prost(message, required, tag = "1")]
    placement: Placement,
    #[prost(message, required, tag = "2")]
    event: ReplayEvent,
}

#[derive(Message)]
struct Placement {
    #[prost(int64, tag = "1")]
    position: i64,
    #[prost(int64, tag = "2")]
    global_sequence: i64,
    #[prost(int32, tag = "3")]
    shard_sequence: i32,
    #[prost(int64, tag = "4")]
    supersedes: i64,
    #[prost(int64, tag = "5")]
    original_position: i64,
    #[prost(bool, tag = "6")]
    is_void: bool,
}

/// Reads the state that a mark of format 1 names. A writer also keeps the whole commits beyond the
/// mark, as a writer of format 1 would have.
pub fn load(
    folder: &Folder,
    [generation, length, version]: [u64; 3],
    is_writer: bool,
) -> Result<State> {
    let file = folder.open(&checkpoint::name(generation), Access::Read)?;
    let catalog = catalog(file.unseal()?, generation).map_err(|cause| file.damaged(cause))?;
    let mut state = State { catalog, ..State::default() };
    let segment = folder.open(&segment_name(generation), Access::Read)?;
    let bytes = segment.read_all()?;
    let mut offset = 0;
    for frame in frames(&bytes) {
        let at_fault = |cause: Failure| segment.damaged(format!("at offset {offset}: {cause}"));
        let commit = Commit::decode(frame.body).map_err(|cause| at_fault(cause.into()))?;
        if (offset >= length && !is_writer) || commit.version != state.catalog.version.0 + 1 {
            break;
        }
        let entry = entry(commit, &state.catalog).map_err(at_fault)?;
        let link = Link { sequence: state.catalog.link.sequence + 1, ..Link::default() };
        state.apply_read(Logged { link, previous: 0, bytes: frame.size(), entry });
        offset += frame.size() as u64;
    }
    if offset < length || (state.catalog.version.0 as u64) < version {
        return Err(segment.damaged(format!("the commit at offset {offset} fails its checksum")));
    }
    Ok(state)
}

/// Converts a catalog of format 1, which held each definition whole and not as a change.
fn catalog(mut old: Value, generation: u64) -> Result<Catalog, Failure> {
    let tables = old["tables"].as_object_mut().ok_or("it has no tables")?;
    for table in tables.values_mut() {
        let definitions: Vec<(Version, Definition)> =
            serde_json::from_value(table["definitions"].take())?;
        let mut before = Definition::default();
        let mut redefinitions = Vec::new();
        for (version, definition) in definitions {
            redefinitions.push((version, Redefinition::between(&before, &definition)));
            before = definition;
        }
        table["redefinitions"] = serde_json::to_value(redefinitions)?;
    }
    let mut flushed = Flushed {
        sequence: 0,
        version: serde_json::from_value(old["version"].take())?,
        position: serde_json::from_value(old["position"].take())?,
        record_time: serde_json::from_value(old["record_time"].take())?,
    };
    // The new files' numbers lie above those of every old one.
    flushed.sequence = flushed.version.0 as u64 + generation + 1;
    let has_stamped = old["has_stamped"] == true;
    let mut contents: Contents = serde_json::from_value(old)?;
    contents.flushed = flushed;
    contents.first_clean = flushed.sequence;
    let erasures = contents.tables.values().map(|table| table.last_erasure());
    contents.last_erasure = erasures.max().unwrap_or_default();
    Ok(Catalog {
        version: flushed.version,
        position: flushed.position,
        record_time: flushed.record_time,
        link: Link { sequence: flushed.sequence, ..Link::default() },
        has_stamped,
        contents: Arc::new(contents),
    })
}

fn entry(commit: Commit, catalog: &Catalog) -> Result<Entry, Failure> {
    let info = VersionInfo {
        version: Version(commit.version),
        record_time: RecordTime::from_micros(commit.record_time),
        last_position: Position(commit.last_position),
        events: commit.events,
        kind: commit.kind,
        source: commit.source,
        token: String::new(),
    };
    let version = info.version;
    let record_time = info.record_time;
    let mut events = NumberedBatch {
        batch: EventBatch::default(),
        version,
        record_time,
        ..NumberedBatch::default()
    };
    let mut entry = Entry { commit: Some(info), ..Entry::default() };
    for Part { tag, body } in commit.parts {
        match tag {
            1 => push_event(&mut events, PlacedEvent::decode(&body[..])?)?,
            2 => entry.attempts.push(Attempt::decode(&body[..])?),
            3 => entry.changes.push(change(serde_json::from_slice(&body)?, catalog)?),
            _ => return Err(format!("this format has no entry with the tag {tag}").into()),
        }
    }
    entry.events = (!events.batch.is_empty()).then(|| Arc::new(events));
    Ok(entry)
}

fn push_event(events: &mut NumberedBatch, placed: PlacedEvent) -> Result<()> {
    let placement = placed.placement;
    let event = Event::try_from(placed.event)?;
    if placement.supersedes != 0 {
        events.corrections.push(Correction {
            row: events.batch.len() as u32,
            supersedes: placement.supersedes,
            original_position: Some(placement.original_position).filter(|it| *it != 0),
            is_void: placement.is_void,
        });
    }
    events.positions.push(placement.position);
    events.shard_sequences.push(placement.shard_sequence);
    events.sequenced.push(placement.global_sequence);
    events.batch.push_event(&Header::of_event(&event, 0), &event.payload)
}

fn change(old: Value, catalog: &Catalog) -> Result<Change, Failure> {
    let new = if let Some(define) = old.get("define") {
        let entity_type = define["entity_type"].as_str().ok_or("a definition has no type")?;
        let before = catalog.tables.get(entity_type).map(|table| table.definition());
        let definition = serde_json::from_value(define["definition"].clone())?;
        let redefinition = Redefinition::between(&before.unwrap_or_default(), &definition);
        json!({"redefine": {"entity_type": entity_type, "redefinition": redefinition}})
    } else if let Some(added) = old.get("files") {
        json!({"add_files": {"table": {"events": added["entity_type"]}, "files": added["files"]}})
    } else if let Some(added) = old.get("attempt_files") {
        json!({"add_files": {"table": "attempts", "files": added["files"]}})
    } else {
        old
    };
    Ok(serde_json::from_value(new)?)
}

/// Moves a store to the current format. The caller holds the writer's lock. The old log and index
/// go with the next flush.
pub fn migrate(folder: &Folder, mark: [u64; 3]) -> Result<Mark> {
    let state = load(folder, mark, true)?;
    let [checkpoint, segment, new_mark] = checkpoint::log_files(&state)?;
    let needed = checkpoint.1.len() as u64 + state.catalog.event_count() * INDEX_BYTES_PER_EVENT;
    let free = folder.free_bytes()?;
    if free < needed {
        return Err(Error::unavailable(format!(
            "{} has format 1, and moving it to format 2 needs {} MB of free space where there are {}. \
             Nothing was changed, and it can still be read",
            folder.root().display(),
            needed.div_ceil(1_000_000),
            free / 1_000_000
        )));
    }
    folder.replace(&checkpoint.0, &checkpoint.1)?;
    folder.replace(&segment.0, &segment.1)?;
    // A store that is being restored gets its format last.
    if folder.find(FORMAT_FILE)?.is_some() {
        write_format(folder)?;
    }
    folder.replace(&new_mark.0, &new_mark.1)?;
    Ok(Mark::after(state.catalog.link.sequence))
}
