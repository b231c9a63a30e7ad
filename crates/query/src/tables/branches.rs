//! This module builds the tables `system.branches` and `system.periods`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use reprise_model::{Error, Result, Version};
use reprise_store::column_of::{longs, texts, times};
use reprise_store::{Period, Snapshot};

pub fn branches(snapshot: &Snapshot) -> Result<RecordBatch> {
    let main = snapshot.main_line();
    let catalogs = main.catalog().branches.values();
    let mut all: Vec<_> = catalogs.filter_map(|it| Some((it, it.fork.as_ref()?))).collect();
    all.sort_by_key(|(_, fork)| fork.name.to_lowercase());
    let is_current =
        all.iter().map(|(_, fork)| Some(Some(fork.id) == snapshot.catalog().branch_id()));
    let bytes: Vec<u64> =
        all.iter().map(|(it, _)| it.files().map(|(_, it)| it.bytes).sum()).collect();
    RecordBatch::try_from_iter([
        ("name", texts(&all, |(_, fork)| &fork.name)),
        ("from_version", longs(&all, |(_, fork)| Some(fork.version.0))),
        ("version", longs(&all, |(branch, _)| Some(branch.version.0))),
        ("event_count", longs(&all, |(branch, fork)| Some(branch.position.0 - fork.position.0))),
        ("bytes", longs(&bytes, |bytes| Some(*bytes as i64))),
        ("created_at", times(&all, |(_, fork)| fork.created_at.micros())),
        ("is_current", Arc::new(is_current.collect::<BooleanArray>()) as ArrayRef),
    ])
    .map_err(Error::bug)
}

pub fn periods(snapshot: &Snapshot, known: Version) -> Result<RecordBatch> {
    let catalog = snapshot.catalog();
    let reopened = |period: &Period| period.reopened_by.filter(|version| *version <= known);
    let reason = |commit: Option<Version>| {
        commit.and_then(|commit| catalog.reasons.get(&commit)).map_or("", String::as_str)
    };
    let with_reasons = |it| (it, reason(Some(closing_commit(it))), reason(reopened(it)));
    let closed = catalog.periods.iter().filter(|period| closing_commit(period) <= known);
    let all: Vec<(&Period, &str, &str)> = closed.map(with_reasons).collect();
    let status = |period: &Period| match (reopened(period), period.is_locked) {
        (Some(_), _) => "reopened",
        (None, true) => "locked",
        (None, false) => "closed",
    };
    RecordBatch::try_from_iter([
        ("name", texts(&all, |(period, ..)| &period.name)),
        ("closed_before", times(&all, |(period, ..)| period.before)),
        ("version", longs(&all, |(period, ..)| Some(period.version.0))),
        ("status", texts(&all, |(period, ..)| status(period))),
        ("reason", texts(&all, |(_, reason, _)| reason)),
        ("reopened_version", longs(&all, |(period, ..)| Some(reopened(period)?.0))),
        ("reopened_reason", texts(&all, |(.., reason)| reason)),
    ])
    .map_err(Error::bug)
}

fn closing_commit(period: &Period) -> Version {
    Version(period.version.0 + 1)
}
