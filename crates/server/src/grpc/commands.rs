//! Carries out the commands of `reprise --store URL`.
//!
//! The first frame is the request. The others are its input, which an empty frame ends, so that a
//! lost connection is never taken for the end of a file.

use std::io::{self, Seek, Write};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use reprise_engine::{Input, Reply, Request, Spool};
use reprise_model::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::access::Grant;
use crate::jobs::Work;
use crate::service::{Items, Service, shutting_down};
use crate::threads::blocking;

pub async fn execute(
    service: Arc<Service>,
    grant: Grant,
    mut frames: Items<Bytes>,
) -> Result<Items<Vec<u8>>> {
    let first = frames.try_next().await?.unwrap_or_default();
    let mut request = blocking(move || {
        let request: Request = serde_json::from_slice(&first).map_err(|error| {
            Error::invalid(format!(
                "the server is Reprise {}, and does not know this command: {error}",
                env!("CARGO_PKG_VERSION")
            ))
        })?;
        if let Some(scope) = request.second_scope() {
            grant.require(scope)?;
        }
        grant.require(request.scope()?)?;
        Ok(request)
    })
    .await?;
    if let Request::Tail(tail) = &mut request {
        tail.feed.holder = service.access.holder(grant);
    }
    let cut_short =
        stream::iter([Err(Error::unavailable("the connection ended before the input did"))]);
    let data = frames.chain(cut_short).try_take_while(|frame| future::ok(!frame.is_empty()));
    let input = StreamReader::new(data.map_err(io::Error::other));
    let input = match request {
        Request::Import(_) => spool(&service, input).await?,
        _ => Input::new(SyncIoBridge::new(input)),
    };
    let description = request.description();
    let work = match (&request, &description) {
        (_, Some(text)) => Work::Query(text),
        (Request::ReadEntity(_), _) => Work::Lookup,
        (Request::Tail(_), _) => Work::Subscription,
        (Request::Plan(_) | Request::Connect(_), _) => Work::Paced,
        _ => Work::Command,
    };
    let is_endless = matches!(work, Work::Subscription | Work::Paced);
    let replies = service.admit(grant, work).await?.produce(move |engine, give| {
        let send = move |reply: Reply| reply.encode().and_then(&*give).is_ok();
        reprise_engine::execute(engine, request, input, send);
        Ok(())
    });
    if !is_endless {
        return Ok(replies);
    }
    let stopping = service.stopping.clone();
    let failure =
        stream::once(async move { stopping.is_cancelled().then(|| Err(shutting_down())) })
            .filter_map(future::ready);
    Ok(replies.take_until(service.stopping.clone().cancelled_owned()).chain(failure).boxed())
}

/// A slow sender must not hold a turn of the server, or pin files that an erasure wants gone.
async fn spool(service: &Service, mut input: impl AsyncRead + Unpin) -> Result<Input> {
    const PIECE_BYTES: u64 = 1 << 20;
    let mut spool = Spool::new(service.engine.folder());
    let mut piece = Vec::new();
    while (&mut input).take(PIECE_BYTES).read_to_end(&mut piece).await.map_err(not_received)? > 0 {
        (spool, piece) = blocking(move || {
            spool.write_all(&piece).map_err(not_received)?;
            piece.clear();
            Ok((spool, piece))
        })
        .await?;
    }
    blocking(move || {
        spool.flush().and_then(|()| spool.rewind()).map_err(not_received)?;
        Ok(Input::File(Box::new(spool)))
    })
    .await
}

fn not_received(error: io::Error) -> Error {
    Error::unavailable(error).at("receiving the file")
}
