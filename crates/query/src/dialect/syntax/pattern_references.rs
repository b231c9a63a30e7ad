//! This module rewrites what `DEFINE` and `MEASURES` say about the rows of a match, such as
//! `LAST(a.amount, 1)`.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident,
    OrderByExpr, OrderByOptions, Value,
};
use reprise_model::{Error, Result, names};
use serde::Serialize;

use super::all_expressions;
use super::calls::{function_name, plain_arguments};
use super::refusals::unsupported;
use super::template::{expression, text};
use crate::pattern::{Pick, REFERENCE, Reference};

/// With a number after it, this stands for a reference that has been rewritten.
const REWRITTEN: &str = "\0done";
const AGGREGATES: [&str; 12] = [
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "array_agg",
    "string_agg",
    "bool_and",
    "bool_or",
    "median",
    "stddev",
    "variance",
];

pub fn column(name: &str) -> Expr {
    Expr::Identifier(Ident::with_quote('"', name))
}

/// Returns the column for one of the [`PARTS`](crate::pattern::PARTS).
pub fn member(part: &str) -> String {
    format!("\0{part}")
}

pub fn json(value: &impl Serialize) -> Result<Expr> {
    serde_json::to_string(value).map(text).map_err(Error::bug)
}

/// This is what a reference reads of one symbol's rows, or of all rows. It names no symbol any
/// more.
enum Read {
    Row(Expr, Pick),
    Aggregate(Function),
}

pub struct References<'a> {
    pub symbols: &'a [String],
    /// These are the columns that stand for `PREV` and `NEXT`, each with its window function.
    pub neighbours: Vec<(String, Expr)>,
}

impl<'a> References<'a> {
    pub fn new(symbols: &'a [String]) -> Self {
        Self { symbols, neighbours: Vec::new() }
    }

    pub fn symbol(&self, name: &Ident) -> Result<usize> {
        self.symbols.iter().position(|known| *known == name.value).ok_or_else(|| {
            let known = self.symbols.iter().map(String::as_str);
            let alternatives = names::alternatives(&name.value, "symbols", known);
            Error::invalid(format!("the pattern has no symbol {name}. {alternatives}"))
        })
    }

    /// Rewrites a condition of the symbol `own`. It also returns whether the condition reads other
    /// rows than the one that is tried as that symbol.
    pub fn condition(&mut self, condition: Expr, own: usize) -> Result<(Expr, bool)> {
        let mut reads_match = false;
        let rewritten = self.rewrite(condition, |read, symbol| {
            let call = |value: &Expr, pick| {
                let reference = json(&Reference { symbol, pick })?;
                expression(&format!("\"{REFERENCE}\"($1, $2)"), &[value, &reference])
            };
            let function = match read {
                Read::Row(value, Pick::Last(0)) if symbol.is_none_or(|it| it == own) => {
                    return Ok(value);
                }
                Read::Row(value, pick) => {
                    reads_match = true;
                    return call(&value, pick);
                }
                Read::Aggregate(function) => function,
            };
            reads_match = true;

            let arguments = plain_arguments(&function)
                .map_or_else(|| Ok(vec![expression("1", &[])?]), Ok::<_, Error>)?;
            match (function_name(&function), &arguments[..], has_no_clause(&function)) {
                ("count", [value], true) => call(value, Pick::Count),
                ("sum", [value], true) => call(value, Pick::Sum),
                ("min", [value], true) => call(value, Pick::Min),
                ("max", [value], true) => call(value, Pick::Max),
                ("avg", [value], true) => expression(
                    "($1 / nullif($2, 0))",
                    &[&call(value, Pick::Sum)?, &call(value, Pick::Count)?],
                ),
                _ => Err(unsupported(format!("{function} in DEFINE"))),
            }
        })?;
        Ok((rewritten, reads_match))
    }

    /// Rewrites a measure into aggregates over the rows of a match.
    pub fn measure(&mut self, measure: Expr) -> Result<Expr> {
        let place = column(&member("place"));
        self.rewrite(measure, |read, symbol| {
            let number = symbol.map(|number| Expr::value(Value::Number(number.to_string(), false)));
            let filter = number.map(|it| expression("$1 = $2", &[&column(&member("symbol")), &it]));
            let filter = filter.transpose()?;
            let (value, direction, offset) = match read {
                Read::Row(value, Pick::First(offset)) => (value, "ASC", offset),
                Read::Row(value, Pick::Last(offset)) => (value, "DESC", offset),
                Read::Row(..) => return Err(Error::bug("a row has been picked by a total")),
                Read::Aggregate(mut function) => {
                    let shows_order = function_name(&function).ends_with("_agg");
                    if let FunctionArguments::List(list) = &mut function.args
                        && shows_order
                        && list.clauses.is_empty()
                        && list.duplicate_treatment.is_none()
                    {
                        let options = OrderByOptions::default();
                        let key = OrderByExpr { expr: place.clone(), options, with_fill: None };
                        list.clauses.push(FunctionArgumentClause::OrderBy(vec![key]));
                    }
                    function.filter = filter.map(Box::new);
                    return Ok(Expr::Function(function));
                }
            };
            let only = if filter.is_some() { "FILTER (WHERE $3)" } else { "" };
            let template = match offset {
                0 => format!("first_value($1 ORDER BY $2 {direction}) {only}"),
                _ => format!("(array_agg($1 ORDER BY $2 {direction}) {only})[{}]", offset + 1),
            };
            expression(&template, &[&value, &place, filter.as_ref().unwrap_or(&place)])
        })
    }

