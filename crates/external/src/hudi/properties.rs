//! `hoodie.properties` says how a table is laid out and merged. This module reads it, and refuses
//! the settings that Reprise cannot follow.

use std::collections::HashMap;

use arrow::datatypes::Fields;
use reprise_model::names::quote;
use reprise_model::{ErrorKind, Result};
use reprise_remote::Objects;

use super::merge::Rules;
use crate::unsupported;

const FILE: &str = ".hoodie/hoodie.properties";
const VERSIONS: std::ops::RangeInclusive<u32> = 3..=9;
/// Each entry has a property, its only value that can be read, and what any other value means.
const REQUIRED: [(&str, &str, &str); 4] = [
    ("hoodie.table.base.file.format", "PARQUET", "files other than Parquet"),
    ("hoodie.table.multiple.base.file.formats.enable", "false", "files other than Parquet"),
    ("hoodie.datasource.write.drop.partition.columns", "false", "dropped partition columns"),
    ("hoodie.bootstrap.base.path", "", "bootstrapped files"),
];

pub struct Properties(HashMap<String, String>);

impl Properties {
    pub async fn read(objects: &Objects) -> Result<Self> {
        let bytes = objects.read(FILE).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => error.at("it is not a Hudi table"),
            _ => error,
        })?;
        let text = String::from_utf8_lossy(&bytes);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let properties = Self(
            pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect(),
        );
        let version = properties.get("hoodie.table.version").unwrap_or("0");
        if !version.parse().is_ok_and(|version| VERSIONS.contains(&version)) {
            return Err(unsupported(format!("Hudi's table version {}", quote(version))));
        }
        let differs =
            |name: &str, value: &str| properties.get(name).is_some() && !properties.is(name, value);
        match REQUIRED.iter().find(|(name, value, _)| differs(name, value)) {
            Some((.., feature)) => Err(unsupported(feature)),
            None => Ok(properties),
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.get(name).is_some_and(|it| it.eq_ignore_ascii_case(value))
    }

    pub fn has_meta_fields(&self) -> bool {
        !self.is("hoodie.populate.meta.fields", "false")
    }

    /// Returns the rules by which the logs of a table with these columns are merged.
    pub fn rules(&self, fields: &Fields) -> Result<Rules> {
        let has_own_merging = |name: &String| {
            name.starts_with("hoodie.record.merge.property.")
                || (name == "hoodie.table.partial.update.mode" && !self.is(name, "NONE"))
        };
        if let Some(name) = self.0.keys().find(|name| has_own_merging(name)) {
            return Err(unsupported(format!("the merging of {name}")));
        }
        let payload =
            self.get("hoodie.compaction.payload.class").and_then(|it| it.rsplit('.').next());
        let mode = self
            .get("hoodie.record.merge.mode")
            .filter(|mode| *mode != "CUSTOM" || payload.is_none());
        let (ranks_logs, ranks_base) = match mode.or(payload) {
            Some("COMMIT_TIME_ORDERING") => (false, false),
            Some("EVENT_TIME_ORDERING" | "DefaultHoodieRecordPayload" | "EventTimeAvroPayload") => {
                (true, true)
            }
            Some("OverwriteWithLatestAvroPayload") | None => (true, false),
            Some(other) => return Err(unsupported(format!("the merging of {}", quote(other)))),
        };
        let rank =
            self.get("hoodie.table.ordering.fields").or(self.get("hoodie.table.precombine.field"));
        let rank = rank.filter(|_| ranks_logs);
        let key = match self.has_meta_fields() {
            true => "_hoodie_record_key",
            false => self.get("hoodie.table.recordkey.fields").unwrap_or_default(),
        };
        if fields.find(key).is_none() || rank.is_some_and(|rank| rank.contains(',')) {
            return Err(unsupported("logs that are merged by several columns"));
        }
        Ok(Rules {
            key: key.to_owned(),
            rank: rank.map(|path| path.split('.').map(str::to_owned).collect()),
            ranks_base,
            fields: fields.clone(),
        })
    }
}
