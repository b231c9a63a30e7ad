//! Makes the tables that are new, changed or in doubt equal to a snapshot, in one commit.

use std::sync::Arc;

use reprise_model::connector::ConnectorState;
use reprise_model::names::{self, quote};
use reprise_model::replica::{FollowedTable, SourceTable};
use reprise_model::{Error, Result};
use reprise_remote::replication::{Bound, Item};

use super::Replica;
use super::changes::ChangeEvents;
use crate::Engine;
use crate::captured::TypeNames;
use crate::connectors::Report;

/// The source pauses if definitions have changed during this many snapshots in a row.
const MOST_TRIES: usize = 20;

#[derive(PartialEq, Eq)]
enum Outcome {
    Committed,
    /// A table was redefined while the snapshot was taken.
    Redefined,
}

impl Replica<'_, '_> {
    pub(super) fn synchronise(&mut self, engine: &Engine) -> Result<()> {
        for _ in 0..MOST_TRIES {
            if engine.retry_if_overtaken(|engine| self.try_to_synchronise(engine))?
                == Outcome::Committed
            {
                return Ok(());
            }
        }
        Err(Error::unavailable(
            "the tables' definitions keep changing, so no snapshot could be taken",
        ))
    }

    /// Returns `None` if other commits were in the way.
    fn try_to_synchronise(&mut self, engine: &Engine) -> Result<Option<Outcome>> {
        let state = self.state.clone();
        let present = self.tables_now()?;
        let position = state.log.as_ref().map(|log| log.position.as_str());
        if position.is_none() {
            self.require_tables(&present)?;
        }
        let Some(mut snapshot) = self.database.snapshot(&present, position)? else {
            return Ok(Some(Outcome::Redefined));
        };
        let kept = self.with_entity_types(engine, &present)?;
        let tables = [kept.clone(), self.dropped(&present)].concat();
        let mut changes = ChangeEvents::new(engine, &state, &tables);
        for (index, table) in tables.iter().enumerate() {
            let known = state.tables.iter().find(|known| known.table.name == table.table.name);
            changes.prepare_to_compare(index, known.map(|known| &known.table))?;
            if index >= kept.len() {
                changes.take(Item::Doubt { table: index })?;
            }
        }

        let bound = snapshot.bound().clone();
        let from = position.unwrap_or(&bound.visible);
        let reached = match position.is_some() || !snapshot.is_exact() {
            true => self.read_log(&mut changes, from, &bound, &tables)?,
            false => Some(from.to_owned()),
        };
        let Some(reached) = reached else { return Ok(Some(Outcome::Redefined)) };

        changes.begin_snapshot(bound.time);
        for index in changes.tables_in_doubt() {
            changes.begin_comparing(index)?;
            if let Some(table) = present.get(index) {
                let is_whole = snapshot.read(table, &mut |row| {
                    changes.compare(index, row)?;
                    self.progress
                        .report(self.monitor, self.moved.appended + changes.pending_events())
                })?;
                if !is_whole {
                    return Ok(Some(Outcome::Redefined));
                }
            }
            changes.end_comparing(index)?;
        }
        if position.is_none() {
            snapshot.keep_log()?;
        }
        drop(snapshot);
        let committed = self.commit(engine, &mut changes, reached, Some(kept));
        // `DROP SOURCE` found no slot if it came during the first snapshot.
        if position.is_none()
            && engine.store.snapshot()?.catalog().connector(&state.connector.name).is_err()
        {
            self.database.forget()?;
        }
        Ok(committed?.then_some(Outcome::Committed))
    }

    /// Reads the log up to the snapshot, and returns the position that it has reached. Returns
    /// `None` if the snapshot may not fit the definitions at that position.
    fn read_log(
        &mut self,
        changes: &mut ChangeEvents,
        from: &str,
        bound: &Bound,
        tables: &[Arc<FollowedTable>],
    ) -> Result<Option<String>> {
        let tables: Vec<_> = tables.iter().map(|it| it.table.clone()).collect();
        let mut log = self.database.log(from, Some(bound), &tables)?;
        loop {
            match log.next_item()? {
                Item::End => return Ok(Some(log.position())),
                Item::Doubt { .. } | Item::Truncate { .. } if changes.is_beyond_snapshot() => {
                    return Ok(None);
                }
                item => changes.take(item)?,
            }
            self.progress.report(self.monitor, self.moved.appended + changes.pending_events())?;
        }
    }

    /// At the first snapshot, a name that no table has is most likely a mistake.
    fn require_tables(&mut self, present: &[SourceTable]) -> Result<()> {
        let patterns = self.patterns.into_iter().flat_map(|patterns| patterns.split(','));
        let is_unmatched = |it: &&str| !present.iter().any(|table| table.name.matches(it));
        let Some(name) = patterns.filter(|it| !it.contains('*')).find(is_unmatched) else {
            return Ok(());
        };
        let all = std::cell::RefCell::new(Vec::new());
        self.database.tables(&|table| {
            all.borrow_mut().push(table.name.clone());
            false
        })?;
        let all = all.into_inner();
        let alternatives = names::alternatives(name, "tables", all.iter().map(String::as_str));
        Err(Error::invalid(format!(
            "the database has no table {}. {alternatives}",
            quote(name.trim())
        )))
    }

    /// Lists the tables that the database has dropped. A table that is merely no longer asked for
    /// keeps its rows, and is not listed.
    fn dropped(&self, present: &[SourceTable]) -> Vec<Arc<FollowedTable>> {
        let is_dropped = |known: &&Arc<FollowedTable>| {
            let name = &known.table.name;
            Self::wants(self.patterns, name) && present.iter().all(|table| table.name != *name)
        };
        self.state.tables.iter().filter(is_dropped).cloned().collect()
    }

    fn with_entity_types(
        &mut self,
        engine: &Engine,
        present: &[SourceTable],
    ) -> Result<Vec<Arc<FollowedTable>>> {
        let snapshot = engine.store.snapshot()?;
        let of_source = |source: &Arc<ConnectorState>| source.tables.clone();
        let mut taken: Vec<_> =
            snapshot.catalog().connectors.values().flat_map(of_source).collect();
        let mut tables = Vec::new();
        for table in present {
            let known = self.state.tables.iter().find(|known| known.table.name == table.name);
            let entity_type = known.map_or_else(
                || {
                    let is_taken =
                        |name: &str| taken.iter().any(|it| names::are_alike(&it.entity_type, name));
                    TypeNames::type_of_its_own(&snapshot, &table.name, is_taken)
                },
                |known| known.entity_type.clone(),
            );
            if known.is_none() && entity_type != table.name.name {
                (self.monitor.listen)(Report::Warning(format!(
                    "the rows of {} go to the entity type {}, since its own name is taken",
                    quote(&table.name.to_string()),
                    quote(&entity_type)
                )));
            }
            let followed = Arc::new(FollowedTable { table: table.clone(), entity_type });
            taken.push(followed.clone());
            tables.push(followed);
        }
        Ok(tables)
    }
}
