//! This module turns a broker's messages into events. What a message gives never depends on its
//! neighbours, so a redelivery gives the same events.

mod framing;
mod keys;
mod mapped;
mod own_form;

use std::borrow::Cow;
use std::collections::HashSet;

use reprise_model::batch::EventBatch;
use reprise_model::message::Message;
use reprise_model::{Error, Result, json, limits};

use self::mapped::{BESIDE_THE_VALUE, Mapped};
use self::own_form::OwnForm;
use crate::Request;
use crate::outline::Outline;
use crate::read::unnest::Unnest;
use crate::read::{Record, text_of};
use crate::rows::objects::Encoding;
use crate::rows::wanted::Wanted;

const FLAGS_OF_OWN_FORMS: [&str; 6] =
    ["--repeated-time", "--entity-id", "--table", "--unnest", "--time-format", "--date-order"];
/// So many of the first messages show whether the mapping fits them.
const CHECKED_MESSAGES: usize = 10_000;

pub struct MessageReader {
    topic: String,
    form: Form,
    unnest: Option<Unnest>,
    /// A derived id gets its message's place, except with `--event`. There an id stands for a
    /// moment in a row's life, whichever message tells of it.
    pins_ids: bool,
}

enum Form {
    Mapped(Box<Mapped>),
    Own(Box<OwnForm>),
}

/// The `line` of each row is the index of its message.
pub struct Read {
    pub batch: EventBatch,
    pub unreadable: Vec<(usize, Error)>,
}

impl MessageReader {
    /// The request's name is the topic.
    pub fn new(request: Request<'_>) -> Result<Self> {
        let Request { name, entity_type, mapping, store_zone, schemas, compile, .. } = request;
        let times = mapping.times(&store_zone)?;
        let form = match entity_type {
            Some(entity_type) if mapping.gives_time() && !mapping.entity_id.is_empty() => {
                let encoding = match (&mapping.message, &mapping.unnest, &mapping.table) {
                    (_, _, Some(_)) => {
                        return Err(Error::invalid(
                            "--table is for captured changes, which need no --time",
                        ));
                    }
                    (Some(_), Some(_), _) => {
                        return Err(Error::invalid("--unnest is only for JSON"));
                    }
                    (Some(message), ..) => Encoding::of_message(schemas, message)?,
                    (None, ..) => Encoding::Json,
                };
                let wanted = Wanted::all(mapping, &times.zone, compile)?;
                Form::Mapped(Box::new(Mapped::new(entity_type, mapping, times, wanted, encoding)?))
            }
            _ => {
                if let Some(flag) = mapping.flags().find(|flag| !FLAGS_OF_OWN_FORMS.contains(flag))
                {
                    return Err(Error::invalid(format!(
                        "{flag} belongs to a mapping, which needs all of --entity-type, --entity-id and --time"
                    )));
                }
                let entity_type = entity_type.map(str::to_owned);
                let mapping = mapping.clone();
                Form::Own(Box::new(OwnForm { entity_type, mapping, times }))
            }
        };
        let read = match &form {
            Form::Mapped(mapped) => Wanted::keys(&mapped.wanted),
            Form::Own(_) => Vec::new(),
        };
        let unnest = mapping.unnest.as_deref().map(Unnest::new).transpose()?;
        Ok(Self {
            topic: name.to_owned(),
            form,
            unnest: unnest.map(|unnest| unnest.keeping(read)),
            pins_ids: mapping.event.is_empty(),
        })
    }

    /// Fails if a source's first messages show that its flags are wrong, so that no typing mistake
    /// turns a whole topic into dead letters.
    pub fn check(&mut self, messages: &[Message]) -> Result<()> {
        let messages = &messages[..messages.len().min(CHECKED_MESSAGES)];
        let objects: Vec<String> =
            messages.iter().flat_map(|message| self.objects(message).unwrap_or_default()).collect();
        if let Form::Mapped(mapped) = &self.form
            && !objects.is_empty()
        {
            let members =
                objects.iter().flat_map(|text| json::raw_members(text).unwrap_or_default());
            let mut seen = HashSet::new();
            let keys = members.map(|(name, _)| name).chain(BESIDE_THE_VALUE.map(Cow::Borrowed));
            let keys: Vec<String> =
                keys.filter(|key| seen.insert(key.clone())).map(Cow::into_owned).collect();
            for wanted in &mapped.wanted {
                wanted.find(&keys)?;
            }
        }
        let Read { batch, unreadable } = self.read(messages);
        let Some((index, error)) = unreadable.first().filter(|_| batch.is_empty()) else {
            return Ok(());
        };
        let Message { partition, offset, .. } = messages[*index];
        let columns = Outline::of_objects(objects.iter().map(String::as_str)).listing();
        Err(Error::invalid(format!(
            "none of the first messages gives an event. Partition {partition}, offset {offset}: {error}{columns}"
        )))
    }

    fn objects(&self, message: &Message) -> Result<Vec<String>> {
        let Some(value) = &message.value else { return Ok(Vec::new()) };
        let encoding =
            if let Form::Mapped(mapped) = &self.form { &mapped.encoding } else { &Encoding::Json };
        let is_protobuf = matches!(encoding, Encoding::Message { .. });
        let (_, payload) = framing::split(&value.0, is_protobuf)?;
        let records = if is_protobuf { None } else { self.elements(payload)? };
        let records = records.unwrap_or_else(|| vec![payload.to_vec()]);
        let texts = records.iter().filter_map(|record| encoding.text(record).ok());
        Ok(texts.filter(|text| json::raw_members(text).is_ok()).map(Cow::into_owned).collect())
    }

