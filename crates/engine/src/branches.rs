//! Branches and closed periods.
//!
//! A *line* is the main line or one of its branches. Each handle reads and writes one line, and is
//! cheap to derive from a handle for another.

use reprise_model::names::quote;
use reprise_model::{BusinessTime, Error, ErrorKind, Result, Version};
use reprise_views::Views;

use crate::Engine;

impl Engine {
    /// Returns a handle for the branch of this name, or for `main`.
    pub fn on_branch(&self, name: &str) -> Result<Self> {
        let line = self.store.on_line(None).snapshot()?.line_named(name)?;
        Ok(self.on_line(line.catalog().branch_id()))
    }

    /// Returns a handle for the branch with this id, or for the main line if there is no id.
    pub fn on_line(&self, branch: Option<u64>) -> Self {
        Self { store: self.store.on_line(branch), ..self.clone() }
    }

    pub fn branch_id(&self) -> Option<u64> {
        self.store.branch_id()
    }

    /// Fails on a branch, with a message that gives `rule` as the reason.
    pub(crate) fn require_main_line(&self, rule: &str) -> Result<()> {
        if self.branch_id().is_none() {
            return Ok(());
        }
        self.store.snapshot()?.catalog().require_main_line(rule)
    }

    pub(crate) fn drop_branch(&self, name: &str, may_be_missing: bool) -> Result<()> {
        let main = self.on_line(None);
        match main.write(|writer| writer.drop_branch(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound && may_be_missing => Ok(()),
            dropped => dropped.and_then(|()| main.on_views(Views::remove_unused)),
        }
    }

    /// Returns the version that the period's tag names.
    pub fn close_period(
        &self,
        name: &str,
        before: BusinessTime,
        is_locked: bool,
        reason: Option<&str>,
    ) -> Result<Version> {
        if is_locked && before.micros() > self.now().micros() {
            return Err(Error::invalid(format!(
                "the period {} has not ended yet, so a lock would refuse the events of today",
                quote(name)
            )));
        }
        self.write(|writer| writer.close_period(name, before, is_locked, reason))
    }

    pub fn reopen_period(&self, name: &str, reason: &str) -> Result<Version> {
        self.write(|writer| writer.reopen_period(name, reason))
    }
}
