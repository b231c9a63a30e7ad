//! Compares a database's captured changes with the rows that the store already has.
//!
//! Most changes are stored as they come. Some mean something only beside the earlier ones:
//!
//! - A snapshot is stamped when it is read, so a change that the log has after it may carry an
//!   earlier time. That change moves to the snapshot's time, where it comes second.
//! - A truncation names no rows. It becomes a delete for each row that the table had.
//! - Canal's changes have no place in the log. One that is delivered again is known by the state of
//!   its row, and dropped.
//! - When a row's key changes, the long values that were not sent again come from the old key.
//! - A table gets another entity type if a table of another schema has its name.
//!
//! This runs between parsing and storing. A source holds the writer meanwhile, and an import starts
//! again if events of its types have come by the time of its commit.

mod naming;
mod rows;
mod step;
mod values;

use std::collections::{HashMap, HashSet};

use reprise_model::batch::{EventBatch, Header, Row};
use reprise_model::captured::{self, Hints};
use reprise_model::content::Key;
use reprise_model::names::quote;
use reprise_model::{BusinessTime, Error, Event, Payload, Result, json};
use reprise_store::Snapshot;

pub use self::naming::TypeNames;
use self::rows::LastChanges;
pub use self::rows::each_stored;
use self::step::Step;
pub use self::values::PayloadHistory;

/// Gives the content hash of the stored event that has a row's id.
pub type ContentOf<'a> = &'a mut dyn FnMut(Row<'_>) -> Result<Option<u64>>;

/// The kind of input that one [`Reconciler`] gets.
#[derive(Clone, Copy)]
pub enum Input {
    /// The input is one batch of a broker's messages, so only their entities are looked up.
    Messages,
    /// The input is a file in many batches. It repeats an earlier file through the line
    /// `known_through`.
    File { known_through: u64 },
}

pub struct Reconciler {
    snapshot: Snapshot,
    input: Input,
    names: TypeNames,
    /// The key is the entity type.
    rows: HashMap<String, LastChanges>,
    values: PayloadHistory,
    has_warned_of_values: bool,
}

#[derive(Default)]
pub struct Reconciled {
    /// This many rows were taken out because they had come before.
    pub duplicates: u64,
    /// These lines were taken out because their meaning is unclear. Each comes with the reason.
    pub bad_rows: Vec<(u64, Error)>,
    pub warnings: Vec<String>,
}

/// A change that the store does not have under its id.
struct Incoming {
    /// This is the change's index in the batch.
    row: usize,
    entity_type: String,
    entity_id: String,
    table: String,
    hints: Hints,
    step: Step,
}

enum Item {
    /// A row that is stored as it is.
    Plain(usize),
    Change(Box<Incoming>),
}

/// A batch that is being reconciled. Edited rows are added at its end, and `kept` lists the rows
/// that it will finally have, in their order.
struct BatchEdit<'a> {
    batch: &'a mut EventBatch,
    kept: Vec<usize>,
    outcome: Reconciled,
}

impl Reconciler {
    pub fn new(snapshot: Snapshot, input: Input) -> Self {
        Self {
            snapshot,
            input,
            names: TypeNames::default(),
            rows: HashMap::new(),
            values: PayloadHistory::default(),
            has_warned_of_values: false,
        }
    }

    /// Changes, adds and removes rows of the next batch.
    pub fn apply(
        &mut self,
        batch: &mut EventBatch,
        content_of: ContentOf<'_>,
    ) -> Result<Reconciled> {
        if batch.rows().all(|row| row.tag(captured::HINTS).is_none()) {
            return Ok(Reconciled::default());
        }
        let mut work = BatchEdit { batch, kept: Vec::new(), outcome: Reconciled::default() };
        let mut items = Vec::new();
        let mut ids = HashSet::new();
        for row in 0..work.batch.len() {
            items.extend(self.classify(&mut work, row, &mut ids, content_of)?);
        }
        self.look_up(&items)?;
        for item in items {
            match item {
                Item::Plain(row) => work.kept.push(row),
                Item::Change(change) if change.step.kind == step::Kind::Truncate => {
                    self.truncate(&mut work, *change)?;
                }
                Item::Change(change) => self.place(&mut work, *change)?,
            }
        }
        work.batch.select(&work.kept);
        Ok(work.outcome)
    }

