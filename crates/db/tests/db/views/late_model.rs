//! Windows with a watermark, against a model that keeps every event of every window.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{seconds, seeds};
use crate::support::Shop;

const GAP: i64 = 4;
const SHAPES: [&str; 4] = [
    "TUMBLE(history.orders, business_time, INTERVAL '10' SECOND)",
    "HOP(history.orders, business_time, INTERVAL '4' SECOND, INTERVAL '12' SECOND)",
    "CUMULATE(history.orders, business_time, INTERVAL '5' SECOND, INTERVAL '20' SECOND)",
    "SESSION(history.orders PARTITION BY entity_id, business_time, INTERVAL '4' SECOND)",
];

#[derive(Clone, Copy, PartialEq)]
struct Row {
    entity: u32,
    at: i64,
    n: i64,
}

/// Rows by start, end and entity.
type Windows = BTreeMap<(i64, i64, u32), Vec<Row>>;

#[derive(Default)]
struct Model {
    shape: usize,
    /// For sessions only the closed ones.
    windows: Windows,
    in_open_sessions: Vec<Row>,
    late: BTreeSet<i64>,
}

fn sessions(rows: &[Row]) -> Windows {
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| (row.entity, row.at));
    let sessions = rows.chunk_by(|one, next| one.entity == next.entity && next.at - one.at < GAP);
    sessions
        .map(|rows| ((rows[0].at, rows[rows.len() - 1].at + GAP, rows[0].entity), rows.to_vec()))
        .collect()
}

fn change(rows: &mut Vec<Row>, row: Row, adds: bool) -> bool {
    if adds {
        rows.push(row);
        return true;
    }
    rows.iter().position(|other| *other == row).map(|index| rows.remove(index)).is_some()
}

impl Model {
    /// Windows that end by `bound` are closed.
    fn apply(&mut self, row: Row, adds: bool, bound: i64, position: i64) {
        let spans = (0..300).map(|start| match self.shape {
            0 => (start * 10, start * 10 + 10),
            1 => (start * 4, start * 4 + 12),
            _ => (start / 4 * 20, start * 5 + 5),
        });
        let mut missed = false;
        if self.shape < 3 {
            for (start, end) in
                spans.filter(|(start, end)| (*start..*end).contains(&row.at)).collect::<Vec<_>>()
            {
                missed |= end <= bound
                    || !change(
                        self.windows.entry((start, end, row.entity)).or_default(),
                        row,
                        adds,
                    );
            }
        } else {
            self.close_sessions(bound);
            let joins_closed = self.windows.keys().any(|(start, end, entity)| {
                *entity == row.entity && start - GAP < row.at && row.at < *end
            });
            let with_it = sessions(&[&self.in_open_sessions[..], &[row]].concat());
            let would_be_closed =
                with_it.iter().any(|((_, end, _), rows)| rows.contains(&row) && *end <= bound);
            missed =
                joins_closed || would_be_closed || !change(&mut self.in_open_sessions, row, adds);
        }
        self.late.extend(missed.then_some(position));
    }

    fn close_sessions(&mut self, bound: i64) {
        let (closed, open): (Windows, Windows) = sessions(&self.in_open_sessions)
            .into_iter()
            .partition(|((_, end, _), _)| *end <= bound);
        self.windows.extend(closed);
        self.in_open_sessions = open.into_values().flatten().collect();
    }

    fn rows(&self, shown_through: i64) -> Vec<String> {
        let all = self.windows.clone().into_iter().chain(sessions(&self.in_open_sessions));
        let text = |((start, end, entity), rows): ((i64, i64, u32), Vec<Row>)| {
            let values = rows.iter().map(|row| row.n);
            let most = values.clone().max()?;
            let distinct = values.clone().collect::<BTreeSet<_>>().len();
            (end <= shown_through).then(|| {
                format!(
                    "{start}|{end}|O{entity}|{}|{}|{most}|{distinct}",
                    rows.len(),
                    values.sum::<i64>()
                )
            })
        };
        let mut rows: Vec<String> = all.filter_map(text).collect();
        rows.sort();
        rows
    }
}

#[test]
fn windows_and_late_events_are_those_of_the_model() {
    let mut late_seen = 0;
    for seed in seeds(16) {
        let shop = Shop::new();
        let random = &mut StdRng::seed_from_u64(seed);
        let mut model = Model { shape: seed as usize % 4, ..Model::default() };
        let delay = random.random_range(0..6);
        let allowed = random.random_range(0..3);
        let on_close = random.random_bool(0.3);
        let mut current = BTreeMap::<i64, Row>::new();
        let mut highest = i64::MIN / 2;
        for step in 0..80 {
            let id = if step > 0 && random.random_bool(0.2) {
                random.random_range((step - 9).max(0)..step)
            } else {
                step
            };
            let row = Row {
                entity: random.random_range(0..2),
                at: 100 + step - random.random_range(0..4i64).pow(random.random_range(1..4)),
                n: random.random_range(0..6),
            };
            let old = current.remove(&id);
            let bound = highest - delay - allowed;
            let position = step + 1;
            old.into_iter().for_each(|old| model.apply(old, false, bound, position));
            if old.is_some() && random.random() {
                shop.void("orders", &id.to_string()).unwrap();
            } else {
                shop.put(
                    &id.to_string(),
                    &format!("O{}", row.entity),
                    row.at,
                    &format!(r#"{{"n":{},"step":{step}}}"#, row.n),
                );
                model.apply(row, true, bound, position);
                highest = highest.max(row.at);
                current.insert(id, row);
            }
            if step == 0 {
                let emit = if on_close { "on_close" } else { "on_update" };
                let query = format!(
                    "SELECT {} AS a, {} AS b, entity_id, count(*), sum(n), max(n), count(DISTINCT n) FROM {} GROUP BY window_start, window_end, entity_id",
                    seconds("window_start"),
                    seconds("window_end"),
                    SHAPES[model.shape]
                );
                shop.create_view("v", &format!("watermark_delay = '{delay}s', allowed_lateness = '{allowed}s', emit = '{emit}'"), &query);
            } else if step % 8 == 7 {
                let shown_through = if on_close { highest - delay - allowed } else { i64::MAX };
                assert_eq!(
                    shop.sorted("SELECT * FROM v"),
                    model.rows(shown_through),
                    "seed {seed}, step {step}"
                );
                let late: Vec<String> = model.late.iter().map(i64::to_string).collect();
                assert_eq!(
                    shop.rows("SELECT position FROM late_events('v') ORDER BY 1"),
                    late,
                    "seed {seed}, step {step}"
                );
            }
        }
        late_seen += model.late.len();
        shop.expect_views_to_equal_their_rebuilds();
    }
    assert!(late_seen > 50, "only {late_seen} events were late");
}
