//! Logs in standard formats, which need no mapping.

use serde_json::json;

use crate::support::{Shop, assert_fails};

fn imported(file: &str) -> Shop {
    let shop = Shop::new();
    shop.try_import(file, &Default::default()).unwrap();
    assert_eq!(shop.try_import(file, &Default::default()).unwrap().appended, 0);
    shop
}

#[test]
fn access_logs_of_apache_nginx_and_iis() {
    let combined = imported(concat!(
        r#"192.0.2.1 - ada [15/Mar/2024:18:00:00 +0800] "GET /a?b=1 HTTP/1.1" 200 512 "-" "Say \"hi\"""#,
        "\n",
        r#"192.0.2.2 - - [15/Mar/2024:10:00:01 +0000] "\x16\x03" 400 -"#,
    ));
    combined.expect(
        "SELECT entity_id, event_type, business_time, path, status, bytes, user_agent FROM requests ORDER BY 1",
        &["192.0.2.1|GET|2024-03-15T10:00:00Z|/a|200|512|Say \"hi\"", "192.0.2.2|NULL|2024-03-15T10:00:01Z|NULL|400|0|NULL"],
    );
    let extended = imported(
        "#Version: 1.0\n#Fields: date time c-ip cs-method sc-status\n2024-03-15 10:00:00 192.0.2.1 PUT 204\n",
    );
    extended.expect(
        "SELECT entity_id, event_type, business_time, sc_status FROM requests",
        &["192.0.2.1|PUT|2024-03-15T10:00:00Z|204"],
    );
}

#[test]
fn an_iis_log_may_have_any_line_break() {
    for line_break in ["\n", "\r\n", "\r"] {
        let lines =
            ["#Version: 1.0", "#Fields: date time c-ip cs-method", "2024-03-15 10:00:00 a PUT", ""];
        imported(&lines.join(line_break)).expect("SELECT event_type FROM requests", &["PUT"]);
    }
}

#[test]
fn broken_json_in_a_form_of_its_own_names_its_line() {
    let entries = r#"{"log": {"version": "1.2", "creator": {}, "entries": [{},]}}"#;
    for file in [entries, "// exported\n{\"resourceSpans\": []}"] {
        let imported = Shop::new().try_import(file, &Default::default());
        assert_fails(imported, &["line 1", "not valid JSON"]);
    }
}

#[test]
fn otlp_spans_logs_and_metrics() {
    let resource =
        json!({"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]});
    let time = "1710496800000000001";
    let span = json!({
        "traceId": "ab", "spanId": "01", "name": "pay", "kind": 2, "startTimeUnixNano": time,
        "endTimeUnixNano": "1710496800000000501", "attributes": [{"key": "cents", "value": {"intValue": "5"}}],
    });
    let record =
        json!({"timeUnixNano": time, "severityText": "WARN", "body": {"stringValue": "late"}});
    let metric =
        json!({"name": "queue", "gauge": {"dataPoints": [{"timeUnixNano": time, "asInt": "7"}]}});
    let shop = imported(&format!(
        "{}\n{}\n{}\n",
        json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]}),
        json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [record]}]}]}),
        json!({"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": [metric]}]}]}),
    ));
    shop.expect(
        "SELECT entity_id, event_type, kind, duration_nanos, cents FROM traces",
        &["ab|pay|server|500|5"],
    );
    shop.expect("SELECT entity_id, event_type, body FROM logs", &["shop|WARN|late"]);
    shop.expect("SELECT name, value FROM metrics", &["queue|7"]);
}

#[test]
fn xes_events_belong_to_their_case() {
    let shop = imported(
        r#"<?xml version="1.0"?><log xes.version="1.0"><trace><string key="concept:name" value="A&amp;1"/>
        <event><string key="concept:name" value="Paid"/><date key="time:timestamp" value="2024-03-15T11:00:00+01:00"/>
        <float key="cost" value="2.5"/></event></trace></log>"#,
    );
    shop.expect(
        "SELECT entity_id, event_type, business_time, cost FROM cases",
        &["A&1|Paid|2024-03-15T10:00:00Z|2.5"],
    );
}

#[test]
fn an_ocel_event_reaches_each_of_its_objects() {
    let log = json!({
        "objectTypes": [{"name": "orders", "attributes": [{"name": "total", "type": "float"}]}, {"name": "items"}],
        "eventTypes": [{"name": "pack"}],
        "objects": [
            {"id": "O1", "type": "orders", "attributes": [{"name": "total", "time": "2024-03-14T00:00:00Z", "value": "2.5"}]},
            {"id": "I1", "type": "items"},
        ],
        "events": [{"id": "e1", "type": "pack", "time": "2024-03-15T10:00:00Z",
                    "relationships": [{"objectId": "O1", "qualifier": "of"}, {"objectId": "I1", "qualifier": "with"}]}],
    });
    let shop = imported(&log.to_string());
    shop.expect("SELECT entity_id, event_type, total, ocel_event FROM orders", &["O1|pack|2.5|e1"]);
    shop.expect("SELECT entity_id, event_type, ocel_event FROM items", &["I1|pack|e1"]);
}
