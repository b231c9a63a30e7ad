//! Entity state, and the rules of `ALTER ENTITY`.

use crate::support::{Shop, lines, order};

#[test]
fn a_missing_field_keeps_its_value_and_a_null_clears_it_in_the_log_and_the_archive() {
    let shop = Shop::new();
    shop.append([
        order("3", "O1", 30, r#"{"note":null}"#).with_type("Tidied"),
        order("1", "O1", 10, r#"{"status":"NEW","note":"ring","amount":5}"#),
        order("2", "O1", 20, r#"{"status":"PAID"}"#),
    ])
    .unwrap();
    for _ in 0..2 {
        shop.expect(
            "SELECT status, note, amount, event_count, event_type, position, first_business_time FROM orders",
            &["PAID|NULL|5|3|Tidied|1|2024-03-15T00:00:10Z"],
        );
        shop.rows("CALL rewrite_data_files()");
    }
    let history = lines(shop.history("orders", "O1", &Default::default()).unwrap());
    assert_eq!(history.iter().map(|row| &row[..1]).collect::<Vec<_>>(), ["2", "3", "1"]);
}

#[test]
fn each_field_can_have_its_own_fold_and_a_past_version_keeps_the_old_one() {
    let shop = Shop::new();
    shop.load("id,order,at,a,b,c,d,e\n1,O1,2,5,5,5,5,5\n2,O1,3,,,,,\n3,O1,4,3,3,3,3,3\n4,O1,1,4.5,4,4,4,4");
    shop.rows(
        "ALTER ENTITY orders SET (fold.a = 'sum', fold.b = 'first', fold.c = 'min', fold.d = 'max', fold.e = 'list')",
    );
    shop.expect("SELECT a, b, c, d, e FROM orders", &["12.5|4|3|5|[4,5,3]"]);
    shop.expect("SELECT a, b, c, d, e FROM orders VERSION AS OF 1", &["3.0|3|3|3|3"]);
    shop.expect("ALTER ENTITY orders RESET (fold.e); SELECT e FROM orders", &["3"]);
    shop.refuses("ALTER ENTITY orders SET (fold.z = 'sum')", &["no field 'z'"]);
    shop.refuses("ALTER ENTITY orders SET (fold.a = 'mean')", &["mean", "sum"]);
}

#[test]
fn a_delete_that_arrives_after_a_later_update_leaves_the_entity() {
    let shop = Shop::new();
    shop.rows("ALTER ENTITY orders SET (delete_on = 'Deleted')");
    shop.append([order("1", "O1", 1, r#"{"a":1}"#), order("2", "O1", 10, r#"{"b":2}"#)]).unwrap();
    shop.append([order("3", "O1", 5, "{}").with_type("Deleted")]).unwrap();
    shop.expect("SELECT a, b, event_count FROM orders", &["NULL|2|1"]);
    shop.expect("SELECT a FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 00:00:07'", &[]);
    shop.expect("SELECT a FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 00:00:04'", &["1"]);
}

#[test]
fn an_event_that_breaks_the_state_machine_counts_once_the_missing_step_arrives() {
    let shop = Shop::new();
    shop.rows(
        "ALTER ENTITY orders SET (state_field = 'status', transitions = '-> NEW -> PAID -> SHIPPED')",
    );
    shop.load("id,order,at,status,carrier\n1,O1,1,NEW,\n3,O1,3,SHIPPED,DHL");
    shop.expect("SELECT status, carrier FROM orders", &["NEW|NULL"]);
    let rejected = "SELECT event_id, _from_state, _to_state FROM rejected('orders')";
    shop.expect(rejected, &["3|NEW|SHIPPED"]);
    shop.load("id,order,at,status\n2,O1,2,PAID");
    shop.expect("SELECT status, carrier FROM orders", &["SHIPPED|DHL"]);
    shop.expect(rejected, &[]);
}

#[test]
fn in_sequence_order_an_event_happens_no_earlier_than_its_predecessors() {
    let shop = Shop::new();
    shop.load("id,order,at,step\n1,O1,1710460810,a\n2,O1,1710460830,b\n3,O1,1710460820,c");
    shop.expect("SELECT step FROM orders", &["b"]);
    shop.rows("ALTER ENTITY orders SET (order_by = 'shard_sequence')");
    shop.expect("SELECT step FROM orders", &["c"]);
    for table in ["orders", "history.orders"] {
        let sql = format!("SELECT step FROM {table} FOR BUSINESS_TIME AS OF '2024-03-15 00:00:25'");
        shop.expect(&sql, &["a"]);
    }
}
