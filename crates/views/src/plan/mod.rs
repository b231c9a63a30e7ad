//! A plan turns a view's SQL into its operators. The views that it reads are planned into it, each
//! with its own clocks, so a view depends on nothing but the log. Where no clock matters, a second
//! plan [follows](crate::following) their stored rows instead.

mod aggregate;
mod compiler;
mod grouping_sets;
mod inline;
mod join;
mod logical;
mod origin;
mod partitions;
mod rank_limit;
mod refusal;
mod sources;
mod top;
mod window;
mod window_node;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use reprise_model::definition::View;
use reprise_model::names::quote;
use reprise_model::{Position, Result, Version, Zone};
use reprise_query::Session;
use reprise_store::{Column, Filter, Header, Moment, Scan, Snapshot};

use self::compiler::{Compiled, Compiler};
use self::logical::{Logical, Planner};
use self::origin::Origin;
use crate::codec::Codec;
use crate::operators::Node;
use crate::options::{Options, Policy};
use crate::{feed, fingerprint};

/// An entity type, or with `None` all of them.
type Types = Option<String>;

pub struct Plan {
    pub name: String,
    pub options: Options,
    /// Plans with the same fingerprint can use each other's state.
    pub fingerprint: String,
    /// On a branch, a view with a clock reads the corrections through this position in the place
    /// of their originals. Each later one therefore makes it another plan.
    pub edited_through: Option<Position>,
    pub schema: SchemaRef,
    pub row_codec: Arc<Codec>,
    pub root: Node,
    origins: Vec<Origin>,
    /// The plan that gives the same rows from the stored rows of the views that this one reads.
    pub follower: Option<Box<Self>>,
    /// The views that this plan follows, if it is a follower.
    pub followed: Vec<Followed>,
    /// Whether an operator defers work until a commit's end.
    pub defers_work: bool,
    /// Whether an operator keeps less state while no event has been corrected or voided.
    pub prunes_state: bool,
    /// The tables that the view reads as they were at a fixed moment.
    pub fixed: Vec<Scan>,
    /// The scopes of the view and of the views that are planned into it. Its own comes first.
    pub scopes: Vec<Scope>,
    /// The lower-case names of the views that this one reads, also through others.
    pub upstream: BTreeSet<String>,
    columns: BTreeMap<Types, Vec<Column>>,
    /// The version whose definitions the plan follows.
    version: Version,
}

pub struct Followed {
    pub plan: Plan,
    /// The numbers of the columns that are read.
    pub columns: Vec<usize>,
}

/// What moves one view's clocks.
pub struct Scope {
    pub policy: Option<Policy>,
    types: BTreeSet<Types>,
    /// The entity types that the view reads at a fixed moment. They move no clock.
    fixed_types: BTreeSet<String>,
    has_record_windows: bool,
}

impl Scope {
    /// Whether it matters when, and by which event, a row reaches the view.
    fn has_clock(&self) -> bool {
        self.has_record_windows || self.policy.is_some()
    }

    /// Whether the view's rows can change by record time alone.
    pub fn needs_ticks(&self) -> bool {
        let is_timed = |policy: &Policy| policy.interval.is_some() || policy.idle_timeout.is_some();
        self.has_record_windows || self.policy.as_ref().is_some_and(is_timed)
    }

    pub fn reads(&self, entity_type: &str) -> bool {
        self.types.iter().any(|read| read.as_deref().is_none_or(|read| read == entity_type))
    }

    /// Whether the view's rows may hold values of this entity type.
    pub fn shows(&self, entity_type: &str) -> bool {
        self.reads(entity_type) || self.fixed_types.contains(entity_type)
    }
}

impl Plan {
    /// Plans a view as if `pending` had replaced the one of its name.
    pub fn new(
        snapshot: &Snapshot,
        version: Version,
        view: &Arc<View>,
        pending: Option<&Arc<View>>,
    ) -> Result<Self> {
        Planner::new(snapshot, version, pending)
            .plan(view)
            .and_then(|logical| Self::of(&logical))
            .map_err(|error| error.at(format!("view {}", quote(&view.name))))
    }

    /// Plans a query that is no view's, under the definitions of its session.
    pub fn of_query(session: &Session, query: LogicalPlan) -> Result<Self> {
        Self::compile(&Arc::new(Logical::of_query(session, query)?), false)
    }

    fn of(logical: &Arc<Logical>) -> Result<Self> {
        let mut plan = Self::compile(logical, false)?;
        if !plan.upstream.is_empty() && !plan.scopes[0].has_clock() {
            let follower = Self::compile(logical, true)?;
            let can_follow = !follower.scopes.iter().any(Scope::has_clock);
            if can_follow && !follower.followed.is_empty() {
                plan.follower = Some(Box::new(follower));
            }
        }
        Ok(plan)
    }

