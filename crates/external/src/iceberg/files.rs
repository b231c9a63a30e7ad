//! Lets the Iceberg library read a table's folder, and nothing else.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use iceberg::io::{
    FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig,
    StorageFactory,
};
use iceberg::{ErrorKind, Result};
use reprise_model::Error;
use reprise_remote::Objects;
use serde::{Deserialize, Serialize};

use crate::name_within;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Files {
    pub objects: Objects,
    /// The folder that the metadata names. The table may have been moved since.
    pub written_at: String,
}

fn from_ours(error: Error) -> iceberg::Error {
    iceberg::Error::new(ErrorKind::Unexpected, "a file cannot be read").with_source(error)
}

pub fn explain(error: iceberg::Error) -> Error {
    let mut causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref().cloned()).unwrap_or_else(|| Error::invalid(&error))
}

fn read_only<T>() -> Result<T> {
    Err(iceberg::Error::new(ErrorKind::FeatureUnsupported, "external tables are read-only"))
}

impl Files {
    fn name(&self, url: &str) -> Result<String> {
        let moved = url.strip_prefix(&self.written_at).and_then(|rest| rest.strip_prefix('/'));
        moved.map_or_else(
            || name_within(url, self.objects.location()).map_err(from_ours),
            |name| Ok(name.to_owned()),
        )
    }
}

#[typetag::serde]
impl StorageFactory for Files {
    fn build(&self, _: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for Files {
    async fn exists(&self, url: &str) -> Result<bool> {
        match self.objects.find(&self.name(url)?).await {
            Err(error) if error.kind() == reprise_model::ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true).map_err(from_ours),
        }
    }

    async fn metadata(&self, url: &str) -> Result<FileMetadata> {
        Ok(FileMetadata {
            size: self.objects.find(&self.name(url)?).await.map_err(from_ours)?.size,
        })
    }

    async fn read(&self, url: &str) -> Result<Bytes> {
        self.objects.read(&self.name(url)?).await.map_err(from_ours)
    }

    async fn reader(&self, url: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(OneFile { objects: self.objects.clone(), name: self.name(url)? }))
    }

    fn new_input(&self, url: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), url.to_owned()))
    }

    async fn write(&self, _: &str, _: Bytes) -> Result<()> {
        read_only()
    }

    async fn writer(&self, _: &str) -> Result<Box<dyn FileWrite>> {
        read_only()
    }

    async fn delete(&self, _: &str) -> Result<()> {
        read_only()
    }

    async fn delete_prefix(&self, _: &str) -> Result<()> {
        read_only()
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> Result<()> {
        read_only()
    }

    fn new_output(&self, _: &str) -> Result<OutputFile> {
        read_only()
    }
}

struct OneFile {
    objects: Objects,
    name: String,
}

#[async_trait]
impl FileRead for OneFile {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.objects.read_range(&self.name, range).await.map_err(from_ours)
    }
}
