//! Tokens that may see only some entity types, and those without some fields.
//!
//! The judge is a second store that got the same events without the hidden fields.

use serde_json::json;

use super::{Server, answer, assert_problem};
use crate::support::Folder;

const FLAGS: &str = "--postgres 0 --token admin=file:admin --token clerk:read,append=file:clerk \
    --token-types clerk=Customers,orders --token-hides clerk=customers.email";
const VIEWS: &str = "CREATE MATERIALIZED VIEW spent AS SELECT city, sum(spent) AS total FROM customers GROUP BY 1; \
    CREATE VIEW everyone AS SELECT * FROM customers; CREATE BRANCH trial";
/// Each of these reads something hidden.
const CLOSED_VIEWS: [(&str, &str); 6] = [
    ("mails", "SELECT entity_id, email FROM customers"),
    ("filtered", "SELECT count(*) FROM customers WHERE email LIKE 'a%'"),
    ("payloads", "SELECT payload FROM history.customers"),
    ("above", "SELECT count(*) FROM mails WHERE email > 'b'"),
    ("pay", "SELECT sum(pay) FROM salaries"),
    ("everything", "SELECT count(*) FROM events"),
];

/// Everything that the clerk may not see has the word `secret`, and comes last in the log.
fn store(with_secrets: bool) -> Folder {
    let folder = Folder::new();
    let secret = |text: &'static str| if with_secrets { text } else { "" };
    let name = secret("Email,");
    let one = secret("secret1@example.com,");
    let other = secret("secret2@example.com,");
    folder.write(
        "customers.csv",
        &format!("id,customer,at,{name}city,spent\nc1,ada,2024-03-15,{one}Oslo,5\nc2,bo,2024-03-15,{other}Rome,7\n"),
    );
    folder
        .run("import customers.csv --entity-type customers --entity-id customer --time at --id id");
    folder.run(&format!("sql \"{VIEWS}\""));
    folder.write("admin", "dummy-admin");
    folder.write("clerk", "dummy-clerk");
    folder
}

async fn append(
    server: &Server,
    token: &str,
    entity_type: &str,
    payload: &str,
) -> (u16, serde_json::Value) {
    let event = format!(
        r#"{{"event_id":"{entity_type}-{token}","entity_type":"{entity_type}","entity_id":"ada","business_time":"2024-03-16T00:00:00Z","payload":{payload}}}"#
    );
    answer(server.request("POST", "/v1/events").bearer_auth(format!("dummy-{token}")).body(event))
        .await
}

