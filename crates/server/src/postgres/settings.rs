//! The statements that drivers send about their session. The store never sees them.

use reprise_engine::POSTGRES_VERSION;
use reprise_model::{Error, Result};

/// Each with its one value here. Setting it to that value changes nothing.
pub const FIXED: [(&str, &str); 8] = [
    ("server_version", POSTGRES_VERSION),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("search_path", "public"),
];
/// Nothing here depends on them: floats always have all their digits.
const WITHOUT_EFFECT: [&str; 3] = ["application_name", "extra_float_digits", "client_min_messages"];

#[derive(Clone, Debug)]
pub enum Command {
    Empty,
    Begin {
        is_repeatable: bool,
        is_read_only: bool,
    },
    Commit,
    Rollback,
    /// A setting is as it is asked to be.
    Agree,
    Show(Shown),
    /// One prepared statement, or all.
    Deallocate(Option<String>),
    DiscardAll,
    /// A query has no verb. The others answer with theirs, and with no rows, as drivers expect.
    Sql {
        text: String,
        verb: Option<String>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Shown {
    Fixed(&'static str, &'static str),
    TimeZone,
    Isolation,
}

fn fixed(name: &str) -> Option<(&'static str, &'static str)> {
    FIXED.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
}

impl Command {
    pub fn parse(text: &str, spelled: &[String]) -> Result<Self> {
        let lower: Vec<String> = spelled.iter().take(16).map(|word| word.to_lowercase()).collect();
        let words: Vec<&str> = lower.iter().map(String::as_str).collect();
        Ok(match words[..] {
            ["begin", ..] | ["start", "transaction", ..] => Self::Begin {
                is_repeatable: words.contains(&"repeatable") || words.contains(&"serializable"),
                is_read_only: words.contains(&"only"),
            },
            ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => Self::Commit,
            ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => {
                Self::Rollback
            }
            ["deallocate", "all"] | ["deallocate", "prepare", "all"] => Self::Deallocate(None),
            ["deallocate", _] | ["deallocate", "prepare", _] => {
                Self::Deallocate(spelled.last().cloned())
            }
            ["discard", "all"] => Self::DiscardAll,
            ["show", "timezone"] | ["show", "time", "zone"] => Self::Show(Shown::TimeZone),
            ["show", "transaction_isolation"] | ["show", "transaction", "isolation", "level"] => {
                Self::Show(Shown::Isolation)
            }
            ["show", name] if let Some((name, value)) = fixed(name) => {
                Self::Show(Shown::Fixed(name, value))
            }
            ["set", "session", "characteristics", .., "read", "committed"] => Self::Agree,
            ["set", name, ..] if WITHOUT_EFFECT.contains(&name) => Self::Agree,
            ["set", name, .., given] if let Some((name, value)) = fixed(name) => {
                if !value
                    .to_lowercase()
                    .split(", ")
                    .chain([&*value.to_lowercase()])
                    .any(|part| part == given.replace('-', ""))
                {
                    return Err(Error::invalid(format!("{name} is always '{value}' here")));
                }
                Self::Agree
            }
            _ => {
                let verb = words
                    .first()
                    .filter(|first| ["create", "drop", "alter", "call", "set"].contains(first));
                Self::Sql { text: text.to_owned(), verb: verb.map(|verb| verb.to_uppercase()) }
            }
        })
    }
}
