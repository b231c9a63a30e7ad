//! `system.period_changes` lists the commits that reach into a closed period, and what each of them
//! did to the views.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, RecordBatch, TimestampMicrosecondArray,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type};
use reprise_model::{Error, Result, Version, Zone};
use reprise_store::column_of::{longs, texts};
use reprise_store::{Moment, Period, Snapshot, VersionInfo};

use crate::changelog::{self, ChangeCollector};
use crate::results::sign_of;
use crate::state::key;
use crate::views::Views;

const DIGITS: u8 = 38;
/// A change of a floating-point column is given with this many decimal places.
const FLOAT_SCALE: i8 = 6;

/// What one commit did to one view.
#[derive(Clone, Default)]
struct CommitEffect {
    view: String,
    deleted: i64,
    inserted: i64,
    /// By column of numbers: its name, the change of its total, and the scale of that change.
    changes: BTreeMap<usize, (String, i128, i8)>,
    error: String,
}

struct OutputRow<'a> {
    period: &'a Period,
    commit: VersionInfo,
    events: i64,
    effect: Option<&'a CommitEffect>,
    change: Option<&'a (String, i128, i8)>,
}

impl Views {
    pub(crate) fn period_changes(
        &self,
        snapshot: &Snapshot,
        moment: Moment,
        zone: &Zone,
    ) -> Result<RecordBatch> {
        let catalog = snapshot.catalog();
        let mut reaching = Vec::new();
        for (index, period) in catalog.periods.iter().enumerate() {
            // A period that is closed again starts a new list.
            let next = catalog.periods[index + 1..].iter().find(|later| later.name == period.name);
            let last = next.map_or(moment.version, |next| next.version.min(moment.version));
            let commits = snapshot.reaching(period)?.into_iter().filter(|(it, _)| *it <= last);
            reaching.extend(commits.map(|(version, events)| (period, version, events)));
        }
        let versions: BTreeSet<Version> = reaching.iter().map(|(_, version, _)| *version).collect();
        let mut effects: BTreeMap<Version, Vec<CommitEffect>> = BTreeMap::new();
        for view in catalog.views().filter(|_| !versions.is_empty()) {
            let failed = |error: Error| {
                let effect = CommitEffect { error: error.to_string(), ..CommitEffect::default() };
                versions.iter().map(|version| (*version, effect.clone())).collect()
            };
            let of_view = self.effects(snapshot, &view.name, &versions, moment);
            for (version, effect) in of_view.unwrap_or_else(failed) {
                effects
                    .entry(version)
                    .or_default()
                    .push(CommitEffect { view: view.name.clone(), ..effect });
            }
        }
        let mut lines = Vec::new();
        for (period, version, events) in reaching {
            let commit = snapshot.version(version)?;
            for effect in or_none(effects.get(&version).into_iter().flatten()) {
                let changes = effect.into_iter().flat_map(|effect| effect.changes.values());
                for change in or_none(changes.filter(|(_, change, _)| *change != 0)) {
                    lines.push(OutputRow {
                        period,
                        commit: commit.clone(),
                        events,
                        effect,
                        change,
                    });
                }
            }
        }
        rows(snapshot, &lines, zone)
    }

    fn effects(
        &self,
        snapshot: &Snapshot,
        view: &str,
        versions: &BTreeSet<Version>,
        end: Moment,
    ) -> Result<BTreeMap<Version, CommitEffect>> {
        let plan = self.plan(snapshot, view, end.version)?;
        let mut effects = BTreeMap::new();
        let after = Version(versions.first().map_or(end.version.0, |first| first.0 - 1));
        for entries in ChangeCollector::new(self, snapshot, &plan).by_commit(after, end)? {
            let mut entries = entries?;
            entries.retain(|entry| versions.contains(&Version(key::bucket(entry))));
            let columns = changelog::columns(&plan, &entries)?;
            let fields = plan.schema.fields().iter().zip(&columns).enumerate();
            let mut numbers = Vec::new();
            for (index, (field, column)) in fields.filter(|(_, it)| it.0.data_type().is_numeric()) {
                numbers.push((index, field.name(), exact(column)?));
            }
            for (row, entry) in entries.iter().enumerate() {
                let effect: &mut CommitEffect =
                    effects.entry(Version(key::bucket(entry))).or_default();
                let sign = sign_of(entry);
                if sign > 0 {
                    effect.inserted += 1;
                } else {
                    effect.deleted += 1;
                }
                for (index, name, values) in numbers.iter().filter(|it| it.2.is_valid(row)) {
                    let new = || (name.to_string(), 0, values.scale());
                    let (_, total, _) = effect.changes.entry(*index).or_insert_with(new);
                    let sum = total.checked_add(values.value(row) * i128::from(sign));
                    *total = sum.ok_or_else(too_large)?;
                }
            }
        }
        Ok(effects)
    }
}

