//! This module types aggregates and window functions.
//!
//! Where it can, an aggregate becomes a function of counts, sums and extremes of plain numbers: an
//! average is a sum divided by a count. It is then exact in any order, and a view can take a row
//! out of it again.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::regr::regr_sxx_udaf;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{
    AggregateUDF, Expr, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit, when,
};
use reprise_model::{Error, Result};

use super::{Purpose, Typed, Typer, call};
use crate::dialect::kernels::risk::{can_fail, is_subquery};
use crate::dialect::kernels::{Arithmetic, Call, Kernel};
use crate::dialect::types::{Digits, INTERVAL, Kind, MOST_DIGITS, NUMERIC};
use crate::exact::exact_sum;
use crate::{from_engine, to_engine};

/// A sum has this many digits more than its values.
const DIGITS_OF_A_COUNT: i32 = 10;

/// This is a call as it was written, with its `FILTER`, its `DISTINCT` and its window.
#[derive(Clone)]
struct AggregateCall(Expr);

/// These are the parts that aggregates and window functions have in common.
struct Parts<'a> {
    name: String,
    arguments: &'a mut Vec<Expr>,
    is_distinct: &'a mut bool,
    filter: Option<&'a Expr>,
    order: &'a mut Vec<Sort>,
    partition: &'a mut [Expr],
}

impl AggregateCall {
    fn parts(&mut self) -> Result<Parts<'_>> {
        match &mut self.0 {
            Expr::AggregateFunction(call) => Ok(Parts {
                name: call.func.name().to_owned(),
                arguments: &mut call.params.args,
                is_distinct: &mut call.params.distinct,
                filter: call.params.filter.as_deref(),
                order: &mut call.params.order_by,
                partition: &mut [],
            }),
            Expr::WindowFunction(call) => Ok(Parts {
                name: call.fun.name().to_owned(),
                arguments: &mut call.params.args,
                is_distinct: &mut call.params.distinct,
                filter: call.params.filter.as_deref(),
                order: &mut call.params.order_by,
                partition: &mut call.params.partition_by,
            }),
            other => Err(Error::bug(format!("{other} is no aggregate"))),
        }
    }

    fn with_arguments(&self, arguments: Vec<Expr>) -> Expr {
        let mut call = self.clone();
        if let Ok(parts) = call.parts() {
            *parts.arguments = arguments;
        }
        call.0
    }

    /// Returns another aggregate over the same rows.
    fn instead(&self, function: Arc<AggregateUDF>, argument: Expr) -> Expr {
        Self(self.with_arguments(vec![argument])).instead_of_all(function)
    }

    /// Returns another aggregate of the same arguments.
    fn instead_of_all(&self, function: Arc<AggregateUDF>) -> Expr {
        let mut expr = self.0.clone();
        match &mut expr {
            Expr::AggregateFunction(call) => {
                call.func = function;
                call.params.order_by.clear();
            }
            Expr::WindowFunction(call) => {
                call.fun = WindowFunctionDefinition::AggregateUDF(function)
            }
            _ => {}
        }
        expr
    }

    fn count(&self, value: &Typed) -> Typed {
        let expr = self.instead(count_udaf(), value.clone().comparable().expr);
        Typed { expr, data_type: DataType::Int64 }
    }
}

