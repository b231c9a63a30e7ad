//! This module has the table functions `changes(…)` and `rejected(…)`, and passes calls on to those
//! of views.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::catalog::view::ViewTable;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Column, JoinType, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, cast, lit, when,
};
use datafusion::prelude::{SessionContext, ident, make_array};
use reprise_model::definition::Rules;
use reprise_model::{Error, KnownAt, Result};
use reprise_store::Header;

use super::misfits::guarded;
use super::{FoldedTable, Point, Tables, ViewFunction, event_columns};
use crate::error::{from_engine, to_engine};
use crate::fold::Output;

type Call = Box<dyn Fn(&Tables, Point, &[String]) -> Result<Arc<dyn TableProvider>> + Send + Sync>;

struct Function {
    tables: Arc<Tables>,
    point: Point,
    call: Call,
}

pub fn register_functions(context: &SessionContext, tables: &Arc<Tables>, point: Point) {
    use ViewFunction::{Changelog, Errors, LateEvents, Lateness};
    let of_views = [Changelog, LateEvents, Errors, Lateness].map(|function| {
        let call: Call = Box::new(move |tables, point, arguments| {
            tables.views.call(function, tables, point, arguments)
        });
        (function.name(), call)
    });
    let of_entities: [(&str, Call); 2] =
        [("changes", Box::new(changes)), ("rejected", Box::new(rejected))];
    for (name, call) in of_entities.into_iter().chain(of_views) {
        context.register_udtf(name, Arc::new(Function { tables: tables.clone(), point, call }));
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.point.fmt(f)
    }
}

impl TableFunctionImpl for Function {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> EngineResult<Arc<dyn TableProvider>> {
        let text = |argument: &Expr| {
            let text = argument.as_literal().and_then(|value| value.cast_to(&DataType::Utf8).ok());
            let text = text.as_ref().and_then(|text| text.try_as_str().flatten());
            text.map(str::to_owned).ok_or_else(|| {
                Error::invalid(format!("{argument} is not a constant, such as 'orders' or 12"))
            })
        };
        let texts: Result<Vec<String>> = arguments.exprs().iter().map(text).collect();
        texts.and_then(|texts| (self.call)(&self.tables, self.point, &texts)).map_err(to_engine)
    }
}

fn rejected(tables: &Tables, point: Point, arguments: &[String]) -> Result<Arc<dyn TableProvider>> {
    let [entity_type] = arguments else {
        return Err(Error::invalid("rejected takes an entity type, as in rejected('orders')"));
    };
    tables.folded(entity_type, point, |definition| {
        Output::rejected(event_columns(Header::visible(), definition))
    })
}

fn changes(tables: &Tables, point: Point, arguments: &[String]) -> Result<Arc<dyn TableProvider>> {
    if arguments.first().is_some_and(|name| tables.is_view(name, point)) {
        return tables.views.call(ViewFunction::Changes, tables, point, arguments);
    }
    let at = |bound: &String| {
        Ok::<_, Error>(Point {
            moment: tables.moment(&KnownAt::parse(bound, &tables.zone)?)?,
            ..point
        })
    };
    let (entity_type, before, after) = match arguments {
        [entity_type, begin] => (entity_type, at(begin)?, point),
        [entity_type, begin, end] => (entity_type, at(begin)?, at(end)?),
        _ => {
            return Err(Error::invalid(
                "changes takes an entity type and two versions, tags or record times, as in changes('orders', 10, 12)",
            ));
        }
    };
    let order = |point: Point| {
        (point.moment.version, point.moment.recorded_by.map_or(i64::MAX, |time| time.micros()))
    };
    if order(before) > order(after) {
        return Err(Error::invalid("changes: the begin lies after the end"));
    }
    let new = folded(tables.entities(entity_type, after)?)?;
    let old = with_types_of(&new, folded(tables.entities(entity_type, before)?)?, tables)?;
    checked_difference(&old, &new).map_err(from_engine)
}

fn folded(table: Arc<dyn TableProvider>) -> Result<FoldedTable> {
    table.downcast_ref().cloned().ok_or_else(|| Error::bug("no entity table"))
}

