//! Bills, bank exports and nested documents, as other programs write them.

use crate::support::{Shop, assert_fails, orders, orders_with, texts};

const AMOUNTS: &str = "SELECT amount FROM history.orders ORDER BY event_id";

fn bill(amounts: &[&str]) -> String {
    let row = |(id, amount)| format!("{id},O1,2024-03-15,\"{amount}\",CNY\n");
    "id,order,at,amount,currency\n".to_owned()
        + &amounts.iter().enumerate().map(row).collect::<String>()
}

#[test]
fn amounts_with_one_currency_are_numbers() {
    for amounts in [
        ["$1,200.50", "($4.10)", "-$3"],
        ["1.200,50 €", "-4,10 €", "-3 €"],
        ["1,200.50", "(4.10)", "3.00-"],
    ] {
        let shop = Shop::new();
        shop.load(&bill(&amounts));
        shop.expect("SELECT sum(amount) = 1193.4 FROM history.orders", &["true"]);
    }
}

#[test]
fn amounts_with_several_currencies_stay_text() {
    let shop = Shop::new();
    shop.load(&bill(&["$12.50", "¥12.50"]));
    shop.expect(AMOUNTS, &["$12.50", "¥12.50"]);
}

#[test]
fn a_later_file_in_another_currency_is_not_added_to_the_first() {
    let shop = Shop::new();
    shop.load(&bill(&["$12.50"]));
    shop.load("id,order,at,amount\n7,O1,2024-03-16,€3.00\n");
    shop.refuses("SELECT sum(amount) FROM history.orders", &["€3.00"]);
}

#[test]
fn a_spreadsheets_formula_for_text_keeps_its_zeros() {
    let shop = Shop::new();
    shop.load("id,order,at,code\n1,=\"00123\",2024-03-15,=\"007\"\n");
    shop.expect("SELECT entity_id, code FROM orders", &["00123|007"]);
}

#[test]
fn lines_around_the_table_are_reported() {
    let shop = Shop::new();
    let imported = shop.load(&format!("Account: Ada\n{}Total,,,7,\n", bill(&["3", "4"])));
    assert_eq!(imported.appended, 2);
    assert!(imported.warnings.concat().contains("line 1, 'Account: Ada'"), "{imported:?}");
    assert!(imported.warnings.concat().contains("line 5, 'Total,,,7,'"), "{imported:?}");
    assert_fails(shop.try_import(bill(&["3"]) + "9,O1,2024-13-45,4,CNY\n", &orders()), &["line 3"]);
}

#[test]
fn a_lone_quote_in_a_tsv_cell_is_text() {
    let shop = Shop::new();
    shop.load("id\torder\tat\tnote\n1\tO1\t1\t\"Tis fine\n2\tO2\t1\t5\" disk\n");
    shop.expect("SELECT note FROM orders ORDER BY entity_id", &["\"Tis fine", "5\" disk"]);
}

#[test]
fn a_file_without_a_header_loses_no_row() {
    let shop = Shop::new();
    let file = "1,O1,2024-03-15 10:00,5\n2,O2,2024-03-15 11:00,6\n";
    assert_fails(shop.try_import(file, &Default::default()), &["--columns"]);
    let named = orders_with(|mapping| mapping.columns = texts(&["id", "order", "at", "amount"]));
    shop.try_import(file, &named).unwrap();
    shop.expect(AMOUNTS, &["5", "6"]);
}

#[test]
fn a_time_that_the_clocks_showed_twice_needs_a_choice() {
    let file = "id,order,at\n1,O1,2024-10-27 02:30\n";
    let in_berlin = |which: Option<&str>| {
        orders_with(|mapping| {
            mapping.timezone = Some("Europe/Berlin".into());
            mapping.repeated_time = which.map(str::to_owned);
        })
    };
    assert_fails(Shop::new().try_import(file, &in_berlin(None)), &["line 2", "--repeated-time"]);
    for (which, time) in [("first", "2024-10-27T00:30:00Z"), ("second", "2024-10-27T01:30:00Z")] {
        let shop = Shop::new();
        shop.try_import(file, &in_berlin(Some(which))).unwrap();
        shop.expect("SELECT business_time FROM orders", &[time]);
    }
}

#[test]
fn members_in_two_letter_cases_are_one_field_unless_one_object_has_both() {
    let mut shop = Shop::new();
    shop.load("{\"id\":1,\"order\":1,\"at\":1,\"amount\":1}\n{\"id\":2,\"order\":2,\"at\":1,\"Amount\":2}");
    shop.load(r#"{"id":3,"order":3,"at":1,"amount":4,"Amount":8}"#);
    for _ in 0..2 {
        shop.expect(AMOUNTS, &["1", "2", "4"]);
        let last = shop.rows("SELECT * FROM orders WHERE entity_id = '3'").concat();
        assert!(last.contains("|4|8"), "{last}");
        shop.reopen();
    }
}

#[test]
fn unnest_goes_through_nested_arrays_and_leaves_their_siblings_behind() {
    let shop = Shop::new();
    let file = r#"{"order": "O1", "notes": ["long"], "boxes": [
        {"at": 1, "items": [{"id": 1}, {"id": 2}]}, {"at": 2, "items": [{"id": 3}]}]}"#;
    let options = orders_with(|mapping| mapping.unnest = Some("boxes.items".into()));
    shop.try_import(file, &options).unwrap();
    shop.expect(
        "SELECT event_id, extract(epoch FROM business_time)::int, payload LIKE '%long%' FROM events ORDER BY 1",
        &["1|1|false", "2|1|false", "3|2|false"],
    );
}

#[test]
fn an_import_whose_rows_are_all_rejected_fails() {
    let shop = Shop::new();
    let mut rejects = Vec::new();
    let file = "id,order,at\n1,,2024-03-15\n2,,2024-03-15\n".as_bytes();
    let imported = shop.import_with_rejects("f", file, &orders(), &mut rejects);
    assert_fails(imported, &["no row could be imported"]);
    assert_eq!(String::from_utf8(rejects).unwrap().lines().count(), 2);
}

#[test]
fn full_width_digits_are_numbers() {
    let shop = Shop::new();
    shop.load("id,order,at,amount\n1,O1,2024-03-15,１２００．５０\n2,O2,2024-03-15,－４\n3,O3,2024-03-15,1\n");
    shop.expect("SELECT sum(amount) FROM orders", &["1197.50"]);
}
