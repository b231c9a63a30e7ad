//! A spine is a collection of weighted keys that may be larger than memory. It has sorted batches
//! in memory, and [`SortedRun`]s of older ones on disk. A key's weight is the sum of those that it
//! has in all of these *layers*.
//!
//! So adding a batch reads nothing, and the layers have no order. They merge by size, which keeps
//! them few and lets retracted keys disappear.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use reprise_model::Result;

use super::probe::Probe;
use super::{Batch, Layered, SortedRun, SortedRunWriter, Space};
use crate::bytes::Put;

/// This many layers of about one size are merged into one.
const FAN: usize = 4;
/// A merge holds its batches twice, and a commit waits for it. So larger ones are left for the disk.
const MOST_MERGED_BYTES: u64 = 64 << 20;

/// The spines of a view's operators, by their spaces.
#[derive(Clone, Default)]
pub struct Spines(pub BTreeMap<u16, Spine>);

impl Spines {
    pub fn of(&mut self, space: Space) -> &mut Spine {
        self.0.entry(space.0).or_default()
    }
}

/// A clone is cheap, and stays as it was.
#[derive(Clone, Default)]
pub struct Spine {
    batches: Vec<Arc<Batch>>,
    runs: Vec<Arc<SortedRun>>,
    /// The buckets before this one are no longer read.
    floor: Option<i64>,
    /// How many keys readers have passed over because their weights cancel.
    wasted: Arc<AtomicUsize>,
}

fn size_class(entries: u64) -> u32 {
    entries.max(1).ilog(FAN as u64)
}

impl Spine {
    pub fn of_runs(runs: Vec<Arc<SortedRun>>) -> Self {
        Self { runs, ..Self::default() }
    }

    /// Each batch must be sorted, and have no key twice.
    pub fn of_batches(batches: impl IntoIterator<Item = Arc<Batch>>) -> Self {
        Self { batches: batches.into_iter().collect(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.runs.is_empty()
    }

    pub fn probe(&self) -> Probe<'_> {
        Probe::new(&self.batches, &self.runs, &self.wasted)
    }

    /// The batch must be sorted, and have no key twice.
    pub fn add(&mut self, mut batch: Batch) -> Result<()> {
        if self.wasted.load(Ordering::Relaxed) > self.batches.iter().map(|it| it.len()).sum() {
            self.wasted = Arc::default();
            let all = std::mem::take(&mut self.batches);
            let merged = self.merged(all)?;
            if !merged.is_empty() {
                self.batches.push(Arc::new(merged));
            }
        }
        while !batch.is_empty() {
            let class = size_class(batch.len() as u64);
            let is_alike = |other: &Batch| size_class(other.len() as u64) == class;
            let alike = || self.batches.iter().filter(|other| is_alike(other));
            let is_due = alike().count() + 1 >= FAN
                && alike().map(|it| it.memory()).sum::<u64>() + batch.memory() <= MOST_MERGED_BYTES;
            batch.shrink_to_fit();
            self.batches.push(Arc::new(batch));
            if !is_due {
                break;
            }
            let alike = self.batches.extract_if(.., |other| is_alike(other)).collect();
            batch = self.merged(alike)?;
        }
        Ok(())
    }

    pub fn absorb(&mut self, other: Self) -> Result<()> {
        self.runs.extend(other.runs);
        other.batches.into_iter().try_for_each(|batch| self.add(Arc::unwrap_or_clone(batch)))
    }

    /// Merges some batches into one, without the buckets that this spine has forgotten.
    pub fn merged(&self, batches: Vec<Arc<Batch>>) -> Result<Batch> {
        let keys = batches.iter().map(|batch| batch.len()).sum();
        let bytes = batches.iter().map(|batch| batch.key_bytes()).sum();
        let mut merged = Batch::with_capacity(keys, bytes);
        self.each_kept(&Self::of_batches(batches), |key, weight| {
            merged.push([key], weight);
            Ok(())
        })?;
        Ok(merged)
    }

    fn each_kept(
        &self,
        part: &Self,
        mut visit: impl FnMut(&[u8], i64) -> Result<()>,
    ) -> Result<()> {
        let from = self.floor.map(|floor| Space::IN_SPINE.key(floor, &[]));
        let from = from.as_deref().unwrap_or_default();
        part.probe().all(from, |key, weight| visit(key, weight).map(|()| true))
    }

    /// Drops the buckets before `floor`. A layer that also has later ones loses them in its next merge.
    pub fn forget(&mut self, floor: i64) {
        self.floor = Some(floor);
        self.batches.retain(|batch| super::key::bucket(batch.key(batch.len() - 1)) >= floor);
        self.runs.retain(|run| run.info.last_bucket >= floor);
    }
}

impl Layered for Spine {
    fn runs(&self) -> &[Arc<SortedRun>] {
        &self.runs
    }

