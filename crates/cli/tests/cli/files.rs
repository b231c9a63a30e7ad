//! A first look at a file, folders of files, and exports.

use crate::support::{Folder, MAPPING};

const ORDERS: &str = "id,order,at,amount,note
1,O1,2024-03-15 10:00:00.123456789,64.80,=1+1
2,订单,2024-03-15 11:00,-5,\"两行
文字\"
3,O1,2024-03-16 09:00,12345678901234567890.25,
";

#[test]
fn without_a_mapping_it_suggests_one_that_works() {
    let folder = Folder::new();
    folder.write(
        "my orders.csv",
        "订单号;下单时间;金额\nA-1;2020年2月29日;1,5\nA-2;2020年3月1日;2\n",
    );
    let message = folder.fail("import 'my orders.csv'", 1);
    assert!(message.contains("金额") && message.contains("A-2"), "{message}");
    assert!(!folder.path("reprise-data").exists());
    let (_, suggested) = message.rsplit_once("reprise ").unwrap();
    let shown = folder.run(&format!("{} --dry-run --format table", suggested.trim()));
    assert!(shown.contains("2020-02-29T00:00:00Z") && shown.contains("DECIMAL"), "{shown}");
    assert!(!folder.path("reprise-data").exists());
}

#[test]
fn folders_and_patterns_go_in_by_name() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("days/_temporary")).unwrap();
    for name in ["days/day-10.csv", "days/day-2.CSV", "days/_temporary/x.csv", "days/notes.md"] {
        folder.write_orders(name, 1);
    }
    folder.run(&format!("import days {MAPPING}"));
    let ids = folder.sql("SELECT event_id FROM events ORDER BY position", "");
    assert_eq!(ids, ["days/day-2.CSV-0", "days/day-10.csv-0"]);
    folder.run(&format!("import 'days/*/*.csv' {MAPPING}"));
    assert_eq!(folder.sql("SELECT count(*) FROM events", ""), ["3"]);
    assert!(folder.fail("import 'days/*.json'", 1).contains("no file matches"));
}

#[test]
fn exported_events_give_a_new_store_the_same_events_and_state() {
    let folder = Folder::new();
    folder.write("orders.csv", ORDERS);
    folder.write("fix.csv", &ORDERS.replace("64.80", "46.80"));
    folder.write("carts.jsonl", "{\"id\":1,\"order\":\"C1\",\"at\":5,\"items\":[1,{\"n\":null}]}");
    let change = |op: &str, id: u8| {
        format!(
            r#"{{"op":"{op}","before":{{"id":{id}}},"after":{{"id":{id}}},"source":{{"table":"stock","ts_ms":1710460800000}}}}"#
        )
    };
    folder.write("stock.jsonl", &[change("c", 1), change("c", 2), change("d", 1)].join("\n"));
    folder.run(&format!("import orders.csv {MAPPING}"));
    folder.run("import fix.csv --entity-type orders --on-conflict correct");
    folder.run(&format!("import carts.jsonl {}", MAPPING.replace("orders", "carts")));
    folder.run("import stock.jsonl");
    let read = |store: &str| {
        let events = "SELECT entity_type, event_id, entity_id, event_type, business_time, tags FROM (
            SELECT *, row_number() OVER (PARTITION BY entity_type, event_id ORDER BY position DESC) AS newest FROM events
        ) WHERE newest = 1 ORDER BY 1, 2";
        let state =
            |name| format!("SELECT * EXCEPT (position, _version) FROM {name} ORDER BY entity_id");
        [events.to_owned(), state("orders"), state("carts"), state("stock")]
            .map(|query| folder.run(&format!("sql --format csv --store {store} '{query}'")))
    };
    let original = read("reprise-data");
    assert!(original[1].contains("12345678901234567890.25") && original[3].lines().count() == 2);
    for file in ["all.jsonl", "all.json", "all.pb"] {
        folder.run(&format!("export {file}"));
        folder.run(&format!("import {file} --store {file}.store"));
        assert_eq!(read(&format!("{file}.store")), original, "{file}");
        assert!(folder.run(&format!("import {file} --format jsonl")).contains("\"appended\":0"));
    }
}

#[test]
fn text_that_starts_like_a_formula_stays_text_and_no_file_is_lost() {
    let folder = Folder::new();
    folder.write("orders.csv", ORDERS);
    folder.run(&format!("import orders.csv {MAPPING}"));
    let export =
        "export out.csv --query 'SELECT note, -1 AS n FROM history.orders WHERE position = 1'";
    folder.run(export);
    assert_eq!(folder.read("out.csv"), "note,n\n'=1+1,-1\n");
    assert!(folder.fail(export, 1).contains("--force"));
    folder.fail("export out.csv --force --query 'SELECT 1 / (position - 3) FROM events'", 1);
    assert_eq!(folder.read("out.csv"), "note,n\n'=1+1,-1\n");
}

#[test]
fn tables_align_with_chinese_text() {
    let folder = Folder::new();
    folder.write("orders.csv", ORDERS);
    folder.run(&format!("import orders.csv {MAPPING}"));
    let table = folder.run("sql --format table 'SELECT entity_id AS 编号, 1 AS n FROM orders'");
    let width = |line: &str| -> usize {
        line.chars().map(|letter| if ('一'..='鿿').contains(&letter) { 2 } else { 1 }).sum()
    };
    let rows =
        table.lines().filter(|line| ["编号", "订单", "O1"].iter().any(|id| line.contains(id)));
    let widths: Vec<usize> = rows.map(|line| width(line.trim_end())).collect();
    assert_eq!(widths, [widths[0]; 3], "{table}");
}

#[test]
fn completions_and_man_pages_know_the_flags() {
    let folder = Folder::new();
    folder.write("reprise.bash", &folder.run("completions bash"));
    let complete = "source reprise.bash; COMP_WORDS=(reprise import --unn); COMP_CWORD=2
        _reprise reprise --unn import; echo $COMPREPLY";
    let mut bash = std::process::Command::new("bash");
    let offered = bash.args(["-c", complete]).current_dir(folder.path("")).output().unwrap();
    assert_eq!(offered.stdout, b"--unnest\n");
    folder.run("man pages");
    assert!(folder.read("pages/reprise-import.1").contains("unnest"));
}