async fn serve(folder: &Folder, with_secrets: bool) -> Server {
    let server = Server::start(folder, FLAGS);
    let secret = if with_secrets { r#""EMAIL":"secret3@example.com","# } else { "" };
    let change = format!(r#"{{{secret}"city":null,"spent":9}}"#);
    assert_eq!(append(&server, "admin", "customers", &change).await.0, 200);
    if with_secrets {
        assert_eq!(
            append(&server, "admin", "salaries", r#"{"pay":1,"note":"secret4"}"#).await.0,
            200
        );
        for (name, query) in CLOSED_VIEWS {
            run(
                folder,
                &server,
                "admin",
                &format!("sql \"CREATE MATERIALIZED VIEW {name} AS {query}\""),
            );
        }
    }
    server
}

#[track_caller]
fn run(folder: &Folder, server: &Server, token: &str, command: &str) -> String {
    folder.run(&format!("{command} --store {} --token-file {token}", server.url))
}

/// The two stores were written at different times, and an event's lateness depends on that too.
fn without_record_times(text: &str) -> String {
    let is_time = |word: &str| word.starts_with("20") && word.contains('T');
    let is_recent = |word: &str| is_time(word) && !word.starts_with("2024");
    let is_lateness = |word: &str| word.starts_with(':') && word.len() > ":10000000".len();
    let words = text.split_inclusive(['"', ',', '\n']);
    words.filter(|word| !is_recent(word) && !is_lateness(word)).collect()
}

#[tokio::test]
async fn every_path_gives_what_a_store_without_the_hidden_data_gives() {
    let real = store(true);
    let plain = store(false);
    let server = serve(&real, true).await;
    let judge = serve(&plain, false).await;
    let commands = [
        "sql --format csv 'SELECT * FROM customers ORDER BY 1'",
        "sql --format csv 'SELECT * FROM everyone ORDER BY 1'",
        "sql --format csv 'SELECT * FROM history.customers ORDER BY position'",
        "sql --format csv 'SELECT * FROM events ORDER BY position'",
        "sql --format csv 'SELECT * FROM customers ORDER BY 1' --branch trial",
        "sql --format csv 'SELECT * FROM customers ORDER BY 1' --known-at 1",
        "sql --format csv \"SELECT count(*) FROM events WHERE payload LIKE '%example%'\"",
        "sql --format csv \"SELECT * FROM changes('customers', 1) ORDER BY 1, _change_type\"",
        "sql --format csv 'SELECT * FROM spent ORDER BY 1'",
        "sql --format csv 'SELECT name FROM system.views'",
        "sql --format csv \"SELECT * FROM changelog('spent', 0)\"",
        "sql --format csv 'DESCRIBE customers'",
        "state customers ada --format csv",
        "history customers ada --format csv",
        "blame customers ada --format csv",
        "explain 'SELECT * FROM customers' --between 1 4 --format jsonl",
        "explain 'SELECT * FROM spent' --between 1 4 --format jsonl",
        "compare 1 4 --format jsonl",
        "export",
        "export --entity-type customers --format csv",
        "tail --no-follow",
        "tail --no-follow --view spent",
    ];
    for archived in [false, true] {
        for command in commands {
            let seen = run(&real, &server, "clerk", command);
            assert!(!seen.is_empty() && !seen.contains("secret"), "{command}: {seen}");
            if !command.starts_with("compare") {
                let expected = run(&plain, &judge, "admin", command);
                assert_eq!(
                    without_record_times(&seen),
                    without_record_times(&expected),
                    "{command}, {archived}"
                );
            }
        }
        run(&real, &server, "admin", "maintain");
    }
    for command in ["replay", "tail --consumer mine --no-follow"] {
        let seen = run(&real, &server, "clerk", command);
        assert!(seen.lines().count() == 3 && !seen.contains("secret"), "{command}: {seen}");
    }
    // The clerk's reading has left the shared state of the views as it was.
    assert!(run(&real, &server, "admin", "sql 'SELECT * FROM mails'").contains("secret3"));
    run(&real, &server, "admin", "check --views");

    let url = server.postgres_url.replace("://", "://any:dummy-clerk@");
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let listed = "SELECT DISTINCT table_name::text FROM information_schema.columns WHERE lower(column_name) IN ('email', 'pay')";
    assert!(client.query(listed, &[]).await.unwrap().is_empty());
    assert!(client.query("SELECT email FROM customers", &[]).await.is_err());
    assert_eq!(client.query("SELECT city FROM customers", &[]).await.unwrap().len(), 2);
}

#[tokio::test]
async fn what_would_show_hidden_data_is_refused() {
    let folder = store(true);
    let server = serve(&folder, true).await;
    let refusal = |command: &str| {
        folder.fail(&format!("{command} --store {} --token-file clerk", server.url), 1)
    };
    for (name, _) in CLOSED_VIEWS {
        for command in [
            format!("sql 'SELECT count(*) FROM {name}'"),
            format!("sql \"SELECT * FROM changelog('{name}', 0)\""),
            format!("explain 'SELECT * FROM {name}' --between 1"),
            format!("tail --no-follow --view {name} --consumer c"),
        ] {
            assert!(refusal(&command).contains("this token may not see"), "{command}");
        }
    }
    // The view's earlier rows would appear as deletes.
    run(
        &folder,
        &server,
        "admin",
        "sql 'DROP MATERIALIZED VIEW above; CREATE OR REPLACE MATERIALIZED VIEW mails AS SELECT entity_id, city AS email FROM customers'",
    );
    assert!(run(&folder, &server, "clerk", "sql 'SELECT * FROM mails'").contains("Rome"));
    run(&folder, &server, "admin", "tail --consumer all --no-follow");
    folder.write("pay.csv", "id,who,at,pay\ns9,ada,2024-03-15,2\n");
    for (command, cause) in [
        ("sql \"SELECT * FROM changelog('mails', 0)\"", "this token may not see"),
        ("sql 'SELECT email FROM customers'", "email"),
        ("sql 'SELECT * FROM salaries'", "there is no table 'salaries'"),
        ("sql 'SELECT * FROM system.attempts'", "needs a token that may see every"),
        ("sql 'SELECT * FROM system.dead_letters'", "needs a token that may see every"),
        ("sql 'SELECT * FROM runs.first'", "needs a token that may see every"),
        ("state salaries ada", "there is no entity type"),
        ("replay --entity-type customers --where \"email = 'x'\"", "email"),
        ("audit", "needs a token that may see every"),
        ("tail --no-follow --entity-type salaries", "may not use the entity type 'salaries'"),
        ("tail --no-follow --consumer all", "needs a token that may see every"),
        (
            "import pay.csv --entity-type salaries --entity-id who --time at",
            "may not use the entity type",
        ),
    ] {
        let message = refusal(command);
        assert!(message.contains(cause) && !message.contains("secret"), "{command}: {message}");
    }
    assert_problem(append(&server, "clerk", "salaries", "{}").await, 403, "may not use");
    assert_eq!(append(&server, "clerk", "orders", "{}").await.0, 200);
    run(&folder, &server, "clerk", "import pay.csv --entity-type orders --entity-id who --time at");

    let get = |path: &str| answer(server.request("GET", path).bearer_auth("dummy-clerk"));
    for path in ["/v1/runs", "/v1/runs/first", "/v1/diff?run=a&run=b", "/metrics"] {
        assert_problem(get(path).await, 403, "needs a token that may see every");
    }
    run(&folder, &server, "admin", "maintain");
    let tables = "/iceberg/v1/namespaces/archive/tables";
    assert_eq!(
        get(tables).await.1["identifiers"],
        json!([{"namespace": ["archive"], "name": "orders"}])
    );
    for (table, status) in [("orders", 200), ("customers", 403), ("salaries", 403)] {
        assert_eq!(get(&format!("{tables}/{table}")).await.0, status, "{table}");
    }

    let machine = "ALTER ENTITY customers SET (state_field = 'email', transitions = 'a -> b')";
    run(&folder, &server, "admin", &format!("sql \"{machine}\""));
    assert!(refusal("sql 'SELECT count(*) FROM customers'").contains("state machine"));
}

#[test]
fn a_restriction_that_would_hide_nothing_stops_the_server() {
    let folder = Folder::new();
    folder.write("clerk", "dummy-clerk");
    for (flags, cause) in [
        ("--token a:read=file:clerk --token-hides b=*.email", "no token is named 'b'"),
        ("--token a:read=file:clerk --token-hides a=email", "needs its entity type"),
        ("--token a:read=file:clerk --token-types a=", "names with commas"),
        ("--token a:admin=file:clerk --token-types a=orders", "only the scopes read and append"),
        (
            "--token b:read=file:clerk --token a:read=file:clerk --token-types a=orders",
            "same secret",
        ),
    ] {
        assert!(folder.fail(&format!("serve --listen 0 {flags}"), 2).contains(cause), "{flags}");
    }
    // A flag must not replace the file's list.
    folder.write("server.toml", "token_hides = ['b=*.email']");
    let flags = "--config server.toml --token a:read=file:clerk --token-hides a=*.phone";
    assert!(folder.fail(&format!("serve --listen 0 {flags}"), 2).contains("no token is named 'b'"));
}
