//! The same commands on a folder, on a folder that a server holds, and on its URL.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::{Server, order};
use crate::support::{Folder, MAPPING};

#[test]
fn every_command_answers_alike() {
    let folder = Folder::new();
    folder.write_orders("first", 3000);
    folder.write("second", "id,order,at,amount\nx,O1,2024-03-15 10:00,1.50\ny,O1,never,2\n");
    folder.write("order.proto", "syntax = 'proto3'; message Paid { int64 cents = 1; }");
    let _held = Server::start(&folder, "--store held");
    let served = Server::start(&folder, "--store served");
    let commands = [
        &format!("import first {MAPPING} --dry-run"),
        &format!("import first {MAPPING} --format json"),
        "import second --entity-type orders",
        "import second --entity-type orders --rejects rejects",
        "void orders first-7",
        "schema add order.proto",
        "sql \"SET TIME ZONE 'Asia/Shanghai'; SELECT entity_id, business_time, amount, 'NaN'::DOUBLE, [1, 2] FROM orders ORDER BY 1\" --format json",
        "sql 'SELECT position FROM events ORDER BY 1' --known-at 1 --format csv",
        "sql 'SELECT nothing FROM orders'",
        "sql 'CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM orders'",
        "state orders O1 --at '2024-03-15 00:10'",
        "state orders O1 --at 2020-01-01",
        "history orders O999",
        "replay --entity orders/O1 --dry-run --speed 60x",
        "tail --consumer c --entity-id O1 -n 5",
        "tail --consumer c --no-follow",
        "replay --entity orders/O2 --rate 1000",
        "history orders O7 --format jsonl",
        "check --views",
        "status --format csv",
        "maintain --dry-run --format csv",
    ];
    for (number, command) in commands.iter().enumerate() {
        let [alone, held, remote] = ["alone", "held", &served.url].map(|store| {
            let output = folder.command(&format!("{command} --store {store}")).output().unwrap();
            let text = String::from_utf8(output.stdout).unwrap();
            // Record times, sizes and addresses differ.
            let text = if number >= 19 {
                text.split(',').take(3).collect()
            } else if *command == "check --views" {
                // A server keeps a small change in its log, where a command on a folder archives it.
                text.replace("3 files", "2 files")
            } else {
                text.split(',')
                    .filter(|part| !part.starts_with("\"record_time"))
                    .collect::<String>()
            };
            (output.status.code(), text, String::from_utf8(output.stderr).unwrap())
        });
        assert_eq!(alone.0 == Some(0), ![2, 8, 12].contains(&number), "{command}: {alone:?}");
        assert_eq!((&alone, &alone), (&held, &remote), "{command}");
    }
    assert!(folder.read("rejects").contains("never"));
}

#[tokio::test]
async fn a_backup_through_the_url_is_incremental_and_restores() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    folder.write_orders("first", 100);
    folder.run(&format!("import first {MAPPING}"));
    let backup = || folder.run(&format!("backup copy --format csv --store {}", server.url));
    assert!(backup().lines().nth(1).unwrap().starts_with("1,100,1,0,"));
    server.client().append([order("live", 1)]).await.unwrap();
    assert!(backup().lines().nth(1).unwrap().starts_with("2,101,0,1,"));
    let file = std::fs::read_dir(folder.path("copy/archive/table-0001/data"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    std::fs::write(file.path(), vec![0; file.metadata().unwrap().len() as usize]).unwrap();
    assert!(backup().lines().nth(1).unwrap().starts_with("2,101,1,0,"));
    folder.run("restore copy --store restored");
    assert_eq!(
        folder.sql("SELECT count(*), sum(amount) FROM history.orders", "--store restored"),
        ["101,4950"]
    );
    assert!(
        folder
            .fail(&format!("restore copy --store {}", server.url), 2)
            .contains("a folder is needed")
    );
}

#[tokio::test]
async fn an_import_that_is_cut_off_stores_nothing_and_tail_follows() {
    let folder = Folder::new();
    let server = Server::start(&folder, "");
    let mut tail = folder.start(&format!("tail --after 0 -n 1 --store {}", server.url));
    let mut import = folder
        .command(&format!("import - {MAPPING} --store {}", server.url))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    // More than a pipe holds, so some of it has been sent.
    folder.write_orders("rows", 100_000);
    import.stdin.as_mut().unwrap().write_all(folder.read("rows").as_bytes()).unwrap();
    import.kill().unwrap();
    import.wait().unwrap();
    server.client().append([order("only", 1)]).await.unwrap();
    assert!(
        BufReader::new(tail.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap()
            .contains("\"only\"")
    );
    assert!(tail.wait().unwrap().success());
    folder.run(&format!("maintain --store {}", server.url));
    assert_eq!(server.sql("SELECT count(*) FROM events").await, ["1"]);
    let url = server.url.clone();
    drop(server);
    assert!(
        folder.fail(&format!("status --store {url}"), 1).contains(&format!("cannot reach {url}"))
    );
}
