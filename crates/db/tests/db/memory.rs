//! Work that needs more memory than it has gives the result that it gives with enough.

use std::io::Cursor;

use reprise_db::OnConflict;

use crate::support::{Shop, assert_fails, many_orders, orders, orders_with, rows_of};

#[test]
fn the_states_of_entities_spill() {
    let shop = Shop::new();
    for part in many_orders(12_000, 5000).lines().skip(1).collect::<Vec<_>>().chunks(3000) {
        shop.load(&format!("id,order,at,amount,note\n{}", part.join("\n")));
    }
    // With the least memory, the files that it spills are split again.
    for bytes in [100_000, 1_000_000] {
        let limited = shop.database.clone().with_query_memory(bytes).unwrap();
        for sql in ["SELECT * FROM orders", "SELECT amount FROM orders"] {
            let [mut spilled, mut whole] = [rows_of(&limited, sql), shop.rows(sql)];
            spilled.sort();
            whole.sort();
            assert_eq!((spilled.len(), spilled), (5000, whole));
        }
    }
}

#[test]
fn a_join_that_is_too_large_to_hash_is_sorted() {
    let shop = Shop::new();
    let limited = shop.database.clone().with_query_memory(200 << 20).unwrap();
    let side = "(SELECT value, repeat('x', 1000 + value % 2) AS text FROM range(250000))";
    let sql = format!(
        "SELECT count(*), sum(length(a.text) + length(b.text)) FROM {side} a JOIN {side} b USING (value)"
    );
    assert_eq!(rows_of(&limited, &sql), ["250000|500250000"]);
}

#[test]
fn functions_windows_and_joins_give_within_a_limit_what_they_give_without_one() {
    let shop = Shop::new();
    shop.load(&many_orders(3000, 700));
    let limited = shop.database.clone().with_query_memory(64 << 20).unwrap();
    let wide = "(SELECT position, repeat(event_id, 300) AS text FROM history.orders)";
    for sql in [
        "SELECT upper(note) || '-' || event_id, lpad(event_id, 7, 'é'), concat('a', 'b', note), \
            split_part(note, 'e', 1), string_to_array(event_id, '1') || ['x'], \
            regexp_match(event_id, '(1)(.)'), event_id LIKE '1' || '%' FROM history.orders",
        "SELECT entity_id || '!', count(*) FROM history.orders GROUP BY entity_id || '!'",
        "SELECT position, string_agg(event_id, ',') OVER w, lag(note) OVER w, first_value(note) OVER w \
            FROM history.orders WINDOW w AS (PARTITION BY entity_id ORDER BY position)",
        // These take a second attempt, with smaller batches.
        &format!("SELECT position, md5(text || text) FROM {wide}"),
        &format!(
            "SELECT a.position, md5(text || b.value) FROM {wide} a \
                JOIN range(3) b ON a.position % 1000 = b.value"
        ),
    ] {
        let [mut within, mut whole] = [rows_of(&limited, sql), shop.rows(sql)];
        within.sort();
        whole.sort();
        assert!(!whole.is_empty() && within == whole, "{sql}");
    }
    let texts = "SELECT levenshtein(repeat('a', 100000), repeat('b', 100000))";
    assert_fails(limited.query(texts).unwrap().next().unwrap(), &["levenshtein", "too long"]);
}

#[test]
fn rows_between_threads_wait_for_a_slow_consumer() {
    let shop = Shop::new();
    let limited = shop.database.clone().with_query_memory(64 << 20).unwrap();
    // All rows have one key, and come to 200 MB.
    let texts =
        "(SELECT value / 200000 AS k, repeat('x', 1000 + value % 2) AS text FROM range(200000))";
    let sql = format!(
        "SELECT count(DISTINCT md5(md5(text) || a.value)) FROM range(200000) a JOIN {texts} b ON a.value = b.k"
    );
    assert_eq!(rows_of(&limited, &sql), ["2"]);
}

#[test]
fn sorting_an_import_gives_what_the_sorted_file_gives() {
    const STORED: &str = "SELECT position, event_id, entity_id, business_time, shard_sequence, \
        event_type, tags, md5(payload) FROM events ORDER BY 1";
    type Line = fn(usize, &str) -> String;
    // These notes come to more than the sort holds.
    let csv: Line = |n, at| format!("{n},O{},{at},{n}.50,{}\n", n % 7, "é".repeat(n * 300));
    let json: Line = |n, at| {
        format!("{{\"id\":{n},\"order\":\"O{}\",\"at\":\"{at}\",\"f{}\":null}}\n", n % 7, n % 3)
    };
    let own_form: Line = |n, at| {
        let ids = format!(r#""event_id":"{n}","entity_type":"orders","entity_id":"O{}""#, n % 7);
        format!(r#"{{{ids},"business_time":"{at}","tags":{{"n":"{n}"}},"payload":[{n}]}}"#) + "\n"
    };
    let time = |n: usize| format!("2024-03-15T10:00:{:02}.00000000{}Z", n * 37 % 60, n % 7);
    let mut in_order: Vec<usize> = (0..500).collect();
    in_order.sort_by_key(|n| time(*n));
    for (header, line, mut options) in [
        ("id,order,at,amount,note\n", csv, orders()),
        ("", json, orders()),
        ("", own_form, Default::default()),
    ] {
        let file = |numbers: Vec<usize>| {
            header.to_owned() + &numbers.into_iter().map(|n| line(n, &time(n))).collect::<String>()
        };
        let presorted = Shop::new();
        let sorted = Shop::new();
        presorted.try_import(file(in_order.clone()), &options).unwrap();
        options.mapping.sort = true;
        assert_eq!(sorted.try_import(file((0..500).collect()), &options).unwrap().appended, 500);
        assert_eq!(sorted.rows(STORED), presorted.rows(STORED));
        assert_eq!(sorted.try_import(file(in_order.clone()), &options).unwrap().appended, 0);
    }
}

#[test]
fn a_row_that_is_rejected_after_sorting_keeps_its_line_and_text() {
    let shop = Shop::new();
    let mut options = orders_with(|mapping| mapping.sort = true);
    options.on_conflict = OnConflict::Reject;
    let file = "id,order,at\n1,O1,9\n2,O2,5\n1,O1,3\n";
    let mut rejects = Vec::new();
    shop.import_with_rejects("a.csv", Cursor::new(file), &options, &mut rejects).unwrap();
    let rejected: serde_json::Value = serde_json::from_slice(&rejects).unwrap();
    assert_eq!((&rejected["line"], &rejected["row"]), (&2.into(), &"1,O1,9".into()));
}
