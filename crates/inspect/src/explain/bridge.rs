//! A bridge leads from a result's old totals to its new ones, with the events' shares summed in
//! groups.
//!
//! Its parts always add up. What a changed definition did is a part of its own, and so is any
//! rest that cannot be put down to single events, such as that of a maximum or of rounding.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use bigdecimal::{BigDecimal, Zero};
use reprise_model::names::{self, are_alike, quote};
use reprise_model::{Error, Result, Version};
use reprise_query::supervise::check_stopped;
use reprise_query::{Session, Value, rows_of};
use reprise_store::{Column, Filter, Header, Scan};

use super::NamedEvents;
use super::outcome::{Bridge, Explanation, Part};
use super::span::SpanEvents;
use crate::table::{Row, decimal, number, whole};

const KEYWORDS: [&str; 3] = ["import", "source", "kind"];
const NO_VALUE: &str = "(none)";
const NOT_BY_EVENTS: &str = "(not from events)";
const REST: &str = "(not from single events)";

pub(super) struct Results<'a> {
    pub before: &'a [Row],
    /// The result of the earlier events under the later definitions.
    pub without_events: &'a [Row],
    pub after: &'a [Row],
}

/// One sum for each column that has a total.
#[derive(Clone)]
struct Sums(Vec<BigDecimal>);

impl Sums {
    fn zero(measures: &[usize]) -> Self {
        Self(vec![BigDecimal::zero(); measures.len()])
    }

    fn add(&mut self, measures: &[usize], row: &[Value], sign: i64) {
        for (sum, column) in self.0.iter_mut().zip(measures) {
            *sum += number(&row[*column]).unwrap_or_default() * BigDecimal::from(sign);
        }
    }

    fn of(measures: &[usize], rows: &[Row]) -> Self {
        let mut sums = Self::zero(measures);
        rows.iter().for_each(|row| sums.add(measures, row, 1));
        sums
    }

    fn less(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(own, other)| own - other).collect())
    }

    fn is_zero(&self) -> bool {
        self.0.iter().all(Zero::is_zero)
    }

    fn values(&self) -> Row {
        self.0.iter().map(decimal).collect()
    }
}

/// For each label, the sums and the number of events in them.
type Groups = BTreeMap<String, (Sums, Option<usize>)>;

impl Bridge {
    pub(super) fn new(
        session: &Session,
        by: &str,
        explanation: &Explanation,
        results: &Results<'_>,
        named: &NamedEvents,
        changes: &SpanEvents,
    ) -> Result<Self> {
        let Explanation { columns, key, .. } = explanation;
        let rows = || results.before.iter().chain(results.after);
        let has_numbers = |column: &usize| rows().any(|row| number(&row[*column]).is_some());
        let measures: Vec<usize> =
            (0..columns.len()).filter(|it| !key.contains(it) && has_numbers(it)).collect();
        if measures.is_empty() && rows().next().is_some() {
            return Err(Error::invalid("a bridge needs a result with numbers, such as a sum"));
        }
        let is_keyword = KEYWORDS.iter().any(|keyword| are_alike(keyword, by));
        let groups = match key
            .iter()
            .find(|column| !is_keyword && are_alike(&columns[**column], by))
        {
            Some(column) => by_rows(&measures, *column, results),
            None => {
                by_events(&measures, &labels(session, by, named, changes)?, named, columns.len())
            }
        };
        let [before, start, after] = [results.before, results.without_events, results.after]
            .map(|it| Sums::of(&measures, it));
        let rest = groups.values().fold(after.less(&start), |rest, (sums, _)| rest.less(sums));
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_cached_key(|(_, (sums, _))| {
            Reverse(sums.0.iter().rev().map(BigDecimal::abs).collect::<Vec<_>>())
        });
        let others = [(NOT_BY_EVENTS, start.less(&before)), (REST, rest)];
        let others = others.map(|(label, sums)| (label.to_owned(), (sums, None)));
        let parts = groups.into_iter().chain(others).filter(|(_, (sums, _))| !sums.is_zero());
        let part = |(label, (sums, event_count)): (_, (Sums, _))| Part {
            label,
            event_count,
            shares: sums.values(),
        };
        Ok(Self {
            by: by.to_owned(),
            columns: measures.iter().map(|column| columns[*column].clone()).collect(),
            before: before.values(),
            parts: parts.map(part).collect(),
            after: after.values(),
        })
    }
}

fn label_of(value: &Value) -> String {
    if *value == Value::Null { NO_VALUE.to_owned() } else { value.to_string() }
}

