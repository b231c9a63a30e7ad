//! Voiding and correcting many events, and undoing commits.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use reprise_db::{Edit, EditOptions, Edited, Maintenance, OnConflict, Result, Version};

use crate::support::{Shop, assert_fails, order, orders};

const AMOUNTS: &str = "SELECT event_id || '=' || amount FROM history.orders ORDER BY event_id";

impl Shop {
    fn undo(&self, version: i64) -> Result<Edited> {
        self.edit(&Edit::Undo(Version(version)), &EditOptions::default())
    }

    fn correct(&self, condition: &str, assignments: &str) -> Result<Edited> {
        let condition = condition.into();
        let assignments = assignments.into();
        let edit = Edit::Correct { entity_type: "orders".into(), condition, assignments };
        self.edit(&edit, &EditOptions::default())
    }

    /// Imports rows such as `a=1`, with corrections.
    fn deliver(&self, rows: &[&str]) -> i64 {
        let mut options = orders();
        options.on_conflict = OnConflict::Correct;
        let row = |row: &&str| format!("O1,2024-03-15,{}\n", row.replace('=', ","));
        let file = "order,at,id,amount\n".to_owned() + &rows.iter().map(row).collect::<String>();
        self.try_import(file, &options).unwrap();
        self.version().unwrap().0
    }
}

#[test]
fn a_void_by_condition_is_one_commit_with_its_reason() {
    let shop = Shop::new();
    shop.deliver(&["a=1", "b=-2", "c=-3"]);
    let void = |condition: &str| Edit::VoidWhere {
        entity_type: "orders".into(),
        condition: condition.into(),
    };
    let mut options = EditOptions::default();
    options.reason = Some("returns".into());
    options.dry_run = true;
    let preview = shop.edit(&void("amount < 0"), &options).unwrap();
    assert_eq!((preview.voided, shop.version().unwrap().0), (2, 1));

    shop.deliver(&["d=-4"]);
    options.dry_run = false;
    options.through = Some(preview.through);
    shop.edit(&void("amount < 0"), &options).unwrap();
    shop.expect(AMOUNTS, &["a=1", "d=-4"]);
    let commit = "SELECT kind, event_count, reason FROM system.versions WHERE version = 3";
    shop.expect(commit, &["void|2|returns"]);
    shop.expect("SELECT count(*) FROM history.orders VERSION AS OF 2", &["4"]);
    assert_fails(shop.edit(&void("amount > 9"), &options), &["no event", "nothing was changed"]);
    assert_fails(shop.edit(&void("amuont > 9"), &options), &["amuont", "amount"]);
    assert_fails(shop.edit(&void("false) OR (true"), &options), &[")"]);
    assert_eq!(shop.version().unwrap().0, 3);
}

