//! This module keeps a query from leaving out a value that does not fit its field.
//!
//! When `amount` holds numbers and an event has `n/a`, that *misfit* is in `amount__text`, and
//! `amount` is NULL. `sum(amount)` would then be too small without a word. So a scan that reads a
//! field without its text column gets a *guard*, which reads the text too, and fails on a row that
//! has one.
//!
//! The guard sees the table's own rows, so a misfit that was corrected, or overwritten in an entity's
//! state, does no harm. Nor does one in a row that the scan's conditions rule out by other columns.
//! A field that has never had a misfit has no text column, and costs nothing.

mod fitting;
mod guarded;

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Case, Expr, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::prelude::ident;
use reprise_model::Version;
use reprise_model::definition::Definition;
use reprise_model::names::quote;
use reprise_store::{Header, Snapshot};

pub(crate) use self::fitting::fitting;
pub use self::guarded::guarded;
use super::ScanContext;

/// A check names the columns of a field that may have misfits, as one table calls them.
#[derive(Clone, Debug)]
pub struct Check {
    /// This is the field's number in its entity type's definition.
    pub field: usize,
    pub value: String,
    text: String,
    /// This is the column that has the id of the misfit's event.
    pub event_id: Option<String>,
    /// This tells what the error says after the event and its value.
    advice: String,
}

/// This finds the fields of some entity types among a table's columns.
pub struct Checks<'a> {
    pub snapshot: &'a Snapshot,
    /// This is the version whose fields the table has.
    pub version: Version,
    /// This is the version whose `misfit.` options count.
    pub options_at: Version,
}

impl ScanContext {
    pub fn checks(&self) -> Checks<'_> {
        Checks::at(&self.snapshot, self.point.moment.version)
    }
}

impl<'a> Checks<'a> {
    /// An option that only lifts an error holds at every version, so the newest counts.
    pub fn at(snapshot: &'a Snapshot, version: Version) -> Self {
        Self { snapshot, version, options_at: snapshot.catalog().version }
    }

    pub fn of(&self, is_read: impl Fn(&str) -> bool, schema: &Schema) -> Vec<Check> {
        let has = |column: &String| schema.column_with_name(column).is_some();
        let mut checks: Vec<Check> = Vec::new();
        for (entity_type, table) in self.snapshot.catalog().tables.iter().filter(|it| is_read(it.0))
        {
            let definition = table.definition_at(self.version);
            let options = table.definition_at(self.options_at);
            for field in 0..definition.fields.len() {
                let Some(text) = definition.text_column(field) else { continue };
                let value = definition.fields[field].column.to_lowercase();
                let is_new = checks.iter().all(|check| check.value != value);
                let is_shown = has(&value) && has(&text.to_lowercase());
                if is_new && is_shown && !options.null_misfits.contains(&value) {
                    checks.push(Check {
                        field,
                        value,
                        text: text.to_lowercase(),
                        event_id: Some(Header::EventId.name().to_owned()).filter(has),
                        advice: advice(entity_type, &definition, field, &text),
                    });
                }
            }
        }
        checks
    }
}

fn advice(entity_type: &str, definition: &Definition, field: usize, text: &str) -> String {
    let column = &definition.fields[field].column;
    let holds = match definition.declared_type(field) {
        Some(declared) => format!("is declared as {declared}"),
        None => format!("holds {}", definition.fields[field].noun()),
    };
    let alter = format!("ALTER ENTITY {} SET", identifier(entity_type));
    let name = identifier(column);
    format!(
        "in the field {} of {}, which {holds}, so it is only in {}. Correct the event; or count such values as NULL, at every version, with {alter} (misfit.{name} = 'null'); or give the field a type that holds them, as in {alter} (type.{name} = 'DECIMAL(18,2)')",
        quote(column),
        quote(entity_type),
        quote(text),
    )
}

/// Spells a name so that the statements in a message can be pasted.
fn identifier(name: &str) -> String {
    let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    match is_word && !name.starts_with(|first: char| first.is_ascii_digit()) {
        true => name.to_owned(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

/// A guard says what one scan must read and compute, so that it fails on a misfit.
pub struct Guard {
    /// These are the scan's columns, and then those that only the checks need.
    pub projection: Vec<usize>,
    /// These give the scan's columns from those of `projection`. There are none if the scan reads
    /// no field without its text.
    pub expressions: Vec<Expr>,
}

impl Guard {
    /// A query sees the first `width` columns of `schema`, and `projection` picks from those.
    pub fn new(
        checks: &[Check],
        schema: &Schema,
        width: usize,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
    ) -> Result<Self> {
        let mut projection = projection.cloned().unwrap_or_else(|| (0..width).collect());
        let names: Vec<&String> = projection.iter().map(|it| schema.field(*it).name()).collect();
        let is_needed = |it: &&Check| names.contains(&&it.value) && !names.contains(&&it.text);
        let checks: Vec<&Check> = checks.iter().filter(is_needed).collect();
        if checks.is_empty() {
            return Ok(Self { projection, expressions: Vec::new() });
        }
        for name in checks.iter().flat_map(|check| check.event_id.iter().chain([&check.text])) {
            let index = schema.index_of(name)?;
            if !projection.contains(&index) {
                projection.push(index);
            }
        }
        let mut exclusions = Vec::new();
        for condition in filters.iter().flat_map(split_conjunction) {
            if !condition.exists(|part| Ok(reaches_other_tables(part)))? {
                exclusions.push(rules_out(&unnormalize_col(condition.clone()), &checks));
            }
        }
        let expression = |name: &&String| match checks.iter().find(|check| check.value == **name) {
            Some(check) => check.expression(&exclusions),
            None => ident(*name),
        };
        Ok(Self { projection, expressions: names.iter().map(expression).collect() })
    }

    /// `rows` has the columns of [`Self::projection`].
    pub(crate) fn over(
        self,
        rows: Arc<dyn ExecutionPlan>,
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.expressions.is_empty() {
            return Ok(rows);
        }
        let schema = DFSchema::try_from(rows.schema())?;
        let mut columns = Vec::new();
        for (expr, field) in self.expressions.into_iter().zip(schema.fields()) {
            columns.push((state.create_physical_expr(expr, &schema)?, field.name().clone()));
        }
        Ok(Arc::new(ProjectionExec::try_new(columns, rows)?))
    }
}

fn reaches_other_tables(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::SetComparison(_)
            | Expr::OuterReferenceColumn(..)
    )
}

/// A condition says nothing about a row in which one of its own fields is a misfit.
fn rules_out(condition: &Expr, checks: &[&Check]) -> Expr {
    let mentioned = checks.iter().filter(|check| check.is_in(condition));
    let fit = mentioned.map(|check| ident(&check.text).is_null());
    fit.fold(condition.clone().is_not_true(), Expr::and)
}

impl Check {
    fn is_in(&self, condition: &Expr) -> bool {
        condition.column_refs().iter().any(|column| column.name == self.value)
    }

    /// The `CASE` computes the exclusions only for the rows that have a misfit.
    fn expression(&self, exclusions: &[Expr]) -> Expr {
        let no_text = || lit(ScalarValue::Utf8(None));
        let harmless = [ident(&self.text).is_null()].into_iter().chain(exclusions.iter().cloned());
        let branches = harmless.map(|when| (Box::new(when), Box::new(no_text()))).collect();
        let misfit = Expr::Case(Case::new(None, branches, Some(Box::new(ident(&self.text)))));
        let event_id = self.event_id.as_ref().map_or_else(no_text, ident);
        fitting().call(vec![ident(&self.value), misfit, event_id, lit(&self.advice)])
    }
}
