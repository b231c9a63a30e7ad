//! A branch with random edits, against a new store that got the edited events in the originals' places.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use reprise_db::{Database, Edit, EditOptions, Event, Payload};
use serde_json::Value as Json;

use super::random::{Change, TABLES, commit, disturb, on_top, pick, stream, windowed_totals};
use super::seeds;
use crate::support::{Shop, rows_of, second};

const POLICIES: [&str; 5] = [
    "",
    "watermark_delay = '1s', allowed_lateness = '2s'",
    "watermark_delay = '1s', watermark_events = 3",
    "watermark_delay = '1s', watermark_by = 'entity_type'",
    "watermark_delay = '1s', emit = 'on_close'",
];
const READS: [&str; 8] = [
    "SELECT * FROM lower",
    "SELECT * FROM upper",
    "SELECT * FROM other",
    "SELECT event_id, entity_id, business_time, k, n FROM history.orders",
    "SELECT event_id, entity_id, business_time, k, n FROM history.users",
    "SELECT entity_id, business_time, k, n FROM orders",
    "SELECT entity_id, business_time, k, n FROM users",
    "SELECT event_id FROM late_events('lower')",
];

/// The log that a new store would need to get.
struct History(Vec<Change>);

fn id_of(change: &Change) -> &str {
    match change {
        Change::Put(event) => &event.event_id,
        Change::Void(_, id) => id,
    }
}

impl History {
    /// The first two events give both types their fields, and so they stay.
    fn current(&self) -> BTreeMap<String, Event> {
        let mut current = BTreeMap::new();
        for change in &self.0 {
            match change {
                Change::Put(event) => current.insert(event.event_id.clone(), (**event).clone()),
                Change::Void(_, id) => current.remove(id),
            };
        }
        current.retain(|id, _| !matches!(id.as_str(), "0" | "1"));
        current
    }

    fn replace(&mut self, id: &str, event: Option<Event>) {
        let first = self.0.iter().position(|change| id_of(change) == id).unwrap_or(self.0.len());
        self.0.retain(|change| id_of(change) != id);
        self.0.splice(first..first, event.map(|event| Change::Put(event.into())));
    }
}

fn payload(event: &Event) -> Json {
    let Payload::Json(text) = &event.payload else { unreachable!() };
    serde_json::from_str(text).unwrap()
}

fn edit_at_random(branch: &Database, history: &mut History, random: &mut StdRng, turn: i64) {
    let current = history.current();
    let Some(mut event) = current.values().choose(random).cloned() else { return };
    let id = event.event_id.clone();
    let entity_type = event.entity_type.clone();
    let n = random.random_range(0..8);
    let condition = format!("n = {n} AND event_id NOT IN ('0', '1')");
    let mut chosen = current
        .values()
        .filter(|it| it.entity_type == entity_type && payload(it)["n"] == n)
        .peekable();
    match random.random_range(0..7) {
        0 => {
            branch.void(&entity_type, &id).unwrap();
            return history.replace(&id, None);
        }
        1 if chosen.peek().is_some() => {
            chosen.for_each(|event| history.replace(&event.event_id, None));
            let edit = Edit::VoidWhere { entity_type, condition };
            return drop(branch.edit(&edit, &EditOptions::default()).unwrap());
        }
        2 if chosen.peek().is_some() => {
            for event in chosen {
                let mut payload = payload(event);
                payload["n"] = ((n + 3) % 8).into();
                let corrected = event.clone().with_json(payload.to_string());
                history.replace(&event.event_id, Some(corrected));
            }
            let edit =
                Edit::Correct { entity_type, condition, assignments: "n = (n + 3) % 8".into() };
            return drop(branch.edit(&edit, &EditOptions::default()).unwrap());
        }
        3 => event.event_id = format!("new-{turn}"),
        4 => event.business_time = second(random.random_range(-9..60)),
        5 => event.entity_id = pick(random, &["a", "b", "c", "d"]).into(),
        _ => {}
    }
    let event = event.with_json(format!(r#"{{"k":"b","n":{n},"turn":{turn}}}"#));
    commit(branch, &[Change::Put(event.clone().into())]);
    history.replace(&event.event_id.clone(), Some(event));
}

fn table(random: &mut StdRng) -> String {
    format!("SELECT k, n, business_time AS t FROM {}", pick(random, &TABLES))
}

fn answers(line: &Database, has_watermark: bool) -> Vec<Vec<String>> {
    let sorted = |sql: &&str| {
        let mut rows = rows_of(line, sql);
        rows.sort();
        rows
    };
    READS[..READS.len() - usize::from(!has_watermark)].iter().map(sorted).collect()
}

#[test]
fn a_branch_equals_a_store_that_got_the_edited_events_from_the_start() {
    let mut late_seen = 0;
    // In seed 39 an event moves to an entity that has a later one of the same time.
    for seed in seeds(12).chain([39]) {
        let mut shop = Shop::new();
        let random = &mut StdRng::seed_from_u64(seed);
        let mut changes = stream(random, 50);
        let input = table(random);
        let policy = pick(random, &POLICIES);
        let lower = windowed_totals(random, &input);
        let other = on_top(random, &mut table);
        let upper = on_top(random, &mut |_| "SELECT * FROM lower".to_owned());
        let create = |shop: &Shop| {
            shop.create_view("lower", policy, &lower);
            shop.create_view("upper", "", &upper);
            shop.create_view("other", "", &other);
        };
        let answers = |line: &Database| answers(line, !policy.is_empty());
        let case = format!("seed {seed}, {policy}\n{lower}\n{upper}\n{other}");
        let later = changes.split_off(40);
        commit(&shop, &changes[..4]);
        create(&shop);
        for changes in changes[4..].chunks(9) {
            commit(&shop, changes);
            disturb(&mut shop, random);
        }
        let at_fork = answers(&shop);
        let version = shop.version().unwrap();
        let (early, late) = later.split_at(random.random_range(0..2) * 5);
        commit(&shop, early);
        disturb(&mut shop, random);
        shop.rows(&format!("CREATE BRANCH trial AS OF {version}"));
        commit(&shop, late);
        let on_main_line = answers(&shop);
        assert_eq!(answers(&shop.on_branch("trial").unwrap()), at_fork, "{case}");

        let mut history = History(changes);
        for round in 0..3 {
            for turn in round * 4..round * 4 + random.random_range(1..5) {
                edit_at_random(&shop.on_branch("trial").unwrap(), &mut history, random, turn);
            }
            if random.random() {
                shop.on_branch("trial").unwrap().refresh_views().unwrap();
            }
            disturb(&mut shop, random);
            let new = Shop::new();
            commit(&new, &history.0);
            create(&new);
            let found = answers(&shop.on_branch("trial").unwrap());
            let expected = answers(&new);
            for (read, (found, expected)) in READS.iter().zip(found.iter().zip(&expected)) {
                assert_eq!(found, expected, "{read} in round {round} of {case}");
            }
            late_seen += expected.get(READS.len() - 1).map_or(0, Vec::len);
        }
        assert_eq!(answers(&shop), on_main_line, "{case}");
    }
    assert!(late_seen > 20, "only {late_seen} events were late");
}
