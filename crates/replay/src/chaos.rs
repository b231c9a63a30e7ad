//! `--chaos` asks a replay to put in faults on purpose. For example, `duplicate=0.01,delay=0.1:2s`
//! sends one event in a hundred twice, and delays one in ten by up to two seconds.

use std::str::FromStr;
use std::time::Duration;

use reprise_model::{Error, Result};

/// Holds the share of events, from 0 to 1, that each fault hits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chaos {
    pub duplicate: f64,
    pub reorder: f64,
    pub delay: f64,
    pub longest_delay: Duration,
}

impl FromStr for Chaos {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || {
            Error::invalid(
                "give shares from 0 to 1, as in duplicate=0.01,reorder=0.01,delay=0.1:2s",
            )
        };
        let share = |text: &str| {
            text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or_else(wrong)
        };
        let length = |text: &str| {
            humantime::parse_duration(text)
                .ok()
                .filter(|length| length.as_secs() <= 86_400)
                .ok_or_else(wrong)
        };
        let mut chaos = Self { longest_delay: Duration::from_secs(1), ..Self::default() };
        for part in text.split(',') {
            let (name, value) = part.split_once('=').ok_or_else(wrong)?;
            match (name.trim(), value.split_once(':')) {
                ("duplicate", None) => chaos.duplicate = share(value)?,
                ("reorder", None) => chaos.reorder = share(value)?,
                ("delay", Some((some, longest))) => {
                    chaos.delay = share(some)?;
                    chaos.longest_delay = length(longest)?;
                }
                ("delay", None) if let Ok(some) = share(value) => chaos.delay = some,
                ("delay", None) => {
                    chaos.delay = 1.0;
                    chaos.longest_delay = length(value)?;
                }
                _ => return Err(wrong()),
            }
        }
        Ok(chaos)
    }
}
