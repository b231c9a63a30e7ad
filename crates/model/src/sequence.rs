//! The log is numbered in two ways: each event has a [`Position`], and each commit a [`Version`].

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::time_text::TimeReader;
use crate::{Error, RecordTime, Result, Zone, names};

/// A position is an event's place in the log: 1, 2, 3… without gaps. 0 is the place before the
/// first event.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Position(pub i64);

/// A version is the number of a commit: 1, 2, 3… Version 0 is the empty store.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Version(pub i64);

impl Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// This point on the system clock says how much of the log a reader knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KnownAt {
    Version(Version),
    Tag(String),
    Time(RecordTime),
}

impl KnownAt {
    /// Reads a version number, a time or a tag. They cannot be confused, as a tag starts with a letter.
    pub fn parse(text: &str, zone: &Zone) -> Result<Self> {
        let text = text.trim();
        if let Ok(version) = text.parse() {
            Ok(Self::Version(Version(version)))
        } else if Self::is_tag(text) {
            Ok(Self::Tag(text.to_owned()))
        } else {
            let time = TimeReader::new(zone.clone(), None).read(text).map_err(|_| {
                Error::invalid(format!(
                    "{} is not a version, a tag or a time such as '2024-03-15 10:00:00'",
                    names::quote(text)
                ))
            })?;
            Ok(Self::Time(RecordTime::from_micros(time.micros())))
        }
    }

    pub fn is_tag(text: &str) -> bool {
        text.starts_with(char::is_alphabetic)
    }
}
