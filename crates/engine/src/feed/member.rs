//! One connection of a named consumer of events.
//!
//! The consumer's [`Group`] decides which connection gets which event. This module commits the
//! group's progress, and wakes the other connections when there may be events for them.

use std::sync::Arc;

use parking_lot::Mutex;
use reprise_model::consumer::Consumer;
use reprise_model::{Position, Result, StoredEvent};

use crate::Engine;
use crate::subscription::{Group, Membership};

/// Dropping a member frees its events for the other members.
pub struct Member {
    engine: Engine,
    group: Arc<Mutex<Group>>,
    id: u64,
}

impl Member {
    pub fn join(
        engine: &Engine,
        consumer: Consumer,
        membership: Membership,
        is_new: bool,
    ) -> Result<Self> {
        let subscribe = |after| engine.subscribe(after);
        let (group, id) =
            engine.groups.join(&engine.store, consumer, membership, is_new, subscribe)?;
        Ok(Self { engine: engine.clone(), group, id })
    }

    /// See [`Group::take`].
    pub fn take(&mut self) -> Result<Option<Vec<StoredEvent>>> {
        let Self { engine, group, id } = self;
        group.lock().take(&engine.store, *id, |name, step| engine.step_consumer(name, step))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.group.lock().dismiss(self.id);
        self.engine.news.send_replace(());
    }
}

/// Returns the cursor, or `None` if the consumer has not connected since this process started.
pub fn acknowledge(
    engine: &Engine,
    name: &str,
    done: &[i64],
    failed: Vec<(i64, String)>,
) -> Result<Option<i64>> {
    let Some(group) = engine.groups.get(name) else { return Ok(None) };
    let mut group = group.lock();
    for position in done {
        group.finish(Position(*position));
    }
    for (position, error) in failed {
        group.fail(Position(position), &error);
    }
    engine.news.send_replace(());
    group.save(|name, step| engine.step_consumer(name, step)).map(Some)
}
