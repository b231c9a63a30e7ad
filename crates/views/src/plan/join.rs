//! This module compiles joins. It reads from the condition how far in time a row's partners can
//! lie, which narrows the search and lets a watermark drop old rows.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{DFSchema, JoinType, NullEquality, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self, BinaryExpr, Expr, LogicalPlan, Operator};
use reprise_model::{Error, Result, Zone};
use reprise_query::dialect::{Arithmetic, Call, Kernel};
use reprise_query::from_engine;

use super::compiler::{Compiled, Compiler, columns_of, types_of};
use super::origin::{self, Origin, column_index, is_instant};
use crate::codec::Codec;
use crate::operators::Node;
use crate::operators::closing::{Buckets, ClosedBy, Closing};
use crate::operators::inner_join::InnerJoin;
use crate::operators::join::{Alone, Join, Reach, Side};

const DAY: i128 = 86_400_000_000;
/// A wider interval narrows no search.
const WIDEST: i128 = 1000 * 366 * DAY;

/// For each left and right time column, the least and the most by which the right lies after the left.
type Distances = BTreeMap<(usize, usize), (Option<i128>, Option<i128>)>;

impl Compiler {
    pub fn join(&mut self, join: &logical_expr::Join) -> Result<Compiled> {
        use Alone::{Matched, Never, Unmatched};
        let (alone, only_side) = match join.join_type {
            JoinType::Inner => ([Never, Never], None),
            JoinType::Left => ([Unmatched, Never], None),
            JoinType::Right => ([Never, Unmatched], None),
            JoinType::Full => ([Unmatched, Unmatched], None),
            JoinType::LeftSemi => ([Matched, Never], Some(0)),
            JoinType::LeftAnti => ([Unmatched, Never], Some(0)),
            JoinType::RightSemi => ([Never, Matched], Some(1)),
            JoinType::RightAnti => ([Never, Unmatched], Some(1)),
            other => return Err(Error::bug(format!("a view has a {other} join"))),
        };
        let pair = join.left.schema().join(join.right.schema()).map_err(from_engine)?;
        let left = self.compile(&join.left)?;
        let right = self.compile(&join.right)?;
        let (left_keys, right_keys): (Vec<Expr>, Vec<Expr>) = join.on.iter().cloned().unzip();
        let key_types = types_of(&left_keys, join.left.schema())?;
        let width = left.origins.len();
        let before = [&left.origins[..], &right.origins].concat();
        let is_per_event = left.is_per_event && right.is_per_event;
        let (reach, times) = self.reach(join, &pair, &before, is_per_event);
        let times_out = matches!(reach, Reach::Interval { closing: Some(_), .. })
            && alone.contains(&Unmatched)
            && self.frame.logical.has_time_outs();
        self.frame.has_closing_window |= times_out;

        let mut origins: Vec<Origin> = before.iter().map(Origin::if_clock).collect();
        let key_origin = |(left, right): &(Expr, Expr)| {
            let columns = [
                column_index(left, join.left.schema())?,
                width + column_index(right, join.right.schema())?,
            ];
            let both = before[columns[0]].merge(&before[columns[1]]);
            if matches!(both, Origin::Final(_)) {
                for column in columns {
                    origins[column] = both.clone();
                }
            }
            Some(both)
        };
        let key_origins: Vec<Origin> =
            join.on.iter().map(key_origin).map(Option::unwrap_or_default).collect();
        let mut side =
            |index: usize, input: Compiled, plan: &LogicalPlan, keys: Vec<Expr>| -> Result<Side> {
                let schema = plan.schema();
                let columns = columns_of(plan.schema());
                let types = types_of(&columns, schema)?;
                let buckets: Buckets = origin::buckets(&key_origins, types.len());
                Ok(Side {
                    row_codec: Codec::new(&types)?,
                    input: self
                        .project(
                            input,
                            schema,
                            &[columns, keys].concat(),
                            [types, key_types.clone()].concat(),
                        )?
                        .node,
                    alone: match alone[index] {
                        Unmatched if times_out => Alone::TimedOut(self.space()?),
                        other => other,
                    },
                    time: times.map(|times| times[index] - index * width),
                    buckets,
                    rows: self.space()?,
                    partners: self.space()?,
                })
            };
        let sides =
            [side(0, left, &join.left, left_keys)?, side(1, right, &join.right, right_keys)?];
        let condition = join.filter.as_ref().map(|filter| {
            self.expressions(std::slice::from_ref(filter), &pair, vec![DataType::Boolean])
        });
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let keys = Codec::new(&key_types)?;
        let condition = condition.transpose()?;
        let is_judged = is_per_event && self.is_under_watermark();
        let after = match &reach {
            _ if is_judged || alone != [Never, Never] => None,
            Reach::All => Some(0..=0),
            Reach::Interval { after, .. } => Some(after.clone()),
            Reach::States { .. } => None,
        };
        let node: Node = match after {
            Some(after) => Box::new(InnerJoin { sides, keys, nulls_match, condition, after }),
            None => Box::new(Join {
                sides,
                keys,
                nulls_match,
                condition,
                reach,
                only_side,
                is_per_event: is_judged,
            }),
        };
        match only_side {
            Some(0) => origins.truncate(width),
            Some(_) => origins = origins.split_off(width),
            None => {}
        }
        Ok(Compiled { node, origins, is_per_event: is_per_event && !times_out })
    }

