//! Makes the events of a database's changes. They have the types and the tags of a feed's events.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use reprise_connect::joined_id;
use reprise_model::batch::{Body, EventBatch, Header};
use reprise_model::connector::{ConnectorState, Step};
use reprise_model::definition::{DELETES_TAG, Definition};
use reprise_model::names::{self, quote};
use reprise_model::replica::{FollowedTable, SourceTable};
use reprise_model::{BusinessTime, Error, Result, Version, captured, json};
use reprise_remote::replication::{Image, Item};

use super::live::{LiveRows, UNKNOWN};
use super::pending::Pending;
use crate::Engine;
use crate::captured::PayloadHistory;

/// An entity's id cannot be empty, but a key can.
const EMPTY_KEY: &str = "(empty key)";

pub struct ChangeEvents {
    engine: Engine,
    source: String,
    tables: Vec<Table>,
    pending: Pending,
    pending_events: u64,
    /// The log leaves out long values that have not changed. A row whose key changes may need them
    /// from the payloads of the pending events, which are kept here.
    values: PayloadHistory,
    transaction: String,
    /// The business time of the events never goes back, so that entity order is the order of the
    /// log.
    time: i64,
    is_beyond_snapshot: bool,
}

struct Table {
    followed: Arc<FollowedTable>,
    /// The next event gets these tags.
    tags: BTreeMap<String, String>,
    live: LiveRows,
    /// A table has a comparison only during a synchronisation.
    comparison: Option<Comparison>,
}

#[derive(Default)]
struct Comparison {
    is_in_doubt: bool,
    /// The stored rows have other ids or none, so the changes before the snapshot cannot be applied.
    starts_anew: bool,
    /// Rows may have had these columns, which the table no longer has.
    gone: BTreeSet<String>,
    /// The log has given these rows since the snapshot began, so they are not compared with it.
    settled: HashSet<String>,
}

impl ChangeEvents {
    pub fn new(
        engine: &Engine,
        state: &Arc<ConnectorState>,
        tables: &[Arc<FollowedTable>],
    ) -> Self {
        let table = |followed: &Arc<FollowedTable>| Table {
            followed: followed.clone(),
            tags: [(captured::TABLE.to_owned(), followed.table.name.to_string())].into(),
            live: LiveRows::default(),
            comparison: None,
        };
        Self {
            engine: engine.clone(),
            source: state.connector.name.clone(),
            tables: tables.iter().map(table).collect(),
            pending: Pending::new(engine, state),
            pending_events: 0,
            values: PayloadHistory::default(),
            transaction: String::new(),
            time: state.log.as_ref().map_or(0, |log| log.time),
            is_beyond_snapshot: false,
        }
    }

    pub fn pending_events(&self) -> u64 {
        self.pending_events
    }

    pub fn time(&self) -> i64 {
        self.time
    }

    pub fn is_beyond_snapshot(&self) -> bool {
        self.is_beyond_snapshot
    }

    pub fn commit(&mut self, step: Step) -> Result<Option<Version>> {
        self.pending_events = 0;
        self.values = PayloadHistory::default();
        for table in &mut self.tables {
            table.live.forget_committed();
        }
        self.pending.commit(step)
    }

