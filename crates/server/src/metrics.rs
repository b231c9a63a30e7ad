//! Collects the metrics that Prometheus reads. `docs/operations.md` explains each.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use reprise_engine::{Outcome, Receipt, Status};
use reprise_model::{BusinessTime, Error, ErrorKind, Result};

type Level = Gauge<f64, AtomicU64>;

pub struct Metrics {
    append_seconds: Histogram,
    delay_seconds: Histogram,
    appended: Counter,
    duplicates: Counter,
    conflicts: Counter,
    failed_appends: Counter,
    pub last_maintenance: Level,
    pub background_failures: Counter,
    /// This is the views' health when they were last brought forward.
    pub views: Mutex<Vec<ViewHealth>>,
}

pub struct ViewHealth {
    pub name: String,
    pub late_events: i64,
    /// The view has read through this position.
    pub position: i64,
    pub error: String,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            append_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 17)),
            delay_seconds: Histogram::new([
                0.0, 0.01, 0.1, 1.0, 5.0, 15.0, 60.0, 300.0, 3600.0, 86_400.0,
            ]),
            appended: Counter::default(),
            duplicates: Counter::default(),
            conflicts: Counter::default(),
            failed_appends: Counter::default(),
            last_maintenance: Level::default(),
            background_failures: Counter::default(),
            views: Mutex::default(),
        }
    }
}

impl Metrics {
    pub fn count_append(&self, took: Duration, times: &[BusinessTime], receipt: &Result<Receipt>) {
        self.append_seconds.observe(took.as_secs_f64());
        let answers = match receipt {
            Ok(receipt) => &receipt.answers,
            Err(error) => {
                self.failed_appends.inc();
                self.conflicts.inc_by((error.kind() == ErrorKind::Conflict).into());
                return;
            }
        };
        for (answer, time) in answers.iter().zip(times) {
            match answer.outcome {
                Outcome::Duplicate => self.duplicates.inc(),
                Outcome::Rejected => self.conflicts.inc(),
                _ => {
                    self.delay_seconds
                        .observe((answer.record_time.micros() - time.micros()) as f64 / 1e6);
                    self.appended.inc()
                }
            };
        }
    }

    /// Writes all metrics in the OpenMetrics text format.
    pub fn render(&self, status: &Status) -> Result<String> {
        let mut registry = Registry::with_prefix("reprise");
        registry.register(
            "append_seconds",
            "From an append's arrival until it is durable",
            self.append_seconds.clone(),
        );
        registry.register(
            "event_delay_seconds",
            "Record time minus business time",
            self.delay_seconds.clone(),
        );
        registry.register(
            "last_maintenance_timestamp_seconds",
            "When maintenance last finished, or else when the server started",
            self.last_maintenance.clone(),
        );
        for (name, help, counter) in [
            ("events_appended", "Events stored by appends", &self.appended),
            ("events_duplicate", "Events that were stored before", &self.duplicates),
            (
                "conflicts",
                "Appends and events refused for other content or another sequence",
                &self.conflicts,
            ),
            ("appends_failed", "Appends that the store refused", &self.failed_appends),
            (
                "background_failures",
                "Failed steps of archiving, maintenance and views",
                &self.background_failures,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        let views = self.views.lock();
        let of_cluster = status.cluster.iter().flat_map(|cluster| {
            [
                (
                    "is_writer",
                    "1 on the server that writes the shared log",
                    f64::from(cluster.is_writer),
                ),
                (
                    "lag_seconds",
                    "How long ago a follower last had every commit",
                    cluster.lag_seconds,
                ),
                (
                    "cached_bytes",
                    "Copies of the shared archive's files",
                    cluster.cached_bytes as f64,
                ),
            ]
        });
        for (name, help, value) in of_cluster.chain([
            ("version", "The newest version", status.version as f64),
            ("position", "The newest position", status.position as f64),
            (
                "writable",
                "0 if the store refuses writes",
                f64::from(status.write_failure.is_none()),
            ),
            ("free_disk_bytes", "Free space where the store is", status.free_disk_bytes as f64),
            ("log_bytes", "The size of the log that is not archived", status.log_bytes as f64),
            (
                "unarchived_age_seconds",
                "The age of the oldest event that is only in the log",
                status.unarchived_seconds,
            ),
            (
                "remote_archive_lag_seconds",
                "The age of the oldest commit that the remote archive lacks",
                status.remote_archive.as_ref().map_or(0.0, |remote| remote.lag_seconds),
            ),
            ("archive_files", "Parquet files", status.archive_files as f64),
            (
                "views_failed",
                "Views that have stopped at an error",
                views.iter().filter(|view| !view.error.is_empty()).count() as f64,
            ),
        ]) {
            let level = Level::default();
            level.set(value);
            registry.register(name, help, level);
        }
        let of_views = |value: &dyn Fn(&ViewHealth) -> i64| {
            labelled("view", views.iter().map(|view| (&view.name, value(view))))
        };
        registry.register(
            "view_lag_events",
            "Events that a view has yet to read",
            of_views(&|view| (status.position - view.position).max(0)),
        );
        registry.register(
            "view_late_events",
            "Events that missed a window",
            of_views(&|view| view.late_events),
        );
        let consumers = || status.consumers.iter();
        registry.register(
            "consumer_lag_events",
            "Events beyond a consumer's cursor",
            labelled("consumer", consumers().map(|it| (&it.name, it.lag_events))),
        );
        registry.register(
            "consumer_parked_events",
            "Events that kept failing",
            labelled("consumer", consumers().map(|it| (&it.name, it.parked_events as i64))),
        );
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map(|()| text)
            .map_err(Error::bug)
    }
}

fn labelled<'a>(
    label: &'static str,
    values: impl Iterator<Item = (&'a String, i64)>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name.clone())]).set(value);
    }
    family
}
