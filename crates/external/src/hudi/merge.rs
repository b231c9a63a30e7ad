//! This module merges a base file with its logs, by the key of each row.
//!
//! The logs are read into memory, and the base file streams past them. Of two versions of a row the
//! later one wins, unless the table *ranks* them by a column and the earlier has the higher rank.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use reprise_model::{Error, Result};

use super::log::Content;
use super::rank::{Rank, outranks, ranks};
use crate::conform::{self, Origin, UTC, cast};
use crate::table::batch;

/// A row that has this set to true is a delete.
const IS_DELETED: &str = "_hoodie_is_deleted";
/// Flink marks deletes here.
const OPERATION: &str = "_hoodie_operation";

/// How a table tells its rows apart, and which version of one counts.
pub struct Rules {
    pub key: String,
    /// The path of the column that ranks versions.
    pub rank: Option<Vec<String>>,
    /// Older tables rank the versions in logs, and let any of those replace the base file's.
    pub ranks_base: bool,
    /// All columns of the table.
    pub fields: Fields,
}

impl Rules {
    /// Whether a column of a log may say that its row is a delete.
    pub fn marks_deletes(name: &str) -> bool {
        name == IS_DELETED || name == OPERATION
    }

    /// Returns the schema of the wanted columns and of those that a merge needs.
    pub fn schema(&self, is_wanted: impl Fn(&str) -> bool) -> SchemaRef {
        let is_needed = |name: &String| {
            is_wanted(name)
                || *name == self.key
                || self.rank.as_ref().is_some_and(|path| path[0] == *name)
        };
        let needed: Fields =
            self.fields.iter().filter(|it| is_needed(it.name())).cloned().collect();
        Schema::new(conform::plain(&needed, UTC)).into()
    }
}

/// Some rows with the merge's schema.
struct Rows {
    batch: RecordBatch,
    /// For each column, whether the rows set it.
    sets: Vec<bool>,
}

/// What the logs make of a key.
struct Version {
    /// A delete without a rank removes whatever is there.
    rank: Option<Rank>,
    /// The rows that give the version's values, the winner first. A delete has none.
    sources: Vec<(usize, usize)>,
    has_met_base: bool,
}

pub struct Merge {
    schema: SchemaRef,
    key: String,
    rank: Option<Vec<String>>,
    ranks_base: bool,
    rows: Vec<Rows>,
    versions: HashMap<String, Version>,
}

impl Merge {
    pub fn new(rules: &Rules, schema: SchemaRef) -> Self {
        Self {
            schema,
            key: rules.key.clone(),
            rank: rules.rank.clone(),
            ranks_base: rules.ranks_base,
            rows: Vec::new(),
            versions: HashMap::new(),
        }
    }

    /// Takes the logs' blocks in their order.
    pub fn add(&mut self, content: Content) -> Result<()> {
        let (batches, is_partial) = match content {
            Content::Rows { batches, is_partial } => (batches, is_partial),
            Content::Deletes(deletes) => {
                for (key, rank) in deletes {
                    self.put(key, Version { rank, sources: Vec::new(), has_met_base: false });
                }
                return Ok(());
            }
        };
        for given in batches {
            let rows = self.conformed(&given, is_partial)?;
            let (keys, ranks) = self.keys_and_ranks(&rows.batch).map_err(Error::invalid)?;
            let deletes: Vec<bool> =
                (0..given.num_rows()).map(|row| is_delete(&given, row)).collect();
            let has_rank =
                self.rank.as_ref().is_some_and(|path| given.column_by_name(&path[0]).is_some());
            self.rows.push(rows);
            for (row, (key, rank)) in keys.as_string::<i32>().iter().zip(ranks).enumerate() {
                let sources =
                    if deletes[row] { Vec::new() } else { vec![(self.rows.len() - 1, row)] };
                let version =
                    Version { rank: has_rank.then_some(rank), sources, has_met_base: false };
                self.put(key.unwrap_or_default().to_owned(), version);
            }
        }
        Ok(())
    }

    fn put(&mut self, key: String, new: Version) {
        let merged = match self.versions.remove(&key) {
            Some(old) if outranks(old.rank.as_ref(), new.rank.as_ref()) => {
                self.over(old, &new.sources)
            }
            Some(old) => self.over(new, &old.sources),
            None => new,
        };
        self.versions.insert(key, merged);
    }

