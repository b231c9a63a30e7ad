//! This module carries out a replay. One thread feeds it items, a second sends them when they are
//! due, and the caller's thread reads commands and saves the status.
//!
//! ```text
//! plan --> feed (masks, chaos) --> schedule --> sender --> batch or network --> journal
//! ```

mod batch;
mod bulk;
mod connections;
mod feed;
mod headers;
mod item;
mod network;
mod request;
mod schedule;
mod sender;
mod shuffler;
mod start;
mod topic;

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use reprise_model::{Error, Result};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

pub use self::batch::Appender;
use self::batch::Sink;
use self::feed::Feed;
use self::schedule::Schedule;
use self::sender::{Sender, Target};
pub use self::start::Setting;
use crate::destination::BodyForm;
use crate::mock::Mocks;
use crate::pace::Pacer;
use crate::runs::{Command, Journal, LockedRun, State, Status};
use crate::spec::Spec;

const POLL: Duration = Duration::from_millis(20);
const POLLS_PER_REPORT: u32 = 5;

/// Holds a replay that is planned and has sent nothing yet.
pub struct Run<'a> {
    locked: Option<LockedRun>,
    journal: Arc<Journal>,
    work: Work<'a>,
}

struct Work<'a> {
    spec: Spec,
    feed: Feed,
    pacer: Pacer,
    target: Target<'a>,
    mocks: Option<(Arc<Mocks>, Vec<TcpListener>)>,
}

impl Run<'_> {
    pub fn status(&self) -> Status {
        self.journal.status().clone()
    }

    /// Sends until the plan ends or the run is stopped. `watch` is called ten times a second.
    pub fn finish(self, mut watch: impl FnMut(&Status)) -> Result<Status> {
        let Self { mut locked, journal, work } = self;
        let (to_sender, commands) = unbounded_channel();
        let (ended, end) = mpsc::channel();
        let done = std::thread::scope(|scope| {
            scope.spawn(move || ended.send(work.run(commands)).is_ok());
            // This thread does the files, so that a slow disk makes no event late.
            for poll in 0.. {
                match end.recv_timeout(POLL) {
                    Ok(done) => return done,
                    Err(RecvTimeoutError::Disconnected) => break,
                    Err(RecvTimeoutError::Timeout) => {}
                }
                for command in locked.iter_mut().flat_map(LockedRun::commands) {
                    let _ = to_sender.send(command);
                }
                if poll % POLLS_PER_REPORT == 0 {
                    let status = journal.status().clone();
                    watch(&status);
                    if let Some(locked) = &locked {
                        // If saving keeps failing, the save at the end of the run reports that.
                        let _ = locked.save(&status);
                    }
                }
            }
            Err(Error::bug("the thread that sent the events died"))
        });
        let done = done.and_then(|is_through| journal.sync().map(|()| is_through));
        if done.is_err() {
            let _ = journal.flush();
        }
        let mut status = journal.status().clone();
        status.state = if matches!(done, Ok(true)) { State::Finished } else { State::Interrupted };
        status.seconds_left = None;
        status.error = done.as_ref().err().map(ToString::to_string);
        let saved = locked.map_or(Ok(()), |locked| locked.end(&status));
        done.and(saved).map(|()| status)
    }
}

impl Work<'_> {
    /// Sends the events. Returns `true` if it reached the end of the plan, and `false` if it was
    /// stopped.
    fn run(self, commands: UnboundedReceiver<Command>) -> Result<bool> {
        let Self { spec, mut feed, pacer, target, mocks } = self;
        let journal = feed.journal.clone();
        let head = feed.plan.head.clone();
        if let Target::Batch(batch) = &target
            && let Sink::Text(output) = &batch.sink
            && spec.sends_events_as_they_are()
            && matches!(batch.form, BodyForm::Json)
            && let Some(batches) = feed.plan.events.take_plain_batches()
        {
            return bulk::write(batches, &head, &mut **output.borrow_mut(), &journal)
                .map(|()| true);
        }
        let failures = std::mem::take(&mut feed.past.failures);
        let mut schedule = Schedule::new(feed.start(), pacer);
        schedule.steer(spec.paused, None);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Error::unavailable)?;
        runtime.block_on(async {
            let mocks = mocks.map(|(mocks, listeners)| mocks.serve(listeners));
            let sender = Sender::new(&target, &journal, schedule, failures, !spec.is_trial);
            let last_micros = head.span.unwrap_or_default().1;
            let concurrency = spec.concurrency.map_or(1, |count| count.get().into());
            let is_through = sender.run(concurrency, commands, &head.zone, last_micros).await?;
            if let Target::Network(network) = &target {
                for note in network.ids.notes() {
                    journal.status().note(note);
                }
            }
            if let Some(mocks) = mocks.filter(|_| is_through) {
                let linger =
                    spec.linger.as_deref().map_or(Duration::from_secs(1), |linger| **linger);
                mocks.finish(linger, last_micros).await?;
            }
            Ok(is_through)
        })
    }
}
