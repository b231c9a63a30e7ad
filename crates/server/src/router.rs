//! Joins the gRPC and HTTP routes, and guards those that need a token.
//!
//! The guard checks a request's site and token, and reads its body within the server's budget. In a
//! cluster it then has the request answered by the right server. A handler finds the request's
//! [`Grant`] among its extensions.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use reprise_model::{Error, Result};

use crate::access::Grant;
use crate::http::Problem;
use crate::service::Service;
use crate::{body, choices, grpc, http, needs};

pub fn routes(service: &Arc<Service>) -> Result<Router> {
    let guarded = grpc::routes()
        .merge(http::routes())
        .route_layer(from_fn_with_state(service.clone(), guard));
    let all = guarded.merge(grpc::open_routes(service)?).merge(http::open_routes());
    Ok(all
        .fallback(no_route)
        .method_not_allowed_fallback(http::wrong_method)
        .with_state(service.clone()))
}

fn refusal(is_grpc: bool, error: Error) -> Response {
    if is_grpc { grpc::status(error).into_http() } else { Problem(error).into_response() }
}

async fn no_route(request: Request) -> Response {
    if grpc::is_call(&request) {
        return tonic::Status::unimplemented(format!(
            "the server has no method {}",
            request.uri().path()
        ))
        .into_http();
    }
    Problem(Error::not_found("there is no such route. /openapi.json lists them")).into_response()
}

/// Nothing of a body is read before its sender is known.
async fn guard(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let is_grpc = grpc::is_call(&request);
    let started = Instant::now();
    let uri = request.uri().clone();
    let response = async {
        service.access.check_site(&request)?;
        let grant = service.access.grant_for(&request)?;
        let (mut request, read) = if grpc::STREAMED_REQUESTS.contains(&uri.path()) {
            (request, None)
        } else {
            let (head, body) = request.into_parts();
            let (bytes, held) = body::read(body, &service.body_budget).await?;
            (Request::from_parts(head, bytes.clone().into()), Some((bytes, held)))
        };
        let (bytes, _held) = read.unzip();
        let is_stale = choices::take_staleness(&mut request)?;
        match &service.cluster {
            Some(cluster) => {
                let need = needs::of(&mut request, bytes).await?;
                cluster.route(request, need, is_stale, |it| answer(&service, grant, it, next)).await
            }
            // The only server of a store is never behind.
            None => answer(&service, grant, request, next).await,
        }
    };
    let response = response.await.unwrap_or_else(|error| refusal(is_grpc, error));
    tracing::debug!(
        path = uri.path(),
        status = response.status().as_u16(),
        seconds = started.elapsed().as_secs_f64(),
        "request"
    );
    response
}

async fn answer(
    service: &Service,
    grant: Grant,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let grant = service.for_branch(grant, choices::take_branch(&mut request)?).await?;
    request.extensions_mut().insert(grant);
    Ok(next.run(request).await)
}
