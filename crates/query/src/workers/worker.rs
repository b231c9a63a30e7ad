//! A worker runs the stages that a coordinator sends it, on its own snapshot of the store.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use reprise_store::Store;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::service::Routes;

use super::channels::Channels;
use super::codec::Codec;
use super::{RELEASE, ZONE_HEADER, calls};
use crate::engine::engine_state_from;
use crate::tables::misfits;
use crate::{from_engine, runtime_within, to_engine, window};

/// Returns the service of the worker at `url`. The service checks no token.
pub fn routes(
    store: Store,
    url: &str,
    memory: u64,
    authority: Option<String>,
) -> reprise_model::Result<Routes> {
    let runtime = runtime_within(memory)?;
    // A plan could otherwise read and write any file of the machine.
    runtime
        .deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())
        .map_err(from_engine)?;
    let channels = Channels::new(authority);
    let name = format!("the worker {url}");
    let worker = Worker::from_session_builder(move |query: WorkerQueryContext| {
        let snapshot =
            tokio::task::block_in_place(|| store.catch_up()).and_then(|()| store.snapshot());
        let codec = snapshot.map(|snapshot| Codec { snapshot, name: name.clone() });
        let codec = codec.map_err(|error| to_engine(error.at(&name)));
        std::future::ready(codec.and_then(|codec| state_for(query, codec, channels.clone())))
    });
    Ok(Routes::new(worker.with_runtime_env(runtime).with_version(RELEASE).into_worker_server()))
}

fn state_for(query: WorkerQueryContext, codec: Codec, channels: Channels) -> Result<SessionState> {
    let zone = query.headers.get(ZONE_HEADER).and_then(|zone| zone.to_str().ok());
    let zone = zone.unwrap_or_default().parse().map_err(to_engine)?;
    // Workers fetch rows from each other with the caller's token.
    let token = query.headers.get(AUTHORIZATION).map(|token| (AUTHORIZATION, token.clone()));
    let functions = calls::functions(&query.headers)?;
    let builder = (query.builder)
        .with_distributed_user_codec(codec)
        .with_distributed_channel_resolver(channels)
        .with_distributed_passthrough_headers(token.into_iter().collect())?;
    let mut state = engine_state_from(builder, &zone).map_err(to_engine)?;
    let inner = window::inner_functions().into_iter().chain([misfits::fitting()]).map(Arc::new);
    for function in inner.chain(functions) {
        state.register_udf(function)?;
    }
    crate::supervise::supervise_stage(state)
}
