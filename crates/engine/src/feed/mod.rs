//! A [`Feed`] is a subscription that never waits, so that a server can poll many of them.
//!
//! It delivers events or a view's changelog, in pages. A feed without a name leaves its cursor to
//! the client. A named consumer has its cursor in the store, and moves it with [`acknowledge`].

mod changelog;
mod member;

use std::time::Instant;

use reprise_model::consumer::{Consumer, ConsumerStep, Topic};
use reprise_model::names::quote;
use reprise_model::{
    Error, ErrorKind, EventFilter, Position, Result, StoredEvent, Version, Zone, event_json,
};
use serde::{Deserialize, Serialize};

use self::changelog::Changelog;
pub(crate) use self::changelog::is_reset;
use self::member::Member;
use crate::read_ahead::ReadAhead;
use crate::subscription::CURSOR_INTERVAL;
pub use crate::subscription::Membership;
use crate::{ColumnType, Cursor, Engine, Subscription, Value, object};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedRequest {
    pub start: Start,
    pub topic: Topic,
    pub consumer: Option<Membership>,
    /// A server fills this in, and a client cannot.
    #[serde(skip)]
    pub holder: Option<TokenOwner>,
}

/// The token with which a request has come to a server.
#[derive(Clone, Debug)]
pub struct TokenOwner {
    pub name: String,
    pub is_admin: bool,
}

impl TokenOwner {
    /// Fails if a consumer is another token's. One that is nobody's becomes this token's.
    pub fn check(holder: Option<&Self>, engine: &Engine, consumer: &str) -> Result<()> {
        let Some(holder) = holder.filter(|holder| !holder.is_admin) else { return Ok(()) };
        let mut known = engine.store.snapshot()?.catalog().consumer(consumer)?.clone();
        engine.require_visible_consumer(consumer, &known.topic)?;
        if known.owner.is_none() {
            known = engine.write(|writer| {
                let Consumer { topic, cursor, .. } =
                    (**writer.catalog().consumer(consumer)?).clone();
                let owner = Some(holder.name.clone());
                writer.step_consumer(
                    consumer,
                    ConsumerStep { owner, ..ConsumerStep::to(topic, cursor) },
                )?;
                writer.catalog().consumer(consumer).cloned()
            })?;
        }
        if known.owner.as_ref() != Some(&holder.name) {
            let message = format!(
                "the consumer {} belongs to another token than {}. Choose another name",
                quote(consumer),
                quote(&holder.name)
            );
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Start {
    /// The feed starts after this position, or after this version if it reads a changelog.
    After(i64),
    Cursor(String),
    Now,
}

#[derive(Default)]
pub struct Page {
    pub events: Vec<StoredEvent>,
    pub changes: Option<Changes>,
    /// A client can resume here after this page. A named consumer of events, and a page within a
    /// commit's changes, have no cursor.
    pub cursor: Option<String>,
}

impl Page {
    /// Returns each event or changed row as a JSON object, with the position or version that it
    /// finishes.
    pub fn lines(&self, zone: &Zone) -> Vec<(String, Option<i64>)> {
        let events = self
            .events
            .iter()
            .map(|event| (event_json::write(event, zone), Some(event.position.0)));
        let changes = self.changes.iter().flat_map(|changes| {
            changes.rows.iter().enumerate().map(|(index, row)| {
                let is_last = changes.is_complete && index + 1 == changes.rows.len();
                (object(&changes.columns, row), is_last.then_some(changes.version.0))
            })
        });
        events.chain(changes).collect()
    }

    /// Returns the cursor after one of the page's events, if the page has a cursor.
    pub fn cursor_after(&self, event: &StoredEvent) -> Option<String> {
        let last: Cursor = self.cursor.as_ref()?.parse().ok()?;
        Some(last.back_at(event.position).to_string())
    }
}

/// Rows that one commit added to a view or took from it.
pub struct Changes {
    pub version: Version,
    pub columns: Vec<String>,
    pub types: Vec<ColumnType>,
    pub rows: Vec<Vec<Value>>,
    pub is_complete: bool,
}

pub struct Feed {
    engine: Engine,
    reader: Reader,
    /// This is the cursor of the last page, and the time when that page was returned.
    last_cursor: Option<(Option<String>, Instant)>,
}

enum Reader {
    Events(Box<Subscription>),
    Changelog(Box<Changelog>),
    Consumer(Box<Member>),
}

impl Engine {
    pub fn subscribe(&self, after: Position) -> Result<Subscription> {
        self.resume(Cursor::at(after, self.store.snapshot()?.catalog()))
    }

    pub fn resume(&self, cursor: Cursor) -> Result<Subscription> {
        let read_ahead = ReadAhead::new(self.limits.readers.clone(), self.read_ahead_tasks.clone());
        Subscription::new(self.store.clone(), cursor, read_ahead)
    }

    fn reader(&self, topic: Topic, start: &Start) -> Result<Reader> {
        Ok(match topic {
            Topic::Changelog(view) => {
                Reader::Changelog(Box::new(Changelog::new(self, view, start)?))
            }
            Topic::Events(filter) => {
                let subscription = match start {
                    Start::After(position) => self.subscribe(Position(*position)),
                    Start::Cursor(cursor) => self.resume(cursor.parse::<Cursor>()?),
                    Start::Now => self.subscribe(self.store.snapshot()?.catalog().position),
                };
                Reader::Events(Box::new(subscription?.with_filter(filter)))
            }
        })
    }

    fn consumer_reader(
        &self,
        topic: Topic,
        start: &Start,
        membership: Membership,
        holder: Option<&TokenOwner>,
    ) -> Result<Reader> {
        let name = &membership.name;
        let known = self.store.snapshot()?.catalog().consumers.get(name).cloned();
        if matches!(known.as_ref().map_or(&topic, |known| &known.topic), Topic::Changelog(_))
            && membership.has_event_options()
        {
            return Err(Error::invalid(
                "a view's changes come in order and are acknowledged by version. Sharing, time-outs and parking are for events",
            ));
        }
        let is_new = known.is_none();
        let names_topic = topic != Topic::Events(EventFilter::default());
        let topic = self.narrowed(topic)?;
        let consumer = match known {
            Some(known) => (*known).clone(),
            None => self.create_consumer(name, &topic, start, holder)?,
        };
        TokenOwner::check(holder, self, name)?;
        if names_topic && topic != consumer.topic {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "the consumer {} reads {}. Choose another name, or remove it with DROP CONSUMER",
                    quote(name),
                    consumer.topic
                ),
            ));
        }
        match consumer.topic {
            Topic::Changelog(_) => self.reader(consumer.topic, &Start::After(consumer.cursor)),
            Topic::Events(_) => {
                Member::join(self, consumer, membership, is_new).map(Box::new).map(Reader::Consumer)
            }
        }
    }