    /// A partial version takes its other columns from the one that it beats.
    fn over(&self, mut winner: Version, loser: &[(usize, usize)]) -> Version {
        let is_partial = |(rows, _): &(usize, usize)| self.rows[*rows].sets.contains(&false);
        if winner.sources.last().is_some_and(is_partial) {
            winner.sources.extend(loser);
        }
        winner
    }

    /// Gives the present versions of some rows of the base file.
    pub fn over_base(&mut self, given: &RecordBatch) -> Result<RecordBatch> {
        let base = self.conformed(given, false)?;
        let (keys, ranks) = self.keys_and_ranks(&base.batch).map_err(Error::invalid)?;
        let own = self.rows.len();
        let mut chosen = Vec::new();
        for (row, (key, rank)) in keys.as_string::<i32>().iter().zip(ranks).enumerate() {
            let mut sources = Vec::new();
            if let Some(version) = self.versions.get_mut(key.unwrap_or_default()) {
                version.has_met_base = true;
                if !(self.ranks_base && outranks(Some(&rank), version.rank.as_ref())) {
                    if version.sources.is_empty() {
                        continue;
                    }
                    sources.clone_from(&version.sources);
                }
            }
            sources.push((own, row));
            chosen.push(sources);
        }
        self.rows.push(base);
        let merged = self.gather(&chosen);
        self.rows.pop();
        merged
    }

    /// Gives the rows that only the logs have.
    pub fn rest(&mut self) -> Result<RecordBatch> {
        let new = std::mem::take(&mut self.versions).into_values().filter(|it| !it.has_met_base);
        let mut chosen: Vec<_> = new.map(|it| it.sources).filter(|it| !it.is_empty()).collect();
        chosen.sort_unstable();
        self.gather(&chosen)
    }

    /// Each column of a row comes from the first of its sources that sets it.
    fn gather(&self, chosen: &[Vec<(usize, usize)>]) -> Result<RecordBatch> {
        if chosen.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let column = |index: usize| {
            let arrays: Vec<&dyn Array> =
                self.rows.iter().map(|it| &**it.batch.column(index)).collect();
            let cell = |sources: &Vec<(usize, usize)>| {
                *sources
                    .iter()
                    .find(|(rows, _)| self.rows[*rows].sets[index])
                    .unwrap_or(&sources[0])
            };
            interleave(&arrays, &chosen.iter().map(cell).collect::<Vec<_>>()).map_err(Error::bug)
        };
        let columns = (0..self.schema.fields().len()).map(column).collect::<Result<_>>()?;
        batch(self.schema.clone(), columns, chosen.len())
    }

    fn conformed(&self, rows: &RecordBatch, is_partial: bool) -> Result<Rows> {
        let fields = self.schema.fields();
        let columns = fields.iter().map(|field| Origin::by_name(field).column(rows, field));
        Ok(Rows {
            batch: batch(self.schema.clone(), columns.collect::<Result<_>>()?, rows.num_rows())?,
            sets: fields
                .iter()
                .map(|it| !is_partial || rows.column_by_name(it.name()).is_some())
                .collect(),
        })
    }

    fn keys_and_ranks(&self, rows: &RecordBatch) -> Result<(ArrayRef, Vec<Rank>), ArrowError> {
        let keys = cast(rows.column(rows.schema().index_of(&self.key)?), &DataType::Utf8)?;
        let column = self.rank.as_ref().and_then(|path| {
            let mut members = path[1..].iter();
            members.try_fold(rows.column_by_name(&path[0])?, |it, name| {
                it.as_struct_opt()?.column_by_name(name)
            })
        });
        let ranks = column.map_or_else(|| Ok(vec![Rank::Null; rows.num_rows()]), |it| ranks(it))?;
        Ok((keys, ranks))
    }
}

fn is_delete(rows: &RecordBatch, row: usize) -> bool {
    let valid = |name: &str| rows.column_by_name(name).filter(|column| column.is_valid(row));
    let is_marked =
        valid(IS_DELETED).and_then(|it| it.as_boolean_opt()).is_some_and(|it| it.value(row));
    let operation =
        valid(OPERATION).and_then(|it| it.as_string_opt::<i32>()).map(|it| it.value(row));
    is_marked || matches!(operation, Some("D" | "-U"))
}
