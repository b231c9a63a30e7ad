//! What an audit finds, and what it leaves alone.

use reprise_db::{BusinessTime, Event, OnConflict};
use reprise_engine::inspect::Audit;

use crate::support::{Shop, order};

fn findings(shop: &Shop, since: Option<&str>) -> Vec<String> {
    let audit = Audit { entity_type: None, since: since.map(str::to_owned) };
    let found = shop.engine().audit(audit, None).unwrap().findings;
    found
        .iter()
        .map(|it| format!("{} {} {}: {}", it.kind, it.source, it.count, it.example))
        .collect()
}

fn numbered(source: &str, entity: &str, at: i64, global: i64, shard: i32) -> Event {
    let mut event = order(&format!("{source}{at}"), entity, at, "{}");
    event.source_system = source.into();
    event.global_sequence = global;
    event.shard_sequence = shard;
    event
}

#[test]
fn late_events_corrections_and_sparse_or_shared_counters_are_no_findings() {
    let [snowflakes, shared, own] = [(); 3].map(|()| Shop::new());
    snowflakes.append([3, 1, 2].map(|at| numbered("a", "O1", at, at << 22, at as i32))).unwrap();
    snowflakes
        .append_with([numbered("a", "O1", 2, 2 << 22, 2).with_type("Fixed")], OnConflict::Correct)
        .unwrap();
    shared
        .append((1..=20).map(|at| numbered(["a", "b"][at as usize % 3 % 2], "O1", at, at, 0)))
        .unwrap();
    own.append((1..=20).flat_map(|at| ["a", "b"].map(|it| numbered(it, "O1", at, at, 0)))).unwrap();
    own.append([1, 0, 3].map(|shard| numbered("c", "O2", shard.into(), 0, shard))).unwrap();
    for shop in [snowflakes, shared, own, Shop::new()] {
        assert_eq!(findings(&shop, None), [] as [&str; 0]);
    }
}

#[test]
fn each_kind_is_found_with_its_count_and_its_first_case() {
    let shop = Shop::new();
    shop.append(
        [(1, 1), (2, 2), (3, 5), (4, 5), (0, 6)]
            .map(|(at, shard)| numbered("app", "O1", at, 0, shard)),
    )
    .unwrap();
    shop.append([1, 2, 3, 5].map(|at| numbered("till", "O2", at, at, 0))).unwrap();
    let future = Event::new("orders", "O3", BusinessTime::from_unix(4_000_000_000, 0).unwrap());
    let status = |id: &str, at: i64, status: &str| {
        order(id, "O4", at, &format!(r#"{{"status":"{status}"}}"#))
    };
    shop.append([future.with_id("future"), status("new", 1, "NEW"), status("sent", 2, "SENT")])
        .unwrap();
    shop.append_with([status("new", 1, "NEW"), status("new", 1, "OTHER")], OnConflict::Reject)
        .unwrap();
    shop.rows(
        "ALTER ENTITY orders SET (state_field = 'status', transitions = 'NEW -> PAID -> SENT')",
    );
    let found = findings(&shop, None);
    let expected = [
        "gap app 2: shard_sequence of O1 goes from 2 to 5, at event app3",
        "repeat app 1: shard_sequence of O1 is 5 again, at event app4",
        "clock_backwards app 1: event app0 follows by shard_sequence of O1, and its time goes back",
        "gap till 1: global_sequence goes from 3 to 5, at event till5",
        "clock_ahead  1: event future says 2096",
        "conflict  1: event new at version 4",
        "retry  1: event new at version 4",
        "rejected  1: event sent would take O4 from NEW to SENT",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    assert!(
        found.iter().zip(expected).all(|(found, start)| found.starts_with(start)),
        "{found:#?}"
    );
    assert_eq!(findings(&shop, Some("3")), found[5..7]);
    let lateness = shop.engine().audit(Audit::default(), None).unwrap().lateness;
    let sources: Vec<_> = lateness.iter().map(|it| (it.source.to_string(), it.events)).collect();
    assert_eq!(sources, [("app".into(), 5), ("till".into(), 4), (String::new(), 3)]);
}