    pub fn take(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Begin { id, time, is_beyond_snapshot } => {
                self.transaction = id;
                self.time = self.time.max(time);
                self.is_beyond_snapshot = is_beyond_snapshot;
            }
            Item::Change { table, .. } | Item::Truncate { table } if self.skips(table) => {}
            Item::Change { table, old, new } if self.tables[table].has_key() => {
                self.change(table, old, new)?
            }
            Item::Change { table, old, new } => self.change_without_key(table, old, new)?,
            Item::Truncate { table } => self.truncate(table)?,
            Item::Columns { table, names } => self.tables[table].note_columns(names),
            Item::Doubt { table } => {
                self.tables[table].comparison.get_or_insert_default().is_in_doubt = true
            }
            Item::Boundary | Item::Waiting | Item::End => {}
        }
        Ok(())
    }

    fn skips(&self, table: usize) -> bool {
        !self.is_beyond_snapshot
            && self.tables[table].comparison.as_ref().is_some_and(|it| it.starts_anew)
    }

    fn change(&mut self, table: usize, old: Option<Image>, new: Option<Image>) -> Result<()> {
        let old = old.map(|old| (entity_id(&old), old));
        let Some(mut new) = new else {
            if let Some((id, old)) = old {
                self.push(table, captured::DELETE, &id, &old.json, UNKNOWN)?;
            }
            return Ok(());
        };
        let id = entity_id(&new);
        let mut kind = if old.is_some() { captured::UPDATE } else { captured::INSERT };
        if let Some((old_id, old)) = old.filter(|(old_id, _)| *old_id != id) {
            self.bring_unchanged_values(table, &old_id, &mut new)?;
            self.push(table, captured::DELETE, &old_id, &old.json, UNKNOWN)?;
            kind = captured::INSERT;
        }
        let own = &mut self.tables[table];
        if !new.unchanged.is_empty() {
            own.tags.insert(
                captured::UNCHANGED.to_owned(),
                serde_json::json!(new.unchanged).to_string(),
            );
        }
        if self.is_beyond_snapshot {
            own.clear_gone_columns(&mut new);
        }
        self.push(table, kind, &id, &new.json, UNKNOWN)
    }

    fn bring_unchanged_values(
        &mut self,
        table: usize,
        old_id: &str,
        new: &mut Image,
    ) -> Result<()> {
        let unchanged = std::mem::take(&mut new.unchanged);
        if !unchanged.is_empty() {
            let snapshot = self.engine.store.snapshot()?;
            let entity_type = &self.tables[table].followed.entity_type;
            let known = self.values.last(&snapshot, entity_type, old_id, &unchanged)?;
            add_members(
                new,
                unchanged.iter().map(|name| (name, known.get(name).map_or("null", String::as_str))),
            );
        }
        Ok(())
    }

    /// A row without a key has the id of the event that made it, and is found again by its values.
    fn change_without_key(
        &mut self,
        table: usize,
        old: Option<Image>,
        new: Option<Image>,
    ) -> Result<()> {
        let mut id = None;
        if let Some(old) = &old {
            self.complete(table)?;
            id = self.tables[table].live.take_equal(captured::state(&old.json)?);
        }
        let is_in_doubt = self.tables[table].comparison.as_ref().is_some_and(|it| it.is_in_doubt);
        match (id, old, new) {
            // The columns may have changed, so the update could leave a value that it does not name.
            (Some(id), _, Some(new)) if is_in_doubt => {
                self.push(table, captured::UPDATE, &id, &new.json, UNKNOWN)
            }
            (Some(id), _, Some(new)) => {
                self.push(table, captured::UPDATE, &id, &new.json, captured::state(&new.json)?)
            }
            (None, _, Some(new)) => self.push(
                table,
                captured::INSERT,
                &self.next_id(),
                &new.json,
                captured::state(&new.json)?,
            ),
            (Some(id), Some(old), None) => {
                self.push(table, captured::DELETE, &id, &old.json, UNKNOWN)
            }
            // The row has been erased here, or a comparison will find it.
            (_, _, None) => Ok(()),
        }
    }

    fn truncate(&mut self, table: usize) -> Result<()> {
        self.complete(table)?;
        let whole = captured::whole_table(&self.tables[table].followed.table.name.to_string());
        self.push(table, captured::TRUNCATE, &whole, "{}", UNKNOWN)?;
        self.delete_live_rows(table)
    }

    fn delete_live_rows(&mut self, table: usize) -> Result<()> {
        for id in self.tables[table].live.take_all() {
            self.push(table, captured::DELETE, &id, "{}", UNKNOWN)?;
        }
        Ok(())
    }

    fn complete(&mut self, table: usize) -> Result<()> {
        let Table { followed, live, comparison, .. } = &mut self.tables[table];
        let are_known = comparison.as_ref().is_none_or(|it| !it.starts_anew);
        let latest =
            live.complete(&self.engine.store.snapshot()?, &followed.entity_type, are_known)?;
        self.time = self.time.max(latest.unwrap_or(0));
        Ok(())
    }

    /// Returns the next event's id. It is unique because it holds the version of the source's
    /// previous commit.
    fn next_id(&self) -> String {
        format!("{}-{}-{}", self.source, self.pending.moved, self.pending_events + 1)
    }

    /// Adds an event to the next commit. `state` is the row's state afterwards, unless it is
    /// deleted.
    fn push(
        &mut self,
        table: usize,
        kind: &str,
        entity_id: &str,
        row: &str,
        state: u64,
    ) -> Result<()> {
        let event_id = self.next_id();
        let Table { followed, tags, live, comparison } = &mut self.tables[table];
        let deletes = matches!(kind, captured::DELETE | captured::TRUNCATE);
        if deletes {
            tags.insert(DELETES_TAG.to_owned(), "true".to_owned());
        }
        self.pending_events += 1;
        let header = Header {
            event_id: &event_id,
            event_type: kind,
            source_system: &followed.table.name.database,
            trace_id: &self.transaction,
            tags,
            line: self.pending_events,
            ..Header::new(&followed.entity_type, entity_id, BusinessTime::from_parts(self.time, 0))
        };
        let batch = &mut self.pending.batch;
        batch.push(&header, Body::Json(row)).map_err(|error| {
            let advice =
                "Leave the table out with --table, or change the row and give --reset-offsets";
            Error::new(error.kind(), format!("{error}. {advice}")).at(format!(
                "the row {} of {}",
                quote(entity_id),
                quote(&followed.table.name.to_string())
            ))
        })?;
        if tags.len() > 1 {
            tags.retain(|name, _| name == captured::TABLE);
        }
        if kind != captured::SNAPSHOT {
            live.set(entity_id, if deletes { captured::NO_ROW } else { state });
            self.values.add(batch, batch.len() - 1)?;
        }
        if self.is_beyond_snapshot
            && let Some(comparison) = comparison
        {
            comparison.settled.insert(entity_id.to_owned());
        }
        self.pending.make_room()
    }
}

