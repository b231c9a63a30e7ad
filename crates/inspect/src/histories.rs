//! This module holds some entities' events in memory, so that they can be folded one by one, also
//! with some of them left out.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::error::Result as EngineResult;
use reprise_model::{BusinessTime, Result};
use reprise_query::fold::{Event, FOREVER, RowFold, StateRows};
use reprise_query::from_engine;
use reprise_query::supervise::check_stopped;
use reprise_query::tables::FoldedTable;
use reprise_store::{Column, Filter, Header, Moment, Scan};

pub struct HistoryEntry {
    pub position: i64,
    pub event: Event,
    time: BusinessTime,
    order_keys: [i64; 4],
}

pub struct Histories {
    table: FoldedTable,
    pub fold: RowFold,
    /// The events of each entity id, in entity order.
    pub events: BTreeMap<String, Vec<HistoryEntry>>,
}

impl Histories {
    pub fn new(table: FoldedTable, projection: Option<&Vec<usize>>) -> Result<Self> {
        let fold = RowFold::new(Arc::new(table.fold_plan(projection).0)).map_err(from_engine)?;
        Ok(Self { table, fold, events: BTreeMap::new() })
    }

    /// Adds events that are current at a moment.
    pub fn read(&mut self, moment: Moment, filter: Filter) -> Result<()> {
        let FoldedTable { source, entity_type, .. } = &self.table;
        let scan = Scan {
            entity_type: entity_type.clone(),
            moment,
            columns: [&self.fold.plan.inputs[..], &[Column::Header(Header::Position)]].concat(),
            filter: Filter { current_only: true, ..filter },
            zone: source.zone.clone(),
        };
        source.snapshot.scan(&scan, |rows| {
            check_stopped()?;
            let events = self.fold.events(&rows).map_err(from_engine)?;
            let positions = rows.column(rows.num_columns() - 1).as_primitive::<Int64Type>();
            for (row, position) in positions.values().iter().enumerate() {
                let keys = &events.keys;
                self.events.entry(keys.entity_ids.value(row).to_owned()).or_default().push(
                    HistoryEntry {
                        position: *position,
                        event: events.get(row).map_err(from_engine)?,
                        time: BusinessTime::from_parts(keys.micros[row], keys.nanos[row] as u16),
                        order_keys: keys.of_order(row),
                    },
                );
            }
            Ok(())
        })?;
        let order = self.fold.order();
        for history in self.events.values_mut() {
            history.sort_by(|one, other| {
                order.keys(&one.order_keys).cmp(order.keys(&other.order_keys))
            });
        }
        Ok(())
    }

    pub fn has_happened(&self, entry: &HistoryEntry) -> bool {
        self.table.source.point.happened_by.is_none_or(|bound| entry.time <= bound)
    }

    /// Adds the rows that the table has for an entity with these events.
    pub fn show<'a>(
        &self,
        entity_id: &str,
        events: impl Iterator<Item = &'a HistoryEntry>,
        rows: &mut StateRows,
    ) -> EngineResult<()> {
        let mut state = self.fold.start();
        for entry in events.take_while(|entry| self.has_happened(entry)) {
            if self.fold.is_timeline() {
                self.fold.show(entity_id, &state, entry.event.micros, rows)?;
            }
            self.fold.step(&mut state, entry.event.clone())?;
        }
        self.fold.show(entity_id, &state, FOREVER, rows).map(drop)
    }
}
