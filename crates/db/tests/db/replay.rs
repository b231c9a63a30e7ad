//! What a replay selects, and in which order.

use std::time::Duration;

use reprise_db::{Event, OnConflict, Order, ReplayOptions};

use crate::support::{Shop, assert_fails, order, second};

/// In arrival order: c, a, p, a again, b, d.
fn shop() -> Shop {
    let shop = Shop::new();
    let traced = |mut event: Event| {
        event.trace_id = "T1".into();
        event
    };
    for event in [
        order("c", "O1", 30, r#"{"amount":3}"#),
        traced(order("a", "O1", 10, r#"{"amount":1}"#)),
        traced(Event::new("payments", "P1", second(15)).with_id("p")),
        traced(order("a", "O1", 10, r#"{"amount":1}"#)),
        order("b", "O2", 20, r#"{"amount":2}"#),
        order("d", "O2", 40, r#"{"amount":4}"#),
    ] {
        shop.append([event]).unwrap();
    }
    shop
}

fn ids(shop: &Shop, choose: impl FnOnce(&mut ReplayOptions)) -> String {
    let mut options = ReplayOptions::default();
    choose(&mut options);
    shop.replay(&options).unwrap().map(|event| event.unwrap().event.event_id).collect()
}

#[test]
fn each_selection_gives_its_events_in_the_chosen_order() {
    let shop = shop();
    let first_order = || vec![("orders".to_owned(), "O1".to_owned())];
    assert_eq!(ids(&shop, |_| ()), "apbcd");
    assert_eq!(ids(&shop, |o| o.selection.order = Order::Arrival), "capbd");
    assert_eq!(ids(&shop, |o| o.selection.with_duplicates = true), "aapbcd");
    assert_eq!(
        ids(&shop, |o| (o.selection.with_duplicates, o.selection.order) = (true, Order::Arrival)),
        "capabd"
    );
    assert_eq!(ids(&shop, |o| o.known_at = Some("2".into())), "ac");
    assert_eq!(ids(&shop, |o| o.selection.entities = first_order()), "ac");
    assert_eq!(
        ids(&shop, |o| (o.selection.entities, o.selection.follow_trace) = (first_order(), true)),
        "apc"
    );
    assert_eq!(ids(&shop, |o| o.selection.traces = vec!["T1".into()]), "ap");
    let span = |o: &mut ReplayOptions| {
        o.selection.from = Some(second(30).to_string());
        o.selection.until = Some(second(40).to_string());
    };
    assert_eq!(ids(&shop, span), "c");
    assert_eq!(
        ids(&shop, |o| {
            span(o);
            o.selection.warm_up = true;
        }),
        "ac"
    );
    let large = |o: &mut ReplayOptions| {
        o.selection.entity_type = Some("orders".into());
        o.selection.condition = Some("Amount > 2".into());
    };
    assert_eq!(ids(&shop, large), "cd");
}

#[test]
fn no_event_comes_before_its_predecessor_and_corrections_take_their_originals_place() {
    let shop = shop();
    shop.rows("ALTER ENTITY orders SET (order_by = 'shard_sequence')");
    assert_eq!(ids(&shop, |_| ()), "pbcad");
    shop.void("orders", "b").unwrap();
    shop.append_with([order("c", "O1", 5, "{}")], OnConflict::Correct).unwrap();
    assert_eq!(ids(&shop, |_| ()), "capd");
}

#[test]
fn a_dry_run_gives_the_count_and_the_duration_of_the_pace() {
    let shop = shop();
    let mut options = ReplayOptions::default();
    options.pace.speed = Some(10.0);
    let summary = shop.summarise_replay(&options).unwrap();
    assert_eq!((summary.events, summary.duration), (5, Duration::from_secs(3)));
    assert_eq!(summary.span, Some((second(10), second(40))));
    options.selection.condition = Some("amount > 1".into());
    assert_fails(shop.summarise_replay(&options), &["--where", "amount"]);
}

#[test]
fn shards_share_out_whole_entities_after_traces_are_followed() {
    let shop = Shop::new();
    let event = |number: i64| {
        let mut event = order(&format!("{number},"), &format!("O{}", number % 20), number, "{}");
        event.trace_id = "T1".into();
        event
    };
    shop.append((0..40).map(event)).unwrap();
    let mut all = Vec::new();
    for shard in 1..=3 {
        let ids = ids(&shop, |o| {
            o.selection.entities = vec![("orders".to_owned(), "O1".to_owned())];
            o.selection.follow_trace = true;
            o.selection.shard = Some((shard, 3));
        });
        let numbers: Vec<i64> = ids.split_terminator(',').map(|id| id.parse().unwrap()).collect();
        assert!(!numbers.is_empty() && numbers.is_sorted());
        assert!(numbers.iter().all(|number| numbers.contains(&((number + 20) % 40))));
        all.extend(numbers);
    }
    all.sort();
    assert_eq!(all, (0..40).collect::<Vec<_>>());
    let mut options = ReplayOptions::default();
    options.selection.shard = Some((0, 3));
    assert_fails(shop.replay(&options).map(drop), &["from 1/4"]);
}
