//! Deletion vectors: which of a file's rows no longer count.

use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::RowSelection;
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result};
use reprise_remote::Objects;
use roaring::RoaringTreemap;
use serde::Deserialize;
use uuid::Uuid;

use crate::unsupported;

const MAGIC: u32 = 1_681_511_377;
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
        let bitmap = bytes.strip_prefix(&MAGIC.to_le_bytes());
        let deleted = bitmap.and_then(|bitmap| RoaringTreemap::deserialize_from(bitmap).ok());
        let fits = |deleted: &RoaringTreemap| {
            deleted.len() == self.cardinality && deleted.max().is_none_or(|last| last < rows as u64)
        };
        let (deleted, mut start) = (deleted.filter(fits).ok_or_else(|| self.damaged())?, 0);
        let ends = deleted.iter().map(|row| row as usize).chain([rows]);
        let kept = ends.map(|end| std::mem::replace(&mut start, end + 1)..end);
        Ok(RowSelection::from_consecutive_ranges(kept, rows))
    }

    async fn bytes(&self, objects: &Objects) -> Result<Bytes> {
        let (text, size) = (&self.path_or_inline_dv, self.size_in_bytes as usize);
        let name = match self.storage_type.as_str() {
            "i" => return z85::decode(text).map(Bytes::from).map_err(|_| self.damaged()),
            "p" => super::name(objects, text)?,
            "u" => self.derived_name().ok_or_else(|| self.damaged())?,
            other => return Err(unsupported(format!("deletion vectors of type {}", quote(other)))),
        };
        // Its size comes before it, and its checksum after.
        let start = u64::from(self.offset.unwrap_or(1)) + 4;
        let mut rest = objects.read_range(&name, start..start + size as u64 + 4).await?;
        let bytes = rest.split_to(size.min(rest.len()));
        let is_whole = rest.try_get_u32().is_ok_and(|checksum| checksum == crc32fast::hash(&bytes));
        is_whole.then_some(bytes).ok_or_else(|| self.damaged())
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
