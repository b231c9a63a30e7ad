//! Serves `replay.v1.EventStore`, with health and reflection. Its methods are plain routes, so they
//! share one port and one guard with HTTP.

mod calls;
mod commands;
mod messages;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::{StreamExt, TryStreamExt, future, stream};
use reprise_engine::Scope;
use reprise_model::proto::{self, append_result};
use reprise_model::{Error, Result};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic_health::ServingStatus;

pub use self::calls::{is_call, status};
use self::calls::{method, server_stream, unary};
pub use self::messages::append_response;
use crate::access::Grant;
use crate::append::BoundedRequest;
use crate::jobs::Work;
use crate::service::{Items, Service, query_options, shutting_down};

const SERVICE: &str = "replay.v1.EventStore";
const APPEND_STREAM: &str = "/replay.v1.EventStore/AppendStream";
pub const EXECUTE: &str = "/reprise.internal.Commands/Execute";
pub const STREAMED_REQUESTS: [&str; 2] = [APPEND_STREAM, EXECUTE];
/// This many appends of one stream may wait for their answers.
const APPENDS_IN_FLIGHT: usize = 256;
const HEALTH_INTERVAL: Duration = Duration::from_millis(200);

pub fn routes() -> Router<Arc<Service>> {
    let methods = [
        ("Append", unary(append)),
        ("ReadEntity", server_stream(read_entity)),
        ("GetState", unary(state)),
        ("Query", server_stream(query)),
        ("Subscribe", server_stream(subscribe)),
        ("Acknowledge", unary(acknowledge)),
        ("AddSchema", unary(add_schema)),
    ];
    let streams = Router::new()
        .route(APPEND_STREAM, method(append_stream))
        .route(EXECUTE, method(commands::execute));
    methods
        .into_iter()
        .fold(streams, |router, (name, method)| router.route(&format!("/{SERVICE}/{name}"), method))
}

/// Health and reflection need no token.
pub fn open_routes(service: &Arc<Service>) -> Result<Router<Arc<Service>>> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let service = service.clone();
    tokio::spawn(async move {
        let mut told = None;
        loop {
            let status = if service.check_ready().is_ok() {
                ServingStatus::Serving
            } else {
                ServingStatus::NotServing
            };
            if told.replace(status) != Some(status) {
                future::join_all(
                    ["", SERVICE].map(|name| reporter.set_service_status(name, status)),
                )
                .await;
            }
            tokio::time::sleep(HEALTH_INTERVAL).await;
        }
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Router::new()
        .route_service("/grpc.health.v1.Health/{method}", health)
        .route_service(
            "/grpc.reflection.v1.ServerReflection/{method}",
            reflection().build_v1().map_err(Error::bug)?,
        )
        .route_service(
            "/grpc.reflection.v1alpha.ServerReflection/{method}",
            reflection().build_v1alpha().map_err(Error::bug)?,
        ))
}

async fn append(
    service: Arc<Service>,
    grant: Grant,
    request: BoundedRequest,
) -> Result<proto::AppendResponse> {
    grant.require(Scope::Append)?;
    service.appender.append(grant, request.into_append(grant, None)?).await.map(append_response)
}

async fn append_stream(
    service: Arc<Service>,
    grant: Grant,
    mut requests: Items<BoundedRequest>,
) -> Result<Items<proto::AppendResult>> {
    grant.require(Scope::Append)?;
    let turn = service.admit(grant, Work::Paced).await?;
    let (sender, submitted) = mpsc::channel(APPENDS_IN_FLIGHT);
    tokio::spawn(async move {
        let _held = turn;
        loop {
            let received = service.stopping.run_until_cancelled(requests.next()).await;
            let request = match received {
                Some(Some(request)) => request,
                Some(None) => return,
                None => Err(shutting_down()),
            };
            // An outer error ends the stream. An inner one is the answer to this append alone.

            let next = match request {
                Ok(request) => Ok(async {
                    service.appender.submit(grant, request.into_append(grant, None)?).await
                }
                .await),
                Err(error) => Err(error),
            };
            let is_last = next.is_err();
            if sender.send(next).await.is_err() || is_last {
                return;
            }
        }
    });
    let results = ReceiverStream::new(submitted).and_then(|submitted| async move {
        let result = match async { submitted?.await }.await.map_err(status) {
            Ok(receipt) => append_result::Result::Response(append_response(receipt)),
            Err(status) => append_result::Result::Failure(proto::Failure {
                code: status.code().into(),
                message: status.message().to_owned(),
            }),
        };
        Ok(proto::AppendResult { result: Some(result) })
    });
    Ok(results.boxed())
}

async fn read_entity(
    service: Arc<Service>,
    grant: Grant,
    request: proto::EntityRequest,
) -> Result<Items<proto::EventEnvelope>> {
    Ok(service.events_of(grant, request).await?.map_ok(Into::into).boxed())
}

async fn state(
    service: Arc<Service>,
    grant: Grant,
    request: proto::EntityRequest,
) -> Result<proto::Table> {
    let table = service.state(grant, request).await?;
    let rows = table.pages.try_concat().await?;
    Ok(proto::Table {
        notices: table.notices,
        ..messages::table(&table.columns, &table.types, rows)
    })
}

async fn query(
    service: Arc<Service>,
    grant: Grant,
    request: proto::QueryRequest,
) -> Result<Items<proto::Table>> {
    let mut options = query_options(request.moment.unwrap_or_default())?;
    options.parameters =
        request.parameters.into_iter().map(messages::parameter).collect::<Result<_>>()?;
    let table = service.query(grant, request.sql, options).await?;
    let head = proto::Table {
        notices: table.notices,
        ..messages::table(&table.columns, &table.types, Vec::new())
    };
    Ok(stream::iter([Ok(head)])
        .chain(table.pages.map_ok(|rows| messages::table(&[], &[], rows)))
        .boxed())
}

async fn subscribe(
    service: Arc<Service>,
    grant: Grant,
    request: proto::SubscribeRequest,
) -> Result<Items<proto::SubscribeResponse>> {
    Ok(service.subscribe(grant, request, true).await?.map_ok(messages::page).boxed())
}

async fn acknowledge(
    service: Arc<Service>,
    grant: Grant,
    request: proto::AcknowledgeRequest,
) -> Result<proto::AcknowledgeResponse> {
    service.acknowledge(grant, request).await.map(|cursor| proto::AcknowledgeResponse { cursor })
}

async fn add_schema(
    service: Arc<Service>,
    grant: Grant,
    request: proto::AddSchemaRequest,
) -> Result<proto::AddSchemaResponse> {
    let added = service.add_schema(grant, request.descriptor_set).await?;
    Ok(proto::AddSchemaResponse {
        version: added.version.0,
        is_new: added.is_new,
        messages: added.messages,
        warnings: added.warnings,
    })
}
