use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use reprise_db::{BusinessTime, Database, RecordTime};

use super::seconds;
use crate::support::{Shop, order, second};

const TUMBLE: &str = "TUMBLE(history.orders, business_time, INTERVAL '10' SECOND)";
const SESSION: &str =
    "SESSION(history.orders PARTITION BY entity_id, business_time, INTERVAL '10' SECOND)";

/// A shop with a view `v` of counts by window, and a clock in the seconds of the events.
struct Timed {
    shop: Shop,
    now: Arc<AtomicI64>,
}

impl Timed {
    fn new(options: &str, windows: &str) -> Self {
        let mut shop = Shop::new();
        let now = Arc::new(AtomicI64::new(0));
        let clock = now.clone();
        let now_in_micros =
            move || RecordTime::from_micros(second(clock.load(Ordering::Relaxed)).micros());
        shop.database = Database::open_with_clock(shop.path(), now_in_micros).unwrap();
        shop.rows("ALTER ENTITY orders SET (order_by = 'business_time')");
        let start = seconds("window_start");
        let end = seconds("window_end");
        shop.create_view("v", options, &format!("SELECT {start} AS a, {end} AS b, count(*) AS n FROM {windows} GROUP BY window_start, window_end, entity_id"));
        Self { shop, now }
    }

    fn send(&self, now: i64, source: &str, at: i64) {
        self.now.store(now, Ordering::Relaxed);
        let mut event = order(&format!("{source}{at}"), "O1", at, "{}");
        event.source_system = source.to_owned();
        self.shop.append([event]).unwrap();
    }

    fn tick(&self, now: i64) {
        self.now.store(now, Ordering::Relaxed);
        self.shop.rows("CALL tick()");
    }

    #[track_caller]
    fn expect(&self, windows: &[&str], late: &[&str]) {
        self.shop.expect("SELECT * FROM v ORDER BY a", windows);
        self.shop.expect("SELECT event_id FROM late_events('v') ORDER BY position", late);
        self.shop.expect_views_to_equal_their_rebuilds();
    }

    fn watermark(&self) -> String {
        self.shop.rows(&format!("SELECT {} FROM system.views", seconds("watermark"))).remove(0)
    }
}

#[test]
fn allowed_lateness_corrects_a_window_and_later_events_are_kept_aside() {
    let timed = Timed::new("watermark_delay = '2s', allowed_lateness = '3s'", TUMBLE);
    [1, 14, 2, 15, 3].into_iter().for_each(|at| timed.send(20, "a", at));
    timed.expect(&["0|10|2", "10|20|2"], &["a3"]);
    assert_eq!(timed.watermark(), "13");
}

#[test]
fn a_quiet_source_holds_windows_open_until_it_is_idle() {
    let patient = Timed::new(
        "watermark_delay = '0s', watermark_by = 'source_system', emit = 'on_close'",
        TUMBLE,
    );
    let timed = Timed::new(
        "watermark_delay = '0s', watermark_by = 'source_system', emit = 'on_close', idle_timeout = '30s'",
        TUMBLE,
    );
    for view in [&patient, &timed] {
        view.send(1, "quiet", 1);
        view.send(25, "busy", 25);
        view.expect(&[], &[]);
        view.send(35, "busy", 35);
        view.send(36, "quiet", 2);
    }
    patient.expect(&[], &[]);
    timed.expect(&["0|10|1", "20|30|1"], &["quiet2"]);
}

#[test]
fn when_all_sources_are_quiet_ticks_close_windows_and_a_lone_session() {
    for (windows, closed) in [(TUMBLE, "0|10|1"), (SESSION, "3|13|1")] {
        let timed =
            Timed::new("watermark_delay = '5s', idle_timeout = '20s', emit = 'on_close'", windows);
        let patient = Timed::new("watermark_delay = '5s', emit = 'on_close'", windows);
        for view in [&timed, &patient] {
            view.send(100, "a", 3);
            view.tick(119);
            view.expect(&[], &[]);
            view.tick(120);
        }
        patient.expect(&[], &[]);
        timed.expect(&[closed], &[]);
        assert_eq!(timed.watermark(), "18");
    }
}

#[test]
fn windows_of_record_time_close_by_ticks_and_nothing_is_late() {
    let timed = Timed::new(
        "emit = 'on_close'",
        "TUMBLE(history.orders, record_time, INTERVAL '10' SECOND)",
    );
    timed.send(101, "a", 50);
    timed.send(102, "a", 1);
    timed.expect(&[], &[]);
    timed.tick(110);
    timed.expect(&["100|110|2"], &[]);
}

