//! An erasure that is cut short at each of its writes.

use rand::SeedableRng;
use rand::rngs::StdRng;
use reprise_model::{OnConflict, Result, Version};
use reprise_store::{Append, Outcome, Target};

use crate::disk::Fault;
use crate::world::{self, ROOT, Step, World, append, sent};

fn erase(world: &mut World, target: &Target) -> Result<()> {
    let writer = world.writer()?;
    writer.erase(target)?;
    assert!(writer.sweep()?);
    writer.note_swept()
}

#[test]
fn an_erasure_happens_whole_or_not_at_all_and_can_be_finished() {
    let mut start = World::new();
    start.run(&Step::Import((1..7).map(|id| sent(id, "1")).collect(), OnConflict::Fail)).unwrap();
    start.run(&append(&[sent(4, "1"), sent(7, "1"), sent(8, "1")])).unwrap();
    let entity = Target::Entities {
        entity_type: "orders".into(),
        ids: vec!["o1".into()],
        is_expired: false,
        dead_letters: Vec::new(),
    };
    let cases = [
        (entity, vec![2, 3, 5, 6, 8], Outcome::Duplicate),
        (Target::Version(Version(1)), vec![7, 8], Outcome::Appended),
    ];
    for (target, remaining, redelivery) in cases {
        for writes in 0.. {
            let mut world = start.copy();
            world.writer().unwrap();
            world.disk.plan(writes, Fault::Stop);
            let done = erase(&mut world, &target);
            let has_failed = world.disk.has_failed();
            world.disk.mend();
            world.writer = None;
            world.disk.cut_power(&mut StdRng::seed_from_u64(writes as u64), 0.5);

            let store = world.open(ROOT).unwrap();
            let positions = || -> Vec<i64> {
                world::rows(&store.snapshot().unwrap())
                    .unwrap()
                    .iter()
                    .map(|row| row.position)
                    .collect()
            };
            let mut writer = store.writer(&|| ()).unwrap();
            if positions() != remaining {
                assert!(
                    done.is_err() && positions() == Vec::from_iter(1..=8),
                    "after {writes} writes"
                );
                writer.erase(&target).unwrap();
            }
            if store.snapshot().unwrap().unfinished_erasure().is_some() {
                assert!(writer.sweep().unwrap());
                writer.note_swept().unwrap();
            }
            let files = store.cache_folder().list("archive/table-0001/data").unwrap();
            assert_eq!(
                files.len(),
                store.snapshot().unwrap().catalog().tables["orders"].files.len()
            );
            assert_eq!(store.cache_folder().list("log").unwrap().len(), 3, "after {writes} writes");
            let again = Append::new(vec![sent(1, "1").event()], OnConflict::Fail).unwrap();
            assert_eq!(
                writer.append(vec![again]).remove(0).unwrap().answers[0].outcome,
                redelivery
            );
            drop(writer);
            let found = store.check(&|| (), &|_, _| ()).unwrap();
            assert!(
                found.data.is_empty() && found.index.is_empty() && found.iceberg.is_empty(),
                "{found:?}"
            );
            if !has_failed {
                break;
            }
        }
    }
}