/// These are the steps of a synchronisation, in their order.
impl ChangeEvents {
    /// `known` is the table as the last synchronisation found it.
    pub fn prepare_to_compare(&mut self, table: usize, known: Option<&SourceTable>) -> Result<()> {
        let followed = self.tables[table].followed.clone();
        let is_in_doubt = known != Some(&followed.table);
        let starts_anew = known.is_none_or(|known| known.key != followed.table.key);
        self.tables[table].comparison =
            Some(Comparison { is_in_doubt, starts_anew, ..Comparison::default() });
        if !is_in_doubt {
            return Ok(());
        }
        let mut earlier = known.map(SourceTable::column_names).unwrap_or_default();
        self.pending.redefine(&followed.entity_type, |definition| {
            if known.is_none() {
                earlier.extend(definition.fields.iter().map(|field| field.name.clone()));
            }
            declare(definition, &followed.table, known)
        })?;
        self.tables[table].note_columns(earlier);
        // Another tool may have filled the entity type, with times that ours must not go back from.
        if known.is_none() { self.complete(table) } else { Ok(()) }
    }

    pub fn begin_snapshot(&mut self, time: i64) {
        self.transaction.clear();
        self.time = self.time.max(time);
        self.is_beyond_snapshot = false;
    }

    pub fn tables_in_doubt(&self) -> Vec<usize> {
        let is_in_doubt = |index: &usize| {
            self.tables[*index].comparison.as_ref().is_some_and(|it| it.is_in_doubt)
        };
        (0..self.tables.len()).filter(is_in_doubt).collect()
    }

