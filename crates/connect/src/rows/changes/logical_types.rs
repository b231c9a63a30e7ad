//! Kafka Connect sends decimals as bytes and times as counts. The logical types in its schema say
//! how to decode them.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{DateTime, Utc};
use num_bigint::BigInt;
use reprise_model::json::{self, Json};
use reprise_model::value::Number;
use serde::Deserialize;

use crate::rows::{member, text};

/// Debezium sends these for PostgreSQL's infinite timestamps, whatever the unit is.
const INFINITY: i64 = 9_223_372_036_825_200_000;
const MINUS_INFINITY: i64 = -9_223_372_036_832_400_000;
/// PostgreSQL's numbers have at most 131,072 digits before the point and 16,383 after it.
const MOST_DECIMAL_BYTES: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    field: String,
    name: Option<String>,
    fields: Vec<Schema>,
    items: Option<Box<Schema>>,
    parameters: HashMap<String, String>,
}

impl Schema {
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.fields.iter().find(|schema| schema.field == name)
    }

    fn logical_type(&self) -> Option<&str> {
        self.name.as_deref()?.rsplit('.').next()
    }

    /// Returns the JSON of what a value means, unless that is the value itself.
    pub fn decode(&self, raw: &str) -> Option<String> {
        if let Some(items) = &self.items {
            let elements = json::raw_elements(raw).ok()?;
            let decoded: Vec<_> = elements.iter().map(|element| items.decode(element)).collect();
            if decoded.iter().all(Option::is_none) {
                return None;
            }
            let each = decoded.iter().zip(elements).map(|(new, old)| new.as_deref().unwrap_or(old));
            return Some(format!("[{}]", each.collect::<Vec<_>>().join(",")));
        }
        let kind = self.logical_type()?;
        let count = raw.parse::<i64>().ok();
        let text = match (kind, count) {
            ("Decimal" | "VariableScaleDecimal", _) => {
                let (bytes, scale) = self.decimal(raw)?;
                return Some(decimal_text(&bytes, scale));
            }
            (_, Some(INFINITY)) if kind.ends_with("Timestamp") => "infinity".to_owned(),
            (_, Some(MINUS_INFINITY)) if kind.ends_with("Timestamp") => "-infinity".to_owned(),
            ("Time", Some(millis)) => clock_text(i128::from(millis) * 1_000_000),
            ("MicroTime", Some(micros)) => clock_text(i128::from(micros) * 1000),
            ("NanoTime", Some(nanos)) => clock_text(nanos.into()),
            _ => calendar_text(kind, count?)?,
        };
        Some(json::string(&text))
    }

    /// The first release decoded no arrays, no times of day, and no decimal of over 16 bytes.
    pub fn decode_as_first_release(&self, raw: &str) -> Option<String> {
        let kind = self.logical_type()?;
        if kind.ends_with("Decimal") {
            let (bytes, scale) = self.decimal(raw)?;
            return short_decimal(&bytes, scale);
        }
        Some(json::string(&calendar_text(kind, raw.parse().ok()?)?))
    }

    /// Returns the unscaled value, in two's complement with the high byte first, and the scale.
    fn decimal(&self, raw: &str) -> Option<(Vec<u8>, i16)> {
        let parse = |value: &str, scale: &str| {
            let Json::String(text) = Json::parse(value).ok()? else { return None };
            let bytes = BASE64.decode(&*text).ok()?;
            let scale = scale.parse().ok()?;
            (1..=MOST_DECIMAL_BYTES).contains(&bytes.len()).then_some((bytes, scale))
        };
        match self.parameters.get("scale") {
            Some(scale) => parse(raw, scale),
            None => {
                let parts = json::members(raw).ok()?;
                parse(member(&parts, "value")?.raw, text(&parts, "scale"))
            }
        }
    }
}

fn calendar_text(kind: &str, count: i64) -> Option<String> {
    let time: DateTime<Utc> = match kind {
        "Date" => {
            let midnight = DateTime::from_timestamp(count.checked_mul(86_400)?, 0)?;
            return Some(midnight.date_naive().to_string());
        }
        "Timestamp" => DateTime::from_timestamp_millis(count)?,
        "MicroTimestamp" => DateTime::from_timestamp_micros(count)?,
        "NanoTimestamp" => DateTime::from_timestamp_nanos(count),
        _ => return None,
    };
    Some(time.naive_utc().to_string())
}

/// MySQL's times may be negative, or longer than a day.
fn clock_text(nanos: i128) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let seconds = nanos.abs() / 1_000_000_000;
    let fraction = nanos.abs() % 1_000_000_000;
    let fraction = format!(".{fraction:09}");
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn short_decimal(bytes: &[u8], scale: i16) -> Option<String> {
    let unscaled =
        (bytes.len() <= size_of::<i128>()).then(|| BigInt::from_signed_bytes_be(bytes))?;
    Some(Number::parse(&format!("{unscaled}e{}", -i32::from(scale)))?.to_string())
}

fn decimal_text(bytes: &[u8], scale: i16) -> String {
    short_decimal(bytes, scale).unwrap_or_else(|| {
        let unscaled = BigInt::from_signed_bytes_be(bytes);
        let sign = if unscaled < BigInt::ZERO { "-" } else { "" };
        let places = usize::from(scale.max(0).unsigned_abs());
        let zeros = "0".repeat(usize::from(scale.min(0).unsigned_abs()));
        let digits = format!("{:0>1$}{zeros}", unscaled.magnitude().to_string(), places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        let fraction = format!(".{fraction}");
        format!("{sign}{whole}{}", fraction.trim_end_matches('0').trim_end_matches('.'))
    })
}
