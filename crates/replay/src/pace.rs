//! The pacer computes when each event of a replay is due. It counts from the start of the replay
//! and not from the event before, so that small delays never add up.

use std::str::FromStr;
use std::time::Duration;

use reprise_model::{BusinessTime, Error, Result};
use serde::{Deserialize, Serialize};

/// Says how fast a replay goes. By default it goes as fast as its reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pace {
    /// This much business time passes in one unit of real time. At 1.0, events come at the pace at
    /// which they happened.
    pub speed: Option<f64>,
    /// At most this many events are sent in a second.
    pub rate: Option<f64>,
    /// `speed` causes no longer wait than this between two events.
    pub max_gap: Option<Duration>,
}

/// Holds the factor of `--speed`. `None` means as fast as possible.
#[derive(Clone, Copy, Debug)]
pub struct Speed(pub Option<f64>);

impl FromStr for Speed {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let factor = above_zero(text.trim().trim_end_matches(['x', 'X'])).ok();
        if factor.is_none() && !text.trim().eq_ignore_ascii_case("max") {
            return Err(Error::invalid("give a factor such as 1x, 0.5x or 60x, or max"));
        }
        Ok(Self(factor))
    }
}

pub fn above_zero(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(is_above_zero).ok_or("give a number above 0")
}

fn is_above_zero(number: &f64) -> bool {
    number.is_finite() && *number > 0.0
}

/// An event is never due later than this, which keeps sums of instants in range.
const LATEST_SECONDS: f64 = 1e10;

#[derive(Clone, Copy)]
pub struct Pacer {
    pub speed: Speed,
    pace: Pace,
    /// This is the highest business time so far, in microseconds. An earlier event is due at once.
    clock: Option<i64>,
    /// The speed alone makes the last event due this many seconds after the start.
    by_speed: f64,
    /// The speed and the rate together make it due after this many seconds.
    due: f64,
}

impl Pacer {
    pub fn new(pace: Pace) -> Result<Self> {
        if ![pace.speed, pace.rate].iter().flatten().all(is_above_zero) {
            return Err(Error::invalid("a replay's speed and rate are numbers above 0"));
        }
        if pace.max_gap.is_some() && pace.speed.is_none() {
            return Err(Error::invalid(
                "--max-gap shortens the waits that a speed causes. Give one, such as --speed 1x",
            ));
        }
        Ok(Self { speed: Speed(pace.speed), pace, clock: None, by_speed: 0.0, due: 0.0 })
    }

    pub fn waits(&self) -> bool {
        self.speed.0.or(self.pace.rate).is_some()
    }

    /// Advances to the next event, and returns how long after the first one it is due.
    pub fn next(&mut self, time: BusinessTime) -> Duration {
        if let Some(clock) = self.clock {
            let elapsed = (time.micros() - clock).max(0) as f64 / 1e6;
            let gap = self.speed.0.map_or(0.0, |speed| elapsed / speed);
            self.by_speed +=
                self.pace.max_gap.map_or(gap, |longest| gap.min(longest.as_secs_f64()));
            self.due = self.by_speed.max(self.due + self.pace.rate.map_or(0.0, f64::recip));
        }
        self.clock = self.clock.max(Some(time.micros()));
        Duration::from_secs_f64(self.due.min(LATEST_SECONDS))
    }

    /// A replay that has fallen behind must not exceed its rate to catch up.
    pub fn fall_behind(&mut self, elapsed: Duration) {
        if self.pace.rate.is_some() {
            self.due = elapsed.as_secs_f64();
        }
    }

    /// Starts counting again from now, which is `elapsed` after the last start. The time already
    /// spent waiting for the event at `next` is not waited again.
    pub fn restart(&mut self, elapsed: Duration, next: Option<BusinessTime>) {
        let waited = (elapsed.as_secs_f64() - self.due).max(0.0) * self.speed.0.unwrap_or(0.0);
        if let (Some(clock), Some(next)) = (&mut self.clock, next) {
            *clock += ((waited * 1e6) as i64).min(next.micros() - *clock).max(0);
        }
        self.by_speed = 0.0;
        self.due = 0.0;
    }

    /// Estimates how many seconds the pace alone needs for the remaining events, if that can be
    /// told.
    pub fn seconds_left(&self, events: u64, last_micros: i64) -> Option<f64> {
        let ahead = (last_micros - self.clock?).max(0) as f64 / 1e6;
        let by_speed = self.speed.0.filter(|_| self.pace.max_gap.is_none())?;
        Some((ahead / by_speed).max(self.pace.rate.map_or(0.0, |rate| events as f64 / rate)))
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
    fn a_change_of_speed_applies_to_what_is_left_of_a_wait() {
        let [first, second] = [0, 100].map(|second| BusinessTime::from_unix(second, 0).unwrap());
        let mut pacer = Pacer::new(Pace { speed: Some(2.0), ..Pace::default() }).unwrap();
        pacer.next(first);
        pacer.restart(Duration::from_secs(10), Some(second));
        pacer.speed = Speed(Some(10.0));
        assert_eq!(pacer.next(second), Duration::from_secs(8));
    }

    #[test]
    fn a_silence_is_shortened() {
        let pace = Pace { speed: Some(1.0), rate: None, max_gap: Some(Duration::from_secs(2)) };
        assert_eq!(due_ms(pace, &[0, 3600, 3601]), [0, 2000, 3000]);
    }
}
