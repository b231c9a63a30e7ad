//! A view has two clocks: the record time of its last event or tick, and the watermark. Both are
//! functions of the log. They move event by event, so batch boundaries make no difference.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use reprise_model::Result;
use serde::{Deserialize, Serialize};

use crate::jumps::{Jumps, Verdict};
use crate::lateness::Histogram;
use crate::options::Policy;

/// An automatic delay is first trusted after this many events, and is then revised as often.
const SAMPLE: u64 = 100;
const NEVER: i64 = i64::MIN;

#[derive(Clone, Serialize, Deserialize)]
pub struct Clocks {
    watermark: i64,
    record_time: i64,
    highest: i64,
    last_event_at: i64,
    events: u64,
    source_numbers: BTreeMap<String, usize>,
    sources: Vec<SourceClock>,
    /// The highest time and the number of each source that is not known to be idle.
    active: BTreeSet<(i64, usize)>,
    lateness: Histogram,
    observed_delay: i64,
    jumps: Jumps,
}

#[derive(Clone, Serialize, Deserialize)]
struct SourceClock {
    highest: i64,
    last_event_at: i64,
    is_active: bool,
}

pub struct Arrival<'a> {
    pub position: i64,
    pub business_time: i64,
    pub record_time: i64,
    pub source: &'a str,
    pub is_void: bool,
}

/// How the clocks moved in one step. A *bound* is the watermark less the allowed lateness: the
/// windows that end by it are closed.
#[derive(Default)]
pub struct ClockMoves {
    pub bound: Range<i64>,
    pub record_time: Range<i64>,
    /// For each new bound, the position of the first event that met it, and the bound.
    met: Vec<(i64, i64)>,
}

impl ClockMoves {
    /// Returns the bound that each of these events met. The positions must be in order.
    pub fn bounds_met(&self, positions: &[i64]) -> Vec<i64> {
        let mut later = self.met.iter().peekable();
        let mut bound = self.bound.start;
        let bound_met = |position: &i64| {
            while let Some((_, next)) = later.next_if(|(since, _)| since <= position) {
                bound = *next;
            }
            bound
        };
        positions.iter().map(bound_met).collect()
    }
}

impl Default for Clocks {
    fn default() -> Self {
        Self {
            watermark: NEVER,
            record_time: NEVER,
            highest: NEVER,
            last_event_at: NEVER,
            events: 0,
            source_numbers: BTreeMap::new(),
            sources: Vec::new(),
            active: BTreeSet::new(),
            lateness: Histogram::default(),
            observed_delay: 0,
            jumps: Jumps::default(),
        }
    }
}

impl Clocks {
    pub fn watermark(&self) -> Option<i64> {
        Some(self.watermark).filter(|time| *time != NEVER)
    }