    fn create_consumer(
        &self,
        name: &str,
        topic: &Topic,
        start: &Start,
        holder: Option<&TokenOwner>,
    ) -> Result<Consumer> {
        let cursor = match self.reader(topic.clone(), start)? {
            Reader::Events(subscription) => subscription.cursor().position().0,
            Reader::Changelog(changelog) => changelog.delivered().0,
            Reader::Consumer(_) => 0,
        };
        self.write(|writer| {
            if writer.catalog().consumer(name).is_err() {
                let owner = holder.map(|holder| holder.name.clone());
                writer.step_consumer(
                    name,
                    ConsumerStep { owner, ..ConsumerStep::to(topic.clone(), cursor) },
                )?;
            }
            writer.catalog().consumer(name).map(|consumer| (**consumer).clone())
        })
    }

    /// Commits a consumer's progress. It fails if the consumer was dropped, so as not to bring it
    /// back.
    fn step_consumer(&self, name: &str, step: ConsumerStep) -> Result<()> {
        self.write(|writer| {
            writer.catalog().consumer(name)?;
            writer.step_consumer(name, step).map(drop)
        })
    }
}

/// Says what a named consumer has done. Returns its cursor, which is durable.
pub fn acknowledge(
    engine: &Engine,
    name: &str,
    done: &[i64],
    failed: Vec<(i64, String)>,
) -> Result<i64> {
    let snapshot = engine.store.snapshot()?;
    let consumer = snapshot.catalog().consumer(name)?;
    if let Topic::Events(_) = consumer.topic {
        return Ok(member::acknowledge(engine, name, done, failed)?.unwrap_or(consumer.cursor));
    } else if !failed.is_empty() {
        return Err(Error::invalid(
            "a view's changes cannot be parked. Subscribe again to get them again",
        ));
    }
    let Some(version) = done.iter().copied().max().filter(|version| *version > consumer.cursor)
    else {
        return Ok(consumer.cursor);
    };
    snapshot.version(Version(version))?;
    engine.step_consumer(name, ConsumerStep::to(consumer.topic.clone(), version)).map(|()| version)
}

impl Feed {
    pub fn new(engine: &Engine, request: FeedRequest) -> Result<Self> {
        let FeedRequest { start, topic, consumer, holder } = request;
        let reader = match consumer {
            None => engine.reader(engine.narrowed(topic)?, &start)?,
            Some(membership) => {
                engine.consumer_reader(topic, &start, membership, holder.as_ref())?
            }
        };
        Ok(Self { engine: engine.clone(), reader, last_cursor: None })
    }

    /// Returns the next pages, or none if there is nothing new. The very first page holds only a
    /// cursor.
    pub fn poll(&mut self) -> Result<Vec<Page>> {
        loop {
            let read = if self.last_cursor.is_some() { self.reader.read()? } else { None };
            let is_drained = read.is_none();
            let mut pages = read.unwrap_or_default();
            for page in &mut pages {
                self.engine.hide_fields(&mut page.events)?;
            }
            if pages.is_empty() {
                let cursor = self.reader.cursor();
                let is_due = self.last_cursor.as_ref().is_none_or(|(last_cursor, at)| {
                    *last_cursor != cursor && at.elapsed() >= CURSOR_INTERVAL
                });
                if is_due {
                    pages.push(Page { cursor, ..Page::default() });
                }
            }
            if let Some(last) = pages.last() {
                self.last_cursor = Some((last.cursor.clone(), Instant::now()));
            }
            if is_drained || !pages.is_empty() {
                return Ok(pages);
            }
        }
    }
}

impl Reader {
    /// Returns `None` if there was nothing to read, and no pages if all that it read was left out.
    fn read(&mut self) -> Result<Option<Vec<Page>>> {
        let events = match self {
            Self::Events(subscription) => subscription.next_page()?,
            Self::Consumer(member) => member.take()?,
            Self::Changelog(changelog) => return changelog.read(),
        };
        let Some(events) = events else { return Ok(None) };
        if events.is_empty() {
            return Ok(Some(Vec::new()));
        }
        Ok(Some(vec![Page { events, changes: None, cursor: self.cursor() }]))
    }

    fn cursor(&self) -> Option<String> {
        match self {
            Self::Events(subscription) => Some(subscription.cursor().to_string()),
            Self::Changelog(changelog) => Some(changelog.cursor()),
            Self::Consumer(_) => None,
        }
    }
}
