use std::path::PathBuf;

use reprise_db::{CheckOptions, Maintenance};

use crate::support::{Shop, copy_folder, order};

const TOTALS: &str = "SELECT n % 7 AS kind, count(*), sum(n), max(n) FROM orders GROUP BY 1";

fn append(shop: &Shop, serials: std::ops::Range<i64>) {
    shop.append(serials.map(|serial| {
        order(
            &serial.to_string(),
            &format!("O{}", serial % 300),
            serial,
            &format!(r#"{{"n":{serial}}}"#),
        )
    }))
    .unwrap();
}

fn files(shop: &Shop) -> Vec<PathBuf> {
    let paths = shop.path().join("views").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().unwrap() != "lock").collect()
}

fn with_two_snapshots() -> Shop {
    let shop = Shop::new();
    append(&shop, 0..1000);
    shop.create_view("v", "", TOTALS);
    append(&shop, 1000..1050);
    shop.refresh_views().unwrap();
    append(&shop, 1050..1400);
    shop
}

fn state_bytes(shop: &Shop) -> i64 {
    shop.rows("SELECT sum(state_bytes) FROM system.views")[0].parse().unwrap()
}

#[test]
fn a_restart_reads_only_what_follows_the_newest_snapshot() {
    let mut shop = with_two_snapshots();
    shop.reopen();
    shop.expect("SELECT name, status, lag_events, row_count FROM system.views", &["v|ok|350|7"]);
    assert_eq!(shop.sorted("SELECT * FROM v"), shop.sorted(TOTALS));
}

#[test]
fn a_damaged_or_missing_file_of_a_snapshot_changes_no_answer() {
    let whole = with_two_snapshots();
    let expected = whole.sorted(TOTALS);
    let mut repair = CheckOptions::default();
    repair.repair = true;
    assert!(files(&whole).len() >= 5);
    for (file, damage) in
        files(&whole).iter().flat_map(|file| (0..4).map(move |damage| (file, damage)))
    {
        let mut shop = Shop::new();
        std::fs::remove_dir_all(shop.path()).unwrap();
        copy_folder(&whole.path(), &shop.path());
        let name = file.file_name().unwrap().to_str().unwrap();
        let mut bytes = std::fs::read(file).unwrap();
        let path = shop.path().join("views").join(name);
        let middle = bytes.len() / 2;
        if damage == 2 {
            bytes.truncate(middle)
        } else {
            bytes[middle] ^= 4
        }
        if damage == 3 { std::fs::remove_file(path) } else { std::fs::write(path, bytes) }.unwrap();
        shop.reopen();
        if damage == 0 {
            let checked = shop.check_with(&repair).unwrap();
            assert!(checked.repaired[0].message.contains(name), "{checked:?}");
            assert_eq!(checked.problems, []);
        }
        assert_eq!(shop.sorted("SELECT * FROM v"), expected, "{name}, damage {damage}");
    }
}

#[test]
fn state_from_another_log_is_not_used() {
    let other = with_two_snapshots();
    let mut shop = Shop::new();
    append(&shop, 5..700);
    shop.create_view("v", "", TOTALS);
    append(&shop, 2000..3000);
    copy_folder(&other.path().join("views"), &shop.path().join("views"));
    shop.reopen();
    assert_eq!(shop.sorted("SELECT * FROM v"), shop.sorted(TOTALS));
}

#[test]
fn check_finds_a_view_that_differs_from_its_rebuild() {
    let mut shop = with_two_snapshots();
    shop.create_view("v", "", &TOTALS.replace("max(n)", "min(n)"));
    let wrong: Vec<PathBuf> = files(&shop);
    shop.maintain(&Maintenance::all()).unwrap();
    let fingerprint = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap()[..32].to_owned();
    let of_min = fingerprint(&files(&shop)[0]);
    let of_max = wrong.iter().map(fingerprint).find(|other| *other != of_min).unwrap();
    shop.create_view("v", "", TOTALS);
    // The state of `min` gets the name of that of `max`, with all checksums right.
    for path in files(&shop).iter().filter(|path| path.extension().unwrap() == "snapshot") {
        let renamed = path.to_str().unwrap().replace(&of_min, &of_max);
        if fingerprint(path) == of_min {
            std::fs::rename(path, renamed)
        } else {
            std::fs::remove_file(path)
        }
        .unwrap();
    }
    shop.reopen();
    let mut options = CheckOptions::default();
    assert_eq!(shop.check_with(&options).unwrap().problems, []);
    options.views = true;
    options.repair = true;
    assert!(
        shop.check_with(&options).unwrap().repaired[0].message.contains("differs from its rebuild")
    );
    assert_eq!(shop.sorted("SELECT * FROM v"), shop.sorted(TOTALS));
}

