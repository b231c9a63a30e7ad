//! Voids or corrects many events, undoes a commit, or applies a branch, each in one commit.
//!
//! An edit is prepared on a snapshot while appends go on. If a commit that matters to it comes
//! first, the edit is *overtaken* and starts again.

mod assign;

use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Position, Result, Version, Zone};
use reprise_query::{Assignment, assignments, events_where};
use reprise_store::{Edited, Editor, Snapshot, TRIES_BESIDE_WRITER};
use serde::{Deserialize, Serialize};

use self::assign::Assigner;
use crate::{Engine, Rows, Value};

/// The chosen events are changed in steps of this many.
const STEP: usize = 65_536;

/// What to change. A condition and an assignment are SQL on the columns of `history.<type>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Edit {
    /// Voids the events with these ids.
    Void {
        /// Their entity type.
        entity_type: String,
        /// An id that is void already is left as it is.
        event_ids: Vec<String>,
    },
    /// Voids the events that meet a condition.
    VoidWhere {
        /// Their entity type.
        entity_type: String,
        /// The condition is SQL, such as `quantity <= 0`.
        condition: String,
    },
    /// Corrects the events that meet a condition.
    Correct {
        /// Their entity type.
        entity_type: String,
        /// The condition is SQL, such as `currency = 'cents'`.
        condition: String,
        /// The assignments are SQL, such as `amount = amount / 100.0, currency = 'EUR'`.
        assignments: String,
    },
    /// Undoes a commit, such as a mistaken import, and keeps the history.
    Undo(Version),
    /// Makes the changes of the branch of this name on the main line.
    ApplyBranch(String),
}

/// How to make an [`Edit`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EditOptions {
    /// The reason is kept with the commit.
    pub reason: Option<String>,
    /// Checks everything, and stores nothing.
    pub dry_run: bool,
    /// The [`Edited::through`] of a dry run. Events that have come since are then left alone, and
    /// a branch that has changed since is not applied.
    pub through: Option<Position>,
    /// Times in a condition are read in this zone. The default is the store's.
    pub timezone: Option<Zone>,
}

impl Edit {
    /// Returns the commit's kind and source. The source names no value, as an erasure would not
    /// reach it.
    fn labels(&self) -> (&'static str, String) {
        match self {
            Self::Void { entity_type, .. } | Self::VoidWhere { entity_type, .. } => {
                ("void", entity_type.clone())
            }
            Self::Correct { entity_type, .. } => ("correction", entity_type.clone()),
            Self::Undo(version) => ("undo", format!("version {version}")),
            Self::ApplyBranch(name) => ("apply", format!("branch {name}")),
        }
    }
}

impl Engine {
    pub fn edit(&self, edit: &Edit, options: &EditOptions) -> Result<Edited> {
        if let Edit::ApplyBranch(name) = edit {
            self.check_views_after(name, options)?;
        }
        let attempt = |engine: &Self| engine.prepare_edit(edit, options)?.commit();
        let mut edited = self.retry_if_overtaken(attempt)?;
        if !options.dry_run {
            edited.notes.extend(self.archive_and_refresh());
        }
        Ok(edited)
    }

    /// Repeats `attempt`, which returns `None` if another commit has overtaken it. The last try
    /// holds the writer, so that it cannot be overtaken.
    pub(crate) fn retry_if_overtaken<T>(
        &self,
        mut attempt: impl FnMut(&Self) -> Result<Option<T>>,
    ) -> Result<T> {
        if let Some(done) = (0..TRIES_BESIDE_WRITER).find_map(|_| attempt(self).transpose()) {
            return done;
        }
        let alone =
            self.store.exclusively(|store| attempt(&Self { store: store.clone(), ..self.clone() }));
        alone?.ok_or_else(|| Error::bug("work that held the writer was overtaken"))
    }

