//! This module reads Canal's flat messages. One holds several rows, and all their values are
//! strings.

use reprise_model::json::{self, Json, Member};
use reprise_model::value::Number;
use reprise_model::{Error, Result};

use super::{Change, Operation, Row, Table, Wants, names_in, row, row_of, unknown};
use crate::rows::{member, text};

/// These are the numeric types of `java.sql.Types`.
const NUMBER_TYPES: [&str; 9] = ["-6", "-5", "2", "3", "4", "5", "6", "7", "8"];

pub(super) fn changes(members: &[Member<'_>], wants: Wants<'_>) -> Result<Vec<Change>> {
    let table = Table::new(text(members, "database"), "", text(members, "table"));
    let time = text(members, "es").to_owned();
    let operation = match text(members, "type") {
        "" => return Err(Error::invalid("the line is no change from Canal")),
        _ if !wants(&table) => return Ok(Vec::new()),
        // Canal says ERASE for a dropped table.
        "TRUNCATE" | "ERASE" if !table.name.is_empty() => {
            let operation = Operation::Truncate;
            return Ok(vec![Change { operation, table, time, ..Change::default() }]);
        }
        _ if text(members, "isDdl") == "true" => return Ok(Vec::new()),
        "QUERY" | "MHEARTBEAT" | "GTID" | "XACOMMIT" | "XAROLLBACK" | "TIDB_WATERMARK" => {
            return Ok(Vec::new());
        }
        "INIT" => Operation::Snapshot,
        "INSERT" => Operation::Insert,
        "UPDATE" => Operation::Update,
        "DELETE" => Operation::Delete,
        other => return Err(unknown(other)),
    };
    let types = row_of(members, "sqlType")?;
    let rows = |name: &str| -> Result<Vec<Row>> {
        let objects =
            member(members, name).map_or(Ok(Vec::new()), |rows| json::raw_elements(rows.raw))?;
        objects
            .into_iter()
            .map(|object| row(object)?.into_iter().map(|column| typed(column, &types)).collect())
            .collect()
    };
    let mut old = rows("old").map_err(|error| error.at("old"))?.into_iter();
    // A change has no identity: `id` counts batches, and starts anew when Canal does.
    let change = |row: Row| Change {
        operation,
        table: table.clone(),
        row,
        old: old.next().unwrap_or_default(),
        key: names_in(members, "pkNames"),
        time: time.clone(),
        ..Change::default()
    };
    Ok(rows("data").map_err(|error| error.at("data"))?.into_iter().map(change).collect())
}

fn typed((name, raw): (String, String), types: &Row) -> Result<(String, String)> {
    let is_number =
        types.iter().any(|(column, code)| *column == name && NUMBER_TYPES.contains(&code.as_str()));
    let number = match Json::parse(&raw)? {
        Json::String(text)
            if is_number && Number::parse(&text).is_some() && Json::parse(&text).is_ok() =>
        {
            Some(text.into_owned())
        }
        _ => None,
    };
    Ok((name, number.unwrap_or(raw)))
}
