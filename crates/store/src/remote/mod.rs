//! The remote archive is a copy of the store's files in a bucket, from which the store can be
//! restored.
//!
//! Files go first, and then a numbered *shipment* that lists them and holds the log. A shipment and
//! a data file are made only if their names are free, so of two stores that share a bucket one fails
//! and neither damages the other's files. No writer waits for any of this.

mod restore;
mod ship;

use std::collections::BTreeMap;
use std::io::Read;

use reprise_model::bucket::Bucket;
use reprise_model::{Error, ErrorKind, RecordTime, Result, Version};
use serde::{Deserialize, Serialize};

use crate::Snapshot;
use crate::folder;

/// This object names the store and epoch that the bucket belongs to.
const OWNER: &str = "owner";
const SHIPMENTS: &str = "shipments/";
/// This file in the store's own folder notes what was shipped last. It is a cache.
const NOTE: &str = "shipped";

pub struct RemoteArchive<'a> {
    pub url: &'a str,
    pub bucket: &'a dyn Bucket,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct ShippedContents {
    url: String,
    version: Version,
    /// The record time of that version. It tells the log from another that a copy of the folder
    /// went on with.
    record_time: RecordTime,
    events: u64,
    /// The last erasure of which nothing was left in the store.
    #[serde(default)]
    swept: Version,
    /// The last entry of each branch, as those take no version of the main line.
    #[serde(default)]
    branches: BTreeMap<u64, u64>,
    /// The data files, with their sizes.
    data: BTreeMap<String, u64>,
    /// The state of views, in the order in which it is restored.
    caches: Vec<String>,
    /// By each Iceberg table's folder, the number of its newest metadata.
    #[serde(default)]
    pub newest_metadata: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
struct Shipment {
    format: u32,
    contents: ShippedContents,
    /// The shipments before this one may hold what has been erased.
    #[serde(default)]
    first_clean: u64,
    /// The checkpoint, the segment and the mark, in base64.
    log: Vec<(String, String)>,
}

fn shipment_name(number: u64) -> String {
    format!("{SHIPMENTS}{number:020}")
}

fn shipment_number(name: &str) -> Option<u64> {
    name.strip_prefix(SHIPMENTS)?.parse().ok()
}

impl RemoteArchive<'_> {
    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.bucket.open(name)?.read_to_end(&mut bytes).map_err(Error::unavailable)?;
        Ok(bytes)
    }

    fn damaged(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Corrupt, format!("{}/{name} is damaged: {cause}", self.url))
    }

    fn newest(&self, present: &BTreeMap<String, u64>) -> Result<Option<(u64, Shipment)>> {
        let Some(number) = present.keys().filter_map(|name| shipment_number(name)).max() else {
            return Ok(None);
        };
        let name = shipment_name(number);
        let shipment =
            folder::unseal(&self.read(&name)?).map_err(|why| self.damaged(&name, why))?;
        Ok(Some((number, shipment)))
    }
}

impl Snapshot {
    pub(crate) fn shipped(&self) -> Option<ShippedContents> {
        let note: ShippedContents = self.folder.find(NOTE).ok()??.unseal().ok()?;
        (self.catalog().archive.as_ref() == Some(&note.url)).then_some(note)
    }

    /// Returns the version through which the remote archive is complete, if there is one.
    pub fn shipped_version(&self) -> Option<Version> {
        self.catalog().archive.as_ref().map(|_| self.shipped().map_or(Version(0), |it| it.version))
    }
}
