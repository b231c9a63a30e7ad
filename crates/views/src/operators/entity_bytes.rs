//! This module encodes an entity's states and events for a view's stored state. A change to the
//! encoding needs a new `STATE_FORMAT`.

use datafusion::common::ScalarValue;
use reprise_query::fold::{Event, State};

use crate::bytes::{Put, Reader};

pub fn write_state(state: &State) -> Vec<u8> {
    let mut bytes =
        crate::bytes::of_numbers(&[state.event_count, state.first_micros, state.since_micros]);
    bytes.put_optional(state.machine_state.as_deref().map(str::as_bytes));
    write_values(&mut bytes, &state.last_headers);
    for field in &state.fields {
        write_values(&mut bytes, &field.values);
        write_overflow(&mut bytes, &field.overflow, &field.overflow_event);
    }
    bytes
}

pub fn read_state(reader: &mut Reader<'_>, mut state: State) -> State {
    state.event_count = reader.number();
    state.first_micros = reader.number();
    state.since_micros = reader.number();
    state.machine_state = reader.text();
    state.last_headers = read_values(reader);
    for field in &mut state.fields {
        field.values = read_values(reader);
        (field.overflow, field.overflow_event) = read_overflow(reader);
    }
    state
}

pub fn write_event(event: &Event) -> Vec<u8> {
    let sets_state = event.machine_state.is_some();
    let mut bytes =
        crate::bytes::of_numbers(&[event.micros, event.deletes.into(), sets_state.into()]);
    if let Some(state) = &event.machine_state {
        bytes.put_optional(state.as_deref().map(str::as_bytes));
    }
    write_values(&mut bytes, &event.headers);
    for (slot, value, overflow) in &event.fields {
        bytes.put_number(*slot as i64);
        write_value(&mut bytes, value);
        write_overflow(&mut bytes, overflow, &event.id);
    }
    bytes
}

pub fn read_event(reader: &mut Reader<'_>) -> Event {
    let micros = reader.number();
    let deletes = reader.number() != 0;
    let machine_state = (reader.number() != 0).then(|| reader.text());
    let mut event = Event {
        micros,
        deletes,
        machine_state,
        headers: read_values(reader),
        fields: Vec::new(),
        id: None,
    };
    while !reader.0.is_empty() {
        let slot = reader.number() as usize;
        let value = read_value(reader);
        let (overflow, id) = read_overflow(reader);
        event.fields.push((slot, value, overflow));
        event.id = id.or(event.id);
    }
    event
}

fn write_overflow(bytes: &mut Vec<u8>, text: &Option<String>, event_id: &Option<String>) {
    bytes.put_optional(text.as_deref().map(str::as_bytes));
    if text.is_some() {
        bytes.put_optional(event_id.as_deref().map(str::as_bytes));
    }
}

fn read_overflow(reader: &mut Reader<'_>) -> (Option<String>, Option<String>) {
    let text = reader.text();
    let event_id = text.as_ref().and_then(|_| reader.text());
    (text, event_id)
}

fn write_values(bytes: &mut Vec<u8>, values: &[ScalarValue]) {
    bytes.put_number(values.len() as i64);
    values.iter().for_each(|value| write_value(bytes, value));
}

fn read_values(reader: &mut Reader<'_>) -> Vec<ScalarValue> {
    (0..reader.number()).map(|_| read_value(reader)).collect()
}

/// Writes a tag and the value. The tags cover all types that fields and the shown headers have. A
/// null number loses its type, because the fold asks only whether it is null.
fn write_value(bytes: &mut Vec<u8>, value: &ScalarValue) {
    let mut put = |numbers: &[i64]| numbers.iter().for_each(|number| bytes.put_number(*number));
    match value {
        ScalarValue::Boolean(Some(value)) => put(&[1, (*value).into()]),
        ScalarValue::Int64(Some(value)) => put(&[2, *value]),
        ScalarValue::Float64(Some(value)) => put(&[3, value.to_bits() as i64]),
        ScalarValue::TimestampMicrosecond(Some(value), _) => put(&[4, *value]),
        ScalarValue::Decimal128(Some(value), digits, scale) => {
            put(&[5, (value >> 64) as i64, *value as i64, (*digits).into(), (*scale).into()])
        }
        ScalarValue::Utf8(text) => {
            put(&[6]);
            bytes.put_optional(text.as_deref().map(str::as_bytes));
        }
        ScalarValue::Int16(Some(value)) => put(&[7, (*value).into()]),
        ScalarValue::Int32(Some(value)) => put(&[8, (*value).into()]),
        ScalarValue::Float32(Some(value)) => put(&[9, value.to_bits().into()]),
        ScalarValue::Date32(Some(value)) => put(&[10, (*value).into()]),
        _ => put(&[0]),
    }
}

fn read_value(reader: &mut Reader<'_>) -> ScalarValue {
    match reader.number() {
        1 => (reader.number() != 0).into(),
        2 => reader.number().into(),
        3 => f64::from_bits(reader.number() as u64).into(),
        4 => ScalarValue::TimestampMicrosecond(Some(reader.number()), None),
        5 => {
            let value = i128::from(reader.number()) << 64 | i128::from(reader.number() as u64);
            ScalarValue::Decimal128(Some(value), reader.number() as u8, reader.number() as i8)
        }
        6 => ScalarValue::Utf8(reader.text()),
        7 => (reader.number() as i16).into(),
        8 => (reader.number() as i32).into(),
        9 => f32::from_bits(reader.number() as u32).into(),
        10 => ScalarValue::Date32(Some(reader.number() as i32)),
        _ => ScalarValue::Null,
    }
}
