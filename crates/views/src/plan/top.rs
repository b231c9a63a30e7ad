//! This module compiles a top N, which is a ranking function below a filter on its result, or
//! `ORDER BY` with `LIMIT`.

use std::ops::RangeInclusive;

use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, SkipType, Sort, SortExpr, Window};
use reprise_model::{Error, Result, limits};
use reprise_query::dialect;

use super::compiler::{Compiled, Compiler, columns_of};
use super::origin::Origin;
use super::partitions::Sorted;
use super::refusal::refusal;
use crate::operators::top::{Ranking, Top};

struct Order<'a> {
    partition: &'a [Expr],
    by: &'a [SortExpr],
    /// With `None`, the rows are numbered but the number does not show.
    ranking: Option<Ranking>,
    ranks: RangeInclusive<i64>,
}

impl Compiler {
    /// Compiles a top N if the window has only a rank, of which the filter above keeps the first
    /// few.
    pub fn ranking(
        &mut self,
        window: &Window,
        call: &WindowFunction,
        limit: Option<i64>,
    ) -> Result<Option<Compiled>> {
        let ranking = match call.fun.name() {
            "row_number" => Some(Ranking::RowNumber),
            "rank" => Some(Ranking::Rank),
            "dense_rank" => Some(Ranking::DenseRank),
            _ => None,
        };
        let is_top = ranking.is_some() && window.window_expr.len() == 1;
        let limit = limit.filter(|limit| is_top && *limit <= limits::TOP_ROWS);
        let partition = &call.params.partition_by;
        let by = &call.params.order_by;
        let top =
            |limit| self.top(&window.input, Order { partition, by, ranking, ranks: 1..=limit });
        limit.map(top).transpose()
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
        let count = match sort.fetch {
            Some(dialect::ALL_ROWS) => {
                let advice = "Put it into the call that shows the order";
                return Err(refusal("this ORDER BY of a subquery", advice));
            }
            Some(count) => count,
            None if skip == 0 => return self.compile(&sort.input),
            None => return Err(refusal("OFFSET without LIMIT", "Filter on row_number() instead")),
        };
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
        let row = columns_of(plan.schema());
        let Sorted { input, rows, mut origins } =
            self.sorted(plan, &row, order.partition, order.by)?;
        if order.ranking.is_some() {
            origins.push(Origin::Other);
        }
        self.prunes_state |= input.only_adds();
        let top = Top {
            input,
            rows,
            ranking: order.ranking.unwrap_or(Ranking::RowNumber),
            ranks: order.ranks,
            shows_rank: order.ranking.is_some(),
        };
        Ok(Compiled::net(top, origins))
    }
}
