//! Erasure is the one exception to the rule that stored events never change.
//!
//! Files are written anew without the events, or without [some of their fields](values), beside the
//! writer, and one entry puts them in place.
//! From then on no version has what was erased. A *sweep* then removes the old files and the old log, and
//! may be repeated until no reader pins them. `archive/swept` names the last erasure of which
//! nothing is left.

mod attempts;
mod branches;
mod conflicts;
mod loss;
mod target;
mod values;
mod versions;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use reprise_model::content::Key;
use reprise_model::redaction::Redaction;
use reprise_model::{Error, Result, Version};
use roaring::RoaringTreemap;

pub use self::loss::Loss;
pub use self::target::{ErasedField, Target};
use super::TRIES_BESIDE_WRITER;
use super::rewrite::Rewriter;
use crate::archive::columns::{self, Header};
use crate::archive::file::{DataFile, Patch};
use crate::archive::file_set::FileSet;
use crate::archive::stubs::{self, STUBS_FOLDER, Stub};
use crate::catalog::Catalog;
use crate::index::memory::sort_key;
use crate::index::run::RunContent;
use crate::indexer::rebuild;
use crate::layout::{BACKUP_MARKER, FLUSH_LOCK, MAINTENANCE_LOCK};
use crate::log::change::{Change, Erase, ErasedTable, TableId};
use crate::log::local;
use crate::staging::Job;
use crate::{Maintenance, Snapshot, Store, folder, index};

const SWEPT: &str = "archive/swept";

impl Snapshot {
    pub(crate) fn swept(&self) -> Version {
        let file = self.folder.find(SWEPT).ok().flatten();
        file.and_then(|file| file.unseal().ok()).unwrap_or_default()
    }

    /// Returns the last erasure, if some old file may still hold bytes of its events.
    pub fn unfinished_erasure(&self) -> Option<Version> {
        let is_backup = || matches!(self.folder.find(BACKUP_MARKER), Ok(Some(_)));
        Some(self.catalog().last_erasure())
            .filter(|last| *last > Version(0) && *last > self.swept() && !is_backup())
    }
}

/// An erasure whose files are written.
struct PreparedErasure {
    job: Arc<Job>,
    base: Snapshot,
    target: Target,
    losses: Vec<Loss>,
    /// The positions of all losses.
    erased: RoaringTreemap,
    stubs: Vec<Arc<DataFile>>,
    /// The sets of fields that the rewritten events have lost. They are all of one entity type.
    redactions: BTreeSet<Redaction>,
    changes: Vec<Change>,
}

enum Tried {
    Erased(Option<Version>),
    Overtaken,
}

impl Store {
    /// `target` says what to erase from a snapshot, and is asked again if the erasure is overtaken.
    /// Returns the erasure's version. It makes none if there is nothing to erase.
    pub fn erase(
        &self,
        mut target: impl FnMut(&Snapshot) -> Result<Target>,
    ) -> Result<Option<Version>> {
        let _lock = self.lock(MAINTENANCE_LOCK)?;
        for _ in 0..TRIES_BESIDE_WRITER {
            let flush_lock = self.lock(FLUSH_LOCK)?;
            let base = self.flush_all()?;
            drop(flush_lock);
            if let Tried::Erased(version) = self.try_erasing(base, &mut target)? {
                return Ok(version);
            }
        }
        let _flush_lock = self.lock(FLUSH_LOCK)?;
        match self.exclusively(|store| store.try_erasing(store.flush_all()?, &mut target))? {
            Tried::Erased(version) => Ok(version),
            Tried::Overtaken => Err(Error::bug("an erasure that held the writer was overtaken")),
        }
    }

    /// Gives a state in which all events, attempts and commits up to the last flush are in files.
    /// It pins nothing, as only the caller may replace files.
    fn flush_all(&self) -> Result<Snapshot> {
        self.write(|writer| writer.archive_versions_of_branches())?;
        self.flush_locked(true)?;
        self.write(|writer| {
            writer.repair_index()?;
            Ok(writer.snapshot())
        })
    }

