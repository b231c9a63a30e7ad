//! A scan is the one way to read events. It reads some columns of one entity type, in a prefix of
//! the log.
//!
//! A scan is planned into pieces that any thread can read. Files are skipped by the ranges in the
//! catalog, row groups by their statistics and bloom filters, pages by a [lookup](super::lookup),
//! and rows by the [rules](super::rule) themselves.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use reprise_model::definition::Definition;
use reprise_model::redaction::Redaction;
use reprise_model::schema::Schemas;
use reprise_model::{BusinessTime, Position, Result};

use super::cache::Chains;
use super::chains::Replacements;
use super::logical::{Column, Projection};
use super::lookup::RowGroup;
use super::request::Scan;
use super::restricted;
use super::rule::{Rule, apply};
use super::snapshot::{CorrectionMode, Moment, Snapshot};
use crate::archive::columns::Header;
use crate::archive::decoded;
use crate::archive::file::Extent;
use crate::archive::parquet_file::ParquetFile;
use crate::memtable::ChunkTable;
use crate::numbered::Correction;

#[derive(Default)]
pub struct Plan {
    /// The pieces are in position order.
    pub pieces: Vec<Piece>,
    pub files: usize,
    pub files_skipped: usize,
}

/// A row group, or a chunk of the memtable.
#[derive(Clone)]
pub struct Piece {
    reader: Arc<Reader>,
    source: PieceSource,
    /// The rules that its statistics leave open.
    rules: Vec<Rule>,
    /// Whether its fields may have been filled under other schemas than the scan's.
    decodes: bool,
    /// None of its events lies before this.
    pub first_position: Position,
    /// How many rows it has before the filter.
    pub most_rows: u64,
}

#[derive(Clone)]
enum PieceSource {
    Group(Arc<ParquetFile>, usize, Extent),
    /// A chunk comes with the newest definition of the line that it belongs to.
    Chunk(Arc<ChunkTable>, Arc<Definition>),
}

struct Reader {
    snapshot: Snapshot,
    latest: Arc<Definition>,
    projection: Projection,
    hidden: Redaction,
    /// The schemas at the scan's moment.
    schemas: Schemas,
    /// These two are for the [corrections of a branch](super::chains).
    chains: Option<Arc<Chains>>,
    replacements: Option<Replacements>,
}

impl Snapshot {
    /// Reads a scan on this thread, in position order.
    pub fn scan(&self, scan: &Scan, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let pieces = self.plan(scan)?.pieces;
        pieces.iter().try_for_each(|piece| piece.read()?.into_iter().try_for_each(&mut take))
    }

    pub fn plan(&self, scan: &Scan) -> Result<Plan> {
        let (entity_type, table) = self.table(&scan.entity_type)?;
        let positions = (
            scan.filter.after.0.saturating_add(1),
            scan.filter.through.unwrap_or(scan.moment.position).min(scan.moment.position).0,
        );
        let mut rules = self.rules(scan, positions)?;
        let (chains, replacements) = self.edits_for(entity_type, scan)?;
        if let Some(replacements) = &replacements {
            rules.push(Rule::Except(replacements.dropped.clone()));
        }
        let definition = table.stored_definition_at(scan.moment.version);
        let columns = restricted::stored_columns(entity_type, table, &definition, &scan.columns)?;
        let reader = Arc::new(Reader {
            chains,
            replacements,
            snapshot: self.clone(),
            latest: table.stored_definition(),
            projection: Projection::new(definition, columns, &scan.zone),
            hidden: table.hidden.clone(),
            schemas: self.catalog().schemas.at(scan.moment.version),
        });
        let mut plan = Plan::default();
        if let Some((parent, fork)) =
            self.inherited().filter(|(_, it)| positions.0 <= it.position.0)
        {
            let mut rules = rules.clone();
            rules[0] =
                Rule::Between(Header::Position, positions.0, positions.1.min(fork.position.0));
            parent.add_pieces(entity_type, scan, &rules, &reader, &mut plan)?;
        }
        self.add_pieces(entity_type, scan, &rules, &reader, &mut plan)?;
        // An import's files may lie after events that are still in the memtable.
        plan.pieces.sort_by_key(|piece| piece.first_position);
        Ok(plan)
    }

    fn edits_for(
        &self,
        entity_type: &str,
        scan: &Scan,
    ) -> Result<(Option<Arc<Chains>>, Option<Replacements>)> {
        Ok(match self.correction_mode {
            CorrectionMode::InPlace(through) if !scan.filter.current_only => {
                let chains = self.chains(entity_type)?;
                (None, chains.map(|it| it.replacements(scan, through, self.hidden.as_deref())))
            }
            CorrectionMode::AsStored => (None, None),
            _ if scan.columns.contains(&Column::Header(Header::RecordTime)) => {
                (self.chains(entity_type)?, None)
            }
            _ => (None, None),
        })
    }

