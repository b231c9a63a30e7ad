//! Reads by id, which skip most pages, against the same filter on a full scan.

use reprise_db::{Erasure, Maintenance, OnConflict};

use crate::support::{Shop, many_orders, order};

fn id(number: usize) -> String {
    format!("event-{number:030}")
}

fn expect_lookups_to_equal_scans(shop: &Shop) {
    let events = [0, 1, 2047, 2048, 5000, 8999, 9000, 99_999].map(|it| format!("'{}'", id(it)));
    let lists = [("event_id", events.join(",")), ("entity_id", "'O0','O1','O999','none'".into())];
    for table in ["events", "history.orders", "history.orders VERSION AS OF 1"] {
        for (column, list) in &lists {
            let rows = |left: &str| {
                shop.rows(&format!("SELECT * FROM {table} WHERE {left} IN ({list}) ORDER BY 1"))
            };
            let scanned = rows(&format!("concat({column}, '')"));
            assert!(scanned.len() > 3);
            assert_eq!(rows(column), scanned, "{table}, {column}");
        }
    }
}

#[test]
fn they_find_corrections_and_need_neither_the_index_nor_positions_without_gaps() {
    let mut shop = Shop::new();
    shop.load(&many_orders(9000, 1000));
    expect_lookups_to_equal_scans(&shop);

    let changes = [order(&id(1), "O999", 5, r#"{"amount":1}"#), order(&id(9000), "O1", 5, "{}")];
    shop.append_with(changes, OnConflict::Correct).unwrap();
    shop.void("orders", &id(2048)).unwrap();
    expect_lookups_to_equal_scans(&shop);
    shop.maintain(&Maintenance::all()).unwrap();
    expect_lookups_to_equal_scans(&shop);

    shop.erase(&Erasure::Entity { entity_type: "orders".into(), entity_id: "O1".into() }).unwrap();
    expect_lookups_to_equal_scans(&shop);
    std::fs::remove_dir_all(shop.path().join("index")).unwrap();
    shop.reopen();
    expect_lookups_to_equal_scans(&shop);
}
