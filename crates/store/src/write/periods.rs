//! Closes a period of business time, and opens it again.

use reprise_model::names::quote;
use reprise_model::{BusinessTime, Error, Result, Version, names};

use super::Writer;
use super::define::reason_change;
use crate::log::change::Change;

impl Writer<'_> {
    /// Closes a period. It tags the newest version with the period's name, and returns that
    /// version.
    pub fn close_period(
        &mut self,
        name: &str,
        before: BusinessTime,
        is_locked: bool,
        reason: Option<&str>,
    ) -> Result<Version> {
        let version = self.named_moment("period", name, None)?.version;
        let catalog = self.catalog();
        if catalog.closed_period(name).is_some() {
            return Err(Error::invalid(format!(
                "the period {} is closed already. To close it anew, first give --reopen",
                quote(name)
            )));
        }
        // A period that was reopened takes its tag along.
        let was_closed = catalog.periods.iter().any(|it| names::are_alike(&it.name, name));
        let name = self.free_tag(name, was_closed)?;
        let source = format!("close {name}");
        let mut changes = vec![
            Change::Tag { name: name.clone(), version: Some(version) },
            Change::Close { name, before: before.micros(), is_locked },
        ];
        changes.extend(reason_change(reason)?);
        self.commit_changes("close", &source, changes)?;
        Ok(version)
    }

    /// Reopens a period. The period's tag stays.
    pub fn reopen_period(&mut self, name: &str, reason: &str) -> Result<Version> {
        let catalog = self.catalog();
        let period = catalog.closed_period(name).ok_or_else(|| {
            let closed = catalog.closed_periods().map(|period| period.name.as_str());
            let alternatives = names::alternatives(name, "closed periods", closed);
            Error::not_found(format!("there is no closed period {}. {alternatives}", quote(name)))
        })?;
        let source = format!("reopen {}", period.name);
        let mut changes = vec![Change::Reopen { name: period.name.clone() }];
        changes.extend(reason_change(Some(reason))?);
        self.commit_changes("reopen", &source, changes)
    }
}
