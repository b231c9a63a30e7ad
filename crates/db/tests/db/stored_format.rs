//! Stores that earlier builds wrote. Each folder in `tests/formats` is kept as it is for good.

use std::path::Path;

use reprise_db::Maintenance;

use crate::support::{Shop, copy_folder};

/// `answers.txt` has blocks of one query and then its rows.
fn assert_answers(shop: &Shop, fixture: &Path) {
    let answers = std::fs::read_to_string(fixture.join("answers.txt")).unwrap();
    for block in answers.split("\n\n") {
        let lines: Vec<&str> = block.lines().collect();
        shop.expect(lines[0], &lines[1..]);
    }
}

#[test]
fn every_stored_format_opens_answers_and_knows_its_ids() {
    let formats = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats");
    let fixtures: Vec<_> = formats.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let mut shop = Shop::new();
        std::fs::remove_dir_all(shop.path()).unwrap();
        copy_folder(&fixture.join("store"), &shop.path());
        shop.reopen();
        if fixture.ends_with("format-1") {
            // The build that wrote it counted a misfit as NULL, which now takes an option.
            shop.refuses("SELECT * FROM sales", &["the event '4' has 'n/a'"]);
            shop.rows("ALTER ENTITY orders SET (misfit.amount = 'null')");
        }
        assert_answers(&shop, &fixture);
        assert_eq!(shop.check().unwrap().problems, []);

        // Its rows have no ids, so this also pins how ids are derived.
        let mut again = reprise_db::ImportOptions::default();
        again.entity_type = Some("visits".into());
        again.mapping.timezone = Some("UTC".into());
        let visits = std::fs::read(fixture.join("visits.csv")).unwrap();
        assert_eq!(shop.try_import(visits, &again).unwrap().appended, 0);
        shop.maintain(&Maintenance::all()).unwrap();
        assert_answers(&shop, &fixture);
    }
}

#[test]
fn dry_runs_leave_a_store_of_format_1_as_it_is() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/format-1");
    let mut shop = Shop::new();
    std::fs::remove_dir_all(shop.path()).unwrap();
    copy_folder(&fixture.join("store"), &shop.path());
    shop.reopen();
    let mut again = reprise_db::ImportOptions::default();
    again.entity_type = Some("visits".into());
    again.mapping.timezone = Some("UTC".into());
    again.dry_run = true;
    let visits = std::fs::read(fixture.join("visits.csv")).unwrap();
    let tried = shop.try_import(visits, &again).unwrap();
    assert!(tried.appended == 0 && tried.duplicates > 0, "{tried:?}");
    let mut work = Maintenance::all();
    work.dry_run = true;
    shop.maintain(&work).unwrap();
    for name in ["format", "log/mark"] {
        let read = |store: &Path| std::fs::read(store.join(name)).unwrap();
        assert_eq!(read(&shop.path()), read(&fixture.join("store")), "{name}");
    }

    shop.engine().prepare_writer().unwrap();
    shop.expect("SELECT count(*) FROM system.snapshots WHERE entity_type = 'visits'", &["1"]);
}