    /// Returns the main line without and with a branch's changes, and what those are. Nothing is
    /// committed.
    pub(crate) fn suppose_applied(
        &self,
        name: &str,
        options: &EditOptions,
    ) -> Result<(Snapshot, Snapshot, Edited)> {
        let options = EditOptions { dry_run: false, ..options.clone() };
        let editor = self.prepare_edit(&Edit::ApplyBranch(name.to_owned()), &options)?;
        let before = editor.base().clone();
        let (after, edited) = editor.suppose()?;
        self.check_views(&before, &after, after.catalog().all_views().collect())?;
        Ok((before, after, edited))
    }

    /// A branch's views must also fit those that the main line has got since.
    fn check_views_after(&self, name: &str, options: &EditOptions) -> Result<()> {
        let main = self.store.snapshot()?.main_line();
        if main.line_named(name)?.catalog().all_views().eq(main.catalog().all_views()) {
            return Ok(());
        }
        self.suppose_applied(name, options).map(drop)
    }

    fn prepare_edit(&self, edit: &Edit, options: &EditOptions) -> Result<Editor> {
        let (kind, source) = edit.labels();
        let mut editor =
            self.store.editor(kind, &source, options.reason.as_deref(), options.dry_run)?;
        match edit {
            Edit::Void { entity_type, event_ids } => editor.void_ids(entity_type, event_ids)?,
            Edit::VoidWhere { entity_type, condition } => {
                let (entity_type, rows) =
                    self.chosen(&editor, entity_type, condition, &[], options)?;
                in_steps(&entity_type, rows, |rows| {
                    editor.void(
                        &entity_type,
                        &rows.iter().map(|row| position_of(row)).collect::<Vec<_>>(),
                    )
                })?;
            }
            Edit::Correct { entity_type, condition, assignments: text } => {
                let set = assignments(text).map_err(|error| error.at("--set"))?;
                let zone = self.zone_or(options.timezone.clone())?;
                let assigner = Assigner::new(editor.base(), entity_type, &set, zone)?;
                let (entity_type, rows) =
                    self.chosen(&editor, entity_type, condition, &set, options)?;
                editor.edited.notes.extend(assign::whole_divisions(&set, rows.types()));
                in_steps(&entity_type, rows, |rows| assigner.correct(&mut editor, rows))?;
            }
            Edit::Undo(version) => editor.undo(*version)?,
            Edit::ApplyBranch(name) => {
                self.require_main_line("a branch is applied to the main line")?;
                editor.edited.through = editor.apply_branch(name)?;
                if options.through.is_some_and(|seen| seen != editor.edited.through) {
                    let message = format!(
                        "nothing was applied, as the branch {} has changed meanwhile",
                        quote(name)
                    );
                    return Err(Error::new(ErrorKind::Conflict, message));
                }
            }
        }
        Ok(editor)
    }

    /// Returns the entity type as the store spells it, and a row for each event that meets the
    /// condition.
    fn chosen(
        &self,
        editor: &Editor,
        entity_type: &str,
        condition: &str,
        set: &[Assignment],
        options: &EditOptions,
    ) -> Result<(String, Rows)> {
        let base = editor.base();
        let (entity_type, _) = base.table(entity_type)?;
        let through = options.through.unwrap_or(base.catalog().position);
        let query = events_where(entity_type, condition, through.0, set)?;
        let session = self.session_on(base.clone(), options.timezone.clone(), None)?;
        let started = self
            .without_query_timeout()
            .start_on(session, |it| async move { it.query(query).await });
        Ok((entity_type.to_owned(), started?.into_rows()))
    }
}

fn position_of(row: &[Value]) -> i64 {
    if let Value::Integer(position) = row[0] { position } else { 0 }
}

fn in_steps(
    entity_type: &str,
    rows: Rows,
    mut take: impl FnMut(&[Vec<Value>]) -> Result<()>,
) -> Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        let message = format!(
            "no event of {} meets the condition, so nothing was changed",
            quote(entity_type)
        );
        return Err(Error::not_found(message));
    }
    while rows.peek().is_some() {
        take(&rows.by_ref().take(STEP).collect::<Result<Vec<_>>>()?)?;
    }
    Ok(())
}
