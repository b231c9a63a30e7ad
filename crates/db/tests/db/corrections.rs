//! Corrections and voids.

use reprise_db::{OnConflict, Outcome};

use crate::support::{Shop, assert_fails, order, orders};

const EXPORT: &str = "id,order,at,amount\n1,O1,5,10.50\n2,O1,5,20\n3,O2,6,30\n";
const TOTAL: &str = "SELECT sum(amount) FROM history.orders";

#[test]
fn an_export_with_one_amount_changed_gives_the_new_total_now_and_the_old_one_before() {
    let shop = Shop::new();
    let mut options = orders();
    shop.load(EXPORT);
    let changed = EXPORT.replace("10.50", "11.50");
    assert_fails(shop.try_import(&*changed, &options), &["line 2", "--on-conflict correct"]);
    options.on_conflict = OnConflict::Reject;
    assert_eq!(shop.try_import(&*changed, &options).unwrap().rejected, 1);
    shop.expect(TOTAL, &["60.50"]);

    options.on_conflict = OnConflict::Correct;
    let imported = shop.try_import(&*changed, &options).unwrap();
    assert_eq!((imported.appended, imported.duplicates), (1, 2));
    shop.expect(TOTAL, &["61.50"]);
    shop.expect(&format!("{TOTAL} VERSION AS OF 1"), &["60.50"]);
    shop.expect(
        "SELECT position, _supersedes FROM events WHERE event_id = '1'",
        &["1|NULL", "4|1"],
    );
    // It takes the place of the event that it corrects, which was not the entity's last.
    shop.expect("SELECT amount, event_count FROM orders WHERE entity_id = 'O1'", &["20.00|2"]);
    assert_eq!(shop.load(EXPORT).duplicates, 3);
    shop.expect(TOTAL, &["61.50"]);
}

#[test]
fn a_void_cancels_an_event_for_good_and_a_correction_can_move_one() {
    let shop = Shop::new();
    let first = order("1", "O1", 0, r#"{"amount":1}"#);
    shop.append([first.clone(), order("2", "O2", 0, r#"{"amount":2}"#)]).unwrap();
    assert_eq!(shop.void("orders", "1").unwrap().outcome, Outcome::Appended);
    assert_eq!(shop.void("orders", "1").unwrap().outcome, Outcome::Duplicate);
    assert_eq!(shop.append([first]).unwrap().answers[0].outcome, Outcome::Duplicate);
    shop.append_with([order("2", "O3", 0, r#"{"amount":3}"#)], OnConflict::Correct).unwrap();
    shop.expect("SELECT entity_id, amount FROM orders", &["O3|3"]);
    shop.expect(&format!("{TOTAL} VERSION AS OF 1"), &["3"]);
    assert_fails(shop.void("orders", "9"), &["'9'"]);
    shop.refuses("UPDATE orders SET amount = 1", &["--on-conflict correct", "reprise void"]);
}
