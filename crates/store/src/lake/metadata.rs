//! Builds an Iceberg table's schema and its metadata file.
//!
//! The JSON is written here because the `iceberg` crate's builder gives a new table fresh field
//! ids and reads the wall clock, and our files already carry their ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema as ArrowSchema};
use iceberg::spec::{MapType, NestedField, PrimitiveType, Schema, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use reprise_model::{Error, Result};
use serde::Serialize;
use serde_json::json;

use super::ledger::{Column, IcebergSnapshot, Ledger};
use crate::archive::columns::{TAG_KEY_ID, TAG_VALUE_ID};

/// Iceberg reserves these two field ids for the columns of a file of deletes.
pub const DELETED_FILE_ID: i32 = 2_147_483_546;
pub const DELETED_ROW_ID: i32 = 2_147_483_545;

pub fn columns(schema: &ArrowSchema) -> Vec<Column> {
    let column = |field: &FieldRef| {
        let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok());
        let column_type = iceberg_type(field.data_type());
        let name = iceberg_name(field.name(), schema);
        Column(NestedField::new(id.unwrap_or(0), name, column_type, !field.is_nullable()))
    };
    schema.fields().iter().map(column).collect()
}

/// Iceberg has these two names for the parts of `tags`. Its readers find a column by its id.
fn iceberg_name(name: &str, schema: &ArrowSchema) -> String {
    let mut name = name.to_owned();
    if ["tags.key", "tags.value"].iter().any(|part| part.eq_ignore_ascii_case(&name)) {
        while schema.fields().iter().any(|field| field.name().eq_ignore_ascii_case(&name)) {
            name.insert_str(0, "payload_");
        }
    }
    name
}

/// A reader may keep schemas by their ids, so the id follows from the columns.
pub fn schema(columns: &[Column]) -> Result<Schema> {
    let id = crc32fast::hash(&serde_json::to_vec(columns).map_err(Error::bug)?) >> 1;
    let fields = columns.iter().map(|column| Arc::new(column.0.clone()));
    Schema::builder().with_schema_id(id as i32).with_fields(fields).build().map_err(Error::bug)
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
        DataType::Float32 => PrimitiveType::Float,
        DataType::Date32 => PrimitiveType::Date,
        DataType::Timestamp(_, None) => PrimitiveType::Timestamp,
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
        "table-uuid": uuid::Uuid::from_u64_pair(xxhash_rust::xxh3::xxh3_64(ledger.root.as_bytes()), epoch).to_string(),
        "location": ledger.uri(&ledger.root),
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

fn snapshot_json(ledger: &Ledger, snapshot: &IcebergSnapshot, schema: &Schema) -> SnapshotJson {
    let data = snapshot.data;
    let deletes = snapshot.deletes;
    let counts = [
        ("added-data-files", data.added.files),
        ("added-records", data.added.rows),
        ("deleted-data-files", data.removed.files),
        ("deleted-records", data.removed.rows),
        ("total-data-files", data.total().files),
        ("total-records", data.total().rows),
        ("total-delete-files", deletes.total().files),
        ("total-position-deletes", deletes.total().rows),
        ("total-files-size", data.total().bytes + deletes.total().bytes),
        ("reprise.version", snapshot.version.0 as u64),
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
