//! Erasing single fields, on request and by their age.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use reprise_db::{
    Database, Erased, Erasure, ErrorKind, Event, Maintenance, OnConflict, Outcome, RecordTime,
    Result,
};
use serde_json::{Value as Json, json};

use crate::erasure::{assert_whole, files_holding};
use crate::support::{Shop, assert_fails, order, rows_of, second, texts};

const DAY: i64 = 86_400;
const FILE: &str = "id,order,at,Email,amount\nf1,zelda,2024-03-15,zelda@example.com,10\nf2,bo,2024-03-15,bo@example.com,20\n";

fn erase(shop: &Database, entity_id: &str, fields: &[&str]) -> Result<Erased> {
    let entity_id = entity_id.into();
    shop.erase(&Erasure::Fields { entity_type: "orders".into(), entity_id, fields: texts(fields) })
}

fn outcome(shop: &Database, event: &Event) -> Outcome {
    shop.append_with([event.clone()], OnConflict::Reject).unwrap().answers[0].outcome
}

#[test]
fn an_erased_field_is_in_no_file_and_no_version_and_the_amounts_stay() {
    let shop = Shop::new();
    shop.load(FILE);
    shop.rows("CREATE MATERIALIZED VIEW mails AS SELECT entity_id, email, amount FROM orders");
    let fresh = order("j1", "zelda", 5, r#"{"email":"zelda@example.org", "amount":1.50}"#);
    shop.append([fresh.clone(), order("j2", "zelda", 6, r#"{"amount":7}"#)]).unwrap();
    shop.refresh_views().unwrap();
    let before = files_holding(&shop.path(), "zelda@");
    for place in ["log", "archive"] {
        assert!(before.iter().any(|path| path.starts_with(shop.path().join(place))), "{place}");
    }

    let erased = erase(&shop, "zelda", &["EMAIL"]).unwrap();
    assert_eq!((erased.events, erased.held_by), (2, None));
    assert!(
        erased.summary[0].starts_with("'email' in 2 events of 'orders'"),
        "{:?}",
        erased.summary
    );
    assert_eq!(files_holding(&shop.path(), "zelda@"), [] as [PathBuf; 0]);
    shop.expect(
        "SELECT entity_id, email, amount FROM orders VERSION AS OF 1 ORDER BY 1",
        &["bo|bo@example.com|20", "zelda|NULL|10"],
    );
    shop.expect("SELECT email, amount FROM mails WHERE entity_id = 'zelda'", &["NULL|7.00"]);
    shop.expect(
        "SELECT payload, tags['reprise.erased'] FROM events WHERE entity_id = 'zelda' ORDER BY position",
        &[r#"{"amount":10}|["email"]"#, r#"{"email":null,"amount":1.50}|["email"]"#, r#"{"amount":7}|NULL"#],
    );
    assert_whole(&shop);

    let again = shop.load(FILE);
    assert_eq!((again.appended, again.duplicates), (0, 2));
    assert_eq!(outcome(&shop, &fresh), Outcome::Duplicate);
    let corrected = order("j1", "zelda", 5, r#"{"email":"zelda@example.org","amount":2}"#);
    assert_eq!(outcome(&shop, &corrected), Outcome::Rejected);
    shop.void("orders", "j1").unwrap();
    assert_fails(erase(&shop, "zelda", &["email"]), &["has no such values"]);
    assert_fails(erase(&shop, "bo", &["emial"]), &["no field 'emial'", "Did you mean 'Email'"]);
}

#[test]
fn rows_without_ids_do_not_come_back_with_their_file() {
    let shop = Shop::new();
    let options = crate::support::orders_with(|mapping| mapping.id.clear());
    shop.try_import(FILE, &options).unwrap();
    erase(&shop, "zelda", &["email"]).unwrap();
    let again = shop.try_import(FILE, &options).unwrap();
    assert_eq!((again.appended, again.duplicates), (0, 2));
    assert_eq!(files_holding(&shop.path(), "zelda@"), [] as [PathBuf; 0]);
}

#[test]
fn it_reaches_branches_misfits_and_revisions_that_named_another_entity() {
    let shop = Shop::new();
    shop.append([order("1", "typo", 0, r#"{"phone":5550100}"#)]).unwrap();
    let moved = order("1", "zelda", 0, r#"{"phone":"+1 5550101"}"#);
    shop.append_with([moved.clone()], OnConflict::Correct).unwrap();
    shop.rows(
        "CREATE MATERIALIZED VIEW phones AS SELECT phone__text FROM orders; CREATE BRANCH trial",
    );
    let branch = shop.on_branch("trial").unwrap();
    let own = order("2", "zelda", -1, r#"{"phone":5550102,"amount":3}"#);
    branch.append([own.clone()]).unwrap();
    assert_eq!(rows_of(&branch, "SELECT * FROM phones"), ["+1 5550101"]);

    assert_eq!(erase(&shop, "zelda", &["phone"]).unwrap().events, 3);
    for number in ["5550100", "5550101", "5550102"] {
        assert_eq!(files_holding(&shop.path(), number), [] as [PathBuf; 0]);
    }
    assert_eq!(rows_of(&branch, "SELECT * FROM phones"), ["NULL"]);
    assert_eq!(rows_of(&branch, "SELECT phone, amount FROM orders"), ["NULL|3"]);
    assert_eq!([outcome(&branch, &moved), outcome(&branch, &own)], [Outcome::Duplicate; 2]);
    assert_whole(&shop);
}

#[test]
fn retention_erases_values_that_are_old_on_both_clocks() {
    let mut shop = Shop::new();
    let now = Arc::new(AtomicI64::new(10));
    let clock = now.clone();
    let micros = move || RecordTime::from_micros(second(clock.load(Ordering::Relaxed)).micros());
    shop.database = Database::open_with_clock(shop.folder.path().join("timed"), micros).unwrap();
    let mail = |id: &str, entity: &str, at: i64| {
        order(id, entity, at, &json!({"email": format!("{id}@example.com"), "n": 1}).to_string())
    };
    shop.append([mail("old", "a", 5), mail("booked", "b", 80 * DAY)]).unwrap();
    now.store(50 * DAY, Ordering::Relaxed);
    shop.append([mail("late", "a", 1), mail("new", "c", 50 * DAY)]).unwrap();
    now.store(91 * DAY, Ordering::Relaxed);
    let maintain = |dry_run: bool| {
        let mut work = Maintenance::all();
        work.dry_run = dry_run;
        shop.maintain(&work).unwrap().values_erased
    };
    assert_eq!(maintain(false), 0);
    shop.rows("ALTER ENTITY orders SET (retain.email = '90 days')");
    assert_eq!([maintain(true), maintain(false), maintain(false)], [1, 1, 0]);
    // The late event happened first, so its address must not become the current one.
    shop.expect(
        "SELECT entity_id, email, n FROM orders ORDER BY 1",
        &["a|NULL|1", "b|booked@example.com|1", "c|new@example.com|1"],
    );
    assert_eq!(files_holding(&shop.folder.path().join("timed"), "old@"), [] as [PathBuf; 0]);
    assert_whole(&shop);

    shop.rows("ALTER ENTITY orders RESET (retain.email)");
    now.store(500 * DAY, Ordering::Relaxed);
    assert_eq!(maintain(false), 0);
    shop.refuses("ALTER ENTITY orders SET (retain.emial = '1 day')", &["no field 'emial'"]);
    shop.refuses("ALTER ENTITY orders SET (retain.email = '6m')", &["not a retention"]);
}

/// The model is a store that got `null` for each erased value in the first place.
#[test]
fn random_erasures_leave_what_a_store_without_the_values_has() {
    const FIELDS: [&str; 3] = ["a", "b", "c"];
    const ENTITIES: [&str; 3] = ["x", "y", "z"];
    for seed in 0..6 {
        let mut random = StdRng::seed_from_u64(seed);
        let shop = Shop::new();
        let mut sent: Vec<Event> = Vec::new();
        let mut payloads: Vec<BTreeMap<&str, Json>> = Vec::new();
        for step in 0..30 {
            let entity = *ENTITIES.choose(&mut random).unwrap();
            if step == 0 || random.random_bool(0.75) {
                let fields = FIELDS.into_iter().filter(|_| step == 0 || random.random_bool(0.6));
                let payload: BTreeMap<&str, Json> = fields.map(|it| (it, json!(step))).collect();
                let at = random.random_range(0..20);
                sent.push(order(&step.to_string(), entity, at, &json!(payload).to_string()));
                payloads.push(payload);
                shop.append(sent.last().cloned()).unwrap();
                continue;
            }
            let field = *FIELDS.choose(&mut random).unwrap();
            let own = sent.iter().zip(&mut payloads).filter(|(it, _)| it.entity_id == entity);
            let values = own.filter_map(|(_, payload)| payload.get_mut(field));
            let count = values.map(Json::take).filter(|value| !value.is_null()).count();
            match erase(&shop, entity, &[field]) {
                Ok(erased) => assert_eq!(erased.events, count as u64, "seed {seed}"),
                Err(error) => assert_eq!((error.kind(), count), (ErrorKind::NotFound, 0)),
            }
        }
        let model = Shop::new();
        let blanked = sent.iter().zip(&payloads);
        model
            .append(blanked.map(|(it, payload)| it.clone().with_json(json!(payload).to_string())))
            .unwrap();
        for sql in [
            "SELECT entity_id, a, b, c FROM orders ORDER BY 1",
            "SELECT entity_id, a, b, c FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 00:00:10' ORDER BY 1",
            "SELECT event_id, payload, a, b, c FROM history.orders ORDER BY position",
        ] {
            assert_eq!(shop.rows(sql), model.rows(sql), "seed {seed}: {sql}");
        }
        for (event, kept) in sent.iter().zip(&payloads) {
            assert_eq!(outcome(&shop, event), Outcome::Duplicate, "seed {seed}");
            // Another value for a field that this event has not lost is still a conflict.
            for field in FIELDS.into_iter().filter(|it| kept.get(it) != Some(&Json::Null)) {
                let mut changed = kept.clone();
                changed.insert(field, json!(-1));
                let changed = event.clone().with_json(json!(changed).to_string());
                assert_eq!(outcome(&shop, &changed), Outcome::Rejected, "seed {seed}");
            }
        }
        assert_whole(&shop);
    }
}

#[test]
fn the_field_of_a_state_machine_cannot_be_erased() {
    let shop = Shop::new();
    shop.append([order("1", "zelda", 0, r#"{"status":"NEW"}"#)]).unwrap();
    let machine = "ALTER ENTITY orders SET (state_field = 'status', transitions = 'NEW -> PAID')";
    shop.rows("ALTER ENTITY orders SET (retain.status = '1 day')");
    shop.refuses(machine, &["the state machine goes by 'status'"]);
    shop.rows(&format!("ALTER ENTITY orders RESET (retain.status); {machine}"));
    shop.refuses("ALTER ENTITY orders SET (retain.status = '1 day')", &["state machine"]);
    assert_fails(erase(&shop, "zelda", &["Status"]), &["state machine"]);
}

#[test]
fn a_captured_change_without_a_position_is_still_a_duplicate() {
    let change = |kind: &str, second: i64, email: &str, old: Json| {
        let stamp = (1_710_460_800 + second) * 1000;
        let change = json!({
            "database": "shop", "table": "orders", "pkNames": ["id"], "isDdl": false, "type": kind,
            "es": stamp, "ts": stamp, "data": [{"id": "zelda", "email": email}], "old": old,
        });
        change.to_string() + "\n"
    };
    let shop = Shop::new();
    let import = |text: String| {
        let file = std::io::Cursor::new(text);
        shop.import("canal.jsonl", file, &Default::default()).unwrap().appended
    };
    let update = change("UPDATE", 1, "zelda@example.org", json!([{"email": "zelda@example.com"}]));
    assert_eq!(import(change("INSERT", 0, "zelda@example.com", Json::Null) + &update), 2);
    erase(&shop, "zelda", &["email"]).unwrap();
    assert_eq!(import(update), 0);
    assert_eq!(files_holding(&shop.path(), "zelda@"), [] as [PathBuf; 0]);
    assert_eq!(
        import(change("UPDATE", 2, "new@example.org", json!([{"email": "zelda@example.org"}]))),
        1
    );
}
