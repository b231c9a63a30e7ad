//! Finds a few among many items that still show a bug, of which no one can be left out.
//!
//! It looks for the shortest start of the items that shows the bug. The last of those is needed, and
//! the search goes on among the ones before it. So each item that is needed costs about as many
//! trials as halving the others takes, and it is done for whole groups first.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use reprise_model::Result;
use xxhash_rust::xxh3::xxh3_128;

pub struct Search<'a> {
    /// Lists for each item the earlier ones without which it is never tried.
    prerequisites: &'a [Vec<usize>],
    /// It gets the items of a trial in their order, and says whether they show the bug.
    trial: &'a mut dyn FnMut(&[usize]) -> Result<bool>,
    /// Holds a hash of the items of each trial that did not show the bug.
    fruitless: HashSet<u128>,
    /// These are the fewest items so far that have shown the bug.
    pub fewest: Vec<usize>,
}

impl<'a> Search<'a> {
    /// Starts a search. All items together must show the bug, and the empty set must not.
    pub fn new(
        prerequisites: &'a [Vec<usize>],
        trial: &'a mut dyn FnMut(&[usize]) -> Result<bool>,
    ) -> Self {
        Self {
            prerequisites,
            trial,
            fruitless: HashSet::new(),
            fewest: (0..prerequisites.len()).collect(),
        }
    }

    /// Searches by each grouping, and then item by item. A grouping has the number of each item's
    /// group. After an error, `fewest` is still valid.
    pub fn run(&mut self, groupings: &[Vec<usize>]) -> Result<()> {
        for grouping in groupings {
            let groups = self.groups(|item| grouping[item]);
            if groups.len() < self.fewest.len() {
                self.narrow(groups)?;
            }
        }
        self.narrow(self.groups(|item| item))?;
        // An item may have been needed only to undo one that has gone since.
        loop {
            let before = self.fewest.clone();
            for left_out in before.iter().rev() {
                self.shows(self.fewest.iter().copied().filter(|item| item != left_out).collect())?;
            }
            if self.fewest == before {
                return Ok(());
            }
        }
    }

    fn groups(&self, group_of: impl Fn(usize) -> usize) -> Vec<Vec<usize>> {
        let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        self.fewest.iter().for_each(|item| groups.entry(group_of(*item)).or_default().push(*item));
        groups.into_values().collect()
    }

    fn narrow(&mut self, mut groups: Vec<Vec<usize>>) -> Result<()> {
        let mut needed = Vec::new();
        let mut stride = groups.len().div_ceil(2);
        while !groups.is_empty() {
            // The first `enough` groups show the bug, and the first `too_few` do not.
            let mut enough = groups.len();
            let mut too_few = None;
            while enough > too_few.map_or(0, |count| count + 1) {
                let count =
                    too_few.map_or(enough.saturating_sub(stride), |it: usize| it.midpoint(enough));
                if self.shows(groups[..count].iter().flatten().chain(&needed).copied().collect())? {
                    enough = count;
                    stride = stride.saturating_mul(2);
                } else {
                    too_few = Some(count);
                }
            }
            // The next one is likely to be about as far away.
            stride = groups.len() - enough + 1;
            groups.truncate(enough);
            needed.extend(groups.pop().into_iter().flatten());
        }
        Ok(())
    }

    fn shows(&mut self, mut wanted: Vec<usize>) -> Result<bool> {
        let mut items = BTreeSet::new();
        while let Some(item) = wanted.pop() {
            if items.insert(item) {
                wanted.extend(&self.prerequisites[item]);
            }
        }
        let items = Vec::from_iter(items);
        let hash = xxh3_128(&items.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>());
        if items == self.fewest {
            return Ok(true);
        } else if items.is_empty() || self.fruitless.contains(&hash) {
            return Ok(false);
        }
        let shows = (self.trial)(&items)?;
        if shows {
            self.fewest = items;
        } else {
            self.fruitless.insert(hash);
        }
        Ok(shows)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::index::sample;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn planted_items_are_found_and_no_one_of_the_result_can_be_left_out() {
        for seed in 0..300 {
            let random = &mut StdRng::seed_from_u64(seed);
            let count = random.random_range(2..300);
            // Any of some sets shows the bug. An antidote hides it, unless its own antidote is there.
            let planted: Vec<Vec<usize>> = (0..random.random_range(1..4))
                .map(|_| {
                    let size = random.random_range(1..9).min(count);
                    sample(random, count, size).into_vec()
                })
                .collect();
            let [antidote, its_own] = [(); 2].map(|()| random.random_range(0..count));
            let shows = |items: &[usize]| {
                planted.iter().any(|set| set.iter().all(|item| items.contains(item)))
                    && (!items.contains(&antidote) || items.contains(&its_own))
            };
            let prerequisites: Vec<Vec<usize>> = (0..count)
                .map(|item| {
                    Vec::from_iter(
                        (item > 0 && random.random_bool(0.3)).then(|| random.random_range(0..item)),
                    )
                })
                .collect();
            let groupings = [20, 100]
                .map(|groups| (0..count).map(|_| random.random_range(0..groups)).collect());
            let mut trial = |items: &[usize]| {
                assert!(
                    items.is_sorted()
                        && items
                            .iter()
                            .flat_map(|it| &prerequisites[*it])
                            .all(|it| items.contains(it))
                );
                Ok(shows(items))
            };
            let mut search = Search::new(&prerequisites, &mut trial);
            search.run(&groupings).unwrap();
            let fewest = search.fewest;
            assert!(shows(&fewest), "seed {seed}");
            for item in fewest
                .iter()
                .filter(|item| fewest.iter().all(|it| !prerequisites[*it].contains(item)))
            {
                let others: Vec<usize> = fewest.iter().copied().filter(|it| it != item).collect();
                assert!(!shows(&others), "seed {seed}: {item} is not needed");
            }
        }
    }

    #[test]
    fn five_of_two_thousand_take_fewer_than_a_hundred_trials_wherever_they_are() {
        for seed in 0..40 {
            let random = &mut StdRng::seed_from_u64(seed);
            let planted = sample(random, 2000, 5).into_vec();
            let entities = [1, 20, 400, 100_000][seed as usize % 4];
            let grouping = (0..2000).map(|_| random.random_range(0..entities)).collect();
            let prerequisites = vec![Vec::new(); 2000];
            let mut trials = 0;
            let mut trial = |items: &[usize]| {
                trials += 1;
                Ok(planted.iter().all(|item| items.contains(item)))
            };
            let mut search = Search::new(&prerequisites, &mut trial);
            search.run(&[grouping]).unwrap();
            assert_eq!(search.fewest.len(), 5);
            assert!(trials < 100, "seed {seed}: {trials} trials");
        }
    }
}
