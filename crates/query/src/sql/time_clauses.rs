//! This module reads the `AS OF` clauses, which DataFusion would reject or silently ignore.
//!
//! They are cut out of the tokens, each group remembering the token before it. After parsing, the
//! table that this token names moves into a catalog of its own (`as_of_1.public.orders`), where
//! the session puts it as it was then. A clause that finds no table is an error.
//!
//! A joined table's bound may be a column of the rows before it. That table is then the entity's
//! whole timeline, and the join gets the condition that picks one state from it.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart,
    Query, Select, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::{Span, TokenWithSpan};
use reprise_model::{Error, Result};

use super::tokens;
use crate::fold::{VALID_FROM, VALID_TO};

pub const CATALOG_PREFIX: &str = "as_of_";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    BusinessTime,
    SystemTime,
    SystemVersion,
    /// Only an external table has it.
    ChangesAfter,
}

impl Axis {
    fn clock(self) -> Self {
        if self == Self::SystemVersion { Self::SystemTime } else { self }
    }
}

const SPELLINGS: [(&str, Axis); 3] = [
    ("BUSINESS_TIME AS OF", Axis::BusinessTime),
    ("SYSTEM_TIME AS OF", Axis::SystemTime),
    ("SYSTEM_VERSION AS OF", Axis::SystemVersion),
];
/// Delta and Spark spell the clauses like this.
const OTHER_SPELLINGS: [(&str, Axis); 2] =
    [("TIMESTAMP AS OF", Axis::SystemTime), ("VERSION AS OF", Axis::SystemVersion)];

/// These are the clauses of one table.
pub struct Clauses {
    pub anchor: Span,
    pub bounds: Vec<(Axis, Expr)>,
    is_placed: bool,
    /// This tells whether its business time is a column, and has gone into a join's condition.
    pub is_timeline: bool,
}

impl Clauses {
    /// Takes out a bound that is a column.
    fn take_column(&mut self) -> Result<Option<Expr>> {
        let is_column =
            |bound: &Expr| matches!(bound, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        let Some(index) = self.bounds.iter().position(|(_, bound)| is_column(bound)) else {
            return Ok(None);
        };
        let (axis, mut column) = self.bounds.remove(index);
        if axis != Axis::BusinessTime {
            return Err(Error::invalid(format!(
                "only FOR BUSINESS_TIME AS OF takes a column. If {column} is a tag, put it in single quotes"
            )));
        }
        let names = match &mut column {
            Expr::Identifier(name) => std::slice::from_mut(name),
            Expr::CompoundIdentifier(names) => &mut names[..],
            _ => &mut [],
        };
        for name in names {
            name.value = name.value.to_lowercase();
        }
        self.is_timeline = true;
        Ok(Some(column))
    }
}

fn clause_at(tokens: &[TokenWithSpan]) -> Option<(usize, Axis)> {
    if let Some(length) = tokens::starts_with(tokens, "FOR CHANGES AFTER") {
        return Some((length, Axis::ChangesAfter));
    }
    let skipped = tokens::starts_with(tokens, "FOR").unwrap_or(0);
    SPELLINGS.iter().chain(&OTHER_SPELLINGS).find_map(|(words, axis)| {
        Some((skipped + tokens::starts_with(&tokens[skipped..], words)?, *axis))
    })
}

/// Returns the tokens without their time clauses, and the clauses that it has cut out.
pub fn cut(mut rest: &[TokenWithSpan]) -> Result<(Vec<TokenWithSpan>, Vec<Clauses>)> {
    let mut kept: Vec<TokenWithSpan> = Vec::new();
    let mut found: Vec<Clauses> = Vec::new();
    while let Some(first) = rest.first() {
        let Some((length, axis)) = clause_at(rest) else {
            if tokens::starts_with(rest, "FOR SYSTEM_TIME")
                .or(tokens::starts_with(rest, "FOR BUSINESS_TIME"))
                .is_some()
            {
                return Err(Error::invalid(format!(
                    "a time clause takes AS OF and one bound{}. For a range, use changes(…) or history",
                    first.span.start
                )));
            }
            kept.push(first.clone());
            rest = &rest[1..];
            continue;
        };
        let mut parser = tokens::parser(&rest[length..]);
        let bound = parser.parse_expr().map_err(tokens::unreadable)?;
        rest = rest.get(length + parser.index()..).unwrap_or_default();
        let anchor = kept.last().map_or(Span::empty(), |token| token.span);
        match found.last_mut().filter(|clauses| clauses.anchor == anchor) {
            Some(clauses)
                if clauses.bounds.iter().any(|(other, _)| other.clock() == axis.clock()) =>
            {
                return Err(Error::invalid(format!(
                    "a table takes one bound for each clock, and has a second{}",
                    first.span.start
                )));
            }
            Some(clauses) => clauses.bounds.push((axis, bound)),
            None => found.push(Clauses {
                anchor,
                bounds: vec![(axis, bound)],
                is_placed: false,
                is_timeline: false,
            }),
        }
    }
    Ok((kept, found))
}

/// Moves each table that has clauses into the catalog that is numbered as they are.
pub fn place(statement: &mut Statement, clauses: &mut [Clauses]) -> Result<()> {
    match statement {
        Statement::Explain(explain) => return place(&mut explain.statement, clauses),
        Statement::Statement(statement) => {
            if let ControlFlow::Break(error) =
                statement.visit(&mut Placer { clauses, subqueries: Vec::new() })
            {
                return Err(error);
            }
        }
        _ => {}
    }
    clauses.iter().find(|clauses| !clauses.is_placed).map_or(Ok(()), |stray| {
        Err(Error::invalid(format!(
            "AS OF goes right after a stored table's name or alias, and there is none{}",
            stray.anchor.start
        )))
    })
}

struct Placer<'a> {
    clauses: &'a mut [Clauses],
    /// For each query around this point, this has the names of its `WITH`, and how many of them are
    /// fully defined.
    subqueries: Vec<(Vec<String>, usize)>,
}

