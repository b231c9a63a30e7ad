//! This module reads OpenTelemetry's traces, logs and metrics in OTLP JSON.
//!
//! All three lie in the same three levels of arrays: resources, their scopes, and the items. The
//! attributes of an item and of its resource become fields. The encoding writes 64-bit numbers as
//! strings and enumerations as numbers, and leaves out what is zero.

use reprise_model::{Error, Result};
use serde_json::{Map, Value, json};

use super::{first_key, flattened};
use crate::read::Records;

type Fields = Map<String, Value>;
/// Gives the events of an item, whose resource has these attributes.
type Read = fn(&Value, &Fields) -> Vec<Value>;

/// Each signal has its own names for the three arrays, and its own reader.
const SIGNALS: [([&str; 3], Read); 3] = [
    (["resourceSpans", "scopeSpans", "spans"], span),
    (["resourceLogs", "scopeLogs", "logRecords"], log),
    (["resourceMetrics", "scopeMetrics", "metrics"], metric),
];
const SPAN_KINDS: [&str; 6] =
    ["unspecified", "internal", "server", "client", "producer", "consumer"];
const METRIC_KINDS: [&str; 5] = ["gauge", "sum", "histogram", "exponentialHistogram", "summary"];

pub fn is_one(start: &[u8]) -> bool {
    SIGNALS.iter().any(|([resources, ..], _)| first_key(start) == Some(resources.as_bytes()))
}

/// Gives events in their own JSON form. With `entity_type`, all are of that type.
pub fn records(name: &str, documents: Records, entity_type: Option<String>) -> Records {
    let name = name.to_owned();
    flattened(documents.map(move |document| {
        let document = document?;
        let place = format!("{name}, line {}", document.line.unwrap_or(1));
        events(&document.bytes, entity_type.as_deref()).map_err(|error| error.at(place))
    }))
}

fn events(document: &[u8], entity_type: Option<&str>) -> Result<Vec<String>> {
    let document: Value = serde_json::from_slice(document).map_err(Error::invalid)?;
    let is_signal = SIGNALS.iter().any(|([resources, ..], _)| document[resources].is_array());
    if !is_signal && document != json!({}) {
        return Err(Error::invalid("it has no resourceSpans, resourceLogs or resourceMetrics"));
    }
    let mut events = Vec::new();
    for ([resources, scopes, items], read) in SIGNALS {
        for resource in each(&document[resources]) {
            let around = attributes(&resource["resource"]["attributes"]);
            if resource[scopes].is_null() && resource.to_string().contains("instrumentationLibrary")
            {
                return Err(Error::invalid("it is in a draft of OTLP from before version 1.0"));
            }
            for scope in each(&resource[scopes]) {
                for mut event in each(&scope[items]).flat_map(|item| read(item, &around)) {
                    event["source_system"] = service(&around).into();
                    if let Some(name) = scope["scope"]["name"].as_str() {
                        event["payload"]["otel.scope.name"] = name.into();
                    }
                    if let Some(entity_type) = entity_type {
                        event["entity_type"] = entity_type.into();
                    }
                    events.push(event.to_string());
                }
            }
        }
    }
    Ok(events)
}

fn span(span: &Value, around: &Fields) -> Vec<Value> {
    let nanos = |name: &str| whole(&span[name]).as_i64();
    let duration = nanos("endTimeUnixNano").zip(nanos("startTimeUnixNano"));
    let timed = |event: &Value| {
        let own = json!({"name": event["name"], "time": whole(&event["timeUnixNano"])});
        payload(own, event, &Fields::new())
    };
    let list = |items: Vec<Value>| Some(items).filter(|items| !items.is_empty());
    let own = json!({
        "span_id": span["spanId"],
        "parent_span_id": span["parentSpanId"],
        "kind": named(&span["kind"], &SPAN_KINDS),
        "duration_nanos": duration.and_then(|(end, start)| end.checked_sub(start)),
        "status": named(&span["status"]["code"], &["unset", "ok", "error"]),
        "status_message": span["status"]["message"],
        "span_events": list(each(&span["events"]).map(timed).collect()),
        "links": list(each(&span["links"]).cloned().collect()),
    });
    let id = span["traceId"].as_str().zip(span["spanId"].as_str());
    vec![json!({
        "entity_type": "traces",
        "entity_id": span["traceId"],
        "event_id": id.map(|(trace, span)| format!("{trace}|{span}")),
        "event_type": span["name"],
        "trace_id": span["traceId"],
        "business_time": time(&span["startTimeUnixNano"]),
        "payload": payload(own, span, around),
    })]
}

