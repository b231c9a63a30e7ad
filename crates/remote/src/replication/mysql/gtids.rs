//! A position in MySQL's log is a set of global transaction ids. It holds on every server of a
//! group.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use mysql_async::Sid;
use reprise_model::{Error, Result};

use crate::replication::number;

/// A source is a server's UUID, perhaps with a tag. Each has intervals of transactions, given by
/// their first and last numbers. The intervals are sorted and do not touch.
#[derive(Clone, Default)]
pub struct Gtids(BTreeMap<String, Vec<(u64, u64)>>);

impl Gtids {
    pub fn contains(&self, source: &str, number: u64) -> bool {
        let mut intervals = self.0.get(source).into_iter().flatten();
        intervals.any(|(first, last)| (*first..=*last).contains(&number))
    }

    pub fn add(&mut self, source: String, interval: (u64, u64)) {
        let intervals = self.0.entry(source).or_default();
        intervals.insert(intervals.partition_point(|known| *known < interval), interval);
        intervals.dedup_by(|later, earlier| {
            let touches = later.0 <= earlier.1 + 1;
            if touches {
                earlier.1 = earlier.1.max(later.1);
            }
            touches
        });
    }

    fn parts(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(source, intervals)| {
            intervals
                .iter()
                .fold(source.clone(), |text, (first, last)| format!("{text}:{first}-{last}"))
        })
    }

    pub fn to_sids(&self) -> Result<Vec<Sid<'static>>> {
        self.parts().map(|part| part.parse().map_err(Error::bug)).collect()
    }
}

impl FromStr for Gtids {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut set = Self::default();
        for (server, rest) in text.split(',').filter_map(|part| part.trim().split_once(':')) {
            let mut source = server.to_owned();
            for word in rest.split(':') {
                if word.starts_with(|first: char| first.is_ascii_digit()) {
                    let (first, last) = word.split_once('-').unwrap_or((word, word));
                    set.add(source.clone(), (number(first)?, number(last)?));
                } else {
                    source = format!("{server}:{word}");
                }
            }
        }
        Ok(set)
    }
}

impl Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_join_when_their_gap_is_filled() -> Result<()> {
        let mut set: Gtids = "a:1-3:5:night:2,\nb:7".parse()?;
        assert!(!set.contains("a", 4) && set.contains("a:night", 2));
        set.add("a".to_owned(), (4, 4));
        set.add("b".to_owned(), (9, 9));
        assert_eq!(set.to_string(), "a:1-5,a:night:2-2,b:7-7:9-9");
        Ok(())
    }
}
