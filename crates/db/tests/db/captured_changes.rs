//! An entity table mirrors the table whose changes Debezium, Canal or Maxwell captured.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use reprise_db::{ImportOptions, Imported};
use serde_json::{Value as Json, json};

use crate::support::{Shop, assert_fails};

const START: usize = 1_710_460_800;

/// A row before and after a statement, each `null` where there is none.
struct Change(Json, Json);

/// Also returns the table after each change.
fn history(seed: u64) -> (Vec<Change>, Vec<Vec<String>>) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut table = BTreeMap::new();
    let mut changes = Vec::new();
    let mut states = Vec::new();
    for _ in 0..30 {
        let id = random.random_range(1..6);
        let other = random.random_range(1..6);
        let before = table.remove(&id).unwrap_or(Json::Null);
        let stock = [json!(null), json!(1), json!(2)][random.random_range(0..3)].clone();
        let id = if table.contains_key(&other) || random.random_bool(0.7) { id } else { other };
        let is_delete = !before.is_null() && random.random_bool(0.3);
        let after = if is_delete { Json::Null } else { json!({"id": id, "stock": stock}) };
        table.extend((!is_delete).then(|| (id, after.clone())));
        changes.push(Change(before, after));
        let line = |row: &Json| format!("{}|{}", row["id"], row["stock"]).replace("null", "NULL");
        states.push(table.values().map(line).collect());
    }
    (changes, states)
}

impl Change {
    fn kind<'a>(&self, [insert, update, delete]: [&'a str; 3]) -> &'a str {
        match (self.0.is_null(), self.1.is_null()) {
            (true, _) => insert,
            (_, true) => delete,
            _ => update,
        }
    }

    fn row(&self) -> &Json {
        if self.1.is_null() { &self.0 } else { &self.1 }
    }

    fn changed(&self) -> Json {
        let before = self.0.as_object().into_iter().flatten();
        before
            .filter(|(name, old)| self.row()[name] != **old)
            .map(|(name, old)| (name, old.clone()))
            .collect()
    }

    fn debezium(&self, step: usize) -> String {
        let source =
            json!({"db": "shop", "table": "stock", "ts_ms": (START + step) * 1000, "pos": step});
        let op = self.kind(["c", "u", "d"]);
        let tombstone = if op == "d" { "null\n" } else { "" };
        format!(
            "{}\n{tombstone}",
            json!({"before": self.0, "after": self.1, "op": op, "source": source})
        )
    }

    fn canal(&self, step: usize) -> String {
        let as_text = |row: &Json| -> Json {
            let text = |value: &Json| json!((!value.is_null()).then(|| value.to_string()));
            row.as_object().unwrap().iter().map(|(name, value)| (name, text(value))).collect()
        };
        let message = json!({
            "database": "shop", "table": "stock", "isDdl": false, "es": (START + step) * 1000,
            "type": self.kind(["INSERT", "UPDATE", "DELETE"]), "pkNames": ["id"],
            "sqlType": {"id": 4, "stock": 4}, "data": [as_text(self.row())], "old": [as_text(&self.changed())],
        });
        format!("{message}\n")
    }

    fn maxwell(&self, step: usize) -> String {
        let message = json!({
            "database": "shop", "table": "stock", "ts": START + step, "xid": step, "commit": true,
            "type": self.kind(["insert", "update", "delete"]), "data": self.row(), "old": self.changed(),
        });
        format!("{message}\n")
    }
}

