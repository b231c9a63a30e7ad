//! `ALTER ENTITY t SET (type.<field> = …)`

use crate::support::Shop;

#[test]
fn a_type_mends_a_column_that_was_taken_for_text_from_its_version_on() {
    let mut shop = Shop::new();
    shop.load("id,order,at,amount\na,O1,1,10.50\nodd,O2,2,n/a\nb,O3,3,+2\n");
    let total = "SELECT sum(amount) FROM orders";
    shop.rows("ALTER ENTITY orders SET (type.amount = 'decimal (18, 2)')");
    shop.create_view("total", "", total);
    shop.refuses(total, &["the event 'odd' has 'n/a'", "declared as DECIMAL(18,2)"]);
    shop.put("odd", "O2", 2, r#"{"amount":"4"}"#);
    shop.reopen();
    for _ in ["from the log", "from the archive"] {
        shop.expect(total, &["16.50"]);
        shop.expect("SELECT * FROM total", &["16.50"]);
        shop.expect("SELECT max(amount) FROM orders VERSION AS OF 1", &["n/a"]);
        shop.expect(
            "SELECT entity_id, amount, amount__text FROM changes('orders', 1) ORDER BY 2",
            &["O2|4.00|NULL", "O2|NULL|n/a"],
        );
        shop.rows("CALL rewrite_data_files()");
    }
    shop.expect("SELECT payload FROM events WHERE event_id = 'b'", &[r#"{"amount":"+2"}"#]);
    shop.expect_views_to_equal_their_rebuilds();
    shop.rows("ALTER ENTITY orders RESET (type.amount)");
    shop.expect("SELECT amount FROM orders ORDER BY 1", &["+2", "10.50", "4"]);
}

#[test]
fn a_value_gets_its_type_exactly_or_is_a_misfit() {
    // Each case has JSON values, and what they are read as. A misfit's text follows a `!`.
    let cases = [
        ("BOOLEAN", r#"true; "No"; 1; 2"#, "true; false; true; !2"),
        ("SMALLINT", r#"32767; 32768; "-007"; 2.0; 2.5"#, "32767; !32768; -7; 2; !2.5"),
        ("INTEGER", r#""5."; "1e3"; "--5"; ""; true"#, "5; 1000; !--5; !; !true"),
        ("BIGINT", r#"1; " 12 "; 9223372036854775808"#, "1; 12; !9223372036854775808"),
        ("NUMERIC(4,2)", r#"1; 99.99; 100; 1.005; "-.5""#, "1.00; 99.99; !100; !1.005; -0.50"),
        (
            "DECIMAL(38)",
            r#""1234567890123456789012345"; "1e99""#,
            "1234567890123456789012345; !1e99",
        ),
        ("REAL", r#"0.5; "1e39""#, "0.5; !1e39"),
        ("DOUBLE PRECISION", r#"0.25; "2.5"; "NaN""#, "0.25; 2.5; !NaN"),
        ("TEXT", r#"7; 64.80; "n/a""#, "7; 64.8; n/a"),
        (
            "DATE",
            r#""1969-12-31"; "2024-02-30"; "03/04/2024""#,
            "1969-12-31; !2024-02-30; !03/04/2024",
        ),
        ("DATE", r#""2024-03-15 00:00"; "2024-03-15 10:00""#, "2024-03-15; !2024-03-15 10:00"),
        (
            "TIMESTAMPTZ",
            r#""2024-03-15 10:00"; "2024-03-15T10:00Z""#,
            "2024-03-15T10:00:00+08:00; 2024-03-15T18:00:00+08:00",
        ),
    ];
    for (declared, values, expected) in cases {
        let shop = Shop::new();
        shop.rows("ALTER STORE SET (timezone = 'Asia/Shanghai')");
        shop.rows(&format!("ALTER ENTITY orders SET (type.x = '{declared}')"));
        for (number, value) in values.split("; ").enumerate() {
            shop.put(&number.to_string(), &number.to_string(), 1, &format!(r#"{{"x":{value}}}"#));
        }
        let query = "SELECT entity_id, x, x__text FROM orders";
        shop.create_view("kept", "", query);
        // A second event makes the view read each state back.
        for number in 0..values.split("; ").count() {
            shop.put(&format!("again {number}"), &number.to_string(), 2, "{}");
        }
        for table in ["orders", "history.orders WHERE event_id = entity_id", "kept"] {
            let rows = shop.rows(&format!("SELECT x, x__text FROM {table} ORDER BY entity_id"));
            let shown = rows.iter().map(|row| row.replace("NULL|", "!").replace("|NULL", ""));
            assert_eq!(shown.collect::<Vec<_>>().join("; "), expected, "{declared} in {table}");
        }
    }
}

#[test]
fn a_plain_timestamp_is_the_written_clock_and_an_instant_keeps_the_zone_of_its_declaration() {
    let shop = Shop::new();
    shop.put("a", "O1", 1, r#"{"due":"2024-03-15T10:00+02:00","paid":"2024-03-15 10:00"}"#);
    shop.rows("ALTER ENTITY orders SET (type.due = 'TIMESTAMP', type.paid = 'TIMESTAMPTZ')");
    shop.rows("ALTER STORE SET (timezone = 'Asia/Shanghai')");
    let query = "SELECT due = TIMESTAMP '2024-03-15 10:00:00', paid FROM orders";
    shop.expect(query, &["true|2024-03-15T18:00:00+08:00"]);
}

#[test]
fn a_sum_goes_by_the_declared_type_and_bad_types_are_refused() {
    let shop = Shop::new();
    shop.load("id,order,at,amount\na,O1,1,007\nb,O1,2,35\n");
    shop.refuses("ALTER ENTITY orders SET (fold.amount = 'sum')", &["only numbers"]);
    shop.rows("ALTER ENTITY orders SET (fold.amount = 'sum', type.amount = 'INTEGER')");
    shop.expect("SELECT amount FROM orders", &["42"]);
    shop.refuses("ALTER ENTITY orders RESET (type.amount)", &["only numbers"]);
    shop.refuses("ALTER ENTITY orders SET (type.total = 'DATE')", &["no field 'total'"]);
    for bad in ["MONEY", "DECIMAL", "DECIMAL(39,2)", "DECIMAL(2,3)", "VARCHAR(5)"] {
        let alter = format!("ALTER ENTITY orders SET (type.amount = '{bad}')");
        shop.refuses(&alter, &[bad, "DECIMAL(digits, places)"]);
    }
}
