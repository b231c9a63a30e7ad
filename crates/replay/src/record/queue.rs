//! Recorded calls wait here for the store. They wait on disk, with placeholders for their
//! credentials.
//!
//! They wait in memory while the store has not yet given the key for those, and when the disk takes
//! no more. When there are too many there, the newest are lost and counted.

use std::sync::OnceLock;

use parking_lot::{Mutex, RwLock};
use reprise_model::{BusinessTime, Event, Result};

use super::RecordSpec;
use super::spool::Spool;
use crate::message::Call;
use crate::secrets::Concealer;

const BYTES_IN_MEMORY: usize = 64 << 20;

pub struct Queue {
    pub spec: RecordSpec,
    pub concealer: OnceLock<RwLock<Concealer>>,
    /// The spool is `None` if its folder cannot be written.
    pub spool: Mutex<Option<Spool>>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    calls: Vec<(Call, BusinessTime)>,
    bytes: usize,
    gap: Option<Gap>,
}

/// A gap counts calls that passed and are not stored.
#[derive(Clone, Copy)]
pub struct Gap {
    pub calls: u64,
    pub from: BusinessTime,
    pub until: BusinessTime,
}

impl Gap {
    pub fn at(time: BusinessTime) -> Self {
        Self { calls: 1, from: time, until: time }
    }

    pub fn join(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self {
            calls: self.calls + other.calls,
            from: self.from.min(other.from),
            until: self.until.max(other.until),
        })
    }
}

impl Queue {
    pub fn new(spec: RecordSpec) -> Self {
        Self {
            spec,
            concealer: OnceLock::new(),
            spool: Mutex::default(),
            waiting: Mutex::default(),
        }
    }

    pub fn push(&self, mut call: Call, started: BusinessTime) {
        if let Some(concealer) = self.concealer.get() {
            let spooled = match self.event(concealer, &mut call, started) {
                Ok(Some(event)) => self.spool.lock().as_mut().map(|spool| spool.push(event)),
                Ok(None) => return,
                Err(_) => None,
            };
            if matches!(spooled, Some(Ok(()))) {
                return;
            }
        }
        self.keep_in_memory(call, started);
    }

    /// Conceals a call and makes its event, or returns `None` if the call is not in the sample. It
    /// is safe to give it the same call twice.
    pub fn event(
        &self,
        concealer: &RwLock<Concealer>,
        call: &mut Call,
        started: BusinessTime,
    ) -> Result<Option<Event>> {
        let trace = self.spec.trace(call);
        self.spec.leave_out(call);
        let found = concealer.read().replace_named(call);
        if !found.0.is_empty() {
            concealer.write().remember(&found);
        }
        concealer.read().replace_elsewhere(call, found);
        self.spec.event(call, trace, started)
    }

    fn keep_in_memory(&self, call: Call, started: BusinessTime) {
        let headers = call
            .request
            .headers
            .iter()
            .chain(&call.response.headers)
            .map(|(name, value)| 64 + name.len() + value.len());
        let bytes = size_of::<Call>()
            + call.path.len()
            + call.request.body.0.len()
            + call.response.body.0.len()
            + headers.sum::<usize>();
        let mut waiting = self.waiting.lock();
        if waiting.bytes + bytes > BYTES_IN_MEMORY {
            waiting.gap = Some(Gap::at(started).join(waiting.gap));
        } else {
            waiting.bytes += bytes;
            waiting.calls.push((call, started));
        }
    }

    /// Takes the calls that wait in memory.
    pub fn take(&self) -> Vec<(Call, BusinessTime)> {
        let mut waiting = self.waiting.lock();
        waiting.bytes = 0;
        std::mem::take(&mut waiting.calls)
    }

    pub fn take_gap(&self) -> Option<Gap> {
        self.waiting.lock().gap.take()
    }
}
