//! This module compiles windows of time. Where a `GROUP BY` tells them apart, it runs as one
//! operator with them, and no row is ever copied for each of its windows. Otherwise whole rows are
//! the groups.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, lit};
use datafusion::prelude::ident;
use reprise_model::{Error, Result};
use reprise_query::window::{END, START, Shape, WindowCall, Windows};
use reprise_query::{dialect, from_engine};

use super::compiler::{Compiled, Compiler, columns_of, only_if, types_of};
use super::inline;
use super::origin::Origin;
use super::window_node::WindowNode;
use crate::codec::Codec;
use crate::operators::Node;
use crate::operators::aggregate::WindowAggregate;
use crate::operators::closing::{ClosedBy, Closing, Edge, Frontier};
use crate::operators::groups::Groups;
use crate::operators::session::Sessions;
use crate::operators::totals::Call;

/// An aggregate's parts, written on the columns of the window call below it.
pub struct Windowed<'a> {
    call: &'a WindowCall,
    keys: Vec<Expr>,
    arguments: Vec<Expr>,
    conditions: Vec<Expr>,
}

fn is_bound(column: &Column) -> bool {
    column.relation.is_none() && [START, END].contains(&column.name())
}

fn uses_bounds(expr: &Expr) -> bool {
    expr.column_refs().into_iter().any(is_bound)
}

impl<'a> Windowed<'a> {
    pub fn find(aggregate: &'a Aggregate, arguments: &[Expr]) -> Option<Self> {
        let mut all: Vec<Expr> =
            aggregate.group_expr.iter().chain(arguments).cloned().map(Expr::unalias).collect();
        let mut plan = inline::below(&aggregate.input, &mut all)?;
        while let LogicalPlan::Filter(filter) = plan {
            all.extend(split_conjunction(&filter.predicate).into_iter().rev().cloned());
            plan = inline::below(&filter.input, &mut all)?;
        }
        let conditions =
            all.split_off(aggregate.group_expr.len() + arguments.len()).into_iter().rev().collect();
        let arguments = all.split_off(aggregate.group_expr.len());
        Some(Self { call: &WindowNode::of(plan)?.call, keys: all, arguments, conditions })
            .filter(Self::runs_as_one)
    }

    fn runs_as_one(&self) -> bool {
        let is_key = |column: &Column| self.keys.iter().any(|key| key.try_as_col() == Some(column));
        let has_start = is_key(&Column::from_name(START));
        let has_end = is_key(&Column::from_name(END));
        let tells_windows_apart = match &self.call.shape {
            Shape::Grid(windows) => has_end || (has_start && !windows.is_cumulating()),
            Shape::Session { .. } => {
                (has_start || has_end) && self.call.partition_by.iter().all(is_key)
            }
        };
        let is_mixed =
            |expr: &Expr| uses_bounds(expr) && !expr.column_refs().into_iter().all(is_bound);
        tells_windows_apart
            && !self.keys.iter().chain(&self.conditions).any(is_mixed)
            && !self.arguments.iter().any(uses_bounds)
    }
}

/// What the operator reads of each row.
struct Row {
    keys: Vec<Expr>,
    arguments: Vec<Expr>,
    /// Whether the row counts in the totals.
    condition: Option<Expr>,
}

impl Compiler {
    pub fn windowed_rows(&mut self, call: &WindowCall) -> Result<Compiled> {
        self.windows(
            call,
            Row { keys: columns_of(call.input.schema()), arguments: Vec::new(), condition: None },
            None,
        )
    }

    pub fn windowed_aggregate(
        &mut self,
        windowed: Windowed<'_>,
        calls: Vec<Call>,
        output: &DFSchema,
    ) -> Result<Compiled> {
        let Windowed { call, keys, arguments, conditions } = windowed;
        let (of_windows, of_rows): (Vec<Expr>, Vec<Expr>) =
            conditions.into_iter().partition(uses_bounds);
        let row_keys: Vec<Expr> = keys.iter().filter(|key| !uses_bounds(key)).cloned().collect();
        let types = types_of(&row_keys, call.input.schema())?
            .into_iter()
            .chain(calls.iter().map(|call| call.result.clone()));
        let mut fields: Vec<Field> = types
            .enumerate()
            .map(|(index, data_type)| Field::new(index.to_string(), data_type, true))
            .collect();
        let mut totals = (0..fields.len()).map(|index| ident(index.to_string()));
        fields.extend([START, END].map(|name| Field::new(name, call.bound_type.clone(), true)));
        let schema = DFSchema::try_from(Schema::new(fields)).map_err(from_engine)?;

        let mut compiled = self.windows(
            call,
            Row { keys: row_keys, arguments, condition: conjunction(of_rows) },
            Some(calls),
        )?;
        if let Some(condition) = conjunction(of_windows) {
            compiled = self.filter(compiled, &schema, &condition)?;
        }
        let mut columns: Vec<Expr> = keys
            .into_iter()
            .filter_map(|key| if uses_bounds(&key) { Some(key) } else { totals.next() })
            .collect();
        columns.extend(totals);
        self.project_as(compiled, &schema, &columns, output)
    }