    /// Gives a row its entity type, and returns `None` if the row is to be left out, for example
    /// because it came before. `ids` collects the event ids that the batch has had so far.
    fn classify(
        &mut self,
        work: &mut BatchEdit<'_>,
        mut row: usize,
        ids: &mut HashSet<Key>,
        content_of: ContentOf<'_>,
    ) -> Result<Option<Item>> {
        let given = work.batch.row(row);
        let tag = |name: &str| given.tag(name);
        let line = given.line();
        let hints = tag(captured::HINTS).and_then(|text| serde_json::from_str::<Hints>(text).ok());
        let (Some(hints), Some(table)) = (hints, tag(captured::TABLE).map(str::to_owned)) else {
            return Ok(Some(Item::Plain(row)));
        };
        let step = Step {
            state: hints.after,
            ..Step::new(given.event_type(), given.business_time(), &tag)
        };
        work.batch.remove_tag(row, captured::HINTS);
        let usual = work.batch.row(row).entity_type();
        // Tables that are dropped without ever having had a row get no entity type.
        let may_claim = step.kind != step::Kind::Truncate;
        let found = self.names.entity_type(&self.snapshot, usual, &table, &hints, may_claim);
        work.outcome.warnings.append(&mut self.names.warnings);
        let entity_type = match found {
            naming::Found::Type(entity_type) => entity_type,
            naming::Found::None => return Ok(None),
            naming::Found::Taken(error) => {
                work.outcome.bad_rows.push((line, error));
                return Ok(None);
            }
        };
        if entity_type != usual {
            row = work.edited(row, |event| event.entity_type.clone_from(&entity_type))?;
        }
        let own = work.batch.row(row);
        let is_dropped = if own.has_derived_id() {
            matches!(self.input, Input::File { known_through } if own.line() <= known_through)
        } else {
            let mut is_stored = false;
            for reading in std::iter::once(own).chain(own.former()) {
                match content_of(reading)? {
                    // The store counts this one as a duplicate itself.
                    Some(content) if content == reading.content() => {
                        return Ok(Some(Item::Plain(row)));
                    }
                    // Other content under the id means that the change was moved or completed when
                    // it first came.
                    stored => is_stored |= stored.is_some(),
                }
            }
            is_stored || !ids.insert(own.id_key())
        };
        if is_dropped {
            work.outcome.duplicates += 1;
            return Ok(None);
        }
        let entity_id = own.entity_id().to_owned();
        let change = Incoming { row, entity_type, entity_id, table, hints, step };
        Ok(Some(Item::Change(Box::new(change))))
    }

    /// Reads the stored events that may lie at or after these changes.
    fn look_up(&mut self, items: &[Item]) -> Result<()> {
        let mut by_type: HashMap<&str, Vec<&Incoming>> = HashMap::new();
        for item in items {
            if let Item::Change(change) = item {
                by_type.entry(&change.entity_type).or_default().push(change);
            }
        }
        for (entity_type, changes) in by_type {
            let rows = self.rows.entry(entity_type.to_owned()).or_default();
            let from = changes.iter().map(|it| it.step.meets_from()).min().unwrap_or(i64::MAX);
            let truncates = changes.iter().any(|it| it.step.kind == step::Kind::Truncate);
            let ids = (matches!(self.input, Input::Messages) && !truncates).then(|| {
                let tables: HashSet<&str> = changes.iter().map(|it| it.table.as_str()).collect();
                let entities = changes.iter().map(|it| it.entity_id.clone());
                entities.chain(tables.into_iter().map(captured::whole_table)).collect()
            });
            rows.read(&self.snapshot, entity_type, from, ids)?;
            let has_snapshot = changes.iter().any(|it| it.step.kind == step::Kind::Snapshot);
            if has_snapshot && matches!(self.input, Input::File { .. }) {
                rows.read_orphans(&self.snapshot, entity_type)?;
            }
        }
        Ok(())
    }

    /// Puts a change at its place among the changes of its row, or drops it if it is a repeat.
    fn place(&mut self, work: &mut BatchEdit<'_>, mut change: Incoming) -> Result<()> {
        let rows = self.rows.entry(change.entity_type.clone()).or_default();
        if rows.is_repeat(&change.entity_id, &change.step, change.hints.before)
            || rows.repeats_erased(&change.step, work.batch.row(change.row))?
        {
            work.outcome.duplicates += 1;
            return Ok(());
        }
        if !change.hints.must_agree.is_empty() && !self.agrees(work, &change)? {
            let line = work.batch.row(change.row).line();
            work.outcome.bad_rows.push((line, captured::delete_lacks_key()));
            return Ok(());
        }
        if change.step.kind == step::Kind::Insert {
            self.complete(work, &mut change)?;
        }
        let Incoming { mut row, entity_type, entity_id, hints, mut step, .. } = change;
        let rows = self.rows.entry(entity_type.clone()).or_default();
        step.time = rows.time_for(&entity_id, &step, hints.before);
        if step.time != step.stamp {
            row = work.edited(row, |event| step.move_event(event))?;
        }
        work.kept.push(row);
        if !rows.add(&entity_id, step.clone()) {
            return Ok(());
        }
        if hints.may_be_needed {
            self.values.add(work.batch, row)?;
        }
        // Another partition may have brought the truncation first.
        if let Some(truncation) = rows.truncation_after(&step).cloned() {
            let time = truncation.time.max(step.time);
            self.delete(work, row, &entity_type, &entity_id, Step { time, ..truncation })?;
        }
        Ok(())
    }

