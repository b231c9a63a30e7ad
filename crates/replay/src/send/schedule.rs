//! The schedule hands out the feed's items when they are due. It ties the pacer to the real clock,
//! and counts anew after a pause or a change of speed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use reprise_model::{BusinessTime, Error, Result};
use tokio::sync::mpsc::Receiver;

use super::item::Item;
use crate::pace::{Pacer, Speed};
use crate::runs::Journal;

/// A replay that is further behind than this gives up on catching up.
const CATCH_UP: Duration = Duration::from_secs(1);

pub struct Schedule {
    feed: Receiver<Result<Vec<Item>>>,
    ahead: VecDeque<Item>,
    has_ended: bool,
    pub pacer: Pacer,
    /// The pacer counts from this instant.
    origin: Option<Instant>,
    paused_at: Option<Instant>,
    pub clock: Option<BusinessTime>,
}

impl Schedule {
    pub fn new(feed: Receiver<Result<Vec<Item>>>, pacer: Pacer) -> Self {
        Self {
            feed,
            ahead: VecDeque::new(),
            has_ended: false,
            pacer,
            origin: None,
            paused_at: None,
            clock: None,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.has_ended && self.ahead.is_empty()
    }

    pub fn is_paused(&self) -> bool {
        self.paused_at.is_some()
    }

    pub fn peek(&self) -> Option<&Item> {
        self.ahead.front()
    }

    fn is_timed(&self, item: &Item) -> bool {
        item.is_paced && item.is_sent() && self.pacer.waits() && !self.is_paused()
    }

    /// Returns when an item is due. `None` means at once.
    fn due(&self, item: &Item) -> Option<Instant> {
        let origin = self.origin.filter(|_| self.is_timed(item))?;
        // A copy of the pacer looks ahead, so that the real one does not advance.
        let mut pacer = self.pacer;
        Some(origin + pacer.next(item.time))
    }

    /// Takes the next item if it is due. During a pause it always is, since the sender then asks
    /// only for a step.
    pub fn take_due(&mut self, now: Instant, journal: &Journal) -> Option<Item> {
        let due = self.due(self.ahead.front()?);
        let mut item = self.ahead.pop_front_if(|_| due.is_none_or(|due| due <= now))?;
        if item.is_paced && item.is_sent() {
            self.pacer.next(item.time);
            self.clock = self.clock.max(Some(item.time));
            item.planned_time = self.is_timed(&item).then(|| journal.micros(due.unwrap_or(now)));
            match self.origin.zip(due) {
                Some((origin, due)) if now - due > CATCH_UP => self.pacer.fall_behind(now - origin),
                Some(_) => {}
                None => {
                    self.pacer.restart(Duration::ZERO, None);
                    self.origin = Some(self.paused_at.unwrap_or(now));
                }
            }
        }
        self.pacer.speed = item.speed.unwrap_or(self.pacer.speed);
        Some(item)
    }

    /// Waits until a new item may be due. The future can be dropped without losing anything.
    pub async fn wait(&mut self) -> Result<()> {
        match self.ahead.front().map(|item| self.due(item)) {
            Some(Some(due)) => tokio::time::sleep_until(due.into()).await,
            Some(None) => tokio::task::yield_now().await,
            None if self.has_ended => std::future::pending().await,
            None => {
                let items = self
                    .feed
                    .recv()
                    .await
                    .ok_or_else(|| Error::bug("the thread that read the plan died"))??;
                self.has_ended = items.is_empty();
                self.ahead = items.into();
            }
        }
        Ok(())
    }

    /// Counts anew from now, with a pause that begins, goes on or ends.
    pub fn steer(&mut self, is_paused: bool, speed: Option<Speed>) {
        let now = Instant::now();
        if let Some(origin) = &mut self.origin {
            self.pacer.restart(
                self.paused_at.unwrap_or(now) - *origin,
                self.ahead.front().map(|item| item.time),
            );
            *origin = now;
        }
        self.paused_at = is_paused.then_some(now);
        self.pacer.speed = speed.unwrap_or(self.pacer.speed);
    }
}
