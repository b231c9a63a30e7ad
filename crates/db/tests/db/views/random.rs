//! Random queries on random streams: out of order, repeated, corrected and voided.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use reprise_db::{Database, Event, Maintenance, OnConflict};

use super::seeds;
use crate::support::{Shop, second};

pub(super) const TABLES: [&str; 4] = ["history.orders", "history.users", "orders", "users"];
const TOTALS: [&str; 16] = [
    "count(*)",
    "count(n)",
    "sum(n)",
    "min(n)",
    "max(n)",
    "avg(n) * 100",
    "count(DISTINCT n)",
    "sum(DISTINCT n)",
    "approx_distinct(n)",
    "sum(n * CAST(0.1 AS DOUBLE)) * 10",
    "max(n) FILTER (WHERE n < 5) - min(n)",
    "median(n) * 2",
    "bit_xor(n)",
    "last_value(n ORDER BY t, n)",
    "first_value(n ORDER BY k DESC, n NULLS FIRST) FILTER (WHERE n <> 1)",
    "length(string_agg(repeat('x', n), ',' ORDER BY t)) + array_agg(n ORDER BY t DESC, n)[1]",
];
const OVER: [&str; 6] = [
    "lag(n) OVER (PARTITION BY k ORDER BY t, n)",
    "lead(n, 2, 9) OVER (ORDER BY t DESC, n, k)",
    "sum(n) OVER (PARTITION BY k ORDER BY t)",
    "max(n) OVER (PARTITION BY t ORDER BY k, n ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)",
    "count(*) OVER (ORDER BY t RANGE INTERVAL '5' SECOND PRECEDING)",
    "rank() OVER (PARTITION BY k ORDER BY n) + dense_rank() OVER (ORDER BY k, n)",
];
/// The outer rows are `a`, and `{}` stands for the subquery's table.
const SUBQUERIES: [&str; 6] = [
    "EXISTS (SELECT 1 FROM ({}) b WHERE b.k = a.k AND b.n = a.n)",
    "NOT EXISTS (SELECT 1 FROM ({}) b WHERE b.k = a.k AND b.t BETWEEN a.t AND a.t + INTERVAL '5' SECOND)",
    "EXISTS (SELECT 1 FROM ({}) b WHERE b.n > a.n + 3)",
    "a.n NOT IN (SELECT b.n FROM ({}) b WHERE b.k = 'a' AND b.n < 4)",
    "a.n >= (SELECT avg(b.n) FROM ({}) b)",
    "a.n > ALL (SELECT b.n - 5 FROM ({}) b WHERE b.k <> a.k)",
];

pub(super) fn pick<'a>(random: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(random).unwrap()
}

fn windows(random: &mut StdRng, table: &str) -> String {
    match random.random_range(0..4) {
        0 => format!("TUMBLE(({table}), t, INTERVAL '10' SECOND)"),
        1 => format!("HOP(({table}), t, INTERVAL '4' SECOND, INTERVAL '12' SECOND)"),
        2 => format!("CUMULATE(({table}), t, INTERVAL '5' SECOND, INTERVAL '20' SECOND)"),
        _ => format!("SESSION(({table}) PARTITION BY k, t, INTERVAL '4' SECOND)"),
    }
}

pub(super) fn windowed_totals(random: &mut StdRng, table: &str) -> String {
    let total = pick(random, &TOTALS);
    let windows = windows(random, table);
    let condition = pick(random, &["true", "n > 2", "date_part('second', window_end) < 40"]);
    format!(
        "SELECT k, CAST({total} AS BIGINT) AS n, window_end AS t FROM {windows} WHERE {condition} GROUP BY k, window_start, window_end"
    )
}

