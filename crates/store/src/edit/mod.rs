//! Changes many stored events in one commit: voids, corrections, an undo, or a branch's changes.
//!
//! An [`Editor`] is a [load](crate::job::load) whose rows are made from stored events. So it runs
//! beside the writer, takes little memory, and starts again if one of its events changes meanwhile.

mod apply;
mod submitted;
mod undo;

use std::collections::{BTreeMap, HashMap};

use arrow::array::{Array, AsArray};
use arrow::datatypes::{Int32Type, Int64Type, TimestampMicrosecondType};
use reprise_model::batch::{self, Body, EventBatch};
use reprise_model::content::Key;
use reprise_model::names::quote;
use reprise_model::{BusinessTime, Error, Position, Result, Version};
use serde::{Deserialize, Serialize};

pub use self::submitted::Submitted;
use crate::index::{Details, Revision};
use crate::job::load::{EditCommit, Forced};
use crate::write::append::VOID_EVENT_TYPE;
use crate::write::define::reason_change;
use crate::{Filter, Header, Load, LoadFiles, LoadOptions, Loaded, Scan, Snapshot, Store};

/// This many events are read and written at a time.
const STEP: usize = 65_536;
const SAMPLES: usize = 10;

/// A change to one event. A position here is that of the last revision of its id.
pub enum Edit {
    Void(i64),
    /// The text says in words what the correction changes.
    Correct(i64, Box<Submitted>, String),
    Add(Box<Submitted>),
}

/// What changing many events did, or would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Edited {
    /// Events that are void afterwards.
    pub voided: u64,
    /// Events that have other content afterwards.
    pub corrected: u64,
    /// New events.
    pub added: u64,
    /// Events that were chosen, and stay as they are.
    pub kept: u64,
    /// The first few events that change.
    pub samples: Vec<Sample>,
    /// Things to know, such as why some events stay.
    pub notes: Vec<String>,
    /// The store's version afterwards.
    pub version: Version,
    /// The last position that was looked at.
    pub through: Position,
}

/// One event that an edit changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// Its entity's type.
    pub entity_type: String,
    /// Its entity's id.
    pub entity_id: String,
    /// Its own id.
    pub event_id: String,
    /// When it happened, in the store's zone.
    pub business_time: String,
    /// What happens to it, in words.
    pub change: String,
}

pub struct Editor {
    load: Load,
    /// A dry run writes no files.
    files: Option<LoadFiles>,
    pub edited: Edited,
}

/// What a new revision needs to know of the one that it supersedes.
struct Superseded {
    event_id: String,
    entity_id: String,
    business_time: BusinessTime,
    supersedes: bool,
    chain: Vec<Revision>,
}

impl Store {
    /// Starts an edit. `kind` and `source` are for `system.versions`.
    pub fn editor(
        &self,
        kind: &'static str,
        source: &str,
        reason: Option<&str>,
        is_dry_run: bool,
    ) -> Result<Editor> {
        let reason = reason_change(reason)?;
        let options = LoadOptions { source: source.to_owned(), ..LoadOptions::default() };
        let mut load = if is_dry_run { self.trial_load(options)? } else { self.load(options)? };
        load.edit = Some(EditCommit { kind, reason, changes: Vec::new() });
        let catalog = load.base().catalog();
        let edited =
            Edited { version: catalog.version, through: catalog.position, ..Edited::default() };
        Ok(Editor { files: (!is_dry_run).then(|| load.files()), load, edited })
    }
}

impl Editor {
    /// Returns the store as it was when the edit began.
    pub fn base(&self) -> &Snapshot {
        self.load.base()
    }

    /// Voids the events at some positions, which are in order.
    pub fn void(&mut self, entity_type: &str, positions: &[i64]) -> Result<()> {
        for step in positions.chunks(STEP) {
            self.edit(entity_type, step.iter().copied().map(Edit::Void).collect())?;
        }
        Ok(())
    }

