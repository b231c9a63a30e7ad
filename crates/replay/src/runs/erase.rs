//! Runs hold copies of events' data, so erasure and retention must reach them too. The rows of
//! erased events are removed, and so is whatever else in a run may name them.

use reprise_model::{ErrorKind, RecordTime, Result};

use super::{Definition, LockedRun, Row, Runs, Status};

impl Runs {
    /// Takes erased events out of the runs that began by a time. Returns the names of those that are
    /// under way, which it leaves as they are. `is_erased` gets a run's branch and a position.
    pub fn erase(
        &self,
        began_by: RecordTime,
        is_erased: impl Fn(Option<u64>, i64) -> bool,
    ) -> Result<Vec<String>> {
        let mut under_way = Vec::new();
        for (definition, folder) in self.all()? {
            if definition.start_time > began_by.micros() {
                break;
            }
            let status = folder.status(&definition);
            let branch = definition.branch;
            match folder.lock(&definition.name) {
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    under_way.push(definition.name)
                }
                locked => {
                    locked?.erase(definition, status, &|position| is_erased(branch, position))?
                }
            }
        }
        Ok(under_way)
    }

    /// Lists the names of the runs that began before a time, and are not under way.
    pub fn older_than(&self, time: RecordTime) -> Result<Vec<String>> {
        let runs = self.all()?.into_iter();
        let old =
            runs.filter(|(run, folder)| run.start_time < time.micros() && !folder.is_locked());
        Ok(old.map(|(run, _)| run.name).collect())
    }
}

impl LockedRun {
    fn erase(
        &self,
        definition: Definition,
        status: Status,
        is_erased: &impl Fn(i64) -> bool,
    ) -> Result<()> {
        let keeps = |row: &Row| {
            !is_erased(row.position)
                && row.recorded.as_ref().is_none_or(|it| !is_erased(it.position))
        };
        let is_touched = self
            .folder
            .rows()?
            .try_fold(false, |found, row| row.map(|row| found || !keeps(&row)))?;
        // A run without a row for an entity may still have named it.
        if let Some(spec) = definition.spec.without_names() {
            self.redefine(&Definition { spec, ..definition })?;
        }
        if !is_touched {
            return Ok(());
        }
        self.save(&Status { problems: Vec::new(), error: None, notes: Vec::new(), ..status })?;
        // The rows go last, as they show after a crash that there is work left.
        self.retain_rows(keeps)
    }
}
