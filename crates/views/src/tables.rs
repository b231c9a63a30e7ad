//! This module offers views to queries as tables, and likewise the table functions about them, such
//! as `changelog(…)` and `late_events(…)`.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::execution::SendableRecordBatchStream;
use reprise_model::names::quote;
use reprise_model::{Error, KnownAt, Result, Version, Zone};
use reprise_query::tables::misfits::{Checks, guarded};
use reprise_query::tables::{Point, Tables, ViewFunction, ViewProvider, in_memory};
use reprise_store::{Header, Moment, Snapshot};

use crate::changelog::{self, ChangeCollector};
use crate::changes::Changes;
use crate::lateness::Lateness;
use crate::listing::{Batches, ListedTable, Listing, batches, stream};
use crate::plan::{Plan, in_zone};
use crate::results::{FAILURES, LATE, SKIPPED};
use crate::rows::Rows;
use crate::state::{Key, key};
use crate::views::Views;
use crate::{failures, options};

type Table = Arc<dyn TableProvider>;

/// One view at one moment.
#[derive(Clone)]
struct Reading {
    views: Views,
    snapshot: Snapshot,
    plan: Arc<Plan>,
    moment: Moment,
    zone: Zone,
}

impl ViewProvider for Views {
    fn view(&self, tables: &Tables, name: &str, point: Point) -> Result<Table> {
        let reading = self.reading(tables, name, point)?;
        Ok(reading.guarded(tables, fields(&reading.plan, &reading.zone), |it, columns| {
            let results = it.views.readable(&it.snapshot, &it.plan, it.moment)?;
            Ok(batches(Rows::new(&it.plan, &results, columns)))
        }))
    }

    fn call(
        &self,
        function: ViewFunction,
        tables: &Tables,
        point: Point,
        arguments: &[String],
    ) -> Result<Table> {
        let moment = |bound: &String| tables.moment(&KnownAt::parse(bound, &tables.zone)?);
        match (function, arguments) {
            (ViewFunction::Status, _) if point.moment == tables.snapshot.present() => {
                in_memory(self.status(&tables.snapshot, &tables.zone)?)
            }
            (ViewFunction::Status, _) => {
                Err(Error::invalid("system.views tells only of the present"))
            }
            (ViewFunction::PeriodChanges, _) => {
                in_memory(self.period_changes(&tables.snapshot, point.moment, &tables.zone)?)
            }
            (ViewFunction::LateEvents, [name]) => {
                Ok(self.reading(tables, name, point)?.late_events(tables))
            }
            (ViewFunction::Errors, [name]) => Ok(self.reading(tables, name, point)?.errors(tables)),
            (ViewFunction::Changes | ViewFunction::Changelog, [name, begin, end @ ..])
                if end.len() <= 1 =>
            {
                let end = Point { moment: end.first().map_or(Ok(point.moment), moment)?, ..point };
                self.reading(tables, name, end)?.changes(tables, moment(begin)?, function)
            }
            (ViewFunction::Lateness, [entity_type, window @ ..])
                if window.len() <= 1 && point.happened_by.is_none() =>
            {
                let window = window
                    .first()
                    .map(|size| {
                        options::positive(size).map_err(|error| error.at("the window of lateness"))
                    })
                    .transpose()?;
                let lateness = Lateness::measure(
                    &tables.snapshot,
                    entity_type,
                    point.moment,
                    window,
                    &tables.zone,
                )?;
                in_memory(lateness.rows()?)
            }
            (ViewFunction::Lateness, _) => Err(Error::invalid(
                "lateness takes an entity type, perhaps a window's size, and no business time, as in lateness('orders', '5 minutes')",
            )),
            (ViewFunction::LateEvents | ViewFunction::Errors, _) => {
                Err(Error::invalid(format!("{0} takes a view, as in {0}('gmv')", function.name())))
            }
            _ => Err(Error::invalid(format!(
                "{0} takes a view and one or two versions, tags or record times, as in {0}('gmv', 10, 12)",
                function.name()
            ))),
        }
    }
}

impl Views {
    /// Streams the rows of `changelog(name, after)`. A subscriber asks for them after every commit,
    /// and planning that as SQL would take longer than the view's own work.
    pub fn changelog(
        &self,
        snapshot: &Snapshot,
        name: &str,
        after: Version,
        zone: &Zone,
    ) -> Result<SendableRecordBatchStream> {
        let plan = self.plan(snapshot, name, snapshot.catalog().version)?;
        let entries =
            ChangeCollector::new(self, snapshot, &plan).by_commit(after, snapshot.present())?;
        let schema = Arc::new(Schema::new(change_fields(&plan, zone, true)));
        let rows = entries.map(move |entries| {
            let entries = entries?;
            Ok(Changes::added(changelog::columns(&plan, &entries)?, entries.len()))
        });
        Ok(stream(&schema, rows))
    }

