//! This module serialises a schema for `#[serde(with)]`, so that a plan can be sent to a worker.

use arrow::datatypes::{Schema, SchemaRef};
use datafusion_proto::protobuf;
use prost::Message;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

pub fn serialize<S: Serializer>(schema: &SchemaRef, to: S) -> Result<S::Ok, S::Error> {
    let message = protobuf::Schema::try_from(&**schema).map_err(ser::Error::custom)?;
    message.encode_to_vec().serialize(to)
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SchemaRef, D::Error> {
    let bytes = Vec::<u8>::deserialize(from)?;
    let message = protobuf::Schema::decode(&bytes[..]).map_err(de::Error::custom)?;
    Schema::try_from(&message).map(SchemaRef::new).map_err(de::Error::custom)
}
