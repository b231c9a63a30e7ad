//! A [`Step`] is one change of one row, reduced to what is needed to compare it with the row's
//! other changes.

use std::hash::{DefaultHasher, Hash, Hasher};

use reprise_model::captured::{self, NO_ROW};
use reprise_model::definition::DELETES_TAG;
use reprise_model::{BusinessTime, Event, Payload, content};

/// A place in a database's log or in a partition. It has up to three numbers, and the first is the
/// most significant.
type LogPosition = [u64; 3];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Snapshot,
    Insert,
    Update,
    Delete,
    Truncate,
}

/// One change of one row. Its times are microseconds since 1970.
#[derive(Clone)]
pub struct Step {
    pub kind: Kind,
    /// This is the event's business time. It differs from `stamp` if the change had to be moved.
    pub time: i64,
    /// This is the time that the database gave.
    pub stamp: i64,
    /// This is a hash of the table's full name. The first release's events have none.
    pub table: Option<u64>,
    pub position: Option<LogPosition>,
    /// A change without a position is known by the [`captured::state`] in which it leaves its row.
    pub state: Option<u64>,
    /// A change without a position also keeps a hash of its topic and partition, and its offset.
    pub delivery: Option<Box<(u64, LogPosition)>>,
}

pub fn hash(text: &str) -> u64 {
    content::member_name(text)
}

fn place(text: &str) -> Option<LogPosition> {
    let mut place = LogPosition::default();
    for (number, part) in place.iter_mut().zip(text.split(':')) {
        *number = part.parse().ok()?;
    }
    Some(place)
}

impl Step {
    pub fn new<'a>(
        event_type: &str,
        time: BusinessTime,
        tag: &dyn Fn(&str) -> Option<&'a str>,
    ) -> Self {
        let kind = match event_type {
            captured::SNAPSHOT => Kind::Snapshot,
            captured::INSERT => Kind::Insert,
            captured::DELETE => Kind::Delete,
            captured::TRUNCATE => Kind::Truncate,
            _ => Kind::Update,
        };
        let position = tag(captured::POSITION).and_then(place);
        let delivery = || {
            let partition = hash(tag("broker.topic")?) ^ hash(tag("broker.partition")?);
            Some(Box::new((partition, place(tag("broker.offset")?)?)))
        };
        Self {
            kind,
            time: time.micros(),
            stamp: tag(captured::STAMP).and_then(|it| it.parse().ok()).unwrap_or(time.micros()),
            table: tag(captured::TABLE).map(hash),
            position,
            state: None,
            delivery: if position.is_none() { delivery() } else { None },
        }
    }

    pub fn of_stored(event: &Event) -> Self {
        let tag = |name: &str| event.tags.get(name).map(String::as_str);
        let step = Self::new(&event.event_type, event.business_time, &tag);
        let state = match &event.payload {
            _ if step.kind == Kind::Delete => Some(NO_ROW),
            Payload::Json(row) if step.position.is_none() => captured::state(row).ok(),
            _ => None,
        };
        Self { state, ..step }
    }

    pub fn leaves_a_row(&self) -> bool {
        !matches!(self.kind, Kind::Delete | Kind::Truncate)
    }

    /// Returns the time from which stored events can matter to this change.
    pub fn meets_from(&self) -> i64 {
        match self.kind {
            Kind::Truncate => i64::MIN,
            // All rows of a snapshot may share one stamp, and they need not meet each other.
            Kind::Snapshot if self.position.is_some() => self.time + 1,
            _ => self.time,
        }
    }

    /// Whether the database made this change after another one that had arrived by then. `before`
    /// is the state that this one found.
    pub fn follows(&self, other: &Self, before: Option<u64>) -> bool {
        if let (Some(own), Some(others)) = (self.position, other.position) {
            return own >= others;
        }
        self.stamp >= other.stamp
            || (other.kind == Kind::Snapshot && self.kind != Kind::Snapshot)
            || (before.is_some() && before == other.state)
    }

    /// Whether the broker had this change before the other one, in one partition.
    pub fn was_delivered_before(&self, other: &Self) -> bool {
        let both = self.delivery.as_deref().zip(other.delivery.as_deref());
        both.is_some_and(|(own, others)| own.0 == others.0 && own.1 < others.1)
    }

    /// Returns a hash that two changes of an entity share if only the order of their arrival tells
    /// them apart.
    pub fn identity_hash(&self, entity_id: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        (entity_id, self.kind, self.stamp, self.state).hash(&mut hasher);
        hasher.finish()
    }

    pub fn into_delete(self) -> Self {
        Self { kind: Kind::Delete, state: Some(NO_ROW), ..self }
    }

    /// Gives an event this step's time, and keeps the database's own in a tag.
    pub fn move_event(&self, event: &mut Event) {
        event.business_time = super::time_of(self.time);
        event.tags.remove(captured::STAMP);
        if self.time != self.stamp {
            event.tags.insert(captured::STAMP.to_owned(), self.stamp.to_string());
        }
    }

    /// Makes an event the delete that this step is.
    pub fn describe_delete(&self, event: &mut Event) {
        self.move_event(event);
        event.event_type = captured::DELETE.to_owned();
        event.payload = Payload::Json("{}".to_owned());
        event.tags.insert(DELETES_TAG.to_owned(), "true".to_owned());
        event.tags.remove(captured::UNCHANGED);
        event.tags.remove(captured::POSITION);
        if let Some(position) = self.position {
            let text = position.map(|number| number.to_string()).join(":");
            event.tags.insert(captured::POSITION.to_owned(), text);
        }
    }
}
