//! Payload fields that appear, widen and change type.

use crate::support::{Shop, order};

#[test]
fn a_field_widens_then_overflows_and_every_version_keeps_its_answer() {
    let shop = Shop::new();
    shop.load("id,order,at,amount\n1,O1,1,7");
    shop.load("id,order,at,amount,note\n2,O2,2,12.25,new");
    let warnings = shop.load("id,order,at,amount\n3,O1,3,n/a").warnings;
    assert!(warnings[0].contains("amount__text"), "{warnings:?}");
    shop.load("id,order,at,amount\n4,O1,4,0.000000000001");
    for _ in 0..2 {
        let at = |version: u8, columns: &str| {
            shop.rows(&format!(
                "SELECT {columns} FROM orders VERSION AS OF {version} ORDER BY entity_id"
            ))
        };
        assert_eq!(at(1, "amount"), ["7"]);
        assert_eq!(at(2, "amount, note"), ["7.00|NULL", "12.25|new"]);
        assert_eq!(at(3, "amount, amount__text"), ["NULL|n/a", "12.25|NULL"]);
        assert_eq!(at(4, "amount, amount__text"), ["0.000000000001|NULL", "12.250000000000|NULL"]);
        shop.refuses("SELECT note FROM orders VERSION AS OF 1", &["no column 'note'"]);
        shop.rows("CALL rewrite_data_files()");
    }
}

#[test]
fn text_stays_text_and_a_field_named_like_a_header_gets_a_prefix() {
    let shop = Shop::new();
    shop.load("id,order,at,zip,country,Position\n1,NA,1,00123,NA,left\n2,007,1,45678,DE,right");
    shop.expect(
        "SELECT entity_id, zip, country, payload_position FROM history.orders ORDER BY position",
        &["NA|00123|NA|left", "007|45678|DE|right"],
    );
    shop.expect(
        "SELECT payload FROM events WHERE position = 1",
        &[r#"{"zip":"00123","country":"NA","Position":"left"}"#],
    );
}

#[test]
fn json_keeps_nested_values_and_values_of_another_type() {
    let shop = Shop::new();
    shop.append([order("1", "O1", 1, r#"{"paid":true,"lines":[{"n":1}]}"#)]).unwrap();
    shop.append([order("2", "O1", 2, r#"{"paid":3}"#)]).unwrap();
    shop.expect(
        "SELECT paid, paid__text, lines FROM history.orders ORDER BY position",
        &[r#"true|NULL|[{"n":1}]"#, "NULL|3|NULL"],
    );
}