/// Groups the change by one of the result's own columns, which needs no shares.
fn by_rows(measures: &[usize], column: usize, results: &Results<'_>) -> Groups {
    let mut groups = Groups::new();
    for (rows, sign) in [(results.without_events, -1), (results.after, 1)] {
        for row in rows {
            let new = || (Sums::zero(measures), None);
            groups.entry(label_of(&row[column])).or_insert_with(new).0.add(measures, row, sign);
        }
    }
    groups
}

fn by_events(
    measures: &[usize],
    labels: &HashMap<i64, String>,
    named: &NamedEvents,
    width: usize,
) -> Groups {
    let mut groups = Groups::new();
    let mut counted = BTreeSet::new();
    let shares = named.trace.as_ref().map(|trace| trace.shares(&named.events, width));
    for (event, shares) in shares.iter().flatten().flat_map(|(_, of_row)| of_row) {
        let label = labels.get(event).map_or(NO_VALUE, String::as_str).to_owned();
        let (sums, events) = groups.entry(label).or_insert_with(|| (Sums::zero(measures), Some(0)));
        sums.add(measures, shares, 1);
        *events = events.map(|events| events + usize::from(counted.insert(*event)));
    }
    groups
}

/// Finds the label of each named event's group. A void belongs to the group of the event that it
/// cancels.
fn labels(
    session: &Session,
    by: &str,
    named: &NamedEvents,
    changes: &SpanEvents,
) -> Result<HashMap<i64, String>> {
    let snapshot = session.snapshot();
    let mut labels = HashMap::new();
    let by_lower = by.to_lowercase();
    let mut known = BTreeSet::from(KEYWORDS.map(str::to_owned));
    for (entity_type, net) in &changes.net {
        let definition = snapshot.table(entity_type)?.1.definition_at(session.moment().version);
        let headers = Header::visible().iter().copied().map(Column::Header);
        let all: Vec<Column> = headers.chain(Column::of_fields(&definition)).collect();
        let name = |column: &Column| column.field(&definition, "UTC").name().to_lowercase();
        known.extend(all.iter().map(name));
        let column = match by_lower.as_str() {
            "import" | "kind" => Column::Header(Header::Version),
            "source" => Column::Header(Header::SourceSystem),
            _ if let Some(column) = all.iter().find(|column| name(column) == by_lower) => *column,
            _ => continue,
        };
        let own = || net.iter().filter(|(position, _)| named.events.contains(position));
        let positions = own().flat_map(|(position, old)| [Some(*position), *old]).flatten();
        let values = values_at(session, entity_type, column, positions.collect())?;
        let mut imports: HashMap<i64, String> = HashMap::new();
        for (position, old) in own() {
            let (is_void, value) = &values[position];
            let old = old.and_then(|old| values.get(&old)).filter(|(is_void, _)| !is_void);
            let label = match by_lower.as_str() {
                "kind" if *is_void => "void".to_owned(),
                "kind" => old.map_or("new", |_| "correction").to_owned(),
                "import" if let Some(label) = imports.get(&whole(value)) => label.clone(),
                "import" => {
                    let label = commit_label(session, Version(whole(value)))?;
                    imports.entry(whole(value)).or_insert(label).clone()
                }
                _ => label_of(old.filter(|_| *is_void).map_or(value, |(_, value)| value)),
            };
            labels.insert(*position, label);
        }
    }
    if !known.contains(&by_lower) && !changes.net.is_empty() {
        let alternatives = names::alternatives(by, "choices", known.iter().map(String::as_str));
        return Err(Error::not_found(format!(
            "there is nothing named {} to sum by. {alternatives}",
            quote(by)
        )));
    }
    Ok(labels)
}

fn commit_label(session: &Session, version: Version) -> Result<String> {
    let commit = session.snapshot().version(version)?;
    let reason = session.snapshot().catalog().reasons.get(&version);
    let label = format!("version {version}: {} {}", commit.kind, commit.source);
    Ok(label.trim_end().to_owned() + &reason.map(|it| format!(" ({it})")).unwrap_or_default())
}

/// Reads for each position whether it holds a void, and its value of a column.
fn values_at(
    session: &Session,
    entity_type: &str,
    column: Column,
    positions: BTreeSet<i64>,
) -> Result<HashMap<i64, (bool, Value)>> {
    let scan = Scan {
        entity_type: entity_type.to_owned(),
        moment: session.moment(),
        columns: vec![Column::Header(Header::Position), Column::Header(Header::Void), column],
        filter: Filter { positions: Some(positions.into_iter().collect()), ..Filter::default() },
        zone: session.zone().to_string(),
    };
    let mut values = HashMap::new();
    session.snapshot().scan(&scan, |batch| {
        for row in rows_of(&batch, session.zone())? {
            values.insert(whole(&row[0]), (row[1] == Value::Bool(true), row[2].clone()));
        }
        check_stopped()
    })?;
    Ok(values)
}
