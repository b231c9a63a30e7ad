//! Hudi's copy-on-write tables: each commit writes new versions of some file groups.

mod files;
mod timeline;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Fields;
use chrono::DateTime;
use futures::{StreamExt, TryFutureExt};
use reprise_model::names::quote;
use reprise_model::{BusinessTime, Error, ErrorKind, Result, Zone};
use reprise_remote::Objects;

use self::timeline::{Timeline, is_instant};
use crate::data_file::DataFile;
use crate::table::{Batches, Part};
use crate::{AsOf, Bounds, Table, unsupported};

const PROPERTIES: &str = ".hoodie/hoodie.properties";
const COMMIT_TIME: &str = "_hoodie_commit_time";
const VERSIONS: std::ops::RangeInclusive<u32> = 3..=9;
/// A property's only value that can be read, and what any other means.
const REQUIRED: [(&str, &str, &str); 5] = [
    ("hoodie.table.type", "COPY_ON_WRITE", "merge on read"),
    ("hoodie.table.base.file.format", "PARQUET", "files other than Parquet"),
    ("hoodie.table.multiple.base.file.formats.enable", "false", "files other than Parquet"),
    ("hoodie.datasource.write.drop.partition.columns", "false", "dropped partition columns"),
    ("hoodie.bootstrap.base.path", "", "bootstrapped files"),
];

pub async fn open(objects: Objects, bounds: &Bounds, zone: &Zone) -> Result<Table> {
    let properties = properties(&objects).await?;
    let is = |name: &str, value: &str| {
        properties.get(name).is_some_and(|it| it.eq_ignore_ascii_case(value))
    };
    // The timeline first, so that all files of its commits are in the list.
    let of_hudi = objects.list(".hoodie").await?;
    if of_hudi.iter().any(|object| object.name.starts_with(".hoodie/.schema/")) {
        return Err(unsupported("schema on read"));
    } else if bounds.changes_after.is_some() && is("hoodie.populate.meta.fields", "false") {
        return Err(Error::invalid("its rows have no commit time, which FOR CHANGES AFTER needs"));
    }
    let timeline = Timeline::read(&objects, &of_hudi).await?;
    let clock = if is("hoodie.table.timeline.timezone", "UTC") { Zone::UTC } else { zone.clone() };
    let end = match &bounds.as_of {
        None => None,
        Some(AsOf::Time(time)) => Some(instant_of(*time, &clock)),
        Some(AsOf::Version(instant)) => Some(timeline.check(instant)?.to_owned()),
    };
    let after = bounds.changes_after.as_deref().map(|text| match is_instant(text) {
        true => Ok(text.to_owned()),
        false => zone.read(text).map(|time| instant_of(time, &clock)),
    });
    let after = after.transpose().map_err(|error| error.at("FOR CHANGES AFTER"))?;
    let files = files::as_of(&objects, &timeline, &objects.list("").await?, end.as_deref())?;
    // Each commit writes its files with the whole schema.
    let newest = files.iter().max_by_key(|(instant, _)| instant);
    let newest = newest
        .ok_or_else(|| Error::not_found("it has no files by then, so its columns are not known"))?;
    let fields = newest.1.open().await?.schema().fields().clone();
    let parts = (files.into_iter())
        .filter(|(instant, _)| after.as_ref().is_none_or(|after| instant > after))
        .map(|(_, file)| Arc::new(File { file, after: after.clone() }) as Arc<dyn Part>);
    Ok(Table::new(fields.clone(), fields, parts.collect()))
}

async fn properties(objects: &Objects) -> Result<HashMap<String, String>> {
    let bytes = objects.read(PROPERTIES).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => error.at("it is not a Hudi table"),
        _ => error,
    })?;
    let properties: HashMap<String, String> = String::from_utf8_lossy(&bytes)
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
        .collect();
    let version = properties.get("hoodie.table.version").map_or("0", String::as_str);
    if !version.parse().is_ok_and(|version| VERSIONS.contains(&version)) {
        return Err(unsupported(format!("Hudi's table version {}", quote(version))));
    }
    let differs = |name: &str, value: &str| {
        properties.get(name).is_some_and(|it| !it.eq_ignore_ascii_case(value))
    };
    match REQUIRED.iter().find(|(name, value, _)| differs(name, value)) {
        Some((.., feature)) => Err(unsupported(feature)),
        None => Ok(properties),
    }
}

fn instant_of(time: BusinessTime, zone: &Zone) -> String {
    let wall_clock = DateTime::from_timestamp_micros(zone.wall_clock(time.micros()));
    wall_clock.unwrap_or_default().format("%Y%m%d%H%M%S%3f").to_string()
}

struct File {
    file: DataFile,
    after: Option<String>,
}

impl Part for File {
    fn read(self: Arc<Self>, columns: Fields) -> Batches {
        let opening = async move {
            let is_wanted = |name: &str| {
                columns.find(name).is_some() || (self.after.is_some() && name == COMMIT_TIME)
            };
            let builder = self.file.open_columns(is_wanted).await?;
            Ok(self.file.batches(builder)?.map(move |rows| self.changed(rows?)))
        };
        opening.try_flatten_stream().boxed()
    }
}

impl File {
    fn changed(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let Some(after) = &self.after else { return Ok(rows) };
        let times = rows.column_by_name(COMMIT_TIME).and_then(|times| times.as_string_opt::<i32>());
        let times = times.ok_or_else(|| Error::invalid(format!("a file has no {COMMIT_TIME}")))?;
        let is_new = BooleanArray::from_unary(times, |time| time > after.as_str());
        filter_record_batch(&rows, &is_new).map_err(Error::bug)
    }
}
