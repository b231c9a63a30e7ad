//! Runs a worker, which is a process that executes stages of other processes' queries. It only
//! reads the store, and every request needs its one token.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use http_body_util::BodyExt;
use reprise_engine::{Caller, Engine};
use reprise_model::{Error, Result, Version};

use crate::access::Access;
use crate::listen::{STACK_BYTES, accept, listen_on};
use crate::threads::blocking;
use crate::{Token, Transport, grpc};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(10);

/// `reprise worker --help` explains each of these.
pub struct WorkerConfig {
    pub listen: SocketAddr,
    pub transport: Transport,
    pub token: Token,
    /// This PEM certificate signs those of the other workers, if the system does not know their
    /// authority.
    pub authority: Option<String>,
    pub query_memory: u64,
}

/// Works until the process ends. It writes nothing to the store, so it may end at any moment.
pub fn work(engine: &Engine, config: WorkerConfig, on_ready: impl FnOnce(&str)) -> Result<()> {
    let WorkerConfig { listen, transport, token, authority, query_memory } = config;
    transport.check(listen)?;
    let tls = transport.tls(&["h2"])?;
    let listener = listen_on(listen)?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().map_err(Error::unavailable)?);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .map_err(Error::unavailable)?;
    runtime.block_on(async {
        let access = Arc::new(Access { tokens: vec![token], ..Access::default() });
        let routes = engine.worker_routes(&url, query_memory, authority)?.into_axum_router();
        let routes = routes.layer(from_fn_with_state(engine.clone(), supervise));
        let routes = routes.layer(from_fn_with_state(access, guard));
        if engine.replica_status().is_some() {
            tokio::spawn(follow(engine.clone()));
        }
        on_ready(&url);
        accept(listener, tls, routes, axum_server::Handle::new()).await
    })
}

/// An erasure has to reach the cache of a worker that gets no queries too.
async fn follow(engine: Engine) {
    let mut followed = Version(0);
    loop {
        let engine = engine.clone();
        match blocking(move || engine.catch_up().and_then(|()| engine.follow_erasure(followed)))
            .await
        {
            Ok(erasure) => followed = erasure,
            Err(error) => tracing::error!(%error, "cannot follow the log"),
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

/// A caller keeps the request that brings a stage's plan open for as long as it wants the stage's
/// rows. So the stage is cancelled when the body of that request is dropped.
async fn supervise(State(engine): State<Engine>, request: Request, next: Next) -> Response {
    let (_, running) = engine.for_request(Caller::Admin, None);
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
