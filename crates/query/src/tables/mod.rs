//! This module finds the tables of one snapshot, each at any point on the two clocks.

mod branches;
mod connectors;
mod events;
mod folded;
mod functions;
pub mod misfits;
pub(crate) mod postgres;
mod pushdown;
mod scan;
mod system;
mod views;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use futures::FutureExt;
use reprise_model::definition::{Definition, EntityOrder, View};
use reprise_model::names::{self, quote};
use reprise_model::{BusinessTime, Error, KnownAt, Result, Version, Zone};
use reprise_store::{Column, Header, Moment, Snapshot};

pub use self::events::EventsTable;
pub use self::folded::FoldedTable;
pub(crate) use self::functions::register_functions;
pub(crate) use self::scan::{ScanExec, ScanRequest};
pub use self::system::in_memory;
pub use self::views::{ViewFunction, ViewProvider};
use crate::fold::Output;
pub use crate::projection::project;
use crate::session::plain_view;

/// This tells where a table is read on the two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub moment: Moment,
    pub happened_by: Option<BusinessTime>,
    /// This tells whether a clause of the table has set the moment, so that it stays while the log
    /// goes on.
    pub is_fixed: bool,
}

/// The runs of replays are built on this crate, so it reaches them through this trait.
pub trait RunProvider: Send + Sync {
    fn run(&self, name: &str, zone: &Zone) -> Result<Arc<dyn TableProvider>>;

    /// Returns the table `system.runs`.
    fn listing(&self, zone: &Zone) -> Result<Arc<dyn TableProvider>>;
}

#[derive(Clone)]
pub struct Tables {
    pub snapshot: Snapshot,
    pub zone: Zone,
    pub(crate) views: Arc<dyn ViewProvider>,
    /// A view has none, as runs are not in the log.
    pub(crate) runs: OnceLock<Arc<dyn RunProvider>>,
    /// Only a query from the PostgreSQL port has it.
    pub(crate) connection: OnceLock<Arc<postgres::Connection>>,
    /// This tells how many plain views lie above these tables.
    pub(crate) depth: usize,
    notes: Arc<Mutex<Notes>>,
}

/// This is what planning learns for the result.
#[derive(Default)]
struct Notes {
    spellings: HashMap<String, String>,
    notices: Vec<String>,
    plain_views: Vec<String>,
}

/// This is what every table over events needs to read them.
#[derive(Clone)]
pub struct ScanContext {
    pub snapshot: Snapshot,
    pub zone: String,
    pub point: Point,
}

impl std::fmt::Debug for ScanContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.point.fmt(f)
    }
}