impl Typer<'_> {
    /// DataFusion cannot see that rows are sorted by `length(name) > 3`, as it finds no bounds for most
    /// of its own expressions. So such an operand passes through a cast that changes nothing.
    fn with_bounds(&self, key: Expr) -> Result<Expr> {
        let bounded = |operand: Expr| {
            if matches!(operand, Expr::Column(_) | Expr::Literal(..))
                || Call::of(&operand).is_some()
            {
                return Ok(Transformed::no(operand));
            }
            let typed = self.typed(operand).map_err(to_engine)?;
            let data_type = typed.data_type.clone();
            Ok(Transformed::yes(call(Kernel::Cast, vec![typed], data_type).expr))
        };
        let rewritten = key.transform_up(|part| match part {
            Expr::BinaryExpr(_) => part.map_children(bounded),
            other => Ok(Transformed::no(other)),
        });
        Ok(rewritten.map_err(from_engine)?.data)
    }

    pub(super) fn aggregate(&self, expr: Expr) -> Result<Expr> {
        refuse_nesting(&expr)?;
        let mut written = AggregateCall(with_named_subqueries(expr).map_err(from_engine)?);
        self.widen_range_key(&mut written.0)?;
        let parts = written.parts()?;
        let is_ordered_set = parts.name.contains("percentile");
        let keys = parts.order.iter_mut().filter(|_| !is_ordered_set).map(|sort| &mut sort.expr);
        for key in keys.chain(parts.partition) {
            *key = self.typed(self.with_bounds(key.clone())?)?.comparable().expr;
        }
        // DataFusion computes an argument for all rows, and filters them afterwards.
        if let (Some(filter), Some(argument)) = (parts.filter, parts.arguments.first_mut())
            && can_fail(argument)
        {
            *argument = when(filter.clone(), argument.clone()).end().map_err(from_engine)?;
        }
        // PostgreSQL finds the distinct values by sorting them, and keeps that order.
        if *parts.is_distinct && parts.order.is_empty() && parts.name.ends_with("_agg") {
            for argument in parts.arguments.iter().take(1) {
                parts.order.push(self.typed(argument.clone())?.comparable().expr.sort(true, false));
            }
        }
        let name = parts.name;
        let is_distinct = *parts.is_distinct;
        let mut arguments = self.all_typed(parts.arguments.clone())?;
        if let Some(first) = arguments.first_mut().filter(|_| is_distinct) {
            match (first.kind(), name.as_str()) {
                (Kind::Interval, "min" | "max") => {}
                (Kind::Float, _) | (Kind::Interval, "count") => *first = first.clone().comparable(),
                (Kind::Interval, _) => {
                    return Err(Error::invalid("not supported: DISTINCT of intervals"));
                }
                _ => {}
            }
        }
        let typed = self.aggregate_of(&name, is_distinct, &mut written, &arguments)?;
        let own = || written.with_arguments(arguments.into_iter().map(|it| it.expr).collect());
        Ok(typed.map_or_else(own, |typed| typed.expr))
    }

    /// Returns `None` if DataFusion's own will do.
    fn aggregate_of(
        &self,
        name: &str,
        is_distinct: bool,
        written: &mut AggregateCall,
        arguments: &[Typed],
    ) -> Result<Option<Typed>> {
        let own = |written: &AggregateCall, arguments: Vec<Typed>| {
            self.typed(written.with_arguments(arguments.into_iter().map(|it| it.expr).collect()))
        };
        Ok(Some(match (name, arguments) {
            ("sum", [value]) if value.kind() == Kind::Interval => {
                self.interval_total(written, value, Typed::constant(1i64))?
            }
            ("avg", [value]) if value.kind() == Kind::Interval => {
                self.interval_total(written, value, written.count(value))?
            }
            ("sum", [value]) => match value.data_type {
                DataType::Int16 | DataType::Int32 => {
                    self.sum(written, value)?.to(&DataType::Int64)?
                }
                DataType::Float32 => self.sum(written, value)?.to(&DataType::Float32)?,
                _ => self.sum(written, value)?,
            },
            ("avg", [value]) => self.arithmetic(
                Arithmetic::Divide,
                self.sum(written, value)?,
                written.count(value),
            )?,
            ("min" | "max", [value]) => {
                Typed::extreme(vec![value.clone()], |keys| written.with_arguments(keys))
            }
            ("var" | "var_pop" | "stddev" | "stddev_pop", [value]) if value.kind().is_exact() => {
                if is_distinct {
                    return Err(Error::invalid("not supported: DISTINCT. Put it in a subquery"));
                }
                let decimal = value.clone().into_decimal()?;
                let square = self.arithmetic(Arithmetic::Multiply, decimal.clone(), decimal)?;
                let sums = vec![
                    written.count(value),
                    self.sum(written, value)?,
                    self.sum(written, &square)?,
                ];
                let kernel = Kernel::Spread {
                    is_sample: !name.ends_with("_pop"),
                    is_deviation: name.starts_with("stddev"),
                };
                call(kernel, sums, NUMERIC)
            }
            ("median", [value]) if value.kind().is_exact() => {
                own(written, vec![value.clone().to(&NUMERIC)?])?
            }
            ("percentile_cont", [value, fraction]) if value.kind().is_number() => {
                let doubles =
                    [value, fraction].map(|it| it.clone().into_number(&DataType::Float64));
                own(written, doubles.into_iter().collect::<Result<_>>()?)?
            }
            ("approx_distinct", [value]) if matches!(written.0, Expr::AggregateFunction(_)) => {
                *written.parts()?.is_distinct = true;
                let cell = call(Kernel::Cell, vec![value.clone().comparable()], DataType::Int32);
                call(Kernel::Estimate, vec![written.count(&cell)], DataType::Int64)
            }
            ("lag" | "lead", [value, offset, default]) => {
                let mut arguments =
                    self.unify(vec![value.clone(), default.clone()], Purpose::Choices)?;
                arguments.insert(1, offset.clone());
                own(written, arguments)?
            }
            // A line fits perfectly where only the other value varies.
            ("regr_r2", _) => {
                let varies = written.instead_of_all(regr_sxx_udaf()).gt(lit(0.0));
                let perfect = when(varies, lit(1.0)).end().map_err(from_engine)?;
                self.typed(coalesce(vec![written.0.clone(), perfect]))?
            }
            ("ntile", _) => own(written, arguments.to_vec())?.to(&DataType::Int32)?,
            _ => return Ok(None),
        }))
    }

    /// The bounds of a `RANGE` must not overflow beside the largest whole numbers.
    fn widen_range_key(&self, call: &mut Expr) -> Result<()> {
        let Expr::WindowFunction(call) = call else { return Ok(()) };
        let frame = &call.params.window_frame;
        let is_offset = |bound: &WindowFrameBound| {
            !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow
        };
        if frame.units == WindowFrameUnits::Range
            && (is_offset(&frame.start_bound) || is_offset(&frame.end_bound))
        {
            for key in &mut call.params.order_by {
                let typed = self.typed(key.expr.clone())?;
                if typed.kind() == Kind::Integer {
                    key.expr = typed.to(&DataType::Decimal128(38, 0))?.expr;
                }
            }
        }
        Ok(())
    }

    fn sum(&self, written: &AggregateCall, value: &Typed) -> Result<Typed> {
        let Digits { whole, places } = Digits::of(&value.data_type);
        let most = MOST_DIGITS - DIGITS_OF_A_COUNT;
        // Only values that leave room for the sum's further digits are sure not to wrap it.
        let value = match value.kind() {
            Kind::Decimal if whole + places > most => {
                value.clone().to(&DataType::Decimal256(most as u8, places as i8))?
            }
            _ => value.clone(),
        };
        self.typed(written.instead(exact_sum(), value.expr))
    }

    fn interval_total(
        &self,
        written: &AggregateCall,
        value: &Typed,
        divisor: Typed,
    ) -> Result<Typed> {
        let part =
            |part: usize| call(Kernel::IntervalPart(part), vec![value.clone()], DataType::Int64);
        let sums = (0..3).map(|index| self.sum(written, &part(index)));
        Ok(call(
            Kernel::IntervalOfSums,
            sums.chain([Ok(divisor)]).collect::<Result<_>>()?,
            INTERVAL,
        ))
    }
}

