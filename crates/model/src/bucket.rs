//! A bucket is all that the store needs of an object store such as S3.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use crate::Result;

/// Names are relative to the bucket, with `/` between their parts. An object shows whole or not at
/// all.
pub trait Bucket: Send + Sync {
    /// Lists the names and sizes of all objects.
    fn sizes(&self) -> Result<BTreeMap<String, u64>>;
    /// Lists the objects and folders that lie right in a folder, sorted, by the last parts of their
    /// names.
    fn names_in(&self, folder: &str) -> Result<Vec<String>>;
    /// Gives none if there is no such object.
    fn size_of(&self, name: &str) -> Result<Option<u64>>;
    fn open(&self, name: &str) -> Result<Box<dyn Read + Send>>;
    fn read_part(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>>;
    /// Reads the objects concurrently, and gives none for each that is missing.
    fn read_each(&self, names: &[String]) -> Result<Vec<Option<Vec<u8>>>>;
    /// Returns false, and changes nothing, if the name is taken.
    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool>;
    fn replace(&self, name: &str, content: &mut dyn Read) -> Result<()>;
    /// It is no error if an object is missing.
    fn remove_each(&self, names: &[String]) -> Result<()>;

    fn fetch(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.read_each(&[name.to_owned()])?.pop().flatten())
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.remove_each(&[name.to_owned()])
    }
}
