//! Top N: a ranking function below a filter on its result, or `ORDER BY` with `LIMIT`.

use std::ops::RangeInclusive;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, Limit, LogicalPlan, Operator, SkipType, Sort, SortExpr, Window,
};
use reprise_model::{Error, Result, limits};

use super::compiler::{Compiled, Compiler, columns_of, refusal, types_of};
use super::inline;
use super::origin::{self, Origin, column_index};
use crate::codec::Codec;
use crate::operators::top::{Ranking, Top};

const TOP_N: &str = "A view has one row_number, rank or dense_rank in a subquery, with a bound such as WHERE n <= 3 around it";

struct Order<'a> {
    partition: &'a [Expr],
    by: &'a [SortExpr],
    /// `None` numbers the rows without showing it.
    ranking: Option<Ranking>,
    ranks: RangeInclusive<i64>,
}

/// The highest rank that a filter lets through, if a window function lies below it.
pub fn rank_limit(filter: &Filter) -> Option<i64> {
    let mut conditions: Vec<Expr> =
        split_conjunction(&filter.predicate).into_iter().cloned().collect();
    let LogicalPlan::Window(window) = inline::below(&filter.input, &mut conditions)? else {
        return None;
    };
    let is_rank = |expr: &Expr| {
        let rank = if let Expr::Cast(cast) = expr { &cast.expr } else { expr };
        column_index(rank, &window.schema) == Some(window.input.schema().fields().len())
    };
    let limit = |condition: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let (op, bound) = if is_rank(left) {
            (*op, right)
        } else {
            (op.swap().filter(|_| is_rank(right))?, left)
        };
        let ScalarValue::Int64(bound) = bound.as_literal()?.cast_to(&DataType::Int64).ok()? else {
            return None;
        };
        bound.filter(|_| matches!(op, Operator::Eq | Operator::Lt | Operator::LtEq))
    };
    conditions.iter().filter_map(limit).min()
}

impl Compiler {
    pub fn ranking(&mut self, window: &Window) -> Result<Compiled> {
        let Expr::WindowFunction(call) = window.window_expr[0].clone().unalias_nested().data else {
            return Err(Error::bug("a window step has no window function"));
        };
        let refused = || refusal(format!("this use of {}(…) OVER", call.fun.name()), TOP_N);
        let ranking = match call.fun.name() {
            "row_number" => Ranking::RowNumber,
            "rank" => Ranking::Rank,
            "dense_rank" => Ranking::DenseRank,
            _ => return Err(refused()),
        };
        let limit =
            self.rank_limit.take().filter(|_| window.window_expr.len() == 1).ok_or_else(refused)?;
        self.top(
            &window.input,
            Order {
                partition: &call.params.partition_by,
                by: &call.params.order_by,
                ranking: Some(ranking),
                ranks: 1..=limit,
            },
        )
    }

    /// The optimizer has put the number of rows into the sort.
    pub fn limit(&mut self, limit: &Limit) -> Result<Compiled> {
        match (&*limit.input, limit.get_skip_type()) {
            (LogicalPlan::Sort(sort), Ok(SkipType::Literal(skip))) => self.first_rows(sort, skip),
            _ => Err(refusal("LIMIT without ORDER BY", "It would not say which rows stay")),
        }
    }

    pub fn first_rows(&mut self, sort: &Sort, skip: usize) -> Result<Compiled> {
        // A view's rows have no order, so a sort that keeps them all does nothing.
        let Some(count) = sort.fetch else { return self.compile(&sort.input) };
        let rank = |rows: usize| i64::try_from(rows).unwrap_or(i64::MAX);
        self.top(
            &sort.input,
            Order {
                partition: &[],
                by: &sort.expr,
                ranking: None,
                ranks: rank(skip).saturating_add(1)..=rank(count),
            },
        )
    }

    fn top(&mut self, plan: &LogicalPlan, order: Order<'_>) -> Result<Compiled> {
        if *order.ranks.end() > limits::TOP_ROWS {
            return Err(Error::invalid(format!("a top N has at most {} rows", limits::TOP_ROWS)));
        }
        let (input, schema) = (self.compile(plan)?, plan.schema());
        let keys = order.partition.iter().chain(order.by.iter().map(|key| &key.expr));
        let expressions: Vec<Expr> = columns_of(schema).into_iter().chain(keys.cloned()).collect();
        let (types, width) = (types_of(&expressions, schema)?, schema.fields().len());
        let partition = width..width + order.partition.len();
        let directions: Vec<SortOptions> =
            order.by.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)).collect();
        let input = self.project(input, schema, &expressions, types.clone())?;
        let mut origins = vec![Origin::Other; width + usize::from(order.ranking.is_some())];
        for column in order.partition.iter().filter_map(|key| column_index(key, schema)) {
            origins[column] = input.origins[column].clone();
        }
        let top = Top {
            row_codec: Codec::new(&types[..width])?,
            partitions: Codec::new(&types[partition.clone()])?,
            order: Codec::sorted(&types[partition.end..], &directions)?,
            ranking: order.ranking.unwrap_or(Ranking::RowNumber),
            ranks: order.ranks,
            shows_rank: order.ranking.is_some(),
            buckets: origin::buckets(&input.origins[partition], width),
            rows: self.space()?,
            input: input.node,
        };
        Ok(Compiled::net(top, origins))
    }
}
