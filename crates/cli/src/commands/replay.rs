//! `reprise replay` starts or resumes a run, shows its progress and prints its receipt.
//! `reprise run` steers one from another terminal. The events are always sent from this process,
//! even if a server plans them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use indicatif::HumanCount;
use reprise_engine::{Engine, ErrorKind, Host, Value, Zone, command, open_target};
use reprise_replay::{
    Condition, Destination, PlanProvider, Run, Runs, Setting, Spec, State, Status,
};

use crate::common::{Common, DEFAULT_STORE, folder_only};
use crate::failure::{Failure, Result, read_text};
use crate::output::{self, Format, amount, count};
use crate::store::Store;
use crate::terminal::{self, Progress};

/// Send events to standard output, a file, a service or another store, in order and at a chosen pace
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise replay --from 2024-03-15 --until 2024-03-16 --speed 60x
  reprise replay --entity-type orders --where 'amount > 100' --dry-run
  reprise replay --to 'http://127.0.0.1:8080/orders/{entity_id}' --body payload --concurrency 32
  reprise replay --entity orders/ORD-1 --follow trace --order arrival --with-duplicates \\
      --to http://127.0.0.1:8080 --mock gateway=127.0.0.1:9001 --name bug
  reprise replay --resume bug

It exits 3 if an event fails, a call to a mock matches no recording, or a row misses --expect.")]
pub struct Replay {
    /// Print the count, the span and the duration, and send nothing
    #[arg(long, conflicts_with = "resume")]
    dry_run: bool,
    /// Go on with an interrupted run
    #[arg(long, value_name = "NAME")]
    resume: Option<String>,
    /// With a server as --store, the local store that keeps the run [default: ./reprise-data]
    #[arg(long, value_name = "PATH")]
    run_store: Option<PathBuf>,
    /// An SQL condition that every row of the run must meet, such as 'status < 500'
    #[arg(long, value_name = "SQL", conflicts_with = "dry_run")]
    expect: Option<String>,
    #[command(flatten)]
    spec: Spec,
}

/// Steer a replay that is under way, from another terminal
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise run bug pause
  reprise run bug step 5
  reprise run bug speed 10x
  reprise sql 'SELECT * FROM system.runs'")]
pub struct Steer {
    /// The run's name
    name: String,
    /// pause, resume, step [N], speed FACTOR or stop
    #[arg(required = true, num_args = 1..=2)]
    command: Vec<String>,
}

/// Completes a spec with the time zone, and with the text of `--body @FILE`.
pub fn completed(mut spec: Spec, common: &Common) -> Result<Spec> {
    spec.zone.clone_from(&common.timezone);
    if let Some(body) = spec.body.take_if(|body| body.starts_with('@')) {
        spec.template = Some(read_text(Path::new(&body[1..]))?);
    }
    Ok(spec)
}

impl Steer {
    pub fn run(self, common: &Common) -> Result {
        let command = self.command.join(" ");
        command.parse::<reprise_replay::Command>().map_err(Failure::usage)?;
        common.open()?.call(command::SteerRun { name: self.name, command }).finish()
    }
}

impl Replay {
    pub fn run(self, common: &Common) -> Result {
        let Self { dry_run, resume, run_store, expect, spec } = self;
        let spec = completed(spec, common)?;
        let zone = common.timezone.clone().unwrap_or(Zone::UTC);
        let expected = expect.map(|text| Condition::new(&text, &zone)).transpose();
        let expected = expected.map_err(|error| Failure::usage(error.at("--expect")))?;
        if expected.is_some() && resume.is_none() && !spec.is_kept() {
            return Err(Failure::usage("--expect needs a URL as --to, or a --name"));
        } else if run_store.is_some() && !common.is_server() {
            return Err(Failure::usage(
                "--run-store is for a server's URL. A folder keeps its own runs",
            ));
        } else if resume.is_none() {
            spec.check().map_err(Failure::usage)?;
            let writes_events = !dry_run && matches!(spec.destination(), Destination::Output);
            if writes_events
                && common.format.is_some_and(|format| format.printed() != Some(Format::Jsonl))
            {
                return Err(Failure::usage(
                    "a replay writes JSON Lines. For another format, use `reprise export`",
                ));
            }
        }
        let store = common.open()?;
        if dry_run {
            return summarise(&store, &spec, common);
        }
        let runs = match &store {
            Store::Folder(engine) => engine.runs(),
            Store::Server(..) => {
                local_runs(run_store.as_deref(), resume.is_none() && spec.needs_a_store())?
            }
        };
        let planning = Progress::spinner("planning");
        let setting = Setting {
            source: &store,
            runs: runs.clone(),
            output: Box::new(std::io::stdout()),
            open_store: open_target,
        };
        let run = match resume {
            Some(name) => Run::resume(&name, spec, setting),
            None => Run::start(spec, setting),
        };
        drop(planning);
        let status = send(run?, common.format())?;
        let mut problems = Vec::new();
        if status.failed + status.unmatched_calls > 0 {
            let events = amount(status.failed, "event");
            let calls = amount(status.unmatched_calls, "call");
            problems.push(format!("{events} failed, and {calls} matched no recording"));
        }
        if expected.is_some() && status.delivered + status.failed == 0 {
            problems.push("no event was sent, so --expect has checked nothing".to_owned());
        } else if let Some((expected, name)) = expected.zip(status.name)
            && let Some(found) = expected.missed_by(&runs, &name).map_err(|it| it.at("--expect"))?
        {
            let rows = amount(found.rows as u64, "row");
            problems
                .push(format!("--expect does not hold for {rows}. The first is {}", found.first));
        }
        if problems.is_empty() { Ok(()) } else { Err(Failure::ProblemsFound(problems.join("; "))) }
    }
}

