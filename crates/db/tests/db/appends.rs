//! Appending, retrying and subscribing.

use std::fmt::Write;
use std::time::Duration;

use reprise_db::{
    BusinessTime, Database, ErrorKind, Event, Maintenance, Outcome, Payload, Position,
};

use crate::support::{Shop, assert_fails, order, second};

fn stored(database: &Database) -> Vec<Event> {
    let mut subscription = database.subscribe(Position(0)).unwrap();
    std::iter::from_fn(|| subscription.next_within(Duration::ZERO).unwrap())
        .map(|stored| stored.event)
        .collect()
}

#[test]
fn a_retry_after_a_million_other_events_and_a_restart_gets_its_first_position() {
    let mut shop = Shop::new();
    let first = order("A", "O1", 0, r#"{"n":1}"#);
    let answer = shop.append([first.clone()]).unwrap().answers.remove(0);
    let mut others = String::from("id,order,at\n");
    (0..1_000_000).for_each(|id| writeln!(others, "{id},O2,1710460800").unwrap());
    assert_eq!(shop.load(&others).appended, 1_000_000);

    shop.reopen();
    let retry = shop.append([first]).unwrap().answers.remove(0);
    assert_eq!(retry.outcome, Outcome::Duplicate);
    assert_eq!((retry.position, retry.version), (Position(1), answer.version));
    assert_eq!(retry.record_time, answer.record_time);
    shop.expect("SELECT position FROM events WHERE event_id = 'A'", &["1"]);
}

#[test]
fn a_conflict_fails_the_whole_append_and_leaves_a_trace() {
    let shop = Shop::new();
    shop.append([order("A", "O1", 0, r#"{"a":1.10,"b":2}"#)]).unwrap();
    let respelled = shop.append([order("A", "O1", 0, r#"{ "b": 2, "a": 1.1 }"#)]).unwrap();
    assert_eq!(respelled.answers[0].outcome, Outcome::Duplicate);

    let error = shop.append([order("B", "O1", 1, "{}"), order("A", "O1", 0, "{}")]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    shop.expect("SELECT event_id FROM events", &["A"]);
    shop.expect(
        "SELECT outcome, event_id, position FROM system.attempts ORDER BY version",
        &["duplicate|A|1", "conflict|A|1"],
    );
    assert_eq!(shop.append([order("B", "O1", 1, "{}")]).unwrap().answers[0].position, Position(2));
}

#[test]
fn sequences_are_filled_in_unless_given_and_a_retry_passes_its_own_lock() {
    let shop = Shop::new();
    let mut numbered = order("B", "O1", 1, "{}");
    numbered.global_sequence = 900;
    numbered.shard_sequence = 7;
    let locked = order("C", "O1", 2, "{}").expecting(7);
    shop.append([order("A", "O1", 0, "{}").expecting(0), numbered, locked.clone()]).unwrap();
    shop.expect(
        "SELECT global_sequence, shard_sequence FROM events ORDER BY position",
        &["1|1", "900|7", "3|8"],
    );
    assert_eq!(shop.append([locked]).unwrap().answers[0].outcome, Outcome::Duplicate);
    let stale = shop.append([order("D", "O1", 3, "{}").expecting(7)]).unwrap_err();
    assert_eq!(stale.kind(), ErrorKind::Conflict);
}

#[test]
fn every_byte_and_the_first_and_last_year_come_back_from_the_log_and_the_archive() {
    let shop = Shop::new();
    let times = ["0001-01-01T00:00:00.000000001Z", "9999-12-31T23:59:59.999999999Z"];
    let payloads = [
        Payload::Protobuf { type_url: "example/Bytes".into(), bytes: (0..=255).collect() },
        Payload::Json(" {\"b\" : 1.50,\n\"a\":\"\\u0000é\"} ".into()),
    ];
    let events: Vec<Event> = (1..)
        .zip(times.into_iter().zip(payloads))
        .map(|(number, (time, payload))| {
            let mut event = Event::new("orders", "O1", time.parse::<BusinessTime>().unwrap());
            event.event_id = format!("e{number}");
            event.payload = payload;
            event.global_sequence = number.into();
            event.shard_sequence = number;
            event.tags.insert("actor".into(), "Ada".into());
            event.with_type("Noted")
        })
        .collect();
    shop.append(events.clone()).unwrap();
    assert_eq!(stored(&shop), events);
    shop.maintain(&Maintenance::all()).unwrap();
    assert_eq!(stored(&shop), events);
    shop.expect("SELECT event_id FROM events WHERE business_time < '0002-01-01'", &["e1"]);
    shop.expect(
        "SELECT business_time FROM orders FOR BUSINESS_TIME AS OF '9999-12-31 23:59:59.999999999'",
        &["9999-12-31T23:59:59.999999Z"],
    );

    let replay = &mut shop.replay(&Default::default()).unwrap();
    let copy = Shop::new();
    let replayed: Vec<_> = replay.map(Result::unwrap).collect();
    let text: Vec<String> = replayed.iter().map(|event| replay.to_json(event)).collect();
    copy.try_import(text.join("\n"), &Default::default()).unwrap();
    assert_eq!(stored(&copy)[0], events[0]);
    assert_eq!(stored(&copy)[1].business_time, events[1].business_time);
}

#[test]
fn threads_on_two_handles_get_positions_without_gaps_and_a_subscriber_sees_them_all() {
    let shop = Shop::new();
    let handles = [shop.database.clone(), Database::open(shop.path()).unwrap()];
    let subscription = shop.subscribe(Position(0)).unwrap();
    let seen: Vec<i64> = std::thread::scope(|scope| {
        for thread in 0..8 {
            let database = &handles[thread % 2];
            scope.spawn(move || {
                for number in 0..25 {
                    database.append([order(&format!("{thread}-{number}"), "O1", 0, "{}")]).unwrap();
                }
            });
        }
        subscription.take(200).map(|event| event.unwrap().position.0).collect()
    });
    assert_eq!(seen, (1..=200).collect::<Vec<_>>());
    shop.expect("SELECT count(DISTINCT event_id), max(shard_sequence) FROM events", &["200|200"]);
}

#[test]
fn a_restored_store_refuses_a_cursor_from_beyond_its_backup() {
    let shop = Shop::new();
    let [backup, restored] = ["backup", "restored"].map(|name| shop.folder.path().join(name));
    let mut subscription = shop.subscribe(Position(0)).unwrap();
    let mut append_and_read = |id: &str| {
        shop.append([order(id, "O1", 0, "{}")]).unwrap();
        subscription.next().unwrap().unwrap();
        subscription.cursor().to_string()
    };
    let within = append_and_read("A");
    shop.backup(&backup).unwrap();
    let beyond = append_and_read("B");

    Database::open_existing(&backup).unwrap().restore(&restored).unwrap();
    let restored = Database::open_existing(restored).unwrap();
    restored.append([Event::new("orders", "O1", second(1)).with_id("C")]).unwrap();
    assert_fails(restored.resume(beyond.parse().unwrap()), &["restored to position 1"]);
    let next = restored.resume(within.parse().unwrap()).unwrap().next().unwrap().unwrap();
    assert_eq!(next.event.event_id, "C");
}
