//! A mirror in RocksDB is a database that holds one table. Each commit is one synced batch, with
//! its cursor.
//!
//! ```text
//! ["ORD-1"]     {"entity_id":"ORD-1","amount":64.80}
//! _version      17
//! ```

use std::collections::HashMap;
use std::path::Path;

use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind, Result, json};
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, CompactOptions, DB, IteratorMode, Options,
    WriteBatch, WriteOptions,
};

use super::{Cell, Kind, Mirror, Row};
use crate::Location;

const OWNER: &str = "_owner";
const VERSION: &str = "_version";
const RESUME_FROM: &str = "_resume_from";
/// A row's key is a JSON array, so it lies between these.
const ROWS: (&str, &str) = ("[", "\\");

pub struct Database {
    database: DB,
    columns: Vec<(String, Kind)>,
    step: Step,
}

#[derive(Default)]
struct Step {
    batch: WriteBatch,
    is_cleared: bool,
    /// This says for each key that the batch touches whether it has a row afterwards.
    touched: HashMap<String, bool>,
}

fn refusal(why: String) -> Error {
    Error::new(ErrorKind::Conflict, format!("{why}. Remove it, or name another folder"))
}

impl Database {
    pub fn open(folder: &Location, owner: &str) -> Result<Self> {
        let path = Path::new("/").join(folder.path.as_ref());
        let has_files = path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        // RocksDB makes these first, and a start may have been cut short after any.
        if has_files && !["CURRENT", "LOCK", "LOG"].iter().any(|name| path.join(name).exists()) {
            return Err(refusal("the folder has files, and is no RocksDB database".to_owned()));
        }
        let mut options = Options::default();
        options.create_if_missing(true);
        // Programs with an older RocksDB can read this format too.
        let mut tables = BlockBasedOptions::default();
        tables.set_format_version(5);
        options.set_block_based_table_factory(&tables);
        let database = DB::open(&options, path).map_err(Error::unavailable)?;
        match database.get(OWNER).map_err(Error::unavailable)? {
            Some(found) if found == owner.as_bytes() => {}
            Some(other) => {
                return Err(refusal(format!(
                    "the database belongs to {}",
                    quote(&String::from_utf8_lossy(&other))
                )));
            }
            None if database.iterator(IteratorMode::Start).next().is_some() => {
                return Err(refusal("the database was not made by a sink".to_owned()));
            }
            None => database.put(OWNER, owner).map_err(Error::unavailable)?,
        }
        Ok(Self { database, columns: Vec::new(), step: Step::default() })
    }

    fn has(&self, key: &str) -> Result<bool> {
        match self.step.touched.get(key) {
            None if !self.step.is_cleared => {
                Ok(self.database.get_pinned(key).map_err(Error::unavailable)?.is_some())
            }
            touched => Ok(touched == Some(&true)),
        }
    }

    fn value(&self, cells: Vec<Cell>) -> String {
        let members = self.columns.iter().zip(cells).map(|((name, kind), cell)| {
            let value = cell.map_or("null".to_owned(), |text| match kind {
                Kind::Bool | Kind::Integer | Kind::Decimal { .. } | Kind::Json => text,
                Kind::Float if text.parse().is_ok_and(f64::is_finite) => text,
                _ => json::string(&text),
            });
            (name.as_str(), value)
        });
        json::object(members)
    }
}

impl Mirror for Database {
    fn shape(&mut self, columns: &[(String, Kind)]) -> Result<()> {
        self.columns = columns.to_vec();
        Ok(())
    }

    fn begin(&mut self) -> Result<Option<String>> {
        self.step = Step::default();
        let stored = self.database.get(RESUME_FROM).map_err(Error::unavailable)?;
        Ok(stored.and_then(|bytes| String::from_utf8(bytes).ok()))
    }

    fn clear(&mut self) -> Result<()> {
        self.step = Step { is_cleared: true, ..Step::default() };
        self.step.batch.delete_range(ROWS.0, ROWS.1);
        Ok(())
    }

    fn delete(&mut self, keys: &[String]) -> Result<()> {
        for key in keys {
            self.step.batch.delete(key);
            self.step.touched.insert(key.clone(), false);
        }
        Ok(())
    }

    fn write(
        &mut self,
        rows: &mut dyn Iterator<Item = Result<Row>>,
        replaces: bool,
    ) -> Result<u64> {
        let mut written = 0;
        for row in rows {
            let Row { key, cells } = row?;
            if !replaces && self.has(&key)? {
                return Err(Error::new(ErrorKind::Conflict, "two rows have one key"));
            }
            let value = self.value(cells);
            self.step.batch.put(&key, value);
            self.step.touched.insert(key, true);
            written += 1;
        }
        Ok(written)
    }

    fn commit(&mut self, version: i64, resume_from: String) -> Result<()> {
        let Step { mut batch, is_cleared, .. } = std::mem::take(&mut self.step);
        batch.put(VERSION, version.to_string());
        batch.put(RESUME_FROM, resume_from);
        let mut durably = WriteOptions::default();
        durably.set_sync(true);
        self.database.write_opt(batch, &durably).map_err(Error::unavailable)?;
        if is_cleared {
            // The old rows may have been erased, and only a compaction removes their bytes.
            let mut wholly = CompactOptions::default();
            wholly.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
            self.database.compact_range_opt(None::<&str>, None::<&str>, &wholly);
        }
        Ok(())
    }
}
