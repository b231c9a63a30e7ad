//! What a server does unasked: it keeps views current, runs sources and sinks, archives the log
//! and maintains the archive.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reprise_db::service::{Internals, Status, Supervisor, ship};
use reprise_db::{Database, Maintenance, Value};
use reprise_model::Result;

use crate::Config;
use crate::metrics::{Metrics, ViewHealth};
use crate::service::{Service, blocking};

const VIEW_INTERVAL: Duration = Duration::from_secs(1);
const REST_INTERVAL: Duration = Duration::from_millis(500);
const CONNECTOR_INTERVAL: Duration = Duration::from_millis(250);

type Step = Arc<dyn Fn(&Database, &Metrics) -> Result<()> + Send + Sync>;

/// `database` is without the time limit of clients' queries.
pub fn start(service: &Service, database: &Database, config: &Config) {
    let retention = config.retention;
    let every = |name: &'static str, interval: Duration, step: Step| {
        let (database, metrics) = (database.clone(), service.metrics.clone());
        tokio::spawn(service.stopping.clone().run_until_cancelled_owned(async move {
            let mut last_failure = None;
            loop {
                tokio::time::sleep(interval).await;
                let (database, counts, step) = (database.clone(), metrics.clone(), step.clone());
                let failure = blocking(move || step(&database, &counts))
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
    note_maintenance(database, &service.metrics);
    every("views", VIEW_INTERVAL, Arc::new(advance_views));
    every("log", REST_INTERVAL, Arc::new(|database, _| database.rest()));
    let metrics = service.metrics.clone();
    let supervisor =
        Mutex::new(Supervisor::new(database.clone(), move |name, has_failed, message| {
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
    every("archive", config.archive_every, Arc::new(|database, _| archive(database)));
    every(
        "maintenance",
        config.maintain_every,
        Arc::new(move |database, metrics| maintain(database, metrics, retention)),
    );
}

pub fn archive(database: &Database) -> Result<()> {
    if Status::of(database)?.unarchived_seconds > 0.0 {
        database.maintain(&Maintenance::archive_only()).map(drop)
    } else {
        ship(database, false)
    }
}

fn maintain(database: &Database, metrics: &Metrics, retention: Duration) -> Result<()> {
    let mut work = Maintenance::all();
    work.retention = Some(retention);
    let done = database.maintain(&work)?;
    tracing::info!(
        files_compacted = done.files_compacted,
        files_removed = done.files_removed,
        "maintained"
    );
    note_maintenance(database, metrics);
    Ok(())
}

fn note_maintenance(database: &Database, metrics: &Metrics) {
    metrics.last_maintenance.set(database.now().micros() as f64 / 1e6);
}

/// Reading `system.views` brings each view forward, and saves its state when its `rto` asks for that.
fn advance_views(database: &Database, metrics: &Metrics) -> Result<()> {
    let (status, mut views) = (Status::of(database)?, Vec::new());
    if status.views > 0 {
        if database.needs_ticks()? && status.write_failure.is_none() {
            database.tick()?;
        }
        for row in database.query("SELECT name, late_events, error FROM system.views")? {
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
