//! What can be tried without their servers. The suites have the rest.

use reprise_db::Maintenance;

use crate::support::Shop;

const TWO_ORDERS: &str = "id,order,at,Total\n1,O1,2024-03-15,5\n2,O2,2024-03-16,7\n";

fn with_external_table() -> (Shop, Shop) {
    let shop = Shop::new();
    let other = Shop::new();
    other.load(TWO_ORDERS);
    other.load("id,order,at,Total\n3,O1,2024-03-17,9\n");
    shop.load(TWO_ORDERS);
    let folder = other.path().join("archive/table-0001");
    shop.rows(&format!(
        "CREATE EXTERNAL TABLE Theirs STORED AS iceberg LOCATION '{}'",
        folder.display()
    ));
    (shop, other)
}

#[test]
fn an_external_table_is_kept_and_has_its_own_versions() {
    let (mut shop, _other) = with_external_table();
    shop.maintain(&Maintenance::all()).unwrap();
    shop.reopen();
    shop.expect("SELECT name FROM system.external_tables", &["Theirs"]);
    assert!(shop.rows("SHOW TABLES").contains(&"Theirs".to_owned()));
    let sum = "SELECT sum(t.total - o.total) FROM theirs {} t JOIN orders o USING (entity_id)";
    shop.expect(&sum.replace("{}", ""), &["4"]);
    shop.expect(&sum.replace("{}", "VERSION AS OF 1"), &["0"]);
    shop.rows("DROP EXTERNAL TABLE theirs; DROP EXTERNAL TABLE IF EXISTS theirs");
    shop.refuses("SELECT * FROM theirs", &["no table"]);
}

#[test]
fn what_an_external_table_cannot_do_is_refused() {
    let (shop, other) = with_external_table();
    let create = |name: &str, format: &str| {
        format!(
            "CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{}'",
            other.path().display()
        )
    };
    for (sql, cause) in [
        (&*create("theirs", "DELTA"), "OR REPLACE"),
        (&create("orders", "DELTA"), "name of a table"),
        (&create("t", "DELTA"), "no Delta log"),
        (&create("t", "HUDI"), "not a Hudi table"),
        (&create("t", "ICEBERG"), "no Iceberg metadata"),
        (&create("t", "CSV"), "reprise import"),
        ("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM theirs", "a view cannot read"),
        ("CREATE MATERIALIZED VIEW theirs AS SELECT count(*) FROM orders", "name of a table"),
        ("SELECT * FROM theirs FOR BUSINESS_TIME AS OF '2024-03-15'", "no business time"),
        ("SELECT * FROM theirs FOR CHANGES AFTER 1", "Hudi"),
        ("SELECT * FROM orders FOR CHANGES AFTER 1", "Hudi"),
    ] {
        shop.refuses(sql, &[cause]);
    }
}

#[test]
fn maintenance_sends_the_archive_and_a_restore_has_every_version() {
    let shop = Shop::new();
    let mut new = Shop::new();
    let url = format!("file://{}/remote", shop.folder.path().display());
    shop.rows(&format!("ALTER STORE SET (archive = '{url}')"));
    for number in 0..15 {
        shop.load(&format!("id,order,at\n{number},O{},2024-03-15\n", number % 3));
        let mut work = Maintenance::all();
        work.retention = Some(std::time::Duration::ZERO);
        shop.maintain(&work).unwrap();
    }
    let count = |folder: &str| shop.folder.path().join(folder).read_dir().unwrap().count();
    assert_eq!((count("remote/shipments"), count("remote/archive/table-0001/data")), (10, 2));

    struct Unwatched;
    impl reprise_db::Observer for Unwatched {}
    std::fs::remove_dir_all(new.path()).unwrap();
    let copied = reprise_engine::restore_archive(&url, &new.path(), &Unwatched).unwrap();
    assert_eq!(copied.version, shop.version().unwrap());
    new.reopen();
    for version in 2..=copied.version.0 {
        let query = format!("SELECT * FROM events VERSION AS OF {version} ORDER BY position");
        assert_eq!(new.rows(&query), shop.rows(&query));
    }
    assert_eq!(new.check().unwrap().problems, []);
}

#[test]
fn a_sink_is_kept_and_its_url_holds_no_password() {
    let mut shop = Shop::new();
    shop.load(TWO_ORDERS);
    shop.refuses("CREATE SINK s FROM orders INTO 'postgres://ada:x@db/shop'", &["password_env"]);
    shop.refuses("CREATE SINK s FROM carts INTO 'postgres://ada@db/shop'", &["carts"]);
    shop.rows("CREATE SINK s FROM orders INTO 'postgres://ada@db/shop'");
    shop.maintain(&Maintenance::all()).unwrap();
    shop.reopen();
    shop.expect("SELECT url FROM system.connectors", &["postgres://ada@db/shop"]);
    shop.refuses("DROP SOURCE s", &["a sink"]);
    shop.rows("DROP SINK s");
    shop.expect("SELECT url FROM system.connectors", &[]);
}