/// Declaring a type changes no entity, so the earlier table is read with the later one's types.
fn with_types_of(new: &FoldedTable, mut old: FoldedTable, tables: &Tables) -> Result<FoldedTable> {
    let types = &new.definition.rules.types;
    if old.definition.rules.types == *types {
        return Ok(old);
    }
    let mut definition = (*new.definition).clone();
    definition.rules = Rules { types: types.clone(), ..old.definition.rules.clone() };
    old.source.point.moment.version = new.source.point.moment.version;
    old.output = Output::state(&definition);
    old.schema = tables.schema(old.output.fields(&definition, &old.source.zone)?.into_iter());
    old.definition = Arc::new(definition);
    Ok(old)
}

/// The difference reads every column of both tables, so it needs a guard of its own.
fn checked_difference(
    old: &FoldedTable,
    new: &FoldedTable,
) -> EngineResult<Arc<dyn TableProvider>> {
    let width = new.schema.fields().len();
    let (old, _) = old.checked(&old.source.checks())?;
    let (new, checks) = new.checked(&new.source.checks())?;
    let table = ViewTable::new(difference(Arc::new(old), Arc::new(new), width)?, None);
    let shown = table.schema().project(&Vec::from_iter(0..=width))?;
    Ok(guarded(Arc::new(table), Arc::new(shown), checks))
}

/// Returns the rows that turn one entity table into the other. Only the first `width` columns are
/// compared, and `_change_type` follows them.
fn difference(
    old: Arc<dyn TableProvider>,
    new: Arc<dyn TableProvider>,
    width: usize,
) -> EngineResult<LogicalPlan> {
    let old_schema = old.schema();
    let new_schema = new.schema();
    let of = |side: &str, name: &str| Expr::Column(Column::new(Some(side), name));
    // Between the two a field may have appeared, widened or got another fold.
    let both = |field: &Arc<Field>| -> EngineResult<(Expr, Expr)> {
        let old = of("old", field.name());
        let new = of("new", field.name());
        let wanted = field.data_type();
        Ok(match old_schema.field_with_name(field.name()).map(Field::data_type) {
            Err(_) => (lit(ScalarValue::try_new_null(wanted)?), new),
            Ok(was @ DataType::List(_)) if !matches!(wanted, DataType::List(_)) => {
                (old, cast(make_array(vec![new]), was.clone()))
            }
            Ok(was) if was.is_numeric() && wanted.is_integer() => (old, cast(new, was.clone())),
            Ok(_) => (cast(old, wanted.clone()), new),
        })
    };
    let columns: Vec<(Expr, Expr)> =
        new_schema.fields().iter().map(both).collect::<EngineResult<_>>()?;
    let differs = columns[..width]
        .iter()
        .map(|(old, new)| binary_expr(old.clone(), Operator::IsDistinctFrom, new.clone()))
        .reduce(Expr::or);
    let kinds = |kinds: &[&str]| make_array(kinds.iter().map(|kind| lit(*kind)).collect());
    let change_types = when(of("old", "entity_id").is_null(), kinds(&["insert"]))
        .when(of("new", "entity_id").is_null(), kinds(&["delete"]))
        .otherwise(kinds(&["update_preimage", "update_postimage"]))?;
    let named = |(index, (old, new)): (usize, (Expr, Expr))| {
        [old.alias(format!("old_{index}")), new.alias(format!("new_{index}"))]
    };
    let is_old = ident("_change_type").in_list(vec![lit("delete"), lit("update_preimage")], false);
    let chosen = |(index, field): (usize, &Arc<Field>)| {
        Ok(when(is_old.clone(), ident(format!("old_{index}")))
            .otherwise(ident(format!("new_{index}")))?
            .alias(field.name()))
    };
    let mut output: Vec<Expr> =
        new_schema.fields().iter().enumerate().map(chosen).collect::<EngineResult<_>>()?;
    output.insert(width, ident("_change_type"));
    let scan = |side: &str, table| LogicalPlanBuilder::scan(side, provider_as_source(table), None);
    scan("old", old)?
        .join_on(
            scan("new", new)?.build()?,
            JoinType::Full,
            [of("old", "entity_id").eq(of("new", "entity_id"))],
        )?
        .filter(differs.unwrap_or(lit(true)))?
        .project(
            columns
                .into_iter()
                .enumerate()
                .flat_map(named)
                .chain([change_types.alias("_change_type")]),
        )?
        .unnest_column("_change_type")?
        .project(output)?
        .build()
}
