//! This module types the functions of texts and lists in which DataFusion differs from PostgreSQL.

use arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions::string::expr_fn::concat;
use datafusion::functions_nested::expr_fn::{
    array_compact, array_element, array_remove_all, array_replace_all,
};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit, when};
use reprise_model::{Error, Result};

use super::{Typed, Typer, call, text_constant};
use crate::dialect::kernels::Kernel;
use crate::dialect::types::Kind;
use crate::from_engine;

impl Typer<'_> {
    /// Returns `None` if this is no function of texts or lists, or if DataFusion's own will do.
    pub(super) fn text_function(&self, function: &ScalarFunction) -> Result<Option<Expr>> {
        let argument = |index: usize| self.typed(function.args[index].clone());
        let with = |index: usize, value: Expr| {
            let mut call = function.clone();
            call.args[index] = value;
            call
        };
        let own = || self.typed(Expr::ScalarFunction(function.clone()));
        Ok(Some(match (function.name(), &function.args[..]) {
            ("concat" | "concat_ws", arguments) => {
                let texts = arguments.iter().map(|it| output_text(self.typed(it.clone())?));
                function.func.call(texts.collect::<Result<_>>()?)
            }
            ("to_hex", [number]) if argument(0)?.data_type == DataType::Int32 => {
                let unsigned =
                    binary_expr(number.clone(), Operator::BitwiseAnd, lit(0xffff_ffffi64));
                Expr::ScalarFunction(with(0, unsigned))
            }
            ("regexp_like", [_, written, ..]) => {
                Expr::ScalarFunction(with(1, self.pattern(written.clone())?.expr))
            }
            ("regexp_count" | "regexp_instr", [_, written, ..]) => {
                let found = Expr::ScalarFunction(with(1, self.pattern(written.clone())?.expr));
                self.typed(found)?.to(&DataType::Int32)?.expr
            }
            ("regexp_replace", [_, written, _, ..]) => {
                let mut replace = with(1, self.pattern(written.clone())?.expr);
                replace.args[2] =
                    call(Kernel::Replacement, vec![argument(2)?.into_text()?], DataType::Utf8).expr;
                Expr::ScalarFunction(replace)
            }
            ("regexp_match", [_, written]) => self.first_match(argument(0)?, written.clone())?,
            ("regexp_match", [_, written, flags]) if text_constant(flags) == Some("i") => {
                self.first_match(argument(0)?, concat(vec![lit("(?i)"), written.clone()]))?
            }
            ("regexp_match", _) => {
                return Err(Error::invalid("not supported: a flag other than 'i'"));
            }
            ("substr", [_, written]) if argument(1)?.kind() == Kind::Text => {
                array_element(self.first_match(argument(0)?, written.clone())?, lit(1i64))
            }
            // An empty list has no dimension whose length could be given.
            ("array_length", _) => nullif(own()?.to(&DataType::Int32)?.expr, lit(0)),
            ("cardinality" | "array_position", _) => own()?.to(&DataType::Int32)?.expr,
            ("array_remove", [list, _]) if argument(1)?.kind() == Kind::Null => {
                array_compact(list.clone())
            }
            ("array_remove", [list, item]) => array_remove_all(list.clone(), item.clone()),
            ("array_replace", [list, old, new]) => {
                array_replace_all(list.clone(), old.clone(), new.clone())
            }
            ("array_to_string", [_, ..]) => {
                Expr::ScalarFunction(with(0, output_texts(argument(0)?)?))
            }
            _ => return Ok(None),
        }))
    }

    /// Returns a regular expression, as DataFusion's functions take it.
    pub(super) fn pattern(&self, written: Expr) -> Result<Typed> {
        Ok(call(Kernel::Pattern, vec![self.typed(written)?.into_text()?], DataType::Utf8))
    }

    fn first_match(&self, text: Typed, written: Expr) -> Result<Expr> {
        let arguments = vec![text.into_text()?, self.pattern(written)?];
        Ok(call(Kernel::FirstMatch, arguments, DataType::new_list(DataType::Utf8, true)).expr)
    }
}

/// Returns a value as a client would print it. That differs from a cast to text only for booleans.
fn output_text(value: Typed) -> Result<Expr> {
    match value.kind() {
        Kind::Bool => when(value.expr.clone(), lit("t"))
            .when(!value.expr, lit("f"))
            .end()
            .map_err(from_engine),
        Kind::Text | Kind::Other => Ok(value.expr),
        _ => Ok(value.to(&DataType::Utf8)?.expr),
    }
}

/// Does what [`output_text`] does for each item of a list.
fn output_texts(list: Typed) -> Result<Expr> {
    let kind = match &list.data_type {
        DataType::List(item) => Kind::of(item.data_type()),
        _ => Kind::Other,
    };
    if matches!(kind, Kind::Text | Kind::Other) {
        return Ok(list.expr);
    }
    let texts = list.to(&DataType::new_list(DataType::Utf8, true))?.expr;
    if kind != Kind::Bool {
        return Ok(texts);
    }
    Ok(array_replace_all(array_replace_all(texts, lit("true"), lit("t")), lit("false"), lit("f")))
}