    fn truncate(&mut self, work: &mut BatchEdit<'_>, change: Incoming) -> Result<()> {
        let Incoming { row, entity_type, entity_id, step, .. } = change;
        let rows = self.rows.entry(entity_type.clone()).or_default();
        let truncated = rows.alive_before(&step);
        if truncated.is_empty() && rows.has_truncation(&step) {
            work.outcome.duplicates += 1;
            return Ok(());
        }
        rows.add(&entity_id, step.clone());
        work.kept.push(row);
        for (entity_id, last_time) in truncated {
            let step = Step { time: step.time.max(last_time), ..step.clone() };
            self.delete(work, row, &entity_type, &entity_id, step)?;
        }
        Ok(())
    }

    /// Adds the delete that a truncation means for one entity. The row `cause` has led to it.
    fn delete(
        &mut self,
        work: &mut BatchEdit<'_>,
        cause: usize,
        entity_type: &str,
        entity_id: &str,
        truncation: Step,
    ) -> Result<()> {
        let step = truncation.into_delete();
        let row = work.edited(cause, |event| {
            event.event_id = format!("{}-{:016x}", event.event_id, step::hash(entity_id));
            event.entity_id = entity_id.to_owned();
            step.describe_delete(event);
        })?;
        work.kept.push(row);
        self.values.add(work.batch, row)?;
        self.rows.entry(entity_type.to_owned()).or_default().add(entity_id, step);
        Ok(())
    }

    /// Whether the change has the row's last values in the columns that `must_agree` names.
    fn agrees(&mut self, work: &BatchEdit<'_>, change: &Incoming) -> Result<bool> {
        let Incoming { entity_type, entity_id, hints, .. } = change;
        let known = self.values.last(&self.snapshot, entity_type, entity_id, &hints.must_agree)?;
        let sent = json::raw_members(values::payload(work.batch, change.row))?;
        let mut compared =
            sent.iter().filter(|(name, _)| hints.must_agree.iter().any(|it| it == name));
        Ok(compared.all(|(name, raw)| known.get(&**name).is_some_and(|known| known == raw)))
    }

    /// Gives a row whose key has changed the values that it had under its old key.
    fn complete(&mut self, work: &mut BatchEdit<'_>, change: &mut Incoming) -> Result<()> {
        let unchanged = work.batch.row(change.row).tag(captured::UNCHANGED);
        let Some(unchanged) = unchanged else { return Ok(()) };
        let names: Vec<String> = serde_json::from_str(unchanged).map_err(Error::bug)?;
        let rows = self.rows.entry(change.entity_type.clone()).or_default();
        let old_id = match change.hints.old_id.take() {
            None => rows.deleted_with(&self.snapshot, &change.entity_type, &change.step)?,
            given => given,
        };
        let mut known = match old_id {
            Some(old_id) => {
                self.values.last(&self.snapshot, &change.entity_type, &old_id, &names)?
            }
            None => HashMap::new(),
        };
        if let Some(missing) = names.iter().find(|name| !known.contains_key(*name))
            && !self.has_warned_of_values
        {
            self.has_warned_of_values = true;
            work.outcome.warnings.push(format!(
                "no change has told the value of {} in the row {} of {}, so it is NULL until one does",
                quote(missing),
                quote(&change.entity_id),
                quote(&change.table)
            ));
        }
        let sent = json::raw_members(values::payload(work.batch, change.row))?;
        let sent = sent.into_iter().map(|(name, raw)| (name.into_owned(), raw.to_owned()));
        let payload =
            json::object(sent.chain(names.iter().filter_map(|it| known.remove_entry(it))));
        change.row = work.edited(change.row, |event| event.payload = Payload::Json(payload))?;
        Ok(())
    }
}

impl BatchEdit<'_> {
    /// Adds a changed copy of a row, and returns its index.
    fn edited(&mut self, row: usize, edit: impl FnOnce(&mut Event)) -> Result<usize> {
        let row = self.batch.row(row);
        let mut event = row.event();
        let has_derived_id = row.has_derived_id();
        let line = row.line();
        edit(&mut event);
        let header = Header { has_derived_id, ..Header::of_event(&event, line) };
        self.batch.push_event(&header, &event.payload)?;
        Ok(self.batch.len() - 1)
    }
}

fn time_of(micros: i64) -> BusinessTime {
    BusinessTime::from_parts(micros, 0)
}
