//! The `AS OF` clauses, which DataFusion would reject or silently ignore.
//!
//! They are cut out of the tokens, each group remembering the token before it. After parsing, the
//! table that this token names moves into a catalog of its own (`as_of_1.public.orders`), where
//! the session puts it as it was then. A clause that finds no table is an error.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, ObjectNamePart, Query, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::{Span, TokenWithSpan};
use reprise_model::{Error, Result};

use super::tokens;

pub const CATALOG_PREFIX: &str = "as_of_";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    BusinessTime,
    SystemTime,
    SystemVersion,
}

const SPELLINGS: [(&str, Axis); 3] = [
    ("BUSINESS_TIME AS OF", Axis::BusinessTime),
    ("SYSTEM_TIME AS OF", Axis::SystemTime),
    ("SYSTEM_VERSION AS OF", Axis::SystemVersion),
];
/// Delta's and Spark's.
const OTHER_SPELLINGS: [(&str, Axis); 2] =
    [("TIMESTAMP AS OF", Axis::SystemTime), ("VERSION AS OF", Axis::SystemVersion)];

/// The clauses of one table.
pub struct Clauses {
    anchor: Span,
    pub bounds: Vec<(Axis, Expr)>,
    is_placed: bool,
}

fn clause_at(tokens: &[TokenWithSpan]) -> Option<(usize, Axis)> {
    let skipped = tokens::starts_with(tokens, "FOR").unwrap_or(0);
    SPELLINGS.iter().chain(&OTHER_SPELLINGS).find_map(|(words, axis)| {
        Some((skipped + tokens::starts_with(&tokens[skipped..], words)?, *axis))
    })
}

/// Returns the tokens without their time clauses, and those.
pub fn cut(mut rest: &[TokenWithSpan]) -> Result<(Vec<TokenWithSpan>, Vec<Clauses>)> {
    let (mut kept, mut found): (Vec<TokenWithSpan>, Vec<Clauses>) = Default::default();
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
                if clauses.bounds.iter().any(|(other, _)| {
                    (*other == Axis::BusinessTime) == (axis == Axis::BusinessTime)
                }) =>
            {
                return Err(Error::invalid(format!(
                    "a table takes one bound for each clock, and has a second{}",
                    first.span.start
                )));
            }
            Some(clauses) => clauses.bounds.push((axis, bound)),
            None => found.push(Clauses { anchor, bounds: vec![(axis, bound)], is_placed: false }),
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
    /// For each query around this point, the names that its `WITH` has finished defining.
    subqueries: Vec<(Vec<String>, usize)>,
}

impl VisitorMut for Placer<'_> {
    type Break = Error;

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
        self.subqueries.last_mut().into_iter().for_each(|(_, finished)| *finished += 1);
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
        parts.insert(0, Ident::new(format!("{CATALOG_PREFIX}{number}")));
        *name = ObjectName::from(parts);
        self.clauses[number].is_placed = true;
        ControlFlow::Continue(())
    }
}
