//! A session's settings. Each one that is accepted takes effect, or says what is so already.

use std::time::Duration;

use reprise_engine::POSTGRES_VERSION;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

/// Each has one value here, which a client is told when it connects.
pub const REPORTED: [(&str, &str); 7] = [
    ("server_version", POSTGRES_VERSION),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
];
const OTHER_FIXED: [(&str, &str); 3] =
    [("jit", "off"), ("server_version_num", "140000"), ("max_identifier_length", "63")];
/// The session or its transaction knows these.
const VARYING: [&str; 10] = [
    "TimeZone",
    "search_path",
    "transaction_isolation",
    "transaction_read_only",
    "default_transaction_isolation",
    "default_transaction_read_only",
    "application_name",
    "client_min_messages",
    "extra_float_digits",
    "statement_timeout",
];
const SCHEMAS: [&str; 5] = ["public", "history", "entities", "system", "information_schema"];
/// A search path may name these beside the others, since they change nothing about what a name finds.
const NEUTRAL_SCHEMAS: [&str; 2] = ["$user", "pg_catalog"];
const LEVELS: [&str; 9] =
    ["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"];

/// How a transaction works, as far as a statement says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modes {
    pub is_repeatable: Option<bool>,
    pub is_read_only: Option<bool>,
}

impl Modes {
    pub fn among(words: &[&str]) -> Self {
        let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
        let choice = |yes: &[&str], no: &[&str]| (has(yes) || has(no)).then(|| has(yes));
        Self {
            is_repeatable: choice(&["repeatable", "serializable"], &["committed", "uncommitted"]),
            is_read_only: choice(&["only"], &["write"]),
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            is_repeatable: self.is_repeatable.or(other.is_repeatable),
            is_read_only: self.is_read_only.or(other.is_read_only),
        }
    }

    fn shown(self, name: &str) -> &'static str {
        match name.ends_with("isolation") {
            true if self.is_repeatable == Some(true) => "repeatable read",
            true => "read committed",
            false if self.is_read_only == Some(true) => "on",
            false => "off",
        }
    }
}

#[derive(Clone, Default)]
pub struct Settings {
    pub default_modes: Modes,
    pub statement_timeout: Option<Duration>,
    application_name: String,
    /// It is empty until it is set.
    search_path: Vec<&'static str>,
    /// The index in [`LEVELS`] of the least message that the client wants.
    least_level: Option<usize>,
}

fn fixed(name: &str) -> Option<&'static str> {
    let mut all = REPORTED.into_iter().chain(OTHER_FIXED);
    all.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

fn level(name: &str) -> Option<usize> {
    LEVELS.iter().position(|known| known.eq_ignore_ascii_case(name))
}

/// Reads a search path.
fn schemas(names: &[&str]) -> Result<Vec<&'static str>> {
    let wrong = || Error::invalid(format!("search_path takes some of {}", SCHEMAS.join(", ")));
    let mut path = Vec::new();
    for name in names.iter().filter(|name| !NEUTRAL_SCHEMAS.contains(*name)) {
        let schema = SCHEMAS.into_iter().find(|known| known == name).ok_or_else(wrong)?;
        if !path.contains(&schema) {
            path.push(schema);
        }
    }
    if path.is_empty() { Err(wrong()) } else { Ok(path) }
}

impl Settings {
    fn names() -> impl Iterator<Item = &'static str> {
        REPORTED.into_iter().chain(OTHER_FIXED).map(|(name, _)| name).chain(VARYING)
    }

    /// Gives a setting's name as PostgreSQL spells it.
    pub fn spelling(name: &str) -> Option<&'static str> {
        Self::names().find(|known| known.eq_ignore_ascii_case(name))
    }

    /// Gives every setting but the zone, which a query knows by itself.
    pub fn all(&self, modes: Modes) -> Vec<(&'static str, String)> {
        let names = Self::names().filter(|name| *name != "TimeZone");
        names.map(|name| (name, self.show(name, modes))).collect()
    }

    pub fn knows(name: &str) -> bool {
        Self::spelling(name).is_some()
    }

    pub fn search_path(&self) -> &[&'static str] {
        if self.search_path.is_empty() { &["public"] } else { &self.search_path }
    }

    pub fn wants(&self, severity: &str) -> bool {
        level(severity) >= self.least_level
    }

    /// `modes` are those of the present transaction.
    pub fn show(&self, name: &str, modes: Modes) -> String {
        match name {
            "transaction_isolation" | "transaction_read_only" => modes.shown(name),
            "default_transaction_isolation" | "default_transaction_read_only" => {
                self.default_modes.shown(name)
            }
            "application_name" => &self.application_name,
            "client_min_messages" => self.least_level.map_or("notice", |it| LEVELS[it]),
            "extra_float_digits" => "1",
            "search_path" => return self.search_path().join(", "),
            "statement_timeout" => {
                return self
                    .statement_timeout
                    .map_or("0".to_owned(), |it| format!("{}ms", it.as_millis()));
            }
            _ => fixed(name).unwrap_or_default(),
        }
        .to_owned()
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let lower = value.to_lowercase();
        let words: Vec<&str> =
            lower.split([',', ' ', '"']).filter(|word| !word.is_empty()).collect();
        let wrong = || Error::invalid(format!("{name} cannot be {} here", quote(value)));
        match name {
            "application_name" => value.clone_into(&mut self.application_name),
            "search_path" => self.search_path = schemas(&words)?,
            "client_min_messages" => self.least_level = Some(level(value).ok_or_else(wrong)?),
            // In PostgreSQL too, any number above 0 gives the shortest text that is exact.
            "extra_float_digits" if matches!(value, "1" | "2" | "3") => {}
            "statement_timeout" => {
                let length = value
                    .parse()
                    .map(Duration::from_millis)
                    .or_else(|_| humantime::parse_duration(value));
                self.statement_timeout =
                    Some(length.map_err(|_| wrong())?).filter(|it| !it.is_zero());
            }
            "default_transaction_isolation" => {
                self.default_modes.is_repeatable =
                    Some(Modes::among(&words).is_repeatable.ok_or_else(wrong)?);
            }
            "default_transaction_read_only" => {
                self.default_modes.is_read_only = Some(match &*lower {
                    "on" | "true" => true,
                    "off" | "false" => false,
                    _ => return Err(wrong()),
                });
            }
            _ => {
                let own = fixed(name).ok_or_else(wrong)?;
                let is_own = |word: &&str| {
                    own.split(", ").any(|part| part.eq_ignore_ascii_case(&word.replace('-', "")))
                };
                if words.is_empty() || !words.iter().all(is_own) {
                    return Err(Error::invalid(format!("{name} is always '{own}' here")));
                }
            }
        }
        Ok(())
    }
}
