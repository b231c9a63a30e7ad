//! A Delta deletion vector says which of a file's rows no longer count. It lies either inline in
//! the log or in a file, and this module fetches it from there.

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowSelection;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};
use reprise_remote::Objects;
use roaring::RoaringTreemap;
use serde::Deserialize;
use uuid::Uuid;

use crate::{deletion_vector, unsupported};

const UUID_LETTERS: usize = 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionVector {
    storage_type: String,
    path_or_inline_dv: String,
    offset: Option<u32>,
    size_in_bytes: u32,
    cardinality: u64,
}

impl DeletionVector {
    pub fn id(&self) -> String {
        format!("{}@{:?}", self.path_or_inline_dv, self.offset)
    }

    pub async fn kept(&self, objects: &Objects, rows: usize) -> Result<RowSelection> {
        let bytes = self.bytes(objects).await?;
        let deleted = deletion_vector::decode(&bytes, self.cardinality);
        let fits = |deleted: &RoaringTreemap| deleted.max().is_none_or(|last| last < rows as u64);
        Ok(deletion_vector::kept(&deleted.filter(fits).ok_or_else(|| self.damaged())?, rows))
    }

    async fn bytes(&self, objects: &Objects) -> Result<Bytes> {
        let text = &self.path_or_inline_dv;
        let name = match self.storage_type.as_str() {
            "i" => return z85::decode(text).map(Bytes::from).map_err(|_| self.damaged()),
            "p" => super::name(objects, text)?,
            "u" => self.derived_name().ok_or_else(|| self.damaged())?,
            other => return Err(unsupported(format!("deletion vectors of type {}", quote(other)))),
        };
        let start = u64::from(self.offset.unwrap_or(1));
        let end = start + u64::from(self.size_in_bytes) + deletion_vector::FRAME_BYTES;
        let framed = objects.read_range(&name, start..end).await?;
        deletion_vector::unframe(&framed).ok_or_else(|| self.damaged())
    }

    fn derived_name(&self) -> Option<String> {
        let text = &self.path_or_inline_dv;
        let (folder, id) = text.split_at_checked(text.len().checked_sub(UUID_LETTERS)?)?;
        let id = Uuid::from_slice(&z85::decode(id).ok()?).ok()?;
        Some(format!("{folder}/deletion_vector_{id}.bin"))
    }

    fn damaged(&self) -> Error {
        let name = self.derived_name().unwrap_or_default();
        Error::new(ErrorKind::Corrupt, format!("the deletion vector {} is damaged", quote(&name)))
    }
}
