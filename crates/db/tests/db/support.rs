//! A store in a temporary folder, with results as text.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use reprise_db::{
    BusinessTime, Database, Event, ImportOptions, Imported, Mapping, Result, Rows, Value,
};
use reprise_engine::{Engine, Host};
use tempfile::TempDir;

pub struct Shop {
    pub database: Database,
    pub folder: TempDir,
}

impl std::ops::Deref for Shop {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.database
    }
}

impl Shop {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { database: Database::open(folder.path().join("store")).unwrap(), folder }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("store")
    }

    /// The store as the command and the server use it.
    pub fn engine(&self) -> Engine {
        Engine::open(Host::default(), &self.path()).unwrap()
    }

    /// As a new process would, with nothing flushed or closed first.
    pub fn reopen(&mut self) {
        self.database = Database::open(self.path()).unwrap();
    }

    pub fn rows(&self, sql: &str) -> Vec<String> {
        rows_of(self, sql)
    }

    #[track_caller]
    pub fn expect(&self, sql: &str, expected: &[&str]) {
        assert_eq!(self.rows(sql), expected, "{sql}");
    }

    #[track_caller]
    pub fn refuses(&self, sql: &str, words: &[&str]) {
        assert_fails(self.query(sql).and_then(Iterator::collect::<Result<Vec<_>>>), words);
    }

    pub fn try_import(
        &self,
        text: impl Into<Vec<u8>>,
        options: &ImportOptions,
    ) -> Result<Imported> {
        self.import("orders.csv", Cursor::new(text.into()), options)
    }

    /// Imports a file with the columns `id`, `order` and `at`.
    pub fn load(&self, text: &str) -> Imported {
        self.try_import(text, &orders()).unwrap()
    }
}

pub fn orders() -> ImportOptions {
    let mut options = ImportOptions::default();
    options.entity_type = Some("orders".into());
    options.mapping.id = vec!["id".into()];
    options.mapping.entity_id = vec!["order".into()];
    options.mapping.time = Some("at".into());
    options
}

/// The mapping of `orders`, with changes.
pub fn orders_with(change: impl FnOnce(&mut Mapping)) -> ImportOptions {
    let mut options = orders();
    change(&mut options.mapping);
    options
}

pub fn texts(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| (*item).to_owned()).collect()
}

pub fn rows_of(database: &Database, sql: &str) -> Vec<String> {
    lines(database.query(sql).unwrap_or_else(|error| panic!("{sql}: {error}")))
}

pub fn lines(rows: Rows) -> Vec<String> {
    let cell = |value: Value| if value == Value::Null { "NULL".into() } else { value.to_string() };
    rows.map(|row| row.unwrap().into_iter().map(cell).collect::<Vec<_>>().join("|")).collect()
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("it should have failed").to_string();
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}

/// A number of seconds into 15 March 2024.
pub fn second(second: i64) -> BusinessTime {
    BusinessTime::from_unix(1_710_460_800 + second, 0).unwrap()
}

pub fn order(id: &str, entity: &str, at: i64, payload: &str) -> Event {
    Event::new("orders", entity, second(at)).with_id(id).with_json(payload)
}

pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(|entry| entry.unwrap()) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// A file for [`Shop::load`] with so many events of so many orders, whose times are out of order.
pub fn many_orders(events: usize, orders: usize) -> String {
    let row = |n: usize| {
        let amount = if n.is_multiple_of(3) { n.to_string() } else { String::new() };
        format!("event-{n:030},O{},{},{amount},note {}\n", n % orders, n * 7919 % 1000, n % 11)
    };
    "id,order,at,amount,note\n".to_owned() + &(0..events).map(row).collect::<String>()
}
