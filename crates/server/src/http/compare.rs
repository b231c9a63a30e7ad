//! Compares two branches, tags or versions, as `reprise compare` does.

use axum::Extension;
use axum::extract::State;
use bytes::Bytes;
use reprise_engine::{CompareOptions, Scope};
use reprise_model::Zone;
use serde::Deserialize;

use super::arguments::json_body;
use super::{Answer, Shared};
use crate::access::Grant;
use crate::jobs::Work;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    from: String,
    to: Option<String>,
    sql: Option<String>,
    limit: Option<usize>,
    timezone: Option<Zone>,
}

pub async fn compare(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    body: Bytes,
) -> Answer {
    grant.require(Scope::Read)?;
    let Request { from, to, sql, limit, timezone } = json_body(&body)?;
    let description = format!("compare: {}", sql.as_deref().unwrap_or("every view and table"));
    let shown = CompareOptions { sql, limit, timezone };
    let job = service.admit(grant, Work::Query(&description)).await?;
    let comparing = job.run(move |engine| {
        let comparison = engine.compare(&from, to.as_deref(), &shown)?;
        Ok(comparison.to_value().to_json())
    });
    Ok(super::json(comparing.await?))
}
