//! Lists the HTTP routes, which `openapi.json` describes.
//!
//! A handler reads its request, requires a scope of the request's [`Grant`], and leaves the work to
//! the [`Service`]. An error becomes a [`Problem`].

mod arguments;
mod compare;
mod entities;
mod events;
mod formats;
mod iceberg;
mod page;
mod problem;
mod queries;
mod runs;
mod subscribe;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, RawQuery, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use bytes::Bytes;
use reprise_engine::{Scope, Status};
use reprise_model::Error;

use self::problem::Answer;
pub use self::problem::{Problem, wrong_method};
pub use self::queries::query_in;
use crate::access::Grant;
use crate::cluster;
use crate::service::Service;

type Shared = State<Arc<Service>>;

const JSON: &str = "application/json";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/v1/events", post(events::append))
        .route("/v1/entities/{entity_type}/{entity_id}", get(queries::state))
        .route("/v1/entities/{entity_type}/{entity_id}/history", get(queries::history))
        .route("/v1/entities/{entity_type}/{entity_id}/blame", get(queries::blame))
        .route("/v1/blame", get(entities::blame))
        .route("/v1/entity-order", get(entities::order))
        .route("/v1/compare", post(compare::compare))
        .route("/v1/explain", post(queries::explain))
        .route("/v1/sql", post(queries::sql))
        .route("/v1/subscribe", get(subscribe::subscribe))
        .route("/v1/consumers/{name}/acks", post(subscribe::acknowledge))
        .merge(unrestricted_routes())
        .route("/v1/schemas", post(add_schema))
        .route("/v1/status", get(status))
        .nest("/iceberg/v1", iceberg::routes())
        // The guard has read the body within its own limit.
        .layer(DefaultBodyLimit::disable())
}

/// These routes may show any entity type or field, so they refuse a restricted token.
fn unrestricted_routes() -> Router<Arc<Service>> {
    let guard = async |Extension(grant): Extension<Grant>, request: Request, next: Next| {
        grant.require_unrestricted("this route")?;
        Answer::Ok(next.run(request).await)
    };
    Router::new()
        .route("/v1/runs", get(runs::list).post(runs::start))
        .route("/v1/runs/{name}", get(runs::status))
        .route("/v1/runs/{name}/commands", post(runs::steer))
        .route("/v1/diff", get(runs::diff))
        .route("/metrics", get(metrics))
        .route_layer(from_fn(guard))
}

/// These routes need no token.
pub fn open_routes() -> Router<Arc<Service>> {
    page::routes()
        .route(cluster::BEAT_PATH, get(beat))
        .route("/healthz", get(async || "ok\n"))
        .route(
            "/readyz",
            get(async |State(service): Shared| {
                service.check_ready().map(|()| "ready\n").map_err(Problem)
            }),
        )
        .route("/openapi.json", get(async || json(include_str!("openapi.json"))))
}

fn json(body: impl Into<axum::body::Body>) -> Response {
    ([(CONTENT_TYPE, JSON)], body.into()).into_response()
}

/// The query string is the last entry that the calling follower has. The answer tells nothing of
/// the store's events, which is why it needs no token.
async fn beat(State(service): Shared, RawQuery(query): RawQuery) -> Answer {
    let cluster =
        service.cluster.as_ref().ok_or_else(|| Error::not_found("this server shares no store"))?;
    let last_entry = query.and_then(|it| it.parse().ok());
    Ok(Json(cluster.beat(last_entry).await).into_response())
}

async fn add_schema(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    body: Bytes,
) -> Answer {
    Ok(Json(service.add_schema(grant, body.into()).await?).into_response())
}

async fn status(State(service): Shared, Extension(grant): Extension<Grant>) -> Answer {
    grant.require(Scope::Read)?;
    Ok(Json(service.call_for(grant, Status::of).await?).into_response())
}

async fn metrics(State(service): Shared, Extension(grant): Extension<Grant>) -> Answer {
    grant.require(Scope::Read)?;
    let status = service.call(Status::of).await?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], service.metrics.render(&status)?).into_response())
}
