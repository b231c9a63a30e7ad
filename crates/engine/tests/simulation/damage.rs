//! Damage to files at rest: an error that names the file, or a cache that is rebuilt.

use std::path::{Path, PathBuf};

use reprise_model::{OnConflict, Result};
use reprise_store::disk::Disk;

use crate::model::Row;
use crate::world::{self, ROOT, Step, World, append, sent};

/// It has every kind of file, and commits in the log.
fn stocked() -> World {
    let mut world = World::new();
    let many = (10..150).map(|id| (vec![sent(id, "1")], OnConflict::Fail)).collect();
    let steps = [
        Step::Append(many),
        world::import(&[sent(1, "1"), sent(10, "1")]),
        Step::Archive,
        append(&[sent(2, "2")]),
        append(&[sent(3, "3")]),
    ];
    steps.iter().for_each(|step| world.run(step).unwrap());
    world.process = None;
    world
}

fn file(world: &World, ending: &str) -> (PathBuf, usize) {
    world
        .disk
        .files()
        .into_iter()
        .rfind(|(path, _)| path.to_string_lossy().ends_with(ending))
        .unwrap()
}

/// A segment's size without the zeros that are laid ahead.
fn logged_bytes(world: &World, segment: &Path) -> usize {
    let bytes = world.open(ROOT).unwrap().cache_folder().read(&segment.to_string_lossy()).unwrap();
    let size = reprise_store::frames(&bytes).map(|frame| frame.size()).sum();
    assert!(size > 0);
    size
}

fn read_everything(world: &World) -> Result<Vec<Row>> {
    let snapshot = world.open(ROOT)?.snapshot()?;
    snapshot.versions()?.read().try_for_each(|rows| rows.map(drop))?;
    snapshot.attempts()?.read().try_for_each(|rows| rows.map(drop))?;
    world::rows(&snapshot)
}

fn problems(world: &World) -> Vec<String> {
    match world.open(ROOT).and_then(|store| store.check(&|_, _| ())) {
        Ok(found) => [found.data, found.index, found.iceberg]
            .concat()
            .iter()
            .map(ToString::to_string)
            .collect(),
        Err(error) => vec![error.to_string()],
    }
}

fn is_cache(path: &Path) -> bool {
    ["/index/", "/metadata/", "/derived/", "/published"]
        .iter()
        .any(|part| path.to_string_lossy().contains(part))
}

fn assert_refused_by_name(world: &mut World, path: &Path) {
    let name = path.to_string_lossy();
    let error = read_everything(world).unwrap_err().to_string();
    assert!(error.contains(&*name), "{error}");
    assert!(problems(world).iter().any(|problem| problem.contains(&*name)), "check missed {name}");
}

#[test]
fn a_flipped_bit_in_any_file_is_named_and_never_changes_an_answer() {
    let whole = stocked();
    for (path, size) in whole.disk.files().into_iter().filter(|(_, size)| *size > 0) {
        let places = if is_cache(&path) { 2 } else { 30 };
        let size = if path.extension().is_some_and(|it| it == "log") {
            logged_bytes(&whole, &path)
        } else {
            size
        };
        for offset in (0..size).step_by(size.div_ceil(places)).chain([size - 1]) {
            let mut world = whole.copy();
            // Turning the hint into an older number would be no damage: a crash can leave it so.
            let bit = if path.ends_with("version-hint.text") { 6 } else { offset % 8 };
            world.disk.damage(&path, |bytes| bytes[offset] ^= 1 << bit);
            if is_cache(&path) {
                assert!(
                    problems(&world)
                        .iter()
                        .any(|problem| problem.contains(&*path.to_string_lossy())),
                    "check missed {path:?}"
                );
                assert_eq!(read_everything(&world).unwrap(), whole.model.rows);
                world.store().unwrap().repair(true, true).unwrap();
                world.assert_whole();
            } else {
                assert_refused_by_name(&mut world, &path);
            }
        }
    }
}

#[test]
fn a_missing_file_is_named_and_no_writer_starts_a_shorter_history() {
    let whole = stocked();
    for ending in [".log", ".checkpoint", "mark", "format", ".parquet"] {
        let mut world = whole.copy();
        let (path, _) = file(&whole, ending);
        world.disk.remove(&path).unwrap();
        if ending != ".parquet" {
            assert!(world.store().is_err(), "{ending}");
        }
        assert_refused_by_name(&mut world, &path);
    }
}

#[test]
fn a_log_cut_at_any_length_is_an_error_even_at_a_record_boundary() {
    let whole = stocked();
    let (path, _) = file(&whole, ".log");
    let size = logged_bytes(&whole, &path);
    for length in 0..size {
        let mut world = whole.copy();
        world.disk.damage(&path, |bytes| bytes.truncate(length));
        assert!(world.store().is_err());
        assert_refused_by_name(&mut world, &path);
    }
}

#[test]
fn a_damaged_or_missing_index_is_rebuilt_with_the_same_answers() {
    let mut whole = stocked();
    whole.run(&Step::Append(vec![(vec![sent(11, "\"corrected\"")], OnConflict::Correct)])).unwrap();
    whole.run(&Step::Void(sent(12, "1"))).unwrap();
    whole.run(&Step::Archive).unwrap();
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.fill(0),
        Vec::clear,
        |bytes| bytes[20] ^= 1,
        |bytes| bytes.iter_mut().rev().take(1).for_each(|last| *last ^= 1),
    ];
    for (path, _) in
        whole.disk.files().into_iter().filter(|(path, _)| path.starts_with("/store/index"))
    {
        for damage in damages.map(Some).into_iter().chain([None]) {
            let mut world = whole.copy();
            damage.map_or_else(
                || world.disk.remove(&path).unwrap(),
                |damage| world.disk.damage(&path, damage),
            );
            let everything: Vec<_> = (10..151)
                .map(|id| sent(id, "1"))
                .chain([sent(2, "2"), sent(3, "3"), sent(11, "\"corrected\"")])
                .collect();
            world
                .run(&Step::Append(vec![
                    (vec![sent(500, "5")], OnConflict::Fail),
                    (everything, OnConflict::Fail),
                    (vec![sent(500, "5")], OnConflict::Fail),
                ]))
                .unwrap();
            assert_eq!(world.model.rows.len(), whole.model.rows.len() + 2);
            world.assert_readable();
        }
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let world = stocked();
    world
        .disk
        .damage(Path::new("/store/format"), |bytes| *bytes = b"reprise store format 7\n".to_vec());
    let error = world.open(ROOT).err().unwrap().to_string();
    assert!(error.contains("has format 7") && error.contains("reads up to format 2"), "{error}");
}
