//! This module builds the `system` tables about sources and sinks.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use reprise_model::connector::{ConnectorState, DeadLetter, Role};
use reprise_model::message::{Blob, Offset};
use reprise_model::{Error, Result, json};
use reprise_store::Catalog;
use reprise_store::column_of::{longs, texts};

fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    let columns = columns.into_iter().map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::bug)
}

fn sources(catalog: &Catalog) -> impl Iterator<Item = &Arc<ConnectorState>> {
    catalog.connectors.values().filter(|state| state.connector.role == Role::Source)
}

pub fn connectors(catalog: &Catalog) -> Result<RecordBatch> {
    let states: Vec<_> = catalog.connectors.values().collect();
    let declared = states.iter().map(|state| Some(state.connector.is_declared));
    table([
        ("name", texts(&states, |state| &state.connector.name)),
        ("role", texts(&states, |state| state.connector.role.name())),
        ("url", texts(&states, |state| &state.connector.url)),
        ("options", texts(&states, |state| &state.connector.settings)),
        ("run_by_server", Arc::new(declared.collect::<BooleanArray>())),
        ("dead_letters", longs(&states, |state| Some(state.dead_letters.len() as i64))),
        ("error", texts(&states, |state| state.failure.as_deref().unwrap_or_default())),
        (
            "log_position",
            texts(&states, |state| state.log.as_ref().map_or("", |log| &log.position)),
        ),
        ("held_log_bytes", longs(&states, |state| Some(state.log.as_ref()?.held_bytes? as i64))),
    ])
}

pub fn offsets(catalog: &Catalog) -> Result<RecordBatch> {
    let offsets: Vec<_> = sources(catalog)
        .flat_map(|state| state.offsets.iter().map(|offset| (&state.connector.name, offset)))
        .collect();
    table([
        ("source", texts(&offsets, |(name, _)| name)),
        ("partition_id", longs(&offsets, |(_, (partition, _))| Some(i64::from(**partition)))),
        ("next_offset", longs(&offsets, |(_, (_, offset))| offset.number())),
        ("next_message_id", message_ids(offsets.iter().map(|(_, (_, offset))| **offset))),
    ])
}

pub fn dead_letters(catalog: &Catalog, zone: &str) -> Result<RecordBatch> {
    let letters: Vec<_> = sources(catalog)
        .flat_map(|state| state.dead_letters.iter().map(|letter| (&state.connector.name, letter)))
        .collect();
    let made = |text: fn(&DeadLetter) -> Option<String>| -> ArrayRef {
        Arc::new(letters.iter().map(|(_, letter)| text(letter)).collect::<StringArray>())
    };
    let micros = letters.iter().map(|(_, letter)| letter.message.time_millis?.checked_mul(1000));
    table([
        ("source", texts(&letters, |(name, _)| name)),
        ("topic", texts(&letters, |(_, letter)| &letter.topic)),
        ("partition_id", longs(&letters, |(_, letter)| Some(letter.message.partition.into()))),
        ("message_offset", longs(&letters, |(_, letter)| letter.message.offset.number())),
        ("message_id", message_ids(letters.iter().map(|(_, letter)| letter.message.offset))),
        (
            "message_time",
            Arc::new(micros.collect::<TimestampMicrosecondArray>().with_timezone(zone)),
        ),
        ("error", texts(&letters, |(_, letter)| &letter.error)),
        ("key", made(|letter| letter.message.key.as_ref().map(shown))),
        (
            "headers",
            made(|letter| {
                let headers = letter.message.headers.iter();
                Some(json::object(headers.map(|(name, value)| (name, json::string(&shown(value))))))
            }),
        ),
        ("value", made(|letter| letter.message.value.as_ref().map(shown))),
        ("value_base64", made(|letter| letter.message.value.as_ref().map(Blob::base64))),
    ])
}

fn message_ids(offsets: impl Iterator<Item = Offset>) -> ArrayRef {
    let ids = offsets.map(|offset| offset.number().is_none().then(|| offset.to_string()));
    Arc::new(ids.collect::<StringArray>())
}

fn shown(blob: &Blob) -> String {
    String::from_utf8_lossy(&blob.0).into_owned()
}
