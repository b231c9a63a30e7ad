//! Calls that wait for the store. When there are too many, the newest are lost and counted.

use parking_lot::Mutex;
use reprise_model::BusinessTime;

use crate::message::Call;

const QUEUED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Queue(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    calls: Vec<(Call, BusinessTime)>,
    bytes: usize,
    gap: Option<Gap>,
}

/// Calls that passed and are not stored.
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
    pub fn push(&self, call: Call, started: BusinessTime) {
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
        let mut waiting = self.0.lock();
        if waiting.bytes + bytes > QUEUED_BYTES {
            waiting.gap = Some(Gap::at(started).join(waiting.gap));
        } else {
            waiting.bytes += bytes;
            waiting.calls.push((call, started));
        }
    }

    pub fn take(&self) -> Vec<(Call, BusinessTime)> {
        let mut waiting = self.0.lock();
        waiting.bytes = 0;
        std::mem::take(&mut waiting.calls)
    }

    pub fn take_gap(&self) -> Option<Gap> {
        self.0.lock().gap.take()
    }
}
