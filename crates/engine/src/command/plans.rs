//! Sends a replay's plan as replies, for a replay that runs on another machine than its store. The
//! first reply has the head as JSON, and the others have events as length-delimited Protobuf.

use std::path::Path;

use prost::Message;
use reprise_model::proto::EventEnvelope;
use reprise_model::{Error, Result, StoredEvent};
use reprise_replay::{Appender, Events, Plan};

use super::replies::CHUNK_BYTES;
use crate::{Engine, Host};

pub(super) fn send_plan(plan: Plan, send: impl Fn(Vec<u8>) -> Result<()>) -> Result<()> {
    send(serde_json::to_vec(&plan.head).map_err(Error::bug)?)?;
    let mut chunk = Vec::new();
    for event in plan.events {
        EventEnvelope::from(event?).encode_length_delimited(&mut chunk).map_err(Error::bug)?;
        if chunk.len() >= CHUNK_BYTES {
            send(std::mem::take(&mut chunk))?;
        }
    }
    send(chunk)
}

pub fn receive_plan(
    mut chunks: impl Iterator<Item = Result<Vec<u8>>> + Send + 'static,
) -> Result<Plan> {
    let head = serde_json::from_slice(&chunks.next().transpose()?.unwrap_or_default())
        .map_err(Error::bug)?;
    let events = |chunk: Result<Vec<u8>>| {
        let chunk = chunk?;
        let mut events = Vec::new();
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            events.push(StoredEvent::try_from(
                EventEnvelope::decode_length_delimited(&mut rest).map_err(Error::bug)?,
            ));
        }
        Ok(events)
    };
    Ok(Plan {
        head,
        events: Events::new(
            chunks.flat_map(move |chunk| events(chunk).unwrap_or_else(|error| vec![Err(error)])),
        ),
    })
}

/// Opens another store as the target of a replay.
pub fn open_target(path: &Path) -> Result<Appender> {
    let engine = Engine::open(Host::default(), path)?;
    Ok(Box::new(move |events| engine.append(events).map(drop)))
}