    fn memory(&self) -> u64 {
        self.batches.iter().map(|batch| batch.memory()).sum()
    }

    fn flush(
        &mut self,
        can_stay: &dyn Fn(&SortedRun) -> bool,
        create: &dyn Fn() -> Result<SortedRunWriter>,
    ) -> Result<()> {
        let mut joining = Self::of_batches(self.batches.clone());
        let mut kept = self.runs.clone();
        joining.runs.extend(kept.extract_if(.., |run| !can_stay(run)));
        if joining.is_empty() {
            return Ok(());
        }
        loop {
            let in_memory = joining.batches.iter().map(|batch| batch.len() as u64);
            let entries = in_memory.chain(joining.runs.iter().map(|run| run.info.entries)).sum();
            let is_no_larger =
                |run: &SortedRun| size_class(run.info.entries) <= size_class(entries);
            let is_alike =
                |run: &&Arc<SortedRun>| size_class(run.info.entries) == size_class(entries);
            if kept.iter().filter(is_alike).count() + 1 < FAN {
                break;
            }
            joining.runs.extend(kept.extract_if(.., |run| is_no_larger(run)));
        }
        let mut writer = create()?;
        let mut value = Vec::new();
        self.each_kept(&joining, |key, weight| {
            value.clear();
            value.put_number(weight);
            writer.push_for_group(key, Some(&value))
        })?;
        kept.extend(writer.finish()?.map(Arc::new));
        self.batches = Vec::new();
        self.runs = kept;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};
    use reprise_store::Folder;
    use reprise_store::disk::{Access, SystemDisk};

    use super::*;
    use crate::state::key;

    #[test]
    fn it_answers_as_a_tree_of_counts_does_through_any_merges() {
        let home = tempfile::tempdir().unwrap();
        let folder = Folder::new(Arc::new(SystemDisk), home.path());
        let random = &mut StdRng::seed_from_u64(1);
        let mut spine = Spine::default();
        let mut model = BTreeMap::<Vec<u8>, i64>::new();
        for round in 0..300 {
            let floor = round / 60;
            let group = |random: &mut StdRng| {
                let name = random.random_range(0..200u16).to_be_bytes();
                Space::IN_SPINE.key(floor + random.random_range(0..3), &name)
            };
            let mut batch = Batch::default();
            for _ in 0..1 << random.random_range(0..9) {
                let key = group(random).with(&[random.random_range(0..9); 300]);
                let weight = random.random_range(-1..3);
                batch.push([&key], weight);
                *model.entry(key.0).or_default() += weight;
            }
            spine.add(batch.consolidated().0).unwrap();
            spine.forget(floor);
            if random.random_bool(0.1) {
                let file = || folder.open(&round.to_string(), Access::Create);
                spine
                    .flush(&|_| true, &|| Ok(SortedRunWriter::new(file()?, String::new())))
                    .unwrap();
            }
            let mut groups: Vec<_> = (0..1 << (round % 7)).map(|_| group(random)).collect();
            groups.sort();
            groups.dedup();
            let mut probe = spine.probe();
            for group in groups {
                let from = group.with(&[random.random_range(0..5)]);
                let most = round as usize % 9 + 1;
                let mut found = Vec::new();
                let visit = |key: &[u8], weight| {
                    found.push((key.to_vec(), weight));
                    Ok(found.len() < most)
                };
                probe.group(&from, visit).unwrap();
                let later = model.range(from.0.clone()..).map(|(key, sum)| (key.clone(), *sum));
                let expected = later.take_while(|it| it.0.starts_with(key::through_group(&from)));
                assert_eq!(found, expected.filter(|it| it.1 != 0).take(most).collect::<Vec<_>>());
            }
        }
        assert!(spine.runs.len() + spine.batches.len() < 25);
    }
}
