//! Rows without ids that an earlier file also had.

use reprise_db::{Erasure, ImportOptions, OnConflict};

use crate::support::{Shop, assert_fails, orders, orders_with};

const FIRST: &str = "order,amount,at\nink,4,2024-03-15\npen,2.5,2024-03-15\n";
const SECOND: &str = "order,amount,at\npen,2.5,2024-03-15\npad,1,2024-03-15\n";
const THIRD: &str = "order,amount,at\ncap,7,2024-03-15\npen,2.5,2024-03-15\n";

fn without_ids(overlap: Option<&str>) -> ImportOptions {
    orders_with(|mapping| {
        mapping.id.clear();
        mapping.overlap = overlap.map(str::to_owned);
    })
}

fn appended(shop: &Shop, file: &str, overlap: Option<&str>) -> u64 {
    shop.try_import(file, &without_ids(overlap)).unwrap().appended
}

#[test]
fn an_overlap_stops_the_import_until_the_user_has_chosen_once() {
    for (choice, pens) in [("same", "1"), ("distinct", "3")] {
        let shop = Shop::new();
        appended(&shop, FIRST, None);
        let words = ["line 2", "pen,2.5", "--overlap same", "--overlap distinct"];
        assert_fails(shop.try_import(SECOND, &without_ids(None)), &words);
        appended(&shop, SECOND, Some(choice));
        appended(&shop, THIRD, None);
        for file in [FIRST, SECOND, THIRD] {
            assert_eq!(appended(&shop, file, None), 0);
        }
        assert_eq!(appended(&shop, &format!("{SECOND}nib,1,2024-03-16\n"), None), 1);
        shop.expect("SELECT count(*) FROM history.orders WHERE entity_id = 'pen'", &[pens]);
    }
}

#[test]
fn an_erased_file_can_come_again_and_an_erased_entity_cannot() {
    let shop = Shop::new();
    let version = shop.try_import(FIRST, &without_ids(Some("distinct"))).unwrap().version;
    shop.erase(&Erasure::Version(version)).unwrap();
    assert_eq!(appended(&shop, FIRST, None), 2);
    shop.erase(&Erasure::Entity { entity_type: "orders".into(), entity_id: "pen".into() }).unwrap();
    assert_eq!(appended(&shop, SECOND, None), 1);
}

#[test]
fn a_correction_needs_an_id_of_the_rows_own() {
    let mut options = without_ids(None);
    options.on_conflict = OnConflict::Correct;
    assert_fails(Shop::new().try_import(FIRST, &options), &["--on-conflict correct", "--id"]);
}

#[test]
fn an_import_joins_the_type_that_is_made_meanwhile_in_another_letter_case() {
    /// It runs its step when it is first read, and has no bytes.
    struct Meanwhile<F>(Option<F>);

    impl<F: FnOnce()> std::io::Read for Meanwhile<F> {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            self.0.take().into_iter().for_each(|step| step());
            Ok(0)
        }
    }

    const FILE: &[u8] = b"id,order,at\n1,O1,2024-03-15\n";
    let shop = Shop::new();
    let other = shop.database.clone();
    let first = move || drop(other.import("first", FILE, &orders()).unwrap());
    let mut options = orders();
    options.entity_type = Some("Orders".into());
    let input = std::io::Read::chain(FILE, Meanwhile(Some(first)));
    assert_eq!(shop.import("second", input, &options).unwrap().duplicates, 1);
    shop.expect("SELECT entity_type, event_id FROM events", &["orders|1"]);
}