    /// Takes in events, and then perhaps a tick.
    pub fn advance<'a>(
        &mut self,
        policy: Option<&Policy>,
        mut arrivals: impl Iterator<Item = Arrival<'a>>,
        tick: Option<i64>,
        entity_at: &dyn Fn(i64) -> Result<u64>,
    ) -> Result<ClockMoves> {
        let bound = |clocks: &Self| {
            clocks.watermark.saturating_sub(policy.map_or(0, |policy| policy.allowed_lateness))
        };
        let first_bound = bound(self);
        let first_time = self.record_time;
        let mut met = Vec::new();
        let mut note = |clocks: &Self, since: i64| {
            if met.last().map_or(first_bound, |(_, last)| *last) != bound(clocks) {
                met.push((since, bound(clocks)));
            }
        };
        // Most events come no later than one before them, and under most policies that changes nothing.
        let only_highest_counts = policy.is_none_or(Policy::follows_the_highest_time);
        arrivals.try_for_each(|arrival| {
            if arrival.record_time > self.record_time {
                self.pass_time(policy, arrival.record_time);
                note(self, arrival.position);
            }
            if let Some(policy) = policy
                && (arrival.business_time >= self.highest
                    || !only_highest_counts
                    || (policy.confirms_jumps && self.jumps.needs_all()))
                && !arrival.is_void
                && arrival.business_time <= arrival.record_time + policy.max_ahead
            {
                self.take_in(policy, &arrival, entity_at, &mut note)?;
            }
            Ok::<_, reprise_model::Error>(())
        })?;
        if let Some(time) = tick {
            self.pass_time(policy, time);
        }
        Ok(ClockMoves {
            bound: first_bound..bound(self),
            record_time: first_time..self.record_time,
            met,
        })
    }

    /// Moves the clocks for one event. After each move it calls `note` with the first position that
    /// meets the new clocks.
    #[inline(never)]
    fn take_in(
        &mut self,
        policy: &Policy,
        arrival: &Arrival<'_>,
        entity_at: &dyn Fn(i64) -> Result<u64>,
        note: &mut impl FnMut(&Self, i64),
    ) -> Result<()> {
        let event = (arrival.business_time, arrival.source, self.record_time);
        let entity = || entity_at(arrival.position);
        loop {
            let verdict = match policy.confirms_jumps {
                true => self.jumps.judge(self.highest, policy.max_ahead, event, entity)?,
                false => Verdict::Follow,
            };
            match verdict {
                Verdict::Follow => break,
                Verdict::Wait if self.events == 0 => {
                    self.last_event_at = self.record_time;
                    return Ok(());
                }
                Verdict::Wait => return Ok(()),
                Verdict::Confirms(jump) => {
                    self.observe(policy, jump.time, &jump.source, jump.came_at)
                }
            }
            note(self, arrival.position);
        }
        self.observe(policy, arrival.business_time, arrival.source, self.record_time);
        note(self, arrival.position + 1);
        Ok(())
    }

    fn pass_time(&mut self, policy: Option<&Policy>, now: i64) {
        // A first event that has stayed the only one for so long has nobody to contradict it.
        if let Some(policy) = policy.filter(|_| self.events == 0)
            && policy.idle_timeout.is_some_and(|it| now.saturating_sub(self.last_event_at) >= it)
            && let Some(jump) = self.jumps.take_waiting()
        {
            self.observe(policy, jump.time, &jump.source, jump.came_at);
        }
        let before = self.record_time;
        self.record_time = before.max(now);
        let Some(policy) = policy.filter(|_| now > before && self.events > 0) else { return };
        let is_due = match policy.interval {
            Some(interval) => before.div_euclid(interval) < now.div_euclid(interval),
            None => policy.events == 1,
        };
        let quiet = now - self.last_event_at;
        if policy.idle_timeout.is_some_and(|timeout| quiet >= timeout) {
            self.raise(policy, self.highest + quiet);
        } else if is_due {
            self.follow_sources(policy);
        }
    }

    fn observe(&mut self, policy: &Policy, time: i64, source: &str, came_at: i64) {
        let number = self.number_of(source);
        let source = &mut self.sources[number];
        let behind = source.highest.saturating_sub(time);
        if behind < 0 || !source.is_active {
            self.active.remove(&(source.highest, number));
            source.highest = source.highest.max(time);
            source.is_active = true;
            self.active.insert((source.highest, number));
        }
        source.last_event_at = source.last_event_at.max(came_at);
        self.last_event_at = self.last_event_at.max(came_at);
        self.highest = self.highest.max(time);
        self.events += 1;
        if policy.delay.is_none() {
            self.lateness.add(behind);
            if self.events < SAMPLE || self.events.is_multiple_of(SAMPLE) {
                self.observed_delay = self.lateness.automatic_delay();
            }
        }
        if policy.interval.is_none() && self.events.is_multiple_of(policy.events) {
            self.follow_sources(policy);
        }
    }

    fn number_of(&mut self, source: &str) -> usize {
        // An empty source is the usual case, and the C library can take hundreds of cycles to
        // compare two empty texts.
        if source.is_empty()
            && let Some((name, number)) = self.source_numbers.first_key_value()
            && name.is_empty()
        {
            return *number;
        }
        self.source_numbers.get(source).copied().unwrap_or_else(|| {
            self.source_numbers.insert(source.to_owned(), self.sources.len());
            self.sources.push(SourceClock {
                highest: NEVER,
                last_event_at: NEVER,
                is_active: false,
            });
            self.sources.len() - 1
        })
    }

    /// Follows the source that is furthest behind and not idle.
    fn follow_sources(&mut self, policy: &Policy) {
        while let Some(&(highest, number)) = self.active.first() {
            let source = &mut self.sources[number];
            if policy
                .idle_timeout
                .is_none_or(|timeout| self.record_time - source.last_event_at < timeout)
            {
                if policy.delay.is_some() || self.events >= SAMPLE {
                    self.raise(policy, highest);
                }
                return;
            }
            source.is_active = false;
            self.active.pop_first();
        }
    }

    fn raise(&mut self, policy: &Policy, highest: i64) {
        self.watermark = self.watermark.max(highest - policy.delay.unwrap_or(self.observed_delay));
    }
}
