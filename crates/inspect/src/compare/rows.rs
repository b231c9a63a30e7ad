//! This module finds the changed rows of one table, and its totals on both sides.
//!
//! The rows of one side count -1 and those of the other +1. A query groups them by all their
//! columns and keeps the groups that do not cancel, so a large table can spill to disk.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::{Column, Dependency, JoinType, ScalarValue};
use datafusion::error::Result as EngineResult;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::prelude::ident;
use futures::TryStreamExt;
use reprise_model::names::are_alike;
use reprise_model::{ErrorKind, Result};
use reprise_query::supervise::check_stopped;
use reprise_query::{Planned, Session, Value, from_engine, rows_of};
use reprise_store::Header;

use super::scope::ID_COLUMN;
use super::{Differing, Subject, Total};
use crate::table::{self, Row, key_of};

const SIGN: &str = "sign";
/// The columns of an entity type's tables that only say how an event got there, or repeat others.
const NOT_COMPARED: [Header; 9] = [
    Header::Position,
    Header::Version,
    Header::RecordTime,
    Header::Supersedes,
    Header::GlobalSequence,
    Header::ShardSequence,
    Header::EventVersion,
    Header::EntityType,
    Header::Tags,
];

/// A table as one side has it.
pub struct Side {
    plan: LogicalPlan,
    columns: Vec<SideColumn>,
    /// The names of the columns that tell which row is which, if they are known.
    key: Option<Vec<String>>,
    rows: u64,
}

#[derive(Clone)]
struct SideColumn {
    name: String,
    column: Column,
    data_type: DataType,
}

impl Side {
    pub async fn read(session: &Session, subject: &Subject) -> Result<Option<Self>> {
        let Some(query) = subject.query(session)? else { return Ok(None) };
        let planned = session.plan_query(query).await?;
        let catalog = session.snapshot().catalog();
        let version = session.moment().version;
        let key = match subject {
            Subject::History(_) => Some(vec![Header::EventId.name().to_owned()]),
            Subject::Entities(_) => Some(vec![Header::EntityId.name().to_owned()]),
            Subject::View(name) if let Some((_, view)) = catalog.view_at(name, version) => {
                session.plan_view(&view.query).ok().as_ref().and_then(grouped_by)
            }
            _ => grouped_by(&planned),
        };
        let is_compared = |column: &SideColumn| match subject {
            Subject::History(name) | Subject::Entities(name) => {
                let has_fields = !catalog.tables[name].definition().fields.is_empty();
                let mut left_out =
                    NOT_COMPARED.into_iter().chain(has_fields.then_some(Header::Payload));
                left_out.all(|header| header.name() != column.name)
            }
            _ => true,
        };
        let Planned { plan, columns: names } = planned;
        let typed = plan.schema().columns().into_iter().zip(plan.schema().fields());
        let columns = names.into_iter().zip(typed).map(|(name, (column, field))| SideColumn {
            name,
            column,
            data_type: field.data_type().clone(),
        });
        let columns = columns.filter(is_compared).collect();
        let count = aggregate(session, &plan, "count", vec![lit(1)]).await?;
        Ok(Some(Self { plan, columns, key, rows: table::whole(&count[0]) as u64 }))
    }

    /// A result may have several columns of one name. They are told apart by their order.
    fn column(&self, all: &[String], index: usize) -> Option<&SideColumn> {
        let earlier = all[..index].iter().filter(|name| are_alike(name, &all[index])).count();
        self.columns.iter().filter(|column| are_alike(&column.name, &all[index])).nth(earlier)
    }
}

fn grouped_by(Planned { plan, columns }: &Planned) -> Option<Vec<String>> {
    let mut dependencies = plan.schema().functional_dependencies().iter();
    let unique = dependencies.find(|dependency| dependency.mode == Dependency::Single)?;
    Some(unique.source_indices.iter().map(|index| columns[*index].clone()).collect())
}

