//! Each entry of a Delta log is an action, such as adding a file. These types hold the parts of the
//! actions that a reader needs, and the state that they add up to.

use std::collections::{BTreeMap, HashMap};

use reprise_remote::Objects;
use serde::Deserialize;

use super::deletions::DeletionVector;

/// The columns of a checkpoint that hold those parts.
pub const COLUMNS: [&str; 9] = [
    "add.path",
    "add.size",
    "add.partitionValues",
    "add.deletionVector",
    "metaData.schemaString",
    "metaData.partitionColumns",
    "metaData.configuration",
    "protocol",
    "sidecar.path",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    add: Option<Add>,
    remove: Option<Remove>,
    meta_data: Option<Metadata>,
    protocol: Option<Protocol>,
    pub sidecar: Option<Sidecar>,
    pub commit_info: Option<CommitInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    pub path: String,
    pub size: u64,
    #[serde(default)]
    pub partition_values: HashMap<String, Option<String>>,
    pub deletion_vector: Option<DeletionVector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Remove {
    path: String,
    deletion_vector: Option<DeletionVector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    /// A writer may make a table first, and give it its columns later.
    #[serde(default)]
    pub schema_string: Option<String>,
    #[serde(default)]
    pub partition_columns: Vec<String>,
    #[serde(default)]
    pub configuration: HashMap<String, Option<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: u32,
    pub reader_features: Option<Vec<String>>,
}

impl Protocol {
    pub fn maps_columns(&self) -> bool {
        self.min_reader_version == 2
            || self.reader_features.iter().flatten().any(|feature| feature == "columnMapping")
    }
}

#[derive(Deserialize)]
pub struct Sidecar {
    pub path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommitInfo {
    pub in_commit_timestamp: Option<i64>,
}

#[derive(Default)]
pub struct State {
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
    /// A commit that deletes rows removes a file with one vector, and adds it with another.
    pub files: BTreeMap<(String, Option<String>), Add>,
}

impl State {
    pub fn apply(&mut self, objects: &Objects, action: Action) {
        // Writers differ in which characters they escape, and in whether a path is whole.
        let key = |path: &str, vector: &Option<DeletionVector>| {
            let name = super::name(objects, path).unwrap_or_else(|_| path.to_owned());
            (name, vector.as_ref().map(DeletionVector::id))
        };
        if let Some(Remove { path, deletion_vector }) = &action.remove {
            self.files.remove(&key(path, deletion_vector));
        }
        if let Some(add) = action.add {
            self.files.insert(key(&add.path, &add.deletion_vector), add);
        }
        self.metadata = action.meta_data.or(self.metadata.take());
        self.protocol = action.protocol.or(self.protocol.take());
    }
}