    fn reading(&self, tables: &Tables, name: &str, point: Point) -> Result<Reading> {
        let plan = self.plan(&tables.snapshot, name, point.moment.version)?;
        if point.happened_by.is_some() {
            return Err(Error::invalid(format!(
                "the view {} has no business time. Read it as it was known, with FOR SYSTEM_TIME AS OF or --known-at, or filter on its columns",
                quote(&plan.name)
            )));
        }
        Ok(Reading {
            views: self.clone(),
            snapshot: tables.snapshot.clone(),
            plan,
            moment: point.moment,
            zone: tables.zone.clone(),
        })
    }
}

fn fields(plan: &Plan, zone: &Zone) -> Vec<Field> {
    plan.schema.fields().iter().map(|field| in_zone((**field).clone(), zone)).collect()
}

fn change_fields(plan: &Plan, zone: &Zone, is_by_commit: bool) -> Vec<Field> {
    let mut fields = fields(plan, zone);
    fields.push(Field::new("_change_type", DataType::Utf8, true));
    if is_by_commit {
        fields.push(Field::new("_commit_version", DataType::Int64, true));
    }
    fields
}

impl Reading {
    fn fields_of(&self, headers: &[Header]) -> Vec<Field> {
        headers
            .iter()
            .map(|header| Field::new(header.name(), header.data_type(&self.zone.to_string()), true))
            .collect()
    }

    /// Makes a table from a listing of keys. Decoded columns beyond the `fields` are left out.
    fn table(
        &self,
        tables: &Tables,
        fields: Vec<Field>,
        open: impl Fn(&Self) -> Result<Listing> + Send + Sync + 'static,
        decode: fn(&Self, &[Key]) -> Result<Vec<ArrayRef>>,
    ) -> Table {
        self.guarded(tables, fields, move |it, columns| {
            let reading = it.clone();
            Ok(batches(open(it)?.map(move |keys| {
                let keys = keys?;
                Ok(Changes::added(decode(&reading, &keys)?, keys.len()).project(&columns))
            })))
        })
    }

    fn guarded(
        &self,
        tables: &Tables,
        fields: Vec<Field>,
        open: impl Fn(&Self, Vec<usize>) -> Result<Batches> + Send + Sync + 'static,
    ) -> Table {
        let schema = tables.schema(fields.into_iter());
        // A view that keeps a field with its text column leaves the misfits to its readers.
        let checks = Checks::at(&self.snapshot, self.moment.version);
        let checks = checks.of(|name| self.plan.scopes[0].shows(name), &schema);
        let reading = self.clone();
        let open = Box::new(move |columns| open(&reading, columns));
        let table = Arc::new(ListedTable { schema: schema.clone(), open });
        guarded(table, schema, checks)
    }

    /// An event is late for good, so a later instance can answer for an earlier moment.
    fn late_events(&self, tables: &Tables) -> Table {
        self.table(
            tables,
            self.fields_of(Header::visible()),
            |it| {
                let (results, _) = it.views.results_from(&it.snapshot, &it.plan, it.moment)?;
                Ok(Listing::new(&results.current, LATE, 0..it.moment.position.0 + 1))
            },
            |it, keys| {
                let positions = keys.iter().map(|key| key::bucket(key)).collect();
                let events =
                    it.plan.headers_at(&it.snapshot, Header::visible(), &it.zone, positions)?;
                Ok(events.columns().to_vec())
            },
        )
    }

    fn errors(&self, tables: &Tables) -> Table {
        let space = if self.plan.options.skips_errors { SKIPPED } else { FAILURES };
        self.table(
            tables,
            [self.fields_of(&failures::HEADERS), vec![Field::new("error", DataType::Utf8, true)]]
                .concat(),
            move |it| {
                let results = it.views.results_at(&it.snapshot, &it.plan, it.moment)?;
                Ok(Listing::all(&results.current, space))
            },
            |it, keys| failures::columns(&it.snapshot, &it.plan, keys),
        )
    }

    fn changes(&self, tables: &Tables, begin: Moment, function: ViewFunction) -> Result<Table> {
        let order = |moment: Moment| {
            (moment.version, moment.recorded_by.map_or(i64::MAX, |time| time.micros()))
        };
        let is_by_commit = function == ViewFunction::Changelog;
        if order(begin) > order(self.moment) {
            return Err(Error::invalid(format!(
                "{}: the begin lies after the end",
                function.name()
            )));
        } else if is_by_commit && begin.recorded_by.is_some() {
            return Err(Error::invalid(format!(
                "changelog: the begin lies inside version {}. Begin at a version, or use changes",
                begin.version
            )));
        }
        let fields = change_fields(&self.plan, &self.zone, is_by_commit);
        let open = move |it: &Self| {
            let difference = ChangeCollector::new(&it.views, &it.snapshot, &it.plan);
            if is_by_commit {
                difference.by_commit(begin.version, it.moment)
            } else {
                difference.net(begin, it.moment)
            }
        };
        Ok(self.table(tables, fields, open, |it, entries| changelog::columns(&it.plan, entries)))
    }
}
