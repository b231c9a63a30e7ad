//! Runs a sink that sends a view's changelog to a topic, exactly once.
//!
//! The rows and the cursor after them go to the broker in one transaction, so a sink that restarts
//! goes on exactly where the topic ends.

use std::time::{Duration, Instant};

use reprise_model::connector::{ConnectorChange, ConnectorState, Step};
use reprise_model::message::{Blob, Message, Offset, Offsets};
use reprise_model::{Result, Version};
use reprise_remote::{Address, broker};

use super::{Monitor, Moved, Report, SinkSettings, overtaken};
use crate::{Changes, Engine, Feed, FeedRequest, Start, Topic, Value, is_reset, object};

/// A broker forgets an idle cursor after days, so the store keeps one too. Saving it takes a
/// commit, and so is done only at this interval.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

pub fn run(
    engine: &Engine,
    state: &ConnectorState,
    address: &Address,
    settings: &SinkSettings,
    monitor: &mut Monitor<'_>,
) -> Result<Moved> {
    let identity = format!("{}-{}", engine.identity()?, state.begun);
    let mut topic = broker::open_changelog(address, &identity)?;
    let mut saved_version = state.offsets.get(&0).and_then(|it| it.number()).unwrap_or(0);
    let mut saved_at = Instant::now();
    let (version, start) = match topic.cursor()? {
        Some((version, cursor)) if version >= saved_version => (version, Start::Cursor(cursor)),
        _ => (saved_version, Start::After(saved_version)),
    };
    let request = FeedRequest {
        start,
        topic: Topic::Changelog(settings.of.clone()),
        consumer: None,
        holder: None,
    };
    let mut feed = Feed::new(engine, request)?;
    let mut moved = Moved { version: Version(version), ..Moved::default() };
    let mut goes_on = true;
    let mut uncommitted = 0;
    while goes_on {
        let pages = feed.poll()?;
        let mut reached = None;
        for (changes, cursor) in
            pages.iter().filter_map(|page| Some((page.changes.as_ref()?, &page.cursor)))
        {
            let key = settings.key_among(&changes.columns)?;
            for row in &changes.rows {
                match is_reset(row) {
                    true => topic.send_to_all(&message(changes, row, &[], &settings.of))?,
                    false => topic.send(&message(changes, row, &key, &settings.of))?,
                }
            }
            uncommitted += changes.rows.len() as u64;
            reached = cursor.as_ref().map(|cursor| (changes.version, cursor));
        }
        if let Some((version, cursor)) = reached {
            topic.commit(version.0, cursor)?;
            moved.messages += std::mem::take(&mut uncommitted);
            moved.version = version;
        }
        goes_on = match pages.is_empty() {
            true => monitor.idle(Duration::ZERO),
            false => {
                (monitor.listen)(Report::Progress { done: moved.messages, total: moved.messages })
            }
        };
        if moved.version.0 > saved_version && (!goes_on || saved_at.elapsed() > SAVE_INTERVAL) {
            save_version(engine, state, moved.version)?;
            saved_version = moved.version.0;
            saved_at = Instant::now();
        }
    }
    Ok(moved)
}

/// Commits the version that a sink has delivered, unless the sink has been started anew.
pub fn save_version(engine: &Engine, state: &ConnectorState, version: Version) -> Result<Version> {
    let name = &state.connector.name;
    engine.write(|writer| {
        if !writer.catalog().connector(name).is_ok_and(|current| current.begun == state.begun) {
            return Err(overtaken(state));
        }
        let step =
            Step { offsets: Offsets::from([(0, Offset::Number(version.0))]), ..Step::default() };
        writer.change_connector(name, ConnectorChange::Step(step))
    })
}

/// Without a key all rows go to one partition, so that their order holds.
fn message(changes: &Changes, row: &[Value], key: &[usize], view: &str) -> Message {
    let key = match key {
        [] => view.to_owned(),
        [column] => row[*column].to_string(),
        _ => Value::List(key.iter().map(|column| row[*column].clone()).collect()).to_string(),
    };
    let value = object(&changes.columns, row);
    Message { key: Some(Blob(key.into())), value: Some(Blob(value.into())), ..Message::default() }
}