#[test]
fn the_entity_table_equals_the_source_table_at_every_moment() {
    for (seed, spell) in (0..).zip([Change::debezium, Change::canal, Change::maxwell]) {
        let (changes, states) = history(seed);
        let shop = Shop::new();
        let file: String =
            changes.iter().enumerate().map(|(step, change)| spell(change, step)).collect();
        shop.try_import(file.clone(), &ImportOptions::default()).unwrap();
        assert_eq!(shop.try_import(file, &ImportOptions::default()).unwrap().appended, 0);
        for (step, state) in states.iter().enumerate() {
            let time = format!("2024-03-15 00:00:{step:02}");
            let query =
                format!("SELECT id, stock FROM stock FOR BUSINESS_TIME AS OF '{time}' ORDER BY id");
            assert_eq!(&shop.rows(&query), state, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn debeziums_schema_tells_decimals_and_dates() {
    let columns = json!([
        {"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
        {"field": "due", "name": "io.debezium.time.Date"},
    ]);
    let line = json!({
        "schema": {"fields": [{"field": "after", "fields": columns}]},
        "payload": {"op": "c", "before": null, "after": {"id": 1, "price": "+y4=", "due": 19797},
                    "source": {"table": "stock", "ts_ms": 1_710_460_800_000_u64}},
    });
    let shop = Shop::new();
    shop.try_import(line.to_string(), &ImportOptions::default()).unwrap();
    shop.expect("SELECT price, CAST(due AS DATE) FROM stock", &["-12.34|2024-03-15"]);
}

#[test]
fn what_cannot_be_mirrored_is_refused() {
    let shop = Shop::new();
    let mut options = ImportOptions::default();
    let insert = Change(Json::Null, json!({"id": 1})).debezium(0);
    let two_tables = insert.clone() + &insert.replace("stock", "prices");
    options.entity_type = Some("items".into());
    assert_fails(shop.try_import(two_tables.clone(), &options), &["line 2", "--table"]);
    options.mapping.table = Some("PRICE*".into());
    assert_eq!(shop.try_import(two_tables, &options).unwrap().appended, 1);
}

const ROWS: &str = "SELECT id, stock FROM stock ORDER BY id";

fn import(shop: &Shop, lines: &[Json]) -> Imported {
    let file: String = lines.iter().map(|line| format!("{line}\n")).collect();
    shop.try_import(file, &ImportOptions::default()).unwrap()
}

/// A change of `shop.public.stock` in PostgreSQL, so many seconds after the start.
fn postgres(op: &str, row: Json, second: usize, lsn: usize) -> Json {
    let source = json!({"db": "shop", "schema": "public", "table": "stock", "ts_ms": (START + second) * 1000, "lsn": lsn});
    let (before, after) = if op == "d" { (row, Json::Null) } else { (Json::Null, row) };
    json!({"before": before, "after": after, "op": op, "source": source})
}

fn stock(id: u32, stock: impl Into<Json>) -> Json {
    json!({"id": id, "stock": stock.into()})
}

/// Checks the lines as one file, and as a file for each.
fn assert_mirrors(lines: &[Json], query: &str, rows: &[&str]) {
    for files in [vec![lines], lines.chunks(1).collect()] {
        let shop = Shop::new();
        files.iter().for_each(|file| drop(import(&shop, file)));
        shop.expect(query, rows);
        files.iter().for_each(|file| assert_eq!(import(&shop, file).appended, 0));
        shop.expect(query, rows);
    }
}

#[test]
fn a_snapshot_never_outranks_the_changes_after_it() {
    let snapshot = [postgres("r", stock(1, 0), 60, 100), postgres("r", stock(2, 0), 60, 100)];
    let changes = [
        postgres("u", stock(1, 1), 20, 200),
        postgres("u", stock(1, 2), 30, 300),
        postgres("d", stock(2, 0), 40, 400),
    ];
    assert_mirrors(&[&snapshot[..], &changes].concat(), ROWS, &["1|2"]);

    let shop = Shop::new();
    [&changes[..], &snapshot].into_iter().for_each(|file| drop(import(&shop, file)));
    shop.expect(ROWS, &["1|2"]);

    let maxwell = |kind: &str, row: Json, second: usize| json!({"database": "shop", "table": "stock", "type": kind, "ts": START + second, "data": row});
    let lines = [
        maxwell("bootstrap-insert", stock(1, 0), 60),
        maxwell("update", stock(1, 1), 20),
        maxwell("update", stock(1, 2), 30),
    ];
    assert_mirrors(&lines, ROWS, &["1|2"]);
}

#[test]
fn changes_take_the_order_of_the_log_whichever_file_comes_first() {
    let lines = [
        postgres("u", stock(1, 3), 9, 30),
        postgres("u", stock(1, 2), 9, 20),
        postgres("c", stock(1, 1), 1, 10),
    ];
    assert_mirrors(&lines, ROWS, &["1|3"]);
    assert_mirrors(
        &[postgres("c", stock(1, 1), 9, 10), postgres("u", stock(1, 2), 8, 20)],
        ROWS,
        &["1|2"],
    );
}

#[test]
fn tables_of_one_name_stay_apart() {
    let ours = postgres("r", stock(1, 5), 0, 10);
    let [mut of_schema, mut of_database] = [ours.clone(), ours.clone()];
    of_schema["source"]["schema"] = json!("globex");
    of_database["source"]["db"] = json!("eu");
    let lines = [ours, of_schema, of_database];
    let counts = "SELECT entity_type, count(*) FROM events GROUP BY 1 ORDER BY 1";
    assert_mirrors(&lines, counts, &["globex_stock|1", "public_stock|1", "stock|1"]);

    let shop = Shop::new();
    let mut options = ImportOptions::default();
    let file: String = lines.iter().map(|line| format!("{line}\n")).collect();
    options.entity_type = Some("items".into());
    assert_fails(
        shop.try_import(file.clone(), &options),
        &["line 2", "shop.globex.stock", "'*.stock'"],
    );
    options.mapping.table = Some("*.stock".into());
    shop.try_import(file, &options).unwrap();
    shop.expect(
        "SELECT entity_id FROM items ORDER BY 1",
        &["eu.public.stock|1", "shop.globex.stock|1", "shop.public.stock|1"],
    );
}

#[test]
fn a_value_that_was_not_sent_again_stays_also_under_a_new_key() {
    let mark = "__debezium_unavailable_value";
    let marks = [
        json!(mark),
        json!([mark]),
        json!(mark.as_bytes()),
        json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
        json!(json!({mark: mark}).to_string()),
        json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
    ];
    for mark in marks {
        let mut lines = vec![
            postgres("c", stock(1, "long"), 0, 10),
            postgres("u", stock(1, mark.clone()), 1, 20),
        ];
        assert_mirrors(&lines, ROWS, &["1|long"]);
        lines.extend([
            postgres("d", stock(1, Json::Null), 2, 30),
            postgres("c", stock(2, mark), 2, 30),
        ]);
        assert_mirrors(&lines, ROWS, &["2|long"]);
    }
}

#[test]
fn a_truncation_deletes_the_rows_from_before_it() {
    let [old, cut, new] = [
        postgres("c", stock(1, 1), 0, 10),
        postgres("t", Json::Null, 1, 20),
        postgres("c", stock(2, 2), 1, 30),
    ];
    assert_mirrors(&[old.clone(), cut.clone(), new.clone()], ROWS, &["2|2"]);
    // Other partitions may deliver their rows in any order with it.
    assert_mirrors(&[new, cut, old], ROWS, &["2|2"]);

    let canal = |kind: &str, data: Json| json!({"database": "shop", "table": "stock", "type": kind, "isDdl": data.is_null(), "es": START * 1000, "data": data});
    for kind in ["TRUNCATE", "ERASE"] {
        let lines = [
            canal("INSERT", json!([stock(1, 1)])),
            canal(kind, Json::Null),
            canal("INSERT", json!([stock(2, 2)])),
        ];
        assert_mirrors(&lines, ROWS, &["2|2"]);
        let shop = Shop::new();
        assert_eq!(
            import(&shop, &[lines[0].clone(), canal("TIDB_WATERMARK", json!([]))]).appended,
            1
        );
    }
}

#[test]
fn canals_redeliveries_leave_the_table_equal_to_its_source() {
    for seed in 0..12 {
        let (changes, states) = history(seed);
        let shop = Shop::new();
        let mut random = StdRng::seed_from_u64(seed);
        // With several changes in a second, a row may go back and forth under one stamp.
        let per_second = [1, 4, 30][seed as usize % 3];
        let line = |step: usize| changes[step].canal(step / per_second);
        let mut file = String::new();
        for (step, state) in states.iter().enumerate() {
            file += &line(step);
            if random.random_bool(0.3) {
                file.extend((random.random_range(0..=step)..=step).map(line));
            }
            if random.random_bool(0.2) || step + 1 == changes.len() {
                shop.try_import(file.clone(), &ImportOptions::default()).unwrap();
                assert_eq!(&shop.rows(ROWS), state, "seed {seed}, step {step}");
                let again = shop.try_import(std::mem::take(&mut file), &ImportOptions::default());
                assert_eq!(again.unwrap().appended, 0, "seed {seed}, step {step}");
            }
        }
        if per_second == 1 {
            let once = Shop::new();
            once.try_import((0..changes.len()).map(line).collect::<String>(), &Default::default())
                .unwrap();
            let count = "SELECT count(*) FROM events";
            assert_eq!(shop.rows(count), once.rows(count), "seed {seed}");
        }
    }
}

#[test]
fn oracles_changes_under_one_scn_all_count() {
    let change = |(number, value): (u32, u32)| {
        let source = json!({"db": "X", "table": "stock", "ts_ms": START * 1000, "scn": "5", "rs_id": number.to_string(), "ssn": 0});
        json!({"before": stock(1, 1 - value), "after": stock(1, value), "op": "u", "source": source})
    };
    assert_mirrors(
        &[(1, 1), (2, 0), (3, 1)].map(change),
        "SELECT stock, event_count FROM stock",
        &["1|3"],
    );
}

#[test]
fn a_column_that_only_maxwells_old_row_has_is_cleared() {
    let insert = Change(Json::Null, stock(1, 5)).maxwell(0);
    let update = json!({"database": "shop", "table": "stock", "type": "update", "ts": START + 1, "data": {"id": 1}, "old": {"stock": 5}});
    assert_mirrors(&[serde_json::from_str(&insert).unwrap(), update], ROWS, &["1|NULL"]);
}

#[test]
fn a_delete_without_the_chosen_key_is_refused() {
    let shop = Shop::new();
    let mut options = ImportOptions::default();
    options.mapping.entity_id = vec!["stock".into()];
    let file = |value: u32| {
        format!("{}\n{}", postgres("c", stock(1, value), 0, 10), postgres("d", stock(1, 0), 1, 20))
    };
    assert_fails(shop.try_import(file(7), &options), &["line 2", "REPLICA IDENTITY FULL"]);
    shop.try_import(file(0), &options).unwrap();
    shop.expect(ROWS, &[]);
}

#[test]
fn long_decimals_arrays_and_times_of_day_are_decoded() {
    let decimal = |scale: &str| json!({"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": scale}});
    let mut long = decimal("30");
    long["field"] = json!("long");
    let columns = json!([
        long,
        {"field": "prices", "items": decimal("2")},
        {"field": "days", "items": {"name": "io.debezium.time.Date"}},
        {"field": "opens", "name": "io.debezium.time.MicroTime"},
        {"field": "until", "name": "io.debezium.time.MicroTimestamp"},
    ]);
    // The long one is 2 to the 136th.
    let row = json!({"id": 1, "long": "AQAAAAAAAAAAAAAAAAAAAAAA", "prices": ["+y4=", null], "days": [19797],
                     "opens": 32_400_500_000_u64, "until": 9_223_372_036_825_200_000_u64});
    let line = json!({"schema": {"fields": [{"field": "after", "fields": columns}]}, "payload": postgres("c", row, 0, 1)});
    let shop = Shop::new();
    import(&shop, &[line]);
    shop.expect(
        "SELECT prices, days, opens, until FROM stock",
        &["[-12.34,null]|[\"2024-03-15\"]|09:00:00.5|infinity"],
    );
    let payload = shop.rows("SELECT payload FROM events").concat();
    assert!(payload.contains("87112285931.760246646623899502532662132736"), "{payload}");
}
