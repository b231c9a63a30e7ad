//! A broker's topic can be the target of a replay. This wraps the broker's producer, and adds the
//! topic's address to each error.

use std::cell::RefCell;

use reprise_model::Result;
use reprise_model::message::Message;
use reprise_remote::Address;
use reprise_remote::broker::{self, Producer};

pub struct Topic {
    address: Address,
    producer: RefCell<Box<dyn Producer>>,
}

impl Topic {
    pub fn open(address: &Address) -> Result<Self> {
        let producer = broker::open_producer(address).map_err(|error| error.at(address))?;
        Ok(Self { address: address.clone(), producer: RefCell::new(producer) })
    }

    pub fn send(&self, message: &Message) -> Result<()> {
        self.producer.borrow_mut().send(message).map_err(|error| error.at(&self.address))
    }

    pub fn flush(&self) -> Result<()> {
        self.producer.borrow_mut().flush().map_err(|error| error.at(&self.address))
    }
}
