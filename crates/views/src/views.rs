//! [`Views`] holds the plans and the live instances of one store's views. Nothing runs by itself:
//! whoever needs a view brings it forward.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use reprise_model::clock::Clock;
use reprise_model::names::{self, quote};
use reprise_model::{Error, ErrorKind, Result, Version};
use reprise_store::{Handle, Snapshot, Store};

use crate::fingerprint;
use crate::live::{Live, Progress};
use crate::plan::{Plan, Scope};
use crate::snapshots::Snapshots;

const DEFAULT_MEMORY: u64 = 512 << 20;
const CACHED_PLANS: usize = 1024;

/// A slot is empty until its view is used, and again after a step has failed halfway.
type Slot = Arc<Mutex<Option<Live>>>;

#[derive(PartialEq, Eq, Hash)]
struct PlanKey {
    branch: Option<u64>,
    name: String,
    /// The last version that had changed any definition.
    defined: Version,
    /// Erasures and `null_misfits` apply at every version, so they change the plans of earlier
    /// versions too.
    last_erasure: Version,
    null_misfits: Vec<BTreeSet<String>>,
}

/// The views of one store. Clones share them.
#[derive(Clone)]
pub struct Views {
    /// The bytes of memory for the state of all views together. State beyond that lies on disk.
    pub memory: u64,
    pub progress: Progress,
    pub(crate) snapshots: Snapshots,
    pub(crate) clock: Arc<dyn Clock>,
    plans: Arc<Mutex<HashMap<PlanKey, Arc<Plan>>>>,
    /// The live views, by fingerprint.
    slots: Arc<Mutex<HashMap<String, Slot>>>,
}

pub fn no_such_view(snapshot: &Snapshot, name: &str) -> Error {
    let views: Vec<_> = snapshot.catalog().all_views().collect();
    if views.iter().any(|view| view.is_plain && names::are_alike(&view.name, name)) {
        return Error::invalid(format!(
            "{} is a plain view, and this needs a materialized one",
            quote(name)
        ));
    }
    let alternatives =
        names::alternatives(name, "views", views.iter().map(|view| view.name.as_str()));
    Error::not_found(format!("there is no view {}. {alternatives}", quote(name)))
}

impl Views {
    pub fn new(store: &Store) -> Self {
        Self {
            memory: DEFAULT_MEMORY,
            progress: Arc::new(|_, _, _| {}),
            snapshots: Snapshots::new(store),
            clock: store.clock().clone(),
            plans: Arc::default(),
            slots: Arc::default(),
        }
    }

    /// Makes separate views for a snapshot that shows uncommitted changes. They share only saved
    /// state with these.
    pub fn detached(&self) -> Self {
        Self { plans: Arc::default(), slots: Arc::default(), ..self.clone() }
    }

    /// Two readings of a view that have the same fingerprint give the same rows from the same
    /// events.
    pub fn fingerprint(&self, snapshot: &Snapshot, name: &str, version: Version) -> Result<String> {
        Ok(self.plan(snapshot, name, version)?.fingerprint.clone())
    }

    pub fn state_files(&self) -> Result<Vec<(String, Handle)>> {
        self.snapshots.newest_files()
    }

    /// All readers share a view's plan and its state, so both come from the whole store. A
    /// restricted reader gets the plan only if it may see everything that the view reads.
    pub(crate) fn plan(
        &self,
        snapshot: &Snapshot,
        name: &str,
        version: Version,
    ) -> Result<Arc<Plan>> {
        if snapshot.restriction().is_none() {
            return self.cached_plan(snapshot, name, version);
        }
        let plan = self.cached_plan(&snapshot.unrestricted(), name, version)?;
        if !plan.is_visible_in(snapshot) {
            let message = format!(
                "the view {} reads an entity type or a field that this token may not see",
                quote(&plan.name)
            );
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        Ok(plan)
    }

    fn cached_plan(&self, snapshot: &Snapshot, name: &str, version: Version) -> Result<Arc<Plan>> {
        let (since, view) = snapshot
            .catalog()
            .view_at(name, version)
            .ok_or_else(|| no_such_view(snapshot, name))?;
        let defined = snapshot
            .catalog()
            .definition_versions()
            .range(..=version.max(since))
            .next_back()
            .copied()
            .unwrap_or(since);
        let tables = snapshot.catalog().tables.values();
        let null_misfits = tables.map(|table| table.definition().null_misfits.clone()).collect();
        let key = PlanKey {
            branch: snapshot.catalog().branch_id(),
            name: name.to_lowercase(),
            defined,
            last_erasure: snapshot.catalog().last_erasure(),
            null_misfits,
        };
        if let Some(plan) = self.plans.lock().get(&key) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(Plan::new(snapshot, defined, &view, None)?);
        let mut plans = self.plans.lock();
        if plans.len() >= CACHED_PLANS {
            plans.clear();
        }
        plans.insert(key, plan.clone());
        Ok(plan)
    }

    pub fn needs_ticks(&self, snapshot: &Snapshot) -> bool {
        let plans = snapshot
            .catalog()
            .views()
            .flat_map(|view| self.plan(snapshot, &view.name, snapshot.catalog().version));
        plans.into_iter().any(|plan| plan.scopes.iter().any(Scope::needs_ticks))
    }

    pub(crate) fn memory_of_one(&self, snapshot: &Snapshot) -> u64 {
        let slots = self.slots.lock();
        let on_branches = slots.keys().filter(|it| fingerprint::branch(it).is_some()).count();
        let main = snapshot.main_line();
        self.memory / (main.catalog().views().count() + on_branches).max(1) as u64
    }

    pub(crate) fn slot(&self, fingerprint: &str) -> Slot {
        self.slots.lock().entry(fingerprint.to_owned()).or_default().clone()
    }

    /// Forgets the state of some fingerprints, in memory and on disk.
    pub(crate) fn discard(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        self.slots.lock().retain(|fingerprint, _| !is_unwanted(fingerprint));
        self.snapshots.remove(is_unwanted)
    }
}
