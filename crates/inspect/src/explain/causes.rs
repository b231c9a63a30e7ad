//! This module describes the causes of a change for users. A cause is an event, a changed
//! definition or an erasure.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use reprise_model::names::quote;
use reprise_model::{Result, Version};
use reprise_query::{Session, Value, rows_of};
use reprise_store::{Column, Filter, Header, Scan, Snapshot};

use super::sources::Inlined;
use super::span::{Span, SpanEvents};
use super::{Cause, Positions};
use crate::table::{Row, whole};

pub const NO_EVENT: &str = "some of the change comes from no event: record time has passed, or a table that is not in the log has changed";

/// The headers that are read of each event. A correction may change those from [`CORRECTABLE`] on,
/// and the fields that follow them.
const HEADERS: [Header; 9] = [
    Header::Position,
    Header::Version,
    Header::Void,
    Header::EventId,
    Header::RecordTime,
    Header::BusinessTime,
    Header::EntityId,
    Header::EventType,
    Header::SourceSystem,
];
const CORRECTABLE: usize = place(Header::BusinessTime);

const fn place(header: Header) -> usize {
    let mut place = 0;
    while HEADERS[place] as usize != header as usize {
        place += 1;
    }
    place
}

fn is_void(row: &Row) -> bool {
    row[place(Header::Void)] == Value::Bool(true)
}

pub fn describe(
    session: &Session,
    changes: &SpanEvents,
    events: &Positions,
    candidates: &Positions,
) -> Result<Vec<Cause>> {
    let snapshot = session.snapshot();
    let mut causes = Vec::new();
    for (entity_type, net) in changes.net.iter().filter(|_| !events.is_empty()) {
        let replaced = |position: &i64| net.get(position).copied().flatten();
        let old: Positions = events.iter().filter_map(replaced).collect();
        let definition = snapshot.table(entity_type)?.1.definition_at(session.moment().version);
        let fields = Column::of_fields(&definition).filter(|_| !old.is_empty());
        let scan = Scan {
            entity_type: entity_type.clone(),
            moment: session.moment(),
            columns: HEADERS.map(Column::Header).into_iter().chain(fields).collect(),
            filter: Filter {
                positions: Some(old.union(events).copied().collect()),
                ..Filter::default()
            },
            zone: session.zone().to_string(),
        };
        // In position order, the events that are replaced come first.
        let mut old_rows: BTreeMap<i64, Row> = BTreeMap::new();
        snapshot.scan(&scan, |batch| {
            let [happened, recorded] = [Header::BusinessTime, Header::RecordTime]
                .map(|time| batch.column(place(time)).as_primitive::<TimestampMicrosecondType>());
            for (index, row) in rows_of(&batch, session.zone())?.into_iter().enumerate() {
                let position = whole(&row[place(Header::Position)]);
                if old.contains(&position) {
                    old_rows.insert(position, row);
                    continue;
                }
                let old = replaced(&position).and_then(|old| old_rows.get(&old));
                let old = old.filter(|old| !is_void(old));
                let is_void = is_void(&row);
                let cell = |header| &row[place(header)];
                let name = |column: usize| batch.schema_ref().field(column).name().clone();
                let compared = if is_void { HEADERS.len() } else { CORRECTABLE }..row.len();
                let corrected = old.into_iter().flat_map(|old| {
                    let differing = compared.clone().filter(|column| old[*column] != row[*column]);
                    differing.map(|column| (name(column), old[column].clone(), row[column].clone()))
                });
                let version = whole(cell(Header::Version));
                causes.push(Cause {
                    position,
                    version,
                    reason: snapshot.catalog().reasons.get(&Version(version)).cloned(),
                    kind: if is_void { "void" } else { old.map_or("new", |_| "correction") }
                        .to_owned(),
                    entity_type: entity_type.clone(),
                    entity_id: cell(Header::EntityId).to_string(),
                    event_id: cell(Header::EventId).to_string(),
                    event_type: cell(Header::EventType).clone(),
                    source: cell(Header::SourceSystem).clone(),
                    business_time: cell(Header::BusinessTime).to_string(),
                    record_time: cell(Header::RecordTime).to_string(),
                    late_seconds: (recorded.value(index) - happened.value(index)) as f64 / 1e6,
                    corrected: corrected.collect(),
                    is_candidate: candidates.contains(&position),
                });
            }
            Ok(())
        })?;
    }
    causes.sort_by_key(|cause| cause.position);
    Ok(causes)
}

/// Describes the commits of the span that changed a rule or a view which the query reads.
pub fn redefinitions(snapshot: &Snapshot, span: Span, inlined: &Inlined) -> Result<Vec<String>> {
    let mut versions = BTreeSet::new();
    for entity_type in inlined.entity_types() {
        let settings: Vec<_> = snapshot.table(&entity_type)?.1.settings().collect();
        for pair in settings.windows(2) {
            let (_, old) = &pair[0];
            let (version, new) = &pair[1];
            let is_changed = old.rules != new.rules || old.decoded_before != new.decoded_before;
            if is_changed {
                versions.insert(*version);
            }
        }
    }
    for view in &inlined.views {
        let since = |version: Version| Some(snapshot.catalog().view_at(&view.name, version)?.0);
        versions.extend(since(span.to.version).filter(|now| Some(*now) != since(span.from)));
    }
    for name in inlined.session.plain_views_read() {
        let since = |version: Version| Some(snapshot.catalog().any_view_at(&name, version)?.0);
        versions.extend(since(span.to.version).filter(|now| Some(*now) != since(span.from)));
    }
    let describe = |version: Version| {
        Ok(format!(
            "a definition changed at version {version}: {}",
            snapshot.version(version)?.source
        ))
    };
    versions.into_iter().filter(|version| span.holds(*version)).map(describe).collect()
}

/// An erasure applies at every version, so it is a cause of what differs from a result that was
/// read before it.
pub fn erasures(snapshot: &Snapshot, span: Span, inlined: &Inlined) -> Result<Vec<String>> {
    let mut erasures = Vec::new();
    for entity_type in inlined.entity_types() {
        let later =
            snapshot.table(&entity_type)?.1.erasures.iter().filter(|(it, _)| *it > span.from);
        for (version, count) in later {
            // A branch that starts before an erasure has no commit of it.
            if snapshot.version(*version)?.kind != "erasure" {
                continue;
            }
            let erased = match count {
                0 => "values".to_owned(),
                1 => "1 event".to_owned(),
                _ => format!("{count} events"),
            };
            erasures.push(format!(
                "version {version} erased {erased} of {} ({}). Both results are without that, and one that was read before version {version} may differ from them",
                quote(&entity_type),
                snapshot.version(*version)?.source,
            ));
        }
    }
    Ok(erasures)
}
