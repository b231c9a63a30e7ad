//! This module finds what each event does to the rows of an entity table, by folding its entity
//! with and without it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::prelude::ident;
use reprise_model::Result;
use reprise_query::fold::{Output, StateRows};
use reprise_query::from_engine;
use reprise_query::supervise::check_stopped;
use reprise_query::tables::FoldedTable;
use reprise_query::to_engine;
use reprise_store::column_of::longs;
use reprise_store::{Filter, Header, Scan};

use super::Positions;
use super::marks::{CAUSE, Mode, SIGN, in_memory, marks, named};
use super::narrowing::Narrowing;
use super::sources::{Inlined, Leaf, scans};
use super::span::SpanEvents;
use crate::histories::{Histories, HistoryEntry};

/// The most steps of the fold that are spent on one entity. Beyond this, its events get no shares.
const MOST_STEPS: usize = 5_000_000;

/// For each entity table of a query, its rows in each [`Mode`].
pub struct EntityDeltas(Vec<(TableScan, [RecordBatch; 2])>);

impl EntityDeltas {
    pub fn new(inlined: &Inlined, changes: &SpanEvents) -> Result<Self> {
        let optimized = inlined.session.context().state().optimize(&inlined.plan);
        let narrow = scans(&optimized.map_err(from_engine)?);
        let mut deltas = Self(Vec::new());
        for scan in scans(&inlined.plan) {
            let mut leaf = Leaf::of(&scan);
            if let (true, Leaf::Entities(table)) = (leaf.is_at(changes.span.to), leaf)
                && matches!(table.output, Output::State(_) | Output::Timeline(_))
                && deltas.find(&scan).is_none()
            {
                let all = || (0..table.schema.fields().len()).collect();
                let uses = narrow.iter().filter(|other| is_same(other, &scan));
                let used: BTreeSet<usize> =
                    uses.flat_map(|scan| scan.projection.clone().unwrap_or_else(all)).collect();
                deltas.0.push((scan, rows_of(table, &used.into_iter().collect(), changes)?));
            }
        }
        Ok(deltas)
    }

