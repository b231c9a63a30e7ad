//! Three worker processes, held to the answers of one process.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::process::Child;
use std::time::Duration;

use crate::support::{Folder, MAPPING, finish};

struct Worker {
    child: Child,
    url: String,
}

impl Worker {
    fn start(folder: &Folder, log: &str, flags: &str) -> Self {
        let mut command = folder.command(&format!("worker --listen 0 --token-file token {flags}"));
        let mut child = command.stderr(File::create(folder.path(log)).unwrap()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let line = line.unwrap_or_else(|| panic!("{}", folder.read(log))).unwrap();
        Self { child, url: line.strip_prefix("Listening on ").unwrap().to_owned() }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}

const LOGS: [&str; 3] = ["a.log", "b.log", "c.log"];

fn flags_for(workers: &[Worker]) -> String {
    let urls: Vec<&str> = workers.iter().map(|worker| worker.url.as_str()).collect();
    format!("--token-file token --workers {}", urls.join(","))
}

/// Every entity has events in every file. One event is corrected, and one void is still in the log.
fn shop() -> Folder {
    let folder = Folder::new();
    folder.write("token", "dummy\n");
    for file in 0..6 {
        let row = |row: u32| {
            let at = 1_710_460_800 + (row * 7 + file) * 631 % 200_000;
            let status = ["NEW", "PAID", "SENT"][(row / 7 % 3) as usize];
            format!(
                "{file}-{row},O{},{at},{status},{}.25,{row},C{}\n",
                row % 41,
                row % 97,
                row % 13
            )
        };
        let rows: String = (0..500).map(row).collect();
        folder.write("orders.csv", &format!("id,order,at,status,amount,n,customer\n{rows}"));
        folder.run(&format!("import orders.csv {MAPPING}"));
    }
    for (name, day) in [("Ada", 14), ("Zoë", 16)] {
        let rows: String = (0..11).map(|id| format!("C{id},2024-03-{day},{name} {id}\n")).collect();
        folder.write("customers.csv", &format!("id,at,name\n{rows}"));
        folder.run("import customers.csv --entity-type customers --entity-id id --time at");
    }
    folder.write("orders.csv", "id,order,at,amount\n0-7,O7,2024-03-20,1000\n");
    folder.run(&format!("import orders.csv {MAPPING} --on-conflict correct"));
    folder.run("sql \"ALTER ENTITY orders SET (fold.n = 'sum')\"");
    folder.run("void orders 3-11");
    folder
}

const QUERIES: [&str; 17] = [
    "SELECT count(*), sum(amount), avg(amount), max(n + 1), approx_distinct(n), count(DISTINCT n) FROM history.orders",
    "SELECT position, event_id, tags, payload, business_time FROM events WHERE position % 100 = 7 ORDER BY 1",
    "SELECT entity_id, status, amount, event_count, business_time FROM orders ORDER BY 1",
    "SELECT * FROM orders ORDER BY 1",
    "SELECT * FROM orders FOR BUSINESS_TIME AS OF '2024-03-15 20:00' VERSION AS OF 4 ORDER BY 1",
    "SELECT c.name, count(*), sum(o.amount) FROM orders o LEFT JOIN customers c ON c.entity_id = o.customer GROUP BY 1 ORDER BY 1",
    "SELECT c.name, count(*) FROM history.orders o JOIN customers FOR BUSINESS_TIME AS OF o.business_time c ON c.entity_id = o.customer GROUP BY 1 ORDER BY 1",
    "SELECT count(*) FROM history.orders o FULL JOIN customers c ON c.entity_id < o.customer AND o.n < 3",
    "SELECT count(*) FROM history.orders WHERE customer NOT IN (SELECT entity_id FROM customers)",
    "SELECT count(*) FROM history.orders WHERE amount > (SELECT avg(amount) FROM orders)",
    "SELECT window_start, count(*) FROM TABLE(HOP(TABLE history.orders, DESCRIPTOR(business_time), INTERVAL '12' HOUR, INTERVAL '1' DAY)) GROUP BY 1 ORDER BY 1",
    "SELECT date_trunc('day', business_time), to_timestamp('2024-01-0' || (n % 2 + 1)), count(*) FROM history.orders GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT r % 5, count(*), max(r) FROM (SELECT row_number() OVER () r FROM events) GROUP BY 1 ORDER BY 1",
    "SELECT entity_id, max(r) FROM (SELECT entity_id, sum(n) OVER (PARTITION BY entity_id ORDER BY position) r FROM history.orders) GROUP BY 1 ORDER BY 1",
    "SELECT entity_id FROM orders UNION ALL SELECT entity_id FROM customers UNION ALL SELECT 'x' ORDER BY 1 LIMIT 20 OFFSET 5",
    "SELECT count(*), min(position), max(position) FROM events WHERE position BETWEEN 700 AND 2200",
    "SELECT * FROM changes('orders', 3, 9) ORDER BY 1, 2, 3",
];

#[test]
fn three_workers_give_the_answers_of_one_process_and_each_scans() {
    let folder = shop();
    let workers = LOGS.map(|log| Worker::start(&folder, log, ""));
    let zone = "--timezone Asia/Shanghai";
    let shared = flags_for(&workers);
    for query in QUERIES {
        let alone = folder.sql(query, zone);
        assert!(!alone.is_empty(), "{query}");
        assert_eq!(folder.sql(query, &format!("{zone} {shared}")), alone, "{query}");
        let plan = folder.sql(&format!("EXPLAIN {query}"), &shared).concat();
        assert!(plan.contains("DistributedExec"), "{query}: {plan}");
        if query == QUERIES[0] {
            let row_groups = |log| {
                let line: serde_json::Value = serde_json::from_str(&folder.read(log)).unwrap();
                line["row_groups"].as_u64().unwrap()
            };
            let shares = LOGS.map(row_groups);
            assert!(shares.iter().all(|share| (1..=4).contains(share)), "{shares:?}");
        }
    }
}

#[test]
fn workers_fail_on_a_misfit_and_follow_a_declared_type() {
    let folder = shop();
    folder.write("orders.csv", "id,order,at,amount\nodd,O1,2024-03-21,+5\n");
    folder.run(&format!("import orders.csv {MAPPING}"));
    let workers = LOGS.map(|log| Worker::start(&folder, log, ""));
    let shared = flags_for(&workers);
    let totals = ["orders", "history.orders"].map(|it| format!("SELECT sum(amount) FROM {it}"));
    for total in &totals {
        let message = folder.fail(&format!("sql '{total}' {shared}"), 1);
        assert!(message.contains("the event 'odd' has '+5'"), "{message}");
    }
    folder.run("sql \"ALTER ENTITY orders SET (type.amount = 'DECIMAL(9,2)')\"");
    for total in &totals {
        assert_eq!(folder.sql(total, &shared), folder.sql(total, ""));
        let plan = folder.sql(&format!("EXPLAIN {total}"), &shared).concat();
        assert!(plan.contains("DistributedExec"), "{plan}");
    }
}

#[test]
fn a_worker_reads_the_pinned_version_from_a_copy_with_other_files() {
    let folder = shop();
    folder.run("backup copy");
    folder.run("restore copy --store ahead");
    folder.run("maintain --store ahead");
    folder.write_orders("later", 300);
    folder.run(&format!("import later --store ahead {MAPPING}"));
    let workers =
        [Worker::start(&folder, LOGS[0], ""), Worker::start(&folder, LOGS[1], "--store ahead")];
    let query = QUERIES[3];
    let shared = flags_for(&workers);
    assert_eq!(folder.sql(query, &shared), folder.sql(query, ""));
    let message = folder.fail(&format!("sql '{query}' --store ahead {shared}"), 1);
    assert!(
        message.contains(&format!("{} sees the store only up to", workers[0].url)),
        "{message}"
    );

    folder.run(&format!("import later {MAPPING}"));
    let message = folder.fail(&format!("sql '{query}' {shared}"), 1);
    assert!(message.contains(&format!("{} reads another store", workers[1].url)), "{message}");
}

#[test]
fn a_killed_worker_gives_an_error_that_names_it_once_rows_have_been_given() {
    let folder = shop();
    let mut workers = Vec::from(LOGS.map(|log| Worker::start(&folder, log, "")));
    // Its result is far more than pipes and buffers hold, so it cannot end before it is read.
    let query = "SELECT repeat(a.event_id || b.event_id, 200) FROM events a JOIN events b ON a.position % 30 = b.position % 30";
    let command = format!("sql --format csv '{query}' {}", flags_for(&workers));
    let mut caller = folder.start(&command);
    caller.stdout.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
    let url = workers.remove(1).url.clone();
    std::io::copy(&mut caller.stdout.take().unwrap(), &mut std::io::sink()).unwrap();
    let output = caller.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.contains(&format!("the worker {url}: it does not answer")), "{message}");
}

#[test]
fn workers_read_a_shared_archive_and_take_on_the_part_of_one_that_dies() {
    let folder = shop();
    let query = "SELECT sum(a.position * b.position % 7) FROM events a JOIN events b ON a.position % 2 = b.position % 2";
    let alone = folder.sql(query, "");
    let log = format!("--log file://{}", folder.path("lake").display());
    folder.run(&format!("share {log}"));
    std::fs::remove_dir_all(folder.path("reprise-data")).unwrap();
    let start = |name| Worker::start(&folder, name, &format!("{log} --store {name}.cache"));
    let mut workers = Vec::from(LOGS.map(start));
    let flags = format!("{log} {}", flags_for(&workers));
    let caller = folder.start(&format!("sql --format csv '{query}' {flags}"));
    while !folder.read(LOGS[1]).contains("scanning") {
        std::thread::yield_now();
    }
    drop(workers.remove(1));
    assert_eq!(crate::support::finish(caller).lines().skip(1).collect::<Vec<_>>(), alone);
    assert!(folder.fail(&format!("sql '{query}' {flags}"), 0).contains("was run elsewhere"));
    workers.clear();
    assert!(folder.fail(&format!("sql '{query}' {flags}"), 1).contains("does not answer"));
}

#[cfg(target_os = "linux")]
#[test]
fn workers_stop_when_their_caller_has_gone() {
    let folder = shop();
    let workers = LOGS.map(|log| Worker::start(&folder, log, ""));
    let ticks_of = |worker: &Worker| -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", worker.child.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    };
    let ticks = || workers.iter().map(ticks_of).sum::<u64>();
    let side = "(SELECT n + unnest(range(200)) AS n, status FROM history.orders)";
    let endless = format!(
        "SELECT count(*) FROM {side} a JOIN {side} b ON a.status = b.status AND a.n + b.n < 0"
    );
    let mut caller = folder.start(&format!("sql '{endless}' {}", flags_for(&workers)));
    while ticks() < 300 {
        assert!(caller.try_wait().unwrap().is_none(), "{}", finish(caller));
        std::thread::sleep(Duration::from_millis(100));
    }
    caller.kill().unwrap();
    caller.wait().unwrap();
    let is_idle = || {
        let before = ticks();
        std::thread::sleep(Duration::from_secs(1));
        ticks() <= before + 1
    };
    assert!((0..20).any(|_| is_idle()));
}

#[test]
fn workers_want_their_token_and_say_when_they_are_not_used() {
    let folder = shop();
    assert!(folder.fail("worker --listen 0", 2).contains("need a token"));
    let workers = LOGS.map(|log| Worker::start(&folder, log, ""));
    let shared = flags_for(&workers);
    folder.run("sql 'CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM events'");
    for query in
        ["SELECT count(*) FROM orders, total", "SELECT count(*) FROM events WHERE position = 5"]
    {
        let notice = folder.fail(&format!("sql '{query}' {shared}"), 0);
        assert!(notice.contains("the workers were not used"), "{notice}");
    }
    let several = "SELECT count(*) FROM orders WHERE n > (SELECT n FROM orders)";
    assert!(folder.fail(&format!("sql '{several}' {shared}"), 1).contains("more than one row"));
    let overflow = "SELECT max(n * 9223372036854775807) FROM history.orders";
    assert!(folder.fail(&format!("sql '{overflow}' {shared}"), 1).contains("Cast one side"));

    folder.write("token", "wrong");
    let message = folder.fail(&format!("sql 'SELECT count(*) FROM orders' {shared}"), 1);
    assert!(message.contains("it has another token"), "{message}");
}

#[test]
fn workers_never_get_a_servers_token() {
    let folder = shop();
    for (variables, cause) in [
        (&["REPRISE_TOKEN"][..], "a token of their own"),
        (&["REPRISE_TOKEN", "REPRISE_WORKER_TOKEN"], "Give them another"),
    ] {
        let mut command = folder.command("sql 'SELECT 1' --workers 127.0.0.1:1");
        let output = command.envs(variables.iter().map(|name| (name, "dummy"))).output().unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().contains(cause), "{variables:?}");
    }
}

#[test]
fn workers_beyond_loopback_need_tls_and_use_it_among_themselves() {
    let folder = shop();
    let refusal = folder.fail("worker --listen 0.0.0.0:0 --token-file token", 1);
    assert!(refusal.contains("--insecure"), "{refusal}");

    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    folder.write("chain.pem", &made.cert.pem());
    folder.write("key.pem", &made.signing_key.serialize_pem());
    let tls = "--tls-certificate chain.pem --tls-key key.pem --ca-certificate chain.pem";
    let workers = LOGS.map(|log| Worker::start(&folder, log, tls));
    let query = QUERIES[5];
    let shared = flags_for(&workers);
    assert!(shared.contains("https://"));
    let trusting = format!("{shared} --ca-certificate chain.pem");
    assert_eq!(folder.sql(query, &trusting), folder.sql(query, ""));
    folder.fail(&format!("sql '{query}' {shared}"), 1);
}
