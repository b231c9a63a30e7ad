//! A source table has a full name such as `shop.public.orders`, and the patterns of `--table`
//! choose among such names.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    /// The schema is empty where a database has no schemas.
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(database: &str, schema: &str, name: &str) -> Self {
        Self { database: database.to_owned(), schema: schema.to_owned(), name: name.to_owned() }
    }

    fn parts(&self) -> impl DoubleEndedIterator<Item = &str> {
        let parts = [&self.database, &self.schema, &self.name];
        parts.into_iter().map(String::as_str).filter(|part| !part.is_empty())
    }

    /// `patterns` have commas between them. Each is the end of a full name, and each of its parts
    /// may end with `*`.
    pub fn matches(&self, patterns: &str) -> bool {
        self.matches_one(patterns) || patterns.split(',').any(|it| self.matches_one(it.trim()))
    }

    fn matches_one(&self, pattern: &str) -> bool {
        let mut parts = self.parts().rev();
        let fits_next = |wanted: &str| parts.next().is_some_and(|part| fits(part, wanted));
        fits(&self.name, pattern) || pattern.rsplit('.').all(fits_next)
    }
}

/// Says whether a pattern asks for the tables of several schemas or databases.
pub fn spans_schemas(pattern: &str) -> bool {
    pattern.contains("*.")
}

fn fits(name: &str, pattern: &str) -> bool {
    let name = name.to_lowercase();
    let pattern = pattern.to_lowercase();
    pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
}

impl Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().collect::<Vec<_>>().join("."))
    }
}