/// Applies one aggregate function to each of some expressions, over all rows.
async fn aggregate(
    session: &Session,
    plan: &LogicalPlan,
    function: &str,
    of: Vec<Expr>,
) -> Result<Row> {
    let function = session.context().udaf(function).map_err(from_engine)?;
    let calls = of.into_iter().enumerate();
    let calls =
        calls.map(|(index, expr)| function.call(vec![expr]).alias(format!("total_{index}")));
    let plan = LogicalPlanBuilder::from(plan.clone()).aggregate(Vec::<Expr>::new(), calls);
    let plan = plan.and_then(LogicalPlanBuilder::build).map_err(from_engine)?;
    Ok(table::run(session, plan).await?.concat())
}

pub struct Pair<'a> {
    session: &'a Session,
    sides: [Option<Side>; 2],
    /// The columns of the second side, and then those that only the first has.
    names: Vec<String>,
}

fn place(index: usize) -> Expr {
    ident(format!("column_{index}"))
}

impl<'a> Pair<'a> {
    /// Returns `None` if neither side has the table.
    pub fn new(session: &'a Session, sides: [Option<Side>; 2]) -> Option<Self> {
        let mut names: Vec<String> = Vec::new();
        for side in sides.iter().rev().flatten() {
            let own = side.columns.iter().map(|column| column.name.clone());
            let new: Vec<String> =
                own.filter(|it| !names.iter().any(|name| are_alike(name, it))).collect();
            names.extend(new);
        }
        sides.iter().any(Option::is_some).then_some(Self { session, sides, names })
    }

    fn columns(&self, index: usize) -> impl Iterator<Item = &SideColumn> {
        self.sides.iter().flatten().filter_map(move |side| side.column(&self.names, index))
    }

    fn is_number(&self, index: usize) -> bool {
        self.columns(index).all(|column| column.data_type.is_numeric())
    }

    fn key(&self) -> Vec<usize> {
        let find = |name: &str| self.names.iter().position(|own| are_alike(own, name));
        let known = self.sides.iter().rev().flatten().find_map(|side| side.key.as_ref());
        match (known, find("event_id").or(find("entity_id"))) {
            (Some(names), _) => names.iter().filter_map(|name| find(name)).collect(),
            (None, Some(id)) => vec![id],
            (None, None) => (0..self.names.len()).filter(|index| !self.is_number(*index)).collect(),
        }
    }