    /// An id that is void already is kept, and one that does not exist is an error.
    pub fn void_ids(&mut self, entity_type: &str, ids: &[String]) -> Result<()> {
        let base = self.base();
        let mut last = BTreeMap::new();
        let (entity_type, _) = base.table(entity_type)?;
        let filter = Filter { event_ids: Some(ids.to_vec()), ..Filter::default() };
        let headers = [Header::EventId, Header::Position, Header::Void];
        base.scan(&Scan::of_headers(entity_type, base.present(), &headers, filter), |rows| {
            for (row, id) in rows.column(0).as_string::<i32>().iter().flatten().enumerate() {
                let position = rows.column(1).as_primitive::<Int64Type>().value(row);
                last.insert(id.to_owned(), (position, rows.column(2).as_boolean().value(row)));
            }
            Ok(())
        })?;
        if let Some(id) = ids.iter().find(|id| !last.contains_key(*id)) {
            let message = format!("{} has no event with the id {}", quote(entity_type), quote(id));
            return Err(Error::not_found(message));
        }
        let current = last.values().filter(|(_, is_void)| !is_void);
        let mut positions: Vec<i64> = current.map(|(position, _)| *position).collect();
        positions.sort_unstable();
        let entity_type = entity_type.to_owned();
        self.edited.kept += (last.len() - positions.len()) as u64;
        self.void(&entity_type, &positions)
    }

    /// The edits are stored in their order. No two may be about one id.
    pub fn edit(&mut self, entity_type: &str, edits: Vec<Edit>) -> Result<()> {
        let superseded = self.superseded(entity_type, &edits)?;
        let is_row = |edit: &Edit| edit.content().is_some_and(|content| content.is_row);
        for edits in edits.chunk_by(|one, other| is_row(one) == is_row(other)) {
            let mut batch = match is_row(&edits[0]) {
                true => submitted::batch_for(edits.iter().filter_map(Edit::content))?,
                false => EventBatch::default(),
            };
            let mut forced = Vec::with_capacity(edits.len());
            for edit in edits {
                let old = edit.position().map(|position| &superseded[&position]);
                match (edit.content(), old) {
                    (Some(content), _) => content.push_to(&mut batch)?,
                    (None, Some(old)) => batch.push(&old.void(entity_type), Body::Empty)?,
                    (None, None) => unreachable!("a void has a position"),
                }
                let is_void = edit.content().is_none();
                forced.push(old.map(|old| Forced { chain: old.chain.clone(), is_void }));
                self.count(edit, batch.row(batch.len() - 1))?;
            }
            let admitted = self.load.admit_with(batch, &forced, false)?;
            self.edited.added -= admitted.duplicates;
            self.edited.kept += admitted.duplicates;
            self.write(admitted.groups)?;
        }
        Ok(())
    }

    fn count(&mut self, edit: &Edit, row: batch::Row<'_>) -> Result<()> {
        let edited = &mut self.edited;
        let (count, change) = match edit {
            Edit::Void(_) => (&mut edited.voided, "void"),
            Edit::Correct(_, _, change) => (&mut edited.corrected, change.as_str()),
            Edit::Add(_) => (&mut edited.added, "new"),
        };
        *count += 1;
        if edited.samples.len() < SAMPLES {
            edited.samples.push(Sample {
                entity_type: row.entity_type().to_owned(),
                entity_id: row.entity_id().to_owned(),
                event_id: row.event_id().to_owned(),
                business_time: self.load.base().catalog().zone()?.format(row.business_time()),
                change: change.to_owned(),
            });
        }
        Ok(())
    }

    fn write(&mut self, groups: Vec<crate::PendingGroup>) -> Result<()> {
        let Some(files) = &mut self.files else { return Ok(()) };
        groups.into_iter().try_for_each(|group| files.push(group.encode()?))
    }

    fn superseded(&self, entity_type: &str, edits: &[Edit]) -> Result<HashMap<i64, Superseded>> {
        const HEADERS: [Header; 8] = [
            Header::Position,
            Header::OriginalPosition,
            Header::EventId,
            Header::EntityId,
            Header::ShardSequence,
            Header::BusinessTime,
            Header::BusinessNanos,
            Header::Supersedes,
        ];
        let mut positions: Vec<i64> = edits.iter().filter_map(Edit::position).collect();
        let base = self.base();
        let mut found = HashMap::with_capacity(positions.len());
        if positions.is_empty() {
            return Ok(found);
        }
        positions.sort_unstable();
        let wanted = positions.len();
        let filter = Filter { positions: Some(positions.into()), ..Filter::default() };
        base.scan(&Scan::of_headers(entity_type, base.present(), &HEADERS, filter), |rows| {
            for row in 0..rows.column(0).len() {
                let long = |column| rows.column(column).as_primitive::<Int64Type>().value(row);
                let int = |column| rows.column(column).as_primitive::<Int32Type>().value(row);
                let text = |column| rows.column(column).as_string::<i32>().value(row).to_owned();
                let micros = rows.column(5).as_primitive::<TimestampMicrosecondType>().value(row);
                let entity_id = text(3);
                let details = Some(Details::new(int(4), Key::of_entity(entity_type, &entity_id)));
                // Only the first revision in its entity and the last one matter to the next.
                let revision = |position| Revision { position, content: Revision::VOID, details };
                let chain = vec![revision(long(1)), revision(long(0))];
                let business_time = BusinessTime::from_parts(micros, int(6) as u16);
                let supersedes = rows.column(7).is_valid(row);
                found.insert(
                    long(0),
                    Superseded { event_id: text(2), entity_id, business_time, supersedes, chain },
                );
            }
            Ok(())
        })?;
        if base.catalog().fork.is_some() && found.values().any(|old| old.supersedes) {
            // An event may have come from another entity, and a branch goes by its very first place.
            let links = Links::read(base, entity_type, Position(0))?;
            for (position, old) in &mut found {
                let position = links.back_from(*position).last().unwrap_or(*position);
                if position != old.chain[0].position {
                    old.chain.insert(0, Revision { position, details: None, ..old.chain[0] });
                }
            }
        }
        if found.len() != wanted {
            return Err(Error::bug("an edit has no event"));
        }
        Ok(found)
    }

