//! An engine, its model, and the steps that drive both.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::{Duration, Instant};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use reprise_engine::{Engine, Erasure, Host, ImportOptions};
use reprise_model::batch::{self, EventBatch};
use reprise_model::clock::Clock;
use reprise_model::{ErrorKind, KnownAt, OnConflict, Position, RecordTime, Result, Version};
use reprise_store::{
    Append, Filter, Header, LoadOptions, Loaded, Maintenance, Receipt, Scan, Snapshot, Store,
};

use crate::branch::{BRANCH, OnBranch};
use crate::disk::SimulatedDisk;
use crate::model::{Model, Row, Sent};
use crate::readers::Readers;

pub const ROOT: &str = "/store";
pub const DAY: i64 = 86_400_000_000;

pub struct SimulatedClock(pub AtomicI64);

impl SimulatedClock {
    pub fn step(&self, micros: i64) {
        self.0.fetch_add(micros, Ordering::Relaxed);
    }
}

impl Clock for SimulatedClock {
    fn now(&self) -> RecordTime {
        RecordTime::from_micros(self.0.load(Ordering::Relaxed))
    }

    /// Work takes no time, so that a seed does the same on a slow machine.
    fn instant(&self) -> Instant {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        *START
    }

    fn sleep(&self, _: Duration) {}
}

pub type Commit = (Vec<Sent>, OnConflict);

#[derive(Clone, Debug)]
pub enum Step {
    /// Several appends that share a sync.
    Append(Vec<Commit>),
    /// The other steps run between the import's rows and its commit.
    Import(Commit, Vec<Step>),
    /// The rows are of one entity type, and go through a CSV file.
    ImportFile(Vec<Sent>),
    Void(Sent),
    CreateView,
    /// It saves the view's state, and compares its rows with the model.
    ReadView,
    /// A named consumer takes all that it has not finished, and finishes so many.
    Consume(usize),
    Flush,
    Archive,
    Maintain {
        retention_days: u64,
    },
    EraseEntity(Sent),
    /// It erases the commit that holds the event at this place among those that are left.
    EraseVersion(usize),
    Backup,
    /// The number says how far back a new branch starts.
    OnBranch(usize, OnBranch),
}

pub struct World {
    pub disk: SimulatedDisk,
    pub clock: Arc<SimulatedClock>,
    pub model: Model,
    /// The process that writes.
    pub process: Option<Engine>,
    pub readers: Readers,
    /// Another process makes these commits, one whenever the next step is about to take the writer.
    pub intrusions: Vec<Commit>,
    /// What else the store may hold after a step that failed: any whole number of its commits.
    pub in_doubt: Vec<Model>,
    /// The last position of each version that has been seen.
    pub versions: BTreeMap<Version, i64>,
    /// What the backup may hold: what the last that finished copied, or one that was cut short since.
    backed_up: Vec<Vec<Row>>,
}

pub fn sent(id: u32, amount: &str) -> Sent {
    Sent {
        entity_type: "orders".into(),
        id: format!("e{id}"),
        entity: format!("o{}", id % 3),
        second: id.into(),
        amount: amount.into(),
        is_file_row: false,
    }
}

pub fn append(events: &[Sent]) -> Step {
    Step::Append(vec![(events.to_vec(), OnConflict::Fail)])
}

pub fn import(events: &[Sent]) -> Step {
    Step::Import((events.to_vec(), OnConflict::Fail), Vec::new())
}

pub fn rows(snapshot: &Snapshot) -> Result<Vec<Row>> {
    snapshot
        .events(Position(0), snapshot.catalog().position)?
        .map(|event| event.map(Row::of))
        .collect()
}

fn prepared((events, on_conflict): &Commit) -> Append {
    Append::new(events.iter().map(Sent::event).collect(), *on_conflict).unwrap()
}

pub fn append_all(store: &Store, group: &[Commit]) -> Result<Vec<Result<Receipt>>> {
    store.write(|writer| Ok(writer.append(group.iter().map(prepared).collect())))
}

