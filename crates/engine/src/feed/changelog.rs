//! Follows a view's changelog, by reading it for each new range of commits.
//!
//! An erasure changes the past, so no delete can describe it: the rows to be deleted are gone. A
//! follower from before it gets a *reset* instead, and then all rows that the view has now.

use reprise_model::names::{self, quote};
use reprise_model::{Error, Result, Version};
use reprise_store::{Catalog, Snapshot};

use super::{Changes, Page, Start};
use crate::{Cursor, Engine, Rows, Value, next_page};

const RESET: &str = "reset";

pub struct Changelog {
    engine: Engine,
    view: String,
    /// This is the last version that was delivered, and its place among the events, by which a
    /// restore is noticed.
    delivered: (Version, Cursor),
    range: Option<CommitRange>,
}

struct CommitRange {
    snapshot: Snapshot,
    rows: Rows,
    /// The next rows are read ahead, since they show whether the commit before them is complete.
    next: Vec<Vec<Value>>,
}

fn place(snapshot: &Snapshot, version: Version) -> Result<(Version, Cursor)> {
    Ok((version, Cursor::at(snapshot.version(version)?.last_position, snapshot.catalog())))
}

fn version_of(row: &[Value]) -> Version {
    Version(if let Some(Value::Integer(version)) = row.last() { *version } else { 0 })
}

impl Changelog {
    pub fn new(engine: &Engine, view: String, start: &Start) -> Result<Self> {
        let snapshot = engine.visible_snapshot()?;
        if snapshot.catalog().view(&view).is_none() {
            return Err(reprise_views::no_such_view(&snapshot, &view));
        }
        let after = match start {
            Start::After(version) => Version(*version),
            Start::Now => snapshot.catalog().version,
            Start::Cursor(text) => {
                let parts = text.split_once(':').and_then(|(version, rest)| {
                    Some((version.parse().ok()?, rest.parse::<Cursor>().ok()?))
                });
                let (version, cursor) = parts.ok_or_else(|| {
                    Error::invalid(format!("{} is not a view's cursor", quote(text)))
                })?;
                cursor.checked(snapshot.catalog()).map(|_| Version(version))?
            }
        };
        let engine = engine.without_query_timeout();
        Ok(Self { engine, view, delivered: place(&snapshot, after)?, range: None })
    }

    pub fn delivered(&self) -> Version {
        self.delivered.0
    }

    pub fn cursor(&self) -> String {
        format!("{}:{}", self.delivered.0, self.delivered.1)
    }

    /// Returns the next pages, or `None` if there is no new commit.
    pub fn read(&mut self) -> Result<Option<Vec<Page>>> {
        if self.range.is_none() {
            self.range = self.start()?;
        }
        let Some(mut range) = self.range.take() else { return Ok(None) };
        let rows = std::mem::replace(&mut range.next, next_page(&mut range.rows)?);
        let mut pages = Vec::new();
        for rows in rows.chunk_by(|one, other| version_of(one) == version_of(other)) {
            let version = version_of(&rows[0]);
            let is_complete = range.next.first().is_none_or(|next| version_of(next) != version);
            if is_complete {
                self.delivered = place(&range.snapshot, version)?;
            }
            let columns = range.rows.columns().to_vec();
            let types = range.rows.types().to_vec();
            let changes = Changes { version, columns, types, rows: rows.to_vec(), is_complete };
            pages.push(Page {
                events: Vec::new(),
                changes: Some(changes),
                cursor: is_complete.then(|| self.cursor()),
            });
        }
        if range.next.is_empty() {
            self.delivered = place(&range.snapshot, range.snapshot.catalog().version)?;
        } else {
            self.range = Some(range);
        }
        Ok(Some(pages))
    }

    fn start(&self) -> Result<Option<CommitRange>> {
        let snapshot = self.engine.visible_snapshot()?;
        let after = self.delivered.0;
        let through = snapshot.catalog().version;
        if after == through {
            return Ok(None);
        }
        let starts_anew =
            after > Version(0) && is_erased_since(snapshot.catalog(), &self.view, after);
        if starts_anew {
            let mut rows = self.engine.rows_as_inserts(&self.view, through)?;
            let mut reset = vec![Value::Null; rows.columns().len() - 2];
            reset.extend([Value::Text(RESET.to_owned()), Value::Integer(through.0)]);
            let next = [vec![reset], next_page(&mut rows)?].concat();
            return Ok(Some(CommitRange { snapshot, next, rows }));
        }
        let mut rows = self.engine.changelog(&snapshot, &self.view, after)?;
        Ok(Some(CommitRange { snapshot, next: next_page(&mut rows)?, rows }))
    }
}

/// Whether a row of a changelog says that all before it are to be dropped.
pub fn is_reset(row: &[Value]) -> bool {
    matches!(row, [.., Value::Text(change), _] if change == RESET)
}

/// Whether an erasure after a version may have taken events that the view had read by then. It goes
/// by the names in the view's SQL, so it errs towards yes.
fn is_erased_since(catalog: &Catalog, view: &str, after: Version) -> bool {
    let erased = catalog.tables.iter().filter(|(_, table)| table.last_erasure() > after);
    let mut changed: Vec<String> = erased.map(|(name, _)| name.to_lowercase()).collect();
    if changed.is_empty() {
        return false;
    }
    changed.push("events".to_owned());
    let mut others: Vec<_> = catalog.views().collect();
    let reads = |name: &str, changed: &[String]| {
        let mut definitions =
            [after, catalog.version].into_iter().filter_map(|at| catalog.view_at(name, at));
        definitions.any(|(_, definition)| {
            let sql = definition.query.to_lowercase().replace("\"\"", "\"");
            changed.iter().any(|table| names::mentions(sql.as_bytes(), table))
        })
    };
    while let Some(index) = others.iter().position(|other| reads(&other.name, &changed)) {
        changed.push(others.swap_remove(index).name.to_lowercase());
    }
    reads(view, &changed)
}
