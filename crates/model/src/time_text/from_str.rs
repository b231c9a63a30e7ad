//! These are the short ways to read a time or a zone, for callers that have no options to give.

use std::str::FromStr;

use serde::Deserialize;

use super::{TimeReader, offset_seconds};
use crate::{BusinessTime, Error, Result, Zone, names};

/// Reads RFC 3339 and the other year-first forms. A time without a zone is in UTC.
impl FromStr for BusinessTime {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Zone::UTC.read(text)
    }
}

impl Zone {
    /// Reads a time, taking it to be in this zone unless it names its own offset.
    pub fn read(&self, text: &str) -> Result<BusinessTime> {
        TimeReader::new(self.clone(), None)
            .read(text)
            .map_err(|problem| Error::invalid(problem.describe(text)))
    }
}

impl FromStr for Zone {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = name.trim();
        if name.eq_ignore_ascii_case("UTC") || name == "Z" {
            return Ok(Self::UTC);
        }
        let fixed = || offset_seconds(name).and_then(Self::fixed);
        Self::named(name).or_else(fixed).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a time zone. Give a name such as Europe/Berlin, or an offset such as +08:00",
                names::quote(name)
            ))
        })
    }
}

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