impl World {
    pub fn new() -> Self {
        Self {
            disk: SimulatedDisk::default(),
            clock: Arc::new(SimulatedClock(AtomicI64::new(20_000 * DAY))),
            model: Model::default(),
            process: None,
            readers: Readers::default(),
            intrusions: Vec::new(),
            in_doubt: Vec::new(),
            versions: BTreeMap::new(),
            backed_up: Vec::new(),
        }
    }

    /// The same world on a disk of its own, with no process running.
    pub fn copy(&self) -> Self {
        Self {
            disk: self.disk.copy(),
            clock: self.clock.clone(),
            model: self.model.clone(),
            in_doubt: self.in_doubt.clone(),
            versions: self.versions.clone(),
            backed_up: self.backed_up.clone(),
            readers: self.readers.clone(),
            ..Self::new()
        }
    }

    /// As another process would open it.
    pub fn open(&self, path: &str) -> Result<Store> {
        Store::open(Arc::new(self.disk.clone()), self.clock.clone(), Path::new(path))
    }

    /// The process that writes. A new one recovers the store first.
    pub fn engine(&mut self) -> Result<Engine> {
        if self.process.is_none() {
            let host = Host { disk: Arc::new(self.disk.clone()), clock: self.clock.clone() };
            let engine = Engine::open(host, Path::new(ROOT))?;
            engine.store().write(|_| Ok(()))?;
            self.process = Some(engine);
            self.settle();
        }
        Ok(self.process.clone().unwrap())
    }

    pub fn store(&mut self) -> Result<Store> {
        Ok(self.engine()?.store().clone())
    }

    /// Ends the process without a chance to sync anything.
    pub fn kill(&mut self) {
        self.disk.plan(0, crate::disk::Fault::Stop);
        self.process = None;
        self.disk.mend();
    }

    /// After recovery the store has decided what became of the commits that were in doubt.
    fn settle(&mut self) {
        let snapshot = self.open(ROOT).unwrap().snapshot().unwrap();
        self.model = self.assert_possible(&snapshot);
        self.readers.assert_kept(&snapshot, &self.model);
        self.in_doubt.clear();
        self.versions.insert(snapshot.catalog().version, self.model.last_position);
    }

    fn assert_possible(&self, snapshot: &Snapshot) -> Model {
        let found = (rows(snapshot).unwrap(), snapshot.catalog().position.0);
        let on_branch = snapshot.line_named(BRANCH).ok().map(|branch| rows(&branch).unwrap());
        let of_branch = |model: &Model| model.branch.as_ref().map(|branch| branch.rows.clone());
        let fits = |model: &&Model| {
            (&model.rows, model.last_position) == (&found.0, found.1)
                && of_branch(model) == on_branch
        };
        let model =
            [&self.model].into_iter().chain(&self.in_doubt).find(fits).unwrap_or(&self.model);
        assert_eq!(
            found.0, model.rows,
            "the store holds something else than what was acknowledged"
        );
        assert_eq!(found.1, model.last_position);
        assert_eq!(on_branch, of_branch(model), "the branch is not what was acknowledged");
        model.clone()
    }