    fn try_erasing(
        &self,
        base: Snapshot,
        target: &mut impl FnMut(&Snapshot) -> Result<Target>,
    ) -> Result<Tried> {
        let target = target(&base)?;
        let losses = base.losses(&target)?;
        let mut on_branches = self.prepare_branches(&base, &target, &losses)?;
        if losses.is_empty() && on_branches.iter().all(|branch| branch.losses.is_empty()) {
            return Ok(Tried::Erased(None));
        }
        let mut erasure = PreparedErasure::new(self.start_job()?, base, target, losses);
        let flushed = erasure.base.catalog().flushed;
        if erasure.is_overtaken(&erasure.base, flushed.version, flushed.position)? {
            return Ok(Tried::Overtaken);
        }
        erasure.write_files()?;
        on_branches.iter_mut().try_for_each(PreparedErasure::write_files)?;
        let checked = self.snapshot()?;
        let base = erasure.base.catalog();
        let now = checked.catalog();
        if erasure.is_overtaken(&checked, base.version, base.position)? {
            return Ok(Tried::Overtaken);
        }
        self.write(|writer| {
            if !branches::are_unchanged(base, writer.catalog())
                || erasure.is_overtaken(&writer.snapshot(), now.version, now.position)?
            {
                return Ok(Tried::Overtaken);
            }
            let commit = writer.begin("erasure", &erasure.target.description(), 0);
            let version = commit.version;
            let mut changes = erasure.entry(writer.catalog(), version)?;
            for branch in &on_branches {
                changes.push(branch.change_of_branch(self)?);
            }
            for branch in &on_branches {
                branch.job.hand_over(changes.iter().flat_map(Change::new_files))?;
            }
            writer.finish_job(&erasure.job, Some(commit), changes)?;
            Ok(Tried::Erased(Some(version)))
        })
    }

    /// Removes the files from before the last erasure. Returns that erasure's version if all are gone.
    pub fn sweep(&self) -> Result<Option<Version>> {
        let _lock = self.lock(MAINTENANCE_LOCK)?;
        // A reader that ends meanwhile may have kept files, so it is looked for before they are removed.
        self.flush()?;
        let folder = self.cache_folder();
        let catalog = self.snapshot()?.state.catalog;
        let pinned = self.oldest_pinned(self.current_checkpoint()?)?;
        let work = Maintenance { remove_orphans: true, ..Maintenance::archive_only() };
        let (_, has_looked) = self.maintain_locked(&work)?;
        if !has_looked || pinned < catalog.first_clean {
            return Ok(None);
        }
        let has_index = !folder.list(index::FOLDER)?.is_empty();
        let mut folders = folder.archive_folders()?;
        if has_index {
            folders.push(index::FOLDER.to_owned());
        }
        if self.shared.is_none() {
            folders.push(local::FOLDER.to_owned());
        }
        for name in folders {
            folder.sync_folder(&name)?;
        }
        Ok(Some(catalog.last_erasure()))
    }

    /// Notes that an erasure has left nothing behind. The caller has swept both the store and what
    /// lies beside it.
    pub fn note_swept(&self, erasure: Version) -> Result<()> {
        let _lock = self.lock(MAINTENANCE_LOCK)?;
        if erasure > self.snapshot()?.swept() {
            self.cache_folder().replace(SWEPT, &folder::seal(&erasure)?)?;
        }
        Ok(())
    }
}

impl PreparedErasure {
    fn new(job: Arc<Job>, base: Snapshot, target: Target, losses: Vec<Loss>) -> Self {
        let erased = losses.iter().fold(RoaringTreemap::new(), |all, loss| all | &loss.positions);
        Self {
            job,
            base,
            target,
            losses,
            erased,
            stubs: Vec::new(),
            redactions: BTreeSet::new(),
            changes: Vec::new(),
        }
    }

    fn write_files(&mut self) -> Result<()> {
        let mut stubs = FileSet::new(&self.job);
        let mut redactions = BTreeSet::new();
        let mut changes = Vec::new();
        for loss in &self.losses {
            changes.extend(self.table_without(loss, &mut stubs, &mut redactions)?);
        }
        self.redactions = redactions;
        self.stubs = stubs.finish()?.take(STUBS_FOLDER);
        let mut attempted = RoaringTreemap::new();
        changes.extend(self.attempts_without_names(&mut attempted)?);
        changes.extend(self.versions_without_sources(&attempted)?);
        self.changes = changes;
        if !self.losses.is_empty() {
            let runs = self.index_without()?;
            self.changes.push(runs);
        }
        self.job.share_all()
    }

