//! Runs hold copies of events' data, so erasure and retention must reach them too. The rows of
//! erased events are removed, and so is whatever else in a run may name them.

use reprise_model::{ErrorKind, RecordTime, Result};

use super::{Definition, LockedRun, Row, Runs, Status};

impl Runs {
    /// Takes erased events out of the runs that began by a time. Returns the names of those that are
    /// under way, which it leaves as they are. `erased_for` gets a run's branch and its start, and
    /// returns the test of whether the run loses the event at a position.
    pub fn erase<F: Fn(i64) -> bool>(
        &self,
        began_by: RecordTime,
        erased_for: impl Fn(Option<u64>, RecordTime) -> Result<F>,
    ) -> Result<Vec<String>> {
        let mut under_way = Vec::new();
        for (definition, folder) in self.all()? {
            if definition.start_time > began_by.micros() {
                break;
            }
            let status = folder.status(&definition);
            let start = RecordTime::from_micros(definition.start_time);
            match folder.lock(&definition.name) {
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    under_way.push(definition.name)
                }
                locked => {
                    let is_erased = erased_for(definition.branch, start)?;
                    locked?.erase(definition, status, &is_erased)?;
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
