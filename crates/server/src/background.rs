//! Runs the work that no client asks for. A server keeps views current, runs sources and sinks,
//! archives the log and maintains the archive.
//!
//! Each kind of work repeats at its own interval, so one that is slow or fails holds up no other.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reprise_engine::{Engine, Maintenance, Status, Supervisor, Value, ship};
use reprise_model::{Result, Version};

use crate::Config;
use crate::metrics::{Metrics, ViewHealth};
use crate::service::Service;
use crate::threads::blocking;

const VIEW_INTERVAL: Duration = Duration::from_secs(1);
const CACHE_INTERVAL: Duration = Duration::from_secs(1);
const REST_INTERVAL: Duration = Duration::from_millis(500);
const CONNECTOR_INTERVAL: Duration = Duration::from_millis(250);

type Step = Arc<dyn Fn(&Engine, &Metrics) -> Result<()> + Send + Sync>;

/// Starts the background work. `engine` must not have the time-out of clients' queries.
pub fn start(service: &Service, engine: &Engine, config: &Config) {
    let retention = config.retention;
    let every = |name: &'static str, interval: Duration, step: Step| {
        let engine = engine.clone();
        let metrics = service.metrics.clone();
        tokio::spawn(service.stopping.clone().run_until_cancelled_owned(async move {
            let mut last_failure = None;
            loop {
                tokio::time::sleep(interval).await;
                let engine = engine.clone();
                let counts = metrics.clone();
                let step = step.clone();
                let failure = blocking(move || step(&engine, &counts))
                    .await
                    .err()
                    .map(|error| error.to_string());
                metrics.background_failures.inc_by(failure.is_some().into());
                if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                    tracing::error!(step = name, error, "background work failed");
                }
                last_failure = failure;
            }
        }));
    };
    note_maintenance(engine, &service.metrics);
    every("views", VIEW_INTERVAL, Arc::new(advance_views));
    every("log", REST_INTERVAL, Arc::new(|engine, _| engine.rest()));
    let metrics = service.metrics.clone();
    let supervisor =
        Mutex::new(Supervisor::new(engine.clone(), move |name, has_failed, message| {
            metrics.background_failures.inc_by(has_failed.into());
            match has_failed {
                true => tracing::error!(
                    connector = name,
                    error = message,
                    "a source or sink has failed"
                ),
                false => tracing::warn!(connector = name, "{message}"),
            }
        }));
    every("connectors", CONNECTOR_INTERVAL, Arc::new(move |_, _| supervisor.lock().review()));
    if engine.replica_status().is_some() {
        let followed = Mutex::new(Version(0));
        let follow = move |engine: &Engine, _: &Metrics| {
            let mut followed = followed.lock();
            *followed = engine.follow_erasure(*followed)?;
            engine.store().warm_index()
        };
        every("cache", CACHE_INTERVAL, Arc::new(follow));
    }
    every("archive", config.archive_every, Arc::new(|engine, _| archive(engine)));
    every(
        "maintenance",
        config.maintain_every,
        Arc::new(move |engine, metrics| maintain(engine, metrics, retention)),
    );
}

pub fn archive(engine: &Engine) -> Result<()> {
    if !engine.is_writer() {
        Ok(())
    } else if Status::of(engine)?.unarchived_seconds > 0.0 {
        engine.maintain(&Maintenance::archive_only()).map(drop)
    } else {
        ship(engine, false)
    }
}

fn maintain(engine: &Engine, metrics: &Metrics, retention: Duration) -> Result<()> {
    if !engine.is_writer() {
        return engine.tidy_cache().map(|()| note_maintenance(engine, metrics));
    }
    let mut work = Maintenance::all();
    work.retention = Some(retention);
    let done = engine.maintain(&work)?;
    tracing::info!(
        files_compacted = done.files_compacted,
        files_removed = done.files_removed,
        "maintained"
    );
    note_maintenance(engine, metrics);
    Ok(())
}

fn note_maintenance(engine: &Engine, metrics: &Metrics) {
    metrics.last_maintenance.set(engine.now().micros() as f64 / 1e6);
}

/// Reading `system.views` brings each view forward, and saves its state when its `rto` asks for that.
fn advance_views(engine: &Engine, metrics: &Metrics) -> Result<()> {
    let status = Status::of(engine)?;
    let mut views = Vec::new();
    if status.views > 0 {
        if engine.needs_ticks()? && status.write_failure.is_none() && engine.is_writer() {
            engine.tick()?;
        }
        for row in engine.query("SELECT name, late_events, error FROM system.views")? {
            let row = row?;
            let late_events = if let Value::Integer(count) = row[1] { count } else { 0 };
            views.push(ViewHealth {
                name: row[0].to_string(),
                late_events,
                position: status.position,
                error: row[2].to_string(),
            });
        }
    }
    let mut known = metrics.views.lock();
    for view in views.iter().filter(|view| !view.error.is_empty()) {
        if !known.iter().any(|before| before.name == view.name && before.error == view.error) {
            tracing::error!(view = view.name, error = view.error, "a view has failed");
        }
    }
    *known = views;
    Ok(())
}
