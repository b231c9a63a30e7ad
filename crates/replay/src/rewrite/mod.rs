//! Changes events on their way to a target. Masks and the shift in time apply one way and are fixed
//! from the start. [`Ids`] change while a run goes on, and can be turned back.

mod capture;
mod ids;
mod kinds;
mod mask;

use std::str::FromStr;

use reprise_model::schema::Schemas;
use reprise_model::{BusinessTime, Error, Payload, Result, StoredEvent};

pub use self::capture::Capture;
pub use self::ids::{IdOptions, Ids};
pub use self::kinds::{Alias, ByTypedId, KindContext, TypedId, words};
pub use self::mask::{Masks, is_distinct};
use crate::message::edit::{self, Edit};
use crate::message::{Call, Step, Substitutes};

/// Holds an event, and its payload as a [`Call`] if it is a recorded call. So the call is parsed
/// only once for all rewrites.
#[derive(Clone)]
pub struct ParsedEvent {
    pub stored: StoredEvent,
    pub call: Option<Box<Call>>,
}

impl ParsedEvent {
    pub fn new(stored: StoredEvent) -> Result<Self> {
        Ok(Self { call: Call::of(&stored.event)?.map(Box::new), stored })
    }

    /// Edits the payload and the tags. It fails if the payload cannot be taken apart.
    pub fn edit(&mut self, schemas: &Schemas, edit: &mut Edit<'_>) -> Result<()> {
        let event = &mut self.stored.event;
        match (&mut self.call, &mut event.payload) {
            (Some(call), payload) => {
                call.edit(edit);
                *payload = call.payload()?;
            }
            (_, Payload::Json(text)) if let Some(edited) = edit::json(text, edit) => *text = edited,
            (_, Payload::Protobuf { type_url, bytes }) => {
                let steps =
                    |names: &[String]| names.iter().cloned().map(Step::Name).collect::<Vec<_>>();
                schemas.edit(type_url, bytes, &mut |names, value| edit(&steps(names), value))?;
            }
            _ => {}
        }
        for (name, value) in event.tags.iter_mut().filter(|(name, _)| !name.starts_with("replay."))
        {
            if let Some(new) = edit(&[Step::Header(name.clone())], value) {
                *value = new;
            }
        }
        Ok(())
    }

    /// Reaches what [`Self::edit`] does not: bodies that are only text, and the names of members.
    pub fn replace_outside_values(&mut self, substitutes: &Substitutes) -> Result<()> {
        let event = &mut self.stored.event;
        if let Some(call) = &mut self.call {
            for message in [&mut call.request, &mut call.response] {
                substitutes.in_unstructured(message);
                let text = message.decoded().and_then(|bytes| String::from_utf8(bytes.into()).ok());
                let renamed =
                    text.and_then(|it| edit::names(&it, |name| substitutes.in_text(name)));
                if let Some(text) = renamed {
                    message.set_decoded(text);
                }
            }
            event.payload = call.payload()?;
        } else if let Payload::Json(text) = &mut event.payload
            && let Some(renamed) = edit::names(text, |name| substitutes.in_text(name))
        {
            *text = renamed;
        }
        Ok(())
    }

    pub fn shift(&mut self, micros: i64) -> Result<()> {
        let time = &mut self.stored.event.business_time;
        let shifted =
            BusinessTime::from_parts(time.micros().saturating_add(micros), time.extra_nanos())
                .to_unix();
        *time = BusinessTime::from_unix(shifted.0, shifted.1)
            .map_err(|error| error.at("--shift-time"))?;
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shift {
    Micros(i64),
    ToNow,
}

impl FromStr for Shift {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("now") {
            return Ok(Self::ToNow);
        }
        let (sign, length) =
            text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |length| (-1, length));
        let micros = humantime::parse_duration(length)
            .ok()
            .and_then(|length| i64::try_from(length.as_micros()).ok());
        micros
            .map(|micros| Self::Micros(sign * micros))
            .ok_or_else(|| Error::invalid("give a time such as 30d or -1h, or now"))
    }
}

/// Hashes a value under a key. Fresh ids and pseudonyms are made from these bits.
pub fn hash_with_key(key: &[u8; 32], value: &str) -> u128 {
    u128::from_le_bytes(blake3::keyed_hash(key, value.as_bytes()).as_bytes().as_chunks().0[0])
}

/// Makes a UUID from `bits` if `value` is one, since its reader may insist on that form.
pub fn like_uuid(value: &str, bits: impl FnOnce() -> u128) -> Option<String> {
    let is_uuid = value.len() == 36 && uuid::Uuid::try_parse(value).is_ok();
    is_uuid.then(|| uuid::Builder::from_random_bytes(bits().to_le_bytes()).into_uuid().to_string())
}
