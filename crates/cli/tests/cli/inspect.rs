//! `explain`, `blame`, `audit` and `erase`.

use crate::support::{Folder, MAPPING};

fn shop() -> Folder {
    let folder = Folder::new();
    folder.write("one.csv", "id,order,at,amount\n1,zelda,2024-03-15,5\n2,bo,2024-03-15,7\n");
    folder.write("two.csv", "id,order,at,amount\n2,bo,2024-03-15,9\n");
    folder.run(&format!("import one.csv {MAPPING}"));
    folder.run(&format!("import two.csv {MAPPING} --on-conflict correct"));
    folder
}

#[test]
fn explain_blame_and_audit_print_for_people_and_programs() {
    let folder = shop();
    let explain = "explain 'SELECT sum(amount) AS total FROM orders' --between 1";
    let table = folder.run(explain);
    for part in ["1 row changed, by 1 event", "total 12 -> 14 (+2)", "correction, amount 7 -> 9"] {
        assert!(table.contains(part), "{table}");
    }
    let json: serde_json::Value =
        serde_json::from_str(&folder.run(&format!("{explain} 2 --format json"))).unwrap();
    assert_eq!(json["rows"][0]["events"], serde_json::json!([{"position": 3, "shares": [2]}]));
    assert!(folder.run(&format!("{explain} --format csv")).ends_with("amount 7 -> 9\",2\n"));
    assert!(folder.run("blame orders bo --known-at 1 --format csv").contains("\namount,7,,2,"));
    assert!(folder.run("audit").starts_with("No findings."));
    folder.run(&format!("import one.csv {MAPPING}"));
    assert!(folder.fail("audit", 3).contains("1 finding"));
}

#[test]
fn a_run_from_before_an_erasure_holds_it_up_and_cannot_be_resumed() {
    let folder = shop();
    let mut run = folder.start("replay --name paused --paused --to sent.jsonl");
    while folder.sql("SELECT state FROM system.runs", "") != ["paused"] {}
    assert!(folder.fail("erase --entity orders/zelda --yes", 3).contains("'paused'"));
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(folder.fail("replay --resume paused", 1).contains("erased since"));
    folder.run("check --repair");
    assert!(!folder.holds("zelda"));
}

#[test]
fn erase_asks_first_and_reaches_runs() {
    let folder = shop();
    folder.run("replay --entity orders/zelda --entity orders/bo --name both --to sent.jsonl");
    folder.run("replay --where \"entity_id <> 'zelda'\" --name others --to others.jsonl");
    assert!(folder.fail("erase --entity orders/zelda", 2).contains("1 event of"));
    assert!(folder.run("erase --entity orders/zelda --dry-run").contains("would erase 1 event"));
    assert!(folder.holds("zelda"));
    assert!(
        folder.run("erase --entity orders/zelda --yes").starts_with("Version 3 erased 1 event")
    );
    assert!(!folder.holds("zelda"));
    assert_eq!(folder.sql("SELECT entity_id FROM runs.both", ""), ["bo"]);
    assert!(folder.fail("erase --entity orders/zelda --yes", 1).contains("no events to erase"));
    folder.run("check");

    folder.run("sql \"ALTER STORE SET (retain_runs = '1 ms')\"");
    assert!(folder.run("maintain").contains("runs removed: 2"));
    assert_eq!(folder.sql("SELECT count(*) FROM system.runs", ""), ["0"]);
}
