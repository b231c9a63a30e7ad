//! A [`BucketLog`] is a shared log in a bucket. Each record is an object that is made only if its
//! number is free.
//!
//! Trimming frees numbers, so a writer that has slept could take one again, and a reader could take
//! a missing record for the end. Therefore a trim first makes an object that names its boundary, and
//! the boundary is read *after* each append and each read. Nothing below it counts.

use std::sync::Arc;

use reprise_model::bucket::Bucket;
use reprise_model::shared_log::{Records, SharedLog};
use reprise_model::{Error, ErrorKind, Result};

pub(super) const FOLDER: &str = "log";
const RECORDS: &str = "log/records";
const BOUNDARIES: &str = "log/trimmed";
const PROBE: &str = "log/probe";
/// A reader that is far behind asks for this many records at once.
const MOST_AT_ONCE: u64 = 32;
const READ_BYTES: usize = 32 << 20;

pub struct BucketLog {
    bucket: Arc<dyn Bucket>,
    url: String,
}

pub(super) fn numbered(folder: &str, number: u64) -> String {
    format!("{folder}/{number:020}")
}

/// Lists the numbers that name the objects in a folder, from the lowest.
pub(super) fn numbers(bucket: &dyn Bucket, folder: &str) -> Result<Vec<u64>> {
    Ok(bucket.names_in(folder)?.iter().filter_map(|name| name.parse().ok()).collect())
}

/// Removes the objects in a folder whose numbers are below `bound`.
pub(super) fn remove_below(bucket: &dyn Bucket, folder: &str, bound: u64) -> Result<()> {
    let old = numbers(bucket, folder)?.into_iter().filter(|number| *number < bound);
    bucket.remove_each(&old.map(|number| numbered(folder, number)).collect::<Vec<_>>())
}

/// Fails if the bucket lets an object be made whose name is taken.
pub(super) fn require_conditional_writes(bucket: &dyn Bucket, url: &str) -> Result<()> {
    if bucket.create(PROBE, b"")? && bucket.create(PROBE, b"")? {
        return Err(Error::invalid(format!(
            "{url} ignores conditional writes, so it could not keep two writers apart. Choose a service that honours If-None-Match"
        )));
    }
    Ok(())
}

impl BucketLog {
    pub fn new(bucket: Arc<dyn Bucket>, url: String) -> Self {
        Self { bucket, url }
    }

    fn is_trimmed(&self, place: u64) -> Result<bool> {
        Ok(numbers(&*self.bucket, BOUNDARIES)?.last().is_some_and(|boundary| place < *boundary))
    }
}

impl SharedLog for BucketLog {
    fn name(&self) -> String {
        self.url.clone()
    }

    fn check(&self, from: u64) -> Result<()> {
        require_conditional_writes(&*self.bucket, &self.url)?;
        let listed = numbers(&*self.bucket, RECORDS)?.into_iter().filter(|place| *place >= from);
        let Some((missing, next)) = (from..).zip(listed).find(|(due, place)| due != place) else {
            return Ok(());
        };
        // An append or a trim may have run beside the listing.
        if self.bucket.size_of(&numbered(RECORDS, missing))?.is_some()
            || self.is_trimmed(missing)?
        {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Corrupt,
            format!(
                "the records {missing} to {} have been deleted from {}/{RECORDS}, as by a lifecycle rule. Put them back, or restore a backup",
                next - 1,
                self.url
            ),
        ))
    }

    fn read(&self, from: u64) -> Result<Option<Records>> {
        let mut read = Records { records: Vec::new(), next: from, is_at_end: false };
        let mut bytes = 0;
        while !read.is_at_end && bytes < READ_BYTES {
            // Most reads find the end at once, and each request costs money.
            let count = (read.next - from).clamp(1, MOST_AT_ONCE);
            let places = read.next..read.next + count;
            let names: Vec<String> = places.map(|place| numbered(RECORDS, place)).collect();
            let found: Vec<Vec<u8>> =
                self.bucket.read_each(&names)?.into_iter().map_while(|it| it).collect();
            read.is_at_end = found.len() < names.len();
            read.next += found.len() as u64;
            bytes += found.iter().map(Vec::len).sum::<usize>();
            read.records.extend(found);
        }
        Ok((!self.is_trimmed(from)?).then_some(read))
    }

    fn append(&self, at: u64, record: &[u8]) -> Result<Option<u64>> {
        let is_made = self.bucket.create(&numbered(RECORDS, at), record)?;
        Ok((is_made && !self.is_trimmed(at)?).then_some(at + 1))
    }

    fn trim(&self, before: u64) -> Result<()> {
        self.bucket.create(&numbered(BOUNDARIES, before), b"")?;
        remove_below(&*self.bucket, RECORDS, before)?;
        // A listing beside this trim could miss both the new boundary and one that has just been removed.
        let earlier = numbers(&*self.bucket, BOUNDARIES)?.into_iter().rfind(|it| *it < before);
        remove_below(&*self.bucket, BOUNDARIES, earlier.unwrap_or(0))
    }
}
