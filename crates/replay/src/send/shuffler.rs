//! The shuffler repeats, delays and reorders items as `--chaos` asks. Which items it hits follows
//! only from the seed and the plan, so a run can be repeated or resumed.

use std::collections::VecDeque;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::item::Item;
use crate::chaos::Chaos;

/// A reordered event waits for its entity's next one. If that does not come within this many
/// events, it goes anyway.
const REORDER_WINDOW: u64 = 1000;

pub struct Shuffler {
    chaos: Chaos,
    seed: u64,
    seen: u64,
    /// Each held item comes after the count at which it was held, and its entity.
    held: VecDeque<(u64, u128, Item)>,
}

impl Shuffler {
    pub fn new(chaos: Chaos, seed: u64) -> Self {
        Self { chaos, seed, seen: 0, held: VecDeque::new() }
    }

    /// Returns a number from 0 to 1 that depends only on the seed, the item's count and `what`.
    fn draw(&self, what: u64) -> f64 {
        let input = [self.seen, what].map(u64::to_le_bytes);
        let hash = xxh3_64_with_seed(input.as_flattened(), self.seed);
        (hash >> 11) as f64 / (1u64 << 53) as f64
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
        let waiting = self.held.iter().position(|(_, of, _)| *of == entity);
        match waiting.and_then(|index| self.held.remove(index)) {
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
