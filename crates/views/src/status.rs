//! `system.views` has a row for each view, with its progress, its size and its error. Reading it
//! brings every view up to date.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use reprise_model::{Error, ErrorKind, Result, Zone};
use reprise_store::Snapshot;
use reprise_store::column_of::{longs, texts};

use crate::failures;
use crate::results::Counts;
use crate::snapshots::Saved;
use crate::views::Views;

#[derive(Default)]
struct Status {
    name: String,
    error: String,
    watermark: Option<i64>,
    /// How many events the view was behind before it caught up for this query.
    lag: Option<i64>,
    state_bytes: Option<i64>,
    counts: Option<Counts>,
    saved: Option<Saved>,
}

impl Views {
    pub(crate) fn status(&self, snapshot: &Snapshot, zone: &Zone) -> Result<RecordBatch> {
        let status = |name: &String| {
            let found = match self.status_of(snapshot, name) {
                Ok(found) => found,
                Err(error) if error.kind() == ErrorKind::Forbidden => return None,
                Err(error) => Status { error: error.to_string(), ..Status::default() },
            };
            Some(Status { name: name.clone(), ..found })
        };
        let views: Vec<Status> =
            snapshot.catalog().views().filter_map(|view| status(&view.name)).collect();
        let times = |micros: fn(&Status) -> Option<i64>| {
            Arc::new(
                views
                    .iter()
                    .map(micros)
                    .collect::<TimestampMicrosecondArray>()
                    .with_timezone(zone.to_string()),
            ) as ArrayRef
        };
        let columns = [
            ("name", texts(&views, |view| &view.name)),
            ("status", texts(&views, |view| if view.error.is_empty() { "ok" } else { "failed" })),
            ("watermark", times(|view| view.watermark)),
            ("lag_events", longs(&views, |view| view.lag)),
            ("row_count", longs(&views, |view| Some(view.counts?.rows))),
            ("state_bytes", longs(&views, |view| view.state_bytes)),
            ("late_events", longs(&views, |view| Some(view.counts?.late_events))),
            ("skipped_rows", longs(&views, |view| Some(view.counts?.skipped))),
            ("snapshot_version", longs(&views, |view| Some(view.saved?.version.0))),
            ("snapshot_time", times(|view| Some(view.saved?.at.micros()))),
            ("error", texts(&views, |view| &view.error)),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
            .map_err(Error::bug)
    }

    fn status_of(&self, snapshot: &Snapshot, name: &str) -> Result<Status> {
        let present = snapshot.present();
        let plan = self.plan(snapshot, name, present.version)?;
        self.shared(snapshot, &plan, present.version, |live, context| {
            let lag = (present.position.0 - live.instance.place.position.0).max(0);
            live.catch_up(self, context, present)?;
            let instance = &live.instance;
            Ok(Status {
                name: String::new(),
                error: failures::first(snapshot, &plan, &instance.results)?
                    .map(|error| error.to_string())
                    .unwrap_or_default(),
                watermark: instance.place.clocks[0].watermark(),
                lag: Some(lag),
                state_bytes: Some(instance.state_bytes() as i64),
                counts: Some(instance.results.counts),
                saved: live.saving.last,
            })
        })
    }
}
