//! Erasing entities and versions, and retention.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::util::pretty::pretty_format_batches;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use reprise_db::{
    CheckOptions, Database, Erased, Erasure, Event, Maintenance, OnConflict, Outcome, Position,
    RecordTime, Version,
};

use crate::support::{Shop, assert_fails, copy_folder, order, orders, second};

const DAY: i64 = 86_400;

fn erase(shop: &Shop, entity_id: &str) -> Erased {
    shop.erase(&Erasure::Entity { entity_type: "orders".into(), entity_id: entity_id.into() })
        .unwrap()
}

fn correct(shop: &Shop, event: Event) -> Version {
    shop.append_with([event], OnConflict::Correct).unwrap().version
}

/// Also those that hold it compressed.
pub fn files_holding(folder: &Path, text: &str) -> Vec<PathBuf> {
    let holds = |path: &PathBuf| {
        let mut content = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
        if path.extension().is_some_and(|extension| extension == "parquet") {
            let rows = ParquetRecordBatchReader::try_new(std::fs::File::open(path).unwrap(), 1024);
            let rows: Vec<_> = rows.unwrap().map(Result::unwrap).collect();
            content += &pretty_format_batches(&rows).unwrap().to_string();
        }
        content.contains(text)
    };
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| match path.is_dir() {
        true => files_holding(&path, text),
        false => Vec::from_iter(Some(path).filter(holds)),
    };
    paths.flat_map(within).collect()
}

#[track_caller]
pub fn assert_whole(shop: &Shop) {
    let mut options = CheckOptions::default();
    options.views = true;
    assert_eq!(shop.check_with(&options).unwrap().problems, []);
}

