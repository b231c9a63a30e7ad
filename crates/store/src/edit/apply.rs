//! Makes a branch's changes on the main line.
//!
//! Only the outcome counts: an event that the branch has corrected twice gets one correction, and
//! one that it has added and voided gets nothing. Nothing is merged. If the main line has changed
//! the same id or the same definition since the fork, the whole edit stops.

use std::collections::HashSet;

use arrow::array::AsArray;
use reprise_model::content::Key;
use reprise_model::definition::Definition;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Position, Result, Version};

use super::{Edit, Editor, Links, STEP, positions};
use crate::log::change::{Change, Fork};
use crate::{Filter, Header, Scan, Snapshot};

impl Editor {
    /// Adds a branch's changes to this edit. Returns the last position of the branch that it has
    /// read.
    pub fn apply_branch(&mut self, name: &str) -> Result<Position> {
        let main = self.base().clone();
        let fork = main.catalog().fork_named(name)?;
        let branch = main.line(Some(fork.id))?;
        if branch.catalog().schemas.len() > main.catalog().schemas.at(fork.version).len() {
            for (_, schema) in branch.catalog().schemas.iter() {
                if main.catalog().schemas.admit(schema)? {
                    return Err(Error::invalid(
                        "the branch has a Protobuf schema that the main line lacks. Add it there first, with `reprise schema add`",
                    ));
                }
            }
        }
        for entity_type in branch.catalog().tables.keys() {
            self.apply_events(&branch, fork, entity_type)?;
            self.apply_rules(&branch, fork, entity_type)?;
        }
        self.apply_views(&branch, fork)?;
        for undo in branch.catalog().undos.iter().filter(|undo| undo.is_in_force) {
            let version = undo.version;
            let positions = undo.positions;
            let is_new = undo.by > fork.version && !main.catalog().is_undone(version);
            if is_new && version <= fork.version {
                self.add_change(Change::Undo { version, positions, has_own_rows: false });
            }
        }
        let own = branch.catalog();
        let theirs = main.catalog();
        let mut tables = own.external_tables.iter();
        if own.zone()? != theirs.zone()?
            || tables.any(|(name, _)| !theirs.external_tables.contains_key(name))
        {
            let note = "the branch's time zone and its external tables are not applied";
            self.edited.notes.push(note.to_owned());
        }
        Ok(own.position)
    }

    fn apply_events(&mut self, branch: &Snapshot, fork: &Fork, entity_type: &str) -> Result<()> {
        let since_fork = Filter { after: fork.position, ..Filter::default() };
        let mut own = positions(branch, entity_type, since_fork)?;
        if own.is_empty() {
            return Ok(());
        }
        self.check_ids(branch, fork, entity_type)?;
        let links = Links::read(branch, entity_type, fork.position)?;
        // A corrected event keeps the turn of its first revision.
        own.retain(|it| {
            links.earlier.get(it).is_none_or(|(earlier, _)| *earlier <= fork.position.0)
        });
        let revisions = |first: &i64| (links.earlier.get(first).map(|it| it.0), links.last(*first));
        let inherited = Links::read(self.base(), entity_type, Position(0))?;
        for step in own.chunks(STEP) {
            let lasts = step.iter().map(|first| links.last(*first));
            let mut contents =
                branch.submitted(entity_type, lasts.filter(|it| !links.is_void(*it)).collect())?;
            let edit =
                |(replaced, last): (Option<i64>, i64)| match (replaced, contents.remove(&last)) {
                    (Some(old), Some(new)) => {
                        Some(Edit::Correct(old, new.into(), "correction".to_owned()))
                    }
                    (Some(old), None) => (!inherited.is_void(old)).then_some(Edit::Void(old)),
                    (None, new) => new.map(|new| Edit::Add(new.into())),
                };
            self.edit(entity_type, step.iter().map(revisions).filter_map(edit).collect())?;
        }
        Ok(())
    }

    fn check_ids(&self, branch: &Snapshot, fork: &Fork, entity_type: &str) -> Result<()> {
        let main = self.base();
        if !main.catalog().tables.contains_key(entity_type)
            || main.catalog().position == fork.position
        {
            return Ok(());
        }
        let each_id = |line: &Snapshot, take: &mut dyn FnMut(&str) -> Result<()>| {
            let filter = Filter { after: fork.position, ..Filter::default() };
            let scan = Scan::of_headers(entity_type, line.present(), &[Header::EventId], filter);
            line.scan(&scan, |rows| {
                rows.column(0).as_string::<i32>().iter().flatten().try_for_each(&mut *take)
            })
        };
        let mut own = HashSet::new();
        each_id(branch, &mut |id| {
            own.insert(Key::of_event(entity_type, id));
            Ok(())
        })?;
        each_id(main, &mut |id| match own.contains(&Key::of_event(entity_type, id)) {
            true => {
                Err(conflict(fork, format!("the event {} of {}", quote(id), quote(entity_type))))
            }
            false => Ok(()),
        })
    }

    fn apply_rules(&mut self, branch: &Snapshot, fork: &Fork, entity_type: &str) -> Result<()> {
        // Whether stored payloads need decoding is a fact about a line's own files.
        let rules = |it: &Definition| Definition { decoded_before: Version(0), ..it.settings() };
        let table = &branch.catalog().tables[entity_type];
        let wanted = rules(&table.definition());
        let first = table.settings().take_while(|(since, _)| *since <= fork.version).last();
        let at_fork = first.map(|(_, settings)| rules(&settings)).unwrap_or_default();
        let main = self.base().catalog().clone();
        let theirs =
            main.tables.get(entity_type).map(|it| rules(&it.definition())).unwrap_or_default();
        if wanted == at_fork || wanted == theirs {
            return Ok(());
        } else if theirs != at_fork {
            return Err(conflict(fork, format!("the rules of {}", quote(entity_type))));
        }
        let grown = self.load.definition(entity_type);
        let fields = grown.fields.clone();
        let decoded_before = grown.decoded_before;
        self.load.evolution.define(
            &main,
            entity_type,
            Definition { fields, decoded_before, ..wanted },
        );
        self.edited.notes.push(format!("the rules of {} change", quote(entity_type)));
        Ok(())
    }

    fn apply_views(&mut self, branch: &Snapshot, fork: &Fork) -> Result<()> {
        let catalog = branch.catalog();
        for name in catalog.view_names() {
            let at_fork = catalog.any_view_at(name, fork.version);
            let at_fork = at_fork.filter(|(since, _)| *since <= fork.version).map(|(_, view)| view);
            let wanted = catalog.any_view(name);
            let theirs = self.base().catalog().any_view(name);
            if wanted == at_fork || wanted == theirs {
                continue;
            } else if theirs != at_fork {
                return Err(conflict(fork, format!("the view {}", quote(name))));
            }
            let what = match (&theirs, &wanted) {
                (None, _) => "created",
                (_, None) => "dropped",
                _ => "replaced",
            };
            self.edited.notes.push(format!("the view {} is {what}", quote(name)));
            self.add_change(Change::View { name: name.clone(), definition: wanted });
        }
        Ok(())
    }
}

fn conflict(fork: &Fork, what: String) -> Error {
    let message = format!(
        "nothing was applied, as both the branch {} and the main line have changed {what} since version {}. Make the change again on a new branch",
        quote(&fork.name),
        fork.version
    );
    Error::new(ErrorKind::Conflict, message)
}
