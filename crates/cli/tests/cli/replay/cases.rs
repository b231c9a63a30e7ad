//! `minimize` and `case`.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;

/// It answers 500 once it has had all of some events since the file `state` was last removed.
fn planted(folder: &Folder, needed: &'static [u64], shows_one_in: u64) -> Service {
    let state = folder.path("state");
    let chances = AtomicU64::new(0);
    Service::start(move |seen| {
        let text = std::fs::read_to_string(&state).unwrap_or_default();
        let number = seen.json()["payload"]["n"].as_u64().unwrap();
        std::fs::write(&state, format!("{text}{number}\n")).unwrap();
        let had: BTreeSet<u64> =
            text.lines().map(|it| it.parse().unwrap()).chain([number]).collect();
        let is_due = needed.last() == Some(&number) && needed.iter().all(|it| had.contains(it));
        status(if is_due && chances.fetch_add(1, SeqCst).is_multiple_of(shows_one_in) {
            500
        } else {
            200
        })
    })
}

const RESET: &str = "--reset 'rm -f state'";

fn minimize(target: &Service, flags: &str) -> String {
    format!("minimize --to {} {RESET} --out bug.case {flags}", target.url)
}

fn numbers(folder: &Folder) -> Vec<String> {
    folder.run("import bug.case --store imported");
    folder.sql("SELECT n FROM history.orders ORDER BY position", "--store imported")
}