    /// Finds how far a row's partners can lie. It also returns the time column of each side, as
    /// indexes into the joined row.
    fn reach(
        &mut self,
        join: &logical_expr::Join,
        pair: &DFSchema,
        origins: &[Origin],
        is_per_event: bool,
    ) -> (Reach, Option<[usize; 2]>) {
        let options = &self.frame.logical.options;
        let width = join.left.schema().fields().len();
        let distances = distances(join, pair, &options.zone);
        for (&(left, right), &(least, most)) in &distances {
            if let (Origin::ValidTo, Some(1)) = (&origins[right], least) {
                let is_since = |column: &usize| {
                    matches!(origins[*column], Origin::ValidFrom)
                        && distances.get(&(left, *column)).is_some_and(|(_, most)| *most == Some(0))
                };
                let is_id = |(_, key): &(Expr, Expr)| {
                    matches!(
                        Origin::of(key, join.right.schema(), &origins[width..]),
                        Origin::EntityId
                    )
                };
                if let Some(since) = (width..origins.len()).find(is_since) {
                    return (
                        Reach::States {
                            since: since - width,
                            is_one_entity: join.on.iter().any(is_id),
                        },
                        Some([left, right]),
                    );
                }
            }
            if let (Some(least), Some(most)) = (least, most)
                && least.abs().max(most.abs()) <= WIDEST
            {
                let follows_watermark =
                    matches!(origins[left].merge(&origins[right]), Origin::BusinessTime)
                        && is_per_event
                        && options.watermark.is_some();
                let closing = follows_watermark.then_some(Closing {
                    scope: self.frame.scope,
                    by: ClosedBy::Watermark,
                    hides_open_windows: false,
                });
                self.frame.uses_clocks |= follows_watermark;
                return (
                    Reach::Interval { after: least as i64..=most as i64, closing },
                    Some([left, right]),
                );
            }
        }
        (Reach::All, None)
    }
}

fn distances(join: &logical_expr::Join, pair: &DFSchema, zone: &Zone) -> Distances {
    let width = join.left.schema().fields().len();
    let mut distances = Distances::new();
    for condition in join.filter.iter().flat_map(split_conjunction) {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { continue };
        let (earlier, later, margin) = match op {
            Operator::Lt | Operator::LtEq => (left, right, *op == Operator::Lt),
            Operator::Gt | Operator::GtEq => (right, left, *op == Operator::Gt),
            _ => continue,
        };
        let Some(((earlier, earlier_by), (later, later_by))) =
            shifted(earlier, pair, zone).zip(shifted(later, pair, zone))
        else {
            continue;
        };
        let least = earlier_by.start() - later_by.end() + i128::from(margin);
        if earlier < width && later >= width {
            let (known, _) = distances.entry((earlier, later)).or_default();
            *known = Some(least).max(*known);
        } else if later < width && earlier >= width {
            let (_, known) = distances.entry((later, earlier)).or_default();
            *known = Some(known.map_or(-least, |most| most.min(-least)));
        }
    }
    distances
}

/// Reads a time column plus or minus intervals, and gives the microseconds that they may add.
fn shifted(expr: &Expr, schema: &DFSchema, zone: &Zone) -> Option<(usize, RangeInclusive<i128>)> {
    let Some((Call { kernel: Kernel::Arithmetic(op), .. }, [time, length])) = Call::of(expr) else {
        return column_index(expr, schema)
            .filter(|index| is_instant(schema.field(*index).data_type()))
            .map(|index| (index, 0..=0));
    };
    let ScalarValue::IntervalMonthDayNano(Some(interval)) = *length.as_literal()? else {
        return None;
    };
    let (column, by) = shifted(time, schema, zone)?;
    let length = micros(interval, zone);
    match op {
        Arithmetic::Add => Some((column, by.start() + length.start()..=by.end() + length.end())),
        Arithmetic::Subtract => {
            Some((column, by.start() - length.end()..=by.end() - length.start()))
        }
        _ => None,
    }
}

/// Returns the least and the most microseconds of an interval. Months differ in length, and so do
/// days where clocks change.
fn micros(
    IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano,
    zone: &Zone,
) -> RangeInclusive<i128> {
    let usual = (30 * i128::from(months) + i128::from(days)) * DAY + i128::from(nanoseconds / 1000);
    let has_odd_days = (months, days) != (0, 0) && *zone != Zone::UTC;
    let slack = (2 * i128::from(months).abs() + i128::from(has_odd_days)) * DAY
        + i128::from(nanoseconds % 1000 != 0);
    usual - slack..=usual + slack
}