    /// Only the rows of `entity_ids` can differ, if those are given.
    pub async fn compare(
        &self,
        entity_ids: Option<RecordBatch>,
        limit: usize,
        differing: &mut Differing,
    ) -> Result<()> {
        differing.columns.clone_from(&self.names);
        differing.key = self.key();
        differing.row_counts = self.sides.each_ref().map(|side| Some(side.as_ref()?.rows));
        let plan = self.surplus(entity_ids, &differing.key).map_err(from_engine)?;
        let mut batches = self.session.answer(self.session.frame(plan)).await?.rows;
        let mut listing =
            Listing { differing, limit, group: Vec::new(), key: None, is_crowded: false };
        while let Some(batch) = batches.try_next().await.map_err(from_engine)? {
            check_stopped()?;
            rows_of(&batch, self.session.zone())?.into_iter().for_each(|row| listing.add(row));
        }
        listing.end_group();
        if differing.changed_count == 0 {
            return Ok(());
        }
        match self.totals(&differing.key).await {
            // A total without its misfits would be too small.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                differing.notes.push(format!("it has no totals: {error}"))
            }
            totals => differing.totals = totals?,
        }
        Ok(())
    }

    async fn totals(&self, key: &[usize]) -> Result<Vec<Total>> {
        let summed = (0..self.names.len()).filter(|it| self.is_number(*it) && !key.contains(it));
        let mut totals: Vec<_> = summed.map(|index| (index, [Value::Null, Value::Null])).collect();
        for (number, side) in self.sides.iter().enumerate() {
            let Some(side) = side else { continue };
            let own = totals.iter_mut().filter_map(|(index, sums)| {
                Some((
                    Expr::Column(side.column(&self.names, *index)?.column.clone()),
                    &mut sums[number],
                ))
            });
            let (columns, sums): (Vec<Expr>, Vec<&mut Value>) = own.unzip();
            if !columns.is_empty() {
                let found = aggregate(self.session, &side.plan, "sum", columns).await?;
                sums.into_iter().zip(found).for_each(|(sum, found)| *sum = found);
            }
        }
        Ok(totals
            .into_iter()
            .map(|(index, sums)| Total::new(self.names[index].clone(), sums))
            .collect())
    }

    /// Plans the query for each row that one side has more often than the other, and by how much,
    /// in the order of the key.
    fn surplus(&self, entity_ids: Option<RecordBatch>, key: &[usize]) -> EngineResult<LogicalPlan> {
        let mut both: Option<LogicalPlanBuilder> = None;
        for (side, sign) in self.sides.iter().zip([-1i64, 1]) {
            let Some(side) = side else { continue };
            let mut rows = LogicalPlanBuilder::from(side.plan.clone());
            if let Some(ids) = entity_ids.clone() {
                let ids = self.session.context().read_batch(ids)?.into_unoptimized_plan();
                let is_touched = ident(Header::EntityId.name()).eq(ident(ID_COLUMN));
                rows = rows.join_on(ids, JoinType::LeftSemi, [is_touched])?;
            }
            let value = |index| Ok(self.value(side, index)?.alias(format!("column_{index}")));
            let values = (0..self.names.len()).map(value).chain([Ok(lit(sign).alias(SIGN))]);
            let rows = rows.project(values.collect::<EngineResult<Vec<Expr>>>()?)?;
            both = Some(match both {
                Some(first) => first.union(rows.build()?)?,
                None => rows,
            });
        }
        let sum = self.session.context().udaf("sum")?.call(vec![ident(SIGN)]).alias(SIGN);
        let all = 0..self.names.len();
        let others = all.clone().filter(|index| !key.contains(index)).map(place);
        let order = key.iter().copied().map(place).chain([ident(SIGN)]).chain(others);
        both.unwrap_or(LogicalPlanBuilder::empty(false))
            .aggregate(all.map(place), [sum])?
            .filter(ident(SIGN).not_eq(lit(0i64)))?
            .sort(order.map(|expr| expr.sort(true, false)))?
            .build()
    }

    /// A column whose type differs between the sides is compared as text, unless both hold numbers.
    fn value(&self, side: &Side, index: usize) -> EngineResult<Expr> {
        let types: Vec<&DataType> = self.columns(index).map(|column| &column.data_type).collect();
        let Some(own) = side.column(&self.names, index) else {
            return Ok(lit(ScalarValue::try_new_null(types[0])?));
        };
        let column = Expr::Column(own.column.clone());
        let is_comparable = self.is_number(index) || types.iter().all(|other| *other == types[0]);
        Ok(if is_comparable { column } else { cast(column, DataType::Utf8) })
    }
}

/// Pairs the rows of one key, if each side has just one.
struct Listing<'a> {
    differing: &'a mut Differing,
    limit: usize,
    key: Option<String>,
    /// The rows of the present key so far, each with its surplus.
    group: Vec<(Row, i64)>,
    is_crowded: bool,
}

impl Listing<'_> {
    fn add(&mut self, mut row: Row) {
        let surplus = row.pop().and_then(|surplus| surplus.to_string().parse().ok()).unwrap_or(0);
        let key = Some(key_of(&row, &self.differing.key));
        if key != self.key {
            self.end_group();
            self.key = key;
            self.is_crowded = false;
        }
        self.group.push((row, surplus));
        self.is_crowded |= self.group.len() > 2;
        if self.is_crowded {
            self.end_group();
        }
    }

    fn end_group(&mut self) {
        let group = std::mem::take(&mut self.group);
        if let [(before, -1), (after, 1)] = &group[..] {
            return self.list((Some(before), Some(after)), 1);
        }
        for (row, surplus) in &group {
            let sides = if *surplus < 0 { (Some(row), None) } else { (None, Some(row)) };
            self.list(sides, surplus.unsigned_abs());
        }
    }

    fn list(&mut self, (before, after): (Option<&Row>, Option<&Row>), times: u64) {
        let Differing { changed_count, rows, .. } = &mut self.differing;
        *changed_count += times;
        let listed = (times as usize).min(self.limit - rows.len());
        rows.extend((0..listed).map(|_| (before.cloned(), after.cloned())));
    }
}
