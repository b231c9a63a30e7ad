use reprise_client::{Client, ErrorKind, Options};

use super::appends::LEAST;
use super::{Server, answer, assert_problem, order};
use crate::support::{Folder, MAPPING};

pub fn token_flags(folder: &Folder) -> String {
    let flag = |scope: &str| {
        folder.write(scope, &format!("dummy-{scope}\n"));
        format!("--token {scope}=file:{scope} ")
    };
    ["read", "append", "admin"].map(flag).concat()
}

#[tokio::test]
async fn each_route_needs_its_scope() {
    let folder = Folder::new();
    let server = Server::start(&folder, &token_flags(&folder));
    for (method, path, body, scope) in [
        ("POST", "/v1/events", LEAST, "append"),
        ("GET", "/v1/entities/orders/O1", "", "read"),
        ("GET", "/v1/entities/orders/O1/history", "", "read"),
        ("POST", "/v1/sql", "SELECT 1", "read"),
        ("POST", "/v1/sql", "SELECT 1; CREATE TAG t", "admin"),
        ("GET", "/v1/subscribe?follow=false&consumer=c", "", "read"),
        ("POST", "/v1/consumers/c/acks", "{}", "read"),
        ("GET", "/v1/status", "", "read"),
        ("GET", "/metrics", "", "read"),
        ("GET", "/iceberg/v1/namespaces/archive/tables", "", "read"),
    ] {
        let request = || server.request(method, path).body(body);
        assert_problem(answer(request()).await, 401, "wants a token");
        assert_problem(answer(request().bearer_auth("dummy-")).await, 401, "does not know");
        for held in ["read", "append", "admin"] {
            let (status, body) = answer(request().bearer_auth(format!("dummy-{held}"))).await;
            assert_eq!(
                status,
                if held == scope || held == "admin" { 200 } else { 403 },
                "{path} as {held}: {body}"
            );
        }
    }
    assert_eq!(
        [
            server.get("/healthz").await.0,
            server.get("/readyz").await.0,
            server.get("/openapi.json").await.0
        ],
        [200; 3]
    );
    assert_eq!(
        server.client().append([order(1, 1)]).await.unwrap_err().kind(),
        ErrorKind::Unauthenticated
    );
    let mut options = Options::default();
    options.token = Some("dummy-read".to_owned());
    let reader = Client::new(&server.url, options).unwrap();
    assert_eq!(reader.append([order(1, 1)]).await.unwrap_err().kind(), ErrorKind::Forbidden);
    assert_eq!(reader.add_schema(Vec::new()).await.unwrap_err().kind(), ErrorKind::Forbidden);
    for (command, scope) in [
        ("maintain", "admin"),
        ("backup copy", "admin"),
        ("void orders e1", "correct"),
        ("sql 'DROP TAG t'", "admin"),
    ] {
        assert!(
            folder
                .fail(&format!("{command} --store {} --token-file read", server.url), 1)
                .contains(scope)
        );
    }
    assert!(!folder.read("server.log").contains("dummy"));
}

#[tokio::test]
async fn a_producers_token_cannot_rewrite_history() {
    let folder = Folder::new();
    folder.write("correct", "dummy-correct");
    let flags = format!("{} --token append,correct=file:correct", token_flags(&folder));
    let server = Server::start(&folder, &flags);
    let post = |path: &str, body: String, held: &str| {
        answer(server.request("POST", path).bearer_auth(format!("dummy-{held}")).body(body))
    };
    assert_eq!(post("/v1/events", LEAST.to_owned(), "append").await.0, 200);
    let correcting = "/v1/events?on_conflict=correct";
    let changed = LEAST.replace("Paid", "Sent");
    assert_problem(post(correcting, changed.clone(), "append").await, 403, "correct");
    assert_eq!(post(correcting, changed, "correct").await.0, 200);

    folder.write_orders("orders.csv", 1);
    let import = format!("import orders.csv {MAPPING} --on-conflict correct");
    for command in [&import, "void orders e1"] {
        let command = format!("{command} --store {} --token-file", server.url);
        assert!(folder.fail(&format!("{command} append"), 1).contains("correct"));
        folder.run(&format!("{command} correct"));
    }
}

