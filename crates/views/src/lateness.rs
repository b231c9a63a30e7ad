//! This module measures how far behind events arrive, and how many of them a watermark with a given
//! delay would lose.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::{AsArray, Float64Array, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use reprise_model::{Error, Result, Zone};
use reprise_query::window::{Length, Windows};
use reprise_store::column_of::{longs, texts};
use reprise_store::{Column, Filter, Header, Moment, Scan, Snapshot};
use serde::{Deserialize, Serialize};

use crate::jumps::{self, Jumps, Verdict};
use crate::options::DEFAULT_MAX_AHEAD;

const PERCENTILES: [(&str, f64); 6] =
    [("p50", 50.0), ("p90", 90.0), ("p95", 95.0), ("p99", 99.0), ("p99.9", 99.9), ("max", 100.0)];

/// Counts lengths of time, in microseconds that are rounded up to three digits.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Histogram {
    counts: BTreeMap<i64, u64>,
    pub total: u64,
}

fn round_up(micros: i64) -> i64 {
    let unit = 10u64.pow(micros.max(1).ilog10().saturating_sub(2));
    (micros.max(0) as u64).next_multiple_of(unit) as i64
}

impl Histogram {
    pub fn add(&mut self, micros: i64) {
        *self.counts.entry(round_up(micros)).or_default() += 1;
        self.total += 1;
    }

    fn percentile(&self, percent: f64) -> i64 {
        let mut may_exceed = (self.total as f64 * (100.0 - percent) / 100.0 + 1e-6) as u64;
        for (micros, count) in self.counts.iter().rev() {
            if *count > may_exceed {
                return *micros;
            }
            may_exceed -= count;
        }
        0
    }

    /// Returns the delay that `watermark_delay = 'auto'` stands for.
    pub fn automatic_delay(&self) -> i64 {
        round_up(self.percentile(99.0) * 3 / 2)
    }

    fn above(&self, micros: i64) -> u64 {
        self.counts.range(micros + 1..).map(|(_, count)| count).sum()
    }
}

/// The measurements behind the rows of `lateness(…)`.
#[derive(Default)]
pub struct Lateness {
    behind: Histogram,
    /// For each event, the least delay with which it would not be lost.
    needed: Histogram,
}

impl Lateness {
    /// With `window`, an event is lost only if its tumbling window of that size has closed.
    pub fn measure(
        snapshot: &Snapshot,
        entity_type: &str,
        moment: Moment,
        window: Option<i64>,
        zone: &Zone,
    ) -> Result<Self> {
        let windows = window
            .map(|size| Windows::hopping(Length::Micros(size), Length::Micros(size), 0, zone))
            .transpose()?;
        let scan = Scan {
            entity_type: entity_type.to_owned(),
            moment,
            columns: [Header::BusinessTime, Header::RecordTime, Header::Void, Header::EntityId]
                .map(Column::Header)
                .into(),
            filter: Filter::default(),
            zone: zone.to_string(),
        };
        let mut measured = Self::default();
        let mut highest = i64::MIN;
        let mut jumps = Jumps::default();
        for piece in snapshot.plan(&scan)?.pieces {
            for rows in piece.read()? {
                let times = |column: usize| {
                    rows.column(column).as_primitive::<TimestampMicrosecondType>().values()
                };
                let voids = rows.column(2).as_boolean();
                let ids = rows.column(3).as_string::<i32>();
                for (row, _) in voids.iter().enumerate().filter(|(_, it)| *it != Some(true)) {
                    let time = times(0)[row];
                    let mut follows = false;
                    let entity = || Ok(jumps::entity(entity_type, ids.value(row)));
                    if time <= times(1)[row] + DEFAULT_MAX_AHEAD {
                        follows = loop {
                            match jumps.judge(highest, DEFAULT_MAX_AHEAD, (time, "", 0), entity)? {
                                Verdict::Confirms(jump) => highest = highest.max(jump.time),
                                verdict => break matches!(verdict, Verdict::Follow),
                            }
                        };
                    }
                    let end = windows.as_ref().map_or(time + 1, |it| it.end(it.slice_of(time)));
                    measured.behind.add(highest.saturating_sub(time));
                    measured.needed.add(highest.saturating_sub(end - 1));
                    if follows {
                        highest = highest.max(time);
                    }
                }
            }
        }
        Ok(measured)
    }

    pub fn rows(&self) -> Result<RecordBatch> {
        let percentiles =
            PERCENTILES.iter().map(|(name, percent)| (*name, self.behind.percentile(*percent)));
        let candidates = [("none", 0)]
            .into_iter()
            .chain(percentiles)
            .chain([("auto", self.behind.automatic_delay())]);
        let rows: Vec<(&str, i64, String, u64)> = candidates
            .map(|(name, delay)| {
                let text =
                    humantime::format_duration(Duration::from_micros(delay as u64)).to_string();
                (name, delay, text, self.needed.above(delay))
            })
            .collect();
        let floats = |value: &dyn Fn(i64, u64) -> f64| {
            std::sync::Arc::new(
                rows.iter()
                    .map(|(_, delay, _, lost)| value(*delay, *lost))
                    .collect::<Float64Array>(),
            )
        };
        let total = self.needed.total.max(1) as f64;
        RecordBatch::try_from_iter_with_nullable([
            ("candidate", texts(&rows, |(name, ..)| name), true),
            ("delay", texts(&rows, |(_, _, text, _)| text), true),
            ("delay_seconds", floats(&|delay, _| delay as f64 / 1e6), true),
            ("events_lost", longs(&rows, |(.., lost)| Some(*lost as i64)), true),
            ("percent_lost", floats(&|_, lost| (lost as f64 * 1e6 / total).round() / 1e4), true),
        ])
        .map_err(Error::bug)
    }
}