/// Rows that are neither grouped nor ranked. Like every query here it has the columns `k`, `n` and `t`.
fn rows(random: &mut StdRng, inner: &mut dyn FnMut(&mut StdRng) -> String) -> String {
    let left = inner(random);
    let join = pick(random, &["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
    let joined = "SELECT coalesce(a.k, b.k) AS k, coalesce(a.n, 1) + coalesce(b.n, 2) AS n, a.t";
    match random.random_range(0..7) {
        6 => format!("SELECT k, unnest([n, n * 2]) AS n, t FROM ({left})"),
        0 => format!("SELECT upper(k) AS k, n % 4 AS n, t FROM ({left}) WHERE n <> 3 OR k = 'a'"),
        1 => format!("SELECT * FROM ({left}) UNION ALL SELECT * FROM ({})", inner(random)),
        2 => format!(
            "{joined} FROM ({left}) a {join} ({}) b ON a.k = b.k AND a.n = b.n",
            inner(random)
        ),
        3 => format!(
            "{joined} FROM ({left}) a {join} ({}) b ON a.t = b.t AND a.n < b.n",
            inner(random)
        ),
        4 => format!(
            "{joined} FROM ({left}) a {join} ({}) b ON a.k = b.k AND b.t BETWEEN a.t - INTERVAL '2' SECOND AND a.t + INTERVAL '5' SECOND",
            inner(random)
        ),
        _ => format!(
            "{joined} FROM ({left}) a {} users FOR BUSINESS_TIME AS OF a.t AS b ON b.entity_id = a.k",
            pick(random, &["JOIN", "LEFT JOIN"])
        ),
    }
}

fn table(random: &mut StdRng) -> String {
    match random.random_range(0..9) {
        0 => "SELECT entity_id AS k, position % 5 AS n, business_time AS t FROM events".to_owned(),
        _ => format!("SELECT k, n, business_time AS t FROM {}", pick(random, &TABLES)),
    }
}

pub(super) fn on_top(random: &mut StdRng, inner: &mut dyn FnMut(&mut StdRng) -> String) -> String {
    if random.random_bool(0.35) {
        return rows(random, inner);
    }
    let input = inner(random);
    let total = format!("CAST({} AS BIGINT) AS n", pick(random, &TOTALS));
    match random.random_range(0..18) {
        17 => format!(
            "SELECT k, n, t FROM ({input}) MATCH_RECOGNIZE (PARTITION BY k ORDER BY t, n
             MEASURES CAST(sum(b.n) AS BIGINT) AS n, a.t AS t AFTER MATCH SKIP TO NEXT ROW
             PATTERN (a b+) WITHIN INTERVAL '20' SECOND DEFINE b AS b.n >= a.n)"
        ),
        9 | 10 => {
            format!("SELECT k, CAST({} AS BIGINT) AS n, t FROM ({input})", pick(random, &OVER))
        }
        11..14 => {
            let condition = pick(random, &SUBQUERIES).replace("{}", &inner(random));
            format!("SELECT * FROM ({input}) a WHERE {condition}")
        }
        14 => format!(
            "SELECT k, {total}, t FROM ({input}) GROUP BY {} (k, t)",
            pick(random, &["ROLLUP", "CUBE"])
        ),
        15 => format!("SELECT DISTINCT ON (k) k, n, t FROM ({input}) ORDER BY k, t DESC, n"),
        16 => format!(
            "SELECT k, n, t FROM ({input}) {} SELECT k, n, t FROM ({})",
            pick(random, &["EXCEPT ALL", "INTERSECT ALL"]),
            inner(random)
        ),
        0 => {
            format!("SELECT k, {total}, max(t) AS t FROM ({input}) GROUP BY k HAVING count(*) <> 2")
        }
        1 => format!("SELECT min(k) AS k, {total}, t FROM ({input}) GROUP BY t"),
        2 => format!("SELECT max(k) AS k, {total}, min(t) AS t FROM ({input})"),
        3 => format!("SELECT DISTINCT k, n, date_trunc('minute', t) AS t FROM ({input})"),
        4 => format!(
            "SELECT k, n + CAST(place AS BIGINT) AS n, t FROM (SELECT *, {} AS place FROM ({input})) WHERE place <= 2",
            pick(
                random,
                &[
                    "row_number() OVER (PARTITION BY k ORDER BY n DESC, t)",
                    "rank() OVER (PARTITION BY t ORDER BY n)",
                    "dense_rank() OVER (ORDER BY n NULLS FIRST)"
                ]
            )
        ),
        5 => format!(
            "SELECT * FROM (SELECT * FROM ({input}) ORDER BY n, t DESC, k LIMIT 4 OFFSET {})",
            random.random_range(0..2)
        ),
        6 => format!("SELECT k, n, window_start AS t FROM {}", windows(random, &input)),
        _ => windowed_totals(random, &input),
    }
}

fn query(random: &mut StdRng, depth: u32) -> String {
    if depth == 0 { table(random) } else { on_top(random, &mut |random| query(random, depth - 1)) }
}

pub(super) enum Change {
    Put(Box<Event>),
    Void(&'static str, String),
}

/// The first two events give both types their fields.
pub(super) fn stream(random: &mut StdRng, length: usize) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut voided = Vec::new();
    // Until the first correction, views keep less.
    let only_new = random.random_range(5..length);
    for step in 0..length {
        let id = if step > only_new && random.random_bool(0.4) {
            random.random_range(0..step)
        } else {
            step
        };
        let entity_type = ["orders", "users", "orders"][id % 3];
        let is_known = changes
            .iter()
            .any(|change| matches!(change, Change::Put(event) if event.event_id == id.to_string()));
        if is_known && !voided.contains(&id) && random.random() {
            voided.push(id);
            changes.push(Change::Void(entity_type, id.to_string()));
            continue;
        }
        let k = pick(random, &["a", "b", "c"]);
        let n = random.random_range(0..8);
        let payload = match random.random_range(0..if step < 2 { 1 } else { 10 }) {
            8 => format!(r#"{{"k":"{k}","n":null}}"#),
            9 => format!(r#"{{"n":{n}}}"#),
            _ => format!(r#"{{"k":"{k}","n":{n}}}"#),
        };
        let at = second(step as i64 - random.random_range(0..4i64).pow(random.random_range(1..4)));
        let event = Event::new(entity_type, pick(random, &["a", "b", "c", "d"]), at)
            .with_id(id.to_string())
            .with_json(&payload);
        changes.extend(
            (0..1 + usize::from(random.random_bool(0.1)))
                .map(|_| Change::Put(Box::new(event.clone()))),
        );
    }
    changes
}

/// Appends between two voids go in one commit.
pub(super) fn commit(shop: &Database, changes: &[Change]) {
    for run in changes.chunk_by(|one, next| matches!((one, next), (Change::Put(_), Change::Put(_))))
    {
        if let [Change::Void(entity_type, id)] = run {
            shop.void(entity_type, id).unwrap();
        } else {
            let events = run.iter().filter_map(|change| {
                if let Change::Put(event) = change { Some((**event).clone()) } else { None }
            });
            shop.append_with(events, OnConflict::Correct).unwrap();
        }
    }
}

pub(super) fn disturb(shop: &mut Shop, random: &mut StdRng) {
    match random.random_range(0..8) {
        0 => drop(shop.maintain(&Maintenance::all()).unwrap()),
        1 => drop(shop.refresh_views().unwrap()),
        2 => shop.reopen(),
        3 => shop.database = shop.database.clone().with_view_memory(2000),
        _ => {}
    }
}

#[test]
fn a_view_equals_its_query_after_every_commit() {
    let mut rows_seen = 0;
    for seed in seeds(12) {
        let mut shop = Shop::new();
        let random = &mut StdRng::seed_from_u64(seed);
        let changes = stream(random, 40);
        commit(&shop, &changes[..4]);
        shop.rows(pick(
            random,
            &[
                "SELECT 1",
                "ALTER ENTITY users SET (order_by = 'shard_sequence')",
                "ALTER ENTITY users SET (fold.n = 'max')",
            ],
        ));
        let (lower, upper, other) = (
            query(random, 1),
            on_top(random, &mut |_| "SELECT * FROM lower".to_owned()),
            query(random, 2),
        );
        let views = [
            ("lower", &lower, lower.clone()),
            ("upper", &upper, upper.replace("SELECT * FROM lower", &lower)),
            ("other", &other, other.clone()),
        ];
        views.iter().for_each(|(name, query, _)| shop.create_view(name, "", query));
        let mut answers = Vec::new();
        for changes in changes[4..].chunks(random.random_range(3..7)) {
            commit(&shop, changes);
            disturb(&mut shop, random);
            for (name, _, batch) in &views {
                let version = shop.version().unwrap();
                let expected = shop.sorted(batch);
                assert_eq!(
                    shop.sorted(&format!("SELECT * FROM {name}")),
                    expected,
                    "seed {seed}, version {version}: {batch}"
                );
                rows_seen += expected.len();
                answers.push((name, version, expected));
            }
        }
        let (name, version, then) = answers.choose(random).unwrap();
        assert_eq!(
            shop.sorted(&format!("SELECT * FROM {name} VERSION AS OF {version}")),
            *then,
            "seed {seed}"
        );
        let followed = follow(
            then,
            shop.rows(&format!("SELECT _change_type, k, n, t FROM changelog('{name}', {version})")),
        );
        assert_eq!(followed, shop.sorted(&format!("SELECT * FROM {name}")), "seed {seed}");
    }
    assert!(rows_seen > 40 * seeds(12).count(), "the queries gave only {rows_seen} rows");
}

fn follow(rows: &[String], changelog: Vec<String>) -> Vec<String> {
    let mut counts = BTreeMap::<String, usize>::new();
    for change in rows.iter().map(|row| format!("insert|{row}")).chain(changelog) {
        let (kind, row) = change.split_once('|').unwrap();
        let count = counts.entry(row.to_owned()).or_default();
        *count = if kind == "insert" {
            *count + 1
        } else {
            count.checked_sub(1).expect("it deletes a row that is not there")
        };
    }
    counts.into_iter().flat_map(|(row, count)| std::iter::repeat_n(row, count)).collect()
}

#[test]
fn batches_and_restarts_change_neither_rows_nor_late_events() {
    let mut late_seen = 0;
    for seed in seeds(12) {
        let random = &mut StdRng::seed_from_u64(seed);
        let changes = stream(random, 45);
        let input = if random.random() { table(random) } else { rows(random, &mut table) };
        let lower = windowed_totals(random, &input);
        let upper = on_top(random, &mut |_| "SELECT * FROM lower".to_owned());
        let policy = pick(
            random,
            &[
                "allowed_lateness = '2s'",
                "watermark_events = 3",
                "watermark_by = 'entity_type'",
                "emit = 'on_close'",
            ],
        );
        let create = |shop: &Shop| {
            shop.create_view("lower", &format!("watermark_delay = '1s', {policy}"), &lower);
            shop.create_view("upper", "", &upper);
        };
        let mut live = Shop::new();
        let at_once = Shop::new();
        commit(&live, &changes[..4]);
        create(&live);
        for change in changes[4..].chunks(1) {
            commit(&live, change);
            live.rows("SELECT * FROM system.views");
            disturb(&mut live, random);
        }
        commit(&at_once, &changes);
        create(&at_once);
        let late = "SELECT position, event_id FROM late_events('lower')";
        for read in ["SELECT * FROM lower", "SELECT * FROM upper", late] {
            assert_eq!(
                live.sorted(read),
                at_once.sorted(read),
                "seed {seed}, {policy}: {read}\n{lower}\n{upper}"
            );
        }
        assert_eq!(
            live.sorted("SELECT * FROM upper"),
            live.sorted(&upper),
            "seed {seed}, {policy}: {lower}\n{upper}"
        );
        late_seen += live.rows(late).len();
    }
    assert!(late_seen > 20, "only {late_seen} events were late");
}
