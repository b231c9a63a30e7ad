//! `reprise close` tags the present and closes a period of business time, or opens that period
//! again.

use clap::Args;
use reprise_engine::{Value, command};

use crate::common::Common;
use crate::failure::Result;
use crate::output;

/// Tag the present, and close the business time before a bound
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise close march --before 2024-04-01
  reprise close april --before 2024-05-01 --lock
  reprise close april --reopen --reason 'a supplier sent a credit note'

system.period_changes lists each later commit that reaches into a period, with its effect on each view.")]
pub struct Close {
    /// The name of the period, and of its tag
    name: String,
    /// The first moment that is not part of the period
    #[arg(long, value_name = "TIME", required_unless_present = "reopen")]
    before: Option<String>,
    /// Refuse every commit that reaches into the period. A source's message becomes a dead letter
    #[arg(long)]
    lock: bool,
    /// Open the period again. Its tag stays
    #[arg(long, conflicts_with_all = ["before", "lock"], requires = "reason")]
    reopen: bool,
    /// Why. system.periods and system.versions show it
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Close {
    pub fn run(self, common: &Common) -> Result {
        let Self { name, before, lock, reopen, reason } = self;
        let timezone = common.timezone.clone();
        let request =
            command::Close { name: name.clone(), before, is_locked: lock, reason, timezone };
        let version = common.open()?.call(request).finish()?;
        let sentence = match (reopen, lock) {
            (true, _) => format!("Version {version} reopened the period."),
            (false, true) => {
                format!("The period is closed and locked, and its tag names version {version}.")
            }
            (false, false) => format!("The period is closed, and its tag names version {version}."),
        };
        let record = vec![("period", Value::Text(name)), ("version", Value::Integer(version.0))];
        output::report(common.format(), &sentence, record)
    }
}
