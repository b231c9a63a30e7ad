//! A Hudi table is a timeline of commits. Each commit writes new base files for some file groups,
//! or in a merge-on-read table adds logs to them.

mod avro;
mod clock;
mod files;
mod log;
mod merge;
mod properties;
mod rank;
mod timeline;

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Fields};
use futures::{StreamExt, TryFutureExt, stream};
use reprise_model::{Error, Result, Zone};
use reprise_remote::{Object, Objects};

use self::clock::Clock;
use self::files::FileSlice;
use self::merge::{Merge, Rules};
use self::properties::Properties;
use self::timeline::{Timeline, is_instant};
use crate::table::{Batches, Part};
use crate::{AsOf, Bounds, Table, unsupported};

const COMMIT_TIME: &str = "_hoodie_commit_time";
const META_FIELDS: [&str; 5] = [
    COMMIT_TIME,
    "_hoodie_commit_seqno",
    "_hoodie_record_key",
    "_hoodie_partition_path",
    "_hoodie_file_name",
];

/// Opens a table, and reads times in `zone`. `timeline_zone` is what the user has said of the
/// table's writer.
pub async fn open(
    objects: Objects,
    bounds: &Bounds,
    zone: &Zone,
    timeline_zone: Option<&Zone>,
) -> Result<Table> {
    let properties = Properties::read(&objects).await?;
    // The timeline is listed before the data files, so that no file of its commits is missed.
    let of_hudi = objects.list(".hoodie").await?;
    if of_hudi.iter().any(|object| object.name.starts_with(".hoodie/.schema/")) {
        return Err(unsupported("schema on read"));
    } else if bounds.changes_after.is_some() && !properties.has_meta_fields() {
        return Err(Error::invalid("its rows have no commit time, which FOR CHANGES AFTER needs"));
    }
    let timeline = Timeline::read(&objects, &of_hudi).await?;
    let says_utc = properties.is("hoodie.table.timeline.timezone", "UTC");
    let clock = Clock {
        zone: timeline_zone.cloned().or(says_utc.then_some(Zone::UTC)),
        timeline: &timeline,
    };
    let end = match &bounds.as_of {
        None => None,
        Some(AsOf::Time(time)) => Some(clock.instant_of(*time)?),
        Some(AsOf::Version(instant)) => Some(timeline.check(instant)?.to_owned()),
    };
    let after = bounds.changes_after.as_deref().map(|text| match is_instant(text) {
        true => Ok(text.to_owned()),
        false => clock.instant_among_rows(zone.read(text)?, of_hudi.iter().any(is_of_archive)),
    });
    let after = after.transpose().map_err(|error| error.at("FOR CHANGES AFTER"))?;
    let mut slices = files::as_of(&objects, &timeline, &objects.list("").await?, end.as_deref())?;
    let fields = columns(&timeline, end.as_deref(), &properties, &slices).await?;
    let is_newer =
        |(instant, _): &(String, _)| after.as_deref().is_none_or(|after| instant.as_str() > after);
    slices.retain(|slice| !slice.logs.is_empty() || slice.base.as_ref().is_some_and(is_newer));
    let has_logs = slices.iter().any(|slice| !slice.logs.is_empty());
    let rules = if has_logs { Some(properties.rules(&fields)?) } else { None };
    let reading = Arc::new(Reading { timeline, end, after, rules });
    let parts = slices
        .into_iter()
        .map(|slice| Arc::new(GroupScan { slice, reading: reading.clone() }) as _);
    Ok(Table::new(fields.clone(), fields, parts.collect()))
}

fn is_of_archive(object: &Object) -> bool {
    [".hoodie/archived/", ".hoodie/timeline/history/"].iter().any(|it| object.name.starts_with(it))
}

/// Returns the columns of the last commit that names any, or else those of the newest base file.
async fn columns(
    timeline: &Timeline,
    end: Option<&str>,
    properties: &Properties,
    slices: &[FileSlice],
) -> Result<Fields> {
    let commits = timeline
        .commits
        .iter()
        .filter(|(instant, _)| end.is_none_or(|end| instant.as_str() <= end));
    if let Some(schema) = commits.rev().find_map(|(_, commit)| commit.schema()) {
        let (_, own) = avro::parse(schema)?;
        let meta = META_FIELDS
            .iter()
            .filter(|name| properties.has_meta_fields() && own.find(name).is_none());
        let meta = meta.map(|name| Arc::new(Field::new(*name, DataType::Utf8, true)));
        return Ok(meta.chain(own.iter().cloned()).collect());
    }
    let newest =
        slices.iter().filter_map(|slice| slice.base.as_ref()).max_by_key(|(instant, _)| instant);
    let (_, newest) = newest
        .ok_or_else(|| Error::not_found("it has no files by then, so its columns are not known"))?;
    Ok(newest.open().await?.schema().fields().clone())
}

/// What all groups of one query share.
struct Reading {
    timeline: Timeline,
    end: Option<String>,
    after: Option<String>,
    rules: Option<Rules>,
}

/// One file group, as a part of the table.
struct GroupScan {
    slice: FileSlice,
    reading: Arc<Reading>,
}

impl Part for GroupScan {
    fn read(self: Arc<Self>, columns: Fields) -> Batches {
        let opening = async move {
            let reading = self.reading.clone();
            let is_wanted = |name: &str| {
                columns.find(name).is_some() || (reading.after.is_some() && name == COMMIT_TIME)
            };
            let rows = match reading.rules.as_ref().filter(|_| !self.slice.logs.is_empty()) {
                Some(rules) => self.merged(rules, is_wanted).await?,
                None => self.base(is_wanted).await?,
            };
            Ok(rows.map(move |rows| reading.changed(rows?)))
        };
        opening.try_flatten_stream().boxed()
    }
}

impl GroupScan {
    async fn base(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Batches> {
        match &self.slice.base {
            Some((_, file)) => file.batches(file.open_columns(is_wanted).await?),
            None => Ok(stream::empty().boxed()),
        }
    }

    async fn merged(&self, rules: &Rules, is_wanted: impl Fn(&str) -> bool) -> Result<Batches> {
        let schema = rules.schema(is_wanted);
        let mut blocks = Vec::new();
        for file in &self.slice.logs {
            log::read(file.objects.read(&file.name).await?, &mut blocks);
        }
        let is_needed = |name: &str| schema.fields().find(name).is_some();
        let mut merge = Merge::new(rules, schema.clone());
        for block in blocks.into_iter().filter(|block| self.reading.has(block.instant())) {
            merge.add(block.content(&|name| is_needed(name) || Rules::marks_deletes(name))?)?;
        }
        // The rows that only the logs have follow the last of the base file.
        let base = self.base(is_needed).await?.map(Some).chain(stream::iter([None]));
        let merged = base.map(move |rows| match rows {
            Some(rows) => merge.over_base(&rows?),
            None => merge.rest(),
        });
        Ok(merged.boxed())
    }
}

impl Reading {
    fn has(&self, instant: &str) -> bool {
        self.timeline.has_finished(instant) && self.end.as_deref().is_none_or(|end| instant <= end)
    }

    fn changed(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let Some(after) = &self.after else { return Ok(rows) };
        let times = rows.column_by_name(COMMIT_TIME).and_then(|times| times.as_string_opt::<i32>());
        let times = times.ok_or_else(|| Error::invalid(format!("a file has no {COMMIT_TIME}")))?;
        let is_new = BooleanArray::from_unary(times, |time| time > after.as_str());
        filter_record_batch(&rows, &is_new).map_err(Error::bug)
    }
}
