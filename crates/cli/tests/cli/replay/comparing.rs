use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;

/// Runs to a service whose answers have a time that always differs.
fn run(folder: &Folder, name: &str, answer: fn(u64) -> Json) {
    static CLOCK: AtomicU64 = AtomicU64::new(0);
    let target = Service::start(move |seen| {
        json!({"at": CLOCK.fetch_add(1, SeqCst), "order": answer(seen.json()["payload"]["n"].as_u64().unwrap())}).to_string()
    });
    folder.run(&format!("replay --concurrency 3 --name '{name}' --to {}", target.url));
}

fn fields(diff: &Json) -> Vec<String> {
    diff["fields"]
        .as_array()
        .unwrap()
        .iter()
        .map(|field| format!("{} {}", field["field"].as_str().unwrap(), field["count"]))
        .collect()
}

#[test]
fn differences_are_grouped_by_field_with_each_entitys_first_and_what_was_ignored() {
    let folder = numbered(12, 3);
    run(&folder, "old", |_| json!({"price": 5, "ids": [1, 1, 1], "tags": ["a", "b"]}));
    run(&folder, "again", |_| json!({"price": 5, "ids": [1, 1, 1], "tags": ["a", "b"]}));
    run(
        &folder,
        "<new>",
        |n| json!({"price": if n >= 9 || n == 4 { 6 } else { 5 }, "ids": if n == 2 { [1, 2, 3] } else { [1, 1, 1] }, "tags": ["b", "a"]}),
    );

    for (flags, ignored) in
        [("--ignore '$.at'", "$.at"), ("--noise old again", "answer $.at (noise)")]
    {
        let (code, diff, _) =
            outcome(&folder, &format!("diff old '<new>' --ignore-order --junit out.xml {flags}"));
        assert_eq!(
            (code, fields(&diff)),
            (3, vec!["answer $.order.price 4".to_owned(), "answer $.order.ids[*] 2".to_owned()])
        );
        assert_eq!(
            (&diff["ignored"], &diff["differing_events"]),
            (&json!({ignored: 12}), &json!(5))
        );
        let firsts: Vec<_> = diff["first_divergences"]
            .as_array()
            .unwrap()
            .iter()
            .map(|first| [&first["entity"], &first["event_id"]])
            .collect();
        assert_eq!(
            json!(firsts),
            json!([["orders/O2", "2"], ["orders/O1", "4"], ["orders/O0", "9"]])
        );
        assert!(diff["sides"][1]["latency_ms"]["p99"].as_f64() > Some(0.0));
    }
    assert!(
        folder
            .read("out.xml")
            .starts_with(r#"<testsuite name="old and &lt;new&gt;" tests="3" failures="2">"#)
    );
    assert!(
        fields(&outcome(&folder, "diff old '<new>' --ignore at").1)
            .contains(&"answer $.order.tags[*] 24".to_owned())
    );
    assert!(
        folder.run("diff old again --ignore at").starts_with("old and again agree on 12 events.")
    );
}

#[test]
fn runs_that_fail_alike_or_compare_nothing_are_no_pass() {
    let folder = numbered(2, 2);
    let target = Service::start(|_| status(404));
    for _ in 0..2 {
        folder.fail(&format!("replay --to {}", target.url), 3);
    }
    let (code, diff, message) = outcome(&folder, "diff run_1 run_2");
    assert!(
        code == 3
            && diff["differing_events"] == 0
            && message.contains("run_1 has failed events: 2")
    );

    run(&folder, "fine", |_| json!(1));
    assert!(folder.fail("diff fine", 3).contains("nothing was compared"));
    assert_eq!(fields(&outcome(&folder, "diff run_1 fine").1), ["answer status 2"]);
    assert!(folder.fail("diff fine fnie", 1).contains("there is no run 'fnie'"));
}

#[test]
fn noise_hides_no_null_and_a_repeats_answer_counts() {
    let folder = numbered(2, 2);
    run(&folder, "old", |_| json!("a"));
    run(&folder, "again", |_| json!("b"));
    run(&folder, "new", |_| json!(null));
    assert_eq!(fields(&outcome(&folder, "diff old new --noise old again").1), ["answer $.order 2"]);
    assert!(folder.fail("diff old new --noise new old", 1).contains("would hide every difference"));

    for flags in ["--name once", "--name twice --chaos duplicate=1"] {
        let seen = Mutex::new(std::collections::HashSet::new());
        let target = Service::start(move |event| {
            json!({"is_new": seen.lock().unwrap().insert(event.body.clone())}).to_string()
        });
        folder.run(&format!("replay --to {} {flags}", target.url));
    }
    assert_eq!(fields(&outcome(&folder, "diff once twice").1), ["answer $.is_new 2"]);
}
