//! Random filters and time clauses, against a list of events and loops over it.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use reprise_db::{Maintenance, OnConflict, RecordTime};

use crate::support::{Shop, order, second};

#[derive(Clone)]
struct Logged {
    id: u32,
    entity: u32,
    at: i64,
    /// The inner `None` is an explicit null.
    amount: Option<Option<i64>>,
    is_void: bool,
    position: i64,
    version: i64,
    record_time: RecordTime,
}

fn random_history(random: &mut StdRng) -> (Shop, Vec<Logged>) {
    let shop = Shop::new();
    let mut log = Vec::<Logged>::new();
    for step in 0..60 {
        let id = if step > 5 && random.random_bool(0.2) {
            log[random.random_range(0..step)].id
        } else {
            step as u32
        };
        let earlier = log.iter().rfind(|event| event.id == id).cloned();
        let is_void = earlier.as_ref().is_some_and(|earlier| !earlier.is_void) && random.random();
        let entity = random.random_range(0..6);
        let at = random.random_range(0..40);
        let amount = (step == 0 || random.random_bool(0.7))
            .then(|| (step == 0 || random.random_bool(0.8)).then(|| random.random_range(0..100)));
        let member = amount.map(|amount| format!(r#","amount":{}"#, serde_json::json!(amount)));
        let payload = format!(r#"{{"step":{step}{}}}"#, member.unwrap_or_default());
        let event = order(&id.to_string(), &format!("O{entity}"), at, &payload);
        let answer = match is_void {
            true => shop.void("orders", &id.to_string()).unwrap(),
            false => shop.append_with([event], OnConflict::Correct).unwrap().answers.remove(0),
        };
        let position = answer.position.0;
        let version = answer.version.0;
        let record_time = answer.record_time;
        log.push(Logged { id, entity, at, amount, is_void, position, version, record_time });
        match random.random_range(0..25) {
            0 => drop(shop.maintain(&Maintenance::all()).unwrap()),
            1..4 => drop(shop.maintain(&Maintenance::archive_only()).unwrap()),
            _ => {}
        }
    }
    (shop, log)
}

/// A row of either table: entity, business time, position, version, amount.
type Row = (u32, i64, i64, i64, Option<i64>);
type Test = Box<dyn Fn(&Row) -> bool>;

fn random_condition(random: &mut StdRng) -> (String, Test) {
    let entity = random.random_range(0..7);
    let number = random.random_range(0..60);
    let time = second(number);
    match random.random_range(0..10) {
        0 => (format!("entity_id = 'O{entity}'"), Box::new(move |row| row.0 == entity)),
        1 => (
            format!("entity_id IN ('O1', 'O{entity}')"),
            Box::new(move |row| [1, entity].contains(&row.0)),
        ),
        2 => (format!("business_time >= '{time}'"), Box::new(move |row| row.1 >= number)),
        3 => (format!("'{time}' > business_time"), Box::new(move |row| row.1 < number)),
        4 => (format!("position <= {number}"), Box::new(move |row| row.2 <= number)),
        5 => (
            format!("_version BETWEEN {number} AND {number} + 20"),
            Box::new(move |row| (number..=number + 20).contains(&row.3)),
        ),
        6 => (format!("amount > {number}"), Box::new(move |row| row.4 > Some(number))),
        7 => ("amount IS NULL".into(), Box::new(|row| row.4.is_none())),
        kind => {
            let (left, is_left) = random_condition(random);
            let (right, is_right) = random_condition(random);
            match kind {
                8 => (
                    format!("({left} OR {right})"),
                    Box::new(move |row| is_left(row) || is_right(row)),
                ),
                _ => (
                    format!("({left} AND {right})"),
                    Box::new(move |row| is_left(row) && is_right(row)),
                ),
            }
        }
    }
}

/// The current events among `known`, in entity order.
fn current(known: &[Logged], happened_by: i64) -> Vec<Logged> {
    let newest: BTreeMap<u32, &Logged> = known.iter().map(|event| (event.id, event)).collect();
    let mut events: Vec<Logged> = newest
        .into_values()
        .filter(|event| !event.is_void && event.at <= happened_by)
        .cloned()
        .collect();
    events.sort_by_key(|event| (event.entity, event.at));
    events
}

#[test]
fn filters_and_time_clauses_give_the_rows_of_a_naive_scan() {
    for seed in 0..4 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (shop, log) = random_history(random);
        // The order of ties is the store's choice of shard sequence, which other tests pin.
        let ties: Vec<i64> = shop
            .rows("SELECT shard_sequence FROM events ORDER BY position")
            .iter()
            .map(|number| number.parse().unwrap())
            .collect();
        let first_position = |id: u32| log.iter().find(|event| event.id == id).unwrap().position;
        if seed % 2 == 1 {
            // A rule that no event meets makes later versions take the fold's general path.
            shop.rows("ALTER ENTITY orders SET (delete_on = 'Never')");
        }
        for _ in 0..60 {
            let last = random.random_range(0..log.len());
            let (known, system) = match random.random_range(0..4) {
                0 => (&log[..=last], format!("VERSION AS OF {}", log[last].version)),
                1 => (&log[..=last], format!("FOR SYSTEM_TIME AS OF '{}'", log[last].record_time)),
                _ => (&log[..], String::new()),
            };
            let bound = random.random::<bool>().then(|| random.random_range(0..40));
            let business =
                bound.map(|bound| format!("FOR BUSINESS_TIME AS OF '{}'", second(bound)));
            let mut events = current(known, bound.unwrap_or(i64::MAX));
            events.sort_by_key(|event| {
                (
                    event.entity,
                    event.at,
                    ties[event.position as usize - 1],
                    first_position(event.id),
                )
            });
            let row = |event: &Logged, amount| {
                (event.entity, event.at, event.position, event.version, amount)
            };
            let history = events.iter().map(|event| row(event, event.amount.flatten())).collect();
            let entities = events.chunk_by(|a, b| a.entity == b.entity).map(|events| {
                row(
                    events.last().unwrap(),
                    events.iter().rev().find_map(|event| event.amount).flatten(),
                )
            });
            for (table, mut rows) in
                [("history.orders", history), ("orders", entities.collect::<Vec<Row>>())]
            {
                let (condition, holds) = random_condition(random);
                rows.retain(holds);
                rows.sort_by_key(|row| row.2);
                let text = |row: &Row| format!("O{}|{}|{}", row.0, row.2, row.4.unwrap_or(-1));
                let sql = format!(
                    "SELECT entity_id, position, coalesce(amount, -1) FROM {table} {} {system} WHERE {condition} ORDER BY position",
                    business.as_deref().unwrap_or_default()
                );
                assert_eq!(
                    shop.rows(&sql),
                    rows.iter().map(text).collect::<Vec<_>>(),
                    "seed {seed}: {sql}"
                );
            }
        }
    }
}
