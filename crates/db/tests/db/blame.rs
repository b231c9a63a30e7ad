//! Which event set each field.

use reprise_db::QueryOptions;

use crate::support::{Shop, assert_fails, lines, order};

fn blame(shop: &Shop, at: Option<&str>, known_at: Option<&str>) -> Vec<String> {
    let mut options = QueryOptions::default();
    options.at = at.map(str::to_owned);
    options.known_at = known_at.map(str::to_owned);
    let rows = lines(shop.engine().blame("orders", "O1", &options).unwrap());
    rows.iter().map(|row| row.split('|').take(7).collect::<Vec<_>>().join("|")).collect()
}

#[test]
fn each_field_names_the_event_that_last_changed_it() {
    let shop = Shop::new();
    let mut paid =
        order("paid", "O1", 20, r#"{"status":"PAID","amount":5,"note":null}"#).with_type("Paid");
    paid.tags.insert("actor".into(), "Ada".into());
    paid.source_system = "till".into();
    shop.append([
        order("new", "O1", 0, r#"{"status":"NEW","amount":5,"note":"gift"}"#).with_type("New"),
        paid,
    ])
    .unwrap();
    shop.append([order("late", "O1", 10, r#"{"status":"HELD"}"#).with_type("Held")]).unwrap();
    let amount = "amount|5|NULL|new|New|NULL|NULL";
    let cleared = "note|NULL|gift|paid|Paid|Ada|till";
    assert_eq!(blame(&shop, None, None), ["status|PAID|HELD|paid|Paid|Ada|till", amount, cleared]);
    assert_eq!(blame(&shop, None, Some("1"))[0], "status|PAID|NEW|paid|Paid|Ada|till");
    assert_eq!(
        blame(&shop, Some("2024-03-15 00:00:15"), None)[0],
        "status|HELD|NEW|late|Held|NULL|NULL"
    );
    assert_eq!(blame(&shop, Some("2024-03-14"), None), [] as [&str; 0]);
    assert_fails(
        shop.engine().blame("orders", "O2", &QueryOptions::default()),
        &["no entity", "O2"],
    );

    shop.rows("ALTER ENTITY orders SET (fold.amount = 'sum', state_field = 'status', transitions = 'NEW -> PAID')");
    assert_eq!(
        blame(&shop, None, None)[..2],
        ["status|PAID|NEW|paid|Paid|Ada|till", "amount|10|5|paid|Paid|Ada|till"]
    );
}
