//! Paths, expressions, and rows that give several events.

use reprise_db::ImportOptions;

use crate::support::{Shop, assert_fails, orders_with, texts};

#[test]
fn a_flag_takes_a_path_or_an_expression() {
    let shop = Shop::new();
    let options = orders_with(|mapping| {
        mapping.entity_id = texts(&["Buyer.ids[1]"]);
        mapping.time = Some("concat(day, ' ', clock)".into());
        mapping.event_type = Some("CASE WHEN total < 0 THEN 'Refund' ELSE 'Sale' END".into());
    });
    let file = r#"{"id":1,"buyer":{"ids":["a","b"]},"day":"2024-03-15","clock":"10:00","total":-9}
        {"id":2,"buyer":{"ids":["c","d"]},"day":"2024-03-16","clock":"11:30","total":10}"#;
    shop.try_import(file, &options).unwrap();
    shop.expect(
        "SELECT entity_id, business_time, event_type, json_value(buyer, '$.ids[0]') FROM history.orders ORDER BY 1",
        &["b|2024-03-15T10:00:00Z|Refund|a", "d|2024-03-16T11:30:00Z|Sale|c"],
    );
    for (time, cause) in [("now()", "every import"), ("concat(dya, ' ')", "'dya' for --time")] {
        let options = orders_with(|mapping| {
            mapping.entity_id = texts(&["id"]);
            mapping.time = Some(time.into());
        });
        assert_fails(shop.try_import(file, &options), &[cause]);
    }
}

fn life(fields: &[&str]) -> ImportOptions {
    orders_with(|mapping| {
        mapping.id = Vec::new();
        mapping.time = None;
        mapping.event = texts(&["Created=created", "Paid=paid", "Refunded=refunded"]);
        mapping.event_fields = texts(fields);
    })
}

const LIVES: &str = "order,created,paid,refunded,total,refund
O1,2024-03-01,2024-03-02,2024-03-09,20,5
O2,2024-03-01,,,30,
";

#[test]
fn a_refund_does_not_show_before_it_happened() {
    let at = |day: &str| {
        format!(
            "SELECT entity_id, total, refund FROM orders FOR BUSINESS_TIME AS OF '2024-03-{day}' ORDER BY 1"
        )
    };
    let shop = Shop::new();
    let options = life(&["Created=*", "Refunded=refund"]);
    let imported = shop.try_import(LIVES, &options).unwrap();
    assert_eq!((imported.appended, imported.warnings.len()), (4, 0));
    shop.expect(&at("08"), &["O1|20|NULL", "O2|30|NULL"]);
    shop.expect(&at("09"), &["O1|20|5", "O2|30|NULL"]);

    let next_export = LIVES.replace(",,,30", ",2024-03-10,,30");
    let imported = shop.try_import(next_export, &options).unwrap();
    assert_eq!((imported.appended, imported.duplicates), (1, 4));

    let shop = Shop::new();
    assert!(shop.try_import(LIVES, &life(&[])).unwrap().warnings[0].contains("--event-fields"));
    shop.expect(&at("08"), &["O1|NULL|NULL", "O2|30|NULL"]);
}

#[test]
fn each_element_of_an_array_is_an_event() {
    let file = r#"{"id":7,"at":1,"cart":{"items":[{"id":"a","n":1},{"id":"b","n":2}]}}
        {"id":8,"at":2,"cart":{"items":[]}}"#;
    let options = |unnest: &str, entity: &str| {
        orders_with(|mapping| {
            mapping.id = Vec::new();
            mapping.entity_id = texts(&[entity]);
            mapping.unnest = Some(unnest.into());
        })
    };
    let shop = Shop::new();
    assert_fails(shop.try_import(file, &options("items", "id")), &["no object has an array at"]);
    assert_fails(shop.try_import(file, &options("cart.items", "id")), &["items.id", "$.id"]);
    shop.try_import(file, &options("cart.items", "items.id")).unwrap();
    shop.expect("SELECT entity_id, id, n FROM orders ORDER BY 1", &["a|7|1", "b|7|2"]);
}

#[test]
fn a_flag_that_the_file_has_no_use_for_is_refused() {
    let options = orders_with(|mapping| mapping.sheet = Some("March".into()));
    assert_fails(Shop::new().try_import("id,order,at\n1,O1,1", &options), &["needs no --sheet"]);
}

#[test]
fn cloud_events_need_no_mapping() {
    let event = |source: &str| {
        format!(
            r#"{{"specversion":"1.0","id":"1","source":"{source}","subject":"O1","type":"Paid","time":"2024-03-15T10:00:00Z","region":"eu","data":{{"total":5}}}}"#
        )
    };
    let shop = Shop::new();
    let file = format!("[{},{},{}]", event("web"), event("till"), event("web"));
    let imported = shop.try_import(file, &ImportOptions::default()).unwrap();
    assert_eq!((imported.appended, imported.duplicates), (2, 1));
    shop.expect(
        "SELECT entity_id, source_system, event_type, tags['region'], total FROM history.cloudevents ORDER BY 2",
        &["O1|till|Paid|eu|5", "O1|web|Paid|eu|5"],
    );
}

#[test]
fn identical_rows_without_ids_all_count_and_a_longer_file_adds_only_its_own() {
    let shop = Shop::new();
    let options = orders_with(|mapping| mapping.id.clear());
    for (copies, appended, duplicates) in [(1, 2, 0), (3, 4, 2), (4, 2, 6), (3, 0, 6)] {
        let file = format!("order,at\n{}", "O1,1\nO2,1\n".repeat(copies));
        let imported = shop.try_import(file, &options).unwrap();
        assert_eq!((imported.appended, imported.duplicates), (appended, duplicates));
    }
}
