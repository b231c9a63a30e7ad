//! These commits change definitions, tags and cursors, and hold no events.

use std::sync::Arc;
use std::time::Duration;

use reprise_model::connector::ConnectorChange;
use reprise_model::consumer::ConsumerStep;
use reprise_model::definition::{Retained, Setting, View};
use reprise_model::external::ExternalTable;
use reprise_model::names::quote;
use reprise_model::{Error, KnownAt, Result, Version, Zone, limits};

use super::Writer;
use super::evolution;
use crate::log::change::Change;
use crate::{Moment, VersionInfo};

impl Writer<'_> {
    /// An entity type may get its rules before its first event.
    pub fn alter_entity(&mut self, entity_type: &str, settings: &[Setting]) -> Result<Version> {
        check_name("an entity type", entity_type)?;
        let snapshot = self.snapshot();
        let (entity_type, definition) = snapshot
            .table(entity_type)
            .map_or((entity_type, Arc::default()), |(name, table)| (name, table.definition()));
        let altered = definition.altered(settings, &snapshot.catalog().zone()?)?;
        let change = evolution::redefine(snapshot.catalog(), entity_type, &altered);
        self.commit_changes("definition", &format!("ALTER ENTITY {entity_type}"), vec![change])
    }

    pub fn set_zone(&mut self, zone: Option<&Zone>) -> Result<Version> {
        self.commit_changes(
            "definition",
            "ALTER STORE",
            vec![Change::Zone { zone: zone.map(Zone::to_string) }],
        )
    }

    pub fn set_retention(&mut self, of: Retained, length: Option<Duration>) -> Result<Version> {
        self.commit_changes("definition", "ALTER STORE", vec![Change::Retention { of, length }])
    }

    /// Sets the remote archive. The Iceberg tables move there when they are next published.
    pub fn set_archive(&mut self, url: Option<String>) -> Result<Version> {
        self.commit_changes("definition", "ALTER STORE", vec![Change::Archive { url }])
    }

    pub fn define_external_table(&mut self, table: ExternalTable) -> Result<Version> {
        check_name("a table", &table.name)?;
        let name = table.name.to_lowercase();
        let known = &self.catalog().external_tables;
        if !known.contains_key(&name) && known.len() >= limits::EXTERNAL_TABLES {
            return Err(Error::too_large(format!(
                "a store may have {} external tables. Remove one with DROP EXTERNAL TABLE",
                limits::EXTERNAL_TABLES
            )));
        }
        let source = format!("CREATE EXTERNAL TABLE {}", table.name);
        let change = Change::ExternalTable { name, definition: Some(Arc::new(table)) };
        self.commit_changes("definition", &source, vec![change])
    }

    pub fn drop_external_table(&mut self, name: &str) -> Result<Version> {
        let change = Change::ExternalTable { name: name.to_lowercase(), definition: None };
        self.commit_changes("definition", &format!("DROP EXTERNAL TABLE {name}"), vec![change])
    }

    /// Names a version, by default the newest, and returns that version.
    pub fn create_tag(
        &mut self,
        name: &str,
        at: Option<&KnownAt>,
        replace: bool,
    ) -> Result<Version> {
        let version = self.named_moment("tag", name, at)?.version;
        let name = self.free_tag(name, replace)?;
        let source = format!("CREATE TAG {name}");
        self.commit_changes("tag", &source, vec![Change::Tag { name, version: Some(version) }])?;
        Ok(version)
    }

    /// Checks the name of a tag, a branch or a period, and finds the version that it is for.
    pub(super) fn named_moment(
        &self,
        noun: &str,
        name: &str,
        at: Option<&KnownAt>,
    ) -> Result<Moment> {
        check_name(&format!("a {noun}"), name)?;
        if !KnownAt::is_tag(name) || name.trim() != name {
            return Err(Error::invalid(format!(
                "{} cannot be a {noun}: a {noun} starts with a letter and does not end with a space",
                quote(name)
            )));
        }
        let snapshot = self.snapshot();
        let moment = at.map_or(Ok(snapshot.present()), |at| snapshot.moment(at))?;
        if moment.recorded_by.is_some() {
            return Err(Error::invalid(format!(
                "that time lies inside version {}, and a {noun} names a whole version",
                moment.version
            )));
        }
        Ok(moment)
    }

    /// Returns the spelling under which a tag may be set.
    pub(super) fn free_tag(&self, name: &str, replace: bool) -> Result<String> {
        let snapshot = self.snapshot();
        if snapshot.main_line().catalog().fork_named(name).is_ok() {
            return Err(Error::invalid(format!("{} is the name of a branch", quote(name))));
        }
        self.check_tag_may_move(name)?;
        match snapshot.tag(name) {
            Ok((name, version)) if !replace => Err(Error::invalid(format!(
                "the tag {} already names version {version}. Move it with CREATE OR REPLACE TAG",
                quote(name)
            ))),
            found => Ok(found.map_or(name, |(name, _)| name).to_owned()),
        }
    }

    fn check_tag_may_move(&self, name: &str) -> Result<()> {
        self.catalog().closed_period(name).map_or(Ok(()), |period| {
            Err(Error::invalid(format!(
                "the tag {} belongs to a closed period. Reopen that first, with `reprise close --reopen`",
                quote(&period.name)
            )))
        })
    }

    /// Creates or replaces a view. The caller has checked its query.
    pub fn define_view(&mut self, view: View) -> Result<Version> {
        check_name("a view", &view.name)?;
        let source = format!("CREATE {} {}", view.kind(), view.name);
        let name = view.name.to_lowercase();
        let definition = Some(Arc::new(view));
        self.commit_changes("definition", &source, vec![Change::View { name, definition }])
    }

    /// Gives several names another view, or none, in one commit. The caller has checked them.
    pub fn change_views(
        &mut self,
        source: &str,
        views: Vec<(String, Option<Arc<View>>)>,
    ) -> Result<Version> {
        let mut changes = Vec::new();
        for (name, definition) in views {
            check_name("a view", &name)?;
            changes.push(Change::View { name: name.to_lowercase(), definition });
        }
        self.commit_changes("definition", source, changes)
    }

    pub fn drop_view(&mut self, view: &View) -> Result<Version> {
        let change = Change::View { name: view.name.to_lowercase(), definition: None };
        self.commit_changes(
            "definition",
            &format!("DROP {} {}", view.kind(), view.name),
            vec![change],
        )
    }

    /// Makes a consumer, or moves it on. A cursor never goes back.
    pub fn step_consumer(&mut self, name: &str, step: ConsumerStep) -> Result<Version> {
        check_name("a consumer", name)?;
        if !self.catalog().consumers.contains_key(name)
            && self.catalog().consumers.len() >= limits::CONSUMERS
        {
            return Err(Error::too_large(format!(
                "a store may have {} consumers. Remove one with DROP CONSUMER",
                limits::CONSUMERS
            )));
        }
        self.commit_changes(
            "cursor",
            name,
            vec![Change::Consumer { name: name.to_owned(), step: Some(step) }],
        )
    }

    /// Makes the key of the store's placeholders, unless there is one.
    pub fn secret_key(&mut self) -> Result<String> {
        if let Some(key) = &self.catalog().secret_key {
            return Ok(key.clone());
        }
        let key = crate::state::new_secret_key();
        let change = Change::SecretKey { key: key.clone() };
        self.commit_changes("definition", "the key of placeholders", vec![change]).map(|_| key)
    }

    pub fn drop_consumer(&mut self, name: &str) -> Result<Version> {
        self.catalog().consumer(name)?;
        self.commit_changes(
            "cursor",
            &format!("DROP CONSUMER {name}"),
            vec![Change::Consumer { name: name.to_owned(), step: None }],
        )
    }

    pub fn change_connector(&mut self, name: &str, change: ConnectorChange) -> Result<Version> {
        check_name("a source or a sink", name)?;
        let key = name.to_lowercase();
        if !self.catalog().connectors.contains_key(&key)
            && self.catalog().connectors.len() >= limits::CONNECTORS
        {
            return Err(Error::too_large(format!(
                "a store may have {} sources and sinks. Remove one with DROP SOURCE or DROP SINK",
                limits::CONNECTORS
            )));
        }
        self.commit_changes("connector", name, vec![Change::Connector { name: key, change }])
    }

    /// Logs the record time, so that it moves on for views while no event comes.
    pub fn tick(&mut self) -> Result<Version> {
        self.commit_changes(VersionInfo::TICK, "", Vec::new())
    }

    pub fn drop_tag(&mut self, name: &str) -> Result<Version> {
        let name = self.snapshot().tag(name)?.0.to_owned();
        self.check_tag_may_move(&name)?;
        self.commit_changes(
            "tag",
            &format!("DROP TAG {name}"),
            vec![Change::Tag { name, version: None }],
        )
    }
}

pub(crate) fn reason_change(reason: Option<&str>) -> Result<Option<Change>> {
    let Some(text) = reason.map(str::trim) else { return Ok(None) };
    if text.is_empty() || text.len() > limits::NAME_BYTES {
        return Err(Error::invalid(format!("a reason has 1 to {} bytes", limits::NAME_BYTES)));
    }
    Ok(Some(Change::Reason { text: text.to_owned() }))
}

fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > limits::NAME_BYTES {
        return Err(Error::invalid(format!(
            "the name of {what} has 1 to {} bytes",
            limits::NAME_BYTES
        )));
    }
    Ok(())
}
