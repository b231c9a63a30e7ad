//! Sends a command to a folder or to a server, and takes its replies the same way from both.

use std::io::{self, Read};
use std::marker::PhantomData;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use futures::TryStreamExt;
use reprise_client::Client;
use reprise_engine::command::Command;
use reprise_engine::{
    Caller, Engine, Error, ErrorKind, Input, Planner, Reply, Request, Value, execute, receive_plan,
};
use reprise_replay::{Plan, PlanProvider, PlanRequest};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio_stream::wrappers::ReceiverStream;

use crate::failure::{Failure, Result};
use crate::interrupt;
use crate::terminal::{self, Progress};

const STACK_BYTES: usize = 64 << 20;
const FRAME_BYTES: usize = 256 << 10;
const REPLIES_AHEAD: usize = 4;
const INTERRUPT_POLL: Duration = Duration::from_millis(50);

#[expect(clippy::large_enum_variant, reason = "a process has only one")]
pub enum Store {
    Folder(Engine),
    Server(Client, Runtime),
}

/// A call is a command that is under way. Its replies must be taken by one of the `finish` methods.
pub struct Call<C> {
    replies: Replies,
    command: PhantomData<C>,
}

pub struct Replies {
    replies: Receiver<Reply>,
    progress: Progress,
    /// Dropping it cancels the command.
    _wanted: Box<dyn Send>,
}

/// Yields the rows of a result while they arrive.
pub struct Table<'a> {
    pub columns: Vec<String>,
    page: std::vec::IntoIter<Vec<Value>>,
    call: Option<&'a mut Replies>,
}

impl Store {
    pub fn call<C: Command>(&self, command: C) -> Call<C> {
        self.call_showing(command, Progress::default())
    }

    pub fn call_showing<C: Command>(&self, command: C, progress: Progress) -> Call<C> {
        self.call_with(command, Input::new(io::empty()), progress)
    }

    pub fn call_with<C: Command>(&self, command: C, input: Input, progress: Progress) -> Call<C> {
        Call { replies: self.start(command.into(), input, progress), command: PhantomData }
    }

    fn start(&self, request: Request, input: Input, progress: Progress) -> Replies {
        let (sender, replies) = mpsc::sync_channel(REPLIES_AHEAD);
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        // If the thread cannot start, the call ends without its last reply, which is reported.
        let wanted: Box<dyn Send> = match self {
            Self::Folder(engine) => {
                let (engine, running) =
                    engine.for_request(Caller::Admin, request.description().as_deref());
                let _ = thread.spawn(move || {
                    execute(&engine, request, input, move |reply| sender.send(reply).is_ok())
                });
                Box::new(running.cancellation())
            }
            Self::Server(client, runtime) => {
                let client = client.clone();
                let runtime = runtime.handle().clone();
                let (wanted, unwanted) = tokio::sync::oneshot::channel::<()>();
                let _ = thread.spawn(move || {
                    let done = runtime.block_on(async {
                        tokio::select! {
                            done = relay(&client, &request, input, &sender) => done,
                            _ = unwanted => Ok(()),
                        }
                    });
                    if let Err(error) = done {
                        let _ = sender.send(Reply::Failed(error.kind(), error.to_string()));
                    }
                });
                Box::new(wanted)
            }
        };
        Replies { replies, progress, _wanted: wanted }
    }
}

impl PlanProvider for Store {
    fn plan(&self, request: &PlanRequest) -> reprise_engine::Result<Plan> {
        if let Self::Folder(engine) = self {
            return Planner(engine.clone()).plan(request);
        }
        let mut call = Some(self.call(request.clone()).replies);
        receive_plan(std::iter::from_fn(move || {
            let mut going = call.take()?;
            match going.next_reply() {
                Ok(Reply::Bytes(bytes)) => {
                    call = Some(going);
                    Some(Ok(bytes))
                }
                Ok(Reply::Done(_)) => None,
                Err(Failure::Store(error)) => Some(Err(error)),
                _ => Some(Err(Error::invalid(unexpected()))),
            }
        }))
    }
}

