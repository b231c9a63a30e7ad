//! `suites/test_postgres.py` has psql, psycopg and JDBC.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, IsolationLevel, NoTls};

use super::access::token_flags;
use super::{Server, order};
use crate::support::Folder;

async fn connect(server: &Server, password: &str) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(
        &server.postgres_url.replace("://", &format!("://any:{password}@")),
        NoTls,
    )
    .await?;
    tokio::spawn(connection);
    Ok(client)
}

#[tokio::test]
async fn prepared_queries_take_parameters_and_a_repeatable_read_stays_at_its_version() {
    let folder = Folder::new();
    let server = Server::start(&folder, "--postgres 0");
    server.client().append([order(1, "it's"), order(2, "other")]).await.unwrap();
    let mut client = connect(&server, "").await.unwrap();
    let state =
        "SELECT entity_id, n + $3 FROM orders FOR BUSINESS_TIME AS OF $1 WHERE entity_id = $2";
    let state = client.prepare_typed(state, &[Type::TEXT, Type::TEXT, Type::INT4]).await.unwrap();
    assert_eq!(
        client.query_one(&state, &[&"2024-03-16", &"it's", &4]).await.unwrap().get::<_, &str>(0),
        "it's"
    );
    assert!(client.query(&state, &[&"2024-03-14", &"it's", &4]).await.unwrap().is_empty());
    assert_eq!(
        client.query("SELECT * FROM nothing", &[]).await.unwrap_err().code(),
        Some(&SqlState::UNDEFINED_TABLE)
    );

    let transaction = client
        .build_transaction()
        .isolation_level(IsolationLevel::RepeatableRead)
        .start()
        .await
        .unwrap();
    server.client().append([order(3, "third")]).await.unwrap();
    let portal = transaction.bind("SELECT position FROM events ORDER BY 1", &[]).await.unwrap();
    for expected in [vec![1], vec![2], vec![]] {
        let rows = transaction.query_portal(&portal, 1).await.unwrap();
        assert_eq!(rows.iter().map(|row| row.get(0)).collect::<Vec<i64>>(), expected);
    }
    transaction.commit().await.unwrap();
    assert_eq!(
        client.query_one("SELECT count(*) FROM events", &[]).await.unwrap().get::<_, i64>(0),
        3
    );
}

#[tokio::test]
async fn the_password_is_a_token_and_a_query_can_be_cancelled() {
    let folder = Folder::new();
    let server = Server::start(&folder, &format!("--postgres 0 {}", token_flags(&folder)));
    assert_eq!(
        connect(&server, "wrong").await.unwrap_err().code(),
        Some(&SqlState::INVALID_PASSWORD)
    );
    let denied = Some(&SqlState::INSUFFICIENT_PRIVILEGE);
    assert_eq!(
        connect(&server, "dummy-append")
            .await
            .unwrap()
            .prepare("SELECT * FROM events")
            .await
            .unwrap_err()
            .code(),
        denied
    );
    let client = connect(&server, "dummy-read").await.unwrap();
    assert_eq!(client.batch_execute("CREATE TAG t").await.unwrap_err().code(), denied);
    let (cancel, running) =
        (client.cancel_token(), client.simple_query("SELECT sum(value) FROM range(1000000000000)"));
    let cancelling = async {
        loop {
            cancel.cancel_query(NoTls).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    };
    let stopped = tokio::select! { stopped = running => stopped, _ = cancelling => unreachable!() };
    assert_eq!(stopped.unwrap_err().code(), Some(&SqlState::QUERY_CANCELED));
    assert!(client.batch_execute(&format!("SELECT '{}'", "x".repeat(3 << 20))).await.is_err());
    connect(&server, "dummy-admin")
        .await
        .unwrap()
        .batch_execute("ALTER STORE SET (timezone = 'Asia/Shanghai')")
        .await
        .unwrap();
}
