//! Dates and numbers as people write them, and the files that do not show what they mean.

use reprise_db::{ImportOptions, Result};

use crate::support::{Shop, assert_fails, orders, orders_with};

fn times(cells: &[&str], options: &ImportOptions) -> Result<Vec<String>> {
    let shop = Shop::new();
    let rows: String = (1..).zip(cells).map(|(id, at)| format!("{id};O1;{at}\n")).collect();
    shop.try_import(format!("id;order;at\n{rows}"), options)?;
    Ok(shop.rows("SELECT business_time FROM events ORDER BY position"))
}

fn amounts(cells: &[&str], options: &ImportOptions) -> Result<Vec<String>> {
    let shop = Shop::new();
    let rows: String = (1..).zip(cells).map(|(id, n)| format!("{id};O1;1;{n}\n")).collect();
    shop.try_import(format!("id;order;at;n\n{rows}"), options)?;
    Ok(shop.rows("SELECT n FROM history.orders ORDER BY position"))
}

#[test]
fn a_time_means_the_same_however_it_is_spelled() {
    let spellings = [
        "2020年2月29日 19:00",
        "2020年02月29日 下午7时",
        "29.02.2020 19:00:00",
        "2/29/2020 7:00 PM",
        "Feb 29, 2020 7:00 PM",
        "29 February 2020, 19:00",
        "29-FEB-2020 19:00",
        "Sat, 29 Feb 2020 20:00:00 +0100",
        "29/Feb/2020:14:00:00 -0500",
    ];
    for text in spellings {
        let read = times(&[text], &orders()).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(read, ["2020-02-29T19:00:00Z"], "{text}");
    }
    let midnight_and_noon = times(&["Feb 1, 2020 12:00 AM", "Feb 1, 2020 12:00 PM"], &orders());
    assert_eq!(midnight_and_noon.unwrap(), ["2020-02-01T00:00:00Z", "2020-02-01T12:00:00Z"]);
}

#[test]
fn one_date_anywhere_in_the_file_settles_day_and_month() {
    let mut cells = vec!["03/04/2024"; 3000];
    assert_fails(times(&cells, &orders()), &["line 2", "--date-order dmy or --date-order mdy"]);
    let given = orders_with(|mapping| mapping.date_order = Some("mdy".into()));
    assert_eq!(times(&cells, &given).unwrap()[0], "2024-03-04T00:00:00Z");
    cells.push("13/04/2024");
    assert_eq!(times(&cells, &orders()).unwrap()[0], "2024-04-03T00:00:00Z");
    cells.push("04/14/2024");
    assert_fails(times(&cells, &orders()), &["line 3003", "another order than"]);
}

#[test]
fn what_could_be_two_times_is_refused() {
    assert_fails(times(&["Feb 29, 2020 7:00 CST"], &orders()), &["line 2", "CST"]);
    assert_fails(times(&["30.02.2020"], &orders()), &["line 2", "30.02.2020"]);
    assert_fails(times(&["45366.5"], &orders()), &["--time-format excel"]);
    let days = orders_with(|mapping| mapping.time_format = Some("excel".into()));
    assert_eq!(times(&["45366.5"], &days).unwrap(), ["2024-03-15T12:00:00Z"]);
}

#[test]
fn a_skipped_time_moves_forward_and_a_repeated_one_needs_a_flag() {
    let mut berlin = orders_with(|mapping| mapping.timezone = Some("Europe/Berlin".into()));
    assert_eq!(times(&["31.03.2024 02:30"], &berlin).unwrap(), ["2024-03-31T01:30:00Z"]);
    assert_fails(times(&["27.10.2024 02:30"], &berlin), &["line 2", "--repeated-time"]);
    for (which, time) in [("first", "2024-10-27T00:30:00Z"), ("second", "2024-10-27T01:30:00Z")] {
        berlin.mapping.repeated_time = Some(which.into());
        assert_eq!(times(&["27.10.2024 02:30"], &berlin).unwrap(), [time]);
    }
}

#[test]
fn a_column_shows_its_decimal_mark() {
    for cells in
        [["1.234", "-12,5"], ["1,234", "-12.5"], ["1 234,0", "-12,5"], ["1'234.0", "-12.5"]]
    {
        assert_eq!(amounts(&cells, &orders()).unwrap(), ["1234.0", "-12.5"], "{cells:?}");
    }
    assert_eq!(amounts(&["1,2,3", "4,5"], &orders()).unwrap(), ["1,2,3", "4,5"]);
}

#[test]
fn a_number_with_two_meanings_needs_the_flag() {
    for cells in [["1,234", "5"], ["1.234", "5"], ["1.5", "2,5"]] {
        assert_fails(amounts(&cells, &orders()), &["column 'n'", "--decimal comma"]);
    }
    let with = |mark: &str| orders_with(|mapping| mapping.decimal = Some(mark.into()));
    assert_eq!(amounts(&["1,234"], &with("comma")).unwrap(), ["1.234"]);
    assert_eq!(amounts(&["1,234"], &with("point")).unwrap(), ["1234"]);
}

#[test]
fn long_ids_keep_every_digit() {
    let id = "1234567890123456789012345678901234567890123";
    for file in [
        format!("id,order,at,n\n1,{id},1,9007199254740993"),
        format!(r#"{{"id":1,"order":{id},"at":1,"n":9007199254740993}}"#),
    ] {
        let shop = Shop::new();
        shop.load(&file);
        shop.expect("SELECT entity_id, n FROM orders", &[&format!("{id}|9007199254740993")]);
    }
}

#[test]
fn chinese_files_need_only_their_encoding() {
    let file = b"\xb6\xa9\xb5\xa5,at,\xbd\xf0\xb6\xee\nO1,2020\xc4\xea2\xd4\xc229\xc8\xd5,5\n";
    let mut options = orders_with(|mapping| {
        mapping.id = Vec::new();
        mapping.entity_id = vec!["订单".into()];
    });
    let shop = Shop::new();
    assert_fails(shop.try_import(file, &options), &["--encoding"]);
    options.mapping.encoding = Some("gbk".into());
    shop.try_import(file, &options).unwrap();
    shop.expect("SELECT business_time, 金额 FROM history.orders", &["2020-02-29T00:00:00Z|5"]);
}
