//! An Iceberg table's schema and metadata file.
//!
//! The JSON is written here because the `iceberg` crate's builder gives a new table fresh field
//! ids and reads the wall clock, and our files already carry their ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use iceberg::spec::{MapType, NestedField, PrimitiveType, Schema, Type};
use reprise_model::fields::Fields;
use reprise_model::{Error, Result};
use serde::Serialize;
use serde_json::json;

use super::ledger::{Ledger, Snapshot};
use crate::archive::columns::{self, Header, TAG_KEY_ID, TAG_VALUE_ID, UTC};
use crate::catalog::Table;

/// Columns are only added, so their number serves as the schema's id.
pub fn schema(fields: &Fields) -> Result<Schema> {
    let header = Header::ALL.map(|header| {
        NestedField::new(
            header as i32,
            header.name(),
            iceberg_type(&header.data_type(UTC)),
            header.is_required(),
        )
    });
    let parts = fields.parts().into_iter().map(|part| {
        NestedField::optional(
            part.id,
            &part.column,
            iceberg_type(&columns::storage_type(part.storage)),
        )
    });
    let columns: Vec<_> = header.into_iter().chain(parts).map(Arc::new).collect();
    Schema::builder()
        .with_schema_id(columns.len() as i32)
        .with_fields(columns)
        .build()
        .map_err(Error::bug)
}

fn iceberg_type(data_type: &DataType) -> Type {
    Type::Primitive(match data_type {
        DataType::Boolean => PrimitiveType::Boolean,
        DataType::Int32 => PrimitiveType::Int,
        DataType::Int64 => PrimitiveType::Long,
        DataType::Float64 => PrimitiveType::Double,
        DataType::Decimal128(precision, scale) => {
            PrimitiveType::Decimal { precision: u32::from(*precision), scale: *scale as u32 }
        }
        DataType::Timestamp(..) => PrimitiveType::Timestamptz,
        DataType::Binary => PrimitiveType::Binary,
        DataType::Map(..) => {
            let key = NestedField::map_key_element(TAG_KEY_ID, PrimitiveType::String.into());
            return Type::Map(MapType::new(
                key.into(),
                NestedField::map_value_element(TAG_VALUE_ID, PrimitiveType::String.into(), false)
                    .into(),
            ));
        }
        _ => PrimitiveType::String,
    })
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct SnapshotJson {
    snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_snapshot_id: Option<i64>,
    sequence_number: u64,
    timestamp_ms: i64,
    manifest_list: String,
    schema_id: i32,
    summary: BTreeMap<&'static str, String>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct LogEntry {
    snapshot_id: i64,
    timestamp_ms: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct TableJson {
    #[serde(flatten)]
    settings: serde_json::Value,
    snapshots: Vec<SnapshotJson>,
    snapshot_log: Vec<LogEntry>,
}

pub fn table(
    ledger: &Ledger,
    schema: &Schema,
    entity_type: &str,
    epoch: u64,
    updated_ms: i64,
) -> Result<Vec<u8>> {
    let current = ledger.snapshots.last().ok_or_else(|| Error::bug("a table has no snapshot"))?;
    let settings = json!({
        "format-version": 2,
        "table-uuid": uuid::Uuid::from_u64_pair(ledger.table as u64, epoch).to_string(),
        "location": ledger.uri(&Table::folder(ledger.table)),
        "last-sequence-number": current.number,
        "last-updated-ms": updated_ms,
        "last-column-id": schema.highest_field_id(),
        "current-schema-id": schema.schema_id(),
        "schemas": [schema],
        "default-spec-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "last-partition-id": 999,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": {
            "reprise.entity-type": entity_type,
            // Older releases of Spark's vectorised reader cannot read Parquet's delta encoding.
            "read.parquet.vectorization.enabled": "false",
            // Other engines must not delete files that Reprise needs.
            "gc.enabled": "false",
        },
        "current-snapshot-id": current.id,
        "refs": {"main": {"snapshot-id": current.id, "type": "branch"}},
        "metadata-log": [],
    });
    let table = TableJson {
        settings,
        snapshots: ledger
            .snapshots
            .iter()
            .map(|snapshot| snapshot_json(ledger, snapshot, schema))
            .collect(),
        snapshot_log: ledger
            .snapshots
            .iter()
            .map(|snapshot| LogEntry {
                snapshot_id: snapshot.id,
                timestamp_ms: snapshot.timestamp_ms,
            })
            .collect(),
    };
    serde_json::to_vec(&table).map_err(Error::bug)
}

fn snapshot_json(ledger: &Ledger, snapshot: &Snapshot, schema: &Schema) -> SnapshotJson {
    let counts = [
        ("added-data-files", snapshot.added.files),
        ("added-records", snapshot.added.rows),
        ("deleted-data-files", snapshot.removed.files),
        ("deleted-records", snapshot.removed.rows),
        ("total-data-files", snapshot.total.files),
        ("total-records", snapshot.total.rows),
        ("total-files-size", snapshot.total.bytes),
    ];
    let counts = counts
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(name, count)| (name, count.to_string()));
    SnapshotJson {
        snapshot_id: snapshot.id,
        parent_snapshot_id: snapshot.parent,
        sequence_number: snapshot.number,
        timestamp_ms: snapshot.timestamp_ms,
        manifest_list: ledger.uri(&ledger.list_name(snapshot.number)),
        schema_id: schema.schema_id(),
        summary: counts.chain([("operation", snapshot.operation().to_owned())]).collect(),
    }
}
