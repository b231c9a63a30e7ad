//! A computed column of a grouped subquery is not the key of its groups.

use crate::support::Shop;

#[test]
fn order_groups_distinct_and_ties_count_every_key() {
    let shop = Shop::new();
    shop.load(
        "id,order,at,n\n1,B,2024-03-15,1\n2,C,2024-03-15,1\n3,A,2024-03-15,1\n4,D,2024-03-15,2\n",
    );
    let totals = "(SELECT sum(n) * 10 AS x, entity_id AS k, max(business_time) AS t FROM history.orders GROUP BY entity_id)";
    let hops = "HOP((SELECT entity_id AS k, max(business_time) AS t FROM history.orders WHERE n = 2 GROUP BY 1),
        t, INTERVAL '1' DAY, INTERVAL '2' DAY)";
    let cases: [(String, &[&str]); 7] = [
        (format!("SELECT x, k FROM {totals} ORDER BY x, k LIMIT 1"), &["10|A"]),
        (format!("SELECT x, k FROM {totals} ORDER BY x, k DESC LIMIT 1"), &["10|C"]),
        (format!("SELECT x, count(*) FROM {totals} GROUP BY x"), &["10|3", "20|1"]),
        (format!("SELECT count(*) FROM {totals} GROUP BY x, k"), &["1", "1", "1", "1"]),
        (format!("WITH t AS {totals} SELECT DISTINCT x FROM t"), &["10", "20"]),
        (format!("SELECT count(*) FROM orders o LEFT JOIN {totals} t ON t.x = o.n * 10"), &["10"]),
        (format!("SELECT DISTINCT k FROM {hops}"), &["D"]),
    ];
    for (query, expected) in cases {
        assert_eq!(shop.sorted(&query), expected, "{query}");
        shop.create_view("v", "", &query);
        assert_eq!(shop.sorted("SELECT * FROM v"), expected, "a view of {query}");
    }
    shop.expect(
        &format!("SELECT sum(x) OVER (ORDER BY x) FROM {totals} ORDER BY 1"),
        &["30", "30", "30", "50"],
    );
    let unnested = "(SELECT entity_id AS k, unnest(array_agg(n) || [7]) AS n FROM history.orders WHERE n = 2 GROUP BY 1)";
    shop.expect(&format!("SELECT k, count(*) FROM {unnested} GROUP BY k"), &["D|2"]);
}