#[test]
fn a_correction_changes_what_it_sets_and_keeps_the_rest() {
    let shop = Shop::new();
    shop.load("id,order,at,amount,zip\na,O1,2024-03-15,1250,007\nb,O2,2024-03-15,0,010\n");
    shop.append([order("c", "O3", 1, r#"{"amount":300,"tags":[1, 2],"deep":{"x":1.50}}"#)])
        .unwrap();
    let edited = shop.correct("true", "amount = amount / 100.0").unwrap();
    assert_eq!((edited.corrected, edited.kept), (2, 1));
    let all = "SELECT event_id, amount, zip FROM history.orders ORDER BY 1";
    shop.expect(all, &["a|12.5|007", "b|0.0|010", "c|3.0|NULL"]);
    let kept = "SELECT payload LIKE '%\"deep\":{\"x\":1.50}%' FROM events WHERE _supersedes = 3";
    shop.expect(kept, &["true"]);

    shop.correct(
        "event_id = 'a'",
        "entity_id = 'O2', business_time = business_time + INTERVAL '1' DAY",
    )
    .unwrap();
    shop.expect("SELECT entity_id, amount FROM orders ORDER BY 1", &["O2|12.5", "O3|3.0"]);
}

#[test]
fn an_expression_that_fails_on_one_event_changes_none() {
    let shop = Shop::new();
    shop.deliver(&["a=1", "b=0", "c=3"]);
    assert_fails(shop.correct("true", "amount = 6 / amount"), &["zero"]);
    assert_fails(shop.correct("true", "amount = 'many'"), &["'a'", "many"]);
    assert_fails(shop.correct("true", "amuont = 1"), &["amuont", "amount"]);
    assert_fails(shop.correct("true", "entity_id = nullif(event_id, 'c')"), &["'c'", "entity_id"]);
    shop.expect(AMOUNTS, &["a=1", "b=0", "c=3"]);
    assert_eq!(shop.version().unwrap().0, 1);
}

#[test]
fn an_undo_restores_what_was_corrected_and_keeps_what_another_import_delivered() {
    let shop = Shop::new();
    shop.deliver(&["a=1"]);
    let wrong = shop.deliver(&["a=5", "b=2", "c=3"]);
    shop.deliver(&["c=3", "d=4"]);
    let undone = shop.undo(wrong).unwrap();
    assert_eq!((undone.voided, undone.corrected, undone.kept), (1, 1, 1));
    assert!(undone.notes[0].contains("version 3"), "{:?}", undone.notes);
    shop.expect(AMOUNTS, &["a=1", "c=3", "d=4"]);
    shop.expect("SELECT sum(amount) FROM history.orders VERSION AS OF 3", &["14"]);
    assert_fails(shop.undo(wrong), &["was undone by version 4"]);
    assert_fails(shop.undo(9), &["9"]);

    shop.load("order,at,id,amount\nO1,2024-03-15,b,2\n");
    shop.expect(AMOUNTS, &["a=1", "b=2", "c=3", "d=4"]);
    shop.undo(3).unwrap();
    shop.expect(AMOUNTS, &["a=1", "b=2"]);
}

#[test]
fn an_undone_file_without_ids_counts_again_and_an_undo_can_be_undone() {
    let shop = Shop::new();
    let mut options = orders();
    options.mapping.id.clear();
    let file = "order,at,amount\nO1,2024-03-15,1\nO1,2024-03-15,1\nO2,2024-03-16,5\n";
    let total = "SELECT count(*), sum(amount) FROM history.orders";
    shop.try_import(file, &options).unwrap();
    shop.undo(1).unwrap();
    shop.expect(total, &["0|NULL"]);
    shop.undo(2).unwrap();
    shop.expect(total, &["3|7"]);
    shop.undo(1).unwrap();
    shop.try_import(file, &options).unwrap();
    shop.try_import(file, &options).unwrap();
    shop.expect(total, &["3|7"]);
}

#[test]
fn after_random_undos_a_store_equals_one_that_never_got_those_files() {
    for seed in 0..12 {
        let shop = Shop::new();
        let random = &mut StdRng::seed_from_u64(seed);
        let mut files: Vec<(i64, Vec<&str>)> = Vec::new();
        for _ in 0..10 {
            if files.len() > 1 && random.random_bool(0.4) {
                shop.undo(files.remove(random.random_range(0..files.len())).0).unwrap();
            } else {
                let choices = [["a=1", "a=2"], ["b=1", "b=2"], ["c=1", "c=1"], ["d=1", "d=1"]];
                let mut rows = Vec::from(choices.map(|it| it[random.random_range(0..2)]));
                rows.remove(random.random_range(0..4));
                rows.remove(random.random_range(0..3));
                files.push((shop.deliver(&rows), rows));
            }
            if random.random_bool(0.2) {
                shop.maintain(&Maintenance::all()).unwrap();
            }
            let rows = files.iter().flat_map(|(_, rows)| rows).map(|row| (&row[..1], *row));
            let last: std::collections::BTreeMap<_, _> = rows.collect();
            assert_eq!(shop.rows(AMOUNTS), Vec::from_iter(last.into_values()), "seed {seed}");
        }
    }
}
