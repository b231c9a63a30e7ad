//! The statements that drivers send about their session. The store never sees them.

use reprise_engine::{query_of_copy, query_of_cursor};
use reprise_model::{Error, Result};

use super::copy::CopyFormat;
use super::settings::{Modes, Settings};

#[derive(Clone, Debug)]
pub enum Command {
    Empty,
    Begin(Modes),
    SetTransaction(Modes),
    SetDefaultModes(Modes),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// Without values, the setting is as it was when the session began.
    Set {
        name: String,
        values: Vec<String>,
    },
    Reset(String),
    ResetAll,
    /// It asks for what is so already, and answers with this tag.
    Agree(&'static str),
    Show(String),
    /// One prepared statement, or all.
    Deallocate(Option<String>),
    DiscardAll,
    Declare {
        name: String,
        query: String,
        outlives_transaction: bool,
    },
    /// `MOVE` passes over its rows.
    Fetch {
        name: String,
        rows: usize,
        is_move: bool,
    },
    /// One cursor, or all.
    Close(Option<String>),
    Copy {
        query: String,
        format: CopyFormat,
    },
    /// A query has no verb. The others answer with theirs, and with no rows, as drivers expect.
    Sql {
        text: String,
        verb: Option<String>,
    },
}

impl Command {
    pub fn parse(text: &str, spelled: &[String]) -> Result<Self> {
        let lower: Vec<String> = spelled.iter().take(32).map(|word| word.to_lowercase()).collect();
        let words: Vec<&str> = lower.iter().map(String::as_str).collect();
        // A name keeps its letter case only in quotes.
        let name = |index: usize| match text.contains(&format!("\"{}\"", spelled[index])) {
            true => spelled[index].clone(),
            false => lower[index].clone(),
        };
        let last_name = || name(words.len() - 1);
        Ok(match words[..] {
            ["begin", ..] | ["start", "transaction", ..] => Self::Begin(Modes::among(&words)),
            ["set", "transaction", "isolation" | "read", ..] => {
                Self::SetTransaction(Modes::among(&words))
            }
            ["set", "session", "characteristics", ..] => {
                Self::SetDefaultModes(Modes::among(&words))
            }
            ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => Self::Commit,
            ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => {
                Self::Rollback
            }
            ["savepoint", _] => Self::Savepoint(last_name()),
            ["release", _] | ["release", "savepoint", _] => Self::Release(last_name()),
            ["rollback", .., "to", _] | ["rollback", .., "to", "savepoint", _] => {
                Self::RollbackTo(last_name())
            }
            ["deallocate", "all"] | ["deallocate", "prepare", "all"] => Self::Deallocate(None),
            ["deallocate", _] | ["deallocate", "prepare", _] => {
                Self::Deallocate(spelled.last().cloned())
            }
            ["discard", "all"] => Self::DiscardAll,
            ["declare", _, ref rest @ ..] => Self::Declare {
                name: name(1),
                query: query_of_cursor(text)?.to_owned(),
                outlives_transaction: outlives_transaction(rest)?,
            },
            [verb @ ("fetch" | "move"), ref direction @ .., _] => Self::Fetch {
                name: last_name(),
                rows: rows_to_fetch(text, direction)?,
                is_move: verb == "move",
            },
            ["close", "all"] => Self::Close(None),
            ["close", _] => Self::Close(Some(last_name())),
            ["copy", ..] if let Some((query, options)) = query_of_copy(text)? => {
                Self::Copy { query, format: CopyFormat::of(&options)? }
            }
            ["unlisten", ..] => Self::Agree("UNLISTEN"),
            ["set", "role", "none"] => Self::Agree("SET"),
            ["reset", "role"] => Self::Agree("RESET"),
            ["reset", "all"] => Self::ResetAll,
            ["reset", "time", "zone"] => Self::Reset("timezone".to_owned()),
            ["reset", name] if Settings::knows(name) => Self::Reset(name.to_owned()),
            ["show", "time", "zone"] => Self::Show("timezone".to_owned()),
            ["show", "transaction", "isolation", "level"] => {
                Self::Show("transaction_isolation".to_owned())
            }
            ["show", name] if Settings::knows(name) => Self::Show(name.to_owned()),
            // The store reads a zone, which may have a sign.
            ["set", "session", "time" | "timezone", ..] => {
                let rest =
                    text.to_ascii_lowercase().find("time").map_or("", |start| &text[start..]);
                Self::Sql { text: format!("SET {rest}"), verb: Some("SET".to_owned()) }
            }
            ["set", "session", name, _, ..] if Settings::knows(name) => {
                Self::set(name, &spelled[3..])
            }
            ["set", name, _, ..] if Settings::knows(name) && name != "timezone" => {
                Self::set(name, &spelled[2..])
            }
            _ => {
                let verb = words.first().filter(|first| {
                    ["create", "drop", "alter", "refresh", "call", "set"].contains(first)
                });
                Self::Sql { text: text.to_owned(), verb: verb.map(|verb| verb.to_uppercase()) }
            }
        })
    }

    fn set(name: &str, words: &[String]) -> Self {
        let is_filler =
            |word: &&String| ["to", "default"].iter().any(|it| word.eq_ignore_ascii_case(it));
        Self::Set {
            name: name.to_owned(),
            values: words.iter().skip_while(is_filler).cloned().collect(),
        }
    }

    /// The SQL in it that the store runs.
    pub fn sql(&self) -> Option<&str> {
        match self {
            Self::Sql { text, .. } => Some(text),
            Self::Declare { query, .. } | Self::Copy { query, .. } => Some(query),
            _ => None,
        }
    }
}

/// The words are those after a cursor's name.
fn outlives_transaction(words: &[&str]) -> Result<bool> {
    let words = words.strip_prefix(&["insensitive"]).unwrap_or(words);
    match words.strip_prefix(&["no", "scroll"]).unwrap_or(words) {
        ["cursor", "with", "hold", "for", ..] => Ok(true),
        ["cursor", "for", ..] | ["cursor", "without", "hold", "for", ..] => Ok(false),
        _ => Err(Error::invalid(
            "a cursor is declared as DECLARE name [NO SCROLL] CURSOR [WITH HOLD] FOR query",
        )),
    }
}

fn rows_to_fetch(text: &str, words: &[&str]) -> Result<usize> {
    let words = words.strip_suffix(&["in"]).or(words.strip_suffix(&["from"])).unwrap_or(words);
    match words.strip_prefix(&["forward"]).unwrap_or(words) {
        [] | ["next"] => Ok(1),
        ["all"] => Ok(usize::MAX),
        [count]
            if !text.contains(" -")
                && let Ok(rows @ 1..) = count.parse() =>
        {
            Ok(rows)
        }
        _ => Err(Error::invalid("a cursor goes only forward, by NEXT, ALL or a number above 0")),
    }
}
