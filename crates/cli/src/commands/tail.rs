//! `reprise tail` prints events or a view's changes as they arrive. With a cluster it resumes at
//! another server after a failure.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::Args;
use reprise_engine::{EventFilter, FeedRequest, Input, Membership, Reply, Start, Topic, command};

use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, Format};
use crate::store::{Store, unexpected};
use crate::terminal::{self, Progress};

/// With several servers, it goes on at another one unless they all fail for this long.
const RETRY_FOR: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A call that has lasted this long was not one more failed try, even if no event came.
const WORKING_AFTER: Duration = Duration::from_secs(30);

/// Follow events, or a view's changes, as JSON Lines
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise tail --entity-type orders              what arrives from now on
  reprise tail --after 0 --entity-id ORD-1       what is stored, and then what arrives
  reprise tail --view gmv
  reprise tail --consumer billing --no-follow    what this consumer has not printed yet")]
pub struct Tail {
    /// Only this entity type. May be repeated
    #[arg(long, value_name = "NAME")]
    entity_type: Vec<String>,
    /// Only this entity. May be repeated
    #[arg(long, value_name = "ID")]
    entity_id: Vec<String>,
    /// Only this event type. May be repeated
    #[arg(long, value_name = "NAME")]
    event_type: Vec<String>,
    /// The changes of this view, instead of events
    #[arg(long, value_name = "NAME", conflicts_with_all = ["entity_type", "entity_id", "event_type"])]
    view: Option<String>,
    /// Start after this position, or for a view this version [default: now, or 0 with --consumer or --no-follow]
    #[arg(long, value_name = "N")]
    after: Option<i64>,
    /// A name under which the store remembers what was printed. The next run goes on from there
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// Share the consumer's events with its other connections to a server
    #[arg(long, requires = "consumer")]
    shared: bool,
    /// Also print the consumer's parked events, which takes them off that list
    #[arg(long, requires = "consumer")]
    retry_parked: bool,
    /// Stop when there is no more, rather than wait
    #[arg(long)]
    no_follow: bool,
    /// Stop after so many lines
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<u64>,
}

impl Tail {
    pub fn run(self, common: &Common) -> Result {
        if common.format.is_some_and(|format| format.printed() != Some(Format::Jsonl)) {
            return Err(Failure::usage(
                "tail writes JSON Lines. For another format, use `reprise sql`",
            ));
        } else if self.shared && !common.is_server() {
            return Err(Failure::usage(
                "a server shares out the events, so --shared needs its URL as --store",
            ));
        }
        let store = common.open()?;
        let feed = self.feed();
        if matches!(feed.start, Start::Now) {
            terminal::say("note: following from now on. --after 0 starts at the beginning");
        }
        let follows = !self.no_follow;
        let limit = self.limit;
        let mut request = command::Tail { feed, timezone: common.timezone.clone(), follows, limit };
        let has_others = common.for_each_server().len() > 1;
        let mut failing_since = None;
        loop {
            let started = Instant::now();
            let mut has_answered = false;
            let error = match print(&store, &mut request, has_others, &mut has_answered) {
                Err(Failure::Store(error)) if has_others && error.is_transient() => error,
                done => return done,
            };
            if has_answered || started.elapsed() >= WORKING_AFTER {
                failing_since = None;
            }
            if failing_since.get_or_insert_with(Instant::now).elapsed() > RETRY_FOR {
                return Err(error.into());
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn feed(&self) -> FeedRequest {
        let mut filter = EventFilter::default();
        filter.entity_types = self.entity_type.clone();
        filter.entity_ids = self.entity_id.clone();
        filter.event_types = self.event_type.clone();
        let usual_start =
            if self.consumer.is_some() || self.no_follow { Start::After(0) } else { Start::Now };
        FeedRequest {
            start: self.after.map_or(usual_start, Start::After),
            topic: self.view.clone().map_or(Topic::Events(filter), Topic::Changelog),
            consumer: self.consumer.clone().map(|name| Membership {
                is_shared: self.shared,
                retries_parked: self.retry_parked,
                ..Membership::new(name)
            }),
            holder: None,
        }
    }
}

/// Prints the lines of one call, and updates `request` so that it would go on after them. If it
/// `may_resume`, it holds lines back until their cursor has come, so that none is printed twice.
fn print(
    store: &Store,
    request: &mut command::Tail,
    may_resume: bool,
    has_answered: &mut bool,
) -> Result {
    let (printed, mut say_printed) = io::pipe()?;
    let mut out = output::stdout();
    let is_named = request.feed.consumer.is_some();
    let mut held = Vec::new();
    let call = store.call_with(request.clone(), Input::new(printed), Progress::default());
    call.finish_with(|reply, _| {
        let Reply::Lines(lines, cursor) = reply else { return Err(unexpected()) };
        *has_answered = true;
        held.extend(lines);
        if may_resume && !is_named && cursor.is_none() {
            return Ok(());
        }
        request.limit = request.limit.map(|left| left.saturating_sub(held.len() as u64));
        if let Some(cursor) = cursor.filter(|_| !is_named) {
            request.feed.start = Start::Cursor(cursor);
        }
        held.drain(..).try_for_each(|line| writeln!(out, "{line}"))?;
        out.flush()?;
        // If the other end has failed, the next reply says why.
        if is_named {
            let _ = say_printed.write_all(&[0]);
        }
        Ok(())
    })?;
    held.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    Ok(out.flush()?)
}