    /// The output has the keys, the results of the calls, and the window's start and end.
    fn windows(
        &mut self,
        call: &WindowCall,
        mut row: Row,
        calls: Option<Vec<Call>>,
    ) -> Result<Compiled> {
        let mut input = self.compile(&call.input)?;
        let schema = call.input.schema();
        let time = dialect::converted(Expr::Column(call.time.clone()), schema, &call.bound_type)?;
        let closing =
            self.closing(&Origin::of(&time, schema, &input.origins), input.is_per_event)?;
        if let Some(condition) = row.condition.take_if(|_| matches!(call.shape, Shape::Grid(_))) {
            input = self.filter(input, schema, &condition)?;
        }
        let key_count = row.keys.len();
        let width = row.keys.len() + row.arguments.len();
        let values = row
            .keys
            .into_iter()
            .chain(row.arguments)
            .map(|value| only_if(row.condition.as_ref(), value));
        let mut expressions: Vec<Expr> = values.chain([Ok(time)]).collect::<Result<_>>()?;
        if let Shape::Session { .. } = call.shape {
            expressions.push(row.condition.map_or(lit(true), Expr::is_true));
            expressions.extend(call.partition_by.iter().cloned().map(Expr::Column));
        }
        let types = types_of(&expressions, schema)?;
        let input = self.project(input, schema, &expressions, types.clone())?.node;
        let repeats_rows = calls.is_none();
        let bound_type = Some(call.bound_type.clone());
        let has_fixed_slices = matches!(&call.shape, Shape::Grid(grid) if grid.is_tumbling());
        let groups = Groups {
            repeats_rows,
            has_fixed_slices,
            bound_type,
            ..self.groups(&types[..key_count], calls.unwrap_or_default())?
        };
        let is_session = matches!(call.shape, Shape::Session { .. });
        self.prunes_state |= input.only_adds() && (groups.keeps_values() || is_session);
        let mut origins = vec![Origin::Other; width + 2];
        match &call.shape {
            Shape::Grid(windows) => {
                if closing.is_final() {
                    let edge = |of_window| Edge {
                        scope: closing.scope,
                        windows: windows.clone(),
                        of_window,
                    };
                    let bounds = [Windows::start, Windows::end]
                        .map(|bound| Origin::Final(Frontier(vec![edge(bound)])));
                    origins[width..].clone_from_slice(&bounds);
                }
                let groups = Groups { windows: Some(windows.clone()), ..groups };
                Ok(Compiled::net(
                    WindowAggregate { input, groups, windows: windows.clone(), closing },
                    origins,
                ))
            }
            Shape::Session { gap } => Ok(Compiled::net(
                self.sessions(input, groups, *gap, closing, types.split_at(width + 2))?,
                origins,
            )),
        }
    }

    fn sessions(
        &mut self,
        input: Node,
        groups: Groups,
        gap: i64,
        closing: Closing,
        (row, partition): (&[DataType], &[DataType]),
    ) -> Result<Sessions> {
        Ok(Sessions {
            input,
            groups,
            gap,
            closing,
            partitions: Codec::new(partition)?,
            row_codec: Codec::new(row)?,
            sessions: self.space()?,
            rows: self.space()?,
            timers: self.space()?,
            closed_ends: self.space()?,
            counter: self.space()?,
        })
    }

    fn closing(&mut self, time: &Origin, is_per_event: bool) -> Result<Closing> {
        let options = &self.frame.logical.options;
        let by = match time {
            Origin::RecordTime => {
                self.scopes[self.frame.scope].has_record_windows = true;
                ClosedBy::RecordTime
            }
            Origin::BusinessTime if is_per_event && options.watermark.is_some() => {
                ClosedBy::Watermark
            }
            _ if options.emits_on_close => {
                return Err(Error::invalid(
                    "with emit = 'on_close' a window must close: by record_time, or by business_time with a watermark_delay",
                ));
            }
            _ => ClosedBy::Nothing,
        };
        let closing =
            Closing { scope: self.frame.scope, by, hides_open_windows: options.emits_on_close };
        self.frame.uses_clocks |= by != ClosedBy::Nothing;
        self.frame.has_closing_window |= by != ClosedBy::Nothing;
        Ok(closing)
    }
}
