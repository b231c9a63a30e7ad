//! This module reads Maxwell's messages. Their times are seconds.

use reprise_model::json::Member;
use reprise_model::{Error, Result};

use super::{Change, Operation, Table, Wants, binlog_position, names_in, row_of, unknown};
use crate::rows::text;

pub(super) fn changes(members: &[Member<'_>], wants: Wants<'_>) -> Result<Vec<Change>> {
    let text = |name: &str| text(members, name);
    let table = Table::new(text("database"), "", text("table"));
    let time = text("ts").to_owned();
    let position =
        text("position").split_once(':').and_then(|(file, at)| binlog_position(file, at));
    let operation = match text("type") {
        "" => return Err(Error::invalid("the line is no change from Maxwell")),
        _ if !wants(&table) => return Ok(Vec::new()),
        "bootstrap-insert" => Operation::Snapshot,
        "insert" => Operation::Insert,
        "update" => Operation::Update,
        "delete" => Operation::Delete,
        "table-drop" | "table-truncate" => {
            let operation = Operation::Truncate;
            return Ok(vec![Change { operation, table, time, position, ..Change::default() }]);
        }
        other
            if ["bootstrap-", "table-", "database-", "heartbeat"]
                .iter()
                .any(|start| other.starts_with(start)) =>
        {
            return Ok(Vec::new());
        }
        other => return Err(unknown(other)),
    };
    // The last row of a transaction has `commit` in place of an offset.
    let has_identity =
        !(text("xid").is_empty() || (text("xoffset").is_empty() && text("commit").is_empty()));
    let mut change = Change {
        operation,
        table,
        row: row_of(members, "data")?,
        old: row_of(members, "old")?,
        key: names_in(members, "primary_key_columns"),
        time,
        identity: has_identity.then(|| format!("{}:{}", text("xid"), text("xoffset"))),
        position: position.filter(|_| has_identity),
        ..Change::default()
    };
    // With `output_nulls=false`, only `old` shows that a column was cleared.
    let is_missing = |name: &&String| change.row.iter().all(|(other, _)| other != *name);
    let names = change.old.iter().map(|(name, _)| name).filter(is_missing);
    let cleared: Vec<_> = names.map(|name| (name.clone(), "null".to_owned())).collect();
    if !cleared.is_empty() {
        change.former = Some(Box::new(change.clone()));
        change.row.extend(cleared);
    }
    Ok(vec![change])
}
