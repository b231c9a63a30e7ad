//! `reprise minimize` and `reprise case save` both mask a selection and write it as a case.
//! `minimize` first searches for the fewest events that show the bug.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use reprise_engine::{ErrorKind, Value};
use reprise_replay::Spec;
use reprise_replay::case::{Budget, Criteria, Draft, Given, Pattern, Progress, Target, Written};

use super::Trials;
use crate::commands::replay::completed;
use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::interrupt;
use crate::output::{self, amount, count};
use crate::terminal::{self, printable};

const LISTED_EVENTS: usize = 30;

/// Find the fewest events that show a bug, and write them as a case
#[derive(Args)]
#[command(group = ArgGroup::new("bug").args(["fails_when", "check"]).required(true).multiple(true))]
#[command(mut_arg("to", |to| to.required(true).help("The URL of a build that has the bug")))]
#[command(after_help = "\
Examples:
  reprise minimize --to http://127.0.0.1:8080 --mock gateway=127.0.0.1:9001 \\
      --reset ./reset-db.sh --fails-when 'status = 500' --out double-charge.case
  reprise minimize --from '2024-03-15 10:00' --to http://127.0.0.1:8080 --secret password=env:PASSWORD \\
      --reset ./reset-db.sh --check ./books-balance.sh --repeat 5 --out race.case

Ctrl-C writes the smallest case so far. It exits 3 if the masked case does not show the bug.")]
pub struct Minimize {
    /// The most trials, after which the smallest case so far is written
    #[arg(long, value_name = "N", default_value = "1000", help_heading = "Trials")]
    max_trials: std::num::NonZeroU32,
    /// The longest time, after which the same happens
    #[arg(long, value_name = "DURATION", default_value = "1h", help_heading = "Trials")]
    max_time: humantime::Duration,
    #[command(flatten)]
    writing: Writing,
}

/// Write any selection as a case. Without --fails-when or --check, it expects the recorded answers
#[derive(Args)]
#[command(mut_arg("to", |to| to.help("The URL of a build on which the masked case is checked")))]
#[command(after_help = "\
Examples:
  reprise case save --entity orders/ORD-1 --follow trace --out ord-1.case
  reprise case save --trace 4bf92f35 --fails-when 'status = 500' --to http://127.0.0.1:8080 --out bug.case

With --to, it exits 3 if the masked case does not show the bug, or does not get the expected answers.")]
pub struct Save {
    /// A part of the answers that need not be as expected, such as created_at. May be repeated
    #[arg(long, value_name = "PATH", help_heading = "Case")]
    ignore: Vec<Given<Pattern>>,
    #[command(flatten)]
    writing: Writing,
}

#[derive(Args)]
#[command(mut_arg("name", |it| it.hide(true)), mut_arg("paused", |it| it.hide(true)))]
struct Writing {
    /// The case's file. It must not exist
    #[arg(long, value_name = "FILE", help_heading = "Case")]
    out: PathBuf,
    /// The bug is there if this SQL condition holds for some row of the run, as in 'status = 500'
    #[arg(long, value_name = "SQL", help_heading = "Case")]
    fails_when: Option<String>,
    /// Keep this field's values, although they look personal. `binary` keeps binary bodies. May be repeated
    #[arg(long, value_name = "FIELD", help_heading = "Case")]
    unmask: Vec<Given<Pattern>>,
    #[command(flatten)]
    trials: Trials,
    #[command(flatten)]
    spec: Spec,
}

impl Minimize {
    pub fn run(self, common: &Common) -> Result {
        let (draft, target) = self.writing.draft(Vec::new(), common)?;
        let target = target.ok_or_else(|| Failure::usage("give the target as --to"))?;
        let bench = self.writing.trials.bench(target);
        let budget = Budget { trials: self.max_trials.get(), time: *self.max_time };
        interrupt::include_termination().map_err(reprise_engine::Error::unavailable)?;
        let written = showing_progress(|report| {
            interrupt::catching(|| draft.minimize(bench, budget, report))
        });
        self.writing.finish(written?, common)
    }
}

impl Save {
    pub fn run(self, common: &Common) -> Result {
        let Writing { spec, trials, .. } = &self.writing;
        if spec.to.is_none() && trials.reset.is_some() {
            return Err(Failure::usage("--reset needs --to, as no case holds a command"));
        }
        let (draft, target) = self.writing.draft(self.ignore, common)?;
        let bench = target.map(|target| trials.bench(target));
        self.writing.finish(showing_progress(|report| draft.save(bench, report))?, common)
    }
}

