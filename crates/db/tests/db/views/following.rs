//! Views that read the stored rows of other views.

use std::fs;
use std::path::PathBuf;

use crate::support::{Shop, order};

const PAIRS: &str = "SELECT a.event_id, a.n, b.code FROM history.orders a \
                     JOIN history.orders b ON a.entity_id = b.entity_id AND b.n = 0";
const READERS: [&str; 4] = [
    "SELECT n % 5, count(*), max(code) FROM {} GROUP BY 1",
    "SELECT count(*) FROM {}",
    "SELECT p.event_id, o.n FROM {} p JOIN orders o ON o.n = p.n WHERE p.n % 500 = 1",
    "SELECT n FROM {} WHERE n < 9 EXCEPT ALL SELECT n + 3 FROM {} q",
];

fn payload(n: i64) -> String {
    format!(r#"{{"n":{n},"code":"c{}"}}"#, n % 7)
}

/// It has enough rows for the view `pairs` to pile them.
fn shop_with_pairs() -> Shop {
    let shop = Shop::new();
    let event = |n: i64| order(&n.to_string(), &(n / 2).to_string(), n, &payload(n * (n % 2)));
    shop.append((0..3000).map(event)).unwrap();
    shop.create_view("pairs", "", PAIRS);
    shop
}

fn reader(number: usize, of: &str) -> String {
    READERS[number].replace("{}", of)
}

fn create_readers(shop: &Shop) {
    (0..READERS.len()).for_each(|it| shop.create_view(&format!("v{it}"), "", &reader(it, "pairs")));
}

/// Each reader's rows and changes since a version are those of its query on the log.
#[track_caller]
fn expect_readers_to_be_right(shop: &Shop, since: impl std::fmt::Display) {
    let old_pairs =
        PAIRS.replace("history.orders", &format!("history.orders VERSION AS OF {since}"));
    for number in 0..READERS.len() {
        let query = reader(number, &format!("({PAIRS})"));
        let old_query = reader(number, &format!("({old_pairs})"))
            .replace("JOIN orders", &format!("JOIN orders VERSION AS OF {since}"));
        assert_eq!(shop.sorted(&format!("SELECT * FROM v{number}")), shop.sorted(&query));
        let mut rows = shop.sorted(&old_query);
        assert_eq!(shop.sorted(&format!("SELECT * FROM v{number} VERSION AS OF {since}")), rows);
        let changelog =
            format!("SELECT * EXCEPT (_commit_version) FROM changelog('v{number}', {since})");
        for change in shop.rows(&changelog) {
            match change.rsplit_once('|').unwrap() {
                (row, "insert") => rows.push(row.to_owned()),
                (row, _) => drop(rows.remove(rows.iter().position(|it| it == row).unwrap())),
            }
        }
        rows.sort();
        assert_eq!(rows, shop.sorted(&query), "{query}");
    }
}

#[test]
fn readers_keep_none_of_a_join_and_stay_right_through_corrections_and_restarts() {
    let mut shop = shop_with_pairs();
    create_readers(&shop);
    let sizes =
        "SELECT name, state_bytes < 2000 FROM system.views WHERE name IN ('pairs', 'v0', 'v1')";
    shop.expect(sizes, &["pairs|false", "v0|true", "v1|true"]);
    let first = shop.version().unwrap();
    shop.put("new", "7", 1, &payload(501));
    expect_readers_to_be_right(&shop, first);
    shop.put("1", "0", 1, &payload(4));
    shop.void("orders", "4").unwrap();
    shop.refresh_views().unwrap();
    shop.put("newer", "8", 1, &payload(0));
    shop.reopen();
    expect_readers_to_be_right(&shop, first);
    shop.expect_views_to_equal_their_rebuilds();
}

#[test]
fn readers_start_anew_when_the_changelog_that_they_read_has_a_gap() {
    let mut shop = shop_with_pairs();
    let files = |shop: &Shop| -> Vec<PathBuf> {
        fs::read_dir(shop.path().join("views")).unwrap().map(|it| it.unwrap().path()).collect()
    };
    let fingerprint = |file: &PathBuf| file.file_name().unwrap().to_str().unwrap()[..32].to_owned();
    let of_pairs = fingerprint(&files(&shop)[0]);
    create_readers(&shop);
    for commits in [1, 3] {
        shop.refresh_views().unwrap();
        let before = shop.version().unwrap();
        for n in 0..commits {
            shop.put(&format!("{commits}-{n}"), "7", 1, &payload(n + 1));
        }
        for file in files(&shop).iter().filter(|file| fingerprint(file) == of_pairs) {
            fs::remove_file(file).unwrap();
        }
        shop.reopen();
        expect_readers_to_be_right(&shop, before);
    }
}

#[test]
fn a_reader_names_the_event_of_its_own_failing_row() {
    let shop = shop_with_pairs();
    let shares = "SELECT sum(100 / (n + 1)) FROM pairs";
    shop.create_view("shares", "", shares);
    shop.create_view("skipping", "on_error = 'skip'", shares);
    let before = shop.version().unwrap();
    let rows = shop.rows(shares);
    shop.put("bad", "7", 1, &payload(-1));
    shop.put("later", "8", 1, &payload(9999));
    shop.refuses("SELECT * FROM shares", &["'bad'", "zero"]);
    shop.expect("SELECT event_id FROM view_errors('skipping')", &["bad"]);
    assert_eq!(shop.rows(&format!("SELECT * FROM shares VERSION AS OF {before}")), rows);
    shop.put("bad", "7", 1, &payload(1));
    assert_eq!(shop.rows("SELECT * FROM shares"), shop.rows(shares));
}
