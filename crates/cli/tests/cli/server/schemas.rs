//! The payloads here are encoded by `prost`, which knows nothing of how the store decodes them.

use std::collections::BTreeMap;

use prost::Message;
use reprise_client::proto::{EntityRequest, Outcome, SubscribeRequest};
use reprise_client::{ErrorKind, Event};

use super::{Server, order};
use crate::support::Folder;

const MONEY: &str =
    "syntax = 'proto3'; package shop; message Money { int64 cents = 1; string currency = 2; }";
const PLACED: &str = "syntax = 'proto3'; package shop;
    import 'shop/money.proto'; import 'google/protobuf/timestamp.proto';
    enum Channel { WEB = 0; PHONE = 1; }
    message Placed {
      Money total = 1; repeated Money lines = 2; Channel channel = 3; google.protobuf.Timestamp due = 4;
      map<string, int32> counts = 5; int32 items = 6; optional string note = 7;
    }";

#[derive(Clone, PartialEq, Message)]
struct Money {
    #[prost(int64, tag = "1")]
    cents: i64,
    #[prost(string, tag = "2")]
    currency: String,
}

#[derive(Clone, PartialEq, Message)]
struct Placed {
    #[prost(message, optional, tag = "1")]
    total: Option<Money>,
    #[prost(message, repeated, tag = "2")]
    lines: Vec<Money>,
    #[prost(int32, tag = "3")]
    channel: i32,
    #[prost(message, optional, tag = "4")]
    due: Option<prost_types::Timestamp>,
    #[prost(btree_map = "string, int32", tag = "5")]
    counts: BTreeMap<String, i32>,
    #[prost(int32, tag = "6")]
    items: i32,
    #[prost(string, optional, tag = "7")]
    note: Option<String>,
    /// Only the second version of the schema has it.
    #[prost(string, tag = "8")]
    coupon: String,
}

fn placed(id: u32, payload: &Placed) -> Event {
    order(id, 1).with_protobuf("type.googleapis.com/shop.Placed", payload.encode_to_vec())
}

fn full() -> Placed {
    let money = |cents| Money { cents, currency: "EUR".to_owned() };
    Placed {
        total: Some(money(30)),
        lines: vec![money(10), money(20)],
        channel: 1,
        due: Some(prost_types::Timestamp { seconds: 1_710_496_800, nanos: 0 }),
        counts: [("pen".to_owned(), 2)].into(),
        items: 2,
        note: Some("ring".to_owned()),
        coupon: "SPRING".to_owned(),
    }
}

fn add_schema(folder: &Folder, text: &str) -> std::process::Output {
    std::fs::create_dir_all(folder.path("shop")).unwrap();
    folder.write("shop/money.proto", MONEY);
    folder.write("shop/placed.proto", text);
    folder.command("schema add shop/placed.proto").output().unwrap()
}

#[tokio::test]
async fn payloads_become_typed_columns_whenever_they_were_stored_and_read_back_unchanged() {
    const COLUMNS: &str = "SELECT event_type, total['cents'] + 1, lines[2]['cents'], channel, due, counts['pen'], items, note FROM history.orders ORDER BY position";
    const FULL: &str = "Placed,31,20,PHONE,2024-03-15T10:00:00Z,2,2,ring";
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let mut events = vec![
        placed(1, &full()),
        placed(2, &full()),
        placed(3, &full()),
        placed(4, &Placed::default()),
    ];
    server.client().append(events[..1].to_vec()).await.unwrap();
    folder.run("maintain");
    let unregistered = server.client().append(events[1..2].to_vec()).await.unwrap().version;
    assert!(add_schema(&folder, PLACED).status.success());
    server.client().append(events[2..].to_vec()).await.unwrap();
    server
        .sql("CREATE MATERIALIZED VIEW cents AS SELECT sum(total['cents']) FROM history.orders")
        .await;
    for _ in ["in the log", "archived"] {
        assert_eq!(server.sql(COLUMNS).await, [FULL, FULL, FULL, "Placed,,,WEB,,,0,"]);
        assert_eq!(
            server.sql("SELECT items, note, total['currency'] FROM orders").await,
            ["0,ring,EUR"]
        );
        assert_eq!(server.sql("SELECT * FROM cents").await, ["90"]);
        assert!(
            folder
                .fail(&format!("sql 'SELECT items FROM orders' --known-at {unregistered}"), 1)
                .contains("items")
        );
        folder.run("maintain");
    }

    assert!(
        add_schema(&folder, &PLACED.replace("note = 7;", "note = 7; string coupon = 8;"))
            .status
            .success()
    );
    events.push(placed(5, &full()));
    events[4].event_version = 2;
    server.client().append(events[4..].to_vec()).await.unwrap();
    assert_eq!(server.sql("SELECT event_version, coupon FROM history.orders WHERE position > 2 ORDER BY position").await, ["0,SPRING", "0,", "2,SPRING"]);
    let stored = server
        .client()
        .read_entity(EntityRequest {
            entity_type: "orders".to_owned(),
            entity_id: "1".to_owned(),
            moment: None,
        })
        .await
        .unwrap();
    assert!(
        stored
            .iter()
            .map(|stored| &stored.event.payload)
            .eq(events.iter().map(|event| &event.payload))
    );
    folder.run("check --views");
}

