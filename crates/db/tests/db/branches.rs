//! Branches: reading and changing them, comparing and applying them, and erasing from them.

use reprise_db::{
    Database, Edit, EditOptions, Edited, Erasure, Maintenance, OnConflict, QueryOptions, Result,
};
use reprise_engine::CompareOptions;
use reprise_engine::inspect::Comparison;

use crate::support::{Shop, assert_fails, lines, order, rows_of, second};

const TOTAL: &str = "SELECT total FROM revenue";

fn sale(id: &str, entity: &str, at: i64, amount: i32) -> reprise_db::Event {
    order(id, entity, at, &format!(r#"{{"amount":{amount}}}"#))
}

fn put(line: &Database, id: &str, entity: &str, at: i64, amount: i32) {
    line.append_with([sale(id, entity, at, amount)], OnConflict::Correct).unwrap();
}

/// The main line is at version 2.
fn with_branch() -> (Shop, Database) {
    let shop = Shop::new();
    shop.append([sale("a", "O1", 1, 10), sale("b", "O2", 2, 20), sale("c", "O3", 3, -5)]).unwrap();
    shop.create_view("revenue", "", "SELECT sum(amount) AS total FROM history.orders");
    shop.rows("CREATE BRANCH trial");
    let branch = shop.on_branch("Trial").unwrap();
    (shop, branch)
}

fn apply(shop: &Shop) -> Result<Edited> {
    shop.edit(&Edit::ApplyBranch("trial".into()), &EditOptions::default())
}

/// Each total that differs, as `table.column before > after`.
pub fn totals(comparison: &Comparison) -> Vec<String> {
    let of_tables = comparison.tables.iter().flat_map(|table| {
        let differing = table.totals.iter().filter(|total| total.before != total.after);
        differing.map(|it| format!("{}.{} {} > {}", table.name, it.column, it.before, it.after))
    });
    of_tables.collect()
}

#[test]
fn each_line_keeps_its_own_changes() {
    let (mut shop, branch) = with_branch();
    branch.void("orders", "c").unwrap();
    put(&branch, "d", "O4", 4, 100);
    put(&shop, "d", "O4", 4, 1000);
    rows_of(&branch, "ALTER ENTITY orders SET (fold.amount = 'sum')");
    put(&branch, "e", "O1", 5, 1);
    put(&shop, "e", "O1", 5, 2);
    shop.maintain(&Maintenance::all()).unwrap();
    shop.reopen();

    let first = "SELECT amount FROM orders WHERE entity_id = 'O1'";
    let branch = shop.on_branch("trial").unwrap();
    assert_eq!([rows_of(&branch, TOTAL), rows_of(&branch, first)], [["131"], ["11"]]);
    assert_eq!([shop.rows(TOTAL), shop.rows(first)], [["1027"], ["2"]]);
    shop.expect(
        "SELECT t.total - m.total FROM revenue VERSION AS OF 'trial' t, revenue m",
        &["-896"],
    );
    assert_eq!(rows_of(&branch, "SELECT total FROM revenue VERSION AS OF 'main'"), ["1027"]);
    assert_eq!(rows_of(&branch, "SELECT total FROM revenue VERSION AS OF 2"), ["25"]);
    let mut options = QueryOptions::default();
    options.branch = Some("trial".into());
    assert_eq!(lines(shop.query_with(TOTAL, &options).unwrap()), ["131"]);
    shop.expect("SELECT name, from_version, event_count FROM system.branches", &["trial|2|3"]);
    assert_eq!(shop.check().unwrap().problems, []);
}

#[test]
fn a_branch_starts_at_a_version_or_a_tag_and_knows_the_ids_of_then() {
    let (shop, _) = with_branch();
    shop.rows("CREATE TAG sent");
    put(&shop, "d", "O1", 4, 100);
    shop.maintain(&Maintenance::all()).unwrap();
    for (name, start) in [("by_tag", "'sent'"), ("by_version", "1")] {
        shop.rows(&format!("CREATE BRANCH {name} AS OF {start}"));
        let branch = shop.on_branch(name).unwrap();
        branch.append([sale("a", "O1", 1, 10), sale("d", "O1", 4, 7)]).unwrap();
        assert_eq!(rows_of(&branch, TOTAL), ["32"]);
        assert_fails(branch.append([sale("b", "O2", 2, 21)]), &["'b'"]);
        let numbers = "SELECT shard_sequence FROM history.orders WHERE entity_id = 'O1' ORDER BY 1";
        assert_eq!(rows_of(&branch, numbers), ["1", "2"]);
    }
}

#[test]
fn an_unknown_or_dropped_branch_never_stands_for_the_main_line() {
    let (shop, branch) = with_branch();
    assert_fails(shop.on_branch("trail"), &["no branch 'trail'", "trial"]);
    shop.refuses("SELECT * FROM revenue VERSION AS OF 'trail'", &["'trail'", "trial"]);
    shop.refuses("CREATE BRANCH TRIAL", &["exists"]);
    shop.refuses("CREATE BRANCH main", &["exists"]);
    shop.refuses("CREATE TAG trial", &["branch"]);
    assert_fails(branch.query("CREATE BRANCH other"), &["main line"]);
    put(&branch, "d", "O4", 4, 100);
    shop.rows("DROP BRANCH trial");
    shop.rows("DROP BRANCH IF EXISTS trial");
    shop.rows("CREATE BRANCH trial");
    assert_fails(branch.query(TOTAL), &["branch", "dropped"]);
    assert_fails(branch.append([sale("e", "O5", 5, 1)]), &["branch", "dropped"]);
    assert_eq!(rows_of(&shop.on_branch("trial").unwrap(), TOTAL), ["25"]);
    shop.expect(TOTAL, &["25"]);
}

#[test]
fn a_comparison_gives_what_differs_and_nothing_else() {
    let (shop, branch) = with_branch();
    let compare =
        |first, second| shop.engine().compare(first, second, &CompareOptions::default()).unwrap();
    assert!(compare("trial", None).tables.is_empty());
    branch.void("orders", "c").unwrap();
    put(&branch, "a", "O1", 1, 11);
    put(&shop, "d", "O4", 4, 100);

    let found = compare("trial", None);
    let expected = [
        "revenue.total 25 > 31",
        "history.orders.amount 25 > 31",
        "orders.event_count 3 > 2",
        "orders.amount 25 > 31",
    ];
    assert_eq!(totals(&found), expected);
    assert_eq!(found.tables.iter().map(|it| it.changed_count).collect::<Vec<_>>(), [1, 2, 2]);
    assert_eq!(totals(&compare("main", Some("trial")))[0], "revenue.total 125 > 31");
    assert_eq!(totals(&compare("2", None))[0], "revenue.total 25 > 125");
    let shown = CompareOptions {
        sql: Some("SELECT count(*) AS n FROM orders".into()),
        ..CompareOptions::default()
    };
    let found = shop.engine().compare("trial", None, &shown).unwrap();
    assert_eq!(totals(&found), ["the query.n 3 > 2"]);
}

#[test]
fn applying_makes_one_commit_and_its_preview_is_what_the_main_line_gets() {
    let shop = Shop::new();
    shop.append([sale("a", "O1", 1, 10), sale("b", "O2", 30, 20), sale("c", "O3", 60, 5)]).unwrap();
    let windows = "SELECT window_start, sum(amount) AS total \
        FROM TUMBLE(history.orders, business_time, INTERVAL '10' SECOND) GROUP BY 1";
    shop.create_view("closing", "watermark_delay = '1s'", windows);
    shop.rows("CREATE BRANCH trial");
    let branch = shop.on_branch("trial").unwrap();
    let sum = "SELECT sum(total) FROM closing";
    put(&branch, "a", "O1", 1, 1000);
    put(&branch, "d", "O4", 61, 1);
    put(&branch, "d", "O4", 61, 2);
    put(&branch, "e", "O5", 62, 9);
    branch.void("orders", "e").unwrap();
    rows_of(&branch, "CREATE VIEW counted AS SELECT count(*) AS n FROM orders");
    assert_eq!(rows_of(&branch, sum), ["1027"]);

    let (_, preview) = shop.engine().preview_apply("trial", &CompareOptions::default()).unwrap();
    assert!(totals(&preview).contains(&"closing.total 35 > 37".into()), "{:?}", totals(&preview));
    shop.expect(sum, &["35"]);
    let applied = apply(&shop).unwrap();
    assert_eq!((applied.corrected, applied.added, applied.voided, applied.version.0), (1, 1, 0, 3));
    shop.expect(sum, &["37"]);
    shop.expect("SELECT * FROM counted", &["4"]);
    shop.expect_views_to_equal_their_rebuilds();
    assert_fails(apply(&shop), &["both the branch"]);
}

#[test]
fn applying_stops_at_a_conflict_or_a_lock() {
    let (shop, branch) = with_branch();
    put(&branch, "a", "O1", 1, 11);
    shop.void("orders", "a").unwrap();
    assert_fails(apply(&shop), &["nothing was applied", "'a'"]);

    let (shop, branch) = with_branch();
    let replace = |n| {
        format!(
            "CREATE OR REPLACE MATERIALIZED VIEW revenue AS SELECT count(*) + {n} AS total FROM orders"
        )
    };
    rows_of(&branch, &replace(1));
    shop.rows(&replace(2));
    assert_fails(apply(&shop), &["nothing was applied", "'revenue'"]);

    let (shop, branch) = with_branch();
    shop.close_period("march", second(2), true).unwrap();
    put(&branch, "a", "O1", 1, 11);
    assert_fails(apply(&shop), &["'march'", "locked"]);
    shop.expect(TOTAL, &["25"]);
}

fn files_with(folder: &std::path::Path, text: &str) -> usize {
    let count = |path: std::path::PathBuf| match path.is_dir() {
        true => files_with(&path, text),
        false => String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(text).into(),
    };
    folder.read_dir().unwrap().map(|entry| count(entry.unwrap().path())).sum()
}

#[test]
fn an_erasure_reaches_every_branch() {
    let (shop, branch) = with_branch();
    put(&shop, "x", "Zacharias", 4, 100);
    shop.create_view(
        "by_order",
        "",
        "SELECT entity_id, sum(amount) FROM history.orders GROUP BY 1",
    );
    shop.rows("CREATE BRANCH other");
    let other = shop.on_branch("other").unwrap();
    put(&other, "y", "Zacharias", 5, 1000);
    put(&branch, "z", "Zacharias", 6, 2000);
    branch.append([reprise_db::Event::new("notes", "Zacharias", second(1))]).unwrap();
    for line in [&*shop, &branch, &other] {
        line.refresh_views().unwrap();
    }
    assert!(files_with(&shop.path(), "Zacharias") > 0);

    for entity_type in ["orders", "notes"] {
        let erasure =
            Erasure::Entity { entity_type: entity_type.into(), entity_id: "Zacharias".into() };
        shop.erase(&erasure).unwrap();
    }
    assert_eq!(files_with(&shop.path(), "Zacharias"), 0);
    for line in [&*shop, &branch, &other] {
        put(line, "x", "Zacharias", 4, 100);
        assert_eq!(rows_of(line, TOTAL), ["25"]);
    }
    assert_eq!(shop.check().unwrap().problems, []);
}

#[test]
fn a_backup_has_the_branches() {
    let (shop, branch) = with_branch();
    put(&branch, "a", "O1", 1, 11);
    let backup = shop.folder.path().join("backup");
    let restored = shop.folder.path().join("again");
    shop.backup(&backup).unwrap();
    Database::open_existing(&backup).unwrap().restore(&restored).unwrap();
    let branch = Database::open_existing(&restored).unwrap().on_branch("trial").unwrap();
    put(&branch, "a", "O1", 1, 12);
    assert_eq!(rows_of(&branch, TOTAL), ["27"]);
}

#[test]
fn a_plain_view_takes_time_clauses_as_a_table_does() {
    let (shop, branch) = with_branch();
    shop.rows(
        "CREATE VIEW sales (id, amount) AS SELECT entity_id, amount FROM orders WHERE amount > 0",
    );
    shop.rows("CREATE VIEW takings AS SELECT sum(amount) AS total FROM sales");
    shop.create_view("kept", "", "SELECT total FROM takings");
    put(&shop, "d", "O4", 4, 100);
    put(&branch, "d", "O4", 4, 7);
    shop.expect("SELECT * FROM takings", &["130"]);
    shop.expect("SELECT * FROM kept", &["130"]);
    shop.expect("SELECT * FROM takings VERSION AS OF 1", &["30"]);
    shop.expect("SELECT * FROM takings FOR BUSINESS_TIME AS OF '2024-03-15 00:00:01'", &["10"]);
    shop.refuses("DROP VIEW sales", &["takings"]);
    shop.refuses("CREATE OR REPLACE VIEW sales AS SELECT * FROM takings", &["read itself"]);
    shop.refuses("CREATE VIEW wrong AS SELECT nothing FROM orders", &["nothing"]);
    shop.rows("CREATE OR REPLACE VIEW sales AS SELECT entity_id AS id, amount FROM orders");
    shop.expect("SELECT * FROM kept", &["125"]);
}
