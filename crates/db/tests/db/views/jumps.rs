//! An imported history in which business time jumps ahead.

use crate::support::{Shop, order};

const DAY: i64 = 86_400;
const MINUTES: &str = "SELECT window_start, count(*) AS n \
    FROM TUMBLE(history.orders, business_time, INTERVAL '1' MINUTE) GROUP BY window_start";

/// Gives the numbers of the late events, from 1, which must not depend on the commits.
fn late(options: &str, events: &[(&str, i64)]) -> Vec<String> {
    let [at_once, one_by_one] = [events.len(), 1].map(|size| {
        let shop = Shop::new();
        shop.rows("ALTER ENTITY orders SET (order_by = 'business_time')");
        shop.create_view("v", &format!("watermark_delay = '0s'{options}"), MINUTES);
        let numbered: Vec<_> = (1..).zip(events).collect();
        for commit in numbered.chunks(size) {
            let event = |(id, (entity, at)): &(i32, &(&str, i64))| {
                order(&id.to_string(), entity, *at, "{}")
            };
            shop.append(commit.iter().map(event)).unwrap();
            shop.rows("SELECT * FROM v");
        }
        shop.rows("SELECT position FROM late_events('v') ORDER BY 1")
    });
    assert_eq!(at_once, one_by_one);
    at_once
}

#[test]
fn one_fast_clock_makes_nothing_late() {
    let among_others =
        [("a", 0), ("b", 60), ("fast", DAY), ("fast", DAY + 60), ("a", 120), ("b", 0)];
    assert_eq!(late("", &among_others), ["6"]);
    assert_eq!(late(", on_jump = 'follow'", &among_others), ["5", "6"]);
    assert_eq!(late("", &[("fast", DAY), ("a", 0), ("b", 60), ("a", 1)]), ["4"]);
    let two_apart = [("a", 0), ("b", 0), ("fast", DAY), ("a", 60), ("quick", DAY), ("a", 120)];
    assert_eq!(late("", &two_apart), [""; 0]);
}

#[test]
fn a_jump_that_another_entity_confirms_closes_windows() {
    assert_eq!(late("", &[("a", 0), ("b", 0), ("a", DAY), ("b", DAY), ("a", 600)]), ["5"]);
    let the_earlier = [("a", 0), ("b", 0), ("fast", 3 * DAY), ("b", DAY), ("a", DAY), ("a", 600)];
    assert_eq!(late("", &the_earlier), ["6"]);
}

#[test]
fn one_entity_and_one_event_a_day_close_their_windows() {
    assert_eq!(late("", &[("a", 0), ("a", DAY), ("a", 600)]), ["3"]);
    assert_eq!(late("", &[("a", 0), ("b", DAY), ("c", 2 * DAY), ("d", 600)]), ["4"]);
    assert_eq!(late("", &[("gone", 0), ("a", 0), ("a", DAY), ("a", 2 * DAY), ("a", 600)]), ["5"]);
}

#[test]
fn a_view_that_was_stored_without_the_option_follows_every_jump() {
    let shop = Shop::new();
    let events = [("a", 0), ("b", 0), ("fast", DAY), ("a", 60)];
    shop.append(events.map(|(entity, at)| order(&format!("{entity}{at}"), entity, at, "{}")))
        .unwrap();
    let options = [("watermark_delay".to_owned(), "0s".to_owned())].into();
    let view = reprise_model::definition::View {
        name: "v".into(),
        query: MINUTES.into(),
        options,
        is_plain: false,
    };
    shop.engine().store().write(|writer| writer.define_view(view)).unwrap();
    shop.expect("SELECT event_id FROM late_events('v')", &["a60"]);
    shop.expect("SELECT events_lost FROM lateness('orders') WHERE candidate = 'none'", &["0"]);
}
