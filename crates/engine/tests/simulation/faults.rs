//! Particular faults of the disk and the clock, each at every place where it can strike.

use rand::SeedableRng;
use rand::rngs::StdRng;
use reprise_engine::Engine;
use reprise_model::{OnConflict, Version};
use reprise_store::{Append, Outcome};

use crate::disk::Fault;
use crate::model::Sent;
use crate::world::{self, DAY, ROOT, Step, World, append, sent};

fn import(ids: &[u32]) -> Step {
    let rows = ids.iter().map(|id| Sent { is_file_row: true, ..sent(*id, "1.5") });
    world::import(&rows.collect::<Vec<_>>())
}

fn every_kind_of_step() -> [Step; 5] {
    [
        append(&[sent(1, "1"), sent(2, "2")]),
        import(&[3, 4, 3]),
        Step::Void(sent(1, "1")),
        Step::Maintain { retention_days: 0 },
        Step::Backup,
    ]
}

/// Calls `after` with a world in which `fault` has struck, once for each change that the steps make.
fn at_every_change(
    steps: &[Step],
    fault: Fault,
    mut after: impl FnMut(&mut World, &Step),
) -> usize {
    let mut before = World::new();
    let mut struck = 0;
    for step in steps {
        for changes in 0.. {
            let mut world = before.copy();
            world.disk.plan(changes, fault);
            let done = world.run(step);
            if !world.disk.has_failed() {
                done.unwrap();
                break;
            }
            // A job that cannot remove its own leftovers has still done its work.
            assert!(done.err().is_none_or(|error| world::is_of_the_disk(&error)));
            struck += 1;
            after(&mut world, step);
        }
        before.run(step).unwrap();
    }
    struck
}

fn cut_power(world: &mut World) {
    world.kill();
    world.disk.cut_power(&mut StdRng::seed_from_u64(0), 0.0);
}

#[test]
fn a_power_cut_at_any_change_and_again_during_recovery_leaves_commits_whole() {
    let struck = at_every_change(&every_kind_of_step(), Fault::Stop, |world, _| {
        for changes in 0.. {
            cut_power(world);
            world.disk.plan(changes, Fault::Stop);
            if world.store().is_ok() {
                break;
            }
        }
        cut_power(world);
        world.assert_readable();
        world.assert_whole();
    });
    assert!(struck > 200, "only {struck} places were tried");
}

#[test]
fn after_a_failed_sync_of_the_log_writes_stop_until_the_store_is_reopened() {
    let mut refusals = 0;
    at_every_change(&every_kind_of_step()[..3], Fault::SyncOnce, |world, step| {
        let store = world.process.as_ref().map(Engine::store);
        if let Some(store) = store.filter(|store| store.write_failure().is_some()) {
            let refused = world::append_all(store, &[(vec![sent(9, "9")], OnConflict::Fail)]);
            assert!(
                refused.unwrap_err().to_string().contains("refuses writes until it is reopened")
            );
            assert!(store.flush().is_err());
            refusals += 1;
        }
        world.process = None;
        world.disk.mend();
        world.run(step).unwrap();
        cut_power(world);
        world.assert_whole();
    });
    // Only the one sync of the log stops the writer. A fault that is planned at its write hits it too.
    assert_eq!(refusals, 2 * 3);
}

#[test]
fn a_disk_that_filled_needs_no_repair_and_the_same_ids_are_then_stored_once() {
    at_every_change(&every_kind_of_step()[..2], Fault::Full, |world, step| {
        world.process = None;
        world.disk.mend();
        world.run(step).unwrap();
        assert_eq!(world.model.rows.len(), if matches!(step, Step::Append(_)) { 2 } else { 4 });
        world.assert_whole();
    });
}

#[test]
fn a_retry_after_a_lost_acknowledgement_gets_the_first_answer() {
    for later_steps in
        [vec![], vec![Step::Archive], vec![import(&[5]), Step::Maintain { retention_days: 0 }]]
    {
        let mut world = World::new();
        world.run(&append(&[sent(7, "7")])).unwrap();
        let send = |world: &mut World| {
            let append =
                Append::new(vec![sent(1, "1").event().expecting(1)], OnConflict::Fail).unwrap();
            let receipt =
                world.store().unwrap().write(|writer| writer.append(vec![append]).remove(0));
            receipt.unwrap().answers.remove(0)
        };
        let first = send(&mut world);
        world.model.commit(&[sent(1, "1")], OnConflict::Fail);
        later_steps.iter().for_each(|step| world.run(step).unwrap());
        cut_power(&mut world);
        let mut again = send(&mut world);
        assert_eq!(std::mem::replace(&mut again.outcome, Outcome::Appended), Outcome::Duplicate);
        assert_eq!(again, first);
    }
}

#[test]
fn record_time_increases_when_the_clock_steps_back_a_day() {
    let mut world = World::new();
    for (id, restarts) in [(1, false), (2, false), (3, true), (4, true)] {
        world.run(&if id % 2 == 1 { append(&[sent(id, "1")]) } else { import(&[id]) }).unwrap();
        world.clock.step(-DAY);
        if restarts {
            cut_power(&mut world);
        }
    }
    world.run(&append(&[sent(5, "1")])).unwrap();
    let snapshot = world.open(ROOT).unwrap().snapshot().unwrap();
    let times: Vec<_> = snapshot
        .events(Default::default(), snapshot.catalog().position)
        .unwrap()
        .map(|event| event.unwrap().record_time)
        .collect();
    assert!(times.len() == 5 && times.is_sorted_by(|a, b| a < b), "{times:?}");
    assert_eq!(
        times,
        (1..=5)
            .map(|version| snapshot.version(Version(version)).unwrap().record_time)
            .collect::<Vec<_>>()
    );
}

#[test]
fn snapshots_expire_only_after_their_retention() {
    let mut world = World::new();
    let ids = |world: &World| {
        world
            .open(ROOT)
            .unwrap()
            .snapshot()
            .unwrap()
            .iceberg_snapshots()
            .unwrap()
            .iter()
            .map(|table| (table.version.0, table.snapshot_id == table.version.0))
            .collect::<Vec<_>>()
    };
    for id in 1..=3 {
        world.run(&import(&[id])).unwrap();
        world.run(&Step::Archive).unwrap();
        world.clock.step(3 * DAY);
    }
    world.run(&Step::Maintain { retention_days: 7 }).unwrap();
    // The compaction takes no version, so its snapshot has an id of another kind.
    assert_eq!(ids(&world), [(2, true), (3, true), (3, false)]);
    world.clock.step(30 * DAY);
    world.run(&Step::Maintain { retention_days: 7 }).unwrap();
    assert_eq!(ids(&world), [(3, false)]);
    assert_eq!(
        world
            .disk
            .files()
            .iter()
            .filter(|(path, _)| path.extension().is_some_and(|ending| ending == "parquet"))
            .count(),
        1
    );
    world.assert_whole();
}
