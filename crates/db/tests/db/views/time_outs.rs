//! "Not paid within ten seconds", against a model that keeps every event.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use reprise_db::Event;

use super::seeds;
use crate::support::{Shop, second};

const WITHIN: i64 = 10;
const DELAY: i64 = 3;
const PAID: &str = "p.entity_id = o.entity_id \
    AND p.business_time BETWEEN o.business_time AND o.business_time + INTERVAL '10' SECOND";

#[test]
fn an_order_without_a_payment_shows_once_when_the_watermark_has_passed() {
    let queries = [
        format!("WHERE NOT EXISTS (SELECT 1 FROM history.payments p WHERE {PAID})"),
        format!("LEFT JOIN history.payments p ON {PAID} WHERE p.entity_id IS NULL"),
        format!("LEFT ANTI JOIN history.payments p ON {PAID}"),
    ];
    let mut timed_out = 0;
    for seed in seeds(6) {
        let shop = Shop::new();
        let random = &mut StdRng::seed_from_u64(seed);
        for entity_type in ["orders", "payments"] {
            shop.rows(&format!("ALTER ENTITY {entity_type} SET (order_by = 'business_time')"));
        }
        let query =
            format!("SELECT o.event_id FROM history.orders o {}", queries[seed as usize % 3]);
        shop.create_view("v", "watermark_delay = '3s', emit = 'on_close'", &query);
        let mut in_time = Vec::new();
        let mut watermark = i64::MIN;
        for step in 0..80 {
            let entity_type = ["orders", "payments"][random.random_range(0..2)];
            let entity = random.random_range(0..5);
            let at = step - random.random_range(0..7);
            let event = Event::new(entity_type, entity.to_string(), second(at));
            shop.append([event.with_id(step.to_string())]).unwrap();
            in_time.extend((at >= watermark).then_some((entity_type, entity, at, step)));
            watermark = watermark.max(at - DELAY);
            if step == 0 || random.random_bool(0.8) {
                continue;
            }
            let is_paid = |entity: i32, at: i64| {
                let mut own = in_time.iter().filter(|it| (it.0, it.1) == ("payments", entity));
                own.any(|payment| (at..=at + WITHIN).contains(&payment.2))
            };
            let due = in_time.iter().filter(|it| it.0 == "orders" && it.2 + WITHIN < watermark);
            let mut unpaid: Vec<_> =
                due.filter(|it| !is_paid(it.1, it.2)).map(|it| it.3.to_string()).collect();
            unpaid.sort();
            assert_eq!(shop.sorted("SELECT * FROM v"), unpaid, "seed {seed}, step {step}");
        }
        timed_out += shop.rows("SELECT * FROM v").len();
        shop.expect("SELECT count(*) FROM changelog('v', 3) WHERE _change_type = 'delete'", &["0"]);
        shop.expect_views_to_equal_their_rebuilds();
    }
    assert!(timed_out > 20, "only {timed_out} orders timed out");
}
