//! While a call passes through the proxy, a copy of it is put together from the bytes that go each
//! way.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use reprise_model::BusinessTime;
use reprise_model::clock::{Clock, SystemClock};

use super::Proxy;
use super::frames::Frames;
use crate::message::{Call, Message, Protocol, grpc, websocket};

/// A copy is queued as soon as it is whole, which is before the caller has the answer's last byte.
/// A call that ends in any other way is queued when its copy is dropped.
pub struct CallCopy {
    proxy: Arc<Proxy>,
    started: (BusinessTime, Instant),
    /// The state is `None` once the call is queued.
    state: Mutex<Option<State>>,
}

#[derive(Clone, Copy)]
pub enum Half {
    Request,
    Answer,
}

struct State {
    /// The call gets its two messages from `halves` at the end.
    call: Call,
    /// At most this much of each body is kept. It is 0 for a call that is not to be stored.
    most_bytes: usize,
    is_wanted: bool,
    /// The halves are in the order of [`Half`].
    halves: [Part; 2],
    /// This is set once a WebSocket is open.
    frames: Option<[Frames; 2]>,
}

#[derive(Default)]
struct Part {
    message: Message,
    is_whole: bool,
    length: usize,
}

impl CallCopy {
    pub fn new(proxy: &Arc<Proxy>, mut call: Call) -> Self {
        let is_wanted = proxy.queue.spec.wants(&call.path);
        let request = Part { message: std::mem::take(&mut call.request), ..Part::default() };
        let state = State {
            call,
            most_bytes: if is_wanted { proxy.queue.spec.max_body } else { 0 },
            is_wanted,
            halves: [request, Part::default()],
            frames: None,
        };
        let started = (SystemClock.now().into(), Instant::now());
        Self { proxy: proxy.clone(), started, state: Mutex::new(Some(state)) }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        if let Some(state) = self.state.lock().as_mut() {
            change(state);
        }
    }

    pub fn begin_answer(&self, status: u16, message: Message) {
        self.change(|state| {
            state.call.http_status = Some(status);
            state.call.duration_micros = self.started.1.elapsed().as_micros() as u64;
            state.halves[Half::Answer as usize].message = message;
            let is_socket = status == 101 && state.call.protocol == Some(Protocol::WebSocket);
            state.frames = is_socket.then(Default::default);
        });
    }

    pub fn has_answer(&self) -> bool {
        self.state.lock().as_ref().is_none_or(|state| state.call.http_status.is_some())
    }

    pub fn keep(&self, half: Half, data: &[u8]) {
        self.change(|state| {
            let part = &mut state.halves[half as usize];
            part.length += data.len();
            match &mut state.frames {
                _ if part.length > state.most_bytes => {}
                None => part.message.body.0.extend(data),
                Some(frames) => {
                    let turn = [websocket::CALLER, websocket::UPSTREAM][half as usize];
                    let messages = frames[half as usize].read(data);
                    state.call.turns.extend(std::iter::repeat_n(turn, messages));
                }
            }
        });
    }

    /// Returns a callback that takes each piece of a body, and whether it is the last.
    pub fn keeper(&self, half: Half) -> impl Fn(&[u8], bool) {
        move |data, is_last| {
            self.keep(half, data);
            if is_last {
                self.end(half);
            }
        }
    }

    pub fn keep_trailers(&self, half: Half, trailers: Vec<(String, String)>) {
        self.change(|state| state.halves[half as usize].message.trailers = trailers);
    }

    pub fn end(&self, half: Half) {
        let whole = self.state.lock().take_if(|state| {
            state.halves[half as usize].is_whole = true;
            // A gRPC call ends with its answer, whether or not the caller has ended its own stream.
            let is_over =
                state.halves[Half::Request as usize].is_whole || state.has_whole_messages();
            is_over && state.halves[Half::Answer as usize].is_whole && state.frames.is_none()
        });
        self.queue(whole);
    }

    fn queue(&self, state: Option<State>) {
        let Some(mut state) = state.filter(|state| state.is_wanted) else { return };
        if state.call.http_status.is_none() {
            state.call.duration_micros = self.started.1.elapsed().as_micros() as u64;
        }
        self.proxy.queue.push(state.into_call(), self.started.0);
    }
}

impl State {
    fn has_whole_messages(&self) -> bool {
        let request = &self.halves[Half::Request as usize].message;
        grpc::messages(&request.body.0, request.header("content-type")).is_some()
    }

    fn into_call(mut self) -> Call {
        self.halves[Half::Request as usize].is_whole |= self.has_whole_messages();
        for (part, frames) in self.halves.iter_mut().zip(self.frames.iter().flatten()) {
            part.message.body.0 = websocket::body(&frames.elements);
        }
        let [request, answer] = self.halves.map(|Part { mut message, is_whole, length }| {
            if length > self.most_bytes {
                message.omit_body("it was larger than --max-body");
            } else if !is_whole {
                message.omit_body("it was cut short");
            }
            message
        });
        let response = self.call.http_status.map(|_| answer).unwrap_or_default();
        Call { request, response, ..self.call }
    }
}

impl Drop for CallCopy {
    fn drop(&mut self) {
        let state = self.state.get_mut().take();
        self.queue(state);
    }
}
