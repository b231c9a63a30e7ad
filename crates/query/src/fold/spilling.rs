//! This module keeps the fold of last values within its memory.
//!
//! When it is full, its summaries go to temporary files, each entity's to the file that its hash
//! picks, and it starts again empty. At the end each file is folded by itself, in the same way.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SpillFile, TaskContext};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entities::PickedRows;
use super::last_value::LastValue;
use super::{FoldPlan, Keys, Operator};

const FILES: usize = 16;
/// Summaries are made for so many neighbours at a time, whose values lie close together.
const ENTITIES_AT_A_TIME: usize = 128 * 1024;
/// A few entities that are too large by themselves gain nothing by being split further.
const MOST_SPLITS: u64 = 4;
const CONSUMER_NAME: &str = "the state of entities";

type OpenFile = (Arc<dyn SpillFile>, StreamWriter<BufWriter<File>>);

pub struct SpillingFold {
    plan: Arc<FoldPlan>,
    input: SchemaRef,
    context: Arc<TaskContext>,
    reserved: MemoryReservation,
    share: usize,
    fold: LastValue,
    emitted: usize,
    /// This tells how often the entities that it folds now have been split.
    depth: u64,
    open: Vec<OpenFile>,
    /// These files are still to be folded. Each comes with its depth.
    waiting: Vec<(Arc<dyn SpillFile>, u64)>,
}

impl SpillingFold {
    pub fn new(plan: Arc<FoldPlan>, input: SchemaRef, context: Arc<TaskContext>) -> Self {
        // The other half is for what the query does with the entities.
        let share = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes / 2 / context.session_config().target_partitions(),
            _ => usize::MAX,
        };
        Self {
            reserved: MemoryConsumer::new(CONSUMER_NAME).register(context.memory_pool()),
            fold: LastValue::new(plan.clone(), &input),
            plan,
            input,
            context,
            share,
            emitted: 0,
            depth: 0,
            open: Vec::new(),
            waiting: Vec::new(),
        }
    }

    /// See [`LastValue::add_events`].
    pub fn add_events(
        &mut self,
        events: &RecordBatch,
        picked: &PickedRows,
        sharers: usize,
    ) -> Result<()> {
        self.fold.add_events(events, picked, sharers)?;
        self.make_room()
    }

    fn make_room(&mut self) -> Result<()> {
        let bytes = self.fold.memory();
        if self.depth == MOST_SPLITS {
            self.reserved.try_resize(bytes)
        } else if bytes > self.share || self.reserved.try_resize(bytes).is_err() {
            self.spill()
        } else {
            Ok(())
        }
    }

    fn spill(&mut self) -> Result<()> {
        let entities = self.fold.entities();
        for first in (0..entities.count()).step_by(ENTITIES_AT_A_TIME) {
            let mut by_file = vec![Vec::new(); FILES];
            for entity in first..entities.count().min(first + ENTITIES_AT_A_TIME) {
                let hash = xxh3_64_with_seed(entities.id(entity).as_bytes(), self.depth + 1);
                by_file[hash as usize % FILES].push(entity as u32);
            }
            for (file, entities) in by_file.iter().enumerate() {
                let summaries = self.fold.summaries(entities)?;
                if file == self.open.len() {
                    let name =
                        self.context.runtime_env().disk_manager.create_tmp_file(CONSUMER_NAME)?;
                    let output = File::create(path_of(&*name)?)?;
                    self.open
                        .push((name, StreamWriter::try_new_buffered(output, &summaries.schema())?));
                }
                self.open[file].1.write(&summaries)?;
            }
        }
        self.start_again();
        Ok(())
    }

    fn start_again(&mut self) {
        self.fold = LastValue::new(self.plan.clone(), &self.input);
        self.emitted = 0;
        self.reserved.free();
    }
}

fn path_of(file: &dyn SpillFile) -> Result<&Path> {
    file.path().ok_or_else(|| internal_datafusion_err!("a temporary file is not on this machine"))
}

impl Operator for SpillingFold {
    fn push(&mut self, events: &RecordBatch) -> Result<Option<RecordBatch>> {
        let all = &PickedRows::split(Keys::of(events).entity_ids, 1)[0];
        self.add_events(events, all, 1)?;
        Ok(None)
    }

    fn drain(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if !self.open.is_empty() {
                self.spill()?;
                for (name, mut writer) in self.open.drain(..) {
                    writer.finish()?;
                    writer.flush()?;
                    self.waiting.push((name, self.depth + 1));
                }
            }
            if let Some(states) = self.fold.states(self.emitted)? {
                self.emitted += states.num_rows();
                return Ok(Some(states));
            }
            self.start_again();
            let Some((name, depth)) = self.waiting.pop() else { return Ok(None) };
            self.depth = depth;
            for summaries in
                StreamReader::try_new(BufReader::new(File::open(path_of(&*name)?)?), None)?
            {
                self.fold.add_summaries(&summaries?)?;
                self.make_room()?;
            }
        }
    }
}
