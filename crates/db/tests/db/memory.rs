//! Queries that need more memory than they have give the answers that they give with enough.

use crate::support::{Shop, many_orders, rows_of};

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
