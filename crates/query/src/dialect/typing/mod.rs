//! This module gives each expression the type and the meaning that it has in PostgreSQL.
//!
//! DataFusion plans an expression from its leaves upwards, and asks [`Planner`] about each binary
//! operator. [`Mark`]s make it ask about everything else too. So the operands of a node have their
//! final types when it is typed, and so has every column of the plan.

mod aggregates;
mod common;
mod functions;
mod lists;
mod numbers;
mod operators;
mod parameters;
mod predicates;
mod texts;
mod times;
mod typed;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as EngineResult;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, TypePlanner,
};
use datafusion::logical_expr::{
    Expr, ExprSchemable, GetFieldAccess, Operator, binary_expr, cast, lit, when,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, ExactNumberInfo, TimezoneInfo};
use reprise_model::{Error, ErrorKind, Result, Zone};

pub use self::common::Purpose;
pub use self::functions::missing_functions;
pub use self::parameters::OpenParameter;
pub use self::typed::{Typed, call};
use super::kernels::{Arithmetic, Field as TimeField, Interval, Kernel, Power};
use super::rewrite_limits;
use super::syntax::Mark;
use super::types::{self, Digits, Kind, NUMERIC, TIME, TIMESTAMP};
use crate::{from_engine, to_engine};

/// A typer types expressions on the columns of one schema.
pub struct Typer<'a> {
    pub schema: &'a DFSchema,
    pub zone: &'a Zone,
}

/// Returns an expression cast to a type, for plans that are not written in SQL.
pub fn converted(expr: Expr, schema: &DFSchema, to: &DataType) -> Result<Expr> {
    let data_type = expr.get_type(schema).map_err(from_engine)?;
    Ok(Typed { expr, data_type }.to(to)?.expr)
}

impl Typer<'_> {
    fn instant(&self) -> DataType {
        types::instant(self.zone)
    }

    /// Returns an operand, in the standard type of its kind. Text stays as it is, as DataFusion
    /// takes any.
    pub fn typed(&self, expr: Expr) -> Result<Typed> {
        let data_type = expr.get_type(self.schema).map_err(from_engine)?;
        let standard = match Kind::of(&data_type) {
            Kind::Text | Kind::Other => data_type.clone(),
            Kind::Instant => self.instant(),
            _ => types::standard(&data_type),
        };
        Typed { expr, data_type }.to(&standard)
    }

    fn all_typed(&self, exprs: impl IntoIterator<Item = Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.typed(expr)).collect()
    }

    /// `None` leaves the operator to DataFusion.
    fn binary(&self, raw: &RawBinaryExpr) -> Result<Option<Expr>> {
        let sides =
            || Ok::<_, Error>((self.typed(raw.left.clone())?, self.typed(raw.right.clone())?));
        let arithmetic = match raw.op {
            BinaryOperator::Plus => Some(Arithmetic::Add),
            BinaryOperator::Minus => Some(Arithmetic::Subtract),
            BinaryOperator::Multiply => Some(Arithmetic::Multiply),
            BinaryOperator::Divide => Some(Arithmetic::Divide),
            BinaryOperator::Modulo => Some(Arithmetic::Modulo),
            _ => None,
        };
        Ok(Some(match &raw.op {
            _ if let Some(operator) = arithmetic => {
                let (left, right) = sides()?;
                self.arithmetic(operator, left, right)?.expr
            }
            comparison if let Some(operator) = comparison_operator(comparison) => {
                self.compare(raw.left.clone(), operator, raw.right.clone())?
            }
            matching if let Some(operator) = regex_operator(matching) => {
                binary_expr(raw.left.clone(), operator, self.pattern(raw.right.clone())?.expr)
            }
            BinaryOperator::And => {
                return lists::joined_lists(&raw.left, Operator::And, &raw.right);
            }
            BinaryOperator::Or => return lists::joined_lists(&raw.left, Operator::Or, &raw.right),
            BinaryOperator::PGExp => {
                let (base, exponent) = sides()?;
                numbers::power(Power::Raise, vec![base, exponent])?.expr
            }
            BinaryOperator::StringConcat => {
                let (left, right) = sides()?;
                return operators::concatenate(left, right);
            }
            // DataFusion would find that `x # x` is 0 even where `x` is NULL.
            BinaryOperator::BitwiseXor => {
                let left = raw.left.clone();
                let right = raw.right.clone();
                let has_values = left.clone().is_not_null().and(right.clone().is_not_null());
                let result = binary_expr(left, Operator::BitwiseXor, right);
                when(has_values, result).end().map_err(from_engine)?
            }
            BinaryOperator::PGBitwiseShiftLeft => {
                operators::shift(Operator::BitwiseShiftLeft, sides()?)?
            }
            BinaryOperator::PGBitwiseShiftRight => {
                operators::shift(Operator::BitwiseShiftRight, sides()?)?
            }
            _ => return Ok(None),
        }))
    }

    /// `detail` is what the mark carries beside the expression.
    fn marked(&self, mark: Mark, expr: Expr, detail: Option<&str>) -> Result<Expr> {
        let text = || text_constant(&expr).unwrap_or_default();
        match mark {
            Mark::Number => Ok(Typed::number(text())?.expr),
            Mark::BigInteger => Ok(Typed::number(text())?.at_least_bigint()?.expr),
            Mark::Interval => {
                let interval = Interval::parse(text(), detail.map(TimeField::named).transpose()?)?;
                Ok(Typed::interval(interval).expr)
            }
            Mark::Negation => Ok(operators::negate(self.typed(expr)?)?.expr),
            Mark::Node => self.node(expr).map_err(|error| match detail {
                Some(sql) if error.kind() != ErrorKind::NotFound => error.at(sql),
                _ => error,
            }),
        }
    }

    fn node(&self, expr: Expr) -> Result<Expr> {
        match expr {
            // DataFusion gives a function that was called by another name that name as an alias.
            Expr::Alias(alias) => self.node(*alias.expr),
            Expr::Cast(cast) => self.cast(*cast.expr, cast.field.data_type(), Kernel::Cast),
            Expr::TryCast(cast) => self.cast(*cast.expr, cast.field.data_type(), Kernel::TryCast),
            Expr::Case(case) => self.case(case),
            Expr::Between(between) => self.between(between),
            Expr::InList(list) => self.in_list(list),
            Expr::InSubquery(_) | Expr::SetComparison(_) => self.quantified(expr),
            Expr::BinaryExpr(binary) => self.compare(*binary.left, binary.op, *binary.right),
            Expr::ScalarFunction(call) => self.signed(self.function(call)?),
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
                self.signed(self.aggregate(expr)?)
            }
            other => Ok(other),
        }
    }

    /// DataFusion counts in unsigned numbers, whose differences would fail below zero.
    fn signed(&self, expr: Expr) -> Result<Expr> {
        let data_type = expr.get_type(self.schema).map_err(from_engine)?;
        Ok(if data_type.is_unsigned_integer() {
            cast(expr, types::standard(&data_type))
        } else {
            expr
        })
    }
}

