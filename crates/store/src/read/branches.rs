//! Leads from one snapshot to the other lines of its store, and to *supposed* snapshots, which show
//! a change that has not been committed.

use std::sync::Arc;

use reprise_model::definition::{Definition, View};
use reprise_model::{Error, Result, Version, names};

use super::snapshot::{Snapshot, Supposed};
use crate::catalog::{Catalog, MAIN_LINE};
use crate::log::change::Fork;
use crate::state::State;

impl Snapshot {
    /// Returns this snapshot with another state. `state` must be unrestricted, and gets any
    /// restriction that this snapshot has.
    fn with_state(&self, state: State) -> Self {
        let mut other = self.clone();
        other.state = state;
        other.restricted = None;
        match self.restriction() {
            Some(restriction) => other.restricted(restriction),
            None => other,
        }
    }

    /// On a branch, returns the main line and the fork.
    pub(crate) fn inherited(&self) -> Option<(Self, &Fork)> {
        let (parent, fork) = self.state.parent.as_ref().zip(self.catalog().fork.as_ref())?;
        Some((self.with_state((**parent).clone()), fork))
    }

    pub fn main_line(&self) -> Self {
        self.inherited().map_or_else(|| self.clone(), |(parent, _)| parent)
    }

    /// Returns a branch or the main line, as it was when this snapshot was taken.
    pub fn line(&self, branch: Option<u64>) -> Result<Self> {
        if branch == self.catalog().branch_id() {
            return Ok(self.clone());
        }
        let main = self.main_line();
        match branch {
            Some(id) => Ok(main.with_state(main.whole_state().branch(id)?)),
            None => Ok(main),
        }
    }

    /// Finds a line by its name, which may be that of the main line.
    pub fn line_named(&self, name: &str) -> Result<Self> {
        if names::are_alike(name, MAIN_LINE) {
            return Ok(self.main_line());
        }
        self.line(Some(self.main_line().catalog().fork_named(name)?.id))
    }

    pub fn no_tag_or_branch(&self, name: &str) -> Error {
        let main = self.main_line();
        let branches = main.catalog().forks().map(|fork| fork.name.as_str());
        let (one, several) = match main.catalog().branches.is_empty() {
            true => ("tag", "tags"),
            false => ("tag or branch", "tags and branches"),
        };
        let known = self.catalog().tags.keys().map(String::as_str).chain(branches);
        let alternatives = names::alternatives(name, several, known);
        Error::not_found(format!("there is no {one} {}. {alternatives}", names::quote(name)))
    }

    /// Returns every branch of the store.
    pub fn branches(&self) -> Vec<Self> {
        let main = self.main_line();
        main.catalog().branches.keys().flat_map(|id| main.line(Some(*id))).collect()
    }

    /// If the snapshot shows more than has been committed, returns the last commit that is real.
    pub fn supposed_after(&self) -> Option<Version> {
        self.supposed.as_ref().map(|supposed| supposed.after)
    }

    /// Returns the store as if a view had been so defined since a version. Without a definition it
    /// is gone.
    pub fn supposing_view(&self, name: &str, view: Option<Arc<View>>, since: Version) -> Self {
        self.supposing(self.whole_state().catalog.supposing_view(name, view, since))
    }

    /// Returns the store as if an entity type had always had the rules of this definition.
    pub fn supposing_rules(&self, entity_type: &str, definition: &Definition) -> Self {
        self.supposing(self.whole_state().catalog.supposing_rules(entity_type, definition))
    }

    fn supposing(&self, catalog: Catalog) -> Self {
        let mut supposed = self.with_state(State { catalog, ..self.whole_state().clone() });
        supposed.supposed.get_or_insert(Supposed { after: self.catalog().version, _job: None });
        supposed
    }
}
