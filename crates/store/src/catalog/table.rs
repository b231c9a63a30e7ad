//! A [`Table`] is what the catalog knows of one entity type: its files, and its definition at every
//! version.
//!
//! A definition is stored as a list of redefinitions, and is computed by applying them in order.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use reprise_model::Version;
use reprise_model::definition::Definition;
use reprise_model::fields::Fields;
use reprise_model::redaction::Redaction;
use reprise_model::redefinition::Redefinition;
use serde::{Deserialize, Serialize};

use crate::archive::file::DataFile;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Table {
    /// The number names the table's folder, so that no user's text is ever part of a path.
    pub number: usize,
    redefinitions: Vec<(Version, Arc<Redefinition>)>,
    #[serde(skip)]
    latest: OnceLock<Arc<Definition>>,
    pub mapping: Option<String>,
    /// The files are in position order.
    pub files: Vec<Arc<DataFile>>,
    /// The last entry that changed its files or its definition.
    #[serde(default)]
    pub(crate) changed: u64,
    /// Each version that erased some of its events, and how many. An erasure of fields took none.
    #[serde(default)]
    pub erasures: Vec<(Version, u64)>,
    /// Each set of fields that one of this line's own events has lost to erasures.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub redactions: BTreeSet<Redaction>,
    /// This has each version that erased fields from this line's own events, with the first and the
    /// last position that it changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) redacted_spans: Vec<(Version, (u64, u64))>,
    /// The fields that the reader of a [restricted snapshot](crate::Snapshot::restricted) may not see.
    #[serde(skip)]
    pub hidden: Redaction,
    /// On a branch, the versions of its own that corrected or voided some of these events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Version>,
}

impl Table {
    pub(crate) fn new(number: usize) -> Self {
        Self { number, ..Self::default() }
    }

    /// Returns the table of a branch that starts at `version`. A type that came later is on the
    /// branch too, with no events.
    pub(super) fn cut(&self, version: Version) -> Self {
        let count = self.redefinitions.partition_point(|(since, _)| *since <= version).max(1);
        let kept = self.redefinitions.iter().take(count);
        Self {
            redefinitions: kept.map(|(since, it)| (version.min(*since), it.clone())).collect(),
            mapping: self.mapping.clone(),
            // An erasure applies at every version.
            erasures: self.erasures.iter().map(|(by, count)| (version.min(*by), *count)).collect(),
            ..Self::new(self.number)
        }
    }

    /// Gives every version the rules of this definition.
    pub(super) fn suppose(&mut self, supposed: &Definition) {
        let mut before = Definition::default();
        for (_, change) in &mut self.redefinitions {
            change.apply(&mut before);
            let rules = supposed.rules.clone();
            let null_misfits = supposed.null_misfits.clone();
            let settings = Definition { rules, null_misfits, ..before.settings() };
            Arc::make_mut(change).settings = Some(Box::new(settings));
        }
        self.latest = OnceLock::new();
    }

    /// Returns the version of this type's last erasure, or version 0 if there has been none.
    pub fn last_erasure(&self) -> Version {
        self.erasures.last().map_or(Version(0), |(version, _)| *version)
    }

    /// Returns each version that changed anything but its fields, with that part of the definition.
    pub fn settings(&self) -> impl Iterator<Item = (Version, Definition)> {
        let first = self.redefinitions.first().map(|(since, _)| (*since, self.after(1).settings()));
        let later = self.redefinitions.iter().skip(1);
        let later = later.filter_map(|(since, it)| Some((*since, *it.settings.clone()?)));
        first.into_iter().chain(later)
    }

    pub(crate) fn definition_versions(&self) -> impl Iterator<Item = Version> {
        self.redefinitions.iter().map(|(since, _)| *since)
    }

    /// Returns the definition after the first `count` redefinitions.
    fn after(&self, count: usize) -> Definition {
        let mut definition = Definition::default();
        self.redefinitions[..count].iter().for_each(|(_, change)| change.apply(&mut definition));
        definition
    }

    pub(crate) fn redefine(&mut self, version: Version, redefinition: Arc<Redefinition>) {
        if let Some(latest) = self.latest.get_mut() {
            redefinition.apply(Arc::make_mut(latest));
        }
        self.redefinitions.push((version, redefinition));
    }

    pub(crate) fn fields_before(&self, version: Version) -> Fields {
        self.after(self.redefinitions.partition_point(|(since, _)| *since < version)).fields
    }

    /// Takes back what a version and those after it made of the fields.
    pub(crate) fn revert_fields(&mut self, version: Version) {
        for (_, change) in self.redefinitions.iter_mut().filter(|(since, _)| *since >= version) {
            Arc::make_mut(change).fields.clear();
        }
        self.latest = OnceLock::new();
    }

    pub fn definition(&self) -> Arc<Definition> {
        self.visible(self.stored_definition())
    }

    /// Before the type existed it is read with its first definition, and has no rows.
    pub fn definition_at(&self, version: Version) -> Arc<Definition> {
        self.visible(self.stored_definition_at(version))
    }

    fn visible(&self, stored: Arc<Definition>) -> Arc<Definition> {
        if self.hidden.is_empty() {
            return stored;
        }
        Arc::new(Definition { fields: stored.fields.without(&self.hidden), ..stored.settings() })
    }

    /// Returns the definition with its hidden fields, so that the fields' numbers are those that
    /// the files use.
    pub(crate) fn stored_definition(&self) -> Arc<Definition> {
        self.latest.get_or_init(|| Arc::new(self.after(self.redefinitions.len()))).clone()
    }

    pub(crate) fn stored_definition_at(&self, version: Version) -> Arc<Definition> {
        let count = self.redefinitions.partition_point(|(since, _)| *since <= version).max(1);
        if count >= self.redefinitions.len() {
            return self.stored_definition();
        }
        Arc::new(self.after(count))
    }

    pub(crate) fn folder(number: usize) -> String {
        format!("archive/table-{number:04}")
    }

    pub(crate) fn data_folder(number: usize) -> String {
        format!("{}/data", Self::folder(number))
    }
}
