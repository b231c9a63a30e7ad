//! This module reads and checks the options in a view's `WITH (…)`.

use std::collections::BTreeMap;
use std::time::Duration;

use reprise_model::names::{self, quote};
use reprise_model::{Error, Result, Zone};
use reprise_store::Header;

const HOUR: i64 = 3_600_000_000;
pub const DEFAULT_MAX_AHEAD: i64 = HOUR;
const LONGEST: i64 = 1000 * 366 * 24 * HOUR;
const WATERMARK_OPTIONS: [&str; 7] = [
    "allowed_lateness",
    "watermark_interval",
    "watermark_events",
    "watermark_by",
    "idle_timeout",
    "max_ahead",
    "on_jump",
];
const OTHER_OPTIONS: [&str; 5] = ["watermark_delay", "emit", "on_error", "rto", "timezone"];

/// A view's options. Lengths of time are in microseconds.
#[derive(Clone, Debug)]
pub struct Options {
    pub watermark: Option<Policy>,
    pub emits_on_close: bool,
    pub skips_errors: bool,
    pub zone: Zone,
    pub rto: Duration,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// With `None`, the delay follows the lateness that is observed.
    pub delay: Option<i64>,
    pub allowed_lateness: i64,
    /// The watermark moves once in this much record time.
    pub interval: Option<i64>,
    /// The watermark moves once in this many events.
    pub events: u64,
    /// Each value of this column has its own highest time, and the watermark follows the lowest.
    pub by: Option<Header>,
    pub idle_timeout: Option<i64>,
    pub max_ahead: i64,
    /// Whether a [jump](crate::jumps) moves the watermark only once it is confirmed.
    pub confirms_jumps: bool,
}

impl Policy {
    /// Whether the watermark is simply the highest time less a fixed delay.
    pub fn follows_the_highest_time(&self) -> bool {
        matches!(
            self,
            Self { delay: Some(_), interval: None, events: 1, by: None, idle_timeout: None, .. }
        )
    }
}

struct GivenOptions<'a>(&'a BTreeMap<String, String>);

/// Writes the defaults for new views into their options. A view that was stored without such an
/// option keeps the older default.
pub fn add_defaults(options: &mut BTreeMap<String, String>) {
    if options.contains_key("watermark_delay") {
        options.entry("on_jump".to_owned()).or_insert("wait".to_owned());
    }
}

impl Options {
    pub fn read(options: &BTreeMap<String, String>) -> Result<Self> {
        let known = OTHER_OPTIONS.into_iter().chain(WATERMARK_OPTIONS);
        if let Some(name) = options.keys().find(|name| !known.clone().any(|known| known == *name)) {
            let alternatives = names::alternatives(name, "options", known);
            return Err(Error::invalid(format!(
                "a view has no option {}. {alternatives}",
                quote(name)
            )));
        }
        let given = GivenOptions(options);
        Ok(Self {
            watermark: given.policy()?,
            emits_on_close: given
                .choice("emit", &[("on_update", false), ("on_close", true)])?
                .unwrap_or(false),
            skips_errors: given
                .choice("on_error", &[("fail", false), ("skip", true)])?
                .unwrap_or(false),
            zone: given.get("timezone", str::parse)?.unwrap_or(Zone::UTC),
            rto: Duration::from_micros(given.get("rto", positive)?.unwrap_or(30_000_000) as u64),
        })
    }
}

impl GivenOptions<'_> {
    fn get<T>(&self, name: &str, read: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        self.0.get(name).map(|value| read(value.trim()).map_err(|error| error.at(name))).transpose()
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let names = choices.iter().map(|(name, _)| *name);
        self.get(name, |value| {
            names::find(value, names.clone()).map(|index| choices[index].1).ok_or_else(|| {
                let alternatives = names::alternatives(value, "choices", names.clone());
                Error::invalid(format!("{} is not a choice. {alternatives}", quote(value)))
            })
        })
    }

    fn policy(&self) -> Result<Option<Policy>> {
        let delay = |value: &str| {
            if value.eq_ignore_ascii_case("auto") { Ok(None) } else { duration(value).map(Some) }
        };
        let Some(delay) = self.get("watermark_delay", delay)? else {
            return match WATERMARK_OPTIONS.iter().find(|name| self.0.contains_key(**name)) {
                Some(name) => Err(Error::invalid(format!(
                    "{name} needs a watermark, as in watermark_delay = '15s'"
                ))),
                None => Ok(None),
            };
        };
        if self.0.contains_key("watermark_interval") && self.0.contains_key("watermark_events") {
            return Err(Error::invalid("choose either watermark_interval or watermark_events"));
        }
        let count = |value: &str| {
            value.parse().ok().filter(|count| *count > 0).ok_or_else(|| {
                Error::invalid(format!("{} is not a number of events", quote(value)))
            })
        };
        let columns =
            [Header::SourceSystem, Header::EntityType].map(|header| (header.name(), header));
        Ok(Some(Policy {
            delay,
            allowed_lateness: self.get("allowed_lateness", duration)?.unwrap_or(0),
            interval: self.get("watermark_interval", positive)?,
            events: self.get("watermark_events", count)?.unwrap_or(1),
            by: self.choice("watermark_by", &columns)?,
            idle_timeout: self.get("idle_timeout", positive)?,
            max_ahead: self.get("max_ahead", duration)?.unwrap_or(DEFAULT_MAX_AHEAD),
            confirms_jumps: self
                .choice("on_jump", &[("wait", true), ("follow", false)])?
                .unwrap_or(false),
        }))
    }
}

pub fn duration(text: &str) -> Result<i64> {
    let parsed = humantime::parse_duration(text).ok();
    let micros = parsed.and_then(|duration| i64::try_from(duration.as_micros()).ok());
    micros.filter(|micros| *micros <= LONGEST).ok_or_else(|| {
        Error::invalid(format!(
            "{} is not a length of time, such as '200ms', '15s' or '1 hour'",
            quote(text)
        ))
    })
}

pub fn positive(text: &str) -> Result<i64> {
    Some(duration(text)?)
        .filter(|micros| *micros > 0)
        .ok_or_else(|| Error::invalid("it must be more than zero"))
}