#[tokio::test]
async fn a_named_consumer_belongs_to_its_token_whatever_the_secret() {
    let folder = Folder::new();
    folder.write("billing", "dummy-billing");
    let flags = format!("{} --token billing:read=file:billing", token_flags(&folder));
    let server = Server::start(&folder, &flags);
    let tail = format!("tail --consumer invoices --no-follow --store {} --token-file", server.url);
    folder.run(&format!("{tail} billing"));
    assert!(folder.fail(&format!("{tail} read"), 1).contains("belongs to another token"));
    for (method, path) in [
        ("GET", "/v1/subscribe?follow=false&consumer=invoices"),
        ("POST", "/v1/consumers/invoices/acks"),
    ] {
        let request = server.request(method, path).bearer_auth("dummy-read").body("{}");
        assert_problem(answer(request).await, 403, "belongs to another token");
    }

    folder.write("billing", "dummy-changed");
    let _server = server.restart(&folder, &flags);
    folder.run(&format!("{tail} billing"));
    folder.run(&format!("{tail} admin"));
    assert_eq!(folder.sql("SELECT token FROM system.consumers", ""), ["billing"]);
}

#[tokio::test]
async fn pages_of_other_sites_and_sql_that_names_files_are_refused() {
    let folder = Folder::new();
    let server = Server::start(&folder, "--allow-host shop.test");
    let with = |name: &str, value: &str| {
        answer(server.request("POST", "/v1/events").header(name, value).body(LEAST))
    };
    assert_problem(with("host", "other.test:7420").await, 403, "--allow-host");
    assert_problem(with("origin", "http://other.test").await, 403, "other.test");
    assert_problem(with("origin", "null").await, 403, "null");
    assert_eq!(server.sql("SELECT count(*) FROM events").await, ["0"]);
    assert_eq!(
        [with("host", "SHOP.test:7420").await.0, with("origin", &server.url).await.0],
        [200; 2]
    );
    folder.write("private.csv", "a\nhidden\n");
    for sql in [
        "SELECT * FROM 'private.csv'",
        "SELECT * FROM read_csv('private.csv')",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'private.csv'",
        "COPY (SELECT 1) TO 'written.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'written.csv'",
        "SET datafusion.runtime.temp_directory = 'written.csv'",
    ] {
        let (status, body) = server.post("/v1/sql", sql).await;
        assert!(
            (400..500).contains(&status) && !folder.path("written.csv").exists(),
            "{sql}: {body}"
        );
    }
}

#[test]
fn an_unsafe_or_mistaken_start_is_refused_and_leaves_no_store() {
    let folder = Folder::new();
    folder.write("wrong.toml", "listn = 0");
    folder.write("token", "dummy");
    for (flags, status, cause) in [
        ("--listen 0.0.0.0:0", 1, "needs a token"),
        ("--listen 0 --postgres 0.0.0.0:0", 1, "needs a token"),
        ("--listen 0.0.0.0:0 --token read=file:token", 1, "--insecure"),
        ("--listen 0 --postgres 0.0.0.0:0 --token read=file:token", 1, "--insecure"),
        ("--token read=env:REPRISE_NO_SUCH_NAME", 2, "REPRISE_NO_SUCH_NAME"),
        ("--token dummy-secret", 2, "env:VARIABLE"),
        ("--sequencer snowflake", 2, "worker id"),
        ("--sequencer redis://:dummy-secret@127.0.0.1?kye=a", 2, "key=NAME"),
        ("--listen 0 --tls-certificate wrong.toml --tls-key missing.pem", 1, "missing.pem"),
        ("--config wrong.toml", 2, "listn"),
    ] {
        let message = folder.fail(&format!("serve {flags}"), status);
        assert!(message.contains(cause) && !message.contains("dummy-secret"), "{flags}: {message}");
    }
    assert!(!folder.path("reprise-data").exists());
    let server = Server::start(&folder, "");
    assert!(folder.fail("serve --listen 0", 1).contains(&server.url));
}

#[tokio::test]
async fn a_config_file_sets_up_tls_for_both_protocols() {
    let folder = Folder::new();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    folder.write("chain.pem", &made.cert.pem());
    folder.write("key.pem", &made.signing_key.serialize_pem());
    folder.write("token", "dummy");
    let config = "store = 'kept'\nlisten = 'overridden by the flag'\ntls-certificate = 'chain.pem'\ntls_key = 'key.pem'\ntoken = ['read,append=file:token']";
    folder.write("reprise.toml", config);
    let server = Server::start(&folder, "--config reprise.toml");
    let trusting = reqwest::Client::builder()
        .no_proxy()
        .add_root_certificate(reqwest::Certificate::from_pem(made.cert.pem().as_bytes()).unwrap());
    assert_eq!(
        answer(
            trusting
                .build()
                .unwrap()
                .post(format!("{}/v1/events", server.url))
                .bearer_auth("dummy")
                .body(LEAST)
        )
        .await
        .0,
        200
    );
    let remote = format!("--store {} --token-file token", server.url);
    assert_eq!(
        folder.sql("SELECT n FROM orders", &format!("{remote} --ca-certificate chain.pem")),
        ["1"]
    );
    assert!(folder.fail(&format!("status {remote}"), 1).contains("certificate"));
    assert!(folder.path("kept").exists());
}
