//! A draft makes a case of a selection. It masks the events, searches for the fewest that show the
//! bug if asked to, and tries the written file once more, since masking may have hidden the bug.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::{Duration, Instant};

use reprise_model::names::mentions;
use reprise_model::{Error, ErrorKind, Result};

use super::masks::{CaseMasks, Listing};
use super::search::Search;
use super::{Bench, Case, Criteria, Expected, Trial, Verdict, prerequisites, shell};
use crate::given::Given;
use crate::message::{Pattern, Substitutes};
use crate::plan::PlanProvider;
use crate::runs::{Condition, Recorded};
use crate::spec::Spec;

/// This condition fails a case that has neither a condition nor an answer to expect.
const ANY_FAILURE: &str = "outcome = 'failed'";

pub struct Draft {
    recorded: Case,
    masked: Case,
    masks: CaseMasks,
    pub notices: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Budget {
    pub trials: u32,
    pub time: Duration,
}

#[derive(Clone, Copy)]
pub struct Progress {
    /// The trial with this number is starting.
    pub trial: u32,
    /// It has this many events.
    pub events: usize,
    /// The smallest case that has shown the bug so far has this many events.
    pub fewest: usize,
}

/// Holds the text of a case's file, and what there is to report about it.
pub struct Written {
    pub text: String,
    /// Describes each event in words.
    pub events: Vec<String>,
    pub selected: usize,
    pub trials: u32,
    pub listing: Listing,
    /// This ended the search early. Its kind is `Cancelled` if nothing went wrong.
    pub interruption: Option<Error>,
    /// This is set if the masked case has been tried, and behaved as it should.
    pub is_checked: bool,
    /// If the masked case did not behave as it should, this says why.
    pub problem: Option<String>,
}

/// Runs trials, and counts them.
struct Trials<'a> {
    bench: Bench<'a>,
    most: u32,
    count: Cell<u32>,
    fewest: Cell<usize>,
    report: &'a dyn Fn(Progress),
    /// In the last trial with the bug, the mocks gave the recordings at these positions.
    served: RefCell<HashSet<i64>>,
}

impl<'a> Trials<'a> {
    fn new(bench: Bench<'a>, most: u32, events: usize, report: &'a dyn Fn(Progress)) -> Self {
        Self {
            bench,
            most,
            count: 0.into(),
            fewest: events.into(),
            report,
            served: RefCell::default(),
        }
    }

    fn run(&self, case: &Case) -> Result<Trial> {
        if self.count.get() == self.most || (self.bench.is_stopped)() {
            return Err(shell::stopped());
        }
        self.count.update(|count| count + 1);
        let events = case.sent().count();
        (self.report)(Progress { trial: self.count.get(), events, fewest: self.fewest.get() });
        let trial = self.bench.try_case(case)?;
        if trial.has_bug() {
            self.fewest.set(events);
            self.served.replace(
                trial.rows.iter().filter_map(|it| Some(it.recorded.as_ref()?.position)).collect(),
            );
        }
        Ok(trial)
    }
}

fn why_not(trial: &Trial) -> String {
    let reason = match &trial.verdict {
        Verdict::Unclear(why) | Verdict::Changed(why) => Some(why),
        _ => None,
    };
    reason.into_iter().chain(&trial.notes).map(|line| format!("\n  {line}")).collect()
}

impl Draft {
    pub fn new(
        source: &dyn PlanProvider,
        spec: &Spec,
        criteria: Criteria,
        unmasked: &[Given<Pattern>],
    ) -> Result<Self> {
        let (recorded, head) = Case::select(source, spec, criteria)?;
        if let Some(text) = &recorded.criteria.fails_when {
            Condition::new(text, &head.zone).map_err(|error| error.at("--fails-when"))?;
        }
        let mut masks = CaseMasks::new(&spec.mask, unmasked, &head.schemas);
        let masked = masks.apply(&recorded, |_| false)?;
        masks.check()?;
        let mut secrets = spec.load_secrets()?;
        if spec.reads_secrets() {
            for entry in recorded.sent().chain(masked.sent()) {
                if let Some(mut call) = entry.parsed()?.call {
                    secrets.survey(0, &mut call);
                }
            }
        }
        secrets.check()?;
        Ok(Self { recorded, masked, masks, notices: head.notices })
    }

