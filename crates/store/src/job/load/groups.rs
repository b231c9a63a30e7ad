//! Gathers a load's numbered rows into row groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_model::Result;
use reprise_model::definition::Definition;

use super::Load;
use crate::archive::columns;
use crate::archive::encode::Group;
use crate::archive::file_set::FileSet;
use crate::archive::rows::{self, GROUP_BYTES};
use crate::archive::slice::Slice;
use crate::archive::system::{ATTEMPTS_FOLDER, Attempt};
use crate::catalog::Table;
use crate::numbered::NumberedBatch;

#[derive(Default)]
pub(super) struct Groups {
    /// Rows that wait for their row group to fill, by entity type.
    waiting: BTreeMap<String, Waiting>,
    waiting_bytes: usize,
    awaits_stamp: bool,
    /// The folder of each entity type that has rows.
    pub folders: BTreeMap<String, String>,
}

#[derive(Default)]
struct Waiting {
    slices: Vec<Slice>,
    rows: usize,
}

impl Groups {
    pub fn new(awaits_stamp: bool) -> Self {
        Self { awaits_stamp, ..Self::default() }
    }

    fn pending(&self, folder: String, rows: PendingRows) -> PendingGroup {
        PendingGroup { folder, rows, awaits_stamp: self.awaits_stamp }
    }
}

/// A full row group that is not encoded yet.
pub struct PendingGroup {
    folder: String,
    rows: PendingRows,
    awaits_stamp: bool,
}

enum PendingRows {
    Events(Arc<Definition>, Vec<Slice>),
    Attempts(Vec<Attempt>),
}

impl PendingGroup {
    pub fn encode(self) -> Result<Group> {
        let (schema, rows) = match self.rows {
            PendingRows::Events(definition, slices) => (
                columns::schema(&definition.fields),
                rows::to_columns(&definition.fields, &slices)?,
            ),
            PendingRows::Attempts(attempts) => {
                let rows = Attempt::to_rows(&attempts)?;
                (rows.schema(), rows)
            }
        };
        Group::encode(self.folder, schema, &rows, self.awaits_stamp)
    }
}

/// A load's files. They are removed unless it commits.
pub struct LoadFiles(pub(super) FileSet);

impl LoadFiles {
    pub fn push(&mut self, group: Group) -> Result<()> {
        self.0.push(group)
    }

    /// Writes what is still in memory.
    pub fn close(&mut self) -> Result<()> {
        self.0.close_all()
    }
}

impl Load {
    /// Adds rows to those that wait, and returns the groups that are full.
    pub(super) fn group(&mut self, events: Arc<NumberedBatch>) -> Result<Vec<PendingGroup>> {
        let mut full = Vec::new();
        let by_type = self.evolution.admit(self.base.catalog(), &events)?;
        if !by_type.is_empty() {
            self.groups.waiting_bytes += events.batch.memory();
        }
        for (entity_type, rows) in by_type {
            let most = rows::group_rows(self.definition(entity_type).fields.len());
            let mut rest = &rows[..];
            while !rest.is_empty() {
                let waiting = self.groups.waiting.entry(entity_type.to_owned()).or_default();
                let (taken, left) =
                    rest.split_at(most.saturating_sub(waiting.rows).min(rest.len()));
                rest = left;
                waiting.rows += taken.len();
                waiting.slices.push(Slice { events: events.clone(), rows: taken.to_vec() });
                if waiting.rows >= most {
                    full.extend(self.take_waiting(entity_type));
                    if self.groups.waiting.is_empty() {
                        self.groups.waiting_bytes = events.batch.memory();
                    }
                }
            }
        }
        if self.groups.waiting_bytes > GROUP_BYTES {
            full.extend(self.flush());
        } else if self.attempts.len() >= rows::group_rows(1) {
            full.extend(self.take_attempts());
        }
        Ok(full)
    }

    fn take_waiting(&mut self, entity_type: &str) -> Option<PendingGroup> {
        let waiting = self.groups.waiting.remove(entity_type)?;
        let folder =
            Table::data_folder(self.evolution.table_number(self.base.catalog(), entity_type));
        self.groups.folders.insert(entity_type.to_owned(), folder.clone());
        Some(
            self.groups
                .pending(folder, PendingRows::Events(self.definition(entity_type), waiting.slices)),
        )
    }

    fn take_attempts(&mut self) -> Option<PendingGroup> {
        let attempts = Some(std::mem::take(&mut self.attempts)).filter(|it| !it.is_empty())?;
        Some(self.groups.pending(ATTEMPTS_FOLDER.to_owned(), PendingRows::Attempts(attempts)))
    }

    /// Returns all rows that still wait. The last groups before the commit come from here.
    pub fn flush(&mut self) -> Vec<PendingGroup> {
        let entity_types: Vec<String> = self.groups.waiting.keys().cloned().collect();
        let mut groups: Vec<PendingGroup> =
            entity_types.iter().filter_map(|entity_type| self.take_waiting(entity_type)).collect();
        self.groups.waiting_bytes = 0;
        groups.extend(self.take_attempts());
        groups
    }
}
