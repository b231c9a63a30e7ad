//! This module reads Debezium's envelopes, bare or with their schema. Only the schema tells
//! decimals and times from bytes and counts.

use reprise_model::json::{self, Member};
use reprise_model::{Error, Result};

use super::logical_types::Schema;
use super::{Change, Operation, Row, Table, Wants, binlog_position, row_of, unknown};
use crate::rows::{member, text};

/// These members of `source` place a change in its database's log.
const POSITIONS: [&str; 6] = ["pos", "lsn", "change_lsn", "scn", "ord", "vgtid"];
const PLACES_WITHIN: [&str; 3] = ["file", "row", "event_serial_no"];
/// Oracle gives many changes one SCN, and tells them apart by these.
const PLACES_WITHIN_SCN: [&str; 2] = ["rs_id", "ssn"];

/// In a column of text, this stands for a long value that did not change.
const UNAVAILABLE: &str = r#""__debezium_unavailable_value""#;
/// Other types have their own forms of [`UNAVAILABLE`]: bytes in each encoding, arrays, UUIDs and
/// maps. They are listed without blanks.
const UNAVAILABLE_MARKS: [&str; 11] = [
    r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#,
    r#""5f5f646562657a69756d5f756e617661696c61626c655f76616c7565""#,
    r#"["__debezium_unavailable_value"]"#,
    r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    r#"["5f5f646562657a69756d5f756e617661696c61626c655f76616c7565"]"#,
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
    r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
    r#""b68a35a7-17ad-35b3-af2a-ae46edb4545a""#,
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
    r#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#,
    UNAVAILABLE,
];

pub fn is_one(members: &[Member<'_>]) -> bool {
    let is_envelope = |members: &[Member<'_>]| {
        ["op", "source"].iter().all(|name| member(members, name).is_some())
            && members.iter().any(|member| member.name == "before" || member.name == "after")
    };
    is_envelope(members)
        || wrapped(members)
            .is_some_and(|inner| json::members(inner).is_ok_and(|inner| is_envelope(&inner)))
}

fn wrapped<'a>(members: &[Member<'a>]) -> Option<&'a str> {
    let raw =
        |name: &str| members.iter().find(|member| member.name == name).map(|member| member.raw);
    raw("schema").and(raw("payload"))
}