    fn find(&self, scan: &TableScan) -> Option<&[RecordBatch; 2]> {
        self.0.iter().find(|(known, _)| is_same(known, scan)).map(|(_, rows)| rows)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn plan(&self, scan: &TableScan, mode: Mode) -> EngineResult<Option<LogicalPlan>> {
        let Some(rows) = self.find(scan).map(|rows| &rows[mode as usize]) else { return Ok(None) };
        let names = scan.projected_schema.fields().iter().map(|field| field.name());
        let values = names.map(|name| rows.column_by_name(name).map(|_| ident(name)));
        named(in_memory(rows.clone())?, &scan.projected_schema, values, marks())?.build().map(Some)
    }
}

/// Whether two scans read the same table. Each table of a query has a schema of its own, so the
/// pointers tell.
fn is_same(one: &TableScan, other: &TableScan) -> bool {
    Arc::ptr_eq(&one.source.schema(), &other.source.schema())
}

/// Only the `used` columns count, so an event that sets others changes nothing.
fn rows_of(
    table: FoldedTable,
    used: &Vec<usize>,
    changes: &SpanEvents,
) -> Result<[RecordBatch; 2]> {
    let span = changes.span;
    let replaced = changes.replaced(&table.entity_type);
    let mut entity_ids = BTreeSet::new();
    let net = changes.net.get(&table.entity_type).into_iter().flat_map(BTreeMap::keys);
    let filter = Filter {
        positions: Some(replaced.keys().chain(net).copied().collect()),
        ..Filter::default()
    };
    let scan = Scan::of_headers(&table.entity_type, span.to, &[Header::EntityId], filter);
    table.source.snapshot.scan(&scan, |rows| {
        entity_ids.extend(rows.column(0).as_string::<i32>().iter().flatten().map(str::to_owned));
        Ok(())
    })?;
    let mut histories = Histories::new(table, Some(used))?;
    let entity_ids = Some(Vec::from_iter(entity_ids));
    histories.read(span.start(), Filter { entity_ids: entity_ids.clone(), ..Filter::default() })?;
    histories.read(span.to, Filter { entity_ids, after: span.after, ..Filter::default() })?;
    let cause_of = |entry: &HistoryEntry| {
        if entry.position > span.after.0 {
            Some(entry.position)
        } else {
            replaced.get(&entry.position).copied()
        }
    };
    let causes_in =
        |history: &[HistoryEntry]| history.iter().filter_map(cause_of).collect::<Positions>();
    let mut entities_of: HashMap<i64, u32> = HashMap::new();
    for cause in histories.events.values().flat_map(|history| causes_in(history)) {
        *entities_of.entry(cause).or_default() += 1;
    }
    let mut outputs =
        [(); 2].map(|()| Marked { rows: histories.fold.no_rows(), marks: Vec::new() });
    for (entity_id, history) in &histories.events {
        let show = |causes: &Positions, rows: &mut StateRows| {
            check_stopped().map_err(to_engine)?;
            let is_there = |entry: &&HistoryEntry| {
                cause_of(entry).is_none_or(|it| causes.contains(&it) == (it == entry.position))
            };
            histories.show(entity_id, history.iter().filter(is_there), rows)
        };
        let causes = causes_in(history);
        // A correction that moves an event is one cause for two entities.
        let moves = causes.iter().copied().filter(|cause| entities_of[cause] > 1).collect();
        let entity =
            Entity { histories: &histories, show: &show, most_folds: MOST_STEPS / history.len() };
        let needed = entity.needed(causes, &moves).map_err(from_engine)?;
        entity.mark(&needed, &mut outputs).map_err(from_engine)?;
    }
    let [in_turn, last] = outputs.map(|output| output.into_batch(&histories).map_err(from_engine));
    Ok([in_turn?, last?])
}

struct Marked {
    rows: StateRows,
    /// Each row's cause and sign.
    marks: Vec<(i64, i64)>,
}

impl Marked {
    fn into_batch(self, histories: &Histories) -> EngineResult<RecordBatch> {
        let rows = histories.fold.batch(self.rows)?;
        let causes = longs(&self.marks, |(cause, _)| Some(*cause));
        let signs = longs(&self.marks, |(_, sign)| Some(*sign));
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let columns = names.zip(rows.columns().iter().cloned());
        let columns = columns.chain([(CAUSE, causes), (SIGN, signs)]);
        Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, it)| (name, it, true)))?)
    }
}

struct Entity<'a> {
    histories: &'a Histories,
    /// Adds the entity's rows as they are once these events have come.
    show: &'a dyn Fn(&Positions, &mut StateRows) -> EngineResult<()>,
    most_folds: usize,
}

impl Entity<'_> {
    fn needed(&self, causes: Positions, certain: &Positions) -> EngineResult<Positions> {
        let rows = |causes: &Positions| {
            let mut rows = self.histories.fold.no_rows();
            (self.show)(causes, &mut rows).map(|()| rows)
        };
        let wanted = rows(&causes)?;
        let mut narrowing = Narrowing::new(causes, certain);
        for _ in 0..self.most_folds {
            let Some(fewer) = narrowing.next_try() else { break };
            narrowing.settle(rows(&fewer)? == wanted);
        }
        Ok(narrowing.finish().0)
    }

    fn mark(&self, causes: &Positions, [in_turn, last]: &mut [Marked; 2]) -> EngineResult<()> {
        let change = |output: &mut Marked, cause: i64, sides: [&Positions; 2]| {
            sides.into_iter().zip([-1, 1]).try_for_each(|(causes, sign)| {
                (self.show)(causes, &mut output.rows)?;
                output.marks.resize(output.rows.count, (cause, sign));
                EngineResult::<()>::Ok(())
            })
        };
        // Each cause takes four folds: before and after it, in each mode.
        if 4 * causes.len() > self.most_folds {
            return Ok(());
        }
        let mut so_far = Positions::new();
        for cause in causes {
            let before = so_far.clone();
            let others = causes - &Positions::from([*cause]);
            so_far.insert(*cause);
            change(in_turn, *cause, [&before, &so_far])?;
            change(last, *cause, [&others, causes])?;
        }
        Ok(())
    }
}