#[test]
fn an_event_a_day_ahead_is_counted_and_makes_nothing_late() {
    let timed = Timed::new("watermark_delay = '1s'", TUMBLE);
    [1, 86_405, 2].into_iter().for_each(|at| timed.send(5, "a", at));
    timed.expect(&["0|10|2", "86400|86410|1"], &[]);
    let trusting = Timed::new("watermark_delay = '1s', max_ahead = '2 days'", TUMBLE);
    [1, 86_405, 2].into_iter().for_each(|at| trusting.send(5, "a", at));
    trusting.expect(&["0|10|1", "86400|86410|1"], &["a2"]);
}

#[test]
fn a_watermark_can_move_by_period_or_by_number_of_events() {
    let periodic = Timed::new("watermark_delay = '0s', watermark_interval = '1m'", TUMBLE);
    [(30, 25), (59, 1), (60, 2)].into_iter().for_each(|(now, at)| periodic.send(now, "a", at));
    periodic.expect(&["0|10|1", "20|30|1"], &["a2"]);
    let counted = Timed::new("watermark_delay = '0s', watermark_events = 3", TUMBLE);
    [25, 1, 2, 3].into_iter().for_each(|at| counted.send(30, "a", at));
    counted.expect(&["0|10|2", "20|30|1"], &["a3"]);
}

#[test]
fn an_automatic_delay_is_one_and_a_half_times_the_p99_that_lateness_shows() {
    let timed = Timed::new("watermark_delay = 'auto'", TUMBLE);
    timed.now.store(2000, Ordering::Relaxed);
    let behind = |index: i64| {
        if index == 555 {
            301
        } else if index % 20 == 10 {
            21
        } else {
            0
        }
    };
    timed
        .shop
        .append((0..1000).map(|index| order(&index.to_string(), "O1", index - behind(index), "{}")))
        .unwrap();
    assert_eq!(timed.watermark(), "969");
    timed.shop.expect("SELECT event_id FROM late_events('v')", &["555"]);
    timed.shop.expect(
        "SELECT candidate, delay, events_lost FROM lateness('orders') WHERE candidate IN ('none', 'p90', 'p99', 'max', 'auto')",
        &["none|0s|51", "p90|0s|51", "p99|20s|1", "max|5m|0", "auto|30s|1"],
    );
    timed.shop.expect(
        "SELECT events_lost FROM lateness('orders', '1 minute') WHERE candidate = 'none'",
        &["18"],
    );
}

#[test]
fn counted_late_and_duplicate_events_are_all_that_were_sent() {
    let timed = Timed::new("watermark_delay = '3s'", TUMBLE);
    let sent: Vec<i64> = (0..200).map(|index| index - index * index % 23).collect();
    sent.iter().for_each(|at| timed.send(500, "a", *at));
    let counts = [
        "SELECT sum(n) FROM v",
        "SELECT late_events FROM system.views",
        "SELECT count(*) FROM system.attempts",
    ];
    let counts = counts.map(|count| timed.shop.rows(count)[0].parse::<usize>().unwrap());
    assert!(!counts.contains(&0), "{counts:?}");
    assert_eq!(counts.iter().sum::<usize>(), sent.len());
}

#[test]
fn an_event_in_between_joins_two_sessions_and_one_a_gap_away_does_not() {
    let timed = Timed::new("watermark_delay = '10s'", SESSION);
    [0, 16, 8, 26].into_iter().for_each(|at| timed.send(30, "a", at));
    timed.expect(&["0|26|3", "26|36|1"], &[]);
}

#[test]
fn days_start_at_local_midnight_and_have_their_true_length() {
    let shop = Shop::new();
    let times = ["2024-03-30T23:30:00Z", "2024-03-31T16:30:00Z", "2024-10-27T12:00:00Z"];
    let event = |time: &str| {
        reprise_db::Event::new("orders", "O1", time.parse::<BusinessTime>().unwrap()).with_id(time)
    };
    shop.append(times.map(event)).unwrap();
    let days = "SELECT window_start, CAST((date_part('epoch', window_end) - date_part('epoch', window_start)) / 3600 AS INT) AS hours, count(*)
        FROM TUMBLE(history.orders, business_time, INTERVAL '1' DAY) GROUP BY window_start, window_end";
    shop.create_view("berlin", "timezone = 'Europe/Berlin'", days);
    shop.rows(&format!(
        "SET TIME ZONE 'Asia/Shanghai'; CREATE MATERIALIZED VIEW shanghai AS {days}"
    ));
    shop.rows("ALTER STORE SET (timezone = 'UTC')");
    shop.expect(
        "SELECT * FROM berlin ORDER BY 1",
        &["2024-03-30T23:00:00Z|23|2", "2024-10-26T22:00:00Z|25|1"],
    );
    shop.expect(
        "SELECT * FROM shanghai ORDER BY 1",
        &["2024-03-30T16:00:00Z|24|1", "2024-03-31T16:00:00Z|24|1", "2024-10-26T16:00:00Z|24|1"],
    );
}
