//! This module prepares the parsed text for DataFusion's planner.
//!
//! One pass rewrites shorthands into forms that have a single meaning, and refuses what DataFusion
//! would ignore or could not name. A second pass puts in the [`Mark`]s.

mod arrays;
mod calls;
mod clauses;
mod grammar;
mod marks;
mod names;
mod pattern_references;
mod patterns;
mod refusals;
mod resolving;
mod rows;
mod shorthands;
mod template;
mod walk;

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, TableFactor, VisitMut, VisitorMut};
use reprise_model::{Error, Result};

pub use self::arrays::array_items;
pub use self::grammar::GRAMMAR;
pub use self::marks::{Mark, marked_relation, written};
pub use self::names::{distinct_name, name_items, name_of, name_results, shown_name};
pub use self::refusals::constraint_of;
pub use self::resolving::merges_columns;
pub use self::rows::{binary, joined};
pub use self::template::{derived, expression, query_of, take_body};
pub use self::walk::{all_expressions, order_keys, own_expressions};
use super::rewrite_limits;

/// Each value in a long list of rows becomes a comparison, with a column and an `AND` or `OR`.
const PARTS_PER_LISTED_VALUE: usize = 5;

/// Prepares a statement or an expression.
pub fn prepare(tree: &mut impl VisitMut) -> Result<()> {
    let mut names = HashSet::new();
    let mut written = 0;
    all_expressions(tree, |expr| {
        written += 1;
        if let Expr::Identifier(name) = expr {
            names.insert(name.value.clone());
        }
    });
    if let ControlFlow::Break(error) = tree.visit(&mut Rewriter { names, written, visited: 0 }) {
        return Err(error);
    }
    marks::put(tree)
}

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

struct Rewriter {
    /// These are all the names that stand by themselves for a column.
    names: HashSet<String>,
    /// These count the expressions in the text, and those that have been met, with all their
    /// copies.
    written: usize,
    visited: usize,
}

impl Rewriter {
    fn rewrite(&mut self, expr: &mut Expr) -> Result<()> {
        self.visited += 1;
        let copies = shorthands::copied_parts(expr);
        rewrite_limits::check(self.written * PARTS_PER_LISTED_VALUE, self.visited + copies)?;
        shorthands::expand(expr)?;
        if let Some(argument) = shorthands::unnested(expr) {
            shorthands::as_items(argument)?;
        }
        refusals::check_expression(expr)
    }
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(refusals::check_query(query).and_then(|()| clauses::before_parts(query)))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(clauses::after_parts(query))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(patterns::rewrite(table).map_err(|error| error.at("MATCH_RECOGNIZE")))?;
        names::name_function_column(table, &self.names);
        if let TableFactor::UNNEST { array_exprs, .. } = table {
            flow(array_exprs.iter_mut().try_for_each(shorthands::as_items))?;
        }
        flow(refusals::check_table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.rewrite(expr))
    }
}