    pub fn begin_comparing(&mut self, table: usize) -> Result<()> {
        self.complete(table)?;
        let Table { live, comparison, .. } = &mut self.tables[table];
        for id in comparison.iter().flat_map(|it| &it.settled) {
            live.take(id);
        }
        Ok(())
    }

    /// Makes an event of a snapshot's row, unless the store has the row like that.
    pub fn compare(&mut self, table: usize, mut row: Image) -> Result<()> {
        let id = if self.tables[table].has_key() { entity_id(&row) } else { self.next_id() };
        let own = &mut self.tables[table];
        let is_stored = match own.has_key() {
            _ if own.comparison.as_ref().is_some_and(|it| it.settled.contains(&id)) => true,
            _ if own.live.is_empty() => false,
            true => own.live.take(&id) == Some(captured::state(&row.json)?),
            false => own.live.take_equal(captured::state(&row.json)?).is_some(),
        };
        if is_stored {
            return Ok(());
        }
        own.clear_gone_columns(&mut row);
        self.push(table, captured::SNAPSHOT, &id, &row.json, UNKNOWN)
    }

    /// Deletes the rows that the snapshot has not had.
    pub fn end_comparing(&mut self, table: usize) -> Result<()> {
        self.delete_live_rows(table)
    }
}

impl Table {
    fn has_key(&self) -> bool {
        !self.followed.table.key.is_empty()
    }

    fn note_columns(&mut self, names: Vec<String>) {
        let columns = &self.followed.table.columns;
        let is_gone = |name: &String| !columns.iter().any(|it| names::are_alike(&it.name, name));
        if let Some(comparison) = &mut self.comparison {
            comparison.gone.extend(names.into_iter().filter(is_gone));
        }
    }

    /// An entity keeps the last value of a field until an event clears it.
    fn clear_gone_columns(&self, row: &mut Image) {
        add_members(row, self.comparison.iter().flat_map(|it| &it.gone).map(|name| (name, "null")));
    }
}

fn entity_id(row: &Image) -> String {
    let id = joined_id(row.key.iter().map(String::as_str));
    if id.is_empty() { EMPTY_KEY.to_owned() } else { id }
}

fn add_members<'a>(row: &mut Image, members: impl Iterator<Item = (&'a String, &'a str)>) {
    for (name, value) in members {
        row.json.pop();
        let comma = if row.json.len() > 1 { "," } else { "" };
        row.json.extend([comma, &json::string(name), ":", value, "}"]);
    }
}

/// Gives the entity type a field for each column. Only a column that is new or retyped gets its type,
/// so that a type which the user has declared stays.
fn declare(
    definition: &mut Definition,
    table: &SourceTable,
    known: Option<&SourceTable>,
) -> Result<()> {
    let header = EventBatch::with_columns(table.column_names(), table.columns.len());
    if let Some(fields) = definition.fields.grown(&header, header.rows(), 0, &mut Vec::new())? {
        definition.fields = fields;
    }
    for (number, column) in (0..).zip(&table.columns) {
        let field =
            definition.fields.resolve(&header, number, i64::MAX).map(|it| &definition.fields[it]);
        let is_twin = |field: &&reprise_model::fields::Field| {
            field.name != column.name && table.columns.iter().any(|other| other.name == field.name)
        };
        let is_known = known.is_some_and(|known| known.columns.contains(column));
        if let Some(field) = field.filter(|field| !is_known && !is_twin(field)) {
            let name = field.column.to_lowercase();
            definition.rules.types.remove(&name);
            if let Some(declared) = &column.declared {
                definition.rules.types.insert(name, declared.clone());
            }
        }
    }
    definition.captured_from.insert(table.name.to_string());
    for kind in [captured::DELETE, captured::TRUNCATE] {
        if !definition.rules.delete_on.iter().any(|known| known == kind) {
            definition.rules.delete_on.push(kind.to_owned());
        }
    }
    Ok(())
}