    /// Runs a step on the store and the model. It may fail only if the disk does.
    pub fn run(&mut self, step: &Step) -> Result<()> {
        let engine = self.engine()?;
        let store = engine.store();
        let done = match step {
            Step::Append(group) => self.append(&engine, group),
            Step::Import(commit, meanwhile) => self.import(store, commit, meanwhile),
            Step::ImportFile(rows) => self.import_file(&engine, rows),
            Step::Void(sent) => self.void(&engine, sent),
            Step::CreateView => self.readers.create_view(&engine),
            Step::ReadView => self.readers.read_view(&engine, &self.model),
            Step::Consume(count) => self.readers.consume(&engine, &self.model, *count),
            Step::Flush => self.intruded(|| store.flush().map(drop), |_| ()),
            Step::Archive => self.intruded(|| store.archive(), |_| ()),
            Step::Maintain { retention_days } => {
                let mut work = Maintenance::all();
                work.retention = Some(Duration::from_secs(retention_days * 86_400));
                self.intruded(|| engine.maintain(&work).map(drop), |_| ())
            }
            Step::EraseEntity(Sent { entity_type, entity: id, .. }) => {
                let erasure =
                    Erasure::Entity { entity_type: entity_type.clone(), entity_id: id.clone() };
                self.erase(&engine, &erasure, |model| model.erase_entity(entity_type, id))
            }
            Step::EraseVersion(place) => match self.model.rows.get(*place) {
                Some(row) => {
                    let commit = store.snapshot()?.version_holding(Position(row.position))?;
                    let positions =
                        commit.last_position.0 - commit.events + 1..=commit.last_position.0;
                    let erase =
                        |model: &mut Model| model.erase(|row| positions.contains(&row.position));
                    self.erase(&engine, &Erasure::Version(commit.version), erase)
                }
                None => Ok(()),
            },
            Step::Backup => self.back_up(),
            Step::OnBranch(back, step) => self.on_branch(&engine, *back, step),
        };
        self.intrusions.clear();
        // This kind of error promises that nothing was stored, and the model holds the store to it.
        if done.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            self.in_doubt.clear();
        }
        if done.is_ok() {
            self.versions.insert(store.snapshot()?.catalog().version, self.model.last_position);
        }
        done
    }

    fn back_up(&mut self) -> Result<()> {
        let done = self.open(ROOT)?.backup(Path::new("/backup"), &|_, _| ());
        if done.is_ok() {
            self.backed_up.clear();
        }
        if done.is_ok() || !self.backed_up.is_empty() {
            self.backed_up.push(self.model.rows.clone());
        }
        done.map(drop)
    }

    /// Runs a job while another process commits. `effect` is what the job's own commit, if it makes
    /// one, does to the model.
    fn intruded(
        &mut self,
        job: impl FnOnce() -> Result<()>,
        effect: impl Fn(&mut Model),
    ) -> Result<()> {
        let other = self.open(ROOT)?;
        let made = Arc::new(Mutex::new(Vec::new()));
        let before = other.snapshot()?.catalog().version;
        let waiting = Mutex::new(std::mem::take(&mut self.intrusions));
        let notes = made.clone();
        self.disk.intrude(Some(Arc::new(move || {
            let Some(commit) =
                waiting.lock().unwrap().pop().filter(|(events, _)| !events.is_empty())
            else {
                return;
            };
            let receipt = append_all(&other, std::slice::from_ref(&commit)).unwrap().remove(0);
            let snapshot = other.snapshot().unwrap();
            let is_of_job = |version| {
                matches!(&*snapshot.version(Version(version)).unwrap().kind, "erasure" | "import")
            };
            let follows_job = (before.0 + 1..=snapshot.catalog().version.0).any(is_of_job);
            notes.lock().unwrap().push((commit, receipt, follows_job));
        })));
        let done = job();

        let mut has_committed = false;
        for ((events, on_conflict), receipt, follows_job) in made.lock().unwrap().drain(..) {
            if follows_job && !std::mem::replace(&mut has_committed, true) {
                effect(&mut self.model);
            }
            assert_eq!(positions(receipt).unwrap(), self.model.commit(&events, on_conflict));
        }
        if !has_committed {
            let mut after = self.model.clone();
            effect(&mut after);
            self.in_doubt.push(after);
        }
        if done.is_ok() && !has_committed {
            self.acknowledge();
        }
        // The other process ends without meeting the faults that were planned for this one.
        self.disk.without_faults(|| self.disk.intrude(None));
        done
    }

    fn erase(
        &mut self,
        engine: &Engine,
        erasure: &Erasure,
        effect: impl Fn(&mut Model),
    ) -> Result<()> {
        let mut after = self.model.clone();
        effect(&mut after);
        if after == self.model {
            let error = engine.erase(erasure).unwrap_err();
            return if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) };
        }
        self.intruded(|| engine.erase(erasure).map(drop), effect)
    }

    fn import_file(&mut self, engine: &Engine, rows: &[Sent]) -> Result<()> {
        let (file, options) = file_of(rows);
        self.intruded(
            || engine.import("file", file, &options).map(drop),
            |model| drop(model.commit(rows, OnConflict::Correct)),
        )
    }

    pub fn acknowledge(&mut self) {
        self.model = std::mem::take(&mut self.in_doubt).pop().unwrap();
    }

    fn append(&mut self, engine: &Engine, group: &[Commit]) -> Result<()> {
        let mut after = self.model.clone();
        let mut expected = Vec::new();
        for (events, on_conflict) in group {
            expected.push(after.commit(events, *on_conflict));
            self.in_doubt.push(after.clone());
        }
        let (sender, receipts) = mpsc::channel();
        for commit in group {
            let sender = sender.clone();
            engine.enqueue(prepared(commit), move |receipt| sender.send(receipt).unwrap());
        }
        engine.commit_queued()?;
        let receipts: Vec<_> = receipts.try_iter().collect();
        assert_eq!(receipts.len(), group.len());
        if let Some(error) =
            receipts.iter().filter_map(|it| it.as_ref().err()).find(|it| is_of_the_disk(it))
        {
            return Err(error.clone());
        }
        for (receipt, expected) in receipts.into_iter().zip(expected) {
            for answer in receipt.iter().flat_map(|receipt| &receipt.answers) {
                let holds = |(version, last): (&Version, &i64)| {
                    (*version >= answer.version) == (*last >= answer.position.0)
                };
                assert!(self.versions.iter().all(holds), "{answer:?}");
                let stored = after.rows.iter().find(|row| row.position == answer.position.0);
                assert_eq!(
                    answer.shard_sequence,
                    stored.map_or(0, |row| row.shard_sequence),
                    "{answer:?}"
                );
            }
            assert_eq!(positions(receipt)?, expected);
        }
        self.acknowledge();
        Ok(())
    }

    fn import(&mut self, store: &Store, commit: &Commit, meanwhile: &[Step]) -> Result<()> {
        let (events, on_conflict) = commit;
        let mut load =
            store.load(LoadOptions { on_conflict: *on_conflict, ..LoadOptions::default() })?;
        let mut groups = Vec::new();
        for same in events.chunk_by(|a, b| a.is_file_row == b.is_file_row) {
            let Some(admitted) = unless_conflict(load.admit(batch_of(same), true))? else {
                assert_eq!(self.model.clone().commit(events, *on_conflict), None);
                return Ok(());
            };
            groups.extend(admitted.groups);
        }
        let mut files = load.files();
        groups.into_iter().chain(load.flush()).try_for_each(|group| files.push(group.encode()?))?;
        files.close()?;
        meanwhile.iter().try_for_each(|step| self.run(step))?;
        let mut after = self.model.clone();
        let expected = after.commit(events, *on_conflict);
        self.in_doubt.push(after);
        match load.commit(files)? {
            Loaded::Committed(_) => assert!(expected.is_some(), "a conflict went unnoticed"),
            Loaded::Overtaken => {
                assert!(!meanwhile.is_empty(), "nothing has overtaken the import");
                self.in_doubt.clear();

                return self.import(store, commit, &[]);
            }
        }
        self.acknowledge();
        Ok(())
    }

    fn void(&mut self, engine: &Engine, sent: &Sent) -> Result<()> {
        let mut after = self.model.clone();
        let is_known = after.void(&sent.entity_type, &sent.id);
        self.in_doubt.push(after);
        match engine.void(&sent.entity_type, &sent.id) {
            Err(error) if error.kind() == ErrorKind::NotFound => assert!(!is_known),
            voided => assert!(voided.map(|_| is_known)?),
        }
        self.acknowledge();
        Ok(())
    }

    /// What a reader finds before any writer has recovered the store.
    pub fn assert_readable(&self) {
        match self.open(ROOT) {
            Err(error) if error.kind() == ErrorKind::NotFound => assert_eq!(self.model.rows, []),
            store => drop(self.assert_possible(&store.unwrap().snapshot().unwrap())),
        }
    }

    /// Everything that must hold of a store with no commit in doubt. It ends the process.
    pub fn assert_whole(&mut self) {
        self.store().unwrap();
        self.process = None;
        let store = self.open(ROOT).unwrap();
        let findings = store.check(&|_, _| ()).unwrap();
        assert!(
            findings.data.is_empty() && findings.index.is_empty() && findings.iceberg.is_empty(),
            "{findings:?}"
        );
        let snapshot = store.snapshot().unwrap();
        self.assert_possible(&snapshot);
        for (version, last) in &self.versions {
            assert_eq!(
                snapshot.version(*version).unwrap().last_position.0,
                *last,
                "version {version}"
            );
        }
        let some_versions = self.versions.keys().step_by(self.versions.len().div_ceil(3));
        some_versions.for_each(|version| self.assert_history(&snapshot, *version));
        if let Some(model) = &self.model.branch {
            let branch = snapshot.line_named(BRANCH).unwrap();
            assert_history(model, &branch, branch.catalog().version);
        }
        let tables = snapshot.iceberg_snapshots().unwrap();
        for table in tables.iter().filter(|_| snapshot.unfinished_erasure().is_none()) {
            let last = snapshot.version(table.version).unwrap().last_position.0;
            assert_eq!(table.events as usize, self.model.history(&table.entity_type, last).len());
        }
        if !self.backed_up.is_empty() {
            let kept = rows(&self.open("/backup").unwrap().snapshot().unwrap()).unwrap();
            assert!(self.backed_up.contains(&kept), "the backup is not a version of the store");
        }
    }

    pub fn assert_history(&self, snapshot: &Snapshot, version: Version) {
        assert_history(&self.model, snapshot, version);
    }
}