    pub fn read(&mut self, messages: &[Message]) -> Read {
        let mut batch = EventBatch::default();
        let mut unreadable = Vec::new();
        batch.reserve(messages.len(), 2 * messages.iter().map(Message::size).sum::<usize>());
        for (index, message) in messages.iter().enumerate() {
            let before = batch.len();
            if let Err(error) = self.push(&mut batch, message, index as u64) {
                batch.truncate(before);
                unreadable.push((index, error));
            }
        }
        Read { batch, unreadable }
    }

    fn push(&mut self, batch: &mut EventBatch, message: &Message, number: u64) -> Result<()> {
        if message.size() > limits::EVENT_BYTES {
            return Err(Error::invalid(format!(
                "it is larger than {} MiB",
                limits::EVENT_BYTES >> 20
            )));
        }
        let first = batch.len();
        let place = |topic: &str| format!("-{topic}-{}-{}", message.partition, message.offset);
        let value = message.value.as_ref().filter(|value| value.0 != b"null");
        let (framing, payload) = match (value, &self.form) {
            (_, Form::Own(own)) if own_form::is_binary_cloud_event(message) => {
                let value = message.value.as_ref().map_or(&[][..], |value| &value.0);
                let (framing, data) = match framing::holds_json(value) {
                    true => framing::split(value, false)?,
                    false => (&[][..], value),
                };
                own.push_binary_cloud_event(batch, data, message, number)?;
                (framing, data)
            }
            (Some(value), _) => self.push_value(batch, &value.0, message, number)?,
            (None, Form::Mapped(mapped)) => {
                mapped.push_tombstone(batch, message, &place(&self.topic), number)?;
                (&[][..], &[][..])
            }
            // Such a tombstone follows a captured delete, which has given the event already.
            (None, Form::Own(_)) => return Ok(()),
        };
        let tags = message.tags(&self.topic, framing);
        let padded = Some(payload).filter(|payload| payload.trim_ascii().len() < payload.len());
        for row in first..batch.len() {
            batch.set_broker_tags(row, tags.iter().map(|(name, value)| (&**name, &**value)));
            if let Some(Ok(padded)) = padded.map(std::str::from_utf8) {
                batch.restore_padding(row, padded);
            }
            match row - first {
                _ if !self.pins_ids || !batch.row(row).has_derived_id() => {}
                0 => batch.pin_event_id(row, &place(&self.topic)),
                later => batch.pin_event_id(row, &format!("{}-{later}", place(&self.topic))),
            }
        }
        Ok(())
    }

    /// Returns the value's framing and its payload.
    fn push_value<'a>(
        &mut self,
        batch: &mut EventBatch,
        value: &'a [u8],
        message: &Message,
        number: u64,
    ) -> Result<(&'a [u8], &'a [u8])> {
        let is_json = match &self.form {
            Form::Mapped(mapped) => matches!(mapped.encoding, Encoding::Json),
            Form::Own(_) => framing::holds_json(value),
        };
        let (framing, payload) = framing::split(value, !is_json)?;
        if is_json && !framing::holds_json(value) {
            return Err(Error::invalid(
                "it is no JSON object. For Protobuf, name its type with --message. Avro is not read",
            ));
        }
        let elements = if is_json { self.elements(payload)? } else { None };
        let mut push = |record: &[u8]| match &mut self.form {
            Form::Mapped(mapped) => mapped.push(batch, record, message, number),
            Form::Own(own) if is_json => own.push_json(batch, record, message, number),
            Form::Own(own) => own.push_protobuf(batch, record, number),
        };
        match elements {
            Some(elements) => elements.iter().try_for_each(|element| push(element))?,
            None => push(payload)?,
        }
        Ok((framing, payload))
    }

    /// Returns the records of a message that may have several, or none if its payload is the only
    /// one.
    fn elements(&self, payload: &[u8]) -> Result<Option<Vec<Vec<u8>>>> {
        let is_array = payload.trim_ascii_start().starts_with(b"[");
        if !is_array && self.unnest.is_none() {
            return Ok(None);
        }
        let text = text_of(payload)?;
        let mut records = Vec::new();
        for object in if is_array { json::raw_elements(text)? } else { vec![text] } {
            let record = Record::new(object, None);
            let Some(unnest) = &self.unnest else {
                records.push(record.bytes);
                continue;
            };
            let missing = || Error::invalid("it has no array where --unnest says");
            let mut bytes = 0;
            for element in unnest.elements(&record, &mut Default::default())?.ok_or_else(missing)? {
                records.push(element?.bytes);
                // Each element repeats what is around it.
                bytes += records.last().map_or(0, Vec::len);
                if bytes > limits::EVENT_BYTES {
                    return Err(Error::invalid(format!(
                        "its elements come to more than {} MiB",
                        limits::EVENT_BYTES >> 20
                    )));
                }
            }
        }
        Ok(Some(records))
    }
}
