//! `MATCH_RECOGNIZE`. A regular expression on a text of the rows' kinds is the model for its search.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use regex::Regex;

use crate::support::{Shop, order};
use crate::views::seeds;

fn random_pattern(random: &mut StdRng, depth: u32) -> String {
    let quantifiers = ["", "", "+", "+?", "{2}", "{1,3}", "{1,2}?", "{2,}"];
    let part = |random: &mut StdRng| random_pattern(random, depth - 1);
    let inner = match if depth == 0 { 0 } else { random.random_range(0..4) } {
        0 => (*["a", "b", "c", "x"].choose(random).unwrap()).to_owned(),
        1 => format!("({} | {})", part(random), part(random)),
        2 => format!("({} {})", part(random), part(random)),
        _ => {
            let optional = ["*", "*?", "?", "??"].choose(random).unwrap();
            format!("({} ({}){optional})", part(random), part(random))
        }
    };
    inner + quantifiers.choose(random).unwrap()
}

#[test]
fn the_search_prefers_the_matches_that_a_regular_expression_does() {
    let mut matches = 0;
    for seed in seeds(4) {
        let shop = Shop::new();
        let random = &mut StdRng::seed_from_u64(seed);
        let kinds: String = (0..60).map(|_| *['a', 'b', 'c'].choose(random).unwrap()).collect();
        // Three events share each time, and are taken in the order in which they came.
        let event = |(n, kind): (usize, char)| {
            order(&n.to_string(), "O", n as i64 / 3, &format!(r#"{{"kind":"{kind}","n":{n}}}"#))
        };
        shop.append(kinds.chars().enumerate().map(event)).unwrap();
        for round in 0..12 {
            let pattern = format!("{} (a | b | c)", random_pattern(random, 2));
            let overlaps = round % 2 == 0;
            let is_bounded = round % 3 == 0;
            let model =
                Regex::new(&format!("^{}", pattern.replace(' ', "").replace('x', "."))).unwrap();
            let mut expected = Vec::new();
            let mut start = 0;
            while start < kinds.len() {
                let end =
                    if is_bounded { kinds.len().min((start / 3 + 2) * 3) } else { kinds.len() };
                let found = model.find(&kinds[start..end]);
                expected.extend(found.map(|found| format!("{start}|{}", found.as_str())));
                start += found.filter(|_| !overlaps).map_or(1, |found| found.len());
            }
            let query = format!(
                "SELECT * FROM history.orders MATCH_RECOGNIZE (ORDER BY business_time
                 MEASURES first(n) AS n, string_agg(kind, '') AS kinds AFTER MATCH SKIP {}
                 PATTERN ({pattern}) {} DEFINE a AS kind = 'a', b AS kind = 'b', c AS c.kind = 'c')",
                if overlaps { "TO NEXT ROW" } else { "PAST LAST ROW" },
                if is_bounded { "WITHIN INTERVAL '2' SECOND" } else { "" },
            );
            assert_eq!(shop.rows(&format!("{query} ORDER BY n")), expected, "{query}\n{kinds}");
            matches += expected.len();
        }
    }
    assert!(matches > 200, "only {matches} matches");
}

const CHARGED_TWICE: &str = "SELECT * FROM history.orders MATCH_RECOGNIZE (
    PARTITION BY entity_id ORDER BY business_time
    MEASURES one.event_id AS one, two.event_id AS two, count(other.*) AS others
    PATTERN (one other*? two) WITHIN INTERVAL '1' MINUTE
    DEFINE one AS kind = 'charge', other AS kind <> 'refund',
           two AS kind = 'charge' AND two.amount = one.amount) AS twice";

