//! A store, its model, and the steps that drive both.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use reprise_model::batch::{self, EventBatch};
use reprise_model::clock::Clock;
use reprise_model::{ErrorKind, KnownAt, OnConflict, Position, RecordTime, Result, Version};
use reprise_store::{
    Append, Column, EncodedLog, Filter, Header, LoadOptions, Maintenance, Scan, Snapshot, Store,
    Writer,
};

use crate::disk::SimulatedDisk;
use crate::model::{Model, Row, Sent};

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
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Several appends that share a sync.
    Append(Vec<(Vec<Sent>, OnConflict)>),
    Import(Vec<Sent>, OnConflict),
    Void(Sent),
    Checkpoint,
    /// Archives what the last step of this kind encoded, and encodes the log for the next.
    ArchiveMeanwhile,
    Maintain {
        retention_days: u64,
    },
    Backup,
}

pub struct World {
    pub disk: SimulatedDisk,
    pub clock: Arc<SimulatedClock>,
    pub model: Model,
    pub writer: Option<Writer>,
    /// What else the store may hold after a step that failed: any whole number of its commits.
    in_doubt: Vec<Model>,
    /// The events at each version that has been seen.
    versions: BTreeMap<Version, usize>,
    /// The events of the last backup that finished.
    backed_up: Option<usize>,
    encoded: Option<EncodedLog>,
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

pub fn rows(snapshot: &Snapshot) -> Result<Vec<Row>> {
    snapshot
        .events(Position(0), snapshot.catalog().position)?
        .map(|event| event.map(Row::of))
        .collect()
}

impl World {
    pub fn new() -> Self {
        let (disk, model, writer, in_doubt, versions, backed_up) = Default::default();
        Self {
            disk,
            clock: Arc::new(SimulatedClock(AtomicI64::new(20_000 * DAY))),
            model,
            writer,
            in_doubt,
            versions,
            backed_up,
            encoded: None,
        }
    }

    /// The same world on a disk of its own, with the writer closed.
    pub fn copy(&self) -> Self {
        let (model, in_doubt, versions) =
            (self.model.clone(), self.in_doubt.clone(), self.versions.clone());
        Self {
            disk: self.disk.copy(),
            clock: self.clock.clone(),
            model,
            writer: None,
            in_doubt,
            versions,
            backed_up: self.backed_up,
            encoded: None,
        }
    }

    /// As another process would open it.
    pub fn open(&self, path: &str) -> Result<Store> {
        Store::open(Arc::new(self.disk.clone()), self.clock.clone(), Path::new(path))
    }

    pub fn writer(&mut self) -> Result<&mut Writer> {
        if self.writer.is_none() {
            self.writer = Some(
                Store::open_or_create(
                    Arc::new(self.disk.clone()),
                    self.clock.clone(),
                    Path::new(ROOT),
                )?
                .writer(&|| ())?,
            );
            self.settle();
        }
        Ok(self.writer.as_mut().unwrap())
    }

    /// After recovery the store has decided what became of the commits that were in doubt.
    fn settle(&mut self) {
        let snapshot = self.open(ROOT).unwrap().snapshot().unwrap();
        self.model = self.assert_possible(&snapshot);
        self.in_doubt.clear();
        self.versions.insert(snapshot.catalog().version, self.model.rows.len());
    }

    fn assert_possible(&self, snapshot: &Snapshot) -> Model {
        let found = Model { rows: rows(snapshot).unwrap() };
        if !self.in_doubt.contains(&found) {
            assert_eq!(
                found, self.model,
                "the store holds something else than what was acknowledged"
            );
        }
        found
    }

    /// Runs a step on the store and the model. It may fail only if the disk does.
    pub fn run(&mut self, step: &Step) -> Result<()> {
        self.writer()?;
        let done = match step {
            Step::Append(group) => self.append(group),
            Step::Import(events, on_conflict) => self.import(events, *on_conflict),
            Step::Void(sent) => self.void(sent),
            Step::Checkpoint if self.writer()?.catalog().version.0 % 2 == 0 => {
                self.writer()?.quick_checkpoint()
            }
            Step::ArchiveMeanwhile => self.archive_meanwhile(),
            Step::Checkpoint => self.writer()?.checkpoint(),
            Step::Maintain { retention_days } => {
                let mut work = Maintenance::all();
                work.retention = Some(Duration::from_secs(retention_days * 86_400));
                self.writer()?.maintain(&work).map(drop)
            }
            Step::Backup => self
                .open(ROOT)?
                .backup(Path::new("/backup"), &|_, _| ())
                .map(|copied| self.backed_up = Some(copied.events as usize)),
        };
        // This kind of error promises that nothing was stored, and the model holds the store to it.
        if done.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            self.in_doubt.clear();
        }
        if done.is_ok() {
            let version = self.writer()?.catalog().version;
            self.versions.insert(version, self.model.rows.len());
        }
        done
    }

    fn archive_meanwhile(&mut self) -> Result<()> {
        if let Some(encoded) = self.encoded.take() {
            self.writer()?.archive(encoded)?;
        }
        self.encoded = Some(self.open(ROOT)?.snapshot()?.encode_log()?);
        Ok(())
    }

    fn acknowledge(&mut self) {
        self.model = std::mem::take(&mut self.in_doubt).pop().unwrap();
    }

