//! Starts, steers and watches replays.
//!
//! A run outlives the request that starts it. It continues on a thread of its own, and holds one of
//! the server's streams until it ends.

use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use bytes::Bytes;
use reprise_engine::{Planner, Scope, open_target};
use reprise_model::{Error, limits};
use reprise_replay::{DiffSpec, Run, Setting, Spec};
use serde::Deserialize;

use super::arguments::{Arguments, InPath, in_path, json_body};
use super::{Answer, Shared};
use crate::access::Grant;
use crate::jobs::Work;

pub async fn start(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    RawQuery(query): RawQuery,
    body: Bytes,
) -> Answer {
    grant.require(Scope::Admin)?;
    if body.len() > limits::SQL_BYTES {
        return Err(Error::too_large(format!(
            "a run's options may have {} bytes",
            limits::SQL_BYTES
        ))
        .into());
    }
    let resumed = Arguments::new(query, &["resume"])?.one::<String>("resume")?;
    let turn = service.admit(grant, Work::Paced).await?;
    let own = service.clone();
    let starting = service.call_for(grant, move |engine| {
        let spec: Spec = json_body(&body)?;
        let setting = Setting {
            source: &Planner(engine.clone()),
            runs: engine.runs(),
            output: Box::new(std::io::sink()),
            open_store: open_target,
        };
        let effective = match &resumed {
            Some(name) => setting.runs.spec(name)?.resumed(spec.clone()),
            None => spec.clone(),
        };
        own.access.check_replay(&effective)?;
        let run = match resumed {
            Some(name) => Run::resume(&name, spec, setting)?,
            None => Run::start(spec, setting)?,
        };
        let status = run.status();
        std::thread::spawn(move || {
            let _held = turn;
            let name = run.status().name;
            match run.finish(|_| ()) {
                Ok(status) => tracing::info!(
                    name,
                    delivered = status.delivered,
                    failed = status.failed,
                    "a run has ended"
                ),
                Err(error) => tracing::error!(name, %error, "a run was interrupted"),
            }
        });
        Ok(status)
    });
    Ok((StatusCode::CREATED, Json(starting.await?)).into_response())
}

pub async fn list(State(service): Shared, Extension(grant): Extension<Grant>) -> Answer {
    grant.require(Scope::Read)?;
    Ok(Json(service.call(|engine| engine.runs().statuses()).await?).into_response())
}

pub async fn status(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    name: InPath<String>,
) -> Answer {
    grant.require(Scope::Read)?;
    let name = in_path(name)?;
    Ok(Json(service.call(move |engine| engine.runs().status(&name)).await?).into_response())
}

pub async fn diff(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    RawQuery(query): RawQuery,
) -> Answer {
    grant.require(Scope::Read)?;
    let arguments = Arguments::new(query, &["run", "ignore", "ignore_order"])?;
    let spec = DiffSpec {
        runs: arguments.all("run"),
        ignore: arguments
            .all("ignore")
            .iter()
            .map(|path| path.parse())
            .collect::<Result<_, _>>()
            .map_err(Error::invalid)?,
        ignore_order: arguments.or_default("ignore_order")?,
        ..DiffSpec::default()
    };
    let _turn = service.admit(grant, Work::Command).await?;
    Ok(Json(service.call(move |engine| engine.runs().diff(&spec)).await?).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Steering {
    command: String,
}

pub async fn steer(
    State(service): Shared,
    Extension(grant): Extension<Grant>,
    name: InPath<String>,
    body: Bytes,
) -> Answer {
    grant.require(Scope::Admin)?;
    let name = in_path(name)?;
    let command = json_body::<Steering>(&body)?.command.parse()?;
    service.call(move |engine| engine.runs().control(&name, command)).await?;
    Ok(StatusCode::ACCEPTED.into_response())
}
