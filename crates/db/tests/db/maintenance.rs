//! Maintenance changes no answer, whatever runs beside it.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use reprise_db::{Database, Maintenance, Position};

use crate::support::{Shop, lines, order, orders};

fn everything() -> Maintenance {
    let mut work = Maintenance::all();
    work.retention = Some(Duration::ZERO);
    work
}

fn files_in(folder: &Path) -> usize {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| if path.is_dir() { files_in(&path) } else { 1 }).sum()
}

fn small_imports(count: u32) -> Shop {
    let shop = Shop::new();
    for id in 1..=count {
        shop.load(&format!("id,order,at,amount\n{id},O{},{id},{id}", id % 3));
    }
    shop
}

#[test]
fn a_slow_reader_and_a_slow_import_outlast_maintenance() {
    let shop = small_imports(8);
    let answers = || -> Vec<_> {
        let at = |version| format!("SELECT * FROM orders VERSION AS OF {version} ORDER BY 1");
        (0..=8).map(|version| shop.rows(&at(version))).collect()
    };
    let before = answers();
    let slow_query = shop.query("SELECT amount FROM history.orders").unwrap();
    let mut slow_subscriber = shop.subscribe(Position(0)).unwrap();
    slow_subscriber.next().unwrap().unwrap();

    let (pipe, mut feed) = std::io::pipe().unwrap();
    let other = Database::open(shop.path()).unwrap();
    std::thread::scope(|scope| {
        let import = scope
            .spawn(|| shop.import("slow", "id,order,at,note\n".as_bytes().chain(pipe), &orders()));
        // More than the import reads before it takes the writer.
        let note = "x".repeat(10_000);
        (100..1600).for_each(|id| writeln!(feed, "{id},O9,1,{note}").unwrap());
        let maintenance = scope.spawn(|| other.maintain(&everything()));
        assert_eq!(answers(), before);
        drop(feed);
        assert_eq!(import.join().unwrap().unwrap().appended, 1500);
        assert!(maintenance.join().unwrap().unwrap().files_compacted >= 8);
    });
    other.maintain(&everything()).unwrap();

    assert_eq!(lines(slow_query), (1..=8).map(|id| id.to_string()).collect::<Vec<_>>());
    assert_eq!(slow_subscriber.nth(1506).unwrap().unwrap().position, Position(1508));
    drop(slow_subscriber);
    assert_eq!(answers(), before);
    assert_eq!(shop.check().unwrap().problems, []);
}

#[test]
fn ten_thousand_appends_are_each_visible_at_once_and_end_in_few_files() {
    let shop = Shop::new();
    let mut subscription = Database::open(shop.path()).unwrap().subscribe(Position(0)).unwrap();
    for id in 1..=10_000 {
        shop.append([order(&id.to_string(), "O1", id, "{}")]).unwrap();
        let seen = subscription.next_within(Duration::ZERO).unwrap().unwrap();
        assert_eq!(seen.position, Position(id));
        if id % 500 == 0 {
            shop.expect("SELECT event_count FROM orders", &[&id.to_string()]);
            shop.maintain(&Maintenance::archive_only()).unwrap();
        }
    }
    drop(subscription);
    shop.maintain(&everything()).unwrap();
    shop.expect("SELECT count(*) FROM system.files", &["1"]);
    assert!(files_in(&shop.path()) < 25, "{} files", files_in(&shop.path()));
    shop.expect("SELECT event_count FROM orders VERSION AS OF 4321", &["4321"]);
}

#[test]
fn each_part_is_a_statement_and_a_dry_run_changes_nothing() {
    let shop = small_imports(4);
    let files = files_in(&shop.path());
    shop.expect("CALL rewrite_data_files(dry_run => true)", &["4|4"]);
    assert_eq!(files_in(&shop.path()), files);
    shop.expect("CALL rewrite_manifests()", &["4|4"]);
    shop.expect("CALL rewrite_data_files()", &["4|4"]);
    shop.expect("CALL expire_snapshots()", &["0|4"]);
    shop.expect("CALL expire_snapshots(retention => '0s')", &["5|4"]);
    shop.rows("CALL remove_orphan_files()");
    assert_eq!(files_in(&shop.path().join("archive/table-0001/data")), 1);
    shop.expect("SELECT version, event_count FROM system.snapshots", &["4|4"]);
    shop.expect("SELECT sum(amount) FROM history.orders VERSION AS OF 2", &["3"]);
}

#[test]
fn fields_that_are_named_like_the_parts_of_tags_are_published() {
    let shop = Shop::new();
    shop.load("id,order,at,tags.key,payload_tags.key,tags.value\n1,O1,2024-03-15,a,b,c\n");
    shop.maintain(&Maintenance::all()).unwrap();
    shop.expect("SELECT event_count FROM system.snapshots", &["1"]);
    shop.expect(r#"SELECT "tags.key", "tags.value" FROM orders"#, &["a|c"]);
}