    /// A secret for one login name must also find that name's stand-in.
    fn with_masked_logins<'a>(&self, mut bench: Bench<'a>) -> Result<Bench<'a>> {
        let substitutes = self.masks.substitutes();
        for secret in bench.target.secret.clone() {
            if let Some(login) = secret.login.as_ref().and_then(|login| substitutes.in_text(login))
            {
                bench
                    .target
                    .secret
                    .push(format!("{}@{login}={}", secret.name, secret.place).parse()?);
            }
        }
        Ok(bench)
    }

    /// Writes all selected events as a case. Without a condition or a check, their recorded answers
    /// are expected.
    pub fn save(mut self, bench: Option<Bench<'_>>, report: &dyn Fn(Progress)) -> Result<Written> {
        let criteria = &self.masked.criteria;
        let has_bug = criteria.fails_when.is_some() || criteria.needs_check;
        if !has_bug {
            expect_recorded_answers(&mut self.masked)?;
        }
        let mut written = self.written(&self.masked)?;
        let Some(bench) = bench else { return Ok(written) };
        let trials =
            Trials::new(self.with_masked_logins(bench)?, u32::MAX, written.selected, report);
        let trial = trials.run(&Case::read(&written.text)?)?;
        match trial.verdict {
            Verdict::Bug(why) | Verdict::Unclear(why) | Verdict::Changed(why) if !has_bug => {
                written.problem = Some(format!(
                    "the target does not pass the case. If it needs a masked value, give --unmask: {why}"
                ));
            }
            Verdict::Bug(_) => written.is_checked = true,
            Verdict::Fixed if !has_bug => written.is_checked = true,
            _ => {
                refuse_without_bug(&trials.run(&self.recorded)?)?;
                written = self.with_secrets(self.masked.clone(), &trials)?;
            }
        }
        Ok(Written { trials: trials.count.get(), ..written })
    }

    pub fn minimize(
        self,
        bench: Bench<'_>,
        budget: Budget,
        report: &dyn Fn(Progress),
    ) -> Result<Written> {
        let started = Instant::now();
        let is_stopped = || (bench.is_stopped)() || started.elapsed() > budget.time;
        let bench = self.with_masked_logins(Bench { is_stopped: &is_stopped, ..bench.clone() })?;
        let trials = Trials::new(bench, budget.trials, self.masked.sent().count(), report);
        let shows_masked = self.try_ends(&trials).map_err(|error| match error.kind() {
            ErrorKind::Cancelled => Error::invalid(
                "it was stopped, or its budget ended, before the first trials were through",
            ),
            _ => error,
        })?;
        let whole = if shows_masked { &self.masked } else { &self.recorded };
        let required = prerequisites::of(whole)?;
        let mut trial = |numbers: &[usize]| Ok(trials.run(&whole.part(numbers))?.has_bug());
        let mut search = Search::new(&required, &mut trial);
        let searched = search.run(&prerequisites::groupings(whole));
        let mut case = self.masked.part(&search.fewest);
        let served = trials.served.take();
        case.entries.retain(|it| {
            it.is_sent() || !it.trace().is_empty() || served.contains(&it.stored.position.0)
        });
        let unchecked = self.written(&case)?;
        let checked = searched.and_then(|()| {
            if trials.run(&Case::read(&unchecked.text)?)?.has_bug() {
                Ok(Written { is_checked: true, ..self.written(&case)? })
            } else {
                self.with_secrets(case, &trials)
            }
        });
        let problem = (!shows_masked)
            .then(|| "the bug needs some of the masked values. Keep them with --unmask".to_owned());
        let written = checked.unwrap_or_else(|error| Written {
            interruption: Some(error),
            is_checked: shows_masked,
            problem,
            ..unchecked
        });
        Ok(Written { trials: trials.count.get(), ..written })
    }

    /// Tries the case with all events and with none. Returns whether the masked events show the
    /// bug.
    fn try_ends(&self, trials: &Trials<'_>) -> Result<bool> {
        let masked = trials.run(&self.masked)?;
        let shows_masked = masked.has_bug();
        if !shows_masked {
            let is_same = self.masks.real_values().next().is_none();
            let recorded = if is_same { masked } else { trials.run(&self.recorded)? };
            refuse_without_bug(&recorded)?;
        }
        refuse_with_bug(trials, &self.masked)?;
        Ok(shows_masked)
    }

    /// Finds the fewest masked values without which a case does not show the bug.
    fn with_secrets(&self, mut case: Case, trials: &Trials<'_>) -> Result<Written> {
        let text = case.write()?;
        let mut values: Vec<(&str, &str)> =
            self.masks.real_values().filter(|(it, _)| mentions(text.as_bytes(), it)).collect();
        values.sort_by_cached_key(|(stand_in, _)| text.find(stand_in));
        let mut trial = |numbers: &[usize]| {
            let real = Substitutes::new(numbers.iter().map(|number| values[*number]));
            Ok(trials.run(&case.replacing(&real)?)?.has_bug())
        };
        if values.is_empty() || !trial(&Vec::from_iter(0..values.len()))? {
            let problem = "the masked case did not show the bug when it was checked. If the bug shows only sometimes, give --repeat, and otherwise --unmask";
            return Ok(Written { problem: Some(problem.to_owned()), ..self.written(&case)? });
        }
        let required = vec![Vec::new(); values.len()];
        let mut search = Search::new(&required, &mut trial);
        search.run(&[])?;
        let needed: Vec<(&str, &str)> =
            search.fewest.iter().map(|number| values[*number]).collect();
        case.secrets = needed.iter().map(|(stand_in, _)| (*stand_in).to_owned()).collect();
        let lines =
            needed.iter().map(|(stand_in, real)| format!("\n  {stand_in} stands for {real}"));
        let problem = format!(
            "the bug shows only with the real value of some that are masked, so the case asks for each as --secret STAND_IN=env:VARIABLE. \
             If they are test data, write it again with --unmask and their field{}",
            lines.collect::<String>()
        );
        Ok(Written { problem: Some(problem), ..self.written(&case)? })
    }

    fn written(&self, case: &Case) -> Result<Written> {
        let mut events = Vec::new();
        for entry in case.sent() {
            let event = &entry.stored.event;
            let call = entry.parsed()?.call.map(|call| format!("{} {}", call.method, call.path));
            events.push(call.unwrap_or_else(|| {
                format!("{}/{}, event {}", event.entity_type, event.entity_id, event.event_id)
            }));
        }
        Ok(Written {
            text: case.write()?,
            events,
            selected: self.masked.sent().count(),
            trials: 0,
            listing: self.masks.listing(case)?,
            interruption: None,
            is_checked: false,
            problem: None,
        })
    }
}

fn refuse_without_bug(whole: &Trial) -> Result<()> {
    if whole.has_bug() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the whole selection does not show the bug. If it shows only sometimes, give --repeat{}",
        why_not(whole)
    )))
}

/// Fails if the bug shows without any event. Only a check can find that, since such a run has no
/// rows.
fn refuse_with_bug(trials: &Trials<'_>, case: &Case) -> Result<()> {
    if !case.criteria.needs_check {
        return Ok(());
    }
    match trials.run(&case.part(&[]))?.verdict {
        Verdict::Bug(why) => Err(Error::invalid(format!(
            "the bug shows without any event, so the reset does not undo it or the check always fails: {why}"
        ))),
        _ => Ok(()),
    }
}

fn expect_recorded_answers(case: &mut Case) -> Result<()> {
    for entry in case.entries.iter_mut().filter(|entry| entry.is_sent()) {
        match entry.parsed()?.call.map(|call| Recorded::of(0, &call)) {
            Some(Recorded { status: Some(status), answer, .. }) => {
                entry.expected = Expected::of_answer(Some(status), answer);
            }
            _ => case.criteria.fails_when = Some(ANY_FAILURE.to_owned()),
        }
    }
    Ok(())
}
