//! Takes an append from its request to its commit.
//!
//! The request's task checks and numbers the events, and queues them. One thread commits the queue,
//! so all appends that arrive during a sync share the next.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use prost::bytes::{Buf, Bytes};
use prost::encoding::{self, DecodeContext, WireType, skip_field};
use prost::{DecodeError, Message};
use reprise_engine::{Append, AppendBuilder, Engine, Receipt, Scope};
use reprise_model::{Error, OnConflict, RecordTime, Result, limits, proto, wire};
use tokio::sync::{Semaphore, oneshot};

use crate::access::Grant;
use crate::metrics::Metrics;
use crate::sequencer::Sequencer;
use crate::threads::{block_if_large, blocking};

const QUEUED_BYTES: usize = 128 << 20;

pub struct Appender {
    engine: Engine,
    sequencer: Option<Sequencer>,
    metrics: Arc<Metrics>,
    room: Arc<Semaphore>,
    wake: mpsc::SyncSender<()>,
}

impl Appender {
    pub fn start(engine: Engine, sequencer: Option<Sequencer>, metrics: Arc<Metrics>) -> Self {
        let (wake, woken) = mpsc::sync_channel(1);
        let committer = engine.clone();
        std::thread::spawn(move || {
            for () in woken {
                commit_all_queued(&committer);
            }
        });
        Self { engine, sequencer, metrics, room: Arc::new(Semaphore::new(QUEUED_BYTES)), wake }
    }

    /// Returns once the append has its place in the queue, with a future of its receipt.
    pub async fn submit(
        &self,
        grant: Grant,
        mut append: Append,
    ) -> Result<impl Future<Output = Result<Receipt>> + use<>> {
        let started = Instant::now();
        let room = self
            .room
            .clone()
            .acquire_many_owned(append.memory().min(QUEUED_BYTES) as u32)
            .await
            .map_err(Error::bug)?;
        if let Some(sequencer) = &self.sequencer
            && append.batch().rows().any(|row| row.global_sequence() == 0)
        {
            append.sequences = sequencer.take(append.batch().len()).await?;
        }
        let times: Vec<_> = append.batch().rows().map(|row| row.business_time()).collect();
        let (sender, receiver) = oneshot::channel();
        let metrics = self.metrics.clone();
        let answer = move |receipt| {
            // The client may have gone.
            let _ = sender.send(receipt);
            drop(room);
        };
        if grant.branch.is_some() {
            // A branch has no queue, so its appends keep their order by waiting for each other.
            let branch = self.engine.on_line(grant.branch);
            answer(blocking(move || branch.commit(append)).await);
        } else {
            self.engine.enqueue(append, answer);
            // If the channel is full, the committing thread is about to look at the queue anyway.
            let _ = self.wake.try_send(());
        }
        Ok(async move {
            let receipt = receiver.await.map_err(Error::bug)?;
            metrics.count_append(started.elapsed(), &times, &receipt);
            receipt
        })
    }

    pub async fn append(&self, grant: Grant, append: Append) -> Result<Receipt> {
        self.submit(grant, append).await?.await
    }
}

/// Commits groups of appends until none is queued. A failed group does not stop the later ones.
fn commit_all_queued(engine: &Engine) {
    loop {
        match engine.commit_queued() {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => tracing::error!(%error, "cannot write"),
        }
    }
}

pub fn too_many_events() -> Error {
    Error::too_large(format!(
        "a request may have {} events. Split it, or import a file",
        limits::REQUEST_EVENTS
    ))
}

/// What a request asks to append, in whichever form it came.
pub struct DecodedAppend<'a> {
    pub events: AppendBuilder<'a>,
    pub on_conflict: OnConflict,
    pub after: Option<RecordTime>,
}

impl DecodedAppend<'_> {
    pub fn into_append(self, grant: Grant) -> Result<Append> {
        if self.on_conflict == OnConflict::Correct {
            grant.require(Scope::Correct)?;
        }
        let mut append = self.events.finish(self.on_conflict)?;
        if let Some(restriction) = grant.restriction {
            append.batch().entity_types().iter().try_for_each(|name| restriction.require(name))?;
        }
        append.after = self.after.unwrap_or_default();
        append.token = grant.name.to_owned();
        Ok(append)
    }
}

/// An `AppendRequest` whose events stay bytes until they go into a batch. It stops decoding at the
/// limit, as two bytes of input can make a whole event.
#[derive(Debug, Default)]
pub struct BoundedRequest {
    events: Vec<Bytes>,
    /// This holds everything but the events.
    rest: proto::AppendRequest,
    is_too_long: bool,
}

const EVENTS_TAG: u32 = 1;

impl Message for BoundedRequest {
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            _ if self.is_too_long => return skip_field(wire_type, tag, input, context),
            EVENTS_TAG => {
                encoding::bytes::merge_repeated(wire_type, &mut self.events, input, context)?
            }
            _ => self.rest.merge_field(tag, wire_type, input, context)?,
        }
        self.is_too_long =
            self.events.len().max(self.rest.expected_sequences.len()) > limits::REQUEST_EVENTS;
        Ok(())
    }

    fn encode_raw(&self, output: &mut impl prost::bytes::BufMut) {
        encoding::bytes::encode_repeated(EVENTS_TAG, &self.events, output);
        self.rest.encode_raw(output);
    }

    fn encoded_len(&self) -> usize {
        encoding::bytes::encoded_len_repeated(EVENTS_TAG, &self.events) + self.rest.encoded_len()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl BoundedRequest {
    pub fn into_append(self, grant: Grant, key: Option<&str>) -> Result<Append> {
        if self.is_too_long {
            return Err(too_many_events());
        }
        let on_conflict = match proto::OnConflict::try_from(self.rest.on_conflict)
            .map_err(|error| Error::invalid(error).at("on_conflict"))?
        {
            proto::OnConflict::Fail => OnConflict::Fail,
            proto::OnConflict::Reject => OnConflict::Reject,
            proto::OnConflict::Correct => OnConflict::Correct,
        };
        let after = self
            .rest
            .after_record_time
            .map(wire::record_time)
            .transpose()
            .map_err(|error| error.at("after_record_time"))?;
        let expected = &self.rest.expected_sequences;
        if let Some((index, _)) = expected.range(self.events.len() as u32..).next() {
            return Err(Error::invalid(format!(
                "expected_sequences names the index {index}, and there is no such event"
            )));
        }
        let bytes = self.events.iter().map(Bytes::len).sum();
        block_if_large(bytes, || {
            let mut events = AppendBuilder::new(self.events.len(), bytes, key);
            let mut decoder = wire::EventDecoder::default();
            for (index, event) in (0..).zip(&self.events) {
                let decoded = decoder.decode(event);
                let (mut header, body) =
                    decoded.map_err(|error| error.at(format!("event {}", index + 1)))?;
                header.expected_sequence = expected.get(&index).copied();
                events.push(&header, body)?;
            }
            DecodedAppend { events, on_conflict, after }.into_append(grant)
        })
    }
}
