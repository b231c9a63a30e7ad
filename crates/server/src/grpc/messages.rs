//! Converts between the engine's values and Protobuf messages.

use reprise_engine::{ColumnType, Outcome, Page, Receipt, Value};
use reprise_model::proto::value::Kind;
use reprise_model::{Result, proto, wire};

pub fn append_response(receipt: Receipt) -> proto::AppendResponse {
    let answers = receipt.answers.into_iter().map(|answer| proto::EventAnswer {
        outcome: match answer.outcome {
            Outcome::Duplicate => proto::Outcome::Duplicate,
            Outcome::Rejected => proto::Outcome::Rejected,
            _ => proto::Outcome::Appended,
        }
        .into(),
        event_id: answer.event_id,
        position: answer.position.0,
        version: answer.version.0,
        record_time: Some(wire::timestamp(answer.record_time.into())),
        shard_sequence: answer.shard_sequence,
    });
    proto::AppendResponse {
        version: receipt.version.0,
        answers: answers.collect(),
        warnings: receipt.warnings,
    }
}

pub fn table(names: &[String], types: &[ColumnType], rows: Vec<Vec<Value>>) -> proto::Table {
    let column = |(name, kind): (&String, &ColumnType)| proto::Column {
        name: name.clone(),
        r#type: kind.name().to_owned(),
    };
    proto::Table {
        columns: names.iter().zip(types).map(column).collect(),
        rows: rows
            .into_iter()
            .map(|row| proto::Row { values: row.into_iter().map(value).collect() })
            .collect(),
        notices: Vec::new(),
    }
}

fn value(value: Value) -> proto::Value {
    let kind = match value {
        Value::Null => return proto::Value::default(),
        Value::Bool(value) => Kind::Bool(value),
        Value::Integer(value) => Kind::Integer(value),
        Value::Decimal(digits) => Kind::Decimal(digits),
        Value::Float(value) => Kind::Float(value),
        Value::Text(text) => Kind::Text(text),
        Value::Time(text) => Kind::Time(text),
        other => Kind::Json(other.to_json()),
    };
    proto::Value { kind: Some(kind) }
}

pub fn parameter(value: proto::Value) -> Result<Value> {
    Ok(match value.kind {
        None => Value::Null,
        Some(Kind::Bool(value)) => Value::Bool(value),
        Some(Kind::Integer(value)) => Value::Integer(value),
        Some(Kind::Decimal(digits)) => Value::Decimal(digits),
        Some(Kind::Float(value)) => Value::Float(value),
        Some(Kind::Text(text)) => Value::Text(text),
        Some(Kind::Time(text)) => Value::Time(text),
        Some(Kind::Json(text)) => reprise_engine::parameter(&text)?,
    })
}

pub fn page(page: Page) -> proto::SubscribeResponse {
    let changes = page.changes.map(|changes| proto::ViewChanges {
        version: changes.version.0,
        table: Some(table(&changes.columns, &changes.types, changes.rows)),
        is_complete: changes.is_complete,
    });
    proto::SubscribeResponse {
        events: page.events.into_iter().map(Into::into).collect(),
        changes,
        cursor: page.cursor.unwrap_or_default(),
    }
}
