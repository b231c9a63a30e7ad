//! Reads requests within a bound on each, and on all together.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use reprise_model::{Error, Result, limits};
use tokio::sync::{Semaphore, SemaphorePermit};

pub const BYTES_IN_FLIGHT: usize = 8 * limits::REQUEST_BYTES;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub fn too_large() -> Error {
    Error::too_large(format!(
        "a request may have {} MiB. Split it, or import a file",
        limits::REQUEST_BYTES >> 20
    ))
}

/// The body counts against `budget` until the permit is dropped. Waiting for room could deadlock
/// half-read requests, so they are turned away.
pub async fn read(mut body: Body, budget: &Semaphore) -> Result<(Bytes, SemaphorePermit<'_>)> {
    let reserve = |bytes: usize| {
        budget
            .try_acquire_many(bytes as u32)
            .map_err(|_| Error::unavailable("the server is busy with other requests. Try again"))
    };
    let mut bytes = Vec::new();
    let mut permit = reserve(0)?;
    if body.size_hint().lower() > limits::REQUEST_BYTES as u64 {
        return Err(too_large());
    }
    while let Some(frame) = tokio::time::timeout(READ_TIMEOUT, body.frame())
        .await
        .map_err(|_| Error::invalid("the request stopped before its end"))?
    {
        let data = frame
            .map_err(|error| Error::invalid(error).at("the request"))?
            .into_data()
            .unwrap_or_default();
        if bytes.len() + data.len() > limits::REQUEST_BYTES {
            return Err(too_large());
        }
        permit.merge(reserve(data.len())?);
        bytes.extend_from_slice(&data);
    }
    Ok((bytes.into(), permit))
}
