//! Processes that run side by side, or are stopped at any moment.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Folder, MAPPING, finish};

const ROWS: u32 = 1500;

fn import(name: &str) -> String {
    format!("import {name} {MAPPING}")
}

#[test]
fn imports_that_start_together_all_commit_in_order() {
    let folder = Folder::new();
    let names = ["a", "b", "c"];
    names.iter().for_each(|name| folder.write_orders(name, ROWS));
    for child in names.map(|name| folder.start(&import(name))) {
        finish(child);
    }
    let commits = "SELECT version, event_count, coalesce(record_time > lag(record_time) OVER (ORDER BY version), true)
                   FROM system.versions ORDER BY version";
    assert_eq!(folder.sql(commits, ""), ["1,1500,true", "2,1500,true", "3,1500,true"]);
    folder.run("check");
}

/// `REPRISE_KILLS` sets the number of rounds.
#[test]
fn killed_at_any_moment_an_import_is_whole_or_absent_and_the_store_checks() {
    let folder = Folder::new();
    let random = &mut StdRng::seed_from_u64(1);
    folder.write_orders("first", ROWS);
    folder.run(&import("first"));
    for round in 0..std::env::var("REPRISE_KILLS").map_or(8, |rounds| rounds.parse().unwrap()) {
        let killed = format!("killed{round}");
        let timed = format!("timed{round}");
        [&killed, &timed].iter().for_each(|name| folder.write_orders(name, ROWS));
        let maintain = "maintain --retention 0s".to_owned();
        for (twin, victim) in [(import(&timed), import(&killed)), (maintain.clone(), maintain)] {
            // Like work is timed first, so that the kill lands inside it on any machine.
            let started = Instant::now();
            folder.run(&twin);
            let delay = started.elapsed().mul_f64(random.random());
            folder.write_orders(&format!("more{}{round}", &twin[..1]), 10);
            folder.run(&import(&format!("more{}{round}", &twin[..1])));
            let mut child = folder.start(&victim);
            std::thread::sleep(delay);
            child.kill().unwrap();
            child.wait().unwrap();
            folder.run("check");
            let count = folder
                .sql(&format!("SELECT count(*) FROM events WHERE event_id LIKE '{killed}-%'"), "");
            assert!(count == ["0"] || count == ["1500"], "round {round}: {count:?}");
            folder.run(&import(&killed));
        }
        let total = ROWS + (round + 1) * (2 * ROWS + 20);
        assert_eq!(
            folder.sql("SELECT count(*), max(position) FROM events", ""),
            [format!("{total},{total}")]
        );
    }
}

#[test]
fn a_backup_under_load_restores_and_answers_as_its_version_did() {
    let folder = Folder::new();
    let is_done = AtomicBool::new(false);
    folder.write_orders("first", ROWS);
    folder.run(&import("first"));
    let totals = "SELECT count(*), sum(amount), sum(event_count), max(position) FROM orders";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..200).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                folder.write_orders(&format!("load{round}"), 20 + round);
                folder.run(&import(&format!("load{round}")));
                folder.run("maintain --retention 0s");
            }
        });
        for round in 0..4 {
            let report = folder.run("backup backup --format csv");
            let version = report.lines().nth(1).unwrap().split(',').next().unwrap();
            let restored = format!("--store restored{round}");
            folder.run(&format!("restore backup {restored}"));
            folder.run(&format!("check {restored}"));
            assert_eq!(
                folder.sql(totals, &restored),
                folder.sql(totals, &format!("--known-at {version}"))
            );
        }
        is_done.store(true, Ordering::Relaxed);
    });
    folder.run("backup backup");
    assert!(folder.run("backup backup --format json").contains("\"files_copied\":0"));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let folder = Folder::new();
    folder.write_orders("a", 5000);
    folder.run(&import("a"));
    for command in ["replay", "sql 'SELECT * FROM events' --format csv"] {
        let mut child = folder.start(command);
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
    }
}

#[test]
fn ctrl_c_during_an_import_ends_quietly_and_stores_nothing() {
    let folder = Folder::new();
    let mut child = folder.command(&import("-")).stdin(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    writeln!(input, "id,order,at,note").unwrap();
    (0..1500).for_each(|id| writeln!(input, "{id},O1,1,{}", "x".repeat(10_000)).unwrap());
    let interrupt = format!("kill -INT {}", child.id());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(130), &b""[..]));
    assert_eq!(folder.sql("SELECT count(*) FROM events", ""), ["0"]);
    folder.run("check");
}
