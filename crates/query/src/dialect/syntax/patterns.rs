//! This module rewrites `MATCH_RECOGNIZE` into the subqueries that [`crate::pattern`] describes.

use datafusion::sql::sqlparser::ast::{
    AfterMatchSkip, BinaryOperator, Expr, GroupByExpr, Ident, Measure, OrderByExpr, RowsPerMatch,
    SelectItem, SetExpr, SymbolDefinition, TableFactor, WindowSpec, WindowType,
};
use reprise_model::{Error, Result};

use super::pattern_references::{References, column, json, member};
use super::refusals::unsupported;
use super::rows::joined;
use super::template::{all_of, derived, expression, query_of, take, text};
use crate::pattern::{MATCHES, PARTS, Pattern, Pick, Program, Reference, Skip, WITHIN};

const MEMBER: &str = "\0member";

pub fn rewrite(relation: &mut TableFactor) -> Result<()> {
    let TableFactor::MatchRecognize {
        table,
        partition_by,
        order_by,
        measures,
        rows_per_match,
        after_match_skip,
        pattern,
        symbols: definitions,
        alias,
    } = relation
    else {
        return Ok(());
    };
    if let Some(all @ RowsPerMatch::AllRows(_)) = rows_per_match {
        return Err(unsupported(format!("{all}. Use array_agg in MEASURES")));
    } else if let Some(key) = partition_by.iter().find(|key| !matches!(key, Expr::Identifier(_))) {
        return Err(Error::invalid(format!(
            "PARTITION BY takes the names of columns, and not {key}"
        )));
    } else if order_by.is_empty() {
        return Err(Error::invalid("it needs an order, such as ORDER BY business_time"));
    } else if measures.is_empty() && partition_by.is_empty() {
        return Err(Error::invalid("it needs MEASURES, which are the columns of each match"));
    }
    let program = Program::new(pattern)?;
    let mut references = References::new(&program.symbols);
    let skip = skip(after_match_skip.as_ref(), &references)?;
    let mut arguments = conditions(definitions, &mut references)?;
    arguments.extend(deadlines(definitions, &order_by[0])?);
    let mut results: Vec<_> = partition_by.iter().cloned().map(SelectItem::UnnamedExpr).collect();
    for Measure { expr, alias } in measures {
        let expr = references.measure(take(expr))?;
        results.push(SelectItem::ExprWithAlias { expr, alias: alias.clone() });
    }
    let neighbours = references.neighbours;
    arguments.insert(0, json(&Pattern { program, skip })?);

    let window = window(table, partition_by, order_by)?;
    let over = |(name, mut call): (String, Expr)| {
        if let Expr::Function(function) = &mut call {
            function.over = Some(WindowType::WindowSpec(window.clone()));
        }
        (name, call)
    };
    let places: Vec<String> = (1..=arguments.len()).map(|place| format!("${place}")).collect();
    let call = format!("\"{MATCHES}\"({})", places.join(", "));
    let matches = expression(&call, &arguments.iter().collect::<Vec<_>>())?;
    let part = |name| {
        Ok((member(name), expression("get_field($1, $2)", &[&column(MEMBER), &text(name)])?))
    };
    let steps = [
        neighbours.into_iter().map(over).collect(),
        vec![over((MATCHES.to_owned(), matches))],
        vec![(MEMBER.to_owned(), expression("unnest($1)", &[&column(MATCHES)])?)],
        PARTS.into_iter().map(part).collect::<Result<_>>()?,
    ];
    let members = steps.into_iter().try_fold((**table).clone(), with_columns)?;
    let mut grouped = all_of(members)?;
    if let SetExpr::Select(select) = &mut grouped {
        let keys = partition_by.iter().cloned().chain([column(&member("start"))]);
        select.group_by = GroupByExpr::Expressions(keys.collect(), Vec::new());
        select.projection = results;
    }
    *relation = derived(query_of(grouped), alias.take());
    Ok(())
}

