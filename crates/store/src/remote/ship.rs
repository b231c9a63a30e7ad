//! Brings the remote archive up to date: it sends the missing files, makes the next shipment, and
//! removes what the shipments no longer need.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_model::{Error, ErrorKind, Result};

use super::{
    NOTE, OWNER, RemoteArchive, Shipment, ShippedContents, shipment_name, shipment_number,
};
use crate::archive::checked::CheckedFile;
use crate::disk::Access;
use crate::folder::{self, Handle};
use crate::layout::FORMAT;
use crate::{Snapshot, Store, checkpoint, lake};

const LOCK: &str = "shipped.lock";
/// This many shipments are kept, so a store that has fallen behind by fewer cannot take a number
/// that was used.
const SHIPMENTS_KEPT: u64 = 10;

impl RemoteArchive<'_> {
    /// Takes an empty bucket for this store, or finds that it has done so before.
    pub fn claim(&self, snapshot: &Snapshot) -> Result<()> {
        self.claim_among(snapshot, &self.bucket.sizes()?)
    }

    fn claim_among(&self, snapshot: &Snapshot, present: &BTreeMap<String, u64>) -> Result<()> {
        let epoch = snapshot.catalog().epochs.last().map_or(0, |epoch| epoch.id);
        let owner = format!("The archive of Reprise store {epoch:016x}\n");
        if present.is_empty() {
            self.bucket.create(OWNER, owner.as_bytes())?;
        } else if !present.contains_key(OWNER) {
            return Err(Error::invalid(format!(
                "{} is not an archive and is not empty. Choose a new place",
                self.url
            )));
        }
        if self.read(OWNER)? != owner.as_bytes() {
            return Err(Error::invalid(format!(
                "{} is the archive of another store, or of one from before a restore. Choose a new place",
                self.url
            )));
        } else if self.bucket.create(OWNER, owner.as_bytes())? {
            if present.is_empty() {
                self.bucket.remove(OWNER)?;
            }
            return Err(Error::invalid(format!(
                "{} ignores conditional writes, so it could not keep two writers apart. Choose a service that honours If-None-Match",
                self.url
            )));
        }
        Ok(())
    }

    /// Ships the newest version. `caches` are open files that a restore puts back, in this order.
    /// Without `is_thorough`, it trusts the bucket to have what was shipped before. `on_progress`
    /// gets bytes done and their total.
    pub fn ship(
        &self,
        store: &Store,
        caches: &[(String, Handle)],
        is_thorough: bool,
        on_progress: &dyn Fn(u64, u64),
    ) -> Result<()> {
        let local = store.cache_folder();
        let lock = local.open(LOCK, Access::Create)?;
        lock.lock()?;
        let snapshot = store.main_snapshot()?;
        let catalog = snapshot.catalog();
        let (iceberg, newest_metadata) = snapshot.iceberg_files()?;
        let contents = ShippedContents {
            url: self.url.to_owned(),
            version: catalog.version,
            record_time: catalog.record_time,
            events: catalog.event_count(),
            swept: snapshot.swept().min(catalog.last_erasure()),
            branches: catalog.branches.iter().map(|(id, it)| (*id, it.link.sequence)).collect(),
            data: catalog.files().map(|(_, file)| (file.path.clone(), file.bytes)).collect(),
            caches: caches.iter().map(|(name, _)| name.clone()).collect(),
            newest_metadata,
        };
        let is_replaced = catalog.archive.as_deref() != Some(self.url);
        if is_replaced || (!is_thorough && snapshot.shipped().as_ref() == Some(&contents)) {
            return Ok(());
        }
        let present = self.bucket.sizes()?;
        self.claim_among(&snapshot, &present)?;
        let (number, last) = self.newest(&present)?.unzip();
        let number = number.map_or(1, |last| last + 1);
        let clean = last.as_ref().filter(|last| last.contents.swept == contents.swept);
        let first_clean = clean.map_or(number, |last| last.first_clean);
        let last = last.map(|last| last.contents);
        let is_in_our_past = |last: &ShippedContents| {
            snapshot.version(last.version).is_ok_and(|it| it.record_time == last.record_time)
        };
        if !last.as_ref().is_none_or(is_in_our_past) {
            return Err(self.shared());
        }
        self.send_data(&snapshot, last.as_ref(), &present, on_progress)?;
        for (name, file) in caches {
            if present.get(name) != Some(&file.size()?) {
                self.bucket.replace(name, &mut file.reader()?)?;
            }
        }
        let is_missing =
            |name: &&String| !present.contains_key(*name) && !contents.data.contains_key(*name);
        for name in iceberg.iter().filter(is_missing) {
            // Maintenance may have expired it meanwhile.
            if let Some(file) = local.find(name)? {
                self.bucket.replace(name, &mut file.reader()?)?;
            }
        }
        let log = checkpoint::log_files(&snapshot.state)?
            .map(|(name, bytes)| (name, BASE64.encode(bytes)));
        let shipment = Shipment { format: FORMAT, contents, first_clean, log: log.into() };
        self.create(&shipment_name(number), &folder::seal(&shipment)?)?;
        let contents = shipment.contents;
        let noted = snapshot.shipped();
        for (table, newest) in &contents.newest_metadata {
            if is_thorough
                || noted.as_ref().is_none_or(|it| it.newest_metadata.get(table) != Some(newest))
            {
                self.bucket.replace(&lake::hint_name(table), &mut newest.to_string().as_bytes())?;
            }
        }
        local.replace(NOTE, &folder::seal(&contents)?)?;
        // The files of the shipment before stay, for a restore that is under way.
        let last = last.filter(|_| first_clean < number);
        let listed = last.iter().chain([&contents]).flat_map(|it| it.data.keys().chain(&it.caches));
        let hints = contents.newest_metadata.keys().map(|table| lake::hint_name(table));
        self.remove_unneeded(
            &present,
            &listed.cloned().chain(iceberg).chain(hints).collect(),
            first_clean.max((number + 1).saturating_sub(SHIPMENTS_KEPT)),
        )
    }

    fn send_data(
        &self,
        snapshot: &Snapshot,
        last: Option<&ShippedContents>,
        present: &BTreeMap<String, u64>,
        on_progress: &dyn Fn(u64, u64),
    ) -> Result<()> {
        let was_shipped = |name: &String| last.is_some_and(|last| last.data.contains_key(name));
        let files = snapshot.catalog().files().map(|(_, file)| file);
        let missing: Vec<_> = files
            .filter(|file| !was_shipped(&file.path) || present.get(&file.path) != Some(&file.bytes))
            .collect();
        let mut done = 0;
        let total = missing.iter().map(|file| file.bytes).sum();
        for file in missing {
            let bytes = CheckedFile::open(&snapshot.folder, file)?.read_all()?;
            match was_shipped(&file.path) {
                true => self.bucket.replace(&file.path, &mut &bytes[..])?,
                false => self.create(&file.path, &bytes)?,
            }
            done += file.bytes;
            on_progress(done, total);
        }
        Ok(())
    }

    /// Creates an object, or accepts one with the same bytes. An earlier try may have made it,
    /// though its answer was lost.
    fn create(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let is_there = self.bucket.create(name, bytes)? || self.read(name)? == bytes;
        if is_there { Ok(()) } else { Err(self.shared()) }
    }

    fn shared(&self) -> Error {
        Error::new(
            ErrorKind::Conflict,
            format!(
                "a copy of this store has written to {}. Give this one its own place, with ALTER STORE SET (archive = '…')",
                self.url
            ),
        )
    }

    fn remove_unneeded(
        &self,
        present: &BTreeMap<String, u64>,
        needed: &HashSet<String>,
        oldest_kept: u64,
    ) -> Result<()> {
        let is_unneeded = |name: &&String| match shipment_number(name) {
            Some(number) => number < oldest_kept,
            None => {
                ["archive/", "views/"].iter().any(|ours| name.starts_with(ours))
                    && !needed.contains(*name)
            }
        };
        present.keys().filter(is_unneeded).try_for_each(|name| self.bucket.remove(name))
    }
}
