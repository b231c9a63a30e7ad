//! Bad input gets an error that names the place and the cause, and stores nothing.

use std::io::Cursor;

use reprise_db::{Database, ErrorKind};

use crate::support::{Shop, assert_fails, lines, order, orders};

#[test]
fn a_bad_file_names_the_place_and_stores_nothing() {
    let shop = Shop::new();
    let rows: String = (0..5000).map(|id| format!("{id},O{id},1\n")).collect();
    let packed = zstd::encode_all(format!("id,order,at\n{rows}").as_bytes(), 0).unwrap();
    let deep = format!("{{\"id\":1,\"order\":1,\"at\":1,\"n\":{}", "[".repeat(1_000_000));
    let long = format!("id,order,at\n1,O1,1\n2,{},1", "x".repeat(17 << 20));
    let cases: &[(&[u8], &[&str])] = &[
        (b"", &["orders.csv", "empty"]),
        (b" \n\n", &["empty"]),
        (&packed[..packed.len() - 9], &["orders.csv"]),
        (b"PK\x03\x04\x14\x00", &["xlsx"]),
        (b"PAR1\x15\x04\x15", &["Parquet"]),
        (b"[{\"id\":1,\"order\":1,\"at\":1},\n{\"id\":2,\"order\":1,\"at\":1}", &["orders.csv"]),
        (b"// orders\n{\"id\":1,\"order\":1,\"at\":1}", &["line 1", "JSON"]),
        (b"```json\n[{\"id\":1,\"order\":1,\"at\":1}]\n```", &["line 1", "JSON"]),
        (deep.as_bytes(), &["line 1"]),
        (long.as_bytes(), &["line 3", "16 MiB"]),
        (b"id,order,at,n\n1,O1,1,5\n2,O2,1\n", &["line 3"]),
        (b"id,order,at\n1,1.23457E+18,1", &["line 2", "lost its last digits"]),
        (b"id,ordr,at\n1,O1,1", &["'order'", "ordr", "id", "at"]),
        (b"id,order,at\n1,O1,1\n2,O2,soon", &["orders.csv", "line 3", "'at'", "soon"]),
        (b"id,order,at\n1,O1,01/02/2024", &["line 2", "01/02/2024", "--time-format"]),
        (b"id,order,at\n1,,1", &["line 2", "'order'"]),
        (b"id,order,at\n1,O1,1,extra", &["line 2"]),
        (b"id,order,at,n\n1,O1,1,\"open\n2,O2,1,x\n", &["line 2", "quote"]),
        (b"id,order,at\n1,K\xf6ln,1", &["line 2", "--encoding"]),
        (b"id,order,at,n,N\n1,O1,1,2,3", &["twice"]),
        (b"{\"id\":1,\"order\":\"O1\",\"at\":1}\n{\"id\":2,", &["line 2"]),
        (b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x4b", &["orders.csv"]),
    ];
    for (file, words) in cases {
        assert_fails(shop.try_import(*file, &orders()), words);
    }
    shop.expect("SELECT count(*) FROM system.versions", &["0"]);
}

#[test]
fn rejects_collects_bad_rows_and_a_dry_run_stores_nothing() {
    let shop = Shop::new();
    let mut options = orders();
    for dry_run in [true, false] {
        options.dry_run = dry_run;
        let file = "id,order,at\n1,O1,1\n2,O2,soon\n3,O3,3\n";
        let mut rejects = Vec::new();
        let imported =
            shop.import_with_rejects("a.csv", Cursor::new(file), &options, &mut rejects).unwrap();
        assert_eq!((imported.appended, imported.rejected), (2, 1));
        let rejected: serde_json::Value = serde_json::from_slice(&rejects).unwrap();
        assert_eq!((&rejected["line"], &rejected["row"]), (&3.into(), &"2,O2,soon".into()));
        shop.expect("SELECT count(*) FROM events", &[if dry_run { "0" } else { "2" }]);
    }
}

#[test]
fn record_times_may_not_go_back_lie_ahead_or_follow_the_stores_own() {
    let shop = Shop::new();
    let mut options = orders();
    options.mapping.record_time = Some("seen".into());
    let import = |rows: &str| shop.try_import(format!("id,order,at,seen\n{rows}"), &options);
    assert_fails(import("1,O1,1,2024-03-15\n2,O1,1,2024-03-14"), &["line 3", "--sort"]);
    assert_fails(import("1,O1,1,2999-01-01"), &["line 2", "future"]);
    shop.append([order("0", "O1", 0, "{}")]).unwrap();
    assert_fails(import("1,O1,1,2024-03-15"), &["record"]);
}

#[test]
fn bad_sql_says_what_exists() {
    let shop = Shop::new();
    let mut options = orders();
    shop.load("id,order,at,amount\n1,O1,1,2");
    shop.refuses("SELECT * FROM oders", &["'oders'", "orders", "events"]);
    shop.refuses("SELECT amont FROM orders", &["'amont'", "amount"]);
    shop.refuses("SELEC 1", &["cannot read the SQL"]);
    shop.refuses("SELECT * FROM '/etc/hostname'", &["no table"]);
    shop.refuses("CALL expire()", &["expire_snapshots"]);
    assert_fails(shop.state("orders", "O9", &Default::default()), &["'O9'"]);
    options.entity_type = Some("order".into());
    shop.try_import("id,order,at\n1,O1,1", &options).unwrap();
    shop.refuses("SELECT * FROM order", &["\"order\""]);
}

#[test]
fn input_beyond_a_limit_is_refused_and_input_at_it_works() {
    let shop = Shop::new();
    let nested = |depth: usize| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
    shop.append([order("1", "O1", 0, &nested(64))]).unwrap();
    assert_fails(shop.append([order("2", "O1", 0, &nested(100_000))]), &["64"]);
    let huge = format!("\"{}\"", "x".repeat(17 << 20));
    assert_fails(shop.append([order("2", "O1", 0, &huge)]), &["the limit is 16777216"]);
    shop.expect(&format!("SELECT 0{} AS n", "+1".repeat(500)), &["500"]);
    shop.refuses(&format!("SELECT 0{}", "+1".repeat(50_000)), &["operators"]);
    shop.refuses(&format!("SELECT {}1{}", "(".repeat(50_000), ")".repeat(50_000)), &["SQL"]);
}

#[test]
fn nesting_that_would_double_with_each_level_is_planned_or_refused() {
    let shop = Shop::new();
    shop.put("a", "O1", 1, r#"{"n":1}"#);
    let nested = |depth: usize, start: &str, level: &str| {
        (0..depth).fold(start.to_owned(), |inner, _| level.replace('?', &inner))
    };
    let expressions = [
        "nullif(?, 0)",
        "CAST(? BETWEEN 0 AND 2 AS integer)",
        "CAST(? >= ANY(ARRAY[0, 1, 2, 3]) AS integer)",
        "CAST((?, 1) IN ((0, 1), (1, 1), (2, 1), (3, 1)) AS integer)",
    ];
    for level in expressions {
        shop.expect(&format!("SELECT {} FROM orders", nested(3, "n", level)), &["1"]);
        let deep = nested(16, "n", level);
        match shop.query(&format!("SELECT {deep} FROM orders")) {
            Ok(rows) => assert_eq!(lines(rows), ["1"], "{level}"),
            Err(error) => assert!(error.to_string().contains("too deeply"), "{level}: {error}"),
        }
    }
    let joined = |depth| nested(depth, "orders", "(SELECT n FROM ? a JOIN orders b USING (n))");
    shop.expect(&format!("SELECT * FROM {}", joined(4)), &["1"]);
    shop.refuses(&format!("SELECT * FROM {}", joined(11)), &["too deeply"]);
    let step = |at: usize| {
        let before = at - 1;
        format!(
            ", t{at} AS (SELECT (SELECT max(o.n) FROM orders o WHERE o.n <= t.n) AS n FROM t{before} t)"
        )
    };
    let chain = |steps: usize| {
        let later: String = (1..=steps).map(step).collect();
        format!("WITH t0 AS (SELECT n FROM orders){later} SELECT n FROM t{steps}")
    };
    shop.expect(&chain(3), &["1"]);
    shop.refuses(&chain(30), &["too deeply"]);
}

#[test]
fn reading_a_missing_store_creates_nothing_and_a_foreign_folder_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let error = Database::open_existing(folder.path().join("none")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    std::fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    assert_fails(Database::open(folder.path()), &["not empty"]);
}

#[test]
fn a_function_that_gets_the_wrong_type_says_what_it_takes() {
    let shop = Shop::new();
    shop.load("id,order,at,note\n1,O1,1,x\n");
    for (function, start) in [
        (
            "sum",
            "sum(note): the arguments of sum(VARCHAR) do not fit. It takes one column of numbers",
        ),
        ("round", "round(note): expected a number, and found VARCHAR. Cast it"),
    ] {
        let error = shop.query(&format!("SELECT {function}(note) FROM orders")).err().unwrap();
        assert!(error.to_string().starts_with(start), "{error}");
    }
    shop.refuses("SELECT date_trunc('day', 1)", &["expected a date or a timestamp"]);
    shop.refuses(
        "SELECT repeat(1, now())",
        &["repeat(INTEGER, TIMESTAMP WITH TIME ZONE)", "It takes repeat("],
    );
}