fn with_columns(table: TableFactor, added: Vec<(String, Expr)>) -> Result<TableFactor> {
    if added.is_empty() {
        return Ok(table);
    }
    let mut rows = all_of(table)?;
    if let SetExpr::Select(select) = &mut rows {
        let item =
            |(name, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) };
        select.projection.extend(added.into_iter().map(item));
    }
    Ok(derived(query_of(rows), None))
}

/// Events that tie are taken in the order in which they came.
fn window(
    table: &TableFactor,
    partition_by: &[Expr],
    order_by: &[OrderByExpr],
) -> Result<WindowSpec> {
    let mut order_by = order_by.to_vec();
    if let TableFactor::Table { name, args: None, .. } = table
        && name.0.iter().rev().nth(1).is_some_and(|schema| schema.to_string() == "history")
    {
        order_by
            .push(OrderByExpr { expr: expression("\"position\"", &[])?, ..order_by[0].clone() });
    }
    Ok(WindowSpec {
        window_name: None,
        partition_by: partition_by.to_vec(),
        order_by,
        window_frame: None,
    })
}

fn skip(written: Option<&AfterMatchSkip>, references: &References<'_>) -> Result<Skip> {
    let to = |name: &Ident, pick| {
        Ok(Skip::To(Reference { symbol: Some(references.symbol(name)?), pick }))
    };
    match written {
        None | Some(AfterMatchSkip::PastLastRow) => Ok(Skip::PastLastRow),
        Some(AfterMatchSkip::ToNextRow) => Ok(Skip::ToNextRow),
        Some(AfterMatchSkip::ToFirst(name)) => to(name, Pick::First(0)),
        Some(AfterMatchSkip::ToLast(name)) => to(name, Pick::Last(0)),
    }
}

/// Returns two conditions for each symbol: what its row must fulfil by itself, and what it must
/// fulfil together with the match.
fn conditions(
    definitions: &[SymbolDefinition],
    references: &mut References<'_>,
) -> Result<Vec<Expr>> {
    let mut parts = vec![Vec::new(); 2 * references.symbols.len()];
    for SymbolDefinition { symbol: name, definition } in definitions {
        if name.value == WITHIN {
            continue;
        }
        let symbol = references.symbol(name)?;
        if parts[2 * symbol..][..2].iter().any(|known| !known.is_empty()) {
            return Err(Error::invalid(format!("DEFINE has {name} twice")));
        }
        let mut pending = vec![definition];
        while let Some(part) = pending.pop() {
            if let Expr::BinaryOp { left, op: BinaryOperator::And, right } = part {
                pending.extend([&**right, &**left]);
                continue;
            }
            let (condition, reads_match) = references.condition(part.clone(), symbol)?;
            // A guard that reads the match must still come before what it guards.
            let is_second = reads_match || !parts[2 * symbol + 1].is_empty();
            parts[2 * symbol + usize::from(is_second)].push(condition);
        }
    }
    let whole = |parts: Vec<Expr>| match parts.is_empty() {
        true => expression("true", &[]),
        false => expression("($1) IS TRUE", &[&joined(parts, BinaryOperator::And)]),
    };
    parts.into_iter().map(whole).collect()
}

fn deadlines(definitions: &[SymbolDefinition], time: &OrderByExpr) -> Result<Vec<Expr>> {
    let Some(within) = definitions.iter().find(|it| it.symbol.value == WITHIN) else {
        return Ok(Vec::new());
    };
    if time.options.asc == Some(false) || !matches!(within.definition, Expr::Interval(_)) {
        return Err(Error::invalid(
            "WITHIN takes an interval, such as INTERVAL '1' MINUTE, and ORDER BY must start with an ascending time",
        ));
    }
    // Both are sums, so that they have one type.
    let lengths = [&expression("INTERVAL '0' SECOND", &[])?, &within.definition];
    lengths.into_iter().map(|length| expression("($1) + $2", &[&time.expr, length])).collect()
}