    /// Replaces each reference: first the calls, and then the columns that stand by themselves.
    fn rewrite(
        &mut self,
        mut whole: Expr,
        mut replace: impl FnMut(Read, Option<usize>) -> Result<Expr>,
    ) -> Result<Expr> {
        let mut done = Vec::new();
        try_expressions(&mut whole, |part| {
            if let Some((read, symbol)) = self.read_of_call(part)? {
                *part = column(&format!("{REWRITTEN}{}", done.len()));
                done.push(replace(read, symbol)?);
            }
            Ok(())
        })?;
        try_expressions(&mut whole, |part| {
            if let Some(number) = number_of_rewritten(part) {
                *part = Expr::Nested(Box::new(done[number].clone()));
            } else if matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
                let symbol = self.take_symbol(part)?;
                *part = replace(Read::Row(part.clone(), Pick::Last(0)), symbol)?;
            }
            Ok(())
        })?;
        Ok(whole)
    }

    /// Returns what a call reads of the match, and of which symbol. A call of `PREV` or `NEXT`
    /// becomes a column at once.
    fn read_of_call(&mut self, part: &mut Expr) -> Result<Option<(Read, Option<usize>)>> {
        let function = match part {
            Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => {
                return Err(unsupported(format!("the subquery in {part}")));
            }
            Expr::Function(function) if function.over.is_some() || function.filter.is_some() => {
                return Err(unsupported(function));
            }
            Expr::Function(function) => function,
            _ => return Ok(None),
        };
        let name = function_name(function).to_owned();
        if AGGREGATES.contains(&name.as_str()) {
            let of_all = self.take_wildcard(function)?;
            let symbol = of_all.or(self.take_symbol(part)?);
            let Expr::Function(function) = part else { return Ok(None) };
            return Ok(Some((Read::Aggregate(function.clone()), symbol)));
        } else if !["first", "last", "prev", "next"].contains(&name.as_str()) {
            return Ok(None);
        }
        let (mut value, offset) = value_and_offset(function)?;
        let symbol = self.take_symbol(&mut value)?;
        let pick = match name.as_str() {
            "first" => Pick::First(offset.unwrap_or(0)),
            "last" => Pick::Last(offset.unwrap_or(0)),
            _ => {
                let shift = if name == "prev" { "lag" } else { "lead" };
                let call = expression(&format!("{shift}($1, {})", offset.unwrap_or(1)), &[&value])?;
                let name = format!("\0neighbour{}", self.neighbours.len());
                *part = match symbol {
                    Some(it) => Expr::CompoundIdentifier(
                        [&self.symbols[it], &name].map(|it| Ident::with_quote('"', it)).into(),
                    ),
                    None => column(&name),
                };
                self.neighbours.push((name, call));
                return Ok(None);
            }
        };
        Ok(Some((Read::Row(value, pick), symbol)))
    }

    /// Makes `count(*)` of `count(a.*)`.
    fn take_wildcard(&self, function: &mut Function) -> Result<Option<usize>> {
        if let FunctionArguments::List(list) = &mut function.args
            && let [FunctionArg::Unnamed(argument)] = &mut list.args[..]
            && let FunctionArgExpr::QualifiedWildcard(name) = argument
            && let Some(name) = name.0[0].as_ident()
        {
            let symbol = self.symbol(name)?;
            *argument = FunctionArgExpr::Wildcard;
            return Ok(Some(symbol));
        }
        Ok(None)
    }

    /// Takes the symbol off the columns of an expression. They must all have the same one.
    fn take_symbol(&self, value: &mut Expr) -> Result<Option<usize>> {
        let written = value.to_string();
        let mut found = Vec::new();
        try_expressions(value, |part| {
            match part {
                _ if number_of_rewritten(part).is_some() => {
                    return Err(unsupported(
                        "FIRST, LAST or an aggregate inside another such call",
                    ));
                }
                Expr::CompoundIdentifier(names) if let [symbol, name] = &names[..] => {
                    found.push(Some(self.symbol(symbol)?));
                    *part = Expr::Identifier(name.clone());
                }
                Expr::Identifier(_) => found.push(None),
                _ => {}
            }
            Ok(())
        })?;
        found.dedup();
        match found[..] {
            [] => Ok(None),
            [only] => Ok(only),
            _ => Err(Error::invalid(format!("the columns in {written} must be of one symbol"))),
        }
    }
}

fn try_expressions(whole: &mut Expr, mut visit: impl FnMut(&mut Expr) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    all_expressions(whole, |part| {
        if outcome.is_ok() {
            outcome = visit(part);
        }
    });
    outcome
}

fn number_of_rewritten(part: &Expr) -> Option<usize> {
    let Expr::Identifier(name) = part else { return None };
    name.value.strip_prefix(REWRITTEN)?.parse().ok()
}

/// Returns whether a call has nothing like `DISTINCT`, `ORDER BY` or `IGNORE NULLS`.
fn has_no_clause(function: &Function) -> bool {
    let FunctionArguments::List(list) = &function.args else { return false };
    list.duplicate_treatment.is_none()
        && list.clauses.is_empty()
        && function.null_treatment.is_none()
        && function.within_group.is_empty()
}

fn value_and_offset(function: &Function) -> Result<(Expr, Option<usize>)> {
    match plain_arguments(function).filter(|_| has_no_clause(function)).as_deref() {
        Some([value]) => Ok((value.clone(), None)),
        Some([value, Expr::Value(offset)])
            if let Ok(offset) = offset.to_string().parse::<u16>() =>
        {
            Ok((value.clone(), Some(offset.into())))
        }
        _ => Err(Error::invalid(format!(
            "{function} takes a value, and perhaps a number of rows to pass over"
        ))),
    }
}
