//! A view and a named consumer, and what they must show whatever has failed before.

use std::collections::{BTreeMap, BTreeSet};

use reprise_engine::{Engine, Feed, FeedRequest, Membership, Start, Topic, acknowledge};
use reprise_model::Result;
use reprise_store::Snapshot;

use crate::model::{Model, Row};

const VIEW: &str = "CREATE MATERIALIZED VIEW IF NOT EXISTS totals AS \
    SELECT entity_id, count(*) AS events, max(position) AS newest FROM history.orders GROUP BY 1";
const CONSUMER: &str = "billing";

#[derive(Clone, Default)]
pub struct Readers {
    has_view: bool,
    /// The consumer's last cursor that was acknowledged as durable.
    cursor: i64,
    /// The positions that it has tried to finish.
    finished: BTreeSet<i64>,
}

fn cursor(snapshot: &Snapshot) -> i64 {
    snapshot.catalog().consumer(CONSUMER).map_or(0, |consumer| consumer.cursor)
}

impl Readers {
    /// What must hold after any recovery.
    pub fn assert_kept(&self, snapshot: &Snapshot, model: &Model) {
        assert!(!self.has_view || snapshot.catalog().view("totals").is_some(), "the view is lost");
        let cursor = cursor(snapshot);
        assert!(cursor >= self.cursor, "the consumer's cursor has gone back");
        let mut passed = model.rows.iter().take_while(|row| row.position <= cursor);
        assert!(
            passed.all(|row| self.finished.contains(&row.position)),
            "the consumer skips an event"
        );
    }

    pub fn create_view(&mut self, engine: &Engine) -> Result<()> {
        if !self.has_view && engine.store().snapshot()?.table("orders").is_ok() {
            engine.query(VIEW)?;
            self.has_view = true;
        }
        Ok(())
    }

    pub fn read_view(&self, engine: &Engine, model: &Model) -> Result<()> {
        if !self.has_view {
            return Ok(());
        }
        engine.refresh_views()?;
        let mut found = Vec::new();
        for row in engine.query("SELECT * FROM totals")? {
            found.push(row?.iter().map(ToString::to_string).collect::<Vec<_>>().join("|"));
        }
        found.sort();

        let current = model.history("orders", model.last_position);
        let mut totals = BTreeMap::new();
        for row in model.rows.iter().filter(|row| current.contains(&row.position)) {
            let (events, newest) = totals.entry(&row.entity).or_insert((0, 0));
            *events += 1;
            *newest = row.position;
        }
        let line = |(entity, (events, newest))| format!("{entity}|{events}|{newest}");
        assert_eq!(found, totals.into_iter().map(line).collect::<Vec<_>>(), "the view is wrong");
        Ok(())
    }

    pub fn consume(&mut self, engine: &Engine, model: &Model, count: usize) -> Result<()> {
        let after = cursor(&engine.store().snapshot()?);
        let request = FeedRequest {
            start: Start::After(0),
            topic: Topic::Events(Default::default()),
            consumer: Some(Membership::new(CONSUMER.into())),
            holder: None,
        };
        let mut feed = Feed::new(engine, request)?;
        let mut delivered = Vec::new();
        while let pages = feed.poll()?
            && !pages.is_empty()
        {
            delivered.extend(pages.into_iter().flat_map(|page| page.events).map(Row::of));
        }
        // An erasure may change what an event supersedes after the consumer has read it.
        let content = |row: &Row| Row { supersedes: None, ..row.clone() };
        let expected = model.rows.iter().filter(|row| row.position > after);
        assert_eq!(
            delivered.iter().map(content).collect::<Vec<_>>(),
            expected.map(content).collect::<Vec<_>>(),
            "the consumer gets other events than it has left"
        );

        let done: Vec<i64> = delivered.iter().take(count).map(|row| row.position).collect();
        self.finished.extend(&done);
        self.cursor = acknowledge(engine, CONSUMER, &done, Vec::new())?;
        assert!(done.iter().all(|position| *position <= self.cursor));
        Ok(())
    }
}
