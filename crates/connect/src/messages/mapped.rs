//! A mapping makes events of messages as it does of a file's objects. Besides the members of a
//! message's value, it may name `_key`, `_time` and `_headers`.

use std::borrow::Cow;

use reprise_model::batch::{EventBatch, Header};
use reprise_model::definition::{DELETES_TAG, TOMBSTONE};
use reprise_model::json::{self, Json, Member};
use reprise_model::message::Message;
use reprise_model::time_text::TimeReader;
use reprise_model::{BusinessTime, Error, Event, Result, names};

use super::keys::KeyFormat;
use crate::Mapping;
use crate::rows::columns::Columns;
use crate::rows::objects::{Encoding, Object, ObjectRows};
use crate::rows::wanted::Wanted;

const KEY: &str = "_key";
const TIME: &str = "_time";
const HEADERS: &str = "_headers";
pub const BESIDE_THE_VALUE: [&str; 3] = [KEY, TIME, HEADERS];

pub struct Mapped {
    entity_type: String,
    mapping: Mapping,
    times: TimeReader,
    pub wanted: Vec<Wanted>,
    pub encoding: Encoding,
    key_format: KeyFormat,
    /// The mapping names these of [`BESIDE_THE_VALUE`].
    extras: Vec<&'static str>,
    /// Messages mostly have the same keys. So the last one's number of keys is kept, with the
    /// columns that were found among them.
    shape: Option<(usize, ObjectRows)>,
}

impl Mapped {
    pub fn new(
        entity_type: &str,
        mapping: &Mapping,
        times: TimeReader,
        wanted: Vec<Wanted>,
        encoding: Encoding,
    ) -> Result<Self> {
        let roots: Vec<String> = wanted.iter().flat_map(Wanted::roots).collect();
        let is_named = |extra: &&str| roots.iter().any(|root| root.eq_ignore_ascii_case(extra));
        let mapped = Self {
            entity_type: entity_type.to_owned(),
            mapping: mapping.clone(),
            extras: BESIDE_THE_VALUE.into_iter().filter(is_named).collect(),
            times,
            wanted,
            encoding,
            key_format: mapping.key_format.as_deref().map_or(Ok(KeyFormat::Text), str::parse)?,
            shape: None,
        };
        if mapping.key_format.is_some() && !mapped.extras.contains(&KEY) {
            return Err(Error::invalid("--key-format is for a mapping that names _key"));
        }
        // Finding the columns once shows at the start whether the mapping's flags go together.
        mapped.rows(Vec::new())?;
        Ok(mapped)
    }

    /// Finds the mapping's columns among `keys`. A column that they lack is added, and stays empty.
    fn rows(&self, mut keys: Vec<String>) -> Result<ObjectRows> {
        for wanted in &self.wanted {
            if wanted.is_among(&keys) {
                continue;
            }
            for root in wanted.roots() {
                if names::find(&root, keys.iter().map(String::as_str)).is_none() {
                    keys.push(root);
                }
            }
        }
        let times = self.times.clone();
        let columns = Columns::find(&self.entity_type, &self.mapping, &self.wanted, keys, times)?;
        Ok(ObjectRows { columns, encoding: self.encoding.clone() })
    }

    pub fn push(
        &mut self,
        batch: &mut EventBatch,
        record: &[u8],
        message: &Message,
        number: u64,
    ) -> Result<()> {
        let text = self.encoding.text(record)?;
        let extras = self.extras.iter().map(|name| Ok((*name, self.extra(name, message)?)));
        let extras = extras.collect::<Result<Vec<_>>>()?;
        let mut members = json::fields(&text)?;
        let own = members.len();
        for (name, value) in &extras {
            if members.iter().all(|member| member.name != *name) {
                let value = Json::String(Cow::Borrowed(value));
                members.push(Member { name: Cow::Borrowed(name), value, raw: "" });
            }
        }
        let keys = || members.iter().map(|member| &*member.name);
        let shape = match self.shape.take() {
            Some((count, rows)) if keys().eq(&rows.columns.names[..count]) => (count, rows),
            _ => (members.len(), self.rows(keys().map(str::to_owned).collect())?),
        };
        let object = Object { record, text: &text, members: &members, own };
        let (_, rows) = self.shape.insert(shape);
        rows.push_object(batch, object, number)
    }

    /// A tombstone deletes the entity that its key names. `id` tells it from all others.
    pub fn push_tombstone(
        &self,
        batch: &mut EventBatch,
        message: &Message,
        id: &str,
        number: u64,
    ) -> Result<()> {
        let is_keyed =
            matches!(&self.mapping.entity_id[..], [only] if only.trim().eq_ignore_ascii_case(KEY));
        let millis = message.time_millis.filter(|_| is_keyed).ok_or_else(|| {
            Error::invalid("it has no value. With --entity-id _key, it would delete its entity")
        })?;
        let time = BusinessTime::from_unix(
            millis.div_euclid(1000),
            millis.rem_euclid(1000) as u32 * 1_000_000,
        )?;
        let mut event = Event::new(&self.entity_type, self.extra(KEY, message)?.trim_ascii(), time)
            .with_id(format!("tombstone{id}"))
            .with_type(TOMBSTONE);
        event.tags.insert(DELETES_TAG.to_owned(), "true".to_owned());
        batch.push_event(&Header::of_event(&event, number), &event.payload)
    }

    fn extra(&self, name: &str, message: &Message) -> Result<String> {
        Ok(match (name, &message.key) {
            (KEY, None) => String::new(),
            (KEY, Some(key)) => self.key_format.text(&key.0)?,
            (TIME, _) => message.time_millis.map(|millis| millis.to_string()).unwrap_or_default(),
            _ => json::object(
                (message.headers.iter())
                    .filter_map(|(name, value)| Some((name, json::string(value.text()?)))),
            ),
        })
    }
}
