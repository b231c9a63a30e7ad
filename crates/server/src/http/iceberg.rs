//! Serves a read-only Iceberg REST catalog, by which other engines find the archive's tables. They
//! then read the files themselves.

use std::sync::Arc;

use axum::extract::{RawQuery, Request};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Json, Router};
use reprise_engine::{IcebergTable, Scope};
use reprise_model::names::quote;
use reprise_model::{Error, ErrorKind};
use serde_json::{Value, json};

use super::arguments::{InPath, in_path};
use super::{Problem, Shared};
use crate::access::Grant;
use crate::service::Service;

const NAMESPACES: [(&str, IcebergTable); 2] =
    [("archive", IcebergTable::History), ("log", IcebergTable::Log)];
/// The catalog announces these endpoints, and clients try no others.
const ENDPOINTS: [&str; 6] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];

type Answer<T = Json<Value>> = Result<T, Refusal>;

/// An error in the catalog's own form. Clients choose their exception by its type.
struct Refusal {
    error: Error,
    if_missing: &'static str,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, if_missing: "NoSuchTableException" }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let message = self.error.to_string();
        let status = Problem(self.error).status();
        let kind = match status {
            StatusCode::NOT_FOUND => self.if_missing,
            StatusCode::FORBIDDEN => "ForbiddenException",
            StatusCode::BAD_REQUEST => "BadRequestException",
            _ => "ServiceFailureException",
        };
        let error = json!({"message": message, "type": kind, "code": status.as_u16()});
        (status, Json(json!({"error": error}))).into_response()
    }
}

pub fn routes() -> Router<Arc<Service>> {
    let config = async || Json(json!({"defaults": {}, "overrides": {}, "endpoints": ENDPOINTS}));
    let no_route = async || Refusal::from(Error::not_found("the catalog has no such route"));
    Router::new()
        .route("/config", get(config))
        .route("/namespaces", get(namespaces))
        .route("/namespaces/{namespace}", get(namespace).head(has_namespace))
        .route("/namespaces/{namespace}/tables", get(tables))
        .route("/namespaces/{namespace}/tables/{table}", get(table).head(has_table))
        .route("/{*other}", any(no_route))
        .layer(from_fn(require_scope))
}

async fn require_scope(
    Extension(grant): Extension<Grant>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    grant.require(Scope::Read)?;
    Ok(next.run(request).await)
}

fn find_namespace(name: &str) -> Answer<IcebergTable> {
    let found = NAMESPACES.into_iter().find(|(known, _)| *known == name);
    found.map(|(_, kind)| kind).ok_or_else(|| Refusal {
        error: Error::not_found(format!(
            "there is no namespace {}. The tables are in archive and in log",
            quote(name)
        )),
        if_missing: "NoSuchNamespaceException",
    })
}

async fn namespaces(RawQuery(query): RawQuery) -> Answer {
    let query = query.unwrap_or_default();
    let parent = url::form_urlencoded::parse(query.as_bytes())
        .find(|(name, value)| name == "parent" && !value.is_empty());
    let found = match parent {
        Some((_, parent)) => find_namespace(&parent).map(|_| json!([]))?,
        None => json!(NAMESPACES.map(|(name, _)| [name])),
    };
    Ok(Json(json!({"namespaces": found})))
}

async fn namespace(path: InPath<String>) -> Answer {
    let namespace = in_path(path)?;
    find_namespace(&namespace)?;
    Ok(Json(json!({"namespace": [namespace], "properties": {}})))
}

async fn has_namespace(path: InPath<String>) -> Answer<StatusCode> {
    namespace(path).await.map(|_| StatusCode::NO_CONTENT)
}

/// Only the main line has Iceberg tables.
fn on_main_line(mut grant: Grant) -> Grant {
    grant.branch = None;
    grant
}

async fn tables(
    service: Shared,
    Extension(grant): Extension<Grant>,
    path: InPath<String>,
) -> Answer {
    let namespace = in_path(path)?;
    find_namespace(&namespace)?;
    let names = service.call_for(on_main_line(grant), |engine| engine.iceberg_tables()).await?;
    let identifier = |name: &String| json!({"namespace": [namespace], "name": name});
    Ok(Json(json!({"identifiers": names.iter().map(identifier).collect::<Vec<_>>()})))
}

async fn table(
    service: Shared,
    Extension(grant): Extension<Grant>,
    path: InPath<(String, String)>,
) -> Answer {
    let (namespace, name) = in_path(path)?;
    // Spark asks for `archive.orders.snapshots` as a table first, and goes on only after this error.
    let kind = find_namespace(&namespace).map_err(|refusal| refusal.error)?;
    let (location, metadata) = service
        .call_for(on_main_line(grant), move |engine| engine.iceberg_metadata(&name, kind))
        .await?;
    let metadata: Value = serde_json::from_slice(&metadata).map_err(|error| {
        Error::new(ErrorKind::Corrupt, format!("{location} is damaged: {error}"))
    })?;
    Ok(Json(json!({"metadata-location": location, "metadata": metadata, "config": {}})))
}

async fn has_table(
    service: Shared,
    grant: Extension<Grant>,
    path: InPath<(String, String)>,
) -> Answer<StatusCode> {
    table(service, grant, path).await.map(|_| StatusCode::NO_CONTENT)
}
