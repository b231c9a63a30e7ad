//! Makes Snowflake ids, which have 41 bits for the milliseconds, 10 for the worker and 12 for a
//! count.

use reprise_model::{Error, Result};

/// This is Twitter's epoch, which most libraries take.
const EPOCH_MILLIS: i64 = 1_288_834_974_657;
const WORKERS: i64 = 1 << 10;
const COUNTS: i64 = 1 << 12;
const PER_MILLISECOND: i64 = WORKERS * COUNTS;

pub fn worker(text: &str) -> Result<i64> {
    let worker = text.parse().ok().filter(|worker| (0..WORKERS).contains(worker));
    worker.ok_or_else(|| {
        Error::invalid(format!("give a worker id from 0 to {}, as in snowflake:7", WORKERS - 1))
    })
}

/// Returns ids above `highest`. While the clock is behind that id's time, they count on from it.
pub fn ids(worker: i64, now_millis: i64, highest: i64, count: usize) -> Result<Vec<i64>> {
    let first_of = |millis: i64| millis.checked_mul(PER_MILLISECOND).map(|id| id + worker * COUNTS);
    let after = |id: &i64| {
        let has_room = id / COUNTS % WORKERS == worker && id % COUNTS < COUNTS - 1;
        if has_room { Some(id + 1) } else { first_of(id / PER_MILLISECOND + 1) }
    };
    let first = after(&highest)
        .zip(first_of(now_millis - EPOCH_MILLIS))
        .map(|(next, of_now)| next.max(of_now));
    let ids: Vec<i64> = std::iter::successors(first, after).take(count).collect();
    if ids.len() == count { Ok(ids) } else { Err(Error::unavailable("its ids are used up")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_rise_and_keep_their_worker_when_the_clock_steps_back_or_stands_still() {
        let now = 1_710_496_800_000;
        let mut all = vec![0];
        for (millis, count) in [(now, 3), (now, 10_000), (now - 60_000, 5000), (now + 60_000, 1)] {
            all.extend(ids(7, millis, all[all.len() - 1], count).unwrap());
        }
        assert!(all.is_sorted_by(|one, next| one < next));
        assert!(all[1..].iter().all(|id| id >> 12 & 1023 == 7));
        assert_eq!(
            [all[1], all[all.len() - 1]].map(|id| (id >> 22) + EPOCH_MILLIS),
            [now, now + 60_000]
        );
    }
}
