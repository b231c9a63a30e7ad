//! An item is one sending of one event, on its way from the feed through the schedule to a target.

use std::time::Duration;

use reprise_model::{BusinessTime, Result};

use super::request::Prepared;
use crate::pace::Speed;
use crate::rewrite::ParsedEvent;
use crate::runs::Subject;
use crate::secrets::Tokens;

#[derive(Clone)]
pub struct Item {
    pub subject: Subject,
    pub load: Load,
    pub bytes: usize,
    pub time: BusinessTime,
    /// The events of the warm-up are not paced.
    pub is_paced: bool,
    /// This speed applies after this event.
    pub speed: Option<Speed>,
    pub delay: Duration,
    pub planned_time: Option<i64>,
    pub tokens: Tokens,
}

#[derive(Clone)]
pub enum Load {
    /// A tag leaves the event out.
    Skipped,
    Event(Result<Box<ParsedEvent>>),
    /// The request could be made ahead, since it depends on no earlier answer.
    Request(Result<Box<Prepared>>),
}

impl Item {
    pub fn is_sent(&self) -> bool {
        !matches!(self.load, Load::Skipped)
    }
}
