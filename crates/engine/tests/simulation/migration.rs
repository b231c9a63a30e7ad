//! The stored examples of format 1, moved to the current format on a disk that fails.

use std::path::Path;

use rand::SeedableRng;
use rand::rngs::StdRng;
use reprise_model::{Position, StoredEvent};

use crate::disk::{Fault, SimulatedDisk};
use crate::world::{ROOT, World};

fn load(disk: &SimulatedDisk, from: &Path, to: &Path) {
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => load(disk, &entry.path(), &to.join(entry.file_name())),
            false => disk.put(&to.join(entry.file_name()), std::fs::read(entry.path()).unwrap()),
        }
    }
}

fn example(name: &str) -> World {
    let world = World::new();
    let formats = Path::new(env!("CARGO_MANIFEST_DIR")).join("../db/tests/formats");
    load(&world.disk, &formats.join(name).join("store"), Path::new(ROOT));
    world
}

fn events(world: &World) -> Vec<StoredEvent> {
    let snapshot = world.open(ROOT).unwrap().snapshot().unwrap();
    let events = snapshot.events(Position(0), snapshot.catalog().position).unwrap();
    events.map(Result::unwrap).collect()
}

#[test]
fn a_power_cut_at_any_change_of_a_migration_loses_nothing() {
    for name in ["format-1", "format-1-varied"] {
        let start = example(name);
        let expected = events(&start);
        assert!(!expected.is_empty());
        let migrate = |world: &World| {
            let store = world.open(ROOT)?;
            store.write(|writer| writer.repair_index())?;
            store.flush()
        };
        for changes in 0.. {
            let world = start.copy();
            world.disk.plan(changes, Fault::Stop);
            drop(migrate(&world));
            let has_failed = world.disk.has_failed();
            world.disk.mend();
            world.disk.cut_power(&mut StdRng::seed_from_u64(changes as u64), 0.5);
            assert_eq!(events(&world), expected, "{name}, after {changes} changes");
            migrate(&world).unwrap();
            let findings = world.open(ROOT).unwrap().check(&|_, _| ()).unwrap();
            assert!(findings.data.is_empty() && findings.index.is_empty(), "{findings:?}");
            if !has_failed {
                break;
            }
        }
    }
}

#[test]
fn a_migration_without_room_changes_nothing_and_says_what_it_needs() {
    let world = example("format-1");
    let before = world.disk.files();
    world.disk.leave_free(Some(100));
    let error = world.open(ROOT).unwrap().write(|writer| writer.tick()).unwrap_err().to_string();
    assert!(
        error.contains("needs 1 MB of free space") && error.contains("can still be read"),
        "{error}"
    );
    let mut after = world.disk.files();
    after.retain(|file| before.contains(file) || !file.0.ends_with("reprise.lock"));
    assert_eq!(after, before);
}
