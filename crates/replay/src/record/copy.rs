//! The copy of a call that is kept while the call passes.

use std::time::Instant;

use reprise_model::BusinessTime;
use reprise_model::clock::{Clock, SystemClock};

use super::Proxy;
use crate::message::{Call, Message};

/// It is queued when it is dropped, however the call ends.
pub struct Copy<'a> {
    /// `None` for a call that is not to be stored.
    proxy: Option<&'a Proxy>,
    started: BusinessTime,
    method: String,
    path: String,
    pub request: Half,
    pub answer: Answer,
}

pub struct Answer {
    started: Instant,
    /// With the microseconds until it came.
    status: Option<(u16, u64)>,
    pub half: Half,
}

/// A request or an answer.
pub struct Half {
    pub message: Message,
    pub is_whole: bool,
    length: usize,
    most_bytes: usize,
}

impl<'a> Copy<'a> {
    pub fn new(proxy: &'a Proxy, method: &str, path: &str, request: Message) -> Self {
        let proxy = Some(proxy).filter(|proxy| proxy.spec.wants(path));
        let most_bytes = proxy.map_or(0, |proxy| proxy.spec.max_body);
        let half = |message| Half { message, is_whole: false, length: 0, most_bytes };
        Self {
            proxy,
            started: SystemClock.now().into(),
            method: method.to_owned(),
            path: path.to_owned(),
            request: half(request),
            answer: Answer {
                started: Instant::now(),
                status: None,
                half: half(Message::default()),
            },
        }
    }
}

impl Answer {
    pub fn begin(&mut self, status: u16, message: Message) {
        self.status = Some((status, self.started.elapsed().as_micros() as u64));
        self.half.message = message;
    }

    pub fn has_begun(&self) -> bool {
        self.status.is_some()
    }
}

impl Half {
    pub fn keep(&mut self, data: &[u8]) {
        self.length += data.len();
        if self.length <= self.most_bytes {
            self.message.body.0.extend(data);
        }
    }

    fn take(&mut self) -> Message {
        let mut message = std::mem::take(&mut self.message);
        if self.length > self.most_bytes {
            message.omit_body("it was larger than --max-body");
        } else if !self.is_whole {
            message.omit_body("it was cut short");
        }
        message
    }
}

impl Drop for Copy<'_> {
    fn drop(&mut self) {
        let Some(proxy) = self.proxy else { return };
        let Answer { started, status, half } = &mut self.answer;
        let call = Call {
            method: std::mem::take(&mut self.method),
            path: std::mem::take(&mut self.path),
            request: self.request.take(),
            http_status: status.map(|(status, _)| status),
            response: status.map(|_| half.take()).unwrap_or_default(),
            duration_micros: status
                .map_or(started.elapsed().as_micros() as u64, |(_, micros)| micros),
        };
        proxy.queue.push(call, self.started);
    }
}
