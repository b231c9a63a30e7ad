//! Routes that name an entity or its type in the query string.
//!
//! A browser resolves `.` and `..` in a path even when they are percent-encoded, so it cannot ask
//! for such an id under `/v1/entities`.

use axum::extract::{Path, RawQuery, State};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use reprise_engine::Scope;
use reprise_model::{Error, Result, Version};

use super::arguments::{Arguments, MOMENT};
use super::{Answer, Shared, queries};
use crate::access::Grant;

fn required(arguments: &Arguments, name: &str) -> Result<String> {
    arguments.one(name)?.ok_or_else(|| Error::invalid(format!("give the parameter {name}")))
}

/// Answers as `/v1/entities/{type}/{id}/blame` does.
pub async fn blame(
    service: Shared,
    Extension(grant): Extension<Grant>,
    RawQuery(query): RawQuery,
) -> Answer {
    grant.require(Scope::Read)?;
    let known = [&["entity_type", "entity_id"][..], &MOMENT].concat();
    let arguments = Arguments::new(query, &known)?;
    let entity = (required(&arguments, "entity_type")?, required(&arguments, "entity_id")?);
    let moment = moment_query(&arguments);
    queries::blame(service, Extension(grant), Ok(Path(entity)), RawQuery(Some(moment))).await
}

/// Builds a query string that has only the parameters of the moment.
fn moment_query(arguments: &Arguments) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    for name in MOMENT {
        for value in arguments.all(name) {
            query.append_pair(name, &value);
        }
    }
    query.finish()
}

/// Tells by what an entity type's events are folded, so that a client can list them in that order.
pub async fn order(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    RawQuery(query): RawQuery,
) -> Answer {
    grant.require(Scope::Read)?;
    let arguments = Arguments::new(query, &["entity_type", "version"])?;
    let entity_type = required(&arguments, "entity_type")?;
    let version = arguments.one::<i64>("version")?.map(Version);
    let reading = service.call_for(grant, move |engine| {
        let mut snapshot = engine.store().snapshot()?;
        if let Some(restriction) = grant.restriction {
            snapshot = snapshot.restricted(restriction);
        }
        let version = match version {
            Some(version) => snapshot.version(version)?.version,
            None => snapshot.catalog().version,
        };
        let (_, table) = snapshot.table(&entity_type)?;
        Ok(table.definition_at(version).rules.order)
    });
    let order = reading.await?;
    Ok(Json(serde_json::json!({"order_by": order})).into_response())
}
