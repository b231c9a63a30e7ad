//! A sorted run has only a part of each id's key, and no details. This module reads the stored
//! event to tell whether its id is really the same, and which entity and number it has.
//!
//! A few events are read from their pages. A row group that is asked for again and again, as by a
//! file of corrections, is read whole and remembered.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type};
use reprise_model::content::Key;
use reprise_model::{Position, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::cache::{FileKey, StoredId, StoredIds};
use crate::index::Details;
use crate::{Filter, Header, Scan, Snapshot};

const ASKED_BEFORE_READ_WHOLE: u32 = 8;
const COLUMNS: [Header; 4] =
    [Header::Position, Header::EventId, Header::EntityId, Header::ShardSequence];

fn ids_of_rows(entity_type: &str, rows: &RecordBatch) -> impl Iterator<Item = StoredId> {
    let seed = xxh3_64(entity_type.as_bytes());
    (0..rows.num_rows()).map(move |row| {
        let text = |column: usize| rows.column(column).as_string::<i32>().value(row);
        let (id, entity) = Key::of_both(seed, text(1), text(2));
        StoredId {
            position: rows.column(0).as_primitive::<Int64Type>().value(row),
            id: id.0[1],
            details: Details::new(rows.column(3).as_primitive::<Int32Type>().value(row), entity),
        }
    })
}

impl Snapshot {
    /// Returns the details of the archived event at a position, unless it has another id or type.
    pub(crate) fn verify_id(
        &self,
        entity_type: &str,
        id: Key,
        position: i64,
    ) -> Result<Option<Details>> {
        if let Some((parent, _)) = self.inherited().filter(|(_, it)| position <= it.position.0) {
            return parent.verify_id(entity_type, id, position);
        }
        let Some((key, (first, last))) = self.group_holding(entity_type, position)? else {
            return Ok(None);
        };
        let read = |first: i64, last: i64| -> Result<Arc<[StoredId]>> {
            let after = Position(first - 1);
            let through = Some(Position(last));
            let filter = Filter { after, through, ..Filter::default() };
            let mut found = Vec::new();
            self.scan(&Scan::of_headers(entity_type, self.present(), &COLUMNS, filter), |rows| {
                found.extend(ids_of_rows(entity_type, &rows));
                Ok(())
            })?;
            Ok(found.into())
        };
        let found = match self.cache.stored_ids.get(&key).unwrap_or(StoredIds::Asked(0)) {
            StoredIds::Read(all) => all,
            StoredIds::Asked(times @ ..ASKED_BEFORE_READ_WHOLE) => {
                self.cache.stored_ids.put(key, StoredIds::Asked(times + 1), size_of::<FileKey>());
                read(position, position)?
            }
            StoredIds::Asked(_) => {
                let all = read(first, last)?;
                self.cache.stored_ids.put(key, StoredIds::Read(all.clone()), size_of_val(&*all));
                all
            }
        };
        let row = found.binary_search_by_key(&position, |stored| stored.position).ok();
        Ok(row.map(|row| found[row]).filter(|it| it.id == id.0[1]).map(|it| it.details))
    }

    /// Returns the row group whose positions enclose this one, with its first and last position.
    fn group_holding(
        &self,
        entity_type: &str,
        position: i64,
    ) -> Result<Option<(GroupKey, (i64, i64))>> {
        let files = self.catalog().tables.get(entity_type).map_or(&[][..], |table| &table.files);
        let file = files.get(files.partition_point(|file| file.extent.positions.1 < position));
        let Some(file) = file else { return Ok(None) };
        let parquet = self.open(file)?;
        let groups =
            (0..parquet.groups().len()).map(|group| (group, parquet.group_extent(group).positions));
        let mut holding = groups.filter(|(_, (first, last))| (*first..=*last).contains(&position));
        Ok(holding.next().map(|(group, positions)| ((FileKey::of(file), group), positions)))
    }
}

type GroupKey = (FileKey, usize);