    fn compile(logical: &Arc<Logical>, follows: bool) -> Result<Self> {
        let mut compiler = Compiler::new(logical, follows);
        let Compiled { node: root, origins, .. } = compiler.view(logical)?;
        let fields: Vec<Field> = logical.fields().collect();
        let types: Vec<DataType> = fields.iter().map(|field| field.data_type().clone()).collect();
        let edited_through = last_edit(logical, &compiler.scopes)?;
        if let Some(position) = edited_through {
            compiler.depend_on(position);
        }
        let branch = logical.snapshot.catalog().branch_id();
        Ok(Self {
            name: logical.view.name.clone(),
            options: logical.options.clone(),
            fingerprint: fingerprint::new(compiler.fingerprint.digest128(), branch),
            edited_through,
            schema: Arc::new(Schema::new(fields)),
            row_codec: Arc::new(Codec::new(&types)?),
            root,
            origins,
            follower: None,
            followed: compiler.followed.unwrap_or_default(),
            defers_work: compiler.defers_work,
            prunes_state: compiler.prunes_state,
            fixed: compiler.fixed,
            scopes: compiler.scopes,
            upstream: compiler.upstream,
            columns: compiler.columns,
            version: logical.version,
        })
    }

    /// Whether the reader of a restricted snapshot may see every column that this plan reads.
    pub fn is_visible_in(&self, snapshot: &Snapshot) -> bool {
        let whole = snapshot.unrestricted();
        let scans = self.scans(&whole, Position(0), whole.present());
        scans.iter().chain(&self.fixed).all(|scan| snapshot.shows(&scan.entity_type, &scan.columns))
    }

    /// Returns the log as this plan reads it.
    pub fn log(&self, snapshot: &Snapshot) -> Snapshot {
        self.edited_through.map_or_else(|| snapshot.clone(), |through| snapshot.in_place(through))
    }

    /// Reads some headers of the view's events at some positions. The position must be the first
    /// header.
    pub fn headers_at(
        &self,
        snapshot: &Snapshot,
        headers: &[Header],
        zone: &Zone,
        wanted: Vec<i64>,
    ) -> Result<RecordBatch> {
        let columns: Vec<Column> = headers.iter().copied().map(Column::Header).collect();
        let zone: String = zone.to_string();
        let scan = |entity_type: &String| Scan {
            entity_type: entity_type.clone(),
            moment: snapshot.present(),
            columns: columns.clone(),
            filter: Filter::default(),
            zone: zone.clone(),
        };
        let shown = snapshot.catalog().tables.keys().filter(|name| self.scopes[0].shows(name));
        let scans: Vec<Scan> = shown.map(scan).collect();
        let fields: Vec<Field> = headers
            .iter()
            .map(|header| Field::new(header.name(), header.data_type(&zone), true))
            .collect();
        Ok(feed::events_at(&self.log(snapshot), &scans, wanted)?
            .unwrap_or_else(|| RecordBatch::new_empty(Arc::new(Schema::new(fields)))))
    }

    /// Makes a scan of the events after a position for each entity type that the plan reads.
    pub fn scans(&self, snapshot: &Snapshot, after: Position, through: Moment) -> Vec<Scan> {
        let sources = self.scopes.iter().filter_map(|scope| scope.policy.as_ref()?.by);
        let headers =
            feed::KEYS.into_iter().chain([Header::BusinessTime, Header::RecordTime]).chain(sources);
        let scan = |entity_type: &String| {
            let read = [None, Some(entity_type.clone())]
                .into_iter()
                .filter_map(|types| self.columns.get(&types));
            let mut columns = Vec::new();
            for column in headers.clone().map(Column::Header).chain(read.flatten().copied()) {
                if !columns.contains(&column) {
                    columns.push(column);
                }
            }
            Scan {
                entity_type: entity_type.clone(),
                moment: Moment { version: self.version.max(through.version), ..through },
                columns,
                filter: Filter { after, ..Filter::default() },
                zone: Zone::UTC.to_string(),
            }
        };
        snapshot
            .catalog()
            .tables
            .keys()
            .filter(|name| self.scopes[0].reads(name))
            .map(scan)
            .collect()
    }
}

/// Finds the end of the branch's last commit that corrects an event which moves a clock of the
/// view.
fn last_edit(logical: &Logical, scopes: &[Scope]) -> Result<Option<Position>> {
    if !scopes.iter().any(Scope::has_clock) {
        return Ok(None);
    }
    let tables = logical.snapshot.catalog().tables.iter().filter(|(name, _)| scopes[0].reads(name));
    let edits = tables.flat_map(|(_, table)| &table.edits).filter(|it| **it <= logical.version);
    edits.max().map(|version| Ok(logical.snapshot.version(*version)?.last_position)).transpose()
}

/// Returns a column as a query in this zone sees it.
pub fn in_zone(field: Field, zone: &Zone) -> Field {
    match *field.data_type() {
        DataType::Timestamp(unit, Some(_)) => {
            field.with_data_type(DataType::Timestamp(unit, Some(zone.to_string().into())))
        }
        _ => field,
    }
}
