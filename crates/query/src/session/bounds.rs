//! This module finds a table as its time clauses ask for it.

use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::catalog::TableProvider;
use datafusion::common::ResolvedTableReference;
use datafusion::sql::sqlparser::ast;
use futures::FutureExt;
use futures::future::BoxFuture;
use reprise_external::{AsOf, Bounds};
use reprise_model::external::ExternalTable;
use reprise_model::names::quote;
use reprise_model::{BusinessTime, Error, KnownAt, RecordTime, Result, Version};
use reprise_store::Snapshot;

use super::plan::literal_bound;
use super::{Session, plain_view};
use crate::sql::time_clauses::{Axis, Clauses};
use crate::sql::tokens;
use crate::tables::Point;

const ONLY_HUDI: &str = "FOR CHANGES AFTER is for Hudi tables. For this one, use changes(…)";

impl Session {
    pub(super) async fn table(
        &self,
        name: &ResolvedTableReference,
        clauses: Option<&Clauses>,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut bounds = Vec::new();
        for (axis, bound) in clauses.iter().flat_map(|it| &it.bounds) {
            if !self.ignores_time_clauses {
                bounds.push((*axis, self.text_of(bound).await?));
            }
        }
        let is_timeline = clauses.is_some_and(|clauses| clauses.is_timeline);
        let external = self.snapshot().catalog().external_tables.get(&*name.table);
        if let Some(table) = external.filter(|_| &*name.schema == "public") {
            return self.external(table, bounds, is_timeline).await;
        }
        let mut tables = (*self.tables).clone();
        let line = self.take_line(&mut bounds)?;
        let mut point = self.point_of(bounds)?;
        if let Some(line) = line {
            point.moment = line.present();
            point.is_fixed = true;
            tables.snapshot = line;
        }
        if &*name.schema == "system" && point.happened_by != self.point.happened_by {
            return Err(Error::invalid("a system table has no business time"));
        }
        let plain = tables.plain_view(&name.table, point).filter(|_| &*name.schema == "public");
        match plain {
            _ if is_timeline => tables.timeline(&name.schema, &name.table, point),
            Some(view) => plain_view::table(tables, view, point).await,
            None => tables.find(&name.schema, &name.table, point),
        }
    }

    /// Takes out a `VERSION AS OF` that names a branch or the main line, and gives that line.
    fn take_line(&self, bounds: &mut Vec<(Axis, String)>) -> Result<Option<Snapshot>> {
        let snapshot = self.snapshot();
        let is_no_tag = |(axis, text): &(Axis, String)| {
            *axis == Axis::SystemVersion && KnownAt::is_tag(text) && snapshot.tag(text).is_err()
        };
        let Some(index) = bounds.iter().position(is_no_tag) else { return Ok(None) };
        let name = &bounds[index].1;
        match snapshot.line_named(name) {
            Ok(_) if self.tables.is_for_view() => Err(Error::invalid(format!(
                "{} is a branch, and a view reads only the log of its own line",
                quote(name)
            ))),
            Ok(line) => {
                bounds.remove(index);
                Ok(Some(line))
            }
            Err(_) => Err(snapshot.no_tag_or_branch(name)),
        }
    }

    fn time(&self, text: &str) -> Result<BusinessTime> {
        self.zone().read(text).map_err(|error| error.at("AS OF"))
    }

    fn point_of(&self, bounds: Vec<(Axis, String)>) -> Result<Point> {
        let mut point = self.point;
        for (axis, text) in bounds {
            point.is_fixed |= axis != Axis::BusinessTime;
            if self.tables.is_for_view() {
                self.check_lasting(axis, &text)?;
            }
            match axis {
                Axis::BusinessTime => point.happened_by = Some(self.time(&text)?),
                Axis::SystemTime => {
                    let time = RecordTime::from_micros(self.time(&text)?.micros());
                    point.moment = self.tables.moment(&KnownAt::Time(time))?
                }
                Axis::SystemVersion => {
                    let version = text.parse().map(|number| KnownAt::Version(Version(number)));
                    point.moment = self.tables.moment(&version.unwrap_or(KnownAt::Tag(text)))?
                }
                Axis::ChangesAfter => return Err(Error::invalid(ONLY_HUDI)),
            }
        }
        Ok(point)
    }

    /// A view's bound must mean the same moment for good.
    fn check_lasting(&self, axis: Axis, text: &str) -> Result<()> {
        let snapshot = self.snapshot();
        let newest = snapshot.version(snapshot.catalog().version)?;
        let (cause, version) = match axis {
            Axis::SystemVersion if text.parse::<i64>().is_err() => {
                (format!("the tag {} can be moved", quote(text)), snapshot.tag(text)?.1)
            }
            Axis::SystemTime if self.time(text)?.micros() >= newest.record_time.micros() => {
                (format!("no commit has come after {text}"), newest.version)
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!(
            "{cause}, and a view needs a moment that stays. Write VERSION AS OF {version}"
        )))
    }

    async fn external(
        &self,
        table: &ExternalTable,
        clauses: Vec<(Axis, String)>,
        is_timeline: bool,
    ) -> Result<Arc<dyn TableProvider>> {
        let name = quote(&table.name);
        let no_business_time = format!("the external table {name} has no business time");
        if self.tables.is_for_view() {
            return Err(Error::invalid(format!(
                "{name} is not in the log, so a view cannot read it"
            )));
        } else if is_timeline || clauses.iter().any(|(axis, _)| *axis == Axis::BusinessTime) {
            return Err(Error::invalid(no_business_time));
        } else if self.point.happened_by.is_some() {
            self.tables.note(format!("{no_business_time}, so --at does not bound it"));
        }
        let mut bounds = Bounds { as_of: self.known_by()?.map(AsOf::Time), changes_after: None };
        for (axis, text) in clauses {
            match axis {
                Axis::SystemVersion => bounds.as_of = Some(AsOf::Version(text)),
                Axis::ChangesAfter => bounds.changes_after = Some(text),
                _ => bounds.as_of = Some(AsOf::Time(self.time(&text)?)),
            }
        }
        let opened = reprise_external::open(table, &bounds, self.zone()).await?;
        let fields = opened.fields().iter().map(|field| (**field).clone());
        Ok(opened.clone().into_provider(self.tables.schema(fields)))
    }

    /// Returns the record time that bounds every table, if there is one.
    fn known_by(&self) -> Result<Option<BusinessTime>> {
        Ok(match &self.known_at {
            None => None,
            Some(KnownAt::Time(time)) => Some((*time).into()),
            Some(_) => Some(self.snapshot().version(self.point.moment.version)?.record_time.into()),
        })
    }

    /// Evaluates a bound to text. A literal is taken as written, since DataFusion's times end in
    /// the year 2262.
    fn text_of<'a>(&'a self, bound: &'a ast::Expr) -> BoxFuture<'a, Result<String>> {
        let literal = literal_bound(bound);
        let evaluate = async move {
            let frame =
                self.plan(tokens::tokenize(&format!("SELECT CAST({bound} AS VARCHAR)"))?).await?;
            let batches = self.collect(frame).await?;
            let text = batches
                .iter()
                .flat_map(|batch| batch.column(0).as_string::<i32>())
                .next()
                .flatten();
            text.map(str::to_owned)
                .ok_or_else(|| Error::invalid(format!("the bound of AS OF is NULL: {bound}")))
        };
        async move { if let Some(text) = literal { Ok(text) } else { evaluate.await } }.boxed()
    }
}
