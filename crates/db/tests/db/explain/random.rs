//! A new store that gets the earlier events and only the named ones must give the later result.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use reprise_db::{Event, Maintenance, OnConflict, Position, StoredEvent};

use super::explain;
use crate::support::{Shop, order, second};

const VIEWS: &str = "
    CREATE MATERIALIZED VIEW totals AS SELECT shop, sum(amount) AS total FROM orders GROUP BY shop;
    CREATE MATERIALIZED VIEW windows WITH (watermark_delay = '10s') AS SELECT window_start, sum(amount) AS total
        FROM TUMBLE(history.orders, business_time, INTERVAL '20' SECOND) GROUP BY window_start";

const QUERIES: [&str; 24] = [
    "SELECT shop, sum(amount), count(*) FROM history.orders GROUP BY 1",
    "SELECT shop, sum(amount) FROM history.orders WHERE amount < 3 GROUP BY 1",
    "SELECT event_id, amount FROM history.orders WHERE amount > 1",
    "SELECT shop, max(amount), count(DISTINCT entity_id) FROM history.orders GROUP BY 1",
    "SELECT shop, avg(amount) FROM history.orders GROUP BY 1 HAVING count(*) > 2",
    "SELECT shop, sum(amount) FROM orders GROUP BY 1",
    "SELECT entity_id, shop FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 00:00:40'",
    "SELECT entity_id, amount FROM orders ORDER BY amount DESC, entity_id LIMIT 2",
    "SELECT region, sum(amount) FROM history.orders o JOIN shops s ON o.shop = s.entity_id GROUP BY 1",
    "SELECT region, count(*) FROM shops s LEFT JOIN orders o ON o.shop = s.entity_id GROUP BY 1",
    "SELECT region, count(*) FROM history.orders o JOIN shops FOR BUSINESS_TIME AS OF o.business_time s ON o.shop = s.entity_id GROUP BY 1",
    "SELECT sum(amount) FROM orders WHERE shop IN (SELECT entity_id FROM shops WHERE region = 'EU')",
    "SELECT count(*) FROM (SELECT entity_id FROM shops UNION ALL SELECT shop FROM history.orders)",
    "SELECT window_start, count(*) FROM HOP(history.orders, business_time, INTERVAL '20' SECOND, INTERVAL '40' SECOND) GROUP BY 1",
    "SELECT shop, sum(amount) FROM history.orders GROUP BY ROLLUP (shop)",
    "SELECT entity_id FROM shops s WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.shop = s.entity_id AND amount > 2)",
    "SELECT shop, (SELECT max(region) FROM shops s WHERE s.entity_id = o.shop), sum(amount) FROM orders o GROUP BY 1",
    "SELECT amount FROM history.orders EXCEPT ALL SELECT amount FROM orders",
    "SELECT event_id, sum(amount) OVER (PARTITION BY shop ORDER BY business_time) FROM history.orders WHERE amount > 2",
    "SELECT shop, median(amount) FROM history.orders GROUP BY 1",
    "SELECT DISTINCT ON (shop) shop, amount FROM orders ORDER BY shop, amount",
    "SELECT * FROM totals",
    "SELECT region, sum(total) FROM totals JOIN shops ON shop = entity_id GROUP BY 1",
    "SELECT * FROM windows",
];

fn random_event(random: &mut StdRng) -> Event {
    let id = format!("e{}", random.random_range(0..25));
    let at = random.random_range(0..60);
    let shop = *["north", "south", "west"].choose(random).unwrap();
    let amount = random.random_range(-1..5);
    let region = ["EU", "US"].choose(random).unwrap();
    let payload = match random.random_range(0..5) {
        0 => {
            return Event::new("shops", shop, second(at))
                .with_id(id)
                .with_json(format!(r#"{{"region":"{region}"}}"#));
        }
        1 => format!(r#"{{"amount":{amount}}}"#),
        _ => format!(r#"{{"amount":{amount},"shop":"{shop}"}}"#),
    };
    // Events of one entity at one time would be ordered by numbers that the store gives.
    let mut event = order(&id, &format!("O{}", random.random_range(0..5)), at, &payload);
    event.shard_sequence = random.random_range(1..1_000_000);
    event
}

fn prepared() -> Shop {
    let shop = Shop::new();
    let north = Event::new("shops", "north", second(-1)).with_json(r#"{"region":"EU"}"#);
    shop.append([order("", "O0", -1, r#"{"amount":1,"shop":"north"}"#), north]).unwrap();
    shop
}

fn change(shop: &Shop, random: &mut StdRng) {
    for _ in 0..random.random_range(4..12) {
        let event = random_event(random);
        if random.random_bool(0.85) {
            shop.append_with([event], OnConflict::Correct).unwrap();
        } else {
            drop(shop.void(&event.entity_type, &event.event_id));
        }
    }
}

fn result_after<'a>(events: impl Iterator<Item = &'a StoredEvent>, sql: &str) -> Vec<String> {
    let shop = prepared();
    for stored in events {
        let mut event = stored.event.clone();
        event.global_sequence = 0;
        event.source_system = stored.position.to_string();
        match stored.is_void {
            true => drop(shop.void(&event.entity_type, &event.event_id)),
            false => drop(shop.append_with([event], OnConflict::Correct).unwrap()),
        }
    }
    if ["totals", "windows"].iter().any(|view| sql.contains(view)) {
        shop.rows(VIEWS);
    }
    let mut rows = shop.rows(sql);
    rows.sort();
    rows
}

#[test]
fn the_named_events_give_the_later_result_and_each_is_needed() {
    let seeds = std::env::var("REPRISE_EXPLAIN_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let random = &mut StdRng::seed_from_u64(seed);
        let shop = prepared();
        shop.rows(VIEWS);
        change(&shop, random);
        shop.maintain(&Maintenance::archive_only()).unwrap();
        let from = shop.version().unwrap();
        change(&shop, random);
        let mut subscription = shop.subscribe(Position(2)).unwrap();
        let events: Vec<StoredEvent> =
            std::iter::from_fn(|| subscription.next_within(Default::default()).unwrap()).collect();
        for sql in QUERIES {
            let found = explain(&shop, sql, from).unwrap();
            let named: Vec<i64> = found.events.iter().map(|event| event.position).collect();
            let with = |named: &[i64]| {
                let is_given =
                    |it: &&StoredEvent| it.version <= from || named.contains(&it.position.0);
                result_after(events.iter().filter(is_given), sql)
            };
            let mut later = shop.rows(sql);
            let place = format!("seed {seed}: {sql}: {}", found.to_json());
            later.sort();
            assert!(found.is_exact && found.event_count == named.len(), "{place}");
            assert_eq!(with(&named), later, "{place}");
            if let Some(left_out) = named.choose(random) {
                let others: Vec<i64> = named.iter().copied().filter(|it| it != left_out).collect();
                assert_ne!(with(&others), later, "{left_out} is not needed: {place}");
            }
        }
    }
}