fn local_runs(folder: Option<&Path>, creates: bool) -> Result<Runs> {
    let folder = folder_only(folder.unwrap_or(Path::new(DEFAULT_STORE)))?;
    Ok(if creates { Engine::open(Host::default(), folder)?.runs() } else { Runs::of_store(folder) })
}

fn send(run: Run<'_>, format: Format) -> Result<Status> {
    let start = run.status();
    terminal::say_each("note", &start.notes);
    let writes_events = start.target == "-";
    let line = (!writes_events).then(|| terminal::status_line("", true));
    let ended = run.finish(|status| {
        if let Some(line) = &line {
            line.set_length(status.selected);
            line.set_position(status.done());
            line.set_message(terminal::printable(&progress(status)));
        }
    });
    drop(line);
    let advice = start.name.as_ref().map(|name| {
        format!(
            "Go on with `reprise replay --resume {}`",
            shlex::try_quote(name).unwrap_or_default()
        )
    });
    let status = ended.map_err(|error| match &advice {
        _ if error.kind() == ErrorKind::Cancelled && writes_events => Failure::ClosedPipe,
        Some(advice) => Failure::Failed(format!("{error}. {advice}")),
        None => error.into(),
    })?;
    terminal::say_each("note", &status.notes[start.notes.len()..]);
    terminal::say_each("problem", &status.problems);
    if !writes_events {
        output::report(format, &receipt(&status), record(&status))?;
    } else if status.name.is_some() {
        terminal::say(receipt(&status));
    }
    if status.state != State::Finished {
        Err(Failure::Failed(format!("the run was stopped. {}", advice.unwrap_or_default())))
    } else {
        Ok(status)
    }
}

fn progress(status: &Status) -> String {
    let mut parts = vec![
        format!("{} of {} sent", HumanCount(status.delivered), HumanCount(status.selected)),
        format!("{} failed", status.failed),
    ];
    parts.extend(status.clock.as_ref().map(|clock| format!("at {clock}")));
    parts.extend(match status.state {
        State::Paused => Some("paused".to_owned()),
        _ => status.seconds_left.map(|seconds| {
            format!(
                "{} left",
                humantime::format_duration(Duration::from_secs(seconds.ceil() as u64))
            )
        }),
    });
    status.name.iter().map(|name| format!("{name}: ")).chain([parts.join(", ")]).collect()
}

fn receipt(status: &Status) -> String {
    let Status { selected, delivered, failed, skipped, held_back, version, .. } = status;
    let mut text = status
        .name
        .as_ref()
        .map_or_else(String::new, |name| format!("Run {}: ", terminal::printable(name)));
    text += &format!(
        "{selected} selected = {delivered} delivered + {failed} failed + {skipped} skipped"
    );
    if *held_back > 0 {
        text += &format!(" ({held_back} held back after a failure of their entity)");
    }
    if status.calls > 0 {
        let calls = amount(status.calls, "call");
        text += &format!(". {calls} to mocks, {} unmatched", status.unmatched_calls);
    }
    text + &format!(
        ". Version {version}, plan {}.",
        status.plan_hash.as_deref().unwrap_or("unfinished")
    )
}

fn record(status: &Status) -> Vec<(&'static str, Value)> {
    let text = |text: &Option<String>| text.clone().map_or(Value::Null, Value::Text);
    vec![
        ("name", text(&status.name)),
        ("selected", count(status.selected)),
        ("delivered", count(status.delivered)),
        ("failed", count(status.failed)),
        ("skipped", count(status.skipped)),
        ("held_back", count(status.held_back)),
        ("calls", count(status.calls)),
        ("unmatched_calls", count(status.unmatched_calls)),
        ("version", Value::Integer(status.version)),
        ("plan_hash", text(&status.plan_hash)),
    ]
}

fn summarise(store: &Store, spec: &Spec, common: &Common) -> Result {
    let planning = Progress::spinner("planning");
    let plan = store.plan(&spec.plan_request())?;
    let head = plan.head.clone();
    let summary = plan.summarise(spec.pace())?;
    drop(planning);
    terminal::say_each("note", &head.notices);
    let span = summary.span.map(|(first, last)| (head.zone.format(first), head.zone.format(last)));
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
