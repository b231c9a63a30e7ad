//! When each event of a replay is due, counted from the start so that delays never add up.

use std::time::Duration;

use reprise_model::{BusinessTime, Error, Result};
use serde::{Deserialize, Serialize};

/// How fast a replay goes. By default, as fast as its reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pace {
    /// Business time that passes in one unit of real time: 1.0 is the pace at which things happened.
    pub speed: Option<f64>,
    /// The most events in a second.
    pub rate: Option<f64>,
    /// The longest wait between two events that `speed` may cause.
    pub max_gap: Option<Duration>,
}

pub struct Pacer {
    pace: Pace,
    /// The highest business time so far. An event from before it is due at once.
    clock: Option<BusinessTime>,
    by_speed: f64,
    due: f64,
}

impl Pacer {
    pub fn new(pace: Pace) -> Result<Self> {
        if [pace.speed, pace.rate].iter().flatten().any(|value| !value.is_finite() || *value <= 0.0)
        {
            return Err(Error::invalid("a replay's speed and rate are numbers above 0"));
        }
        if pace.max_gap.is_some() && pace.speed.is_none() {
            return Err(Error::invalid(
                "--max-gap shortens the waits that a speed causes. Give one, such as --speed 1x",
            ));
        }
        Ok(Self { pace, clock: None, by_speed: 0.0, due: 0.0 })
    }

    /// How long after the first event the next one is due.
    pub fn next(&mut self, time: BusinessTime) -> Duration {
        if let Some(clock) = self.clock {
            let elapsed = (time.micros() - clock.micros()).max(0) as f64 / 1e6;
            let gap = self.pace.speed.map_or(0.0, |speed| elapsed / speed);
            self.by_speed +=
                self.pace.max_gap.map_or(gap, |longest| gap.min(longest.as_secs_f64()));
            self.due = self.by_speed.max(self.due + self.pace.rate.map_or(0.0, f64::recip));
        }
        self.clock = self.clock.max(Some(time));
        Duration::try_from_secs_f64(self.due).unwrap_or(Duration::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_ms(pace: Pace, seconds: &[i64]) -> Vec<u128> {
        let mut pacer = Pacer::new(pace).unwrap();
        seconds
            .iter()
            .map(|second| pacer.next(BusinessTime::from_unix(*second, 0).unwrap()).as_millis())
            .collect()
    }

    #[test]
    fn speed_divides_business_time_and_a_late_event_is_due_at_once() {
        assert_eq!(
            due_ms(Pace { speed: Some(2.0), ..Pace::default() }, &[100, 101, 90, 104]),
            [0, 500, 500, 2000]
        );
    }

    #[test]
    fn a_rate_spaces_a_burst_and_the_replay_then_catches_up() {
        assert_eq!(
            due_ms(Pace { speed: Some(1.0), rate: Some(4.0), max_gap: None }, &[0, 0, 0, 5]),
            [0, 250, 500, 5000]
        );
    }

    #[test]
    fn a_silence_is_shortened() {
        let pace = Pace { speed: Some(1.0), rate: None, max_gap: Some(Duration::from_secs(2)) };
        assert_eq!(due_ms(pace, &[0, 3600, 3601]), [0, 2000, 3000]);
    }
}