/// A terminal shows each trial. A log gets a line only when the case has become smaller.
fn showing_progress<T>(work: impl FnOnce(&dyn Fn(Progress)) -> T) -> T {
    let line = terminal::status_line("", false);
    let shown = Cell::new(usize::MAX);
    work(&|Progress { trial, events, fewest }| {
        let events = amount(events as u64, "event");
        line.set_message(format!(
            "trial {trial} has {events}. The smallest case so far has {fewest}"
        ));
        if fewest < shown.replace(fewest) && line.is_hidden() && trial > 1 {
            terminal::say(format!(
                "trial {}: the bug shows with {}",
                trial - 1,
                amount(fewest as u64, "event")
            ));
        }
    })
}

impl Writing {
    fn draft(
        &self,
        ignore: Vec<Given<Pattern>>,
        common: &Common,
    ) -> Result<(Draft, Option<Target>)> {
        let spec = completed(self.spec.clone(), common)?;
        spec.check_for_case().map_err(Failure::usage)?;
        if self.out.exists() {
            return Err(Failure::Failed(format!(
                "{} exists. Remove it, or choose another name",
                self.out.display()
            )));
        }
        // No trial is worth running if its result cannot be written.
        super::file_beside(&self.out)?;
        let Trials { check, repeat, .. } = &self.trials;
        let criteria = Criteria {
            fails_when: self.fails_when.clone(),
            needs_check: check.is_some(),
            repeat: *repeat,
            ignore,
        };
        let store = common.open()?;
        let _planning = terminal::Progress::spinner("planning");
        let draft = Draft::new(&store, &spec, criteria, &self.unmask)?;
        terminal::say_each("note", &draft.notices);
        Ok((draft, Target::of(&spec)))
    }

    fn finish(&self, written: Written, common: &Common) -> Result {
        super::write_whole(&self.out, &written.text)?;
        let Written { events, selected, trials, listing, .. } = &written;
        let names = |names: &BTreeSet<String>| {
            Value::List(names.iter().cloned().map(Value::Text).collect())
        };
        let record = vec![
            ("file", Value::Text(self.out.display().to_string())),
            ("events", count(events.len() as u64)),
            ("selected", count(*selected as u64)),
            ("trials", count((*trials).into())),
            ("interrupted", Value::Bool(written.interruption.is_some())),
            ("checked", Value::Bool(written.is_checked)),
            ("credentials", names(&listing.credentials)),
            ("masked", names(&listing.masked)),
            ("remaining", names(&listing.remaining)),
        ];
        output::report(common.format(), &self.summary(&written), record)?;
        match (written.interruption.filter(|it| it.kind() != ErrorKind::Cancelled), written.problem)
        {
            (Some(error), _) => Err(error.into()),
            (None, Some(problem)) => Err(Failure::ProblemsFound(problem)),
            (None, None) => Ok(()),
        }
    }

    fn summary(&self, written: &Written) -> String {
        let Written { events, selected, trials, listing, .. } = written;
        let after = if *trials > 0 {
            format!(", after {}", amount((*trials).into(), "trial"))
        } else {
            String::new()
        };
        let mut lines = vec![format!(
            "Wrote {} with {} of {}{after}.",
            self.out.display(),
            events.len(),
            amount(*selected as u64, "event")
        )];
        if events.len() <= LISTED_EVENTS {
            lines.extend(events.iter().map(|event| format!("  {event}")));
        }
        let fields = [
            ("Credentials", &listing.credentials),
            ("Masked", &listing.masked),
            ("Left as recorded", &listing.remaining),
        ];
        for (label, names) in fields.into_iter().filter(|(_, names)| !names.is_empty()) {
            lines.push(format!("{label}: {}", Vec::from_iter(names.iter().cloned()).join(", ")));
        }
        let has_bug = self.fails_when.is_some() || self.trials.check.is_some();
        let check = match (written.is_checked, has_bug) {
            (true, true) => Some("The masked case shows the bug."),
            (true, false) => Some("The target passes the masked case."),
            _ => (*trials == 0)
                .then_some("It has not been tried. To check a case as it is written, give --to."),
        };
        lines.extend(check.map(str::to_owned));
        if written.interruption.is_some() {
            lines.push("The search ended early, so this may not be the smallest case.".to_owned());
        }
        lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
    }
}