    fn append(&mut self, group: &[(Vec<Sent>, OnConflict)]) -> Result<()> {
        let (mut after, mut expected) = (self.model.clone(), Vec::new());
        for (events, on_conflict) in group {
            expected.push(after.commit(events, *on_conflict));
            self.in_doubt.push(after.clone());
        }
        let appends = group.iter().map(|(events, on_conflict)| {
            Append::new(events.iter().map(Sent::event).collect(), *on_conflict).unwrap()
        });
        for (receipt, expected) in
            self.writer()?.append(appends.collect()).into_iter().zip(expected)
        {
            let answers = unless_conflict(receipt)?.map(|receipt| receipt.answers);
            assert_eq!(
                answers
                    .as_ref()
                    .map(|answers| answers.iter().map(|answer| answer.position.0).collect()),
                expected
            );
            for answer in answers.iter().flatten() {
                assert!(
                    self.versions.iter().all(|(version, events)| (*version >= answer.version)
                        == (*events as i64 >= answer.position.0)),
                    "{answer:?}"
                );
            }
        }
        self.acknowledge();
        Ok(())
    }

    fn import(&mut self, events: &[Sent], on_conflict: OnConflict) -> Result<()> {
        let mut after = self.model.clone();
        let expected = after.commit(events, on_conflict);
        self.in_doubt.push(after);
        let writer = self.writer()?;
        let imported = unless_conflict(load(writer, events, on_conflict))?;
        assert_eq!(imported.is_some(), expected.is_some());
        self.acknowledge();
        self.writer()?.checkpoint()
    }

    fn void(&mut self, sent: &Sent) -> Result<()> {
        let mut after = self.model.clone();
        let is_known = after.void(&sent.entity_type, &sent.id);
        self.in_doubt.push(after);
        match self.writer()?.void(&sent.entity_type, &sent.id) {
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

    /// Everything that must hold of a store with no commit in doubt. It closes the writer.
    pub fn assert_whole(&mut self) {
        self.writer().unwrap();
        self.writer = None;
        let store = self.open(ROOT).unwrap();
        let findings = store.check(&|| (), &|_, _| ()).unwrap();
        assert!(
            findings.data.is_empty() && findings.index.is_empty() && findings.iceberg.is_empty(),
            "{findings:?}"
        );
        let snapshot = store.snapshot().unwrap();
        self.assert_possible(&snapshot);
        for (version, events) in &self.versions {
            assert_eq!(
                snapshot.version(*version).unwrap().last_position.0,
                *events as i64,
                "version {version}"
            );
        }
        self.versions
            .keys()
            .step_by(self.versions.len().div_ceil(3))
            .for_each(|version| self.assert_history(&snapshot, *version));
        for table in snapshot.iceberg_snapshots().unwrap() {
            let known =
                snapshot.version(Version(table.snapshot_id)).unwrap().last_position.0 as usize;
            assert_eq!(
                table.events as usize,
                self.model.rows[..known]
                    .iter()
                    .filter(|row| row.entity_type == table.entity_type)
                    .count()
            );
        }
        if let Some(events) = self.backed_up {
            let kept = rows(&self.open("/backup").unwrap().snapshot().unwrap()).unwrap();
            assert!(
                kept.len() >= events && self.model.rows.starts_with(&kept),
                "the backup is not a version of the store"
            );
        }
    }

    pub fn assert_history(&self, snapshot: &Snapshot, version: Version) {
        let moment = snapshot.moment(&KnownAt::Version(version)).unwrap();
        for entity_type in snapshot.catalog().tables.keys() {
            let filter = Filter { current_only: true, ..Filter::default() };
            let scan = Scan {
                entity_type: entity_type.clone(),
                moment,
                columns: vec![Column::Header(Header::Position)],
                filter,
                zone: "UTC".into(),
            };
            let batches = snapshot
                .plan(&scan)
                .unwrap()
                .pieces
                .into_iter()
                .flat_map(|piece| piece.read().unwrap());
            let positions: Vec<i64> = batches
                .flat_map(|rows| rows.column(0).as_primitive::<Int64Type>().values().to_vec())
                .collect();
            assert_eq!(
                positions,
                self.model.history(entity_type, moment.position.0 as usize),
                "{entity_type} at version {version}"
            );
        }
    }
}

fn unless_conflict<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
        other => other.map(Some),
    }
}

fn load(writer: &mut Writer, events: &[Sent], on_conflict: OnConflict) -> Result<Version> {
    let (mut load, mut files) =
        writer.load(LoadOptions { on_conflict, ..LoadOptions::default() })?;
    let mut groups = Vec::new();
    for same in events.chunk_by(|a, b| a.is_file_row == b.is_file_row) {
        let mut batch = if same[0].is_file_row {
            EventBatch::with_columns(vec!["amount".into()], 1)
        } else {
            EventBatch::default()
        };
        for sent in same {
            let event = sent.event();
            let header = batch::Header::of_event(&event, 0);
            if sent.is_file_row {
                batch.push_cells(&header, [sent.amount.trim_matches('"')].into_iter())?
            } else {
                batch.push_event(&header, &event.payload)?
            }
        }
        groups.extend(load.admit(batch, true)?.groups);
    }
    groups.into_iter().chain(load.flush()).try_for_each(|group| files.push(group.encode()?))?;
    load.commit(files)
}

pub fn is_of_the_disk(error: &reprise_model::Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
}