    fn table_without(
        &self,
        loss: &Loss,
        stubs: &mut FileSet,
        redactions: &mut BTreeSet<Redaction>,
    ) -> Result<Vec<Change>> {
        let catalog = self.base.catalog();
        let table = &catalog.tables[&loss.entity_type];
        let mut rewriter =
            Rewriter::new(&self.job, catalog, TableId::Events(loss.entity_type.clone()))?;
        if let Some(version) = loss.reverts_fields_of {
            rewriter.schema = columns::schema(&table.fields_before(version));
        }
        let definition = table.definition();
        let affected = loss.affected();
        let relinked = loss.relinked.keys().map(|position| *position as u64).collect();
        let mut changes = Vec::new();
        for file in &table.files {
            let has_lost_column = || -> Result<bool> {
                let file = rewriter.open(file)?;
                let mut chunks = file.groups().iter().take(1).flat_map(|group| group.columns());
                Ok(chunks.any(|chunk| {
                    rewriter.schema.index_of(&chunk.column_path().parts()[0]).is_err()
                }))
            };
            if file.extent.spans_any(&affected)
                || file.extent.spans_any(&relinked)
                || (loss.reverts_fields_of.is_some() && has_lost_column()?)
            {
                changes.push(rewriter.replace(std::slice::from_ref(file), |rows| {
                    if !loss.values.is_empty() {
                        let fields = &definition.fields;
                        return values::without_values(
                            rows,
                            loss,
                            fields,
                            &catalog.schemas,
                            redactions,
                        );
                    }
                    let new = stubs_of(&rows, loss)?;
                    stubs.push_rows(STUBS_FOLDER, &new.schema(), &new)?;
                    survivors(rows, loss)
                })?);
            }
        }
        Ok(changes)
    }

    /// Whole entities are taken out of the runs that have them. Anything else changes the numbers,
    /// the content or the chains of events that stay, so the index is built anew.
    fn index_without(&self) -> Result<Change> {
        let job = &self.job;
        let runs = &self.base.catalog().runs;
        if self.base.catalog().fork.is_some() {
            // The branch's next writer builds its index anew.
            let removed = runs.iter().map(|run| run.path.clone()).collect();
            return Ok(Change::Runs { removed, added: Vec::new() });
        }
        let (Target::Entities { ids, .. }, [loss @ Loss { touches_other_entities: false, .. }]) =
            (&self.target, &self.losses[..])
        else {
            let mut after = self.base.clone();
            let link = after.state.catalog.link;
            after.state.catalog.apply(link, None, &self.entry(self.base.catalog(), Version(0))?);
            let removed = runs.iter().map(|run| run.path.clone()).collect();
            return Ok(Change::Runs { removed, added: rebuild::runs(job, &after)? });
        };
        let entities: Vec<Key> =
            ids.iter().map(|id| Key::of_entity(&loss.entity_type, id)).collect();
        let erased_entities: HashSet<u128> = entities.iter().copied().map(sort_key).collect();
        let mut blocked = Vec::new();
        for rows in self.base.stubs_in(self.stubs.clone())?.read() {
            blocked.extend(stubs::blocked_ids(&rows?).collect::<Result<Vec<_>>>()?);
        }
        let mut removed = Vec::new();
        let mut added = Vec::new();
        for run in runs.iter() {
            let (after, last) = run.positions;
            let mut is_touched = self.erased.rank(last as u64) > self.erased.rank(after as u64);
            for entity in &entities {
                is_touched = is_touched || run.count(&job.folder, *entity)?.is_some();
            }
            if is_touched {
                let own =
                    blocked.extract_if(.., |(position, _)| (after + 1..=last).contains(position));
                let own = RunContent::of_erased(run.positions, own.collect());
                let content = run.content(&job.folder)?;
                let kept =
                    content.retain(|it| !loss.contains(it), |it| !erased_entities.contains(&it));
                added.push(RunContent::merged(vec![kept, own]).write(job)?);
                removed.push(run.path.clone());
            }
        }
        assert!(blocked.is_empty(), "an erased event was in no run");
        Ok(Change::Runs { removed, added })
    }