#[test]
fn a_view_of_a_pattern_follows_late_events_corrections_and_voids() {
    let shop = Shop::new();
    let put = |id: &str, card: &str, at: i64, kind: &str, amount: &str| {
        shop.put(id, card, at, &format!(r#"{{"kind":"{kind}","amount":{amount}}}"#))
    };
    let expect = |rows: &[&str]| {
        assert_eq!(shop.sorted(CHARGED_TWICE), rows);
        assert_eq!(shop.sorted("SELECT * FROM v"), rows);
    };
    put("1", "A", 0, "charge", "9.50");
    shop.create_view("v", "", CHARGED_TWICE);
    put("2", "A", 10, "charge", "3");
    put("3", "B", 20, "charge", "9.50");
    put("4", "B", 80, "charge", "9.50");
    expect(&[]);
    put("5", "A", 59, "charge", "9.5");
    expect(&["A|1|5|1"]);
    put("6", "A", 30, "refund", "9.5");
    expect(&[]);
    put("4", "B", 79, "charge", "9.50");
    shop.void("orders", "6").unwrap();
    expect(&["A|1|5|1", "B|3|4|0"]);
    shop.expect_views_to_equal_their_rebuilds();
}

fn prices() -> Shop {
    let shop = Shop::new();
    let event = |(at, price): (i64, i64)| {
        order(&at.to_string(), "O", at, &format!(r#"{{"price":{price}}}"#))
    };
    shop.append((0..).zip([12, 17, 19, 21, 25, 18, 15, 14, 24, 25, 19]).map(event)).unwrap();
    shop
}

fn matching(clauses: &str) -> String {
    format!(
        "SELECT * FROM (SELECT * FROM history.orders) o MATCH_RECOGNIZE (ORDER BY business_time {clauses})"
    )
}

#[test]
fn conditions_and_measures_read_the_rows_of_the_match() {
    let shop = prices();
    for (clauses, expected) in [
        (
            "MEASURES top.price AS top, last(down.price) AS low, last(down.price, 1) AS before, max(up.price) - min(price) AS rise
             PATTERN (top down+ up+) DEFINE down AS price < prev(price), up AS up.price > prev(up.price)",
            &["25|14|15|11"][..],
        ),
        (
            "MEASURES sum(a.price) AS total, count(*) AS n PATTERN (a+) DEFINE a AS sum(a.price) < 50",
            &["19|1", "46|2", "47|3", "48|3", "49|2"],
        ),
        (
            "MEASURES first(a.price, 1) AS second, avg(price) AS mean PATTERN (a{2,})
             DEFINE a AS avg(a.price) <= 16 AND count(a.*) <= 3 AND max(a.price) - min(a.price) < 8",
            &["14|14.5", "17|16"],
        ),
        (
            "MEASURES a.price AS a, last(b.price) AS b AFTER MATCH SKIP TO LAST b
             PATTERN (a b+) DEFINE b AS abs(b.price - a.price) <= 4 AND (last(b.price, 1) IS NULL OR b.price > last(b.price, 1))",
            &["17|21", "18|15", "15|14", "21|25", "24|25"],
        ),
        ("MEASURES a.price AS a PATTERN (^ a | a $) DEFINE a AS next(price, 2) IS DISTINCT FROM 0", &["12", "19"]),
    ] {
        let mut expected = expected.to_vec();
        expected.sort();
        assert_eq!(shop.sorted(&matching(clauses)), expected, "{clauses}");
        shop.create_view("v", "", &matching(clauses));
        assert_eq!(shop.sorted("SELECT * FROM v"), expected, "{clauses}");
    }
}

#[test]
fn what_cannot_be_searched_is_refused_by_name() {
    let shop = prices();
    for (clauses, words) in [
        ("PATTERN (a*) DEFINE a AS true", "can match no rows"),
        ("PATTERN (a (b?)+) DEFINE a AS true", "for ever"),
        ("PATTERN (a{3,2}) DEFINE a AS true", "no number of rows"),
        ("PATTERN (a{4000000000}) DEFINE a AS true", "more than 1000 parts"),
        ("PATTERN (a) DEFINE b AS true", "no symbol b"),
        ("PATTERN (a) DEFINE a AS true, a AS false", "a twice"),
        ("PATTERN (a b) DEFINE b AS sum(a.price + b.price) > 0", "of one symbol"),
        ("PATTERN (a) DEFINE a AS price IN (SELECT 1)", "subquery"),
        ("PATTERN (a) DEFINE a AS prev(price) IGNORE NULLS > 1", "takes a value"),
        ("PATTERN (a) WITHIN 5 DEFINE a AS true", "WITHIN takes an interval"),
        ("ALL ROWS PER MATCH PATTERN (a) DEFINE a AS true", "array_agg"),
        ("AFTER MATCH SKIP TO FIRST a PATTERN (a b) DEFINE a AS true", "its first row"),
        (
            "PATTERN ((a | b | c | d | e | f)+ z) DEFINE z AS z.price < 0 AND a.price < 0",
            "Add WITHIN",
        ),
    ] {
        shop.refuses(
            &matching(&format!("MEASURES count(*) AS n {clauses}")),
            &["MATCH_RECOGNIZE", words],
        );
    }
}
