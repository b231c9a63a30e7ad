//! Debezium's envelopes, bare or with their schema. Only the schema tells decimals and times
//! from bytes and counts.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::DateTime;
use reprise_model::json::{self, Json, Member};
use reprise_model::value::Number;
use reprise_model::{Error, Result};
use serde::Deserialize;

use super::{Change, Operation, Row, row_of, truncated, unknown};
use crate::rows::{member, text};

/// The members of `source` that place a change in its database's log.
const POSITIONS: [&str; 6] = ["pos", "lsn", "change_lsn", "scn", "ord", "vgtid"];
const PLACES_WITHIN: [&str; 3] = ["file", "row", "event_serial_no"];
/// Stands for a long value that did not change.
const UNAVAILABLE: &str = "\"__debezium_unavailable_value\"";

/// A Kafka Connect schema.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    field: String,
    name: Option<String>,
    fields: Vec<Schema>,
    parameters: std::collections::HashMap<String, String>,
}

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

pub(super) fn changes(members: &[Member<'_>], wants: &dyn Fn(&str) -> bool) -> Result<Vec<Change>> {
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

fn read(
    members: &[Member<'_>],
    schema: &Schema,
    wants: &dyn Fn(&str) -> bool,
) -> Result<Vec<Change>> {
    let source =
        member(members, "source").map_or(Ok(Vec::new()), |source| json::members(source.raw))?;
    let (table, is_snapshot) =
        (text(&source, "table"), !matches!(text(&source, "snapshot"), "" | "false"));
    let is_about = |names: [&str; 2]| names.iter().any(|name| member(members, name).is_some());
    let is_heartbeat = members.iter().all(|member| member.name == "ts_ms");
    let operation = match text(members, "op") {
        "" if is_heartbeat
            || is_about(["ddl", "tableChanges"])
            || is_about(["status", "data_collections"]) =>
        {
            return Ok(Vec::new());
        }
        "" => return Err(Error::invalid("the line is no change from Debezium")),
        _ if !wants(table) => return Ok(Vec::new()),
        "m" => return Ok(Vec::new()),
        "t" => return Err(truncated(table)),
        "r" => Operation::Snapshot,
        "c" if is_snapshot => Operation::Snapshot,
        "c" => Operation::Insert,
        "u" => Operation::Update,
        "d" => Operation::Delete,
        other => return Err(unknown(other)),
    };
    let row = |name: &str| -> Result<Row> {
        let columns = schema
            .fields
            .iter()
            .find(|part| part.field == name)
            .map_or(&[][..], |part| &part.fields);
        let available = row_of(members, name)?.into_iter().filter(|(_, raw)| raw != UNAVAILABLE);
        let decode = |(name, raw): (String, String)| {
            let decoded = columns
                .iter()
                .find(|column| column.field == name)
                .and_then(|column| column.decode(&raw));
            (name, decoded.unwrap_or(raw))
        };
        Ok(available.map(decode).collect())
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
    let has_position = POSITIONS.iter().any(|name| member(&source, name).is_some());
    let position = POSITIONS.iter().chain(&PLACES_WITHIN).map(|name| text(&source, name));
    let is_delete = operation == Operation::Delete;
    Ok(vec![Change {
        operation,
        database: text(&source, "db").to_owned(),
        table: table.to_owned(),
        row: row(if is_delete { "before" } else { "after" })?,
        old: if is_delete { Row::new() } else { row("before")? },
        key: Vec::new(),
        time,
        position: has_position.then(|| position.collect::<Vec<_>>().join(":")),
    }])
}

impl Schema {
    /// A value of a logical type, as the JSON of what it means.
    fn decode(&self, raw: &str) -> Option<String> {
        let clock = |time: Option<DateTime<_>>| Some(json::string(&time?.naive_utc().to_string()));
        match self.name.as_deref()?.rsplit('.').next()? {
            "Decimal" => decimal(raw, self.parameters.get("scale")?),
            "VariableScaleDecimal" => {
                let parts = json::members(raw).ok()?;
                decimal(member(&parts, "value")?.raw, text(&parts, "scale"))
            }
            "Date" => {
                let midnight =
                    DateTime::from_timestamp(raw.parse::<i64>().ok()?.checked_mul(86_400)?, 0)?;
                Some(json::string(&midnight.date_naive().to_string()))
            }
            "Timestamp" => clock(DateTime::from_timestamp_millis(raw.parse().ok()?)),
            "MicroTimestamp" => clock(DateTime::from_timestamp_micros(raw.parse().ok()?)),
            "NanoTimestamp" => clock(Some(DateTime::from_timestamp_nanos(raw.parse().ok()?))),
            _ => None,
        }
    }
}

/// From the base64 of its unscaled value, in two's complement with the high byte first.
fn decimal(raw: &str, scale: &str) -> Option<String> {
    let Json::String(text) = Json::parse(raw).ok()? else { return None };
    let bytes = BASE64.decode(&*text).ok().filter(|bytes| bytes.len() <= size_of::<i128>())?;
    let sign = if *bytes.first()? >= 0x80 { -1 } else { 0 };
    let unscaled = bytes.iter().fold(sign, |high: i128, byte| high << 8 | i128::from(*byte));
    Some(
        Number::parse(&format!("{unscaled}e{}", scale.parse::<i16>().ok()?.checked_neg()?))?
            .to_string(),
    )
}