fn assert_history(model: &Model, snapshot: &Snapshot, version: Version) {
    let moment = snapshot.moment(&KnownAt::Version(version)).unwrap();
    for entity_type in snapshot.catalog().tables.keys() {
        let filter = Filter { current_only: true, ..Filter::default() };
        let mut positions = Vec::new();
        let scanned = snapshot.scan(
            &Scan::of_headers(entity_type, moment, &[Header::Position], filter),
            |rows| {
                positions.extend_from_slice(rows.column(0).as_primitive::<Int64Type>().values());
                Ok(())
            },
        );
        scanned.unwrap();
        let expected = model.history(entity_type, moment.position.0);
        assert_eq!(positions, expected, "{entity_type} at version {version}");
    }
}

/// The rows are of one entity type.
pub fn file_of(rows: &[Sent]) -> (Cursor<String>, ImportOptions) {
    let line = |row: &Sent| format!("{},{},{},{}\n", row.id, row.entity, row.time(), row.amount);
    let file = "id,entity,at,amount\n".to_owned() + &rows.iter().map(line).collect::<String>();
    let mut options = ImportOptions::default();
    options.entity_type = Some(rows[0].entity_type.clone());
    options.on_conflict = OnConflict::Correct;
    options.mapping.id = vec!["id".into()];
    options.mapping.entity_id = vec!["entity".into()];
    options.mapping.time = Some("at".into());
    (Cursor::new(file), options)
}

fn unless_conflict<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
        other => other.map(Some),
    }
}

pub fn positions(receipt: Result<Receipt>) -> Result<Option<Vec<i64>>> {
    let answers = unless_conflict(receipt)?.map(|receipt| receipt.answers);
    Ok(answers.map(|answers| answers.iter().map(|answer| answer.position.0).collect()))
}

/// The events are all rows of a file, or none is.
pub fn batch_of(events: &[Sent]) -> EventBatch {
    let mut batch = match events[0].is_file_row {
        true => EventBatch::with_columns(vec!["amount".into()], 1),
        false => EventBatch::default(),
    };
    for sent in events {
        let event = sent.event();
        let header = batch::Header::of_event(&event, 0);
        let pushed = match sent.is_file_row {
            true => batch.push_cells(&header, [sent.amount.trim_matches('"')].into_iter()),
            false => batch.push_event(&header, &event.payload),
        };
        pushed.unwrap();
    }
    batch
}

pub fn is_of_the_disk(error: &reprise_model::Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
}