/// DataFusion tells calls apart by their names, in which all subqueries look alike.
fn with_named_subqueries(call: Expr) -> datafusion::common::Result<Expr> {
    let named = call.transform_up(|part| {
        if !is_subquery(&part) {
            return Ok(Transformed::no(part));
        }
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&part);
        Ok(Transformed::yes(part.alias(format!("subquery {hash:x}"))))
    });
    Ok(named?.data)
}

/// A window function may hold aggregates, but nothing else may be inside either.
fn refuse_nesting(call: &Expr) -> Result<()> {
    let is_misplaced = |inner: &Expr| match inner {
        _ if std::ptr::eq(inner, call) => false,
        Expr::AggregateFunction(_) => matches!(call, Expr::AggregateFunction(_)),
        other => matches!(other, Expr::WindowFunction(_)),
    };
    if call.exists(|inner| Ok(is_misplaced(inner))).map_err(from_engine)? {
        return Err(Error::invalid(
            "an aggregate or a window function cannot stand inside another. Use a subquery",
        ));
    } else if matches!(call, Expr::AggregateFunction(_))
        && call.contains_outer()
        && call.column_refs().is_empty()
    {
        return Err(Error::invalid(
            "not supported: an aggregate of only the outer query's columns",
        ));
    }
    Ok(())
}
