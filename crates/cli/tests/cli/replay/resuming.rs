use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;
use crate::support::finish;

fn state(folder: &Folder) -> String {
    folder.sql("SELECT state, delivered FROM system.runs", "").concat()
}

#[test]
fn a_run_is_stepped_paused_killed_and_resumed_without_a_gap() {
    let folder = numbered(600, 40);
    let answered = Arc::new(AtomicUsize::new(200));
    let count = AtomicUsize::new(0);
    let allowed = answered.clone();
    let target = Service::start(move |_| {
        let number = count.fetch_add(1, SeqCst);
        wait_until(|| number < allowed.load(SeqCst));
    });
    let mut child = folder.start(&format!(
        "replay --name r --paused --fresh-ids --concurrency 32 --header 'X-Token: hush' --to {}",
        target.url
    ));
    wait_until(|| state(&folder) == "paused,0");
    folder.run("run r step 3");
    wait_until(|| state(&folder) == "paused,3");
    assert_eq!(target.seen().len(), 3);

    folder.run("run r resume");
    wait_until(|| target.seen().len() == 232);
    assert!(folder.fail("replay --resume r --header 'X-Token: hush'", 1).contains("under way"));
    assert!(folder.fail("sql 'DROP RUN r'", 1).contains("under way"));
    child.kill().unwrap();
    child.wait().unwrap();
    answered.store(usize::MAX, SeqCst);
    assert!(state(&folder).starts_with("interrupted"));

    folder.write_orders("later", 5);
    folder.run(&format!("import later {}", crate::support::MAPPING));
    assert!(folder.fail("replay --resume r", 1).contains("--header for x-token"));
    assert!(folder.fail("replay --resume r --warm-up", 1).contains("cannot change"));
    assert_eq!(
        receipt(&outcome(&folder, "replay --resume r --header 'X-Token: hush'").1),
        [600, 600, 0, 0]
    );
    let keys = target.keys();
    assert_eq!((keys.len(), keys.iter().collect::<HashSet<_>>().len()), (632, 600));
    for (entity, mut numbers) in by_entity(target.seen().iter().map(Seen::json)) {
        numbers.dedup();
        assert!(numbers.into_iter().eq((entity[1..].parse().unwrap()..600).step_by(40)));
    }
    assert_eq!(
        folder.sql("SELECT count(*), count(DISTINCT sequence) FROM runs.r", ""),
        ["600,600"]
    );
    assert!(!folder.holds("hush"));

    folder.run("sql 'DROP RUN r; DROP RUN IF EXISTS r'");
    assert!(folder.fail("sql 'SELECT * FROM runs.r'", 1).contains("there is no run"));
}

#[test]
fn a_change_of_speed_ends_a_long_wait_and_a_stopped_run_goes_on() {
    let folder = store_of((0..3).map(|hour| event(hour, "O1", hour * 3_600_000, json!({}))));
    let child = folder.start("replay --name r --speed 1x --to out");
    wait_until(|| state(&folder) == "running,1");
    folder.run("run r pause");
    wait_until(|| state(&folder) == "paused,1");
    folder.run("run r stop");
    assert!(folder.fail("run r pause", 1).contains("not under way"));
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(1));

    folder.write("out", &(folder.read("out") + "{\"torn"));
    let child = folder.start("replay --resume r");
    wait_until(|| state(&folder) == "running,2");
    folder.run("run r speed max");
    finish(child);
    assert_eq!(folder.read("out"), folder.run("replay"));
    assert!(folder.fail("replay --to out", 1).contains("exists"));
}

#[test]
fn an_unreachable_target_fails_no_event_and_the_run_can_be_resumed() {
    let folder = numbered(20, 20);
    let port = free_port();
    let message = folder.fail(&format!("replay --concurrency 4 --to http://127.0.0.1:{port}"), 1);
    assert!(
        message.contains("cannot reach 127.0.0.1") && message.contains("--resume run_1"),
        "{message}"
    );
    let target = Service::at(port, |_| ());
    let (_, resumed, _) = outcome(&folder, "replay --resume run_1");
    assert_eq!((receipt(&resumed), target.seen().len()), ([20, 20, 0, 0], 20));
    let hash = |flags: &str| {
        outcome(&folder, &format!("replay --to {} {flags}", target.url)).1["plan_hash"].clone()
    };
    assert!(
        resumed["plan_hash"] == hash("") && resumed["plan_hash"] != hash("--where 'position > 1'")
    );
}
