//! Answers SQL and `explain`, and reads one entity's state, history and blame.

use axum::Extension;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use reprise_engine::inspect::Question;
use reprise_engine::{Engine, Scope, Value, object, parameter};
use reprise_model::{Error, Result, event_json, limits, proto};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::arguments::{self, Arguments, InPath, MOMENT, in_path};
use super::{Answer, JSON, Shared, formats};
use crate::access::Grant;
use crate::jobs::Work;
use crate::service::{Items, query_options};

/// A body has room for SQL and its parameters, each within its own limit, and for JSON's escapes.
const QUERY_BYTES: usize = 4 * limits::SQL_BYTES;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query<'a> {
    pub sql: String,
    #[serde(default, borrow)]
    parameters: Vec<&'a RawValue>,
}

/// The body is SQL, or JSON that holds it.
pub fn query_in<'a>(headers: &HeaderMap, body: &'a Bytes) -> Result<Query<'a>> {
    if body.len() > QUERY_BYTES {
        return Err(Error::too_large(format!(
            "the query has {} bytes, and the limit for SQL is {}",
            body.len(),
            limits::SQL_BYTES
        )));
    }
    let text = arguments::text(body)?;
    if arguments::media_type(headers) == JSON || text.trim_start().starts_with('{') {
        return arguments::json_body(body);
    }
    Ok(Query { sql: text.to_owned(), ..Query::default() })
}

pub async fn sql(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Answer {
    let mut options = query_options(Arguments::new(query, &MOMENT)?.moment()?)?;
    let query = query_in(&headers, &body)?;
    options.parameters =
        query.parameters.iter().map(|value| parameter(value.get())).collect::<Result<_>>()?;
    if let Some((media_type, format)) = formats::accepted(&headers) {
        return formats::answer(&service, grant, query.sql, options, media_type, format).await;
    }
    let table = service.query(grant, query.sql, options).await?;
    let columns: Vec<_> = table
        .columns
        .iter()
        .zip(&table.types)
        .map(|(name, kind)| serde_json::json!({"name": name, "type": kind.name()}))
        .collect();
    let head = format!(
        r#"{{"columns":{},"notices":{},"rows":["#,
        serde_json::json!(columns),
        serde_json::json!(table.notices)
    );
    let pages = table.pages.map_ok(|rows| {
        rows.into_iter().map(|row| Value::List(row).to_json()).collect::<Vec<_>>().join(",")
    });
    array(head, pages.boxed(), "]}").await
}

fn entity(path: InPath<(String, String)>, query: Option<String>) -> Result<proto::EntityRequest> {
    let (entity_type, entity_id) = in_path(path)?;
    Ok(proto::EntityRequest {
        entity_type,
        entity_id,
        moment: Some(Arguments::new(query, &MOMENT)?.moment()?),
    })
}

pub async fn state(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    path: InPath<(String, String)>,
    RawQuery(query): RawQuery,
) -> Answer {
    let table = service.state(grant, entity(path, query)?).await?;
    let rows = table.pages.try_concat().await?;
    let reasons = ["the entity did not exist at that moment, or had been deleted".to_owned()]
        .into_iter()
        .chain(table.notices);
    let row =
        rows.first().ok_or_else(|| Error::not_found(reasons.collect::<Vec<_>>().join(". ")))?;
    Ok(super::json(object(&table.columns, row)))
}

pub async fn blame(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    path: InPath<(String, String)>,
    RawQuery(query): RawQuery,
) -> Answer {
    grant.require(Scope::Read)?;
    let proto::EntityRequest { entity_type, entity_id, moment } = entity(path, query)?;
    let options = query_options(moment.unwrap_or_default())?;
    let blame = move |engine: &Engine| engine.blame(&entity_type, &entity_id, &options);
    let table = service.table(grant, Work::Lookup, blame).await?;
    let rows = table.pages.try_concat().await?;
    let objects = rows.into_iter().map(move |row| Ok(object(&table.columns, &row)));
    array("[".to_owned(), stream::iter(objects).boxed(), "]").await
}

pub async fn explain(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    body: Bytes,
) -> Answer {
    grant.require(Scope::Read)?;
    let question: Question = arguments::json_body(&body)?;
    let job = service.admit(grant, Work::Query(&question.description())).await?;
    Ok(super::json(job.run(move |engine| Ok(engine.explain(question)?.to_json())).await?))
}

pub async fn history(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    path: InPath<(String, String)>,
    RawQuery(query): RawQuery,
) -> Answer {
    let entity = entity(path, query)?;
    let options = query_options(entity.moment.clone().unwrap_or_default())?;
    let zone = service.zone(grant, options.timezone)?;
    let events = service
        .events_of(grant, entity)
        .await?
        .map_ok(move |event| event_json::write(&event, &zone));
    array("[".to_owned(), events.boxed(), "]").await
}

async fn array(head: String, elements: Items<String>, end: &'static str) -> Answer {
    let separated = elements.enumerate().map(|(index, element)| {
        element.map(|element| if index == 0 { element } else { format!(",{element}") })
    });
    let parts = stream::iter([Ok(head)]).chain(separated).chain(stream::iter([Ok(end.to_owned())]));
    Ok(super::json(formats::body(parts.map_ok(Bytes::from).boxed()).await?))
}
