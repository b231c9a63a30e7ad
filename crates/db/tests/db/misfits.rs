//! A value that does not fit its field is never left out without a word.

use reprise_db::{QueryOptions, ReplayOptions};

use crate::support::{Shop, lines, order};

const ERROR: [&str; 5] = [
    "the event 'odd' has 'n/a'",
    "'amount__text'",
    "Correct the event",
    "ALTER ENTITY orders SET (misfit.amount = 'null')",
    "ALTER ENTITY orders SET (type.amount = 'DECIMAL(18,2)')",
];

/// The misfit comes with version 3, and is not its entity's last event.
fn shop() -> Shop {
    let shop = Shop::new();
    shop.put("a", "O1", 1, r#"{"amount":10,"shop":"north","n":1}"#);
    shop.put("b", "O2", 2, r#"{"amount":20,"shop":"south","n":0}"#);
    shop.put("odd", "O2", 3, r#"{"amount":"n/a","shop":"south","n":2}"#);
    shop.put("c", "O2", 4, r#"{"note":"late"}"#);
    shop
}

#[test]
fn every_way_to_read_the_field_alone_fails_until_misfits_count_as_null() {
    let shop = shop();
    shop.rows("CREATE TAG closed");
    let hours = "TUMBLE(history.orders, business_time, INTERVAL '1' HOUR)";
    let as_of_join = "history.orders h JOIN orders FOR BUSINESS_TIME AS OF h.business_time o ON o.entity_id = h.entity_id";
    let cases = [
        ("SELECT sum(amount) FROM history.orders".to_owned(), "30"),
        ("SELECT sum(amount) FROM orders".to_owned(), "10"),
        ("SELECT sum(amount) FROM orders VERSION AS OF 'closed'".to_owned(), "10"),
        ("SELECT sum(amount) FROM (SELECT * FROM orders)".to_owned(), "10"),
        ("SELECT count(*) FROM history.orders WHERE amount > 15".to_owned(), "1"),
        ("SELECT count(*) FROM orders WHERE amount IS NOT NULL".to_owned(), "1"),
        ("SELECT count(*) FROM orders WHERE shop = 'north' OR amount > 15".to_owned(), "1"),
        ("SELECT (SELECT max(amount) FROM orders)".to_owned(), "10"),
        ("SELECT count(*) FROM orders a JOIN orders b ON a.amount = b.n * 10".to_owned(), "1"),
        (format!("SELECT sum(amount) FROM {hours}"), "30"),
        (format!("SELECT sum(o.amount) FROM {as_of_join}"), "30"),
        ("SELECT sum(amount) FROM changes('orders', 2)".to_owned(), "20"),
        ("SELECT count(*) FROM changes('orders', 3) WHERE amount > 0".to_owned(), "0"),
    ];
    for _ in ["from the log", "from the archive"] {
        cases.iter().for_each(|(query, _)| shop.refuses(query, &ERROR));
        shop.rows("ALTER ENTITY orders SET (misfit.amount = 'null')");
        cases.iter().for_each(|(query, answer)| shop.expect(query, &[answer]));
        shop.rows("ALTER ENTITY orders RESET (misfit.amount)");
        shop.rows("CALL rewrite_data_files()");
    }
}

#[test]
fn a_query_that_reads_the_text_or_does_not_meet_the_row_works() {
    let shop = shop();
    for (query, answer) in [
        ("sum(amount), max(amount__text) FROM history.orders", "30|n/a"),
        ("sum(amount) FROM history.orders WHERE amount__text IS NULL", "30"),
        ("count(*), sum(n) FROM orders", "2|3"),
        ("sum(amount) FROM orders WHERE entity_id = 'O1'", "10"),
        ("sum(amount) FROM orders WHERE amount > 5 AND upper(shop) = 'NORTH'", "10"),
        ("sum(amount) FROM history.orders WHERE n * 2 = 2", "10"),
        ("sum(amount) FROM history.orders WHERE business_time < '2024-03-15 00:00:03'", "30"),
        ("sum(amount) FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 00:00:02'", "30"),
        ("sum(amount) FROM orders VERSION AS OF 2", "30"),
        ("sum(amount) FROM changes('orders', 0) WHERE shop = 'north'", "10"),
    ] {
        shop.expect(&format!("SELECT {query}"), &[answer]);
    }
    assert_eq!(shop.rows("SELECT * FROM orders").len(), 2);
    assert_eq!(shop.rows("SELECT * FROM changes('orders', 2)").len(), 2);
    let state = lines(shop.state("orders", "O2", &QueryOptions::default()).unwrap());
    assert!(state[0].contains("NULL|n/a"), "{state:?}");
    assert_eq!(shop.replay(&ReplayOptions::default()).unwrap().map(Result::unwrap).count(), 4);
}

#[test]
fn a_misfit_in_one_field_does_not_rule_out_that_of_another() {
    let shop = shop();
    shop.put("twice", "O3", 5, r#"{"amount":"?","n":"?","shop":"east"}"#);
    let query = "SELECT count(*) FROM orders WHERE shop = 'east' AND amount > 0 AND n > 0";
    shop.refuses(query, &["'twice'"]);
}

#[test]
fn a_later_value_mends_the_state_and_a_correction_mends_the_history() {
    let shop = shop();
    shop.put("d", "O2", 5, r#"{"amount":40}"#);
    shop.expect("SELECT sum(amount) FROM orders", &["50"]);
    shop.refuses("SELECT sum(amount) FROM history.orders", &ERROR);
    shop.put("odd", "O2", 3, r#"{"amount":30}"#);
    shop.expect("SELECT sum(amount) FROM history.orders", &["100"]);
    shop.refuses("SELECT sum(amount) FROM history.orders VERSION AS OF 4", &ERROR);
}

#[test]
fn a_fold_of_all_values_lacks_the_misfit_until_the_field_is_cleared() {
    let query = "SELECT amount FROM orders WHERE entity_id = 'O2'";
    let shop = shop();
    shop.put("d", "O2", 5, r#"{"amount":40}"#);
    for fold in ["sum", "min", "max", "list"] {
        shop.rows(&format!("ALTER ENTITY orders SET (fold.amount = '{fold}')"));
        shop.refuses(query, &ERROR);
    }
    shop.rows("ALTER ENTITY orders SET (fold.amount = 'first')");
    shop.expect(query, &["20"]);
    shop.void("orders", "b").unwrap();
    shop.refuses(query, &ERROR);
    shop.rows("ALTER ENTITY orders SET (fold.amount = 'sum')");
    shop.put("e", "O2", 6, r#"{"amount":null}"#);
    shop.put("f", "O2", 7, r#"{"amount":1}"#);
    shop.expect(query, &["1"]);
}

#[test]
fn a_view_fails_at_the_misfit_and_recovers() {
    for (table, as_null, corrected) in [("history.orders", "30", "60"), ("orders", "10", "40")] {
        let mut shop = Shop::new();
        shop.put("a", "O1", 1, r#"{"amount":10,"shop":"north"}"#);
        shop.put("b", "O2", 2, r#"{"amount":20,"shop":"south"}"#);
        let total = format!("SELECT sum(amount) FROM {table}");
        shop.create_view("total", "", &total);
        shop.create_view("north", "", &format!("{total} WHERE shop = 'north'"));
        shop.create_view("whole", "", &format!("SELECT * FROM {table}"));
        shop.create_view("above", "", "SELECT sum(amount) FROM whole");
        shop.expect("SELECT * FROM total", &["30"]);
        shop.put("odd", "O2", 3, r#"{"amount":"n/a","shop":"south"}"#);
        shop.rows("CREATE TAG closed");
        shop.reopen();

        let readings = [
            "SELECT * FROM total",
            "SELECT * FROM total VERSION AS OF 'closed'",
            "SELECT * FROM above",
            "SELECT sum(amount) FROM whole",
        ];
        shop.refuses(readings[0], &ERROR);
        readings.iter().for_each(|query| shop.refuses(query, &ERROR[1..]));
        shop.expect("SELECT event_id FROM view_errors('total')", &["odd"]);
        shop.expect("SELECT * FROM north", &["10"]);
        shop.expect("SELECT sum(amount) FROM whole WHERE shop = 'north'", &["10"]);
        shop.expect("SELECT max(amount__text) FROM whole", &["n/a"]);

        shop.rows("ALTER ENTITY orders SET (misfit.amount = 'null')");
        readings.iter().for_each(|query| shop.expect(query, &[as_null]));
        shop.rows("ALTER ENTITY orders SET (misfit.amount = 'error')");
        shop.refuses(readings[0], &ERROR);
        shop.put("odd", "O2", 3, r#"{"amount":30}"#);
        shop.expect(readings[0], &[corrected]);
        shop.expect(readings[2], &[corrected]);
        shop.expect_views_to_equal_their_rebuilds();
    }
}

#[test]
fn a_view_that_skips_errors_keeps_its_past_answers() {
    let shop = shop();
    let query = "SELECT count(*), sum(amount) FROM history.orders";
    shop.create_view("total", "on_error = 'skip'", query);
    let before = shop.version().unwrap();
    shop.expect("SELECT event_id FROM view_errors('total')", &["odd"]);
    shop.rows("ALTER ENTITY orders SET (misfit.amount = 'null')");
    shop.expect("SELECT * FROM total", &["4|30"]);
    shop.expect(&format!("SELECT * FROM total VERSION AS OF {before}"), &["3|30"]);
}

#[test]
fn the_advice_can_be_pasted_for_any_name() {
    let shop = Shop::new();
    let events = [r#"{"Unit Price":1}"#, r#"{"Unit Price":"?"}"#];
    shop.append([order("a", "O1", 1, events[0]), order("b", "O2", 1, events[1])]).unwrap();
    let query = r#"SELECT sum("Unit Price") FROM orders"#;
    let advice = r#"ALTER ENTITY orders SET (misfit."Unit Price" = 'null')"#;
    shop.refuses(query, &[advice]);
    shop.rows(advice);
    shop.expect(query, &["1"]);
    shop.refuses("ALTER ENTITY orders SET (misfit.price = 'null')", &["no field 'price'"]);
    shop.refuses(&advice.replace("null", "zero"), &["error, null"]);
}