fn log(record: &Value, around: &Fields) -> Vec<Value> {
    let body = any_value(&record["body"]);
    let own = json!({
        // A field has one type, and most bodies are text.
        "body": if body.is_string() || body.is_null() { body } else { body.to_string().into() },
        "severity_number": record["severityNumber"],
        "event_name": record["eventName"],
        "span_id": record["spanId"],
    });
    vec![json!({
        "entity_type": "logs",
        "entity_id": service(around),
        "event_type": record["severityText"],
        "trace_id": record["traceId"],
        "business_time": time(&record["timeUnixNano"]).or(time(&record["observedTimeUnixNano"])),
        "payload": payload(own, record, around),
    })]
}

/// Each series is an entity, so that the entity table has its last value.
fn metric(metric: &Value, around: &Fields) -> Vec<Value> {
    let Some(kind) = METRIC_KINDS.into_iter().find(|kind| metric[kind].is_object()) else {
        return Vec::new();
    };
    let temporality = metric[kind].get("aggregationTemporality");
    let event = |point: &Value| {
        let mut labels = attributes(&point["attributes"]);
        let identifies = |key: &str| key.starts_with("service.") || key == "host.name";
        labels.extend(around.clone().into_iter().filter(|(key, _)| identifies(key)));
        labels.sort_keys();
        let mut own = json!({
            "name": metric["name"],
            "unit": metric["unit"],
            "temporality": temporality.map(|it| named(it, &["unspecified", "delta", "cumulative"])),
            "value": point.get("asInt").map_or(point["asDouble"].clone(), whole),
            "count": whole(&point["count"]),
        });
        let is_read = ["attributes", "timeUnixNano", "asInt", "asDouble", "count"];
        for (name, value) in point.as_object().into_iter().flatten() {
            if !is_read.contains(&name.as_str()) {
                own[name] = value.clone();
            }
        }
        let name = metric["name"].as_str().unwrap_or_default();
        json!({
            "entity_type": "metrics",
            "entity_id": format!("{name}{}", Value::Object(labels)),
            "event_type": kind,
            "business_time": time(&point["timeUnixNano"]),
            "payload": payload(own, point, around),
        })
    };
    each(&metric[kind]["dataPoints"]).map(event).collect()
}

/// An attribute whose name is taken gets `attribute.` or `resource.` in front.
fn payload(own: Value, item: &Value, around: &Fields) -> Value {
    let Value::Object(mut fields) = own else { return own };
    let reserved = fields.clone();
    fields.retain(|_, value| !value.is_null() && *value != "");
    for (prefix, more) in
        [("attribute", attributes(&item["attributes"])), ("resource", around.clone())]
    {
        for (key, value) in more {
            let is_taken = reserved.contains_key(&key) || fields.contains_key(&key);
            fields.insert(if is_taken { format!("{prefix}.{key}") } else { key }, value);
        }
    }
    Value::Object(fields)
}

fn each(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn service(resource: &Fields) -> &str {
    resource.get("service.name").and_then(Value::as_str).unwrap_or("unknown_service")
}

fn attributes(pairs: &Value) -> Fields {
    let pair = |pair: &Value| Some((pair["key"].as_str()?.to_owned(), any_value(&pair["value"])));
    each(pairs).filter_map(pair).collect()
}

fn any_value(value: &Value) -> Value {
    let Some((kind, value)) = value.as_object().and_then(|members| members.iter().next()) else {
        return Value::Null;
    };
    match kind.as_str() {
        "intValue" => whole(value),
        "arrayValue" => each(&value["values"]).map(any_value).collect(),
        "kvlistValue" => Value::Object(attributes(&value["values"])),
        _ => value.clone(),
    }
}

fn whole(value: &Value) -> Value {
    value.as_str().and_then(|text| text.parse().ok()).map_or_else(|| value.clone(), Value::Number)
}

/// Zero stands for a time that is not known.
fn time(nanos: &Value) -> Option<String> {
    let nanos = whole(nanos).as_i64().filter(|nanos| *nanos != 0)?;
    Some(chrono::DateTime::from_timestamp_nanos(nanos).to_rfc3339())
}

/// Some writers give the name, such as `SPAN_KIND_SERVER`, in place of the number.
fn named(value: &Value, names: &[&str]) -> String {
    match value.as_str() {
        Some(name) => name.rsplit('_').next().unwrap_or(name).to_lowercase(),
        None => {
            let number = value.as_u64().unwrap_or(0);
            names.get(number as usize).map_or_else(|| number.to_string(), |name| (*name).to_owned())
        }
    }
}