    /// Adds the pieces of this line's own events. The reader may be that of one of its branches.
    fn add_pieces(
        &self,
        entity_type: &str,
        scan: &Scan,
        rules: &[Rule],
        reader: &Arc<Reader>,
        plan: &mut Plan,
    ) -> Result<()> {
        let Some(table) = self.catalog().tables.get(entity_type) else { return Ok(()) };
        let indexed = scan.filter.event_ids.as_ref().and_then(|ids| self.indexed(entity_type, ids));
        // The rules that an extent leaves open, unless none of its rows can pass.
        let open_rules = |extent: &Extent, is_in_file: bool| {
            let by_index = indexed.iter().filter(|_| is_in_file);
            let mut open = Vec::new();
            for rule in by_index.chain(rules) {
                match rule.holds_in(extent) {
                    Some(false) => return None,
                    Some(true) => {}
                    None => open.push(rule.clone()),
                }
            }
            Some(open)
        };
        let decodes = |first_version: i64| {
            first_version < reader.latest.decoded_before.0
                && scan.columns.iter().any(|column| !matches!(column, Column::Header(_)))
        };
        plan.files += table.files.len();
        for file in &table.files {
            let pieces_before = plan.pieces.len();
            if open_rules(&file.extent, true).is_some() {
                let parquet = self.open(file)?;
                for number in 0..parquet.groups().len() {
                    let extent = parquet.group_extent(number);
                    if let Some(rules) = open_rules(&extent, true)
                        && self
                            .may_hold_ids(&RowGroup { file: &parquet, number, extent }, &rules)?
                    {
                        plan.pieces.push(Piece {
                            reader: reader.clone(),
                            source: PieceSource::Group(parquet.clone(), number, extent),
                            rules,
                            decodes: decodes(extent.versions.0),
                            first_position: Position(extent.positions.0),
                            most_rows: extent.rows,
                        });
                    }
                }
            }
            plan.files_skipped += usize::from(plan.pieces.len() == pieces_before);
        }
        let chunks = self.state.memtable.chunks();
        for chunk in chunks.filter(|chunk| chunk.last_position() > Some(scan.filter.after.0)) {
            let Some(events) = chunk.tables().get(entity_type) else { continue };
            let Some(rules) = open_rules(&events.extent, false) else { continue };
            plan.pieces.push(Piece {
                reader: reader.clone(),
                source: PieceSource::Chunk(events.clone(), table.stored_definition()),
                rules,
                decodes: decodes(events.extent.versions.0),
                first_position: Position(events.extent.positions.0),
                most_rows: events.extent.rows,
            });
        }
        Ok(())
    }

    /// Turns a scan's filter into rules. The first rule is the scan's range of positions.
    fn rules(&self, scan: &Scan, positions: (i64, i64)) -> Result<Vec<Rule>> {
        let filter = &scan.filter;
        let mut rules = vec![Rule::Between(Header::Position, positions.0, positions.1)];
        if let Some(time) = scan.moment.recorded_by {
            rules.push(Rule::Between(Header::RecordTime, i64::MIN, time.micros()));
        }
        if let Some(positions) = &filter.positions {
            rules.push(Rule::At(positions.clone()));
        }
        if let Some(hidden) = &self.hidden {
            rules.push(Rule::Except(hidden.clone()));
        }
        if filter.happened_from.is_some() || filter.happened_by.is_some() {
            let from = filter.happened_from.unwrap_or(BusinessTime::from_parts(i64::MIN, 0));
            rules.push(Rule::Happened(
                from,
                filter.happened_by.unwrap_or(BusinessTime::from_parts(i64::MAX, 0)),
            ));
        }
        for (header, ids) in
            [(Header::EntityId, &filter.entity_ids), (Header::EventId, &filter.event_ids)]
        {
            if let Some(mut ids) = ids.clone() {
                ids.sort();
                rules.push(Rule::OneOf(header, ids.into()));
            }
        }
        if filter.current_only {
            let superseded = self.superseded(scan)?;
            // A void always supersedes something, so with nothing superseded there is no void.
            if !superseded.is_empty() {
                rules.push(Rule::Current(superseded.into()));
            }
        }
        Ok(rules)
    }

    /// Returns whether an event of one of these entity types may correct or void another after a
    /// position.
    pub fn has_corrections(&self, after: Position, is_wanted: impl Fn(&str) -> bool) -> bool {
        let inherited = self.inherited().filter(|(_, fork)| after < fork.position);
        inherited.is_some_and(|(parent, fork)| parent.corrects(after, fork.position, &is_wanted))
            || self.corrects(after, self.catalog().position, &is_wanted)
    }