async fn relay(
    client: &Client,
    request: &Request,
    mut input: Input,
    replies: &SyncSender<Reply>,
) -> reprise_engine::Result<()> {
    let first = serde_json::to_vec(request).map_err(Error::bug)?;
    let (sender, frames) = tokio::sync::mpsc::channel(2);
    let failures = replies.clone();
    std::thread::spawn(move || {
        let mut frame = first;
        // The last frame is empty.
        while let is_last = frame.is_empty()
            && sender.blocking_send(frame).is_ok()
            && !is_last
        {
            frame = vec![0; FRAME_BYTES];
            match input.read(&mut frame) {
                Ok(length) => frame.truncate(length),
                Err(error) => {
                    let message = format!("cannot read the input: {error}");
                    let _ = failures.send(Reply::Failed(ErrorKind::Unavailable, message));
                    return;
                }
            }
        }
    });
    let mut frames = reprise_client::service::execute(client, ReceiverStream::new(frames)).await?;
    while let Some(frame) = frames.try_next().await?
        && replies.send(Reply::decode(&frame)?).is_ok()
    {}
    Ok(())
}

impl Replies {
    fn receive(&self) -> reprise_engine::Result<Reply> {
        while !interrupt::was_pressed() {
            match self.replies.recv_timeout(INTERRUPT_POLL) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::bug("the command ended without a result"));
                }
            }
        }
        Err(Error::new(ErrorKind::Cancelled, "the query was cancelled"))
    }

    /// Returns the next reply for the caller. Notes and progress are shown to the user on the way.
    pub fn next_reply(&mut self) -> Result<Reply> {
        loop {
            match self.receive()? {
                Reply::Note(label, message) => terminal::say(format!("{label}: {message}")),
                Reply::Waiting => terminal::say("waiting for another writer to finish"),
                Reply::Progress { view: None, done, total } => self.progress.show(done, total),
                Reply::Progress { view: Some(view), done, total } => {
                    self.progress.show_view(&view, done, total)
                }
                Reply::Idle => {}
                Reply::Problem(message) => return Err(Failure::ProblemsFound(message)),
                Reply::Failed(kind, message) => return Err(Error::new(kind, message).into()),
                other => return Ok(other),
            }
        }
    }
}

impl<C: Command> Call<C> {
    /// Gives each reply to `take`, and returns the command's output.
    pub fn finish_with(
        mut self,
        mut take: impl FnMut(Reply, &mut Replies) -> Result,
    ) -> Result<C::Output> {
        loop {
            match self.replies.next_reply()? {
                Reply::Done(output) => return C::output(output).ok_or_else(unexpected),
                other => take(other, &mut self.replies)?,
            }
        }
    }

    pub fn finish(self) -> Result<C::Output> {
        self.finish_with(|_, _| Err(unexpected()))
    }

    /// Finishes a command whose replies are the bytes of one JSON value, and returns that value
    /// too.
    pub fn finish_json<T: DeserializeOwned>(self) -> Result<(T, C::Output)> {
        let mut json = Vec::new();
        let output = self.finish_with(|reply, _| {
            let Reply::Bytes(bytes) = reply else { return Err(unexpected()) };
            json.extend(bytes);
            Ok(())
        })?;
        Ok((serde_json::from_slice(&json).map_err(|_| unexpected())?, output))
    }

    pub fn finish_tables(self, mut take: impl FnMut(Table<'_>) -> Result) -> Result<C::Output> {
        self.finish_with(|reply, call| {
            let Reply::Table(columns) = reply else { return Err(unexpected()) };
            take(Table { columns, page: Vec::new().into_iter(), call: Some(call) })
        })
    }
}

pub fn unexpected() -> Failure {
    Failure::Failed("the server's reply is not understood. It may be of another release".to_owned())
}

impl Iterator for Table<'_> {
    type Item = Result<Vec<Value>>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.page.len() == 0 {
            let call = self.call.take()?;
            match call.next_reply() {
                Ok(Reply::Rows(rows)) => {
                    self.page = rows.into_iter();
                    self.call = Some(call);
                }
                Ok(Reply::End) => return None,
                other => return Some(other.and(Err(unexpected()))),
            }
        }
        self.page.next().map(Ok)
    }
}
