//! Only an entity with an event after the log that both sides share can differ between them. This
//! module finds those entities, so that the others need not be compared.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use reprise_model::{Error, Position, Result};
use reprise_query::Session;
use reprise_query::supervise::check_stopped;
use reprise_store::{Filter, Header, Scan};

use super::Subject;

/// With more entities than this, the whole tables are compared.
const MOST_ENTITIES: usize = 1_000_000;
pub const ID_COLUMN: &str = "touched_id";

pub struct Scope<'a> {
    sessions: [&'a Session; 2],
    /// The end of the log that both sides share. It is `None` if a side ends inside a version.
    shared_through: Option<Position>,
    by_type: HashMap<String, Option<RecordBatch>>,
}

impl<'a> Scope<'a> {
    pub fn new(sessions: [&'a Session; 2]) -> Self {
        let catalogs = sessions.map(|session| session.snapshot().catalog());
        let are_apart = catalogs[0].branch_id() != catalogs[1].branch_id();
        let forks = catalogs.iter().filter_map(|it| it.fork.as_ref()).filter(|_| are_apart);
        let moments = sessions.map(Session::moment);
        let ends = forks.map(|fork| fork.position).chain(moments.map(|moment| moment.position));
        let are_whole = moments.iter().all(|moment| moment.recorded_by.is_none());
        Self { sessions, shared_through: ends.min().filter(|_| are_whole), by_type: HashMap::new() }
    }

    /// Returns the ids of the entities that can differ, or `None` if any row of the table can.
    pub fn entities_of(&mut self, subject: &Subject) -> Result<Option<RecordBatch>> {
        let (Subject::Entities(entity_type) | Subject::History(entity_type)) = subject else {
            return Ok(None);
        };
        if !self.by_type.contains_key(entity_type) {
            self.by_type.insert(entity_type.clone(), self.touched(entity_type)?);
        }
        Ok(self.by_type[entity_type].clone())
    }

    fn touched(&self, entity_type: &str) -> Result<Option<RecordBatch>> {
        let settings = self.sessions.map(|session| {
            let table = session.snapshot().catalog().tables.get(entity_type)?;
            Some(table.definition_at(session.moment().version).settings())
        });
        let Some(after) = self.shared_through.filter(|_| settings[0] == settings[1]) else {
            return Ok(None);
        };
        let mut ids = HashSet::new();
        for session in self.sessions {
            let mut superseded =
                read(session, entity_type, Filter { after, ..Filter::default() }, &mut ids)?;
            // A correction may have moved its event away from an entity.
            superseded.sort_unstable();
            let filter = Filter { positions: Some(superseded.into()), ..Filter::default() };
            read(session, entity_type, filter, &mut ids)?;
        }
        if ids.len() > MOST_ENTITIES {
            return Ok(None);
        }
        let ids = Arc::new(StringArray::from_iter_values(ids)) as ArrayRef;
        RecordBatch::try_from_iter([(ID_COLUMN, ids)]).map(Some).map_err(Error::bug)
    }
}

/// Adds the entities of some events to `ids`, and returns the positions that those events supersede.
fn read(
    session: &Session,
    entity_type: &str,
    filter: Filter,
    ids: &mut HashSet<String>,
) -> Result<Vec<i64>> {
    let headers = [Header::EntityId, Header::Supersedes];
    let mut superseded = Vec::new();
    let scan = Scan::of_headers(entity_type, session.moment(), &headers, filter);
    session.snapshot().scan(&scan, |rows| {
        if ids.len() <= MOST_ENTITIES {
            ids.extend(rows.column(0).as_string::<i32>().iter().flatten().map(str::to_owned));
            superseded.extend(rows.column(1).as_primitive::<Int64Type>().iter().flatten());
        }
        check_stopped()
    })?;
    Ok(superseded)
}
