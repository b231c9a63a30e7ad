//! Faults that are put in on purpose. Which events they hit follows from the seed and the plan.

use std::collections::VecDeque;
use std::str::FromStr;
use std::time::Duration;

use reprise_model::{Error, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::feed::Item;

/// An event whose entity has no next one within so many goes anyway.
const REORDER_WINDOW: u64 = 1000;

/// The share of events that each fault hits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chaos {
    duplicate: f64,
    reorder: f64,
    delay: f64,
    longest_delay: Duration,
}

impl FromStr for Chaos {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || {
            Error::invalid(
                "give shares from 0 to 1, as in duplicate=0.01,reorder=0.01,delay=0.1:2s",
            )
        };
        let share = |text: &str| {
            text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or_else(wrong)
        };
        let length = |text: &str| {
            humantime::parse_duration(text)
                .ok()
                .filter(|length| length.as_secs() <= 86_400)
                .ok_or_else(wrong)
        };
        let mut chaos = Self { longest_delay: Duration::from_secs(1), ..Self::default() };
        for part in text.split(',') {
            let (name, value) = part.split_once('=').ok_or_else(wrong)?;
            match (name.trim(), value.split_once(':')) {
                ("duplicate", None) => chaos.duplicate = share(value)?,
                ("reorder", None) => chaos.reorder = share(value)?,
                ("delay", Some((some, longest))) => {
                    (chaos.delay, chaos.longest_delay) = (share(some)?, length(longest)?)
                }
                ("delay", None) if let Ok(some) = share(value) => chaos.delay = some,
                ("delay", None) => (chaos.delay, chaos.longest_delay) = (1.0, length(value)?),
                _ => return Err(wrong()),
            }
        }
        Ok(chaos)
    }
}

pub struct Shuffler {
    chaos: Chaos,
    seed: u64,
    seen: u64,
    /// Each with the count at which it was held.
    held: VecDeque<(u64, u128, Item)>,
}

impl Shuffler {
    pub fn new(chaos: Chaos, seed: u64) -> Self {
        Self { chaos, seed, seen: 0, held: VecDeque::new() }
    }

    fn draw(&self, what: u64) -> f64 {
        (xxh3_64_with_seed([self.seen, what].map(u64::to_le_bytes).as_flattened(), self.seed) >> 11)
            as f64
            / (1u64 << 53) as f64
    }

    /// Adds to `output` what is to be sent in this item's place.
    pub fn push(&mut self, mut item: Item, output: &mut Vec<Item>) {
        self.seen += 1;
        if !item.is_paced || !item.is_sent() {
            return output.push(item);
        }
        if self.draw(0) < self.chaos.delay {
            item.delay = self.chaos.longest_delay.mul_f64(self.draw(1));
        }
        let entity = item.subject.entity();
        let copy = (self.draw(2) < self.chaos.duplicate).then(|| item.clone());
        match self
            .held
            .iter()
            .position(|(_, of, _)| *of == entity)
            .and_then(|index| self.held.remove(index))
        {
            Some((.., earlier)) => output.extend([item, earlier]),
            None if self.draw(3) < self.chaos.reorder => {
                self.held.push_back((self.seen, entity, item))
            }
            None => output.push(item),
        }
        output.extend(copy);
        while let Some((.., item)) =
            self.held.pop_front_if(|(since, ..)| *since + REORDER_WINDOW < self.seen)
        {
            output.push(item);
        }
    }

    pub fn finish(&mut self, output: &mut Vec<Item>) {
        output.extend(self.held.drain(..).map(|(.., item)| item));
    }
}
