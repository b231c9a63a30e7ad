//! Each command's output and exit status.

use crate::support::{Folder, MAPPING, finish};

fn shop() -> Folder {
    let folder = Folder::new();
    folder.write("a.csv", "id,order,at,note,amount\n1,O1,2024-03-15 10:00,\"a,\"\"b\",1.50\n2,O1,2024-03-15 11:00,,2\n");
    assert_eq!(
        folder.run(&format!("import a.csv {MAPPING} --format json")),
        "{\"appended\":2,\"duplicates\":0,\"rejected\":0,\"version\":1}\n"
    );
    folder
}

#[test]
fn the_demo_explains_two_reports_and_runs_twice() {
    let folder = Folder::new();
    let tour = folder.run("demo");
    for shown in [
        "8    506.20",
        "7    427.40",
        "duplicate",
        "1     41.35",
        "| pay-4      ORD-1004",
        "\"event_id\":\"ship-4\"",
    ] {
        assert!(tour.contains(shown), "{shown} is not in:\n{tour}");
    }
    folder.run("demo");
    assert_eq!(folder.sql("SELECT count(*) FROM events", "--store reprise-demo"), ["24"]);
}

#[test]
fn results_come_in_each_format() {
    let folder = shop();
    let print = |format: &str| {
        folder.run(&format!("sql 'SELECT note, amount FROM history.orders' --format {format}"))
    };
    let objects = [r#"{"note":"a,\"b","amount":1.50}"#, r#"{"note":null,"amount":2.00}"#];
    assert_eq!(print("csv"), "note,amount\n\"a,\"\"b\",1.50\n,2.00\n");
    assert_eq!(print("jsonl"), objects.join("\n") + "\n");
    assert_eq!(print("json"), format!("[\n{}\n]\n", objects.join(",\n")));
    assert!(print("table").contains("a,\"b"));
    folder.write("report.sql", "-- two\nSELECT 1 AS a;\nSELECT 2 AS b;\n");
    assert_eq!(folder.run("sql -f report.sql --format csv"), "a\n1\nb\n2\n");
}

#[test]
fn state_history_and_void_show_one_entity() {
    let folder = shop();
    let state = |flags: &str| folder.run(&format!("state orders O1 --format jsonl {flags}"));
    assert!(state("").contains(r#""amount":2.00"#));
    assert!(state("--at '2024-03-15 18:30' --timezone Asia/Shanghai").contains(r#""amount":1.50"#));
    folder.run("void orders 2");
    assert!(state("").contains(r#""amount":1.50"#));
    assert!(state("--known-at 1").contains(r#""amount":2.00"#));
    assert_eq!(folder.run("history orders O1 --format jsonl").lines().count(), 1);
}

#[test]
fn a_replay_piped_into_an_import_copies_the_events() {
    let folder = shop();
    let mut replay = folder.start("replay");
    finish(
        folder
            .command("import - --store copy")
            .stdin(replay.stdout.take().unwrap())
            .spawn()
            .unwrap(),
    );
    finish(replay);
    let events = "SELECT event_id, business_time, note, CAST(amount AS DOUBLE) FROM history.orders";
    assert_eq!(folder.sql(events, "--store copy"), folder.sql(events, ""));
}

#[test]
fn a_moved_store_answers_the_same_on_a_host_in_another_zone() {
    let folder = shop();
    let query =
        "sql \"SELECT *, date_trunc('day', business_time) FROM orders\" --at '2024-03-15 10:30'";
    let here = finish(folder.command(query).env("TZ", "UTC").spawn().unwrap());
    std::fs::rename(folder.path("reprise-data"), folder.path("moved")).unwrap();
    let mut there = folder.command(query);
    there.env("TZ", "Pacific/Auckland").env("REPRISE_STORE", "moved");
    assert_eq!(finish(there.spawn().unwrap()), here);
    assert!(here.contains("2024-03-15T10:00:00Z"));
    folder.run("check --store moved");
}

#[test]
fn the_exit_status_tells_failure_from_wrong_usage_and_from_damage() {
    let folder = Folder::new();
    for read in
        ["sql 'SELECT 1'", "state a b", "history a b", "replay", "check", "maintain", "backup b"]
    {
        assert!(folder.fail(read, 1).contains("there is no store"));
    }
    folder.fail(&format!("import none.csv {MAPPING}"), 1);
    assert_eq!(folder.path("").read_dir().unwrap().count(), 0);
    folder.fail("replay --speed fast", 2);

    let folder = shop();
    let run = folder.path("reprise-data/index").read_dir().unwrap().next().unwrap().unwrap();
    std::fs::write(run.path(), "scribble").unwrap();
    assert!(folder.fail("check", 3).contains("--repair"));
    folder.run("check --repair");
    let data = folder.path("reprise-data/archive/table-0001/data");
    let file = data.read_dir().unwrap().next().unwrap().unwrap();
    std::fs::write(file.path(), "scribble").unwrap();
    assert!(folder.fail("check --repair", 3).contains(file.file_name().to_str().unwrap()));
}

#[test]
fn a_first_backup_that_stopped_before_its_last_file_can_be_repeated() {
    let folder = shop();
    folder.run("backup copy");
    std::fs::remove_file(folder.path("copy/format")).unwrap();
    folder.run("backup copy");
    let events = "SELECT event_id FROM events ORDER BY position";
    assert_eq!(folder.sql(events, "--store copy"), folder.sql(events, ""));
}

#[test]
fn a_first_session_has_a_start_also_where_the_time_cannot_be_null() {
    let folder = Folder::new();
    folder.write_orders("orders", 1);
    folder.run(&format!("import orders {MAPPING}"));
    let rows = "(SELECT entity_id AS k, business_time AS t FROM history.orders)";
    let query =
        format!("SELECT window_start FROM SESSION({rows} PARTITION BY k, t, INTERVAL '4' SECOND)");
    assert_eq!(folder.sql(&query, ""), ["2024-03-15T00:00:00Z"]);
}

#[cfg(unix)]
#[test]
fn a_new_store_its_backup_and_a_run_are_closed_to_other_users() {
    let folder = Folder::new();
    folder.write_orders("orders.csv", 3);
    folder.run(&format!("import orders.csv {MAPPING}"));
    folder.run("sql 'CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM orders'");
    folder.run("backup copy");
    folder.run("restore copy --store restored");
    folder.run("replay --name first");
    assert!(folder.path("reprise-data/runs").read_dir().unwrap().next().is_some());
    let mut find = std::process::Command::new("find");
    find.args(["reprise-data", "copy", "restored"]).current_dir(folder.path(""));
    let open = find.args(["-maxdepth", "0", "-perm", "/077"]).output().unwrap();
    assert!(open.status.success());
    assert_eq!(String::from_utf8(open.stdout).unwrap(), "");
}

#[test]
fn only_the_runs_that_saw_an_erased_value_lose_its_row() {
    let folder = Folder::new();
    folder.write(
        "orders.csv",
        "id,order,at,email\n1,A,2024-03-15,a@example.com\n2,B,2024-03-15,b@example.com\n",
    );
    folder.run(&format!("import orders.csv {MAPPING}"));
    folder.run("replay --to before.jsonl --name before");
    folder.run("erase --entity orders/A --field email --yes");
    folder.run("replay --to after.jsonl --name after");
    folder.write("other.csv", "id,order,at,email\n3,C,2024-03-15,c@example.com\n");
    folder.run(&format!("import other.csv {MAPPING}"));
    folder.run("erase --entity orders/C --field email --yes");
    assert_eq!(folder.sql("SELECT entity_id FROM runs.before", ""), ["B"]);
    assert_eq!(folder.sql("SELECT entity_id FROM runs.after ORDER BY 1", ""), ["A", "B"]);

    folder.run(
        "correct orders --where \"entity_id = 'A'\" --set \"email = 'new@example.com'\" --yes",
    );
    let tagged = "SELECT entity_id FROM history.orders WHERE tags['reprise.erased'] IS NOT NULL";
    assert_eq!(folder.sql(tagged, ""), ["C"]);
}

#[test]
fn a_corrected_row_still_clears_its_erased_field() {
    let folder = Folder::new();
    folder.write("last.csv", "id,order,at,email,n\n2,A,2024-03-16,last@example.com,1\n");
    folder.write("late.csv", "id,order,at,email,n\n1,A,2024-03-15,first@example.com,1\n");
    folder.run(&format!("import last.csv {MAPPING}"));
    folder.run("erase --entity orders/A --field email --yes");
    folder.run(&format!("import late.csv {MAPPING}"));
    folder.run("correct orders --where \"event_id = '2'\" --set 'n = 2' --yes");
    assert_eq!(folder.sql("SELECT email, n FROM orders", ""), [",2"]);
    folder.run("check");
}
