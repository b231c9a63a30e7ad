//! Maxwell's messages. Their times are seconds.

use reprise_model::json::Member;
use reprise_model::{Error, Result};

use super::{Change, Operation, names_in, row_of, unknown};
use crate::rows::text;

pub(super) fn changes(members: &[Member<'_>], wants: &dyn Fn(&str) -> bool) -> Result<Vec<Change>> {
    let text = |name: &str| text(members, name);
    let operation = match text("type") {
        "" => return Err(Error::invalid("the line is no change from Maxwell")),
        _ if !wants(text("table")) => return Ok(Vec::new()),
        "bootstrap-insert" => Operation::Snapshot,
        "insert" => Operation::Insert,
        "update" => Operation::Update,
        "delete" => Operation::Delete,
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
    let has_position =
        !(text("xid").is_empty() || (text("xoffset").is_empty() && text("commit").is_empty()));
    Ok(vec![Change {
        operation,
        database: text("database").to_owned(),
        table: text("table").to_owned(),
        row: row_of(members, "data")?,
        old: row_of(members, "old")?,
        key: names_in(members, "primary_key_columns"),
        time: text("ts").to_owned(),
        position: has_position.then(|| format!("{}:{}", text("xid"), text("xoffset"))),
    }])
}
