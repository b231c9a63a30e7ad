//! Sends a result in the format that the `Accept` header asks for.

use std::io::{self, BufWriter, Write};

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use reprise_engine::{FileFormat, QueryOptions, write_table};
use reprise_model::Result;

use super::{Answer, JSON};
use crate::access::Grant;
use crate::jobs::{Give, Work};
use crate::service::{Items, Service, run_script};

const FORMATS: [(&str, FileFormat); 3] = [
    ("application/vnd.apache.arrow.stream", FileFormat::Arrow),
    ("application/vnd.apache.parquet", FileFormat::Parquet),
    ("text/csv", FileFormat::Csv { has_bom: false }),
];
/// So much of a result is held back, so that an error within it still gets its status.
const HELD_BYTES: usize = 4 << 20;
const PART_BYTES: usize = 256 << 10;

/// Gives the known type with the highest weight, and the first among equals. None means JSON.
pub fn accepted(headers: &HeaderMap) -> Option<(&'static str, FileFormat)> {
    let ranges =
        headers.get_all(ACCEPT).iter().flat_map(|it| it.to_str().unwrap_or_default().split(','));
    let mut best = (0.0, None);
    for range in ranges {
        let mut parts = range.split(';').map(str::trim);
        let name = parts.next().unwrap_or_default();
        let weight = parts.find_map(|it| it.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
        let format = FORMATS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        if weight > best.0 && (format.is_some() || name.eq_ignore_ascii_case(JSON)) {
            best = (weight, format);
        }
    }
    best.1
}

pub async fn answer(
    service: &Service,
    grant: Grant,
    sql: String,
    options: QueryOptions,
    media_type: &'static str,
    format: FileFormat,
) -> Answer {
    let parts = service.admit(grant, Work::Query(&sql)).await?.produce(move |engine, give| {
        let rows = run_script(engine, grant, &sql, &options)?;
        write_table(rows, format, &mut BufWriter::with_capacity(PART_BYTES, Parts(give))).map(drop)
    });
    let charset = if media_type.starts_with("text/") { "; charset=utf-8" } else { "" };
    Ok(([(CONTENT_TYPE, [media_type, charset].concat())], body(parts).await?).into_response())
}

/// An error after the held part breaks the connection, so that no client takes a part for the whole.
pub async fn body(mut parts: Items<Bytes>) -> Result<Body> {
    // Each part is freed once it is written, so a client that stalls leaves little behind.
    let mut held = Vec::<Bytes>::new();
    let mut held_bytes = 0;
    while held_bytes < HELD_BYTES {
        let Some(part) = parts.try_next().await? else { return Ok(held.concat().into()) };
        held_bytes += part.len();
        held.push(part);
    }
    let rest = parts.inspect_err(|error| tracing::warn!(%error, "a result was cut short"));
    Ok(Body::from_stream(stream::iter(held).map(Ok).chain(rest)))
}

struct Parts(Give<Bytes>);

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(PART_BYTES)];
        self.0(Bytes::copy_from_slice(part)).map(|()| part.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
