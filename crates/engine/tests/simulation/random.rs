//! Seeded runs of random steps and random faults.
//!
//! `REPRISE_SEEDS=1000` runs that many seeds, and `REPRISE_SEEDS=17..18` the one that failed.

use std::ops::Range;
use std::panic::catch_unwind;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use reprise_model::OnConflict;
use reprise_store::Snapshot;

use crate::branch::OnBranch;
use crate::disk::{Fault, SkippedSync};
use crate::model::{Row, Sent};
use crate::world::{self, Commit, DAY, ROOT, Step, World};

/// A run takes one of these numbers of steps. Long ones cost far more, as each recovery reads everything.
const STEPS: [usize; 8] = [6, 8, 8, 10, 10, 12, 16, 28];
const DEFAULT_SEEDS: &str = "80";

fn random_event(random: &mut StdRng, is_import: bool) -> Sent {
    let id = random.random_range(0..60);
    let mut sent = world::sent(id, ["7", "12.5", "0.000000000001", "\"n/a\""][id as usize % 7 % 4]);
    sent.is_file_row = is_import && random.random_bool(0.7);
    if random.random_bool(0.2) {
        sent.entity_type = "payments".into();
    }
    match random.random_range(0..24) {
        0 => sent.amount = "99".into(),
        1 => sent.entity = "moved".into(),
        2 => sent.second += 1,
        _ => {}
    }
    sent
}

fn random_commit(random: &mut StdRng, is_import: bool) -> Commit {
    let events = (0..random.random_range(1..if is_import { 12 } else { 4 }))
        .map(|_| random_event(random, is_import))
        .collect();
    (events, *[OnConflict::Fail, OnConflict::Reject, OnConflict::Correct].choose(random).unwrap())
}

fn random_file(random: &mut StdRng) -> Vec<Sent> {
    let (mut rows, _) = random_commit(random, true);
    let entity_type = rows[0].entity_type.clone();
    rows.retain(|row| row.entity_type == entity_type);
    rows
}

fn random_step_on_branch(random: &mut StdRng) -> Step {
    let step = match random.random_range(0..14) {
        0 => OnBranch::Drop,
        1..4 => OnBranch::ReadView,
        4..7 => OnBranch::Void(random_event(random, false)),
        7..10 => OnBranch::ImportFile(random_file(random)),
        _ => OnBranch::Append(random_commit(random, false)),
    };
    Step::OnBranch(*[0, 0, 1, 3].choose(random).unwrap(), step)
}

/// Two imports may run at once, but not three.
fn random_step(random: &mut StdRng, depth: usize) -> Step {
    match random.random_range(0..33) {
        9..13 if depth < 2 => {
            let overtaking =
                (0..*[0, 1, 1, 2].choose(random).unwrap()).map(|_| random_step(random, depth + 1));
            let overtaking = overtaking.collect();
            Step::Import(random_commit(random, true), overtaking)
        }
        13 | 28 => Step::ImportFile(random_file(random)),
        14..16 => Step::Void(random_event(random, false)),
        16..20 => Step::Flush,
        20..22 => Step::Archive,
        22..24 => Step::Maintain { retention_days: random.random_range(0..2) },
        24 => Step::EraseEntity(random_event(random, false)),
        25 => Step::EraseVersion(random.random_range(0..20)),
        26 => Step::Backup,
        29 => Step::CreateView,
        30 => Step::ReadView,
        31..33 => Step::Consume(random.random_range(0..8)),
        _ => Step::Append(
            (0..random.random_range(1..4)).map(|_| random_commit(random, false)).collect(),
        ),
    }
}

fn simulate(seed: u64, skipped_sync: Option<SkippedSync>) {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut world = World::new();
    world.disk.skip(skipped_sync);
    let mut slow_readers: Vec<(Snapshot, Vec<Row>)> = Vec::new();
    let steps = *STEPS.choose(random).unwrap();
    let has_branches = seed % 3 == 2;
    for _ in 0..if has_branches { steps * 2 } else { steps } {
        world.clock.step(*[0, 1, 1000, DAY, -DAY].choose(random).unwrap());
        let step = match has_branches && random.random_bool(0.4) {
            true => random_step_on_branch(random),
            false => random_step(random, 0),
        };
        // An empty commit lets its turn pass.
        let intrusions =
            (0..*[0, 0, 6, 14].choose(random).unwrap()).map(|_| match random.random_bool(0.6) {
                true => random_commit(random, false),
                false => Commit::default(),
            });
        world.intrusions = intrusions.collect();
        if random.random_bool(0.35) {
            let changes = if matches!(step, Step::Append(_) | Step::Void(_) | Step::Consume(_)) {
                5
            } else {
                *[15, 60, 300].choose(random).unwrap()
            };
            world.disk.plan(
                random.random_range(0..changes),
                *[Fault::Stop, Fault::Stop, Fault::Once, Fault::SyncOnce, Fault::Full]
                    .choose(random)
                    .unwrap(),
            );
        }
        let done = world.run(&step);
        let has_failed = world.disk.has_failed();
        world.disk.mend();
        if let Err(error) = done {
            assert!(
                has_failed && world::is_of_the_disk(&error),
                "{step:?} failed by itself: {error}"
            );
        }
        if has_failed || random.random_bool(0.1) {
            if random.random_bool(0.7) {
                world.kill();
            }
            world.process = None;
            if random.random_bool(0.6) {
                slow_readers.clear();
                let survival = *[0.0, 0.5, 0.9].choose(random).unwrap();
                world.disk.cut_power(random, survival);
            }
            world.assert_readable();
            if random.random_bool(0.25) {
                world.assert_whole();
            }
        } else if random.random_bool(0.15) {
            slow_readers
                .push((world.open(ROOT).unwrap().snapshot().unwrap(), world.model.rows.clone()));
        }
        if matches!(step, Step::Maintain { .. })
            && let Some((snapshot, rows)) = slow_readers.pop()
        {
            assert_eq!(world::rows(&snapshot).unwrap(), rows, "a pinned snapshot has changed");
        }
    }
    drop(slow_readers);
    world.kill();
    world.disk.cut_power(random, 0.0);
    world.assert_readable();
    world.run(&Step::ReadView).unwrap();
    if world.model.branch.is_some() {
        world.run(&Step::OnBranch(0, OnBranch::ReadView)).unwrap();
    }
    world.assert_whole();
}

fn seeds() -> Range<u64> {
    let text = std::env::var("REPRISE_SEEDS").unwrap_or(DEFAULT_SEEDS.into());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

pub fn for_each_seed(simulate: fn(u64)) {
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                for seed in seeds().skip(thread).step_by(threads) {
                    assert!(
                        catch_unwind(|| simulate(seed)).is_ok(),
                        "seed {seed} failed. Run it alone with REPRISE_SEEDS={seed}..{}",
                        seed + 1
                    );
                }
            });
        }
    });
}

#[test]
fn nothing_is_lost_or_doubled_under_random_faults() {
    for_each_seed(|seed| simulate(seed, None));
}

#[test]
fn the_simulation_notices_a_missing_sync() {
    let files = [".log", "mark", ".checkpoint", ".parquet"].map(SkippedSync::Files);
    for skipped in files.into_iter().chain([SkippedSync::Folders]) {
        assert!(
            (0..60).any(|seed| catch_unwind(|| simulate(seed, Some(skipped))).is_err()),
            "{skipped:?} went unnoticed"
        );
    }
}
