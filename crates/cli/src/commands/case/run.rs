//! `reprise case run` tries cases on a build. Its exit status suits `git bisect run`: only a case
//! that shows its bug marks the build as bad.

use std::path::{Path, PathBuf};

use clap::Args;
use reprise_engine::Value;
use reprise_replay::case::{Bench, Target, Verdict};
use walkdir::WalkDir;

use super::Trials;
use crate::common::Common;
use crate::failure::{Failure, Result};
use crate::junit::{self, Outcome};
use crate::output::{self, Format, amount};
use crate::terminal::{self, Progress, printable};

/// Try cases on a build. It needs no store, and starts the mocks itself
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise case run double-charge.case --to http://127.0.0.1:8080 --reset ./reset-db.sh
  reprise case run cases/ --to http://127.0.0.1:8080 --secret password=env:PASSWORD --junit cases.xml
  reprise case run double-charge.case --to http://127.0.0.1:8080 --reset ./reset-db.sh --accept
  git bisect run reprise case run double-charge.case --to http://127.0.0.1:8080 --reset ./rebuild.sh

It exits 3 if a case shows its bug, 125 if one has no verdict, and otherwise 0.")]
pub struct Run {
    /// Cases, or folders with files that end in .case
    #[arg(required = true, value_name = "FILE|FOLDER")]
    cases: Vec<PathBuf>,
    #[command(flatten)]
    target: Target,
    /// Write the target's present answers into the cases, as the expected ones
    #[arg(long)]
    accept: bool,
    /// Write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    trials: Trials,
}

impl Run {
    /// Whatever goes wrong says nothing about a build, so it must not pass for a bad one.
    pub fn run(self, common: &Common) -> Result {
        self.run_all(common.format()).map_err(|failure| match failure {
            Failure::ProblemsFound(_) => failure,
            other => Failure::NoVerdict(other.to_string()),
        })
    }

    fn run_all(&self, format: Format) -> Result {
        let bench = self.trials.bench(self.target.clone());
        let mut tests = Vec::new();
        let mut lines = Vec::new();
        for path in self.files()? {
            let name = path.display().to_string();
            let outcome = self.outcome(&bench, &path).unwrap_or_else(|failure| {
                let message = failure.to_string();
                Outcome::Error(
                    message.strip_prefix(&format!("{name}: ")).unwrap_or(&message).to_owned(),
                )
            });
            let (word, reason) = self.words(&outcome);
            let line = match reason {
                Some(reason) => format!("{name}: {word}: {reason}"),
                None => format!("{name}: {word}"),
            };
            lines.push(line.lines().map(printable).collect::<Vec<_>>().join("\n"));
            if format == Format::Table {
                output::line(&lines[lines.len() - 1])?;
            }
            tests.push((name, outcome));
        }
        if format != Format::Table {
            let rows = tests.iter().map(|(name, outcome)| {
                let (word, reason) = self.words(outcome);
                let cells = [Some(&**name), Some(word), reason];
                Ok(cells.map(|it| it.map_or(Value::Null, |it| Value::Text(it.to_owned()))).into())
            });
            output::rows(format, &["case", "verdict", "reason"].map(str::to_owned), rows)?;
        }
        if let Some(path) = &self.junit {
            junit::write(path, "cases", &tests, &lines.join("\n"))?;
        }
        let of_all = |is: fn(&Outcome) -> bool| {
            let count = tests.iter().filter(|(_, outcome)| is(outcome)).count();
            (count > 0).then(|| format!("{count} of {}", amount(tests.len() as u64, "case")))
        };
        match (
            of_all(|it| matches!(it, Outcome::Failed(_))),
            of_all(|it| matches!(it, Outcome::Error(_))),
        ) {
            (Some(failed), _) => Err(Failure::ProblemsFound(format!("{failed} failed"))),
            (None, Some(unclear)) => Err(Failure::NoVerdict(format!("{unclear} had no verdict"))),
            (None, None) => Ok(()),
        }
    }

    fn words<'a>(&self, outcome: &'a Outcome) -> (&'static str, Option<&'a str>) {
        match outcome {
            Outcome::Passed => (if self.accept { "accepted" } else { "passed" }, None),
            Outcome::Failed(reason) => ("failed", Some(reason)),
            Outcome::Error(reason) => ("no verdict", Some(reason)),
        }
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for given in &self.cases {
            let before = files.len();
            for entry in WalkDir::new(given).follow_links(true).sort_by_file_name() {
                let entry =
                    entry.map_err(|error| Failure::with_file("read", given, &error.into()))?;
                let is_case = !entry.file_type().is_dir()
                    && (entry.depth() == 0 || super::is_case_file(entry.path()));
                if is_case {
                    files.push(entry.into_path());
                }
            }
            if files.len() == before {
                return Err(Failure::Failed(format!(
                    "{} has no file that ends in .case",
                    given.display()
                )));
            }
        }
        Ok(files)
    }

    fn outcome(&self, bench: &Bench<'_>, path: &Path) -> Result<Outcome> {
        let (mut case, text) = super::read(path)?;
        case.criteria.repeat = self.trials.repeat.or(case.criteria.repeat);
        if !self.accept && !case.can_fail() && self.trials.check.is_none() {
            let message =
                "nothing in it can fail. Give it fails_when, or expected answers as with --accept";
            return Err(Failure::Failed(message.to_owned()));
        }
        let _trying = Progress::spinner(&path.display().to_string());
        let (trial, accepted) =
            if self.accept { bench.accept(&case, &text)? } else { (bench.try_case(&case)?, None) };
        if let Some(text) = &accepted {
            super::write_whole(path, text)?;
        }
        terminal::say_each("note", &trial.notes);
        Ok(match trial.verdict {
            Verdict::Bug(reason) => Outcome::Failed(reason),
            Verdict::Fixed => Outcome::Passed,
            Verdict::Unclear(reason) | Verdict::Changed(reason) => Outcome::Error(reason),
        })
    }
}
