//! This module turns a statement's tokens into its logical plan.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, TableProvider,
};
use datafusion::common::ResolvedTableReference;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, Expr};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::FutureExt;
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use super::{Session, search_path};
use crate::engine::CATALOG;
use crate::sql::time_clauses::{self, CATALOG_PREFIX, Clauses};
use crate::sql::{postgres, tokens};
use crate::{Query, dialect, from_engine, pattern, row_condition, window};

/// This is a query as it was read, before any rewriting.
pub struct Planned {
    pub plan: LogicalPlan,
    pub columns: Vec<String>,
}

impl Session {
    pub async fn plan_query(&self, query: Query) -> Result<Planned> {
        let frame = self.plan(postgres::rewrite(query.0)?).await?;
        Ok(Planned { columns: self.column_names(&frame), plan: frame.into_unoptimized_plan() })
    }

    /// Plans a view's query. Its bounds are literals, so nothing has to run.
    pub fn plan_view(&self, text: &str) -> Result<Planned> {
        let tokens = tokens::tokenize(text)?;
        let (_, clauses) = self.parse(tokens.clone())?;
        let mut given = clauses.iter().flat_map(|clauses| &clauses.bounds);
        if let Some((_, bound)) = given.find(|(_, bound)| literal_bound(bound).is_none()) {
            return Err(Error::invalid(format!(
                "AS OF {bound} could change. In a view, write the version or the time itself"
            )));
        }
        let frame = self
            .plan(tokens)
            .now_or_never()
            .ok_or_else(|| Error::bug("planning had to wait"))??;
        Ok(Planned { columns: self.column_names(&frame), plan: frame.into_unoptimized_plan() })
    }

    /// Reads a condition on the columns of `frame`.
    pub fn condition(&self, text: &str, frame: &DataFrame) -> Result<Expr> {
        row_condition::read(&self.context, text, frame)
    }

    fn parse(&self, tokens: Vec<TokenWithSpan>) -> Result<(Statement, Vec<Clauses>)> {
        tokens::check_quoting(&tokens, |name| self.snapshot().table(name).is_ok())?;
        let tokens = pattern::spelling::unify(window::spelling::unify(tokens));
        let (mut tokens, mut clauses) = time_clauses::cut(&tokens)?;
        self.tables.note_spellings(tokens::fold_case(&mut tokens, |name| {
            self.tables.needs_exact_case(name)
        }));
        let mut parser = DFParserBuilder::new(tokens)
            .with_dialect(dialect::GRAMMAR)
            .build()
            .map_err(from_engine)?;
        let mut statement = parser
            .parse_statements()
            .map_err(from_engine)?
            .pop_front()
            .ok_or_else(|| Error::invalid("the statement is empty"))?;
        time_clauses::place(&mut statement, &mut clauses)?;
        postgres::prepare(&mut statement)?;
        prepare(&mut statement)?;
        Ok((statement, clauses))
    }

    pub(super) async fn plan(&self, tokens: Vec<TokenWithSpan>) -> Result<DataFrame> {
        let tokens = search_path::qualify(tokens, &self.tables, self.point)?;
        let (statement, clauses) = self.parse(tokens)?;
        let catalogs: HashMap<String, &Clauses> = (clauses.iter().enumerate())
            .map(|(number, clauses)| (format!("{CATALOG_PREFIX}{number}"), clauses))
            .collect();
        let state = self.context.state();
        for reference in state.resolve_table_references(&statement).map_err(from_engine)? {
            let is_function = reference.schema().is_none()
                && (state.table_functions().contains_key(reference.table())
                    || window::FUNCTIONS.iter().any(|(name, _)| *name == reference.table()));
            let name = reference.resolve(CATALOG, "public");
            let clauses = catalogs.get(&*name.catalog).copied();
            if clauses.is_none() && &*name.catalog != CATALOG {
                return Err(Error::not_found(format!(
                    "there is no table {}",
                    quote(&name.to_string())
                )));
            }
            match self.table(&name, clauses).await.and_then(|table| self.register(&name, table)) {
                Err(_) if is_function => {}
                registered => registered?,
            }
        }
        let plan = state.statement_to_plan(statement).await.map_err(from_engine)?;
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)
            .map_err(from_engine)?;
        Ok(DataFrame::new(state, plan))
    }

    fn register(&self, name: &ResolvedTableReference, table: Arc<dyn TableProvider>) -> Result<()> {
        let catalog = self
            .context
            .catalog(&name.catalog)
            .unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()) as Arc<dyn CatalogProvider>);
        let schema =
            catalog.schema(&name.schema).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
        // A bound that is a query of its own has been planned in this context before.
        schema.deregister_table(&name.table).map_err(from_engine)?;
        schema.register_table(name.table.to_string(), table).map_err(from_engine)?;
        catalog.register_schema(&name.schema, schema).map_err(from_engine)?;
        self.context.register_catalog(&*name.catalog, catalog);
        Ok(())
    }

    pub(super) fn column_names(&self, frame: &DataFrame) -> Vec<String> {
        let spelled = |name: &str| self.tables.spelling(name).unwrap_or_else(|| name.to_owned());
        let names = frame.schema().fields().iter().map(|field| dialect::shown_name(field.name()));
        names.map(spelled).collect()
    }
}

fn prepare(statement: &mut Statement) -> Result<()> {
    match statement {
        Statement::Explain(explain) => prepare(&mut explain.statement),
        Statement::Statement(statement) => {
            if let ast::Statement::Query(query) = &mut **statement {
                dialect::name_results(query);
            }
            dialect::prepare(&mut **statement)
        }
        _ => Ok(()),
    }
}

/// Returns the text of a time clause's bound, if the bound is a literal.
pub fn literal_bound(bound: &ast::Expr) -> Option<String> {
    let (ast::Expr::Value(value) | ast::Expr::TypedString(ast::TypedString { value, .. })) = bound
    else {
        return None;
    };
    match &value.value {
        ast::Value::Number(digits, _) => Some(digits.clone()),
        other => other.clone().into_string(),
    }
}