impl Placer<'_> {
    fn join_as_of_column(&mut self, join: &mut Join) -> Result<()> {
        let TableFactor::Table { name, alias, .. } = &join.relation else { return Ok(()) };
        let parts: Vec<&Ident> = name.0.iter().filter_map(ObjectNamePart::as_ident).collect();
        let number = parts
            .first()
            .and_then(|catalog| catalog.value.strip_prefix(CATALOG_PREFIX)?.parse::<usize>().ok());
        let clauses = number.and_then(|number| self.clauses.get_mut(number));
        let Some(time) = clauses.map(Clauses::take_column).transpose()?.flatten() else {
            return Ok(());
        };
        let table = alias.as_ref().map_or(parts[parts.len() - 1], |alias| &alias.name).clone();
        let (JoinOperator::Join(JoinConstraint::On(condition))
        | JoinOperator::Inner(JoinConstraint::On(condition))
        | JoinOperator::Left(JoinConstraint::On(condition))
        | JoinOperator::LeftOuter(JoinConstraint::On(condition))) = &mut join.join_operator
        else {
            return Err(Error::invalid("AS OF a column needs JOIN … ON or LEFT JOIN … ON"));
        };
        let both =
            |left, op, right| Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) };
        for (op, bound) in [(BinaryOperator::GtEq, VALID_FROM), (BinaryOperator::Lt, VALID_TO)] {
            let bound = Expr::CompoundIdentifier(vec![table.clone(), Ident::new(bound)]);
            *condition =
                both(condition.clone(), BinaryOperator::And, both(time.clone(), op, bound));
        }
        Ok(())
    }
}

impl VisitorMut for Placer<'_> {
    type Break = Error;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut joins = select.from.iter_mut().flat_map(|table| &mut table.joins);
        joins
            .try_for_each(|join| self.join_as_of_column(join))
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let names = query
            .with
            .iter()
            .flat_map(|with| &with.cte_tables)
            .map(|table| table.alias.name.value.clone());
        self.subqueries.push((names.collect(), 0));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.subqueries.pop();
        // A query's first subqueries are those of its WITH, in order.
        if let Some((_, finished)) = self.subqueries.last_mut() {
            *finished += 1;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        let TableFactor::Table { name, alias, args: None, .. } = table else {
            return ControlFlow::Continue(());
        };
        let mut parts: Vec<Ident> =
            name.0.iter().filter_map(ObjectNamePart::as_ident).cloned().collect();
        let anchors =
            [parts.last().map(|part| part.span), alias.as_ref().map(|alias| alias.name.span)];
        let Some(number) =
            self.clauses.iter().position(|clauses| anchors.contains(&Some(clauses.anchor)))
        else {
            return ControlFlow::Continue(());
        };
        if let [only] = &parts[..] {
            if self.subqueries.iter().any(|(names, finished)| {
                names.iter().take(*finished).any(|name| *name == only.value)
            }) {
                return ControlFlow::Break(Error::invalid(format!(
                    "{only} is a subquery of WITH. Put AS OF on the tables inside it"
                )));
            }
            parts.insert(0, Ident::new("public"));
        }
        if parts.len() == 3 && parts[0].value == crate::engine::CATALOG {
            parts.remove(0);
        }
        parts.insert(0, Ident::new(format!("{CATALOG_PREFIX}{number}")));
        *name = ObjectName::from(parts);
        self.clauses[number].is_placed = true;
        ControlFlow::Continue(())
    }
}