fn comparison_operator(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

fn regex_operator(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::PGRegexMatch => Operator::RegexMatch,
        BinaryOperator::PGRegexIMatch => Operator::RegexIMatch,
        BinaryOperator::PGRegexNotMatch => Operator::RegexNotMatch,
        BinaryOperator::PGRegexNotIMatch => Operator::RegexNotIMatch,
        _ => return None,
    })
}

fn text_constant(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str().flatten()
}

#[derive(Debug)]
pub struct Planner {
    pub zone: Zone,
}

impl ExprPlanner for Planner {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> EngineResult<PlannerResult<RawBinaryExpr>> {
        let typer = Typer { schema, zone: &self.zone };
        let written = rewrite_limits::parts(&raw.left) + rewrite_limits::parts(&raw.right);
        let typed = match Mark::of(&raw.op) {
            Some(mark) => typer.marked(mark, raw.left, text_constant(&raw.right)),
            None => match typer.binary(&raw).transpose() {
                Some(typed) => typed,
                None => return Ok(PlannerResult::Original(raw)),
            },
        };
        let typed = typed.map_err(to_engine)?;
        rewrite_limits::check(written, rewrite_limits::parts(&typed)).map_err(to_engine)?;
        Ok(PlannerResult::Planned(typed))
    }

    /// DataFusion would count a negative subscript from the end, where PostgreSQL finds nothing.
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> EngineResult<PlannerResult<RawFieldAccessExpr>> {
        let at_least = |least: i32, index: &mut Expr| -> EngineResult<()> {
            if let Some(ScalarValue::Int32(Some(..0))) = index.as_literal() {
                let advice =
                    "not supported: a negative subscript. Use array_element or array_slice";
                return Err(to_engine(Error::invalid(advice)));
            }
            rewrite_limits::check(0, rewrite_limits::parts(index)).map_err(to_engine)?;
            *index = when(index.clone().lt(lit(least)), lit(least)).otherwise(index.clone())?;
            Ok(())
        };
        let is_list = matches!(access.expr.get_type(schema)?, DataType::List(_));
        match &mut access.field_access {
            // DataFusion's own planner would turn a subscript of `array_agg` into another aggregate.
            GetFieldAccess::ListIndex { key } if is_list => {
                at_least(0, key)?;
                return Ok(PlannerResult::Planned(array_element(access.expr, (**key).clone())));
            }
            GetFieldAccess::ListRange { start, stop, .. } if is_list => {
                at_least(1, start)?;
                at_least(0, stop)?;
            }
            _ => {}
        }
        Ok(PlannerResult::Original(access))
    }
}

impl TypePlanner for Planner {
    fn plan_type_field(&self, written: &ast::DataType) -> EngineResult<Option<FieldRef>> {
        use ExactNumberInfo::{Precision, PrecisionAndScale};
        use ast::DataType as Sql;
        let exact =
            |precision: u64, places: i64| match (i32::try_from(precision), i32::try_from(places)) {
                (Ok(precision @ 1..), Ok(places @ 0..types::MOST_PLACES))
                    if places <= precision =>
                {
                    Ok(Digits { whole: precision - places, places }.data_type())
                }
                _ => Err(to_engine(Error::invalid(format!("not supported: the type {written}")))),
            };
        let data_type = match written {
            Sql::Float(Precision(..=24)) => DataType::Float32,
            Sql::Float(_) => DataType::Float64,
            Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => match *digits {
                ExactNumberInfo::None => NUMERIC,
                Precision(precision) => exact(precision, 0)?,
                PrecisionAndScale(precision, places) => exact(precision, places)?,
            },
            Sql::Timestamp(None | Some(6..), TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                types::instant(&self.zone)
            }
            Sql::Timestamp(None | Some(6..), _) => TIMESTAMP,
            Sql::Time(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => TIME,
            Sql::CharacterVarying(None) => DataType::Utf8,
            Sql::Char(_) | Sql::Character(_) => {
                let advice = format!("not supported: the type {written}, which pads. Use VARCHAR");
                return Err(to_engine(Error::invalid(advice)));
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