    /// Returns the changes of the erasure's entry, as it follows `catalog`.
    fn entry(&self, catalog: &Catalog, version: Version) -> Result<Vec<Change>> {
        let patched = |file: &Arc<DataFile>| DataFile {
            patch: Some(Patch::ErasedBy(version)),
            ..(**file).clone()
        };
        let files = self.stubs.iter().map(patched).map(Arc::new).collect();
        let table = |loss: &Loss| ErasedTable {
            entity_type: loss.entity_type.clone(),
            events: loss.positions.len(),
            reverts_fields_of: loss.reverts_fields_of,
            redactions: self.redactions.clone(),
            redacted_span: loss.redacted_span(),
        };
        let parked =
            catalog.consumers.values().flat_map(|consumer| consumer.parked.keys().copied());
        let mut erase = Erase {
            tables: self.losses.iter().map(table).collect(),
            parked: parked.filter(|position| self.erased.contains(position.0 as u64)).collect(),
            ..Erase::default()
        };
        if let Target::Version(erased) = self.target
            && catalog.has_of_main_line(erased)
        {
            erase.commit = Some((erased, self.base.version(erased)?.last_position));
        }
        let dead_letters = self.target.dead_letters();
        for (name, source) in &catalog.connectors {
            let doomed = source.dead_letters.iter().filter(|it| dead_letters.contains(it));
            erase.dead_letters.extend(doomed.map(|letter| (name.clone(), letter.place())));
        }
        let last =
            [Change::AddFiles { table: TableId::Stubs, files }, Change::Erase(Arc::new(erase))];
        Ok(self.changes.iter().cloned().chain(last).collect())
    }
}

fn longs(rows: &RecordBatch, header: Header) -> &Int64Array {
    rows.column(header as usize - 1).as_primitive::<Int64Type>()
}

fn stubs_of(rows: &RecordBatch, loss: &Loss) -> Result<RecordBatch> {
    let column = |header: Header| rows.column(header as usize - 1);
    let times = |header: Header| column(header).as_primitive::<TimestampMicrosecondType>();
    let entity_type = &loss.entity_type;
    let ids = column(Header::EventId).as_string::<i32>();
    let key = |row: usize, position: i64| {
        let id = ids.value(row);
        let entity_id = column(Header::EntityId).as_string::<i32>().value(row);
        match loss.moved_away.contains(position as u64) {
            true => Key::of_event(entity_type, id).within(Key::of_entity(entity_type, entity_id)),
            false => Key::of_event(entity_type, id),
        }
    };
    let positions = longs(rows, Header::Position).values().iter().copied().enumerate();
    let stubs = positions.filter(|(_, position)| loss.contains(*position));
    let stubs = stubs.map(|(row, position)| Stub {
        position,
        version: longs(rows, Header::Version).value(row),
        record_time: times(Header::RecordTime).value(row),
        business_time: times(Header::BusinessTime).value(row),
        entity_type,
        id_hash: Stub::hash(key(row, position)),

        blocks_id: loss.blocking.contains(position as u64),
    });
    Stub::to_rows(&stubs.collect::<Vec<_>>())
}

fn survivors(rows: RecordBatch, loss: &Loss) -> Result<RecordBatch> {
    let positions = longs(&rows, Header::Position).values();
    let kept: BooleanArray = positions.iter().map(|it| Some(!loss.contains(*it))).collect();
    let links = positions.iter().zip(longs(&rows, Header::Supersedes));
    let links = links.map(|(position, link)| loss.relinked.get(position).copied().unwrap_or(link));
    let mut columns = rows.columns().to_vec();
    columns[Header::Supersedes as usize - 1] = Arc::new(links.collect::<Int64Array>());
    RecordBatch::try_new(rows.schema(), columns)
        .and_then(|rows| filter_record_batch(&rows, &kept))
        .map_err(Error::bug)
}
