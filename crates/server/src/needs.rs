//! Finds out what a request needs of a cluster, before any handler sees it.
//!
//! The path often tells. For SQL, subscriptions and commands the body has to be read too: a
//! `SELECT` is answered by any server, and a `CREATE VIEW` only by the writer.

use axum::body::Body;
use axum::extract::Request;
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, future, stream};
use prost::Message;
use reprise_engine::{Request as Command, Scope, Script};
use reprise_model::{Error, Result, limits, proto};

use crate::cluster::Need;
use crate::threads::block_if_large;
use crate::{body, grpc, http};

/// A gRPC message follows a flag and its length.
const PREFIX_BYTES: usize = 5;

/// A request that cannot be understood counts as a read, and gets its error from this server.
pub async fn of(request: &mut Request, body: Option<Bytes>) -> Result<Need> {
    if request.uri().path() == grpc::EXECUTE {
        let first = peek_message(request).await?;
        return Ok(block_if_large(first.len(), || of_command(&first)).unwrap_or(Need::Read));
    }
    let path = request.uri().path();
    let body = body.unwrap_or_default();
    let message = body.slice(body.len().min(PREFIX_BYTES)..);
    let of_subscription = |is_named: bool| if is_named { Need::Writer } else { Need::Subscription };
    let need = match path.strip_prefix("/replay.v1.EventStore/").unwrap_or(path) {
        "Append" | "AppendStream" | "Acknowledge" | "AddSchema" | "/v1/events" | "/v1/schemas" => {
            Some(Need::Writer)
        }
        "Query" => proto::QueryRequest::decode(message).ok().and_then(|query| of_sql(&query.sql)),
        "Subscribe" => proto::SubscribeRequest::decode(message)
            .ok()
            .map(|it| of_subscription(!it.consumer.is_empty())),
        "/v1/sql" => {
            http::query_in(request.headers(), &body).ok().and_then(|query| of_sql(&query.sql))
        }
        "/v1/subscribe" => {
            let mut pairs =
                url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            Some(of_subscription(pairs.any(|(name, _)| name == "consumer")))
        }
        "/v1/status" | "/metrics" => Some(Need::Nothing),
        other => other.starts_with("/v1/consumers/").then_some(Need::Writer),
    };
    Ok(need.unwrap_or(Need::Read))
}

fn of_sql(sql: &str) -> Option<Need> {
    let script = block_if_large(sql.len(), || Script::parse(sql)).ok()?;
    script.writes().then_some(Need::Writer)
}

fn of_command(message: &Bytes) -> Option<Need> {
    let command: Command = serde_json::from_slice(&Bytes::decode(message.clone()).ok()?).ok()?;
    Some(match &command {
        Command::Health(_) => Need::Nothing,
        Command::Tail(tail) if tail.feed.consumer.is_some() => Need::Writer,
        Command::Tail(_) => Need::Subscription,
        // A run lies on the server that has made it, and a backup only reads.
        Command::SteerRun(_) | Command::Backup(_) => Need::Read,
        _ if command.scope().ok()? == Scope::Read => Need::Read,
        _ => Need::Writer,
    })
}

/// Gives the first message of a stream, and leaves the stream whole.
async fn peek_message(request: &mut Request) -> Result<Bytes> {
    let mut rest = std::mem::take(request.body_mut()).into_data_stream().fuse();
    let mut start = BytesMut::new();
    let end = |start: &[u8]| {
        let length =
            start.get(1..).and_then(<[u8]>::first_chunk).map_or(0, |it| u32::from_be_bytes(*it));
        PREFIX_BYTES + length as usize
    };
    while start.len() < end(&start) {
        if end(&start) > limits::REQUEST_BYTES {
            return Err(body::too_large());
        }
        let Some(piece) = rest.try_next().await.map_err(Error::invalid)? else { break };
        start.extend_from_slice(&piece);
    }
    let start = start.freeze();
    let message = start.slice(start.len().min(PREFIX_BYTES)..start.len().min(end(&start)));
    *request.body_mut() = Body::from_stream(stream::once(future::ok(start)).chain(rest));
    Ok(message)
}