#[tokio::test]
async fn other_bytes_for_the_same_message_are_a_duplicate_and_broken_ones_are_refused() {
    let folder = Folder::new();
    assert!(add_schema(&folder, PLACED).status.success());
    let server = Server::start(&folder, "");
    let with_bytes =
        |id: u32, bytes: &[u8]| order(id, 1).with_protobuf("type.googleapis.com/shop.Money", bytes);
    server.client().append([with_bytes(1, b"\x08\x07\x12\x01E")]).await.unwrap();
    assert_eq!(
        server.client().append([with_bytes(1, b"\x12\x01E\x08\x07")]).await.unwrap().answers[0]
            .outcome(),
        Outcome::Duplicate
    );
    assert_eq!(
        server.client().append([with_bytes(1, b"\x12\x01E\x08\x08")]).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
    assert!(
        server
            .client()
            .append([with_bytes(2, b"\x12\x09E")])
            .await
            .unwrap_err()
            .to_string()
            .contains("shop.Money")
    );
}

#[test]
fn an_incompatible_change_or_a_broken_file_is_refused_by_name() {
    let folder = Folder::new();
    assert!(add_schema(&folder, PLACED).status.success());
    assert!(
        String::from_utf8(
            add_schema(&folder, &format!("\u{feff}{}", PLACED.replace('\n', "\r\n"))).stdout
        )
        .unwrap()
        .starts_with("Already")
    );
    for (before, after, cause) in [
        ("int32 items", "string items", "items"),
        ("items = 6", "items = 9", "items"),
        ("items = 6", "pieces = 6", "items"),
        ("repeated Money", "Money", "lines"),
        ("PHONE = 1", "PHONE = 2", "PHONE"),
        ("shop/money.proto", "shop/missing.proto", "shop/missing.proto"),
        ("items = 6;", "items = 6", "placed.proto:6:"),
    ] {
        let output = add_schema(&folder, &PLACED.replace(before, after));
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && message.contains(cause), "{after}: {message}");
    }
    assert_eq!(folder.sql("SELECT count(*) FROM system.versions", ""), ["1"]);
}

#[tokio::test]
async fn an_erased_or_hidden_field_leaves_the_payloads_bytes() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let erase = "erase --entity orders/1 --field note,items --yes";
    let counts = (0..20).map(|number| (number.to_string(), number)).collect();
    let sent = Placed { counts, note: Some("ring twice".to_owned()), ..full() };
    let events = [placed(1, &sent), placed(2, &sent)];
    let with_fields = order(0, 1).with_json(r#"{"note":"-","items":1}"#);
    server.client().append([with_fields, events[0].clone()]).await.unwrap();
    assert!(folder.fail(erase, 1).contains("shop.Placed', whose fields are not all known"));
    assert!(add_schema(&folder, PLACED).status.success());
    // This schema does not name the coupon.
    assert!(folder.fail(erase, 1).contains("not all known"));
    server.client().append([events[1].clone()]).await.unwrap();

    let payloads = async |client: reprise_client::Client| {
        let request =
            SubscribeRequest { entity_types: vec!["orders".into()], ..Default::default() };
        let mut subscription = client.subscribe(request).await.unwrap();
        let mut payloads = Vec::new();
        while payloads.len() < 3 {
            let events = super::next_news(&mut subscription).await.events;
            payloads.extend(events.into_iter().map(|it| it.event.unwrap().payload.unwrap().value));
        }
        Vec::from_iter(payloads[1..].iter().map(|bytes| Placed::decode(&bytes[..]).unwrap()))
    };
    drop(server);
    folder.write("clerk", "dummy-clerk");
    let server = Server::start(&folder, "--token clerk:read=file:clerk --token-hides clerk=*.note");
    let mut options = reprise_client::Options::default();
    options.token = Some("dummy-clerk".to_owned());
    let hidden = Placed { note: None, coupon: String::new(), ..sent.clone() };
    let clerk = reprise_client::Client::new(&server.url, options).unwrap();
    assert_eq!(payloads(clerk).await, [hidden.clone(), hidden.clone()]);
    folder.run(&format!("export orders.pb --store {} --token-file clerk", server.url));
    let exported =
        String::from_utf8_lossy(&std::fs::read(folder.path("orders.pb")).unwrap()).into_owned();
    assert!(
        exported.contains("EUR")
            && !exported.contains("ring twice")
            && !exported.contains("SPRING")
    );
    drop(server);

    let newer = PLACED.replace("note = 7;", "note = 7; string coupon = 8;");
    assert!(add_schema(&folder, &newer).status.success());
    folder.run(erase);
    let server = Server::start(&folder, "");
    let erased = Placed { items: 0, note: None, ..sent };
    assert_eq!(payloads(server.client()).await, [erased.clone(), erased]);
    let columns = "SELECT note, items, total['cents'] FROM history.orders ORDER BY position";
    assert_eq!(server.sql(columns).await, [",,", ",,30", ",,30"]);
    let answers = server.client().append(events).await.unwrap().answers;
    assert!(answers.iter().all(|answer| answer.outcome() == Outcome::Duplicate));
    folder.run("correct orders --where \"event_id = '2'\" --set \"event_type = 'Moved'\" --yes");
    assert_eq!(server.sql(columns).await, [",,", ",,30", ",,30"]);
    folder.run("check");
}