/// Returns each item, or one `None` if there is no item, as a left join does.
fn or_none<T>(items: impl Iterator<Item = T>) -> Vec<Option<T>> {
    let items: Vec<Option<T>> = items.map(Some).collect();
    if items.is_empty() { vec![None] } else { items }
}

fn too_large() -> Error {
    Error::invalid(format!("the change of a total has more than {DIGITS} digits"))
}

fn exact(column: &ArrayRef) -> Result<Decimal128Array> {
    let scale = match column.data_type() {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => *scale,
        floating if floating.is_floating() => FLOAT_SCALE,
        _ => 0,
    };
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let exact = cast_with_options(column, &DataType::Decimal128(DIGITS, scale), &strict);
    Ok(exact.map_err(Error::invalid)?.as_primitive::<Decimal128Type>().clone())
}

/// Builds the column `change`, with the fewest decimal places that lose no digit.
fn changes(lines: &[OutputRow<'_>]) -> Result<ArrayRef> {
    let needed = |(_, change, scale): &(String, i128, i8)| {
        let zeros = (1..=*scale as u32).take_while(|it| change % 10i128.pow(*it) == 0);
        // Money keeps its two places.
        (*scale - zeros.count() as i8).max(2.min(*scale))
    };
    let scale = lines.iter().filter_map(|line| line.change).map(needed).max().unwrap_or(0);
    let scaled = |(_, change, own): &(String, i128, i8)| {
        let factor = 10i128.pow(u32::from(scale.abs_diff(*own)));
        if scale < *own {
            Ok(change / factor)
        } else {
            change.checked_mul(factor).ok_or_else(too_large)
        }
    };
    let values = lines.iter().map(|line| line.change.map(scaled).transpose());
    let values = values.collect::<Result<Decimal128Array>>()?;
    Ok(Arc::new(values.with_precision_and_scale(DIGITS, scale).map_err(Error::bug)?))
}

fn rows(snapshot: &Snapshot, lines: &[OutputRow<'_>], zone: &Zone) -> Result<RecordBatch> {
    let reasons = &snapshot.catalog().reasons;
    let reasons: Vec<&str> =
        lines.iter().map(|it| reasons.get(&it.commit.version).map_or("", String::as_str)).collect();
    let times = lines.iter().map(|line| line.commit.record_time.micros());
    let times = TimestampMicrosecondArray::from_iter_values(times).with_timezone(zone.to_string());
    let counted = |count: fn(&CommitEffect) -> i64| {
        longs(lines, |line| line.effect.filter(|effect| effect.error.is_empty()).map(count))
    };
    let columns = [
        ("period", texts(lines, |line| &line.period.name)),
        ("version", longs(lines, |line| Some(line.commit.version.0))),
        ("record_time", Arc::new(times) as ArrayRef),
        ("kind", texts(lines, |line| &line.commit.kind)),
        ("source", texts(lines, |line| &line.commit.source)),
        ("reason", texts(&reasons, |reason| reason)),
        ("event_count", longs(lines, |line| Some(line.commit.events))),
        ("events_in_period", longs(lines, |line| Some(line.events))),
        ("view_name", texts(lines, |line| line.effect.map_or("", |effect| &effect.view))),
        ("rows_deleted", counted(|effect| effect.deleted)),
        ("rows_inserted", counted(|effect| effect.inserted)),
        ("column_name", texts(lines, |line| line.change.map_or("", |change| &change.0))),
        ("change", changes(lines)?),
        ("error", texts(lines, |line| line.effect.map_or("", |effect| &effect.error))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .map_err(Error::bug)
}
