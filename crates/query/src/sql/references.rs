//! This module finds the tables that a query names, and where in its text it names them.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Ident, Query, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};
use reprise_model::Result;

use super::time_clauses::{self, Axis, Clauses};
use super::tokens;
use crate::{pattern, window};

pub struct Reference {
    /// Both names are in lower case.
    pub schema: String,
    pub name: String,
    /// The span covers the name with its schema.
    span: Span,
    has_alias: bool,
    /// This tells whether a clause has the table read as the log once was, and so under the name
    /// that it had then.
    is_in_past: bool,
}

impl Reference {
    /// Whether this token is the whole name, which then has no schema.
    pub fn is_only(&self, token: &TokenWithSpan) -> bool {
        token.span == self.span
            && matches!(&token.token, Token::Word(word) if word.value.to_lowercase() == self.name)
    }

    pub fn is_to_view(&self, view: &str) -> bool {
        self.schema == "public" && self.name == view.to_lowercase()
    }
}

pub fn references(query: &str) -> Result<Vec<Reference>> {
    references_among(tokens::tokenize(query)?)
}

pub fn references_among(tokens: Vec<TokenWithSpan>) -> Result<Vec<Reference>> {
    let unified = pattern::spelling::unify(window::spelling::unify(tokens));
    let (tokens, clauses) = time_clauses::cut(&unified)?;
    let parsed = tokens::parser(&tokens).parse_statement().map_err(tokens::unreadable)?;
    let mut finder = Finder { clauses: &clauses, scopes: Vec::new(), found: Vec::new() };
    let _ = parsed.visit(&mut finder);
    for (_, bound) in clauses.iter().flat_map(|it| &it.bounds) {
        let _ = bound.visit(&mut finder);
    }
    Ok(finder.found)
}

/// Gives the query that reads a view under its new name. The old name stays as an alias.
pub fn with_view_renamed(query: &str, old: &str, new: &str) -> Result<String> {
    let mut found = references(query)?;
    found.retain(|reference| reference.is_to_view(old) && !reference.is_in_past);
    found.sort_by_key(|reference| reference.span.start);
    let mut renamed = query.to_owned();
    // It goes from the end, so that a change moves no name that is still to be changed.
    for reference in found.iter().rev() {
        let written = tokens::source(query, &[TokenWithSpan::new(Token::EOF, reference.span)]);
        let start = written.as_ptr().addr() - query.as_ptr().addr();
        let mut name = format!("public.{}", Ident::with_quote('"', new));
        if !reference.has_alias {
            name += &format!(" AS {}", Ident::with_quote('"', old));
        }
        renamed.replace_range(start..start + written.len(), &name);
    }
    Ok(renamed)
}

/// These are the tables of one query's `WITH`.
struct Scope {
    names: Vec<String>,
    /// This tells how many of them can be named at this point.
    visible: usize,
}

struct Finder<'a> {
    clauses: &'a [Clauses],
    scopes: Vec<Scope>,
    found: Vec<Reference>,
}

impl Visitor for Finder<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = tables.map(|table| table.alias.name.value.to_lowercase()).collect();
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push(Scope { names, visible: usize::from(is_recursive) });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.scopes.pop();
        // A query's first subqueries are those of its WITH, in order.
        if let Some(outer) = self.scopes.last_mut() {
            outer.visible += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, alias, args: None, .. } = table else {
            return ControlFlow::Continue(());
        };
        let parts: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let Some((last, qualifiers)) = parts.split_last() else { return ControlFlow::Continue(()) };
        let name = last.value.to_lowercase();
        let defines = |scope: &Scope| scope.names.iter().take(scope.visible).any(|it| *it == name);
        if qualifiers.is_empty() && self.scopes.iter().any(defines) {
            return ControlFlow::Continue(());
        }
        let anchors = [Some(last.span), alias.as_ref().map(|alias| alias.name.span)];
        let own = self.clauses.iter().filter(|it| anchors.contains(&Some(it.anchor)));
        self.found.push(Reference {
            schema: qualifiers.last().map_or("public".to_owned(), |it| it.value.to_lowercase()),
            name,
            span: parts[0].span.union(&last.span),
            has_alias: alias.is_some(),
            is_in_past: own.flat_map(|it| &it.bounds).any(|it| it.0 != Axis::BusinessTime),
        });
        ControlFlow::Continue(())
    }
}
