//! A comparison tells how the tables and views of two sides differ. A side is a line of the store
//! at one moment.
//!
//! Rows count as often as they occur, and are compared by value. An event's position, version and
//! record time do not count, as they only say how it got there.

mod rows;
mod scope;

use bigdecimal::BigDecimal;
use reprise_model::{ErrorKind, Result};
use reprise_query::{Query, Session, Value, table_named};
use serde::{Deserialize, Serialize};

use self::rows::{Pair, Side};
use self::scope::Scope;
use crate::table::{Row, count, decimal, object, texts};

/// What there is to compare.
#[derive(Clone)]
pub enum Subject {
    Query(Query),
    View(String),
    Entities(String),
    History(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Comparison {
    /// The two sides, in words.
    pub sides: [String; 2],
    /// The tables that differ.
    pub tables: Vec<Differing>,
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Differing {
    pub name: String,
    pub columns: Vec<String>,
    /// The columns that tell which row is which.
    pub key: Vec<usize>,
    /// The number of rows on each side. A side that lacks the table, or cannot compute it, has
    /// none.
    pub row_counts: [Option<u64>; 2],
    pub totals: Vec<Total>,
    pub changed_count: u64,
    /// Each changed row, before and after.
    pub rows: Vec<(Option<Row>, Option<Row>)>,
    pub notes: Vec<String>,
}

/// The sum of a column of numbers on each side.
#[derive(Debug, Serialize, Deserialize)]
pub struct Total {
    pub column: String,
    pub before: Value,
    pub after: Value,
    pub change: Value,
}

impl Subject {
    /// Lists every view and table that either side has.
    pub fn all(sessions: [&Session; 2]) -> Vec<Self> {
        let catalogs = sessions.map(|session| session.snapshot().catalog());
        let mut views: Vec<String> = Vec::new();
        for (session, catalog) in sessions.iter().zip(catalogs) {
            let at_moment = |name| catalog.any_view_at(name, session.moment().version);
            // A view that has been dropped is still read at the versions that had it.
            let counts = |(since, view): &(_, std::sync::Arc<reprise_model::definition::View>)| {
                *since <= session.moment().version || catalog.any_view(&view.name).is_some()
            };
            let known = catalog.view_names().filter_map(|name| at_moment(name)).filter(counts);
            views.extend(known.map(|(_, view)| view.name.clone()));
        }
        views.sort_by_key(|name| name.to_lowercase());
        views.dedup_by_key(|name| name.to_lowercase());
        let types: std::collections::BTreeSet<&String> =
            catalogs.iter().flat_map(|catalog| catalog.tables.keys()).collect();
        let tables = types
            .into_iter()
            .flat_map(|it| [Self::History(it.clone()), Self::Entities(it.clone())]);
        views.into_iter().map(Self::View).chain(tables).collect()
    }

    fn name(&self) -> String {
        match self {
            Self::Query(_) => "the query".to_owned(),
            Self::View(name) | Self::Entities(name) => name.clone(),
            Self::History(name) => format!("history.{name}"),
        }
    }

    /// Returns the query that reads the subject, or `None` if the side has no such table.
    fn query(&self, session: &Session) -> Result<Option<Query>> {
        let catalog = session.snapshot().catalog();
        let version = session.moment().version;
        let (schema, name, exists) = match self {
            Self::Query(query) => return Ok(Some(query.clone())),
            Self::View(name) => ("public", name, catalog.any_view_at(name, version).is_some()),
            Self::Entities(name) => ("entities", name, catalog.tables.contains_key(name)),
            Self::History(name) => ("history", name, catalog.tables.contains_key(name)),
        };
        if exists { table_named(schema, name).map(Some) } else { Ok(None) }
    }
}

/// Compares the subjects on two sides. `limit` is the most changed rows that are listed for each
/// table.
pub async fn compare(
    sessions: [&Session; 2],
    sides: [String; 2],
    subjects: &[Subject],
    limit: usize,
) -> Result<Comparison> {
    let mut comparison = Comparison { sides, ..Comparison::default() };
    let mut scope = Scope::new(sessions);
    for subject in subjects {
        let entity_ids = scope.entities_of(subject)?;
        if entity_ids.as_ref().is_some_and(|ids| ids.num_rows() == 0) {
            continue;
        }
        let mut differing = Differing { name: subject.name(), ..Differing::default() };
        let mut read = Vec::new();
        for (session, label) in sessions.iter().zip(&comparison.sides) {
            read.push(match Side::read(session, subject).await {
                // One view that has failed must not hide what the others show.
                Err(error) if is_about_table(subject, error.kind()) => {
                    differing.notes.push(format!("it cannot be read for {label}: {error}"));
                    None
                }
                Ok(None) => {
                    differing.notes.push(format!("it does not exist for {label}"));
                    None
                }
                side => side?,
            });
        }
        if let Some(pair) = Pair::new(sessions[1], [read.remove(0), read.remove(0)]) {
            pair.compare(entity_ids, limit, &mut differing).await?;
        }
        if differing.changed_count > 0 || differing.row_counts.contains(&None) {
            comparison.tables.push(differing);
        }
    }
    Ok(comparison)
}

fn is_about_table(subject: &Subject, kind: ErrorKind) -> bool {
    !matches!(subject, Subject::Query(_))
        && matches!(kind, ErrorKind::InvalidInput | ErrorKind::NotFound | ErrorKind::Forbidden)
}

impl Total {
    fn new(column: String, [before, after]: [Value; 2]) -> Self {
        let [old, new] =
            [&before, &after].map(|it| crate::table::number(it).unwrap_or(BigDecimal::from(0)));
        Self { column, before, after, change: decimal(&(new - old)) }
    }
}

impl Comparison {
    pub fn to_value(&self) -> Value {
        object([
            ("sides", texts(&self.sides)),
            ("tables", Value::List(self.tables.iter().map(Differing::to_value).collect())),
            ("notes", texts(&self.notes)),
        ])
    }
}

impl Differing {
    fn to_value(&self) -> Value {
        let total = |total: &Total| {
            object([
                ("column", Value::Text(total.column.clone())),
                ("before", total.before.clone()),
                ("after", total.after.clone()),
                ("change", total.change.clone()),
            ])
        };
        let side = |row: &Option<Row>| row.clone().map_or(Value::Null, Value::List);
        let row =
            |(before, after): &(_, _)| object([("before", side(before)), ("after", side(after))]);
        let rows =
            self.row_counts.map(|rows| rows.map_or(Value::Null, |rows| count(rows as usize)));
        object([
            ("name", Value::Text(self.name.clone())),
            ("columns", texts(&self.columns)),
            ("key", Value::List(self.key.iter().copied().map(count).collect())),
            ("row_counts", Value::List(rows.into())),
            ("totals", Value::List(self.totals.iter().map(total).collect())),
            ("changed_count", count(self.changed_count as usize)),
            ("rows", Value::List(self.rows.iter().map(row).collect())),
            ("notes", texts(&self.notes)),
        ])
    }
}