#[test]
fn an_erased_entity_is_in_no_file_and_no_version() {
    let shop = Shop::new();
    shop.load("id,order,at,mail\nzelda-1,zelda,2024-03-15,zelda@example.com\nb1,bo,2024-03-15,bo@example.com\n");
    shop.rows("CREATE MATERIALIZED VIEW mails AS SELECT entity_id, mail FROM orders");
    let mut fresh = order("zelda-2", "zelda", 5, r#"{"mail":"zelda@example.org"}"#);
    fresh.trace_id = "zelda-trace".into();
    shop.append([fresh.clone(), fresh.clone()]).unwrap();
    shop.maintain(&Maintenance::all()).unwrap();
    shop.append([order("zelda-3", "zelda", 6, "{}"), order("b2", "bo", 6, "{}")]).unwrap();
    shop.refresh_views().unwrap();
    let before = files_holding(&shop.path(), "zelda");
    for place in ["log", "archive/table-0001", "archive/attempts", "views"] {
        assert!(before.iter().any(|path| path.starts_with(shop.path().join(place))), "{place}");
    }

    let erased = erase(&shop, "zelda");
    assert_eq!((erased.events, erased.held_by), (3, None));
    assert_eq!(files_holding(&shop.path(), "zelda"), [] as [PathBuf; 0]);
    shop.expect("SELECT entity_id FROM orders VERSION AS OF 1", &["bo"]);
    shop.expect("SELECT * FROM mails", &["bo|bo@example.com"]);
    shop.expect(
        "SELECT position, version, blocks_id FROM system.erased",
        &["1|1|true", "3|3|true", "4|4|true"],
    );
    shop.expect(
        "SELECT kind, source FROM system.versions ORDER BY version DESC LIMIT 1",
        &["erasure|an entity of orders"],
    );
    let delivered = shop.subscribe(Position(0)).unwrap().take(2).map(|it| it.unwrap().position.0);
    assert_eq!(delivered.collect::<Vec<_>>(), [2, 5]);
    assert_whole(&shop);

    // It does not come back, whether the index is kept or rebuilt.
    for on_conflict in [OnConflict::Fail, OnConflict::Correct] {
        let again = Database::open(shop.path()).unwrap();
        let answers =
            again.append_with([fresh.clone(), order("zelda-1", "zelda", 0, "{}")], on_conflict);
        assert!(answers.unwrap().answers.iter().all(|answer| answer.outcome == Outcome::Duplicate));
        std::fs::remove_dir_all(shop.path().join("index")).unwrap();
    }
    assert_eq!(files_holding(&shop.path(), "zelda"), [] as [PathBuf; 0]);
    assert_fails(shop.void("orders", "zelda-1"), &["has no event"]);
}

#[test]
fn a_mistaken_import_leaves_no_ids_and_no_types_behind() {
    let shop = Shop::new();
    shop.load("id,order,at\n1,O1,2024-03-15\n");
    let mistake =
        shop.load("id,order,at,amount\n2,O1,2024-03-16,about 5\n3,O2,2024-03-16,about 7\n").version;
    shop.rows("CREATE MATERIALIZED VIEW amounts AS SELECT event_id, amount FROM history.orders");
    shop.maintain(&Maintenance::all()).unwrap();
    assert_eq!(shop.preview_erasure(&Erasure::Version(mistake)).unwrap().events, 2);
    shop.expect("SELECT count(*) FROM events", &["3"]);
    shop.erase(&Erasure::Version(mistake)).unwrap();
    assert_eq!(files_holding(&shop.path(), "about"), [] as [PathBuf; 0]);
    assert_eq!(shop.load("id,order,at,amount\n2,O1,2024-03-16,5\n3,O2,2024-03-16,7\n").appended, 2);
    shop.expect("SELECT sum(amount), max(shard_sequence) FROM history.orders", &["12|2"]);
    shop.expect("SELECT sum(amount) FROM amounts", &["12"]);
    assert_whole(&shop);
    assert_fails(shop.erase(&Erasure::Version(mistake)), &["version 2", "no events to erase"]);
    assert_fails(shop.erase(&Erasure::Version(Version(99))), &["does not exist"]);
}

#[test]
fn a_mistaken_import_does_not_settle_the_currency() {
    let shop = Shop::new();
    let mistake = shop.load("id,order,at,amount\n1,O1,2024-03-16,€5\n").version;
    shop.erase(&Erasure::Version(mistake)).unwrap();
    shop.load("id,order,at,amount\n1,O1,2024-03-16,$5\n");
    shop.expect("SELECT sum(amount) FROM orders", &["5"]);
}

#[test]
fn a_store_that_is_emptied_takes_carried_record_times_again() {
    let shop = Shop::new();
    let file = "id,order,at,got\n1,O1,2024-03-15,2024-03-16\n";
    shop.erase(&Erasure::Version(shop.load(file).version)).unwrap();
    shop.expect("SELECT operation, event_count FROM system.snapshots", &["delete|0"]);
    assert_whole(&shop);
    let mut options = orders();
    options.mapping.record_time = Some("got".into());
    shop.try_import(file, &options).unwrap();
    shop.expect("SELECT count(*) FROM orders FOR SYSTEM_TIME AS OF '2024-03-17'", &["1"]);
}

#[test]
fn corrections_close_up_around_an_erased_version() {
    let shop = Shop::new();
    let amount = |id: &str, amount: i32| order(id, "O1", 0, &format!(r#"{{"amount":{amount}}}"#));
    let first = shop.append([amount("a", 1), amount("b", 10)]).unwrap().version;
    shop.rows("CREATE MATERIALIZED VIEW total AS SELECT sum(amount) FROM history.orders");
    let second = correct(&shop, amount("a", 2));
    let third = correct(&shop, amount("a", 3));
    let void = shop.void("orders", "b").unwrap().version;
    for (version, events, total) in [(second, 1, "3"), (third, 1, "1"), (void, 1, "11")] {
        assert_eq!(shop.erase(&Erasure::Version(version)).unwrap().events, events);
        shop.expect("SELECT * FROM total", &[total]);
        assert_whole(&shop);
    }
    correct(&shop, amount("a", 4));
    shop.void("orders", "b").unwrap();
    // The void goes with what it cancelled.
    assert_eq!(shop.erase(&Erasure::Version(first)).unwrap().events, 3);
    shop.expect("SELECT event_id, _supersedes FROM events", &["a|NULL"]);
    shop.expect("SELECT * FROM total", &["4"]);
    assert_whole(&shop);
}

#[test]
fn an_event_that_was_moved_belongs_to_its_present_entity() {
    let shop = Shop::new();
    shop.append([order("in", "O1", 0, "{}"), order("out", "gone", 0, "{}")]).unwrap();
    correct(&shop, order("in", "gone", 0, "{}"));
    correct(&shop, order("out", "O2", 0, "{}"));
    assert_eq!(erase(&shop, "gone").events, 3);
    shop.expect("SELECT event_id, entity_id FROM events", &["out|O2"]);
    correct(&shop, order("out", "gone", 0, "{}"));
    shop.expect("SELECT entity_id FROM orders", &["O2"]);
    correct(&shop, order("out", "O3", 0, "{}"));
    shop.expect("SELECT entity_id FROM orders", &["O3"]);
    assert_whole(&shop);
}

#[test]
fn a_reader_from_before_holds_up_only_the_removal_of_files() {
    let shop = Shop::new();
    shop.load("id,order,at\n1,zelda,2024-03-15\n2,bo,2024-03-15\n");
    let reader = shop.query("SELECT count(*) FROM history.orders WHERE entity_id <> ''").unwrap();
    assert!(erase(&shop, "zelda").held_by.unwrap().contains("reader"));
    shop.expect("SELECT entity_id FROM orders", &["bo"]);
    assert!(shop.check().unwrap().problems[0].message.contains("not finished"));
    assert_eq!(crate::support::lines(reader), ["2"]);
    shop.maintain(&Maintenance::archive_only()).unwrap();
    assert_eq!(files_holding(&shop.path(), "zelda"), [] as [PathBuf; 0]);
    assert_whole(&shop);
}

#[test]
fn backups_lose_an_erased_entity_when_they_are_refreshed() {
    let shop = Shop::new();
    let [backup, remote] = ["backup", "remote"].map(|name| shop.folder.path().join(name));
    shop.load("id,order,at\n1,zelda,2024-03-15\n2,bo,2024-03-15\n");
    shop.rows(&format!("ALTER STORE SET (archive = 'file://{}')", remote.display()));
    shop.append([order("3", "zelda", 0, "{}")]).unwrap();
    reprise_engine::ship(&shop.engine(), false).unwrap();
    shop.backup(&backup).unwrap();
    assert!(!files_holding(&remote, "zelda").is_empty());
    erase(&shop, "zelda");
    assert_eq!(shop.backup(&backup).unwrap().events, 1);
    assert_eq!([&backup, &remote].map(|copy| files_holding(copy, "zelda").len()), [0, 0]);
    // A shipment holds the log in base64.
    assert_eq!(remote.join("shipments").read_dir().unwrap().count(), 1);
    assert_eq!(Database::open_existing(&backup).unwrap().check().unwrap().problems, []);
}

#[test]
fn a_backup_loses_what_an_interrupted_one_left() {
    let shop = Shop::new();
    let backup = shop.folder.path().join("backup");
    shop.load("id,order,at\n1,bo,2024-03-15\n");
    shop.backup(&backup).unwrap();
    shop.load("id,order,at\n2,zelda,2024-03-15\n");
    // A backup that ends after the data files leaves them without a checkpoint that lists them.
    copy_folder(&shop.path().join("archive"), &backup.join("archive"));
    assert!(!files_holding(&backup, "zelda").is_empty());
    erase(&shop, "zelda");
    shop.backup(&backup).unwrap();
    assert_eq!(files_holding(&backup, "zelda"), [] as [PathBuf; 0]);
}

#[test]
fn the_source_of_erased_events_leaves_the_system_tables() {
    let shop = Shop::new();
    let from_phone = |id: &str| {
        let mut event = order(id, "O1", 0, "{}");
        event.source_system = "zeldas-phone".into();
        event
    };
    shop.append([from_phone("1"), from_phone("1")]).unwrap();
    shop.maintain(&Maintenance::all()).unwrap();
    shop.append([from_phone("1"), from_phone("2")]).unwrap();
    shop.append([order("3", "O2", 0, "{}")]).unwrap();
    erase(&shop, "O1");
    assert_eq!(files_holding(&shop.path(), "zelda"), [] as [PathBuf; 0]);
    assert_whole(&shop);
}

#[test]
fn the_preview_names_the_tags_whose_answers_change() {
    let shop = Shop::new();
    shop.append([order("1", "bo", 0, "{}")]).unwrap();
    shop.rows("CREATE TAG january");
    shop.append([order("2", "zelda", 0, "{}")]).unwrap();
    shop.rows("CREATE TAG february");
    let zelda = Erasure::Entity { entity_type: "orders".into(), entity_id: "zelda".into() };
    let warnings = shop.preview_erasure(&zelda).unwrap().warnings;
    assert_eq!(warnings, ["the answers at these tags change: 'february'"]);
}

#[test]
fn retention_erases_entities_that_are_quiet_on_both_clocks() {
    let mut shop = Shop::new();
    let now = Arc::new(AtomicI64::new(0));
    let clock = now.clone();
    let micros = move || RecordTime::from_micros(second(clock.load(Ordering::Relaxed)).micros());
    shop.database = Database::open_with_clock(shop.folder.path().join("timed"), micros).unwrap();
    let first = [
        order("1", "quiet", 0, "{}"),
        order("2", "busy", 0, "{}"),
        order("3", "booked", 90 * DAY, "{}"),
    ];
    shop.append(first.clone().into_iter().chain(first)).unwrap();
    now.store(20 * DAY, Ordering::Relaxed);
    shop.append([order("4", "busy", 1, "{}")]).unwrap();
    now.store(31 * DAY, Ordering::Relaxed);
    let maintain = |dry_run: bool| {
        let mut work = Maintenance::all();
        work.dry_run = dry_run;
        shop.maintain(&work).map(|done| (done.entities_erased, done.attempts_removed)).unwrap()
    };
    assert_eq!(maintain(false), (0, 0));
    shop.rows("ALTER ENTITY orders SET (retain = '30 days'); ALTER STORE SET (retain_attempts = '4 weeks')");
    assert_eq!([maintain(true), maintain(false), maintain(false)], [(1, 3), (1, 3), (0, 0)]);
    shop.expect("SELECT entity_id, event_count FROM orders ORDER BY 1", &["booked|1", "busy|2"]);
    shop.expect("SELECT count(*) FROM system.attempts", &["0"]);
    assert_whole(&shop);
    for unclear in ["30", "6m", "6 M", "0 days", "soon"] {
        shop.refuses(
            &format!("ALTER ENTITY orders SET (retain = '{unclear}')"),
            &["not a retention"],
        );
    }
}
