//! The status counts what a run has done. It is saved several times a second, so that other
//! processes can show the run's progress.

use serde::{Deserialize, Serialize};

use super::{Outcome, Row};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    Paused,
    Finished,
    /// It was killed or told to stop, or could not go on. It can be resumed.
    #[default]
    Interrupted,
}

/// Says how far a run is. When the run has ended, this is its receipt.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub name: Option<String>,
    pub state: State,
    pub target: String,
    pub version: i64,
    pub selected: u64,
    pub delivered: u64,
    pub failed: u64,
    pub skipped: u64,
    /// This many of the skipped events were held back by an earlier failure.
    pub held_back: u64,
    pub calls: u64,
    pub unmatched_calls: u64,
    /// This is the highest business time that has been paced.
    pub clock: Option<String>,
    pub seconds_left: Option<f64>,
    pub plan_hash: Option<String>,
    pub error: Option<String>,
    /// Describes the first few failed events and unmatched calls.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

const LISTED_PROBLEMS: usize = 10;

impl Status {
    pub fn done(&self) -> u64 {
        self.delivered + self.failed + self.skipped
    }

    pub fn count(&mut self, row: &Row) {
        let is = |outcome| u64::from(row.outcome == outcome);
        self.delivered += is(Outcome::Delivered);
        self.failed += is(Outcome::Failed);
        self.skipped += is(Outcome::Skipped) + is(Outcome::HeldBack);
        self.held_back += is(Outcome::HeldBack);
        self.calls += is(Outcome::Matched) + is(Outcome::Unmatched);
        self.unmatched_calls += is(Outcome::Unmatched);
        if let Some(error) = row.error.as_ref().filter(|_| self.problems.len() < LISTED_PROBLEMS) {
            self.problems.push(format!(
                "{}/{}, event {}: {error}",
                row.entity_type, row.entity_id, row.event_id
            ));
        }
    }

    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
