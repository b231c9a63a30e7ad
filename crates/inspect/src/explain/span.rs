//! A span is the part of the log between the two moments of a question. This module reads which
//! events lie in it, and what they supersede.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use reprise_model::{Error, Position, Result, Version, limits};
use reprise_query::supervise::check_stopped;
use reprise_store::{Filter, Header, Moment, Scan, Snapshot};
use roaring::RoaringTreemap;

use super::Positions;

#[derive(Clone, Copy)]
pub struct Span {
    pub from: Version,
    pub to: Moment,
    /// The last position that was known at the earlier moment.
    pub after: Position,
}

impl Span {
    pub fn new(snapshot: &Snapshot, from: Moment, to: Moment) -> Result<Self> {
        let after = last_position(snapshot, from)?;
        let through = last_position(snapshot, to)?;
        if from.version > to.version || after > through {
            return Err(Error::invalid(
                "the first moment lies after the second. Give the earlier first",
            ));
        }
        Ok(Self { from: from.version, to, after })
    }

    /// Returns the moment that has the earlier moment's events, under the later one's definitions.
    pub fn start(&self) -> Moment {
        Moment { version: self.to.version, position: self.after, recorded_by: None }
    }

    pub fn holds(&self, version: Version) -> bool {
        self.from < version && version <= self.to.version
    }
}

/// Record times that were carried over never go back, so a time cuts their version at a position.
fn last_position(snapshot: &Snapshot, moment: Moment) -> Result<Position> {
    if moment.recorded_by.is_none() {
        return Ok(moment.position);
    }
    let after = snapshot.version(Version(moment.version.0 - 1))?.last_position;
    let mut last = after.0;
    for entity_type in snapshot.catalog().tables.keys() {
        let filter = Filter { after, ..Filter::default() };
        snapshot.scan(
            &Scan::of_headers(entity_type, moment, &[Header::Position], filter),
            |rows| {
                last =
                    last.max(rows.column(0).as_primitive::<Int64Type>().value(rows.num_rows() - 1));
                Ok(())
            },
        )?;
    }
    Ok(Position(last))
}

/// The events of the span, of the entity types that a query reads.
pub struct SpanEvents {
    pub span: Span,
    /// By entity type, the events that are not superseded in the span, each with the earlier event
    /// that it replaces.
    pub net: BTreeMap<String, BTreeMap<i64, Option<i64>>>,
    /// What each correction and void supersedes.
    links: HashMap<i64, i64>,
    all: RoaringTreemap,
    /// Whether the span has too many events to name any. `net` is then empty.
    pub is_too_large: bool,
}

impl SpanEvents {
    pub fn read(snapshot: &Snapshot, span: Span, entity_types: Vec<String>) -> Result<Self> {
        let mut net = BTreeMap::new();
        let mut links = HashMap::new();
        let mut all = RoaringTreemap::new();
        for entity_type in entity_types {
            let mut of_type = BTreeMap::new();
            let filter = Filter { after: span.after, ..Filter::default() };
            let headers = [Header::Position, Header::Supersedes];
            snapshot.scan(&Scan::of_headers(&entity_type, span.to, &headers, filter), |rows| {
                check_stopped()?;
                let longs = |column: usize| rows.column(column).as_primitive::<Int64Type>();
                all.extend(longs(0).values().iter().map(|position| *position as u64));
                if all.len() <= limits::EXPLAINED as u64 {
                    for (position, superseded) in longs(0).values().iter().zip(longs(1)) {
                        if let Some(superseded) = superseded {
                            links.insert(*position, superseded);
                        }
                        let replaced =
                            superseded.and_then(|it| of_type.remove(&it).unwrap_or(Some(it)));
                        of_type.insert(*position, replaced);
                    }
                }
                Ok(())
            })?;
            net.insert(entity_type, of_type);
        }
        let is_too_large = all.len() > limits::EXPLAINED as u64;
        if is_too_large {
            net.clear();
        }
        Ok(Self { span, net, links, all, is_too_large })
    }

    pub fn positions(&self) -> Positions {
        self.all.iter().filter(|_| !self.is_too_large).map(|position| position as i64).collect()
    }

    pub fn only_add(&self) -> bool {
        self.links.is_empty()
    }

    /// Returns the earlier events that are replaced, each with the event that replaces it.
    pub fn replaced(&self, entity_type: &str) -> BTreeMap<i64, i64> {
        let net = self.net.get(entity_type).into_iter().flatten();
        net.filter_map(|(position, replaced)| Some(((*replaced)?, *position))).collect()
    }

    /// Returns the events that no other in the span supersedes.
    pub fn latest(&self) -> Positions {
        self.net.values().flat_map(BTreeMap::keys).copied().collect()
    }

    /// Returns all events of the span, and the earlier ones that they supersede.
    pub fn with_superseded(&self) -> Vec<i64> {
        let superseded = self.links.values().copied().collect();
        self.positions().union(&superseded).copied().collect()
    }

    /// Returns some events in position order, each correction with those in the span that lead to
    /// it.
    pub fn chains(&self, events: &Positions) -> Vec<i64> {
        let mut chains = Positions::new();
        for position in events {
            let chain = successors(Some(*position), |position| self.links.get(position).copied());
            for link in chain {
                if !self.all.contains(link as u64) || !chains.insert(link) {
                    break;
                }
            }
        }
        chains.into_iter().collect()
    }

    /// Returns the events to hide so that only the `kept` ones count.
    pub fn all_but(&self, kept: &Positions) -> RoaringTreemap {
        let shown: RoaringTreemap = self.chains(kept).into_iter().map(|it| it as u64).collect();
        &self.all - shown
    }

    pub fn is_empty(&self) -> bool {
        self.net.values().all(BTreeMap::is_empty)
    }
}
