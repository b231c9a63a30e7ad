//! Protobuf can encode one message in several ways. So messages are compared after decoding,
//! whatever the order of their fields and map entries.

use prost_reflect::{DynamicMessage, Value};

pub fn messages(one: &DynamicMessage, other: &DynamicMessage) -> bool {
    let same_fields = one.fields().count() == other.fields().count()
        && one
            .fields()
            .zip(other.fields())
            .all(|(one, other)| one.0 == other.0 && values(one.1, other.1));
    let unknown = |message: &DynamicMessage| {
        let mut fields: Vec<_> = message.unknown_fields().cloned().collect();
        fields.sort_by_key(|field| field.number());
        fields
    };
    same_fields && unknown(one) == unknown(other) && one.extensions().eq(other.extensions())
}

fn values(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::F32(one), Value::F32(other)) => one.to_bits() == other.to_bits(),
        (Value::F64(one), Value::F64(other)) => one.to_bits() == other.to_bits(),
        (Value::Message(one), Value::Message(other)) => messages(one, other),
        (Value::List(one), Value::List(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| values(one, other))
        }
        (Value::Map(one), Value::Map(other)) => {
            one.len() == other.len()
                && one
                    .iter()
                    .all(|(key, one)| other.get(key).is_some_and(|other| values(one, other)))
        }
        _ => one == other,
    }
}
