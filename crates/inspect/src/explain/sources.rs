//! An explanation must see the events behind a view. So this module plans a query with its views
//! inlined, and finds the tables at the leaves of that plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::view::ViewTable;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, cast};
use parking_lot::Mutex;
use reprise_model::definition::View;
use reprise_model::{Error, Result, Zone};
use reprise_query::tables::{
    EventsTable, FoldedTable, Point, ScanContext, Tables, ViewFunction, ViewProvider,
};
use reprise_query::{Query, Session, from_engine};
use reprise_store::{Moment, Snapshot};

pub enum Leaf {
    Events(EventsTable),
    Entities(FoldedTable),
    /// Any other table, such as a system table or one outside the log.
    Other,
}

impl Leaf {
    pub fn of(scan: &TableScan) -> Self {
        let table = source_as_provider(&scan.source).ok();
        let events = table.as_ref().and_then(|it| it.downcast_ref().cloned()).map(Self::Events);
        let entities = table.as_ref().and_then(|it| it.downcast_ref().cloned()).map(Self::Entities);
        events.or(entities).unwrap_or(Self::Other)
    }

    fn source(&mut self) -> Option<&mut ScanContext> {
        match self {
            Self::Events(table) => Some(&mut table.source),
            Self::Entities(table) => Some(&mut table.source),
            Self::Other => None,
        }
    }

    /// Whether the table is read at this moment, and not at that of an `AS OF` of its own.
    pub fn is_at(&mut self, moment: Moment) -> bool {
        self.source().is_some_and(|source| source.point.moment == moment)
    }
}

/// Returns the same plan, with the tables that are read at one moment read at another.
pub fn moved(plan: &LogicalPlan, from: Moment, to: Moment) -> EngineResult<LogicalPlan> {
    let moved = plan.clone().transform_up_with_subqueries(|step| {
        let LogicalPlan::TableScan(scan) = &step else { return Ok(Transformed::no(step)) };
        let mut leaf = Leaf::of(scan);
        if let Some(source) = leaf.source().filter(|source| source.point.moment == from) {
            source.point.moment = to;
        }
        let source = match leaf {
            Leaf::Events(table) => provider_as_source(Arc::new(table)),
            Leaf::Entities(table) => provider_as_source(Arc::new(table)),
            Leaf::Other => scan.source.clone(),
        };
        Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan.clone() })))
    });
    Ok(moved?.data)
}

pub fn scans(plan: &LogicalPlan) -> Vec<TableScan> {
    let mut scans = Vec::new();
    let _ = plan.apply_with_subqueries(|step| {
        if let LogicalPlan::TableScan(scan) = step {
            scans.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    scans
}

pub fn has_subquery(expr: &Expr) -> bool {
    let is_subquery = |expr: &Expr| {
        use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
        Ok(matches!(expr, Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_)))
    };
    expr.exists(is_subquery).unwrap_or(true)
}

pub struct Inlined {
    pub session: Session,
    pub plan: LogicalPlan,
    pub views: Vec<Arc<View>>,
}

impl Inlined {
    pub async fn new(like: &Session, snapshot: &Snapshot, at: &str, query: &Query) -> Result<Self> {
        let inliner = Inliner { real: like.views(), at: at.to_owned(), met: Arc::default() };
        let session = like.like(snapshot.clone(), at, Arc::new(inliner.clone()))?;
        let plan = session.plan_query(query.clone()).await?.plan;
        let line = snapshot.catalog().branch_id();
        let is_elsewhere = |scan: &TableScan| {
            Leaf::of(scan).source().is_some_and(|it| it.snapshot.catalog().branch_id() != line)
        };
        if scans(&plan).iter().any(is_elsewhere) {
            return Err(Error::invalid(
                "explain follows the events of one line. For a table of another, use `reprise compare`",
            ));
        }
        let views = inliner.met.lock().clone();
        Ok(Self { session, plan, views })
    }

    pub fn snapshot(&self) -> &Snapshot {
        self.session.snapshot()
    }

    pub fn entity_types(&self) -> Vec<String> {
        let of_scan = |scan: &TableScan| match Leaf::of(scan) {
            Leaf::Events(table) => table.entity_types,
            Leaf::Entities(table) => vec![table.entity_type],
            Leaf::Other => self.snapshot().catalog().tables.keys().cloned().collect(),
        };
        scans(&self.plan).iter().flat_map(of_scan).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether the query reads only events and entities.
    pub fn is_plain(&self) -> bool {
        self.views.is_empty()
            && scans(&self.plan).iter().all(|scan| !matches!(Leaf::of(scan), Leaf::Other))
    }

    pub fn is_ordered(&self) -> bool {
        self.plan.exists(|step| Ok(matches!(step, LogicalPlan::Sort(_)))).unwrap_or(false)
    }

    pub fn views_with_watermarks(&self) -> BTreeSet<String> {
        let views = self.views.iter().filter(|view| view.options.contains_key("watermark_delay"));
        views.map(|view| view.name.clone()).collect()
    }
}

fn zone_of(view: &View) -> Result<Zone> {
    view.options.get("timezone").map_or(Ok(Zone::UTC), |zone| zone.parse())
}

/// Provides a view as its query. For a view with a watermark, that is only nearly the same.
#[derive(Clone)]
struct Inliner {
    real: Arc<dyn ViewProvider>,
    at: String,
    met: Arc<Mutex<Vec<Arc<View>>>>,
}

impl ViewProvider for Inliner {
    fn view(&self, tables: &Tables, name: &str, point: Point) -> Result<Arc<dyn TableProvider>> {
        let snapshot = &tables.snapshot;
        let real = self.real.view(tables, name, point)?;
        let found = snapshot.catalog().view_at(name, point.moment.version);
        let (since, view) = found.ok_or_else(|| Error::bug("the view is gone"))?;
        let zone = Some(zone_of(&view)?);
        let inner = Arc::new(self.clone());
        let session = Session::new(snapshot.clone(), zone, None, Some(&self.at), inner)?;
        let planned = session.plan_view(&view.query);
        if session.moment() != point.moment || (planned.is_err() && since > point.moment.version) {
            return Ok(real);
        }
        self.met.lock().push(view);
        let plan = planned?.plan;
        let schema = real.schema();
        let columns = plan.schema().columns().into_iter().zip(schema.fields());
        let columns = columns.map(|(column, field)| {
            cast(Expr::Column(column), field.data_type().clone()).alias(field.name())
        });
        let plan = LogicalPlanBuilder::from(plan).project(columns).and_then(|plan| plan.build());
        Ok(Arc::new(ViewTable::new(plan.map_err(from_engine)?, None)))
    }

    fn call(
        &self,
        function: ViewFunction,
        tables: &Tables,
        point: Point,
        arguments: &[String],
    ) -> Result<Arc<dyn TableProvider>> {
        self.real.call(function, tables, point, arguments)
    }
}
