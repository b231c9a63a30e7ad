//! A process that runs stages of other processes' queries.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum_server::accept::NoDelayAcceptor;
use http_body_util::BodyExt;
use reprise_db::Database;
use reprise_db::service::{Caller, Internals};
use reprise_model::{Error, Result};

use crate::access::Access;
use crate::listen::{STACK_BYTES, listen_on};
use crate::{Token, grpc};

/// Works until the process ends. It writes nothing to the store, so it may end at any moment.
pub fn work(
    database: &Database,
    address: SocketAddr,
    token: Token,
    memory: u64,
    on_ready: impl FnOnce(&str),
) -> Result<()> {
    if !address.ip().is_loopback() {
        tracing::warn!(%address, "the token and rows cross the network in the clear");
    }
    let listener = listen_on(address)?;
    let url = format!("http://{}", listener.local_addr().map_err(Error::unavailable)?);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .map_err(Error::unavailable)?;
    runtime.block_on(async {
        let access = Arc::new(Access { tokens: vec![token], ..Access::default() });
        let routes = database.worker_routes(&url, memory)?.into_axum_router();
        let routes = routes.layer(from_fn_with_state(database.clone(), supervise));
        let routes = routes.layer(from_fn_with_state(access, guard)).into_make_service();
        let server = axum_server::from_tcp(listener).map_err(Error::unavailable)?;
        on_ready(&url);
        server.acceptor(NoDelayAcceptor).serve(routes).await.map_err(Error::unavailable)
    })
}

/// A caller keeps the request that brings a stage's plan open for as long as it wants the stage's
/// rows. So the stage is cancelled when the body of that request is dropped.
async fn supervise(State(database): State<Database>, request: Request, next: Next) -> Response {
    let (_, running) = database.for_request(Caller::Admin, None);
    let cancellation = running.cancellation();
    let request = request.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let _held = &cancellation;
            frame
        }))
    });
    running.scope(next.run(request)).await
}

async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    match access.grant_for(&request) {
        Ok(_) => next.run(request).await,
        Err(error) => grpc::status(error).into_http(),
    }
}
