//! An erasure that is cut short at each of its writes.

use rand::SeedableRng;
use rand::rngs::StdRng;
use reprise_model::OnConflict;
use reprise_store::Outcome;

use crate::disk::Fault;
use crate::world::{self, Step, World, append, import, sent};

#[test]
fn an_erasure_happens_whole_or_not_at_all_and_can_be_finished() {
    let mut start = World::new();
    start.run(&import(&(1..7).map(|id| sent(id, "1")).collect::<Vec<_>>())).unwrap();
    start.run(&append(&[sent(4, "1"), sent(7, "1"), sent(8, "1")])).unwrap();
    let cases = [
        (Step::EraseEntity(sent(1, "1")), vec![2, 3, 5, 6, 8], Outcome::Duplicate),
        (Step::EraseVersion(0), vec![7, 8], Outcome::Appended),
    ];
    for (erasure, remaining, redelivery) in cases {
        for writes in 0.. {
            let mut world = start.copy();
            world.store().unwrap();
            world.disk.plan(writes, Fault::Stop);
            let done = world.run(&erasure);
            let has_failed = world.disk.has_failed();
            world.kill();
            world.disk.cut_power(&mut StdRng::seed_from_u64(writes as u64), 0.5);

            let store = world.store().unwrap();
            let positions = || -> Vec<i64> {
                world::rows(&store.snapshot().unwrap())
                    .unwrap()
                    .iter()
                    .map(|row| row.position)
                    .collect()
            };
            if positions() != remaining {
                assert!(
                    done.is_err() && positions() == Vec::from_iter(1..=8),
                    "after {writes} writes"
                );
                world.run(&erasure).unwrap();
            }
            if store.snapshot().unwrap().unfinished_erasure().is_some() {
                store.note_swept(store.sweep().unwrap().unwrap()).unwrap();
            }
            let catalog = store.snapshot().unwrap().catalog().clone();
            let list = |name| store.cache_folder().list(name).unwrap();
            assert_eq!(list("archive/table-0001/data").len(), catalog.tables["orders"].files.len());
            assert_eq!(list("log").len(), 3, "after {writes} writes");
            world.assert_whole();
            let again = world::append_all(&store, &[(vec![sent(1, "1")], OnConflict::Fail)]);
            assert_eq!(again.unwrap().remove(0).unwrap().answers[0].outcome, redelivery);
            if !has_failed {
                break;
            }
        }
    }
}
