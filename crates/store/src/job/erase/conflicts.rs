//! An erasure is prepared beside the writer. This module tells whether a commit that came meanwhile
//! changes what it has to erase, in which case it starts again.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use reprise_model::connector::ConnectorState;
use reprise_model::{Error, Position, Result, Version};

use super::attempts::rows_naming_erased;
use super::{Loss, PreparedErasure};
use crate::log::change::Change;
use crate::{Filter, Header, Scan, Snapshot};

impl PreparedErasure {
    /// Looks at what `now` has after a version, which ended at a position.
    pub(super) fn is_overtaken(
        &self,
        now: &Snapshot,
        version: Version,
        after: Position,
    ) -> Result<bool> {
        if self.losses.iter().any(|loss| loss.affected().max() > Some(after.0 as u64))
            || self.has_new_dead_letters(now)
        {
            return Ok(true);
        }
        let has_lost_runs = |change: &Change| match change {
            Change::Runs { removed, .. } => !now.catalog().has_runs(removed),
            _ => false,
        };
        if self.changes.iter().any(has_lost_runs) {
            return Ok(true);
        }
        for loss in &self.losses {
            if self.touches(now, loss, after)? {
                return Ok(true);
            }
        }
        for rows in now.attempts_after(version)?.read() {
            let rows = rows?;
            let naming = rows_naming_erased(&rows, &self.erased, self.target.named_id())
                .map_err(Error::bug)?;
            let versions = rows.column(0).as_primitive::<Int64Type>();
            if naming.values().set_indices().any(|row| versions.value(row) > version.0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_new_dead_letters(&self, now: &Snapshot) -> bool {
        let before = &self.base.catalog().connectors;
        let has_new = |(name, source): (&String, &Arc<ConnectorState>)| {
            let known = before.get(name).and_then(|source| source.dead_letters.last());
            source.dead_letters.last().is_some_and(|last| Some(last) != known)
        };
        self.target.takes_dead_letters() && now.catalog().connectors.iter().any(has_new)
    }

    /// Returns whether a later event is of an erased entity, corrects an erased event, or may use a
    /// lost field.
    fn touches(&self, now: &Snapshot, loss: &Loss, after: Position) -> Result<bool> {
        let table = |snapshot: &Snapshot| snapshot.catalog().tables[&loss.entity_type].definition();
        let reverts = loss.reverts_fields_of.is_some();
        let mut touches = reverts && table(now) != table(&self.base);
        let affected = loss.affected();
        let later = Filter { after, ..Filter::default() };
        let scan = |filter| {
            Scan::of_headers(&loss.entity_type, now.present(), &[Header::Supersedes], filter)
        };
        now.scan(&scan(later.clone()), |rows| {
            let mut superseded = rows.column(0).as_primitive::<Int64Type>().iter().flatten();
            touches |= reverts || superseded.any(|position| affected.contains(position as u64));
            Ok(())
        })?;
        let ids = self.target.entity_ids();
        if !ids.is_empty() {
            now.scan(&scan(Filter { entity_ids: Some(ids.to_vec()), ..later }), |_| {
                touches = true;
                Ok(())
            })?;
        }
        Ok(touches)
    }
}
