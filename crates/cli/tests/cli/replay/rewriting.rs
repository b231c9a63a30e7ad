use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;

fn replayed(folder: &Folder, flags: &str) -> Vec<Json> {
    folder
        .run(&format!("replay {flags}"))
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn payment(id: &str, millis: u64, payload: Json) -> Json {
    let mut event = event(id, id, millis, payload);
    event["entity_type"] = json!("payments");
    event
}

#[test]
fn later_events_use_the_id_that_the_target_made_also_those_of_other_entities() {
    let folder = store_of([
        event("a", "7", 0, json!({"new": true})),
        payment("P1", 1, json!({"order_id": 7, "amount": 7})),
        event("b", "7", 2, json!({})),
    ]);
    let next = AtomicU64::new(900);
    let target = Service::start(move |seen| {
        let is_new = seen.json()["new"] == true;
        std::thread::sleep(Duration::from_millis(if is_new { 200 } else { 0 }));
        if is_new { json!({"id": next.fetch_add(1, SeqCst)}) } else { json!({"of": seen.json()}) }
            .to_string()
    });
    for name in ["one", "two"] {
        folder.run(&format!("replay --capture '$.id' --concurrency 8 --body payload --name {name} --to '{}/{{entity_type}}/{{entity_id}}'", target.url));
    }
    let mut first: Vec<String> =
        target.seen()[..3].iter().map(|seen| format!("{} {}", seen.path, seen.json())).collect();
    first.sort();
    assert_eq!(
        first,
        [
            r#"/orders/7 {"new":true}"#,
            "/orders/900 {}",
            r#"/payments/P1 {"order_id":900,"amount":7}"#
        ]
    );
    assert!(folder.run("diff one two").contains("agree on 3 events"));

    let refusing = Service::start(|_| status(400));
    let (_, report, notes) =
        outcome(&folder, &format!("replay --capture id --to {}", refusing.url));
    assert!(receipt(&report) == [3, 0, 1, 2] && notes.contains("--capture found no id"));
}

#[test]
fn fresh_entities_are_renamed_wherever_they_are_named_and_amounts_are_not() {
    let folder = store_of([
        event("a", "7", 0, json!({"id": 7, "count": 7})),
        payment("P1", 1, json!({"orderId": "7", "customer_id": 7, "refs": ["P1", "P2"]})),
    ]);
    let [order, payment] = &replayed(&folder, "--fresh-entities --fresh-ids --shift-time -1d")[..]
    else {
        panic!()
    };
    let order_id = order["entity_id"].as_str().unwrap();
    let payment_id = &payment["entity_id"];
    assert!(order_id != "7" && payment_id != "P1" && order["event_id"] != "a");
    assert_eq!(order["payload"], json!({"id": order_id.parse::<i32>().unwrap(), "count": 7}));
    assert_eq!(
        payment["payload"],
        json!({"orderId": order_id, "customer_id": 7, "refs": [payment_id, "P2"]})
    );
    assert_eq!(order["business_time"], "2024-03-14T10:00:00Z");

    let echo = Service::start(|seen| {
        format!(
            r#"{{"event":{},"text":"about {}"}}"#,
            seen.json(),
            seen.json()["payload"]["refs"][0].as_str().unwrap_or("")
        )
    });
    for _ in 0..2 {
        folder.run("replay --fresh-entities --fresh-ids --to store:copy");
        folder.run(&format!("replay --fresh-entities --fresh-ids --to {}", echo.url));
    }
    assert_eq!(folder.sql("SELECT count(DISTINCT entity_id) FROM events", "--store copy"), ["4"]);
    folder.run("diff run_1 run_2");
}

#[test]
fn a_mask_gives_one_value_one_pseudonym_in_every_field_and_run_of_a_key() {
    let folder = store_of([
        event(
            1,
            "O1",
            0,
            json!({"Email": "ada@a.example", "to": [{"email": "bo@b.example"}], "phone": 4930123}),
        ),
        event(2, "O1", 1, json!({"cc": "ada@a.example"})),
    ]);
    let flags = "--mask email --mask '$.cc' --mask phone";
    let events = replayed(&folder, flags);
    let first = &events[0]["payload"];
    let second = &events[1]["payload"];
    assert!(
        first["Email"] == second["cc"]
            && first["Email"] != first["to"][0]["email"]
            && first["phone"].is_u64()
    );
    assert!(
        ["ada", "bo@", "4930123"].iter().all(|secret| !format!("{first}{second}").contains(secret))
    );
    assert_eq!(events, replayed(&folder, flags));
    let keyed = crate::support::finish(
        folder
            .command(&format!("replay {flags}"))
            .env("REPRISE_MASK_KEY", "dummy")
            .spawn()
            .unwrap(),
    );
    assert!(!keyed.contains(second["cc"].as_str().unwrap()));
    let named =
        store_of([event(1, "ada@a.example", 0, json!({"email": "ada@a.example", "ill": true}))]);
    assert!(!named.run("replay --mask email").contains("ada@"));
    let hidden = named.run("replay --mask email --mask entity_id --mask ill");
    assert!(!hidden.contains("ada@") && hidden.contains(r#""ill":null"#));
    assert!(folder.fail("replay --mask emial", 1).contains("--mask emial matches no field"));
}

#[test]
fn a_protobuf_payload_is_masked_once_its_type_is_known_and_is_not_sent_before() {
    // Field 1 is the text "ada@a".
    let folder = store_of([event(
        1,
        "O1",
        0,
        json!({"@type": "type.googleapis.com/shop.User", "@bytes": "CgVhZGFAYQ=="}),
    )]);
    let target = Service::start(|_| ());
    let replay = format!("replay --mask email --body payload --to {}", target.url);
    assert!(
        folder.fail(&replay, 1).contains("shop.User is not registered") && target.seen().is_empty()
    );
    folder
        .write("user.proto", "syntax = 'proto3'; package shop; message User { string email = 1; }");
    folder.run("schema add user.proto");
    folder.run(&replay);
    let body = &target.seen()[0].body;
    assert!(body[..2] == [0x0a, 28] && body.ends_with(b"@example.com"));
}
