use std::io::Write;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use reprise_db::service::{ReplaySummary, Reply, Request};
use reprise_db::{Order, ReplayOptions, Value, Version};

use crate::arguments::Common;
use crate::failure::{Failure, Result};
use crate::output::{self, Format, amount, count};
use crate::store::{Store, unexpected};
use crate::terminal;

/// Write events to standard output as JSON Lines, in order and at a chosen pace
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise replay --from 2024-03-15 --until 2024-03-16 --speed 60x
  reprise replay --entity orders/ORD-1 --follow trace --order arrival --with-duplicates
  reprise replay --entity-type orders --where 'amount > 100' --dry-run")]
pub struct Replay {
    /// Only this entity type. --where may then use its fields
    #[arg(long, value_name = "NAME")]
    entity_type: Option<String>,
    /// An SQL condition on the columns of `events`
    #[arg(long = "where", value_name = "SQL")]
    condition: Option<String>,
    /// From this business time on
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Before this business time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only this entity. May be repeated
    #[arg(long, value_name = "TYPE/ID", value_parser = entity)]
    entity: Vec<(String, String)>,
    /// Only this trace. May be repeated
    #[arg(long, value_name = "ID")]
    trace: Vec<String>,
    /// Add the events that are linked to the selected ones
    #[arg(long, value_name = "LINK")]
    follow: Option<Link>,
    /// Replay what was recorded by this time, version or tag
    #[arg(long, value_name = "TIME|VERSION")]
    known_at: Option<String>,
    /// Also send each retry that the store dropped
    #[arg(long)]
    with_duplicates: bool,
    /// First send the earlier events of the selected entities, unpaced
    #[arg(long)]
    warm_up: bool,
    /// The order of the events
    #[arg(long, default_value = "timeline", ignore_case = true)]
    order: Sequence,
    /// How fast business time passes, such as 1x or 60x
    #[arg(long, default_value = "max", value_parser = speed)]
    speed: Speed,
    /// The most events in a second
    #[arg(long, value_name = "N", value_parser = above_zero)]
    rate: Option<f64>,
    /// The longest wait between two events, such as 2s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_gap: Option<Duration>,
    /// Where the events go: - is standard output
    #[arg(long = "to", value_name = "TARGET", default_value = "-", value_parser = ["-"])]
    _target: String,
    /// Print the count, the span and the duration, and send nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Link {
    /// By the same trace id
    Trace,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sequence {
    /// As things happened
    Timeline,
    /// As the store recorded them
    Arrival,
}

#[derive(Clone, Copy)]
struct Speed(Option<f64>);

fn entity(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('/')
        .map(|(entity_type, id)| (entity_type.to_owned(), id.to_owned()))
        .ok_or("give the type and the id, as in orders/ORD-1")
}

fn above_zero(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or("give a number above 0")
}

fn speed(text: &str) -> Result<Speed, &'static str> {
    let factor = || {
        above_zero(text.trim_end_matches(['x', 'X']))
            .map_err(|_| "give a factor such as 1x, 0.5x or 60x, or max")
    };
    Ok(Speed(if text.eq_ignore_ascii_case("max") { None } else { Some(factor()?) }))
}

impl Replay {
    pub fn run(self, common: &Common) -> Result {
        let dry_run = self.dry_run;
        if !dry_run && common.format.is_some_and(|format| format != Format::Jsonl) {
            return Err(Failure::Usage(
                "a replay writes JSON Lines. For another format, query `events` with `reprise sql`"
                    .to_owned(),
            ));
        }
        let (store, options) = (common.open()?, Box::new(self.options(common)));
        if dry_run { summarise(&store, options, common) } else { send(&store, options) }
    }

    fn options(self, common: &Common) -> ReplayOptions {
        let mut options = ReplayOptions::default();
        (options.known_at, options.timezone) = (self.known_at, common.timezone.clone());
        (options.pace.speed, options.pace.rate, options.pace.max_gap) =
            (self.speed.0, self.rate, self.max_gap);
        let selection = &mut options.selection;
        (selection.entity_type, selection.condition, selection.from, selection.until) =
            (self.entity_type, self.condition, self.from, self.until);
        (selection.entities, selection.traces, selection.follow_trace) =
            (self.entity, self.trace, self.follow.is_some());
        (selection.with_duplicates, selection.warm_up) = (self.with_duplicates, self.warm_up);
        selection.order = match self.order {
            Sequence::Timeline => Order::Timeline,
            Sequence::Arrival => Order::Arrival,
        };
        options
    }
}

fn send(store: &Store, options: Box<ReplayOptions>) -> Result {
    let is_paced = options.pace.speed.is_some() || options.pace.rate.is_some();
    let (mut out, mut is_empty, mut started) = (output::stdout(), true, None);
    let version: Version = store.call(Request::Replay(options)).finish_with(|reply, _| {
        let Reply::Lines(lines) = reply else { return Err(unexpected()) };
        is_empty = false;
        for (due, line) in lines {
            if let Some(due) = due.filter(|_| is_paced) {
                std::thread::sleep(
                    due.saturating_sub(started.get_or_insert_with(Instant::now).elapsed()),
                );
            }
            writeln!(out, "{line}")?;
            if is_paced {
                out.flush()?;
            }
        }
        Ok(())
    })?;
    if is_empty {
        terminal::say(format!("note: no event of version {version} matches the selection"));
    }
    Ok(out.flush()?)
}

fn summarise(store: &Store, options: Box<ReplayOptions>, common: &Common) -> Result {
    let summary: ReplaySummary = store.call(Request::SummariseReplay(options)).finish()?;
    let span = summary.span;
    let mut sentence =
        format!("Dry run: {} of version {}", amount(summary.events, "event"), summary.version);
    if let Some((first, last)) = &span {
        sentence += &format!(", from {first} to {last}");
    }
    let duration =
        Duration::from_millis(summary.duration.as_millis().try_into().unwrap_or(u64::MAX));
    sentence += &if duration.is_zero() {
        ", with no waits.".to_owned()
    } else {
        format!(", taking {}.", humantime::format_duration(duration))
    };
    let (first, last) = span.map_or((Value::Null, Value::Null), |(first, last)| {
        (Value::Time(first), Value::Time(last))
    });
    let record = vec![
        ("events", count(summary.events)),
        ("first_business_time", first),
        ("last_business_time", last),
        ("duration_seconds", Value::Float(duration.as_secs_f64())),
        ("version", Value::Integer(summary.version.0)),
    ];
    output::report(common.format(), &sentence, record)
}