    fn corrects(
        &self,
        after: Position,
        through: Position,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> bool {
        let corrects = |Extent { corrections, positions, .. }: &Extent| {
            *corrections > 0 && positions.1 > after.0 && positions.0 <= through.0
        };
        let mut tables = self.catalog().tables.iter().filter(|(name, _)| is_wanted(name));
        let chunks = self.state.memtable.chunks();
        let chunks = chunks.filter(|chunk| chunk.last_position() > Some(after.0));
        let mut recent = chunks.flat_map(|chunk| chunk.tables());
        tables.any(|(_, table)| table.files.iter().any(|file| corrects(&file.extent)))
            || recent.any(|(name, events)| corrects(&events.extent) && is_wanted(name))
    }

    /// Returns the sorted positions that had been corrected or voided by the scan's moment.
    pub(crate) fn superseded(&self, scan: &Scan) -> Result<Vec<i64>> {
        let (entity_type, _) = self.table(&scan.entity_type)?;
        let mut positions = self.own_superseded(entity_type, scan.moment)?;
        if let Some((parent, fork)) = self.inherited() {
            let moment =
                Moment { position: scan.moment.position.min(fork.position), ..scan.moment };
            positions.extend(parent.own_superseded(entity_type, moment)?);
        }
        positions.sort_unstable();
        Ok(positions)
    }

    fn own_superseded(&self, entity_type: &str, moment: Moment) -> Result<Vec<i64>> {
        let Some(table) = self.catalog().tables.get(entity_type) else { return Ok(Vec::new()) };
        let mut known = vec![Rule::Between(Header::Position, 1, moment.position.0)];
        if let Some(time) = moment.recorded_by {
            known.push(Rule::Between(Header::RecordTime, i64::MIN, time.micros()));
        }
        if let Some(hidden) = &self.hidden {
            known.push(Rule::Except(hidden.clone()));
        }
        let mut positions = Vec::new();
        for file in table.files.iter().filter(|file| {
            file.extent.corrections > 0 && file.extent.positions.0 <= moment.position.0
        }) {
            let parquet = self.open(file)?;
            for group in (0..parquet.groups().len())
                .filter(|group| parquet.group_extent(*group).corrections > 0)
            {
                let wanted = |name: &str| {
                    name == Header::Supersedes.name() || known.iter().any(|rule| rule.needs(name))
                };
                let rows = apply(&known, parquet.read(group, wanted, None)?)?;
                if let Some(column) = rows.column_by_name(Header::Supersedes.name()) {
                    positions.extend(column.as_primitive::<Int64Type>().iter().flatten());
                }
            }
        }
        for events in self.state.memtable.events() {
            let is_known = |correction: &&Correction| {
                let row = correction.row as usize;
                let hidden = self.hidden.as_ref();
                events.positions[row] <= moment.position.0
                    && events.batch.row(row).entity_type() == entity_type
                    && hidden.is_none_or(|it| !it.contains(events.positions[row] as u64))
            };
            positions.extend(events.corrections.iter().filter(is_known).map(|it| it.supersedes));
        }
        Ok(positions)
    }
}

impl Piece {
    /// Reads the rows that pass the filter, in position order. No batch is empty.
    pub fn read(&self) -> Result<Vec<RecordBatch>> {
        let stored = match &self.source {
            PieceSource::Group(file, number, extent) => {
                let group = RowGroup { file, number: *number, extent: *extent };
                self.read_group(&group)?.into_iter().collect()
            }
            PieceSource::Chunk(events, latest) => events.columns(&latest.fields)?,
        };
        let mut batches = Vec::new();
        for rows in stored {
            let mut rows = apply(&self.rules, rows)?;
            if self.decodes {
                rows = decoded::with_fields(
                    rows,
                    &self.reader.schemas,
                    self.reader.projection.fields(),
                )?;
            }
            let Reader { snapshot, latest, hidden, projection, .. } = &*self.reader;
            if !hidden.is_empty() && projection.has_payloads() {
                rows = restricted::hide(rows, hidden, latest, &snapshot.catalog().schemas)?;
            }
            if rows.num_rows() > 0 {
                batches.push(self.project(rows)?);
            }
        }
        Ok(batches)
    }

    fn project(&self, mut stored: RecordBatch) -> Result<RecordBatch> {
        let Reader { snapshot, projection, chains, replacements, .. } = &*self.reader;
        let is_own = self.first_position > snapshot.catalog().inherited_through();
        if let Some(chains) = chains.as_ref().filter(|_| is_own) {
            stored = chains.with_first_record_times(stored)?;
        }
        let rows = projection.apply(&stored)?;
        match replacements {
            Some(replacements) => replacements.apply(snapshot, &stored, rows),
            None => Ok(rows),
        }
    }

    fn read_group(&self, group: &RowGroup<'_>) -> Result<Option<RecordBatch>> {
        let selection = self.reader.snapshot.select(group, &self.rules)?;
        if selection.as_ref().is_some_and(|selection| !selection.selects_any()) {
            return Ok(None);
        }
        let mut needed: HashSet<&str> = self.reader.projection.stored_columns();
        if self.decodes {
            needed.extend(decoded::NEEDED.map(Header::name));
        }
        if self.reader.chains.is_some() || self.reader.replacements.is_some() {
            needed.insert(Header::Position.name());
        }
        let is_wanted =
            |name: &str| needed.contains(name) || self.rules.iter().any(|rule| rule.needs(name));
        group.file.read(group.number, is_wanted, selection).map(Some)
    }
}
