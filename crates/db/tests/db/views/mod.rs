mod branches;
mod changelog;
mod definitions;
mod errors;
mod fixed_moments;
mod following;
mod jumps;
mod large_steps;
mod late_model;
mod random;
mod readers;
mod state;
mod time_outs;
mod watermarks;

use reprise_db::{CheckOptions, OnConflict};

use crate::support::{Shop, order};

/// A time as the seconds that `second` counts.
pub fn seconds(column: &str) -> String {
    format!("CAST(date_part('epoch', {column}) - 1710460800 AS BIGINT)")
}

/// The seeds that a property test runs: a count, or a range such as `17..18`.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let text = std::env::var("REPRISE_VIEW_SEEDS").unwrap_or(usual.to_string());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

impl Shop {
    pub fn create_view(&self, name: &str, options: &str, query: &str) {
        let options = if options.is_empty() { String::new() } else { format!("WITH ({options})") };
        self.rows(&format!("CREATE OR REPLACE MATERIALIZED VIEW {name} {options} AS {query}"));
    }

    pub fn sorted(&self, sql: &str) -> Vec<String> {
        let mut rows = self.rows(sql);
        rows.sort();
        rows
    }

    /// Appends or corrects one event.
    pub fn put(&self, id: &str, entity: &str, at: i64, payload: &str) {
        self.append_with([order(id, entity, at, payload)], OnConflict::Correct).unwrap();
    }

    #[track_caller]
    pub fn expect_views_to_equal_their_rebuilds(&self) {
        let mut options = CheckOptions::default();
        options.views = true;
        assert_eq!(self.check_with(&options).unwrap().problems, []);
    }
}
