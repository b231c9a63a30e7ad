//! Runs a source. One thread reads and parses the next messages while this one commits the last.

use reprise_connect::{MessageReader, Read};
use reprise_model::connector::ConnectorState;
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use reprise_remote::Address;
use reprise_remote::broker::{self, Fetched, Reader};

use super::intake::Intake;
use super::{Monitor, Moved, Report, SourceSettings};
use crate::Engine;
use crate::tasks::STACK_BYTES;

/// Other appends wait while a batch is committed, so its size is bounded.
const BATCH_BYTES: usize = 4 << 20;

pub fn run(
    engine: &Engine,
    state: &ConnectorState,
    address: &Address,
    settings: &SourceSettings,
    monitor: &mut Monitor<'_>,
) -> Result<Moved> {
    let name = &state.connector.name;
    let topic = address.topic()?;
    let catalog = engine.store.snapshot()?.catalog().clone();
    let mut reader = broker::open_reader(address, name)?;
    let origin = reader.origin().to_owned();
    if let Some(before) = state.origin.as_ref().filter(|before| **before != origin) {
        return Err(Error::invalid(format!(
            "the offsets of {} are of {before}, and this is {origin}. Give another --name, or --reset-offsets",
            quote(name)
        )));
    }
    let mut total = reader.seek(&state.offsets, &state.marks, settings.start(&catalog)?)?;
    let mut intake = Intake::new(engine, state, settings, topic, Some(origin))?;
    let mut parser = settings.reader(topic, &catalog)?;
    let mut is_proven = state.is_proven;
    std::thread::scope(|scope| {
        let (sender, batches) = crossbeam_channel::bounded(0);
        let (confirm, stored) = crossbeam_channel::unbounded();
        let read_ahead = move || {
            while sender.send(next(&mut *reader, &mut parser, &mut is_proven)).is_ok() {
                for offsets in stored.try_iter() {
                    reader.release(offsets);
                }
            }
        };
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, read_ahead).map_err(Error::unavailable)?;
        for batch in batches {
            let (Fetched { messages, offsets, is_caught_up, trouble }, read) = batch?;
            if !offsets.is_empty() {
                intake.store(&messages, read, offsets.clone())?;
                // If the reader has died, the loop ends.
                let _ = confirm.send(offsets);
            }
            let done = intake.moved.messages;
            total = total.max(done);
            let mut reports = (intake.warnings.drain(..).map(Report::Warning))
                .chain([Report::Progress { done, total }, Report::Health(trouble)]);
            let goes_on = reports.all(&mut *monitor.listen);
            drop(reports);
            if !goes_on || (is_caught_up && !monitor.follows) {
                return Ok(intake.moved);
            }
        }
        Err(Error::bug("the thread that read the messages died"))
    })
}

fn next(
    reader: &mut dyn Reader,
    parser: &mut MessageReader,
    is_proven: &mut bool,
) -> Result<(Fetched, Read)> {
    let fetched = reader.read(BATCH_BYTES)?;
    if !*is_proven {
        parser.check(&fetched.messages)?;
    }
    let read = parser.read(&fetched.messages);
    *is_proven |= !read.batch.is_empty();
    Ok((fetched, read))
}
