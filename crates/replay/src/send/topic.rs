//! A broker's topic as a target. An event's entity is its message's key.

use std::cell::RefCell;

use reprise_model::message::{Blob, Message};
use reprise_model::{Result, StoredEvent};
use reprise_remote::Address;
use reprise_remote::broker::{self, Producer};

use super::body::BodyForm;
use super::headers;
use super::lines::Lines;

pub struct Topic {
    address: Address,
    producer: RefCell<Box<dyn Producer>>,
}

impl Topic {
    pub fn open(address: &Address) -> Result<Self> {
        let producer = broker::open_producer(address).map_err(|error| error.at(address))?;
        Ok(Self { address: address.clone(), producer: RefCell::new(producer) })
    }

    pub fn send(&self, lines: &Lines<'_>, mut stored: StoredEvent) -> Result<()> {
        let event = &mut stored.event;
        let id = headers::key(event, lines.has_many_types);
        let key = event.entity_id.as_str().into();
        let time = lines.zone.format(event.business_time);
        let is_payload = matches!(lines.form, BodyForm::Payload);
        let tags = if is_payload { std::mem::take(&mut event.tags) } else { Default::default() };
        let mut message = Message::as_it_came(lines.form.bytes(stored, &lines.zone)?.0, &tags);
        message.key = Some(key);
        message.headers.entry(headers::KEY.to_owned()).or_insert(Blob(id.into()));
        message.headers.insert(headers::RUN.to_owned(), lines.run.as_str().into());
        message.headers.insert(headers::TIME.to_owned(), Blob(time.into()));
        self.producer.borrow_mut().send(&message).map_err(|error| error.at(&self.address))
    }

    pub fn flush(&self) -> Result<()> {
        self.producer.borrow_mut().flush().map_err(|error| error.at(&self.address))
    }
}
