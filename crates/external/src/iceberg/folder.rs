//! This module finds the files that a table's metadata names. It looks in the table's folder and
//! nowhere else.

use reprise_model::Result;
use reprise_remote::Objects;

use crate::{damaged, name_within};

pub struct Folder {
    pub objects: Objects,
    /// The folder that the metadata names. The table may have been moved since.
    written_at: String,
}

impl Folder {
    pub fn new(objects: Objects, written_at: &str) -> Self {
        Self { objects, written_at: written_at.trim_end_matches('/').to_owned() }
    }

    pub fn name(&self, url: &str) -> Result<String> {
        match url.strip_prefix(&self.written_at).and_then(|rest| rest.strip_prefix('/')) {
            Some(name) => Ok(name.to_owned()),
            None => name_within(url, self.objects.location()),
        }
    }

    pub async fn parse<T>(
        &self,
        url: &str,
        parse: impl FnOnce(&[u8]) -> iceberg::Result<T>,
    ) -> Result<T> {
        let name = self.name(url)?;
        let bytes = self.objects.read(&name).await?;
        parse(&bytes).map_err(|why| damaged(&self.objects, &name, why))
    }
}
