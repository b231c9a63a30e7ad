//! Prepares an append on its caller's thread, so that the writer has only to number its events.

use reprise_model::batch::{Body, EventBatch, Header};
use reprise_model::{Error, Event, OnConflict, RecordTime, Result, limits};

/// Events that are checked, hashed and encoded, to be stored together or not at all.
pub struct Append {
    pub(super) batch: EventBatch,
    /// The batch as the log holds it, which serves if all its rows are stored.
    pub(super) columns: Vec<u8>,
    /// Each event's id, ready for its answer.
    pub(super) ids: Vec<String>,
    pub(super) on_conflict: OnConflict,
    /// The commit gets a later record time than this.
    pub after: RecordTime,
    /// The numbers from an outside sequencer, one for each event. They fill `global_sequence`
    /// instead of positions.
    pub sequences: Vec<i64>,
    /// The name of the server's token that it came with, for `system.versions`.
    pub token: String,
}

/// Takes the events of an append one by one.
pub struct AppendBuilder<'a> {
    batch: EventBatch,
    ids: Vec<String>,
    key: Option<&'a str>,
}

impl<'a> AppendBuilder<'a> {
    /// With a `key`, the events that have no id get the same ones at each try.
    pub fn new(events: usize, text_bytes: usize, key: Option<&'a str>) -> Self {
        let mut batch = EventBatch::default();
        batch.reserve(events, text_bytes.min(limits::APPEND_BYTES));
        Self { batch, ids: Vec::with_capacity(events), key }
    }

    pub fn of_events(events: &[Event], key: Option<&'a str>) -> Result<Self> {
        let text_bytes = events.iter().map(|event| event.size() - size_of::<Event>()).sum();
        let mut builder = Self::new(events.len(), text_bytes, key);
        for event in events {
            builder.push(&Header::of_event(event, 0), Body::of(&event.payload))?;
        }
        Ok(builder)
    }

    pub fn push(&mut self, header: &Header<'_>, body: Body<'_>) -> Result<()> {
        let line = self.ids.len() as u64 + 1;
        let id = match (header.event_id, self.key) {
            ("", Some(key)) => format!("{key}-{line}"),
            ("", None) => uuid::Uuid::now_v7().to_string(),
            (given, _) => given.to_owned(),
        };
        let pushed = self.batch.push(&Header { event_id: &id, line, ..*header }, body);
        pushed.map_err(|error| error.at(format!("event {line}")))?;
        if self.batch.memory() > limits::APPEND_BYTES {
            return Err(Error::invalid(format!(
                "one append may hold {} MiB. Split it, or import a file",
                limits::APPEND_BYTES >> 20
            )));
        }
        self.ids.push(id);
        Ok(())
    }

    pub fn finish(self, on_conflict: OnConflict) -> Result<Append> {
        Ok(Append { ids: self.ids, ..Append::of_batch(self.batch, on_conflict)? })
    }
}

impl Append {
    pub fn new(events: Vec<Event>, on_conflict: OnConflict) -> Result<Self> {
        AppendBuilder::of_events(&events, None)?.finish(on_conflict)
    }

    /// Builds an append from messages that a broker delivered. Only a rejected event's answer has its id.
    pub fn of_batch(batch: EventBatch, on_conflict: OnConflict) -> Result<Self> {
        Ok(Self {
            columns: batch.encode(Vec::with_capacity(batch.memory() / 2))?,
            batch,
            ids: Vec::new(),
            on_conflict,
            after: RecordTime::default(),
            sequences: Vec::new(),
            token: String::new(),
        })
    }

    pub fn batch(&self) -> &EventBatch {
        &self.batch
    }

    pub fn memory(&self) -> usize {
        self.batch.memory() + self.columns.len()
    }
}
