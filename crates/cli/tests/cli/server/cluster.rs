//! Several servers on one shared log, which here lies in a folder.

use std::time::Instant;

use reprise_client::proto::SubscribeRequest;
use reprise_client::proto::subscribe_request::Start;

use super::*;
use crate::support::{MAPPING, finish};

fn log(folder: &Folder) -> String {
    format!("--log file://{}", folder.path("lake").display())
}

fn join(folder: &Folder, cache: &str, flags: &str) -> Server {
    Server::start(folder, &format!("{} --store {cache} {flags}", log(folder)))
}

/// The first is the writer.
fn start<const N: usize>(folder: &Folder, flags: &str) -> [Server; N] {
    std::array::from_fn(|number| {
        let server = join(folder, &format!("cache-{number}"), flags);
        folder.run(&format!("sql 'DROP BRANCH IF EXISTS none' --store {}", server.url));
        server
    })
}

fn urls(servers: &[Server]) -> String {
    servers.iter().map(|server| server.url.as_str()).collect::<Vec<_>>().join(",")
}

fn signal(server: &Server, name: &str) {
    assert!(
        Command::new("kill")
            .args([name, &server.child.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[tokio::test]
async fn a_follower_passes_each_kind_of_write_on_and_reads_it_at_once() {
    let folder = Folder::new();
    let servers: [Server; 3] = start(&folder, "--postgres 0");
    let [_, follower, other] = &servers;
    let at = |server: &Server| format!("--store {}", server.url);
    for number in 0..20 {
        follower.client().append([order(number, "O1")]).await.unwrap();
        assert_eq!(other.sql("SELECT count(*) FROM events").await, [(number + 1).to_string()]);
    }
    let event = r#"{"entity_type":"orders","entity_id":"O2","business_time":"2024-03-15"}"#;
    assert_eq!(follower.post("/v1/events", event).await.0, 200);
    assert_problem(follower.post("/v1/events", "{}").await, 400, "business_time is missing");
    folder.write_orders("file", 100);
    folder.run(&format!("import file {MAPPING} {}", at(follower)));
    follower
        .sql("CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM history.orders")
        .await;
    assert_eq!(other.post("/v1/sql", "CREATE BRANCH trial").await.0, 200);
    folder.run(&format!("void orders 7 --branch trial {}", at(follower)));

    let (postgres, connection) = tokio_postgres::connect(
        &format!("{}?user=a", follower.postgres_url),
        tokio_postgres::NoTls,
    )
    .await
    .unwrap();
    tokio::spawn(connection);
    let script = "SET BRANCH trial; CREATE TAG early; SELECT n FROM total VERSION AS OF 'early'";
    let messages = postgres.simple_query(script).await.unwrap();
    let row = |it: &tokio_postgres::SimpleQueryMessage| match it {
        tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    };
    assert_eq!(messages.iter().find_map(row).unwrap(), "120");
    assert!(postgres.simple_query("DROP TAG none").await.is_err());
    assert_eq!(folder.sql("SELECT n FROM total", &at(other)), ["121"]);
    assert_eq!(folder.sql("SELECT count(*) FROM system.tags", &at(other)), ["0"]);
    eventually(|| {
        folder.sql("SELECT n FROM total", &format!("--stale {}", at(follower))) == ["121"]
    });
    assert_eq!(folder.sql("SELECT n FROM total", &log(&folder)), ["121"]);

    let status = folder.run(&format!("status --format csv --store {}", urls(&servers)));
    let roles: Vec<&str> = status.lines().map(|line| line.split(',').nth(1).unwrap()).collect();
    assert_eq!(roles, ["role", "writer", "follower", "follower"]);
    assert!(other.get("/metrics").await.1.as_str().unwrap().contains("reprise_is_writer 0"));
}

#[tokio::test]
async fn clients_and_consumers_go_on_when_the_writer_is_killed_paused_or_stopped() {
    let folder = Folder::new();
    let servers: [Server; 4] = start(&folder, "");
    let client = Client::new(&urls(&servers), Options::default()).unwrap();
    let from_start = SubscribeRequest { start: Some(Start::After(0)), ..Default::default() };
    let mut subscription = client.subscribe(from_start).await.unwrap();
    let tail = folder.start(&format!("tail --after 0 -n 40 --store {}", urls(&servers)));
    let named = SubscribeRequest { consumer: "billing".to_owned(), ..Default::default() };
    let mut consumer = client.subscribe(named).await.unwrap();
    let mut gone = Vec::new();
    let mut seen = Vec::new();
    let mut consumed = 0;
    for (round, fault) in (0..).zip(["-KILL", "-STOP", "-TERM", ""]) {
        for number in round * 10..round * 10 + 10 {
            let answers = client.append([order(number, number)]).await.unwrap().answers;
            assert_eq!(answers[0].position, number + 1);
        }
        while seen.len() < (round as usize + 1) * 10 {
            seen.extend(subscription.next().await.unwrap().events.iter().map(|it| it.position));
        }
        while consumed < round * 10 + 10 {
            let done: Vec<i64> =
                consumer.next().await.unwrap().events.iter().map(|it| it.position).collect();
            assert!(done.iter().all(|position| *position > consumed), "{done:?} after {consumed}");
            let request = reprise_client::proto::AcknowledgeRequest {
                consumer: "billing".into(),
                done,
                failed: vec![],
            };
            consumed = client.acknowledge(request).await.unwrap();
        }
        for (number, server) in servers.iter().enumerate().filter(|_| !fault.is_empty()) {
            if !gone.contains(&number)
                && server.get("/v1/status").await.1["cluster"]["is_writer"] == true
            {
                signal(server, fault);
                gone.push(number);
                break;
            }
        }
    }
    assert_eq!(seen, Vec::from_iter(1..=40));
    let position = |line| serde_json::from_str::<Json>(line).unwrap()["position"].as_i64().unwrap();
    assert_eq!(finish(tail).lines().map(position).collect::<Vec<_>>(), seen);

    let woken = &servers[gone[1]];
    signal(woken, "-CONT");
    assert_eq!(woken.sql("SELECT count(*) FROM events").await, ["40"]);
    assert_eq!(woken.client().append([order(40, 1)]).await.unwrap().answers[0].position, 41);
}

#[test]
fn a_store_moves_to_a_shared_log_outgrows_its_cache_and_comes_back_by_a_backup() {
    let folder = Folder::new();
    let row = |n: u32| {
        format!("{:032x},O{},{},{n}\n", rand::random::<u128>(), n % 999, 1_710_460_800 + n)
    };
    folder.write(
        "file",
        &format!("id,order,at,amount\n{}", (0..150_000).map(row).collect::<String>()),
    );
    folder.write_orders("first", 10);
    folder.run(&format!("import first {MAPPING}"));
    folder.run("sql 'CREATE BRANCH trial'");
    folder.run("void orders first-1 --branch trial");
    assert!(
        folder.fail(&format!("serve --listen 0 {}", log(&folder)), 1).contains("reprise share")
    );
    folder.run("backup before");
    folder.run("restore before --store local");
    folder.run(&format!("share {}", log(&folder)));
    assert!(folder.fail("void orders first-2", 1).contains("is a backup"));
    assert!(
        folder.fail(&format!("share --store local {}", log(&folder)), 1).contains("already holds")
    );

    let servers: [Server; 2] = start(&folder, "--cache-size 1MB");
    let shared = format!("--store {}", servers[1].url);
    for store in [&shared, "--store local"] {
        assert!(
            folder.run(&format!("import file first {MAPPING} {store}")).contains("10 duplicates")
        );
    }
    folder.run(&format!("maintain {shared}"));
    folder.run(&format!("check {shared}"));
    folder.run(&format!("backup after {shared}"));
    folder.run("restore after --store back");
    for query in [
        "SELECT count(*), sum(amount), max(event_id) FROM history.orders",
        "SELECT position, amount FROM history.orders WHERE entity_id = 'O7' ORDER BY 1",
        "SELECT count(*) FROM history.orders VERSION AS OF 'trial'",
    ] {
        let expected = folder.sql(query, "--store local");
        assert_eq!(
            [&shared, "--store back"].map(|store| folder.sql(query, store)),
            [expected.clone(), expected]
        );
    }
    for cache in ["cache-0/cache", "cache-1/cache"] {
        let files = std::fs::read_dir(folder.path(cache)).unwrap();
        assert!(files.map(|it| it.unwrap().metadata().unwrap().len()).sum::<u64>() <= 1_000_000);
    }
    assert!(folder.fail("sql 'SELECT 1' --store cache-0", 1).contains("is the cache of"));
    folder.run("void orders first-2 --store back");
}

#[tokio::test]
async fn an_erasure_reaches_the_log_the_archive_and_every_cache() {
    let folder = Folder::new();
    let servers: [Server; 2] = start(&folder, "");
    let store = format!("--store {}", servers[1].url);
    let holders = |place: &str| {
        let found =
            Command::new("grep").args(["-rlF", "zzz-hush"]).arg(folder.path(place)).output();
        String::from_utf8(found.unwrap().stdout).unwrap()
    };
    servers[0].client().append([order(1, "zzz-hush"), order(2, "kept")]).await.unwrap();
    servers[0].sql("CREATE MATERIALIZED VIEW ids AS SELECT entity_id FROM orders").await;
    folder.run(&format!("maintain {store}"));
    servers[0].client().append([order(3, "zzz-hush")]).await.unwrap();
    assert_eq!(servers[1].sql("SELECT count(*) FROM ids, events").await, ["6"]);
    assert!(
        ["lake/log", "lake/archive", "cache-0", "cache-1"].iter().all(|it| !holders(it).is_empty())
    );

    folder.run(&format!("erase --entity orders/zzz-hush --yes {store}"));
    assert_eq!(holders("lake"), "");
    eventually(|| holders("").is_empty());
    assert_eq!(servers[1].sql("SELECT * FROM ids").await, ["kept"]);
}

#[tokio::test]
async fn a_log_of_another_store_or_with_lost_records_is_refused() {
    let folder = Folder::new();
    let [server] = start(&folder, "");
    for number in 0..4 {
        server.client().append([order(number, 1)]).await.unwrap();
    }
    let serve = |flags: &str| folder.fail(&format!("serve --listen 0 {flags}"), 1);
    let place = |name: &str| format!("file://{}", folder.path(name).display());
    let own = log(&folder);
    assert!(serve(&format!("{own} --store cache-0")).contains("another process"));
    drop(server);
    assert!(serve(&format!("{own} --archive {}", place("new"))).contains("log of another store"));
    assert!(
        serve(&format!("--log {} --archive {}", place("new"), place("lake")))
            .contains("has its log in")
    );
    assert!(
        serve(&format!("--log {} --store cache-0", place("third")))
            .contains("cache of another store")
    );
    assert!(serve("--log kafka://127.0.0.1:1/log").contains("--archive"));
    assert!(serve(&format!("{own} --advertise http://a.example:7420")).contains("has no TLS"));
    for place in [2, 3] {
        std::fs::remove_file(folder.path(&format!("lake/log/records/{place:020}"))).unwrap();
    }
    assert!(serve(&own).contains("the records 2 to 3 have been deleted"));
}
