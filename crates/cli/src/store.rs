//! Sends a command to a folder or to a server, and takes its replies the same way from both.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use futures::TryStreamExt;
use reprise_client::Client;
use reprise_db::service::replay::{Plan, PlanRequest, Source};
use reprise_db::service::{
    Caller, Input, Internals, Planner, Reply, Request, execute, receive_plan,
};
use reprise_db::{Database, Error, ErrorKind, Value};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio_stream::wrappers::ReceiverStream;

use crate::failure::{Failure, Result};
use crate::interrupt;
use crate::terminal::{self, Progress};

const STACK_BYTES: usize = 64 << 20;
const FRAME_BYTES: usize = 256 << 10;
const REPLIES_AHEAD: usize = 4;
const LOOK_FOR_INTERRUPT: Duration = Duration::from_millis(50);

pub enum Store {
    Folder(Database),
    Server(Client, Runtime),
}

/// A command under way.
pub struct Call {
    replies: Receiver<Reply>,
    progress: Progress,
    /// Dropping it cancels the command.
    _wanted: Box<dyn Send>,
}

/// A result that is arriving.
pub struct Table<'a> {
    pub columns: Vec<String>,
    page: std::vec::IntoIter<Vec<Value>>,
    call: Option<&'a mut Call>,
}

impl Store {
    pub fn call(&self, request: Request) -> Call {
        self.call_showing(request, Progress::default())
    }

    pub fn call_showing(&self, request: Request, progress: Progress) -> Call {
        self.call_with(request, Input::new(io::empty()), progress)
    }

    pub fn call_with(&self, request: Request, input: Input, progress: Progress) -> Call {
        let (sender, replies) = mpsc::sync_channel(REPLIES_AHEAD);
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        // If the thread cannot start, the call ends without its last reply, which is reported.
        let wanted: Box<dyn Send> = match self {
            Self::Folder(database) => {
                let (database, running) =
                    database.for_request(Caller::Admin, request.description().as_deref());
                let _ = thread.spawn(move || {
                    execute(&database, request, input, move |reply| sender.send(reply).is_ok())
                });
                Box::new(running.cancellation())
            }
            Self::Server(client, runtime) => {
                let (client, runtime) = (client.clone(), runtime.handle().clone());
                let (wanted, unwanted) = tokio::sync::oneshot::channel::<()>();
                let _ = thread.spawn(move || {
                    let done = runtime.block_on(async {
                        tokio::select! {
                            done = relay(&client, &request, input, &sender) => done,
                            _ = unwanted => Ok(()),
                        }
                    });
                    let _ = done.map_err(|error| {
                        sender.send(Reply::Failed(error.kind(), error.to_string()))
                    });
                });
                Box::new(wanted)
            }
        };
        Call { replies, progress, _wanted: wanted }
    }
}

impl Source for Store {
    fn plan(&self, request: &PlanRequest) -> reprise_db::Result<Plan> {
        if let Self::Folder(database) = self {
            return Planner(database.clone()).plan(request);
        }
        let mut call = Some(self.call(Request::Plan(Box::new(request.clone()))));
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
) -> reprise_db::Result<()> {
    let (first, (sender, frames), failures) = (
        serde_json::to_vec(request).map_err(Error::bug)?,
        tokio::sync::mpsc::channel(2),
        replies.clone(),
    );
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
                    return drop(failures.send(Reply::Failed(
                        ErrorKind::Unavailable,
                        format!("cannot read the input: {error}"),
                    )));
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

impl Call {
    fn receive(&self) -> reprise_db::Result<Reply> {
        while !interrupt::was_pressed() {
            match self.replies.recv_timeout(LOOK_FOR_INTERRUPT) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::bug("the command ended without a result"));
                }
            }
        }
        Err(Error::new(ErrorKind::Cancelled, "the query was cancelled"))
    }

    /// The next reply that is not just for the user to see.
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

    /// Gives each reply to `take`, and returns the command's own result.
    pub fn finish_with<T: DeserializeOwned>(
        mut self,
        mut take: impl FnMut(Reply, &mut Self) -> Result,
    ) -> Result<T> {
        loop {
            match self.next_reply()? {
                Reply::Done(result) => {
                    return serde_json::from_value(result).map_err(|_| unexpected());
                }
                other => take(other, &mut self)?,
            }
        }
    }

    pub fn finish<T: DeserializeOwned>(self) -> Result<T> {
        self.finish_with(|_, _| Err(unexpected()))
    }

    pub fn finish_tables<T: DeserializeOwned>(
        self,
        mut take: impl FnMut(Table<'_>) -> Result,
    ) -> Result<T> {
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
                Ok(Reply::Rows(rows)) => (self.page, self.call) = (rows.into_iter(), Some(call)),
                Ok(Reply::End) => return None,
                other => return Some(other.and(Err(unexpected()))),
            }
        }
        self.page.next().map(Ok)
    }
}
