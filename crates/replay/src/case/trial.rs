//! Sends a case to a target once, and finds out whether the bug is there.

use std::path::Path;

use reprise_model::names::quote;
use reprise_model::{Error, Result};
use reprise_scratch::in_temporary_folder;

use super::verdict::{self, Verdict};
use super::{Case, Target, shell};
use crate::message::Substitutes;
use crate::runs::{Command, Condition, Row, Runs, State};
use crate::send::{Appender, Run, Setting};

const RUN: &str = "trial";
/// With these statuses a shell says that it could not run a command, or a test says that it cannot
/// tell.
const NO_VERDICT: std::ops::RangeInclusive<i32> = 125..=127;

/// A bench is what a trial needs: a target, and the commands that reset and check it.
#[derive(Clone)]
pub struct Bench<'a> {
    pub target: Target,
    pub reset: Option<String>,
    pub check: Option<String>,
    pub open_store: fn(&Path) -> Result<Appender>,
    /// Once this returns true, a trial ends with an error of the kind `Cancelled`.
    pub is_stopped: &'a dyn Fn() -> bool,
}

pub struct Trial {
    pub verdict: Verdict,
    /// These are the notes of the trial's last run.
    pub notes: Vec<String>,
    pub(super) rows: Vec<Row>,
}

impl Trial {
    pub fn has_bug(&self) -> bool {
        matches!(self.verdict, Verdict::Bug(_))
    }
}

impl Bench<'_> {
    /// Runs a case, as often as `repeat` asks. An error is no verdict, and means that a command has
    /// failed or the target is out of reach.
    pub fn try_case(&self, case: &Case) -> Result<Trial> {
        if case.criteria.needs_check && self.check.is_none() {
            return Err(Error::invalid(
                "a command tells whether this case's bug is there. Give it as --check",
            ));
        }
        let case = &case.replacing(&Substitutes::new(
            self.real_values(case)?.iter().map(|(it, real)| (&**it, &**real)),
        ))?;
        let mut trial = self.run(case)?;
        for _ in 1..case.criteria.repeat.map_or(1, u32::from) {
            if !matches!(trial.verdict, Verdict::Fixed) {
                break;
            }
            trial = self.run(case)?;
        }
        Ok(trial)
    }

    /// Pairs each of a case's `secrets` with the value that `--secret` gives it.
    pub(super) fn real_values(&self, case: &Case) -> Result<Vec<(String, String)>> {
        let value = |stand_in: &String| {
            let given = self.target.secret.iter().find(|secret| secret.label() == *stand_in);
            let given = given.ok_or_else(|| {
                let flag = quote(&format!("{stand_in}=env:VARIABLE"));
                Error::invalid(format!(
                    "the case needs the real value of one that is masked. Give --secret {flag}"
                ))
            })?;
            Ok((stand_in.clone(), given.place.read().map_err(|error| error.at("--secret"))?))
        };
        case.secrets.iter().map(value).collect()
    }

    fn run(&self, case: &Case) -> Result<Trial> {
        let folder = tempfile::tempdir().map_err(in_temporary_folder)?;
        let runs = Runs::of_store(folder.path());
        let mut spec = case.settings.spec_for(&self.target)?;
        spec.name = Some(RUN.to_owned());
        spec.check()?;
        if let Some(reset) = &self.reset
            && let ended = shell::run(reset, self.is_stopped)?
            && !ended.status.success()
        {
            return Err(Error::unavailable(format!("--reset failed with {}", ended.summary)));
        }
        let output = Box::new(std::io::sink());
        let setting =
            Setting { source: case, runs: runs.clone(), output, open_store: self.open_store };
        let status = Run::start(spec, setting)?.finish(|_| {
            if (self.is_stopped)() {
                // The run may have ended by itself in the meantime.
                let _ = runs.control(RUN, Command::Stop);
            }
        });
        // Ctrl-C may also have ended the target, and is the better reason.
        if (self.is_stopped)() || status.as_ref().is_ok_and(|it| it.state != State::Finished) {
            return Err(shell::stopped());
        }
        let mut notes = status?.notes;
        let rows = runs.find(RUN)?.1.rows()?.collect::<Result<Vec<Row>>>()?;
        let bug = self.bug(case, &runs)?;
        let verdict = bug.map_or_else(|| verdict::of_answers(case, &rows), Verdict::Bug);
        if matches!(verdict, Verdict::Fixed) {
            notes.extend(verdict::new_failures(case, &rows));
        }
        Ok(Trial { verdict, notes, rows })
    }

    /// Says how the condition or the check shows the bug, if one does.
    fn bug(&self, case: &Case, runs: &Runs) -> Result<Option<String>> {
        if let Some(text) = &case.criteria.fails_when {
            let found = Condition::unchecked(text, &case.settings.zone()).met_by(runs, RUN);
            if let Some(found) = found.map_err(|error| error.at(text))? {
                return Ok(Some(format!("{text} holds for {}", found.first)));
            }
        }
        let Some(check) = &self.check else { return Ok(None) };
        let ended = shell::run(check, self.is_stopped)?;
        match ended.status.code() {
            Some(0) => Ok(None),
            Some(code) if !NO_VERDICT.contains(&code) => {
                Ok(Some(format!("--check failed with {}", ended.summary)))
            }
            _ => Err(Error::unavailable(format!(
                "--check could not tell, and ended with {}",
                ended.summary
            ))),
        }
    }
}