impl Tables {
    pub fn new(snapshot: Snapshot, zone: Zone, views: Arc<dyn ViewProvider>) -> Self {
        Self {
            snapshot,
            zone,
            views,
            runs: OnceLock::new(),
            connection: OnceLock::new(),
            depth: 0,
            notes: Arc::default(),
        }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn notices(&self) -> Vec<String> {
        self.notes().notices.clone()
    }

    pub(crate) fn note(&self, notice: String) {
        let mut notes = self.notes();
        if !notes.notices.contains(&notice) {
            notes.notices.push(notice);
        }
    }

    pub(crate) fn note_plain_view(&self, name: &str) {
        self.notes().plain_views.push(name.to_owned());
    }

    pub(crate) fn plain_views_read(&self) -> Vec<String> {
        self.notes().plain_views.clone()
    }

    /// A view reads only what is in the log.
    pub(crate) fn is_for_view(&self) -> bool {
        self.runs.get().is_none()
    }

    pub(crate) fn spelling(&self, lower_case: &str) -> Option<String> {
        self.notes().spellings.get(lower_case).cloned()
    }

    /// The first spelling of a name counts.
    pub(crate) fn note_spellings(&self, spellings: impl IntoIterator<Item = (String, String)>) {
        let mut notes = self.notes();
        for (lower_case, spelled) in spellings {
            notes.spellings.entry(lower_case).or_insert(spelled);
        }
    }

    /// Returns whether this is an entity type that only its letter case tells from another.
    pub(crate) fn needs_exact_case(&self, name: &str) -> bool {
        let types = &self.snapshot.catalog().tables;
        types.contains_key(name)
            && types
                .keys()
                .any(|other| other != name && other.to_lowercase() == name.to_lowercase())
    }

    pub fn moment(&self, known_at: &KnownAt) -> Result<Moment> {
        let moment = self.snapshot.moment(known_at)?;
        if let KnownAt::Time(time) = known_at
            && moment.position.0 == 0
            && self.snapshot.catalog().version > Version(0)
        {
            let notice = format!(
                "no event had been recorded by {}. For what had happened by then, use FOR BUSINESS_TIME AS OF, or --at",
                self.zone.format(*time)
            );
            self.note(notice);
        }
        Ok(moment)
    }

    pub(crate) fn all_names(&self) -> Vec<String> {
        let external = self.snapshot.catalog().external_tables.values();
        external.map(|table| table.name.clone()).chain(self.names()).collect()
    }

    /// Returns the names of all tables but the external ones, whose columns are not known here.
    pub fn names(&self) -> Vec<String> {
        let catalog = self.snapshot.catalog();
        let types = || catalog.tables.keys();
        let entities = types().map(|name| {
            if name.eq_ignore_ascii_case("events")
                || catalog.any_view(name).is_some()
                || catalog.external_tables.contains_key(&name.to_lowercase())
            {
                format!("entities.{name}")
            } else {
                name.clone()
            }
        });
        let readable = match self.snapshot.restriction() {
            Some(_) => &system::FOR_ANY_READER[..],
            None => &system::NAMES,
        };
        let system = readable.iter().map(|name| format!("system.{name}"));
        entities
            .chain(self.snapshot.catalog().all_views().map(|view| view.name.clone()))
            .chain(["events".to_owned()])
            .chain(types().map(|name| format!("history.{name}")))
            .chain(system)
            .collect()
    }

    pub fn find(&self, schema: &str, name: &str, point: Point) -> Result<Arc<dyn TableProvider>> {
        let is_type = self.snapshot.table(name).is_ok();
        let is_guarded = system::NAMES.contains(&name) && !system::FOR_ANY_READER.contains(&name);
        if schema == "runs" || (schema == "system" && is_guarded) {
            self.snapshot.require_unrestricted(&format!("{schema}.{name}"))?;
        }
        match schema {
            "public" if name == "events" => Ok(self.all_events(Header::visible(), false, point)),
            "public" if self.is_view(name, point) => self.views.view(self, name, point),
            "public" if let Some(view) = self.plain_view(name, point) => {
                let table = plain_view::table(self.clone(), view, point).now_or_never();
                table
                    .unwrap_or_else(|| Err(Error::invalid("its columns are known only to a query")))
            }
            "system" if name == "period_changes" => {
                self.views.call(ViewFunction::PeriodChanges, self, point, &[])
            }
            "system" if name == "views" => self.views.call(ViewFunction::Status, self, point, &[]),
            "runs" | "system" if schema == "runs" || name == "runs" => {
                self.runs(schema, name, point)
            }
            "public" | "entities" if is_type => self.entities(name, point),
            "history" if is_type => self.history(name, Header::visible(), point),
            "system" if system::NAMES.contains(&name) => system::table(name, &self.source(point)),
            "pg_catalog" | "information_schema" | "public"
                if let Some(table) = postgres::table(self, schema, name, point)? =>
            {
                Ok(table)
            }
            _ => {
                let wanted =
                    if schema == "public" { name.to_owned() } else { format!("{schema}.{name}") };
                let alternatives = names::alternatives(
                    &wanted,
                    "tables",
                    self.all_names().iter().map(String::as_str),
                );
                Err(Error::not_found(format!(
                    "there is no table {}. {alternatives}",
                    quote(&wanted)
                )))
            }
        }
    }

    fn runs(&self, schema: &str, name: &str, point: Point) -> Result<Arc<dyn TableProvider>> {
        match self.runs.get().filter(|_| {
            point.moment == self.snapshot.present()
                && (schema == "system" || point.happened_by.is_none())
        }) {
            Some(runs) if schema == "runs" => runs.run(name, &self.zone),
            Some(runs) => runs.listing(&self.zone),
            None => Err(Error::invalid(
                "runs are not in the log, so they have no past, and a view cannot read them",
            )),
        }
    }

    /// Returns whether the name is a view's and not an entity type's. That type is then
    /// `entities.<name>`.
    pub(crate) fn is_view(&self, name: &str, point: Point) -> bool {
        self.snapshot.catalog().view_at(name, point.moment.version).is_some()
    }

    pub(crate) fn plain_view(&self, name: &str, point: Point) -> Option<Arc<View>> {
        let (_, view) = self.snapshot.catalog().any_view_at(name, point.moment.version)?;
        view.is_plain.then_some(view)
    }

    /// Returns every state that each entity has had, for a join that picks one by its own row's
    /// time.
    pub(crate) fn timeline(
        &self,
        schema: &str,
        name: &str,
        point: Point,
    ) -> Result<Arc<dyn TableProvider>> {
        let table = self.find(schema, name, point)?;
        if schema == "history" || table.downcast_ref::<FoldedTable>().is_none() {
            return Err(Error::invalid(format!(
                "{} is not an entity table, and only those can be joined AS OF a column",
                quote(name)
            )));
        }
        self.folded(name, point, Output::timeline)
    }

    pub fn entities(&self, entity_type: &str, point: Point) -> Result<Arc<dyn TableProvider>> {
        self.folded(entity_type, point, Output::state)
    }

    pub fn whole_events(
        &self,
        entity_type: Option<&str>,
        point: Point,
    ) -> Result<Arc<dyn TableProvider>> {
        entity_type.map_or_else(
            || Ok(self.all_events(&Header::ALL, true, point)),
            |entity_type| self.history(entity_type, &Header::ALL, point),
        )
    }

    fn all_events(
        &self,
        header: &[Header],
        current_only: bool,
        point: Point,
    ) -> Arc<dyn TableProvider> {
        let entity_types = self.snapshot.catalog().tables.keys().cloned().collect();
        let columns: Vec<Column> = header.iter().copied().map(Column::Header).collect();
        let schema = self.schema(
            columns.iter().map(|column| column.field(&Default::default(), &self.zone.to_string())),
        );
        Arc::new(EventsTable {
            source: self.source(point),
            entity_types,
            columns,
            current_only,
            schema,
        })
    }

    fn history(
        &self,
        entity_type: &str,
        header: &[Header],
        point: Point,
    ) -> Result<Arc<dyn TableProvider>> {
        let (entity_type, definition) = self.definition(entity_type, point)?;
        let columns = event_columns(header, &definition);
        if point.happened_by.is_some() && definition.rules.order == EntityOrder::ShardSequence {
            return self.folded(&entity_type, point, |_| Output::Happened(columns));
        }
        let schema = self
            .schema(columns.iter().map(|column| column.field(&definition, &self.zone.to_string())));
        Ok(Arc::new(EventsTable {
            source: self.source(point),
            entity_types: vec![entity_type],
            columns,
            current_only: true,
            schema,
        }))
    }

    fn folded(
        &self,
        entity_type: &str,
        point: Point,
        output: impl FnOnce(&Definition) -> Output,
    ) -> Result<Arc<dyn TableProvider>> {
        let (entity_type, definition) = self.definition(entity_type, point)?;
        let output = output(&definition);
        let schema = self.schema(output.fields(&definition, &self.zone.to_string())?.into_iter());
        Ok(Arc::new(FoldedTable {
            source: self.source(point),
            entity_type,
            definition,
            output,
            schema,
        }))
    }

    fn definition(&self, entity_type: &str, point: Point) -> Result<(String, Arc<Definition>)> {
        let (entity_type, table) = self.snapshot.table(entity_type)?;
        Ok((entity_type.to_owned(), table.definition_at(point.moment.version)))
    }

    fn source(&self, point: Point) -> ScanContext {
        ScanContext { snapshot: self.snapshot.clone(), zone: self.zone.to_string(), point }
    }

    /// Returns the fields with their names in lower case. A result spells them as they are here.
    pub fn schema(&self, fields: impl Iterator<Item = Field>) -> SchemaRef {
        let lower = |field: Field| {
            let name = field.name().to_lowercase();
            self.note_spellings([(name.clone(), field.name().clone())]);
            field.with_name(name)
        };
        Arc::new(Schema::new(fields.map(lower).collect::<Vec<_>>()))
    }
}

fn event_columns(header: &[Header], definition: &Definition) -> Vec<Column> {
    header.iter().copied().map(Column::Header).chain(Column::of_fields(definition)).collect()
}