#[test]
fn an_event_dated_before_a_snapshot_is_folded_into_its_place() {
    let mut shop = Shop::new();
    shop.put("1", "O1", 10, r#"{"status":"NEW","n":1}"#);
    shop.put("3", "O1", 30, r#"{"status":"SHIPPED"}"#);
    shop.rows("ALTER ENTITY orders SET (fold.status = 'list')");
    shop.create_view("v", "", "SELECT status, n, event_count FROM orders");
    shop.put("2", "O1", 20, r#"{"status":"PAID","n":2}"#);
    shop.reopen();
    shop.expect("SELECT * FROM v", &[r#"["NEW","PAID","SHIPPED"]|2|3"#]);
}

#[test]
fn taking_back_an_extreme_value_leaves_no_trace() {
    let shop = Shop::new();
    let query = "SELECT sum(x), max(x), min(x), avg(x) FROM (SELECT CAST(substr(value, 2) AS DOUBLE) AS x FROM history.orders)";
    shop.put("1", "O1", 1, r#"{"value":"=1.5"}"#);
    shop.put("2", "O1", 2, r#"{"value":"=0.25"}"#);
    shop.create_view("v", "", query);
    for value in ["1e38", "NaN", "inf", "-1e308"] {
        shop.put(value, "O1", 3, &format!(r#"{{"value":"={value}"}}"#));
        assert_eq!(shop.rows("SELECT * FROM v"), shop.rows(query), "{value}");
        shop.void("orders", value).unwrap();
        shop.expect("SELECT * FROM v", &["1.75|1.5|0.25|0.875"]);
    }
}

#[test]
fn with_a_watermark_state_stays_flat() {
    let grouped = |windows: &str| {
        format!(
            "SELECT window_end, entity_id, count(DISTINCT n) AS c, max(n) FROM {windows} GROUP BY window_end, entity_id"
        )
    };
    let tumbling = grouped("TUMBLE(history.orders, business_time, INTERVAL '50' SECOND)");
    let queries = [
        grouped("HOP(history.orders, business_time, INTERVAL '10' SECOND, INTERVAL '50' SECOND)"),
        grouped("SESSION(history.orders PARTITION BY entity_id, business_time, INTERVAL '20' SECOND)"),
        format!("SELECT * FROM (SELECT *, rank() OVER (PARTITION BY window_end ORDER BY entity_id) AS place FROM ({tumbling})) WHERE place = 1"),
        format!("SELECT a.window_end, sum(a.c) FROM ({tumbling}) a JOIN ({tumbling}) b USING (window_end, entity_id) GROUP BY 1"),
        "SELECT a.n FROM history.orders a LEFT JOIN history.orders b ON a.n = b.n + 1 AND a.business_time BETWEEN b.business_time AND b.business_time + INTERVAL '20' SECOND".to_owned(),
    ];
    for query in queries {
        let [short, long] = [500, 5000].map(|events| {
            let shop = Shop::new();
            append(&shop, 0..events);
            shop.create_view("v", "watermark_delay = '5s'", &query);
            state_bytes(&shop)
        });
        assert!(short > 0 && long < short * 3 / 2, "{short} and then {long} bytes: {query}");
    }
}

#[test]
fn a_hopping_window_stores_a_visitor_once() {
    let [few, many] = [1, 300].map(|visitors| {
        let shop = Shop::new();
        append(&shop, 0..300);
        let visitors = format!("count(DISTINCT n % {visitors})");
        shop.create_view("v", "", &format!("SELECT window_end, {visitors} FROM HOP(history.orders, business_time, INTERVAL '1' MINUTE, INTERVAL '24' HOUR) GROUP BY 1"));
        shop.expect("SELECT count(*) FROM v", &["1444"]);
        state_bytes(&shop)
    });
    assert!(many - few < 300 * 40, "{few} and then {many} bytes");
}

#[test]
fn rows_that_were_piled_can_be_corrected_and_read_at_any_version() {
    const QUERY: &str = "SELECT n % 900 AS rest FROM history.orders";
    let mut shop = Shop::new();
    append(&shop, 0..3000);
    shop.create_view("v", "", QUERY);
    shop.put("5", "O5", 5, r#"{"n":-1}"#);
    shop.put("905", "O5", 905, r#"{"n":6}"#);
    shop.void("orders", "7").unwrap();
    append(&shop, 3000..4500);
    for _ in 0..2 {
        for version in 1..=6 {
            let read = |table: &str| shop.sorted(&format!("{table} VERSION AS OF {version}"));
            assert_eq!(read("SELECT * FROM v"), read(QUERY), "{version}");
        }
        shop.expect(
            "SELECT rest, _change_type FROM changes('v', 2, 5) ORDER BY 1",
            &["-1|insert", "5|delete", "5|delete", "6|insert", "7|delete"],
        );
        shop.expect("SELECT row_count FROM system.views", &["4499"]);
        shop.expect_views_to_equal_their_rebuilds();
        shop.refresh_views().unwrap();
        shop.reopen();
    }
}