pub(super) fn changes(members: &[Member<'_>], wants: Wants<'_>) -> Result<Vec<Change>> {
    let Some(payload) = wrapped(members) else { return read(members, &Schema::default(), wants) };
    if payload == "null" {
        return Ok(Vec::new());
    }
    let schema = member(members, "schema")
        .map_or(Ok(Schema::default()), |schema| serde_json::from_str(schema.raw));
    read(
        &json::members(payload)?,
        &schema.map_err(|error| Error::invalid(error).at("schema"))?,
        wants,
    )
}

fn read(members: &[Member<'_>], schema: &Schema, wants: Wants<'_>) -> Result<Vec<Change>> {
    let source =
        member(members, "source").map_or(Ok(Vec::new()), |source| json::members(source.raw))?;
    let table = Table::new(text(&source, "db"), text(&source, "schema"), text(&source, "table"));
    let is_snapshot = !matches!(text(&source, "snapshot"), "" | "false");
    let is_about = |names: [&str; 2]| names.iter().any(|name| member(members, name).is_some());
    let is_heartbeat = members.iter().all(|member| member.name == "ts_ms");
    let operation = match text(members, "op") {
        "" if !is_snapshot && drops_a_table(members) && wants(&table) => Operation::Truncate,
        "" if is_heartbeat
            || is_about(["ddl", "tableChanges"])
            || is_about(["status", "data_collections"]) =>
        {
            return Ok(Vec::new());
        }
        "" => return Err(Error::invalid("the line is no change from Debezium")),
        _ if !wants(&table) => return Ok(Vec::new()),
        "m" => return Ok(Vec::new()),
        "t" => Operation::Truncate,
        "r" => Operation::Snapshot,
        "c" if is_snapshot => Operation::Snapshot,
        "c" => Operation::Insert,
        "u" => Operation::Update,
        "d" => Operation::Delete,
        other => return Err(unknown(other)),
    };
    let stamp = [text(&source, "ts_ms"), text(members, "ts_ms")]
        .into_iter()
        .find(|stamp| !stamp.is_empty() && stamp.parse() != Ok(0.0));
    let time = match stamp.unwrap_or_default().parse::<i64>() {
        // MySQL's log has whole seconds, so a change just after a snapshot would seem to precede it.
        Ok(millis) if operation == Operation::Snapshot && member(&source, "pos").is_some() => {
            (millis / 1000).to_string()
        }
        _ => stamp.unwrap_or_default().to_owned(),
    };
    let mut change = Change {
        operation,
        table,
        time,
        identity: identity(&source, &PLACES_WITHIN_SCN),
        position: position(&source, operation),
        may_be_partial: member(&source, "lsn").or(member(&source, "scn")).is_some(),
        ..Change::default()
    };
    let mut former = Change { identity: identity(&source, &[]), ..change.clone() };
    if operation == Operation::Delete {
        let before = image(members, schema, "before")?;
        change.row = before.row;
        former.row = before.former;
    } else {
        let after = image(members, schema, "after")?;
        change.row = after.row;
        change.unchanged = after.unchanged;
        former.row = after.former;
        let before = image(members, schema, "before")?;
        change.old = before.row;
        former.old = before.former;
    }
    if (&former.row, &former.old, &former.identity) != (&change.row, &change.old, &change.identity)
    {
        change.former = Some(Box::new(former));
    }
    Ok(vec![change])
}

fn drops_a_table(members: &[Member<'_>]) -> bool {
    let changes = member(members, "tableChanges").and_then(|it| json::raw_elements(it.raw).ok());
    let is_drop = |change: &str| json::members(change).is_ok_and(|it| text(&it, "type") == "DROP");
    changes.unwrap_or_default().into_iter().any(is_drop)
}

/// An envelope has an image of its row from before the change, and one from after it.
struct Image {
    row: Row,
    /// The first release read the row so.
    former: Row,
    /// These columns kept their values, and were not sent.
    unchanged: Vec<String>,
}

fn image(members: &[Member<'_>], schema: &Schema, part: &str) -> Result<Image> {
    let mut row = Row::new();
    let mut former = Row::new();
    let mut unchanged = Vec::new();
    let types = schema.field(part);
    for (name, raw) in row_of(members, part)? {
        let column = types.and_then(|types| types.field(&name));
        if raw != UNAVAILABLE {
            let decoded = column.and_then(|column| column.decode_as_first_release(&raw));
            former.push((name.clone(), decoded.unwrap_or_else(|| raw.clone())));
        }
        if is_unavailable(&raw) {
            unchanged.push(name);
        } else {
            let decoded = column.and_then(|column| column.decode(&raw));
            row.push((name, decoded.unwrap_or(raw)));
        }
    }
    Ok(Image { row, former, unchanged })
}

fn is_unavailable(raw: &str) -> bool {
    let is_it = |marker: &&str| {
        raw.len() >= marker.len()
            && raw.bytes().filter(|byte| !byte.is_ascii_whitespace()).eq(marker.bytes())
    };
    UNAVAILABLE_MARKS.iter().any(is_it)
}

/// `more` are further members that count if the source has them.
fn identity(source: &[Member<'_>], more: &[&str]) -> Option<String> {
    if POSITIONS.iter().all(|name| member(source, name).is_none()) {
        return None;
    }
    let more = more.iter().filter(|name| member(source, name).is_some());
    let names = POSITIONS.iter().chain(&PLACES_WITHIN).chain(more);
    Some(names.map(|name| text(source, name)).collect::<Vec<_>>().join(":"))
}

/// Returns the place of a change among the commits of its database.
fn position(source: &[Member<'_>], operation: Operation) -> Option<Vec<u64>> {
    let number = |name: &str| text(source, name).parse::<u64>().ok();
    // The rows of an incremental snapshot are read beside the log.
    if text(source, "snapshot") == "incremental" {
        return None;
    }
    if let Some(lsn) = number("lsn") {
        // A transaction that was open during a snapshot wrote before it, and commits after it. The
        // sequence starts with the commit before this one, which the first change lacks.
        let sequence = member(source, "sequence").filter(|_| operation != Operation::Snapshot);
        let Some(sequence) = sequence else { return Some(vec![lsn]) };
        let last_commit =
            json::elements(sequence.value.text()).ok()?.first()?.text().parse().ok()?;
        return Some(vec![lsn.max(last_commit)]);
    }
    if let Some(scn) = number("commit_scn").or(number("scn")) {
        return Some(vec![scn]);
    }
    if member(source, "commit_lsn").is_some() {
        let parts = text(source, "commit_lsn").split(':');
        return parts.map(|part| u64::from_str_radix(part, 16).ok()).collect();
    }
    let mut position = binlog_position(text(source, "file"), text(source, "pos"))?;
    position.extend(number("row"));
    Some(position)
}