    fn take_files(&mut self) -> Result<LoadFiles> {
        let groups = self.load.flush();
        self.write(groups)?;
        self.files.take().ok_or_else(|| Error::bug("a dry run has no files"))
    }

    /// Returns `None` if the edit was overtaken and has to start again. A dry run stores nothing.
    pub fn commit(mut self) -> Result<Option<Edited>> {
        if self.files.is_none() {
            return Ok(Some(self.edited));
        }
        let files = self.take_files()?;
        Ok(match self.load.commit(files)? {
            Loaded::Committed(version) => Some(Edited { version, ..self.edited }),
            Loaded::Overtaken => None,
        })
    }

    /// Returns the store as it would be after the commit. Nothing is stored.
    pub fn suppose(mut self) -> Result<(Snapshot, Edited)> {
        let files = self.take_files()?;
        Ok((self.load.suppose(files)?, self.edited))
    }

    fn add_change(&mut self, change: crate::log::change::Change) {
        if let Some(edit) = &mut self.load.edit {
            edit.changes.push(change);
        }
    }
}

impl Edit {
    fn position(&self) -> Option<i64> {
        match self {
            Self::Void(position) | Self::Correct(position, ..) => Some(*position),
            Self::Add(_) => None,
        }
    }

    fn content(&self) -> Option<&Submitted> {
        match self {
            Self::Correct(_, content, _) | Self::Add(content) => Some(content),
            Self::Void(_) => None,
        }
    }
}

impl Superseded {
    fn void<'a>(&'a self, entity_type: &'a str) -> batch::Header<'a> {
        batch::Header {
            event_id: &self.event_id,
            event_type: VOID_EVENT_TYPE,
            ..batch::Header::new(entity_type, &self.entity_id, self.business_time)
        }
    }
}

/// Which event supersedes which, among those of one entity type.
#[derive(Default)]
struct Links {
    /// For each correction and void, what it supersedes and whether it is a void.
    earlier: HashMap<i64, (i64, bool)>,
    later: HashMap<i64, i64>,
}

impl Links {
    /// Reads the corrections and voids after a position.
    fn read(snapshot: &Snapshot, entity_type: &str, after: Position) -> Result<Self> {
        let mut links = Self::default();
        if !snapshot.has_corrections(after, |name| name == entity_type) {
            return Ok(links);
        }
        for (position, (superseded, is_void)) in snapshot.corrections_after(entity_type, after)? {
            links.earlier.insert(position, (superseded, is_void));
            links.later.insert(superseded, position);
        }
        Ok(links)
    }

    fn is_void(&self, position: i64) -> bool {
        self.earlier.get(&position).is_some_and(|(_, is_void)| *is_void)
    }

    fn last(&self, position: i64) -> i64 {
        let later = std::iter::successors(Some(position), |it| self.later.get(it).copied());
        later.last().unwrap_or(position)
    }

    /// Returns a revision and those before it, the nearest first.
    fn back_from(&self, position: i64) -> impl Iterator<Item = i64> {
        std::iter::successors(Some(position), |it| Some(self.earlier.get(it)?.0))
    }
}

/// Returns the positions of an entity type's events within a filter, in order.
fn positions(snapshot: &Snapshot, entity_type: &str, filter: Filter) -> Result<Vec<i64>> {
    let mut positions = Vec::new();
    let scan = Scan::of_headers(entity_type, snapshot.present(), &[Header::Position], filter);
    snapshot.scan(&scan, |rows| {
        positions.extend(rows.column(0).as_primitive::<Int64Type>().values());
        Ok(())
    })?;
    Ok(positions)
}
