//! Carries out the commands of `reprise --store URL`.
//!
//! The first frame is the request. The others are its input, which an empty frame ends, so that a
//! lost connection is never taken for the end of a file.

use std::io::{self, Read, Seek};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use reprise_db::service::{Input, Internals, Reply, Request, Scope};
use reprise_model::{Error, Result};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::access::Grant;
use crate::jobs::Work;
use crate::service::{Items, Service, blocking, shutting_down};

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
        if request.corrects() {
            grant.require(Scope::Correct)?;
        }
        grant.require(request.scope()?).map(|()| request)
    })
    .await?;
    if let Request::Tail { feed, .. } = &mut request {
        feed.holder = service.access.holder(grant);
    }
    let cut_short =
        stream::iter([Err(Error::unavailable("the connection ended before the input did"))]);
    let data = frames.chain(cut_short).try_take_while(|frame| future::ok(!frame.is_empty()));
    let input = StreamReader::new(data.map_err(io::Error::other));
    let input: Box<dyn Read + Send> = match request {
        Request::Import { .. } => Box::new(
            spool(&service, input)
                .await
                .map_err(|error| Error::unavailable(error).at("receiving the file"))?,
        ),
        _ => Box::new(SyncIoBridge::new(input)),
    };
    let description = request.description();
    let work = match (&request, &description) {
        (_, Some(text)) => Work::Query(text),
        (Request::State { .. } | Request::History { .. } | Request::Blame { .. }, _) => {
            Work::Lookup
        }
        (Request::Tail { .. }, _) => Work::Subscription,
        (Request::Plan(_) | Request::Connect(_), _) => Work::Paced,
        _ => Work::Command,
    };
    let is_endless = matches!(work, Work::Subscription | Work::Paced);
    let replies = service.admit(grant, work).await?.produce(move |database, give| {
        let send = move |reply: Reply| reply.encode().and_then(&*give).is_ok();
        reprise_db::service::execute(database, request, Input::Stream(input), send);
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

/// An import holds the writer, which must not wait for a slow sender.
async fn spool(service: &Service, mut input: impl AsyncRead + Unpin) -> io::Result<std::fs::File> {
    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(service.database.folder())?);
    tokio::io::copy(&mut input, &mut file).await?;
    file.flush().await?;
    let mut file = file.into_std().await;
    file.rewind().map(|()| file)
}
