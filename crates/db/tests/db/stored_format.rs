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
