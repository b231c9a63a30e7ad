//! Makes a gRPC method of a function, and a status of its error.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, post};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use prost::Message;
use reprise_model::{Error, ErrorKind, Result, limits};
use tonic::server::{Grpc, StreamingService};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::access::Grant;
use crate::service::{Items, Service};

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
        ErrorKind::OutcomeUnknown => Code::Unknown,
        ErrorKind::Cancelled => Code::Cancelled,
        ErrorKind::Unauthenticated => Code::Unauthenticated,
        ErrorKind::Forbidden => Code::PermissionDenied,
        ErrorKind::TooLarge => Code::ResourceExhausted,
        ErrorKind::Corrupt => Code::DataLoss,
        _ => Code::Internal,
    };
    if matches!(code, Code::DataLoss | Code::Internal | Code::Unknown) {
        tracing::error!(%error, "a call failed");
    }
    // The message travels in a header, whose size clients bound.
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
pub fn method<In, Out, Answer>(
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

pub fn server_stream<In, Out, Answer>(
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

pub fn unary<In, Out, Answer>(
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
