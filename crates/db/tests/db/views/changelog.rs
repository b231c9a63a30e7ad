use reprise_db::QueryOptions;

use crate::support::{Shop, assert_fails, lines, orders};

const TOTALS: &str = "SELECT entity_id, sum(n) AS total FROM history.orders GROUP BY 1";

/// Versions 1, 2, 4 and 5 have events, and 3 creates the view.
fn shop() -> Shop {
    let shop = Shop::new();
    shop.put("1", "O1", 1, r#"{"n":1}"#);
    shop.put("2", "O2", 2, r#"{"n":2}"#);
    shop.create_view("v", "", TOTALS);
    shop.put("3", "O1", 3, r#"{"n":4}"#);
    shop.put("3", "O1", 3, r#"{"n":8}"#);
    shop
}

#[test]
fn a_changelog_resumes_from_any_version() {
    let all = [
        "O1|1|insert|1",
        "O2|2|insert|2",
        "O1|1|delete|4",
        "O1|5|insert|4",
        "O1|5|delete|5",
        "O1|9|insert|5",
    ];
    let shop = shop();
    for (after, first) in [(0, 0), (1, 1), (2, 2), (3, 2), (4, 4), (5, 6)] {
        shop.expect(&format!("SELECT * FROM changelog('v', {after})"), &all[first..]);
    }
    shop.expect("SELECT * FROM changelog('v', 1, 4)", &all[1..4]);
    shop.expect("SELECT * FROM changes('v', 2, 5)", &["O1|1|delete", "O1|9|insert"]);
    shop.refuses("SELECT * FROM changelog('v', 4, 2)", &["begin lies after"]);
    shop.refuses("SELECT * FROM changelog('v', 9)", &["version 9 does not exist"]);
}

#[test]
fn a_view_is_read_as_it_was_known() {
    let shop = shop();
    let then = "SELECT now.total, v.total FROM v AS now JOIN v VERSION AS OF 4 USING (entity_id) ORDER BY 1";
    shop.expect(then, &["2|2", "9|5"]);
    shop.expect("SELECT * FROM v VERSION AS OF 1", &["O1|1"]);
    shop.refuses(
        "SELECT * FROM v FOR BUSINESS_TIME AS OF '2024-03-15'",
        &["no business time", "SYSTEM_TIME"],
    );
}

#[test]
fn carried_record_times_cut_a_view_inside_one_import() {
    let shop = Shop::new();
    let mut import = orders();
    import.mapping.record_time = Some("got".into());
    shop.try_import("id,order,at,got,n\n1,O1,2024-03-15,2024-03-15 10:00,1\n2,O1,2024-03-15,2024-03-15 12:00,2\n", &import).unwrap();
    shop.create_view("v", "", TOTALS);
    let mut options = QueryOptions::default();
    options.known_at = Some("2024-03-15 11:00".into());
    assert_eq!(lines(shop.query_with("SELECT * FROM v", &options).unwrap()), ["O1|1"]);
    shop.expect("SELECT * FROM v", &["O1|3"]);
    assert_fails(shop.query_with("SELECT * FROM system.views", &options), &["present"]);
}

#[test]
fn readers_of_a_replaced_view_get_the_difference() {
    let shop = shop();
    shop.create_view("above", "", "SELECT sum(total) FROM v");
    shop.create_view("v", "", &format!("{TOTALS} HAVING sum(n) > 5"));
    shop.put("4", "O2", 4, r#"{"n":5}"#);
    shop.expect(
        "SELECT * FROM changelog('v', 4)",
        &["O1|5|delete|5", "O1|9|insert|5", "O2|2|delete|7", "O2|7|insert|8"],
    );
    shop.expect(
        "SELECT * FROM changelog('above', 6)",
        &["11|delete|7", "9|insert|7", "9|delete|8", "16|insert|8"],
    );
    shop.expect("SELECT * FROM v VERSION AS OF 6 ORDER BY 1", &["O1|9", "O2|2"]);
}

#[test]
fn a_view_follows_a_field_that_widens_and_a_fold_that_changes() {
    let shop = shop();
    shop.create_view("last", "", "SELECT sum(n) FROM orders");
    shop.put("4", "O2", 4, r#"{"n":0.25}"#);
    shop.expect("SELECT * FROM changelog('v', 6)", &["O2|2.00|delete|7", "O2|2.25|insert|7"]);
    shop.expect("SELECT * FROM last", &["8.25"]);
    shop.rows("ALTER ENTITY orders SET (fold.n = 'sum')");
    shop.expect("SELECT * FROM last", &["11.25"]);
}
