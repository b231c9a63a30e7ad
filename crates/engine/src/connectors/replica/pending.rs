//! Collects the events of a source's next commit. A few are appended to the log, and any more
//! become a bulk load, so that a transaction or a snapshot may have any size.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;
use reprise_model::batch::EventBatch;
use reprise_model::connector::{ConnectorChange, ConnectorState, Step};
use reprise_model::definition::Definition;
use reprise_model::{Error, OnConflict, Result, Version};
use reprise_store::{Append, Load, LoadFiles, LoadOptions, Loaded, PendingGroup};

use crate::Engine;
use crate::connectors::overtaken;
use crate::tasks::STACK_BYTES;

const MOST_APPENDED_BYTES: usize = 32 << 20;
const LOADED_BYTES: usize = 4 << 20;

pub struct Pending {
    engine: Engine,
    source: Arc<ConnectorState>,
    /// This is the version of the source's last commit.
    pub moved: Version,
    pub batch: EventBatch,
    bulk: Option<Bulk>,
}

struct Bulk {
    load: Load,
    groups: Sender<PendingGroup>,
    /// This thread encodes the row groups, and writes them.
    file_writer: JoinHandle<Result<LoadFiles>>,
}

impl Pending {
    pub fn new(engine: &Engine, source: &Arc<ConnectorState>) -> Self {
        let engine = engine.clone();
        let source = source.clone();
        Self { engine, moved: source.moved, source, batch: EventBatch::default(), bulk: None }
    }

    fn bulk(&mut self) -> Result<&mut Bulk> {
        let bulk = match self.bulk.take() {
            Some(bulk) => bulk,
            None => Bulk::start(&self.engine, &self.source.connector.name)?,
        };
        Ok(self.bulk.insert(bulk))
    }

    /// Changes an entity type's definition in the same commit as the events.
    pub fn redefine(
        &mut self,
        entity_type: &str,
        change: impl FnOnce(&mut Definition) -> Result<()>,
    ) -> Result<()> {
        let load = &mut self.bulk()?.load;
        let mut definition = Arc::unwrap_or_clone(load.definition(entity_type));
        change(&mut definition)?;
        load.define(entity_type, definition);
        Ok(())
    }

    /// Hands the batch to the load if it is large.
    pub fn make_room(&mut self) -> Result<()> {
        let most = if self.bulk.is_some() { LOADED_BYTES } else { MOST_APPENDED_BYTES };
        if self.batch.memory() < most {
            return Ok(());
        }
        let batch = std::mem::take(&mut self.batch);
        let bulk = self.bulk()?;
        let groups = bulk.load.admit(batch, false)?.groups;
        if groups.into_iter().all(|group| bulk.groups.send(group).is_ok()) {
            return Ok(());
        }
        // The thread that writes the files has ended, and its result says why.
        if let Some(bulk) = self.bulk.take() {
            files_of(bulk.file_writer)?;
        }
        Ok(())
    }

    /// Returns the new version, or `None` if other commits were in the way.
    pub fn commit(&mut self, step: Step) -> Result<Option<Version>> {
        let batch = std::mem::take(&mut self.batch);
        let version = match self.bulk.take() {
            Some(bulk) => bulk.commit(batch, self.moved, step)?,
            None => Some(self.append(batch, step)?),
        };
        self.moved = version.unwrap_or(self.moved);
        Ok(version)
    }

    fn append(&self, batch: EventBatch, step: Step) -> Result<Version> {
        let name = &self.source.connector.name;
        let append = Append::of_batch(batch, OnConflict::Fail)?;
        self.engine.write(|writer| {
            if writer.catalog().connector(name).is_ok_and(|it| it.moved == self.moved) {
                match append.batch().is_empty() {
                    true => writer.change_connector(name, ConnectorChange::Step(step)),
                    false => Ok(writer.append_from(name, append, |_| Ok(step))?.version),
                }
            } else {
                Err(overtaken(&self.source))
            }
        })
    }
}

impl Bulk {
    fn start(engine: &Engine, source: &str) -> Result<Self> {
        let load = engine.store.load(LoadOptions {
            source: source.to_owned(),
            unit: Some("change"),
            depends_on_events: true,
            ..LoadOptions::default()
        })?;
        let (groups, waiting) = crossbeam_channel::bounded::<PendingGroup>(1);
        let mut files = load.files();
        let file =
            move || waiting.iter().try_for_each(|it| files.push(it.encode()?)).map(|()| files);
        let file_writer = thread::Builder::new().stack_size(STACK_BYTES).spawn(file);
        Ok(Self { load, groups, file_writer: file_writer.map_err(Error::unavailable)? })
    }

    fn commit(self, batch: EventBatch, moved: Version, step: Step) -> Result<Option<Version>> {
        let Self { mut load, groups, file_writer } = self;
        let last = load.admit(batch, false)?.groups;
        drop(groups);
        let mut files = files_of(file_writer)?;
        for group in last.into_iter().chain(load.flush()) {
            files.push(group.encode()?)?;
        }
        load.set_step(moved, step);
        Ok(match load.commit(files)? {
            Loaded::Committed(version) => Some(version),
            Loaded::Overtaken => None,
        })
    }
}

fn files_of(file_writer: JoinHandle<Result<LoadFiles>>) -> Result<LoadFiles> {
    file_writer.join().map_err(|_| Error::bug("the thread that wrote the files died"))?
}
