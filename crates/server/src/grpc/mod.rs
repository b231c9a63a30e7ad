//! The service `replay.v1.EventStore`, with health and reflection. Its methods are plain routes.

mod commands;
mod messages;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, post};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};
use prost::Message;
use reprise_db::service::Scope;
use reprise_model::proto::{self, append_result};
use reprise_model::{Error, ErrorKind, Result, limits};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::server::{Grpc, StreamingService};
use tonic::{Code, Status};
use tonic_health::ServingStatus;
use tonic_prost::ProstCodec;

pub use self::messages::append_response;
use crate::access::Grant;
use crate::append::BoundedRequest;
use crate::service::{Items, Service, query_options, shutting_down};

const SERVICE: &str = "replay.v1.EventStore";
const APPEND_STREAM: &str = "/replay.v1.EventStore/AppendStream";
const EXECUTE: &str = "/reprise.internal.Commands/Execute";
pub const STREAMED_REQUESTS: [&str; 2] = [APPEND_STREAM, EXECUTE];
/// Appends of one stream that may wait for their answers.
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

/// These need no token.
pub fn open_routes(service: &Arc<Service>) -> Result<Router<Arc<Service>>> {
    let ((reporter, health), service) = (tonic_health::server::health_reporter(), service.clone());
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

pub fn is_call(request: &Request) -> bool {
    request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

pub fn status(error: Error) -> Status {
    let code = match error.kind() {
        ErrorKind::InvalidInput => Code::InvalidArgument,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::Conflict => Code::Aborted,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::Cancelled => Code::Cancelled,
        ErrorKind::Unauthenticated => Code::Unauthenticated,
        ErrorKind::Forbidden => Code::PermissionDenied,
        ErrorKind::TooLarge => Code::ResourceExhausted,
        ErrorKind::Corrupt => Code::DataLoss,
        _ => Code::Internal,
    };
    if matches!(code, Code::DataLoss | Code::Internal) {
        tracing::error!(%error, "a call failed");
    }
    // It travels in a header, whose size clients bound.
    Status::new(code, error.to_string().chars().take(1000).collect::<String>())
}

fn unreadable(status: Status) -> Error {
    if status.code() == Code::OutOfRange {
        crate::body::too_large()
    } else {
        Error::invalid(status.message()).at("the request")
    }
}

/// On the wire every kind of call is a stream each way.
fn method<In, Out, Answer>(
    handler: impl Fn(Arc<Service>, Grant, Items<In>) -> Answer + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Service>>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Answer: Future<Output = Result<Items<Out>>> + Send + 'static,
{
    post(
        move |State(service): State<Arc<Service>>,
              axum::Extension(grant): axum::Extension<Grant>,
              request: Request| {
            let call = tower::service_fn(move |request: tonic::Request<tonic::Streaming<In>>| {
                let answer = handler(
                    service.clone(),
                    grant,
                    request.into_inner().map_err(unreadable).boxed(),
                );
                answer.map_ok(|output| tonic::Response::new(output.map_err(status))).map_err(status)
            });
            respond(call, request).boxed()
        },
    )
}

async fn respond<In: Message + Default + 'static, Call>(
    call: Call,
    request: Request,
) -> axum::response::Response
where
    Call: StreamingService<In, Response: Message + 'static, ResponseStream: Send + 'static> + Send,
{
    Grpc::new(ProstCodec::default())
        .max_decoding_message_size(limits::REQUEST_BYTES)
        .streaming(call, request)
        .await
        .map(axum::body::Body::new)
}

fn server_stream<In, Out, Answer>(
    handler: impl Fn(Arc<Service>, Grant, In) -> Answer + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Service>>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Answer: Future<Output = Result<Items<Out>>> + Send + 'static,
{
    method(move |service, grant, mut input: Items<In>| async move {
        let request =
            input.try_next().await?.ok_or_else(|| Error::invalid("the call has no request"))?;
        handler(service, grant, request).await
    })
}

fn unary<In, Out, Answer>(
    handler: impl Fn(Arc<Service>, Grant, In) -> Answer + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Service>>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Answer: Future<Output = Result<Out>> + Send + 'static,
{
    server_stream(move |service, grant, request| {
        handler(service, grant, request).map_ok(|answer| stream::iter([Ok(answer)]).boxed())
    })
}

async fn append(
    service: Arc<Service>,
    grant: Grant,
    request: BoundedRequest,
) -> Result<proto::AppendResponse> {
    grant.require(Scope::Append)?;
    service.appender.append(request.into_append()?).await.map(append_response)
}

async fn append_stream(
    service: Arc<Service>,
    grant: Grant,
    mut requests: Items<BoundedRequest>,
) -> Result<Items<proto::AppendResult>> {
    grant.require(Scope::Append)?;
    let (turn, (sender, submitted)) = (service.stream_turn()?, mpsc::channel(APPENDS_IN_FLIGHT));
    tokio::spawn(async move {
        let _held = turn;
        while let Some(request) = service
            .stopping
            .run_until_cancelled(requests.next())
            .await
            .unwrap_or_else(|| Some(Err(shutting_down())))
        {
            let next = match request {
                Ok(request) => {
                    Ok(async { service.appender.submit(request.into_append()?).await }.await)
                }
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
