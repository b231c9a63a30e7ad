//! `reprise branch apply` makes a branch's changes on the main line. It first shows how the answers
//! will differ, and asks.

use clap::Subcommand;
use reprise_engine::Edit;
use reprise_engine::command::Sides;

use super::compare::{self, Rows};
use super::edit::Consent;
use crate::common::Common;
use crate::failure::Result;
use crate::terminal;

#[derive(Subcommand)]
pub enum Branch {
    /// Make a branch's changes on the main line, in one commit. It first shows what the answers will be
    #[command(after_help = "\
Examples:
  reprise branch apply no_returns --dry-run
  reprise branch apply no_returns --reason 'agreed with the auditor' --yes

SQL makes, lists and drops branches: CREATE BRANCH, system.branches and DROP BRANCH.")]
    Apply {
        /// The branch
        name: String,
        #[command(flatten)]
        rows: Rows,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Branch {
    pub fn run(self, common: &Common) -> Result {
        let Self::Apply { name, rows, consent } = self;
        let store = common.open()?;
        let (comparisons, preview) =
            rows.compare(common, &store, Sides::Applied(name.clone()), true)?;
        for comparison in &comparisons {
            terminal::say(compare::text(comparison) + "\n");
        }
        consent.make(common, &store, Edit::ApplyBranch(name), preview)
    }
}
