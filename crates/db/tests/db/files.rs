//! Files as people save them.

use std::io::Write;

use crate::support::{Shop, orders};

const CLEAN: &str =
    "id,order,at,amount\n1,O1,2024-03-05 07:00:00,1.5\n2,O2,2024-03-05 08:00:00,2\n";
const READ: &str =
    "SELECT event_id, entity_id, business_time, amount FROM history.orders ORDER BY 1";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn other_spellings_of_a_file_give_the_same_events() {
    let texts = [
        CLEAN.to_owned(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n,,,\n"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace("id,order,at,amount", " ID , Order,AT,Amount "),
        CLEAN.replace("O1", "\"O1\""),
        format!("\u{feff}{CLEAN}"),
        format!("Orders, March\n\n{CLEAN}"),
        CLEAN.replace("2024-03-05 0", "2024/3/5 ").replace(":00,", ","),
        CLEAN.replace("2024-03-05 07:00:00", "2024-03-05T15:00:00+08:00"),
        CLEAN.replace("2024-03-05 07:00:00", "1709622000"),
        CLEAN.replace("2024-03-05 07:00:00", "1709622000000"),
        r#"{"id":1,"order":"O1","at":"2024-03-05 07:00","amount":1.5}

           {"amount":2,"at":1709625600,"order":"O2","id":"2"}"#
            .to_owned(),
        r#"[
             {"id": 1, "order": "O1", "at": "2024-03-05 07:00", "amount": 1.5},
             {"id": 2, "order": "O2", "at": "2024-03-05 08:00", "amount": 2}
           ]"#
        .to_owned(),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', ";").replace("1.5", "1,5"),
        CLEAN.replace("2024-03-05 0", "2024年3月5日 "),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace("5\n", "5,\n").replace("2\n", "2,\n"),
        CLEAN.replace("O1", " \t\"O1\"\t "),
        CLEAN.replace("O1", "=\"O1\""),
        CLEAN.replace("1.5", "¥1.5").replace(",2\n", ",¥2\n"),
        format!("{CLEAN}Total,,,3.5\n\n共 2 笔记录\n"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (head, tail) = CLEAN.split_at(30);
    let zstd = zstd::encode_all(CLEAN.as_bytes(), 0).unwrap();
    let bytes = [gzip(CLEAN), [gzip(head), gzip(tail)].concat(), zstd, utf16];
    for file in texts.map(String::into_bytes).into_iter().chain(bytes) {
        let shop = Shop::new();
        let shown = String::from_utf8_lossy(&file).into_owned();
        shop.try_import(file, &orders()).unwrap_or_else(|error| panic!("{shown}: {error}"));
        let expected = ["1|O1|2024-03-05T07:00:00Z|1.5", "2|O2|2024-03-05T08:00:00Z|2.0"];
        assert_eq!(shop.rows(READ), expected, "{shown}");
    }
}

#[test]
fn flags_say_what_a_file_cannot() {
    let shop = Shop::new();
    let mut options = orders();
    options.mapping.encoding = Some("windows-1252".into());
    options.mapping.time_format = Some("%d.%m.%Y %H:%M".into());
    options.mapping.timezone = Some("Europe/Berlin".into());
    options.mapping.null = vec!["-".into()];
    options.mapping.sort = true;
    let file = b"id;order;at;amount\n1;K\xf6ln;05.03.2024 09:00;-\n2;O2;05.03.2024 08:00;4\n";
    shop.try_import(file, &options).unwrap();
    shop.expect(READ, &["1|Köln|2024-03-05T08:00:00Z|NULL", "2|O2|2024-03-05T07:00:00Z|4"]);
    shop.expect("SELECT event_id FROM events ORDER BY position", &["2", "1"]);
}

#[test]
fn rows_without_ids_all_count_and_a_longer_file_adds_only_what_is_new() {
    let shop = Shop::new();
    let mut options = orders();
    options.mapping.id.clear();
    let file = "order,at,n\nO1,1,5\nO1,1,5\n";
    assert_eq!(shop.try_import(file, &options).unwrap().appended, 2);
    options.mapping = Default::default();
    let longer = shop.try_import(format!("{file}O1,1,5\nO2,1,5\n"), &options).unwrap();
    assert_eq!((longer.appended, longer.duplicates), (2, 2));
    options.mapping.overlap = Some("same".into());
    assert_eq!(shop.try_import("N;AT;ORDER\n5.0;1;O2\n", &options).unwrap().appended, 0);
}

#[test]
fn quoted_line_breaks_survive_being_cut_into_chunks() {
    let shop = Shop::new();
    let note = "a \"\"b\"\",\n".repeat(600);
    let rows: String = (0..2500).map(|id| format!("{id},O1,1,\"{note}\"\n")).collect();
    assert_eq!(shop.load(&format!("id,order,at,note\n{rows}")).appended, 2500);
    shop.expect("SELECT DISTINCT length(note) FROM history.orders", &["4200"]);
}

/// So many fields make row groups short, and a column is encoded once for as long as it stays the same.
#[test]
fn columns_that_change_only_between_row_groups_keep_their_values() {
    const GROUP: usize = 8192;
    let names: String = (0..1021).map(|field| format!(",f{field}")).collect();
    let row = |n: usize| {
        let sometimes = if n / GROUP == 2 { "x" } else { "" };
        let once = if n == 3 * GROUP + 5 { "7" } else { "" };
        format!("{n},O1,1,{},{sometimes},{once}{}\n", n / GROUP / 2, ",".repeat(1021))
    };
    let rows: String = (0..4 * GROUP + 10).map(row).collect();
    let shop = Shop::new();
    shop.load(&format!("id,order,at,pair,sometimes,once{names}\n{rows}"));
    shop.expect(
        "SELECT pair, sometimes, once, count(*), min(position), count(record_time) \
         FROM history.orders GROUP BY ALL ORDER BY 5",
        &[
            "0|NULL|NULL|16384|1|16384",
            "1|x|NULL|8192|16385|8192",
            "1|NULL|NULL|8191|24577|8191",
            "1|NULL|7|1|24582|1",
            "2|NULL|NULL|10|32769|10",
        ],
    );
    assert_eq!(shop.check().unwrap().problems, []);
}
