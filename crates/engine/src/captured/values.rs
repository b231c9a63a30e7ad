//! Finds the last values of a row, for the rare change that needs them.
//!
//! The events of an import cannot be queried before it commits, and they may not fit in memory. So
//! their payloads go to a temporary file, in which each points to the one before it of its entity.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use reprise_model::batch::{Body, EventBatch};
use reprise_model::content::Key;
use reprise_model::{Error, Payload, Result, captured, json};
use reprise_store::{Filter, Snapshot};
use tempfile::SpooledTempFile;

use super::rows::each_stored;

const MEMORY_BYTES: usize = 32 << 20;
const NO_EARLIER: u64 = u64::MAX;

pub struct PayloadHistory {
    /// Each entry has the offset of its entity's previous entry, a length, and a payload. The
    /// payload of a delete is empty.
    file: BufWriter<SpooledTempFile>,
    length: u64,
    /// This holds the offset of each entity's last entry.
    newest: HashMap<Key, u64>,
}

impl Default for PayloadHistory {
    fn default() -> Self {
        let file = BufWriter::new(SpooledTempFile::new(MEMORY_BYTES));
        Self { file, length: 0, newest: HashMap::new() }
    }
}

pub fn payload(batch: &EventBatch, row: usize) -> &str {
    match batch.row(row).body() {
        Body::Json(text) => text,
        _ => "{}",
    }
}

impl PayloadHistory {
    pub fn add(&mut self, batch: &EventBatch, row: usize) -> Result<()> {
        let own = batch.row(row);
        let is_delete = own.event_type() == captured::DELETE;
        let payload = if is_delete { "" } else { payload(batch, row) };
        let earlier = self.newest.insert(own.entity_key(), self.length).unwrap_or(NO_EARLIER);
        let head = [earlier.to_le_bytes(), (payload.len() as u64).to_le_bytes()];
        for part in [head.as_flattened(), payload.as_bytes()] {
            self.file.write_all(part).map_err(cannot_keep)?;
            self.length += part.len() as u64;
        }
        Ok(())
    }

    /// Returns the values that these columns last had, as JSON. A deleted entity gives those that
    /// it ended with.
    pub fn last(
        &mut self,
        snapshot: &Snapshot,
        entity_type: &str,
        entity_id: &str,
        columns: &[String],
    ) -> Result<HashMap<String, String>> {
        let mut search = Search { columns, found: HashMap::new(), has_met_a_row: false };
        let newest = self.newest.get(&Key::of_entity(entity_type, entity_id));
        let mut offset = newest.copied().unwrap_or(NO_EARLIER);
        while offset != NO_EARLIER {
            let (earlier, payload) = self.entry(offset).map_err(cannot_keep)?;
            if search.ends_with(&payload)? {
                return Ok(search.found);
            }
            offset = earlier;
        }
        let filter = Filter { entity_ids: Some(vec![entity_id.to_owned()]), ..Filter::default() };
        let mut events = Vec::new();
        each_stored(snapshot, entity_type, filter, |event| events.push(event))?;
        events.sort_by_key(|event| (event.business_time, event.global_sequence));
        for event in events.iter().rev() {
            let payload = match &event.payload {
                _ if event.event_type == captured::DELETE => "",
                Payload::Json(text) if text.starts_with('{') => text,
                _ => continue,
            };
            if search.ends_with(payload)? {
                break;
            }
        }
        Ok(search.found)
    }

    fn entry(&mut self, offset: u64) -> io::Result<(u64, String)> {
        self.file.seek(SeekFrom::Start(offset))?;
        let file = self.file.get_mut();
        let mut head = [[0; 8]; 2];
        file.read_exact(head.as_flattened_mut())?;
        let [earlier, length] = head.map(u64::from_le_bytes);
        let payload = io::read_to_string(file.take(length))?;
        self.file.seek(SeekFrom::End(0))?;
        Ok((earlier, payload))
    }
}

/// Goes through an entity's payloads from the newest to the oldest.
struct Search<'a> {
    columns: &'a [String],
    found: HashMap<String, String>,
    has_met_a_row: bool,
}

impl Search<'_> {
    /// Returns whether older payloads have nothing to add. An empty payload is a delete.
    fn ends_with(&mut self, payload: &str) -> Result<bool> {
        if payload.is_empty() {
            return Ok(self.has_met_a_row);
        }
        self.has_met_a_row = true;
        for (name, raw) in json::raw_members(payload)? {
            if self.columns.iter().any(|column| *column == name) {
                self.found.entry(name.into_owned()).or_insert_with(|| raw.to_owned());
            }
        }
        Ok(self.found.len() == self.columns.len())
    }
}

fn cannot_keep(error: io::Error) -> Error {
    Error::unavailable(format!("cannot use a temporary file: {error}")).caused_by(error)
}
