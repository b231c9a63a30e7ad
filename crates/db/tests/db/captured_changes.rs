//! An entity table mirrors the table whose changes Debezium, Canal or Maxwell captured.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use reprise_db::ImportOptions;
use serde_json::{Value as Json, json};

use crate::support::{Shop, assert_fails};

const START: usize = 1_710_460_800;

/// A row before and after a statement, each `null` where there is none.
struct Change(Json, Json);

/// Also returns the table after each change.
fn history(seed: u64) -> (Vec<Change>, Vec<Vec<String>>) {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut table, mut changes, mut states) = (BTreeMap::new(), Vec::new(), Vec::new());
    for _ in 0..30 {
        let (id, other) = (random.random_range(1..6), random.random_range(1..6));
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
        let ((changes, states), shop) = (history(seed), Shop::new());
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
    let (shop, mut options) = (Shop::new(), ImportOptions::default());
    let insert = Change(Json::Null, json!({"id": 1})).debezium(0);
    let truncate = insert.replace("\"c\"", "\"t\"");
    assert_fails(shop.try_import(insert.clone() + &truncate, &options), &["line 2", "truncated"]);

    let two_tables = insert.clone() + &insert.replace("stock", "prices");
    options.entity_type = Some("items".into());
    assert_fails(shop.try_import(two_tables.clone(), &options), &["line 2", "--table"]);
    options.mapping.table = Some("PRICE*".into());
    assert_eq!(shop.try_import(two_tables, &options).unwrap().appended, 1);
}