#[test]
fn a_bug_that_shows_only_sometimes_is_found_and_fails_until_it_is_fixed() {
    let folder = numbered(60, 7);
    let old = planted(&folder, &[3, 24, 25, 58], 2);
    let fixed = planted(&folder, &[], 1);
    let (code, report, said) =
        outcome(&folder, &minimize(&old, "--fails-when 'status = 500' --repeat 2"));
    assert_eq!(
        (code, &report["events"], &report["checked"]),
        (0, &json!(4), &json!(true)),
        "{said}"
    );
    assert_eq!(numbers(&folder), ["3", "24", "25", "58"]);

    let run = |url: &str| format!("case run . {RESET} --store nowhere --junit out.xml --to {url}");
    folder.fail(&run(&old.url), 3);
    assert!(
        folder
            .read("out.xml")
            .contains(r#"<failure message="status = 500 holds for POST / with status 500"#)
    );
    assert!(folder.fail(&format!("{} --accept", run(&old.url)), 3).contains("1 of 1 case"));
    assert_eq!(folder.run(&run(&fixed.url)), "./bug.case: passed\n");
    let unknowing = Service::start(|_| status(404));
    for url in [&unknowing.url, &format!("http://127.0.0.1:{}", free_port())] {
        folder.fail(&run(url), 125);
        assert!(folder.read("out.xml").contains("<error message="));
    }
    folder.fail(&format!("case run bug.case --to {} --reset 'exit 3'", fixed.url), 125);
    assert!(!folder.path("nowhere").exists());
}

#[test]
fn a_check_tells_and_the_case_does_not_hold_it() {
    let folder = numbered(30, 5);
    let target = planted(&folder, &[], 1);
    let check = "--check '! grep -sqx 7 state || ! grep -qx 19 state'";
    folder.run(&minimize(&target, check));
    assert_eq!(numbers(&folder), ["7", "19"]);
    assert!(!folder.read("bug.case").contains("grep"));
    let run = format!("case run bug.case --to {} {RESET}", target.url);
    folder.fail(&format!("{run} {check}"), 3);
    folder.run(&format!("{run} --check true"));
    folder.fail(&format!("{run} --check no-such-command"), 125);
    folder.fail(&run, 125);
}

#[test]
fn what_cannot_be_minimized_is_refused_at_once() {
    let folder = numbered(30, 5);
    let target = planted(&folder, &[4], 1);
    let refuses = |flags: &str, words: &str, most_calls: usize| {
        let before = target.seen().len();
        let said = folder.fail(flags, 1);
        assert!(said.contains(words) && target.seen().len() - before <= most_calls, "{said}");
    };
    refuses(&minimize(&target, "--fails-when 'status = 418'"), "whole selection does not show", 30);
    refuses(&minimize(&target, "--check false"), "without any event", 30);
    refuses(&minimize(&target, "--fails-when 'statsu = 500'"), "statsu", 0);
    refuses(&minimize(&target, "--fails-when true --mask emial"), "--mask emial", 0);
    refuses(
        &minimize(&target, "--fails-when true --where 'position > 99'"),
        "nothing is selected",
        0,
    );
    refuses(
        &minimize(&target, "--fails-when true").replace("rm -f state", "echo no disk; false"),
        "no disk",
        0,
    );
    let down =
        format!("minimize --to http://127.0.0.1:{} --check false --out bug.case", free_port());
    refuses(&down, "cannot reach", 0);
    assert!(!folder.path("bug.case").exists());
}

#[test]
fn a_search_that_ends_early_writes_the_smallest_case_so_far() {
    let folder = numbered(60, 60);
    let target = planted(&folder, &[3, 9], 1);
    let said = folder.run(&minimize(&target, "--fails-when 'status = 500' --max-trials 2"));
    assert!(
        said.contains("with 30 of 60 events, after 2 trials")
            && said.contains("may not be the smallest"),
        "{said}"
    );
    assert!(folder.fail(&minimize(&target, "--check true"), 1).contains("bug.case exists"));

    // The third reset tells the command to stop, and then waits for longer than any test.
    let reset = "rm -f state; echo >> resets; if [ $(wc -l < resets) = 3 ]; then kill $PPID; exec sleep 600; fi";
    let flags = format!(
        "--to {} --fails-when 'status = 500' --reset '{reset}' --out stopped.case",
        target.url
    );
    assert!(folder.run(&format!("minimize {flags}")).contains("with 30 of 60 events"));
    folder.fail(&format!("case run stopped.case --to {} {RESET}", target.url), 3);
}

const PERSONAL: [&str; 12] = [
    "Lovelace",
    "ada.l@mail.test",
    "ada.l%40mail.test",
    "4155550123",
    "555-0123",
    "4111111111111111",
    "Downing",
    "203.0.113.7",
    "1815-12-10",
    "hunter2",
    "tok9f8e7d6c5b4a",
    "bo@mail.test",
];

#[test]
fn a_case_has_no_personal_value_or_credential_in_any_place_or_spelling() {
    let folder = Folder::new();
    let target = Service::start(|_| r#"{"bo@mail.test": "Dear Ms Lovelace"}"#);
    let recorder = Recorder::start(
        &folder,
        &target,
        "--keep-header authorization --keep-field password --entity users=body:email",
    );
    let profile = json!({
        "email": "ada.l@mail.test", "last_name": "Lovelace", "phone": "(415) 555-0123", "password": "hunter2",
        "address": {"line1": "10 Downing Street", "country": "GB"}, "dob": "1815-12-10", "items": [{"name": "teapot"}],
        "log": json!({"pan": 4111111111111111u64}).to_string(),
    });
    let headers = [("authorization", "Bearer tok9f8e7d6c5b4a"), ("x-forwarded-for", "203.0.113.7")];
    call(&recorder.url, &headers, profile.to_string(), None);
    call(
        &format!("{}/to/ada.l%40mail.test?q=4155550123", recorder.url),
        &[],
        "from 10 Downing Street, with hunter2",
        None,
    );
    call(&recorder.url, &[("content-type", "text/xml")], "<a><b>4111111111111111</b></a>", None);
    call(&recorder.url, &[], b"\0Lovelace".to_vec(), None);
    recorder.stop();
    let (_, report, _) = outcome(&folder, "case save --out all.case");
    let has = |list: &str, name: &str| report[list].as_array().unwrap().contains(&json!(name));
    assert!(
        has("masked", "line1")
            && has("masked", "binary")
            && has("remaining", "country")
            && has("credentials", "password"),
        "{report}"
    );
    let target = Service::start(|seen| match seen.path.as_str() {
        "/" => r#"{"contact": "bo@mail.test", "surname": "Lovelace"}"#,
        _ => r#"{"bo@mail.test": 1}"#,
    });
    folder.run(&format!("case run all.case --accept --to {}", target.url));
    folder.run(&format!("case run all.case --to {}", target.url));
    let sent = target
        .seen()
        .iter()
        .map(|it| format!("{it:?} {}", String::from_utf8_lossy(&it.body)))
        .collect::<String>();
    for text in [folder.read("all.case"), sent] {
        assert_eq!(PERSONAL.iter().find(|value| text.contains(*value)), None, "{text}");
        assert!(text.contains("teapot"));
    }
}

#[test]
fn a_masked_value_that_the_bug_needs_is_asked_for_and_not_written() {
    let folder = store_of((0..9).map(|n| {
        event(n, &n.to_string(), n, json!({"email": format!("u{n}@mail.test"), "name": "Ada"}))
    }));
    let target = Service::start(|seen| {
        status(if seen.json()["payload"]["email"] == "u5@mail.test" { 500 } else { 200 })
    });
    let said = folder.fail(&minimize(&target, "--fails-when 'status = 500'"), 3);
    let (stand_in, real) = said.lines().last().unwrap().trim().split_once(" stands for ").unwrap();
    assert!(real == "u5@mail.test" && !folder.read("bug.case").contains("mail.test"));
    let run = format!("case run bug.case --to {}", target.url);
    folder.fail(&run, 125);
    assert_eq!(
        outcome_with(&folder, &[("U", real)], &format!("{run} --secret {stand_in}=env:U")).0,
        3
    );
    folder.run(
        &minimize(&target, "--fails-when 'status = 500' --unmask email")
            .replace("bug.case", "open.case"),
    );
    assert!(folder.read("open.case").contains(real) && !folder.read("open.case").contains("Ada"));
}

const BY_HAND: &str = r#"case = 1
# A comment stays.
[[event]]
call = "POST /total"
request.headers = ["accept: application/json"]
expected.body = '{"total": 5.0}'
"#;

#[test]
fn expected_answers_are_written_by_hand_or_accepted() {
    let folder = Folder::new();
    let calls = AtomicU64::new(0);
    folder.write("a.case", BY_HAND);
    let old = Service::start(|_| r#"{"total": 5}"#);
    let new =
        Service::start(move |_| json!({"total": 6, "at": calls.fetch_add(1, SeqCst)}).to_string());
    let run = |target: &Service, flags: &str| {
        outcome_with(&folder, &[], &format!("case run a.case --to {} {flags}", target.url))
    };
    assert_eq!(run(&old, "").0, 0);
    let (code, said) = run(&new, "");
    assert!(code == 3 && said.contains("$.total is 6, and 5"), "{said}");
    assert!(run(&new, "--accept --reset true").1.contains("$.at differs from run to run"));
    assert_eq!([run(&new, "").0, run(&old, "").0], [0, 3]);
    assert!(folder.read("a.case").contains("# A comment stays."));
}

#[test]
fn a_case_with_a_mistake_or_a_command_is_refused_with_its_line_and_sends_nothing() {
    let folder = Folder::new();
    let target = Service::start(|_| ());
    let at_top = |line: &str| BY_HAND.replace("# A comment stays.", line);
    let mistakes = [
        (BY_HAND.replace("POST /total", "/total"), "line 4"),
        (BY_HAND.replace("POST /total", &format!("POST {}", target.url)), "line 4"),
        (BY_HAND.replace("accept: ", "accept "), "line 5"),
        (BY_HAND.replace("expected.body", "expected.bdoy"), "line 6"),
        (BY_HAND.replace("5.0}'", "5.0}"), "line 6"),
        (BY_HAND.replace("case = 1", "case = 2"), "line 1"),
        (at_top("reset = 'touch ran'"), "line 2"),
        (at_top("fails_when = 'stauts = 1'"), "line 2"),
        (at_top("fails_when = \"EXISTS (SELECT 1 FROM read_csv('a.case'))\""), "line 2"),
        (at_top(&format!("[settings]\nto = '{}'", target.url)), "line 3"),
        (at_top("[settings]\nsecret = ['password=env:HOME']"), "line 3"),
        (at_top("[settings]\nmock = ['gateway=0.0.0.0:9001']"), "line 3"),
        (at_top("[settings]\nconcurrency = 'many'"), "line 3"),
    ];
    for (text, line) in mistakes {
        folder.write("a.case", &text);
        let (code, said) =
            outcome_with(&folder, &[], &format!("case run a.case --to {}", target.url));
        assert!(
            code == 125 && said.contains(&format!("a.case: no verdict: {line}: ")),
            "{text}\n{said}"
        );
    }
    assert!(target.seen().is_empty() && !folder.path("ran").exists());
}

#[test]
fn a_replay_checks_what_is_expected_of_every_row() {
    let folder = numbered(4, 2);
    let target = Service::start(|seen| seen.json()["payload"]["n"].to_string());
    let replay = |condition: &str| format!("replay --to {} --expect \"{condition}\"", target.url);
    folder.run(&replay("status = 200 AND count(*) OVER (PARTITION BY entity_id) = 2"));
    let said = folder.fail(&replay("CAST(answer AS integer) < 2"), 3);
    assert!(said.contains("for 2 rows") && said.contains("event 2"), "{said}");
    folder.fail(&replay("recorded_status = 200"), 3);
    folder.fail(&replay("stauts = 200"), 2);
    assert_eq!(target.seen().len(), 12);
}

const STEPS: &str = r#"case = 1
fails_when = "status = 500"
[settings]
capture = ["id"]
[[event]]
call = "POST /invoices"
answer.status = 200
answer.body = '{"id": 7}'
[[event]]
call = "POST /invoices/7/pay"
answer.status = 500
"#;

#[test]
fn a_bug_that_is_not_reached_has_no_verdict_and_a_refusal_on_purpose_is_a_fix() {
    let folder = Folder::new();
    let run = |first: u16, second: u16, flags: &str| {
        let target = Service::start(move |seen| {
            let status =
                StatusCode::from_u16(if seen.path == "/invoices" { first } else { second });
            (status.unwrap(), [("location", "/login")], r#"{"id": 1}"#)
        });
        outcome_with(&folder, &[], &format!("case run a.case --to {} {flags}", target.url)).0
    };
    folder.write("a.case", STEPS);
    let answers = [
        (200, 500, 3),
        (200, 409, 0),
        (200, 403, 0),
        (409, 500, 0),
        (422, 500, 125),
        (403, 500, 125),
        (200, 302, 125),
        (200, 401, 125),
    ];
    for (first, second, expected) in answers {
        assert_eq!(run(first, second, ""), expected, "{first}, {second}");
    }
    assert_eq!([run(422, 500, "--accept"), run(422, 500, ""), run(200, 200, "")], [0, 0, 3]);

    let redirect = "case = 1\n[[event]]\ncall = 'POST /save'\nexpected.status = 302\nexpected.location = '/done'";
    folder.write("a.case", redirect);
    assert_eq!(run(302, 302, ""), 3);
}

#[test]
fn values_are_masked_under_any_kind_of_label_and_names_of_things_are_not() {
    let folder = Folder::new();
    let target = Service::start(|_| ());
    let recorder = Recorder::start(&folder, &target, "");
    let bodies = [
        r#"{"query": "mutation { login(password: \"hidden1\") { id } }"}"#,
        r#"[{"name": "password", "value": "hidden2"}, {"name": "standard", "icon": "logo@2x.png"}]"#,
        r#"{"log": "Authorization: Bearer hidden3456789", "surname": "Hidden", "note": "for HIDDEN"}"#,
        "user: ada\npassword: hidden4\n",
        "last_name;password\nHiddensson;hidden5\n",
        "<?xml version='1.0'?><a><b>1</b><!-- hidden@mail.test --></a>",
    ];
    bodies.into_iter().for_each(|body| drop(call(&recorder.url, &[], body, None)));
    recorder.stop();
    assert!(!folder.run("export").contains("hidden1"));
    folder.run("case save --out a.case");
    let text = folder.read("a.case");
    assert!(!text.to_lowercase().contains("hidden"), "{text}");
    assert!(
        ["\"standard\"", "logo@2x.png", "last_name;password"].iter().all(|it| text.contains(it)),
        "{text}"
    );
    let run = format!("case run a.case --to {} --secret password=env:P", target.url);
    assert_eq!(outcome_with(&folder, &[("P", "given")], &run).0, 0);
    assert_eq!(target.seen()[6].body, bodies[0].replace("hidden1", "given").as_bytes());
}
