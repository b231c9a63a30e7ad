//! This module reads web servers' access logs: the common and combined formats of Apache and nginx,
//! and the W3C extended format of IIS and CloudFront.

use std::ops::Range;

use reprise_model::json;
use reprise_model::{Error, Result};

use super::{DefaultMapping, number_or_text};
use crate::read::lines::Lines;
use crate::read::{Chunk, Place, Record, Records, text_of};

pub const COMBINED: DefaultMapping = DefaultMapping {
    entity_type: "requests",
    entity_id: "client",
    time: "time",
    event_type: "method",
};
pub const EXTENDED: DefaultMapping =
    DefaultMapping { entity_id: "c_ip", event_type: "cs_method", ..COMBINED };
const FIELDS: &str = "#Fields:";

fn first_lines(start: &[u8]) -> impl Iterator<Item = &str> {
    let lines = start.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty());
    lines.take(8).filter_map(|line| text_of(line).ok())
}

pub fn is_combined(start: &[u8]) -> bool {
    first_lines(start).find(|line| !line.is_empty()).and_then(members).is_some()
}

pub fn is_extended(start: &[u8]) -> bool {
    first_lines(start).take_while(|line| line.starts_with('#')).any(|it| it.starts_with(FIELDS))
}

/// Turns one line of the common or the combined format into a JSON object.
pub fn object(line: &str) -> Result<String> {
    members(line).map(json::object).ok_or_else(|| {
        Error::invalid(
            "the line is not in the common or combined log format, which starts as: 192.0.2.1 - - [17/May/2024:10:05:03 +0000] \"GET / HTTP/1.1\" 200 512",
        )
    })
}

fn members(line: &str) -> Option<Vec<(&'static str, String)>> {
    let (who, rest) = line.split_once(" [")?;
    let (time, rest) = rest.split_once("] ")?;
    let (request, rest) = quoted(rest)?;
    let mut after = rest.trim_start().splitn(3, ' ');
    let status: u16 = after.next()?.parse().ok()?;
    let bytes: u64 = match after.next()? {
        "-" => 0,
        count => count.parse().ok()?,
    };
    let mut rest = after.next().unwrap_or_default();
    // Apache's log for several sites has the site's name first. A user's name may have spaces.
    let words: Vec<&str> = who.split(' ').collect();
    let (host, client, user) = match &words[..] {
        [host, client, "-", user @ ..] if *client != "-" && !user.is_empty() => {
            (*host, *client, user)
        }
        [client, _, user @ ..] if !user.is_empty() && !client.contains(['\t', ';', '|']) => {
            ("-", *client, user)
        }
        _ => return None,
    };
    let user = user.join(" ");
    let mut texts = vec![("time", time), ("host", host), ("client", client), ("user", &user)];
    let parts: Vec<&str> = request.split(' ').collect();
    match parts[..] {
        [method, target, protocol] if protocol.starts_with("HTTP/") => {
            let (path, query) = target.split_once('?').unwrap_or((target, "-"));
            texts.extend([("method", method), ("path", path), ("query", query)]);
            texts.push(("protocol", protocol));
        }
        // Scanners send anything, and the server logs it as it came.
        _ => texts.extend([("method", ""), ("request", &request)]),
    }
    let mut headers = Vec::new();
    for name in ["referer", "user_agent"] {
        let Some((value, after)) = quoted(rest) else { break };
        headers.push((name, value));
        rest = after.trim_start();
    }
    texts.extend(headers.iter().map(|(name, value)| (*name, value.as_str())));
    if !matches!(rest, "" | "\"-\"") {
        texts.push(("rest", rest));
    }
    let given = texts.into_iter().filter(|(_, text)| *text != "-");
    let numbers = [("status", status.to_string()), ("bytes", bytes.to_string())];
    Some(given.map(|(name, text)| (name, json::string(text))).chain(numbers).collect())
}

/// Returns the text in quotes at the start, and what follows. Apache escapes a quote as `\"`, and
/// both servers write other bytes as `\x22`. Those stay so unless they make UTF-8.
fn quoted(text: &str) -> Option<(String, &str)> {
    let inside = text.strip_prefix('"')?;
    let mut plain = Vec::new();
    let mut at = 0;
    loop {
        let hex = || u8::from_str_radix(inside.get(at + 2..at + 4)?, 16).ok();
        let (byte, length) = match inside.as_bytes()[at..] {
            [] => return None,
            [b'"', ..] => break,
            [b'\\', escaped @ (b'"' | b'\\'), ..] => (escaped, 2),
            [b'\\', b'x', ..] if let Some(byte @ b' '..) = hex() => (byte, 4),
            [byte, ..] => (byte, 1),
        };
        plain.push(byte);
        at += length;
    }
    let plain = String::from_utf8(plain).unwrap_or_else(|_| inside[..at].to_owned());
    Some((plain, &inside[at + 1..]))
}

/// Reads the lines of the W3C format. A `#Fields` line names the values of those after it.
pub fn extended(name: &str, lines: Lines) -> Records {
    let name = name.to_owned();
    let mut fields = Vec::new();
    let mut records = move |chunk: Chunk| -> Vec<Result<Record>> {
        let record = |(place, range): (Place, Range<usize>)| {
            let text = text_of(&chunk.bytes[range]);
            let object = text.and_then(|text| extended_object(text, &mut fields)).transpose()?;
            let object = object.map_err(|error| error.at(format!("{name}, line {}", place.number)));
            Some(object.map(|object| Record::new(object, Some(place.number))))
        };
        chunk.rows().filter_map(record).collect()
    };
    Box::new(lines.flat_map(move |chunk| chunk.map_or_else(|error| vec![Err(error)], &mut records)))
}

fn extended_object(line: &str, fields: &mut Vec<String>) -> Result<Option<String>> {
    if let Some(names) = line.strip_prefix(FIELDS) {
        let plain = |name: &str| name.to_lowercase().replace(['-', '('], "_").replace(')', "");
        *fields = names.split_whitespace().map(plain).collect();
    }
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }
    let values: Vec<&str> = line.split(if line.contains('\t') { '\t' } else { ' ' }).collect();
    if values.len() != fields.len() {
        let values = values.len();
        let fields = fields.len();
        return Err(Error::invalid(format!(
            "the line has {values} values, and #Fields has {fields}"
        )));
    }
    let given = || fields.iter().map(String::as_str).zip(&values).filter(|(_, it)| **it != "-");
    let value = |wanted: &str| given().find(|(name, _)| *name == wanted).map_or("", |(_, it)| it);
    // The format's times are always in UTC.
    let time = json::string(&format!("{}T{}Z", value("date"), value("time")));
    let others = given().filter(|(name, _)| !matches!(*name, "date" | "time"));
    let is_count =
        |name: &str| ["status", "bytes", "taken", "port"].iter().any(|it| name.ends_with(it));
    let others = others.map(|(name, text)| match is_count(name) {
        true => (name, number_or_text(text)),
        false => (name, json::string(text)),
    });
    Ok(Some(json::object([("time", time)].into_iter().chain(others))))
}
