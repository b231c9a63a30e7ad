//! What the store needs of a place such as S3.

use std::collections::BTreeMap;
use std::io::Read;

use crate::Result;

/// Names are relative to the place, with `/` between their parts. An object shows whole or not at all.
pub trait Bucket {
    /// The names and sizes of all objects.
    fn sizes(&self) -> Result<BTreeMap<String, u64>>;
    fn open(&self, name: &str) -> Result<Box<dyn Read + Send>>;
    /// Returns false, and changes nothing, if the name is taken.
    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool>;
    fn replace(&self, name: &str, content: &mut dyn Read) -> Result<()>;
    fn remove(&self, name: &str) -> Result<()>;
}
