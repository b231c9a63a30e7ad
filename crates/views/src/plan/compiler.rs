//! The compiler turns each step of a logical plan into operators, or says why the step cannot be
//! kept incrementally. Its methods for the larger kinds of step lie in the modules beside this one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{self, Expr, ExprSchemable, LogicalPlan, Values, when};
use datafusion::physical_expr::create_physical_expr;
use reprise_model::{Error, Result, limits};
use reprise_query::from_engine;
use reprise_store::{Column, Scan};
use xxhash_rust::xxh3::Xxh3;

use super::logical::Logical;
use super::origin::Origin;
use super::rank_limit::rank_limit;
use super::refusal::{refusal, too_deep, too_large};
use super::window_node::WindowNode;
use super::{Followed, Scope, Types};
use crate::changes::Changes;
use crate::operators::map::{Expressions, Filter, Project};
use crate::operators::unnest::{Spread, Unnest};
use crate::operators::{Constant, ErrorSite, Node, Operator, Shared, Union};
use crate::results::{FAILURES, FIRST_FREE_SPACE, SKIPPED};
use crate::state::Space;

/// Raise this when an operator changes what it stores, or a function its result. Views then rebuild.
const STATE_FORMAT: u32 = 5;

pub struct Compiled {
    pub node: Node,
    pub origins: Vec<Origin>,
    /// Whether the node can give each event's own changes, and not the net change of a step. Only
    /// then do the same changes come too late under any batching.
    pub is_per_event: bool,
}

impl Compiled {
    pub fn net(node: impl Operator + 'static, origins: Vec<Origin>) -> Self {
        Self { node: Box::new(node), origins, is_per_event: false }
    }

    /// Unites parts of the same types. There must be at least one.
    pub fn union(parts: Vec<Self>) -> Self {
        let origin = |(column, first): (usize, &Origin)| {
            parts.iter().fold(first.clone(), |all, part| all.merge(&part.origins[column]))
        };
        Self {
            origins: parts[0].origins.iter().enumerate().map(origin).collect(),
            is_per_event: parts.iter().all(|part| part.is_per_event),
            node: Box::new(Union(parts.into_iter().map(|part| part.node).collect())),
        }
    }
}

/// The view whose query is being compiled.
pub struct Frame {
    pub logical: Arc<Logical>,
    pub scope: usize,
    /// Whether a window or a join closes by its clocks.
    pub uses_clocks: bool,
    /// Whether a window or a time-out shows rows as the clocks pass.
    pub has_closing_window: bool,
}

pub struct Compiler {
    pub frame: Frame,
    /// The scopes of the views that read the present one.
    pub readers: Vec<usize>,
    pub scopes: Vec<Scope>,
    pub upstream: BTreeSet<String>,
    pub columns: BTreeMap<Types, Vec<Column>>,
    pub fingerprint: Xxh3,
    /// The highest rank that the filter above a ranking function lets through.
    pub rank_limit: Option<i64>,
    pub defers_work: bool,
    pub prunes_state: bool,
    pub fixed: Vec<Scan>,
    /// The views that the plan follows, or `None` if every view that it reads is compiled into it.
    pub followed: Option<Vec<Followed>>,
    /// The aggregates that have been compiled, each with its scope.
    aggregates: Vec<(usize, LogicalPlan, Shared, Vec<Origin>)>,
    steps: usize,
    numbers: u16,
}

pub fn types_of(expressions: &[Expr], schema: &DFSchema) -> Result<Vec<DataType>> {
    expressions.iter().map(|expr| expr.get_type(schema).map_err(from_engine)).collect()
}

pub fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

/// Makes a value NULL where the condition does not hold.
pub fn only_if(condition: Option<&Expr>, value: Expr) -> Result<Expr> {
    match condition {
        Some(condition) => when(condition.clone(), value).end().map_err(from_engine),
        None => Ok(value),
    }
}

impl Frame {
    fn new(logical: &Arc<Logical>, scope: usize) -> Self {
        Self { logical: logical.clone(), scope, uses_clocks: false, has_closing_window: false }
    }
}

impl Compiler {
    pub fn new(logical: &Arc<Logical>, follows: bool) -> Self {
        let mut compiler = Self {
            frame: Frame::new(logical, 0),
            readers: Vec::new(),
            scopes: Vec::new(),
            upstream: BTreeSet::new(),
            columns: BTreeMap::new(),
            fingerprint: Xxh3::new(),
            rank_limit: None,
            defers_work: false,
            prunes_state: false,
            fixed: Vec::new(),
            followed: follows.then(Vec::new),
            aggregates: Vec::new(),
            steps: 0,
            numbers: FIRST_FREE_SPACE,
        };
        compiler.depend_on((STATE_FORMAT, datafusion::DATAFUSION_VERSION));
        compiler
    }

    /// Adds a fact to the fingerprint. Its `Debug` text is what counts, so a change to that text
    /// makes views rebuild.
    pub fn depend_on(&mut self, fact: impl std::fmt::Debug) {
        self.fingerprint.update(format!("{fact:?}").as_bytes());
    }

    pub fn view(&mut self, logical: &Arc<Logical>) -> Result<Compiled> {
        if self.readers.len() >= limits::VIEW_DEPTH {
            return Err(too_deep());
        }
        let view = &logical.view;
        let options = &logical.options;
        let given: Vec<_> = view.options.iter().filter(|(name, _)| *name != "rto").collect();
        self.depend_on((&view.query, given, logical.plan.display_indent_schema().to_string()));
        let reader = std::mem::replace(&mut self.frame, Frame::new(logical, self.scopes.len()));
        self.scopes.push(Scope {
            policy: options.watermark.clone(),
            types: BTreeSet::new(),
            fixed_types: BTreeSet::new(),
            has_record_windows: false,
        });
        self.readers.push(reader.scope);
        let compiled = self.compile(&logical.plan)?;
        self.readers.pop();
        let frame = std::mem::replace(&mut self.frame, reader);
        if options.emits_on_close && !frame.has_closing_window {
            return Err(Error::invalid(
                "emit = 'on_close' needs a window, such as TUMBLE, or a watermark_delay and an outer join or a NOT EXISTS on an interval of business_time",
            ));
        }
        if options.watermark.is_some() && !frame.uses_clocks {
            return Err(Error::invalid(
                "the watermark would close nothing. It closes windows and interval joins on the business_time of rows that are not grouped or ranked yet. Without watermark_delay the view is always exact",
            ));
        }
        Ok(compiled)
    }

    pub fn compile(&mut self, plan: &LogicalPlan) -> Result<Compiled> {
        self.steps += 1;
        if self.steps > limits::VIEW_STEPS {
            return Err(too_large());
        }
        match plan {
            LogicalPlan::TableScan(scan) => self.table(scan),
            LogicalPlan::SubqueryAlias(alias) => self.compile(&alias.input),
            LogicalPlan::Projection(projection) => {
                let input = self.compile(&projection.input)?;
                self.project_as(
                    input,
                    projection.input.schema(),
                    &projection.expr,
                    &projection.schema,
                )
            }
            LogicalPlan::Filter(filter) => {
                self.rank_limit = rank_limit(filter);
                let input = self.compile(&filter.input)?;
                self.filter(input, filter.input.schema(), &filter.predicate)
            }
            LogicalPlan::Union(union) => self.union(&union.inputs, &union.schema),
            LogicalPlan::Aggregate(aggregate) => self.once(plan, |it| it.aggregate(aggregate)),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Window(window) => self.window_functions(window),
            LogicalPlan::Sort(sort) => self.first_rows(sort, 0),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Values(values) => self.values(values),
            LogicalPlan::EmptyRelation(empty) => Ok(constant(
                if empty.produce_one_row { one_row() } else { Changes::default() },
                &empty.schema,
            )),
            _ if let Some(window) = WindowNode::of(plan) => self.windowed_rows(&window.call),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::RecursiveQuery(_) => {
                Err(refusal("WITH RECURSIVE", "Use it when you read the view"))
            }
            other => Err(refusal(other.display(), "A view is a SELECT")),
        }
    }

    /// A table of `WITH` stands in the plan once for each reader, and its totals are kept once.
    fn once(
        &mut self,
        plan: &LogicalPlan,
        compile: impl FnOnce(&mut Self) -> Result<Compiled>,
    ) -> Result<Compiled> {
        let scope = self.frame.scope;
        let known = self.aggregates.iter().find(|known| (known.0, &known.1) == (scope, plan));
        if let Some((.., shared, origins)) = known {
            return Ok(Compiled::net(shared.clone(), origins.clone()));
        }
        let compiled = compile(self)?;
        if compiled.node.fans_out() {
            return Ok(compiled);
        }
        let shared = Shared { number: self.number()?, input: compiled.node.into() };
        self.aggregates.push((scope, plan.clone(), shared.clone(), compiled.origins.clone()));
        Ok(Compiled::net(shared, compiled.origins))
    }

    /// Whether a watermark may judge the rows of the view that is being compiled.
    pub fn is_under_watermark(&self) -> bool {
        let mut scopes = self.readers.iter().chain([&self.frame.scope]);
        scopes.any(|scope| self.scopes[*scope].policy.is_some())
    }

    fn number(&mut self) -> Result<u16> {
        self.numbers = self.numbers.checked_add(1).ok_or_else(too_large)?;
        Ok(self.numbers)
    }

    pub fn space(&mut self) -> Result<Space> {
        self.number().map(Space)
    }

    pub fn expressions(
        &mut self,
        expressions: &[Expr],
        schema: &DFSchema,
        types: Vec<DataType>,
    ) -> Result<Expressions> {
        let physical = |expr: &Expr| {
            create_physical_expr(expr, schema, &self.frame.logical.properties, &Default::default())
                .map_err(from_engine)
        };
        let physical: Vec<_> = expressions.iter().map(physical).collect::<Result<_>>()?;
        Ok(Expressions { each: physical.into_iter().zip(types).collect(), site: self.site()? })
    }

    pub fn site(&mut self) -> Result<ErrorSite> {
        let errors = if self.frame.logical.options.skips_errors {
            (self.frame.scope == 0).then_some(SKIPPED)
        } else {
            Some(FAILURES)
        };
        Ok(ErrorSite { number: self.number()?, errors })
    }

    pub fn project(
        &mut self,
        input: Compiled,
        schema: &DFSchema,
        expressions: &[Expr],
        types: Vec<DataType>,
    ) -> Result<Compiled> {
        let origins =
            expressions.iter().map(|expr| Origin::of(expr, schema, &input.origins)).collect();
        let node = Project {
            input: input.node,
            expressions: self.expressions(expressions, schema, types)?,
        };
        Ok(Compiled { node: Box::new(node), origins, is_per_event: input.is_per_event })
    }

    pub fn project_as(
        &mut self,
        input: Compiled,
        schema: &DFSchema,
        expressions: &[Expr],
        output: &DFSchema,
    ) -> Result<Compiled> {
        self.project(
            input,
            schema,
            expressions,
            output.fields().iter().map(|field| field.data_type().clone()).collect(),
        )
    }

    pub fn filter(
        &mut self,
        input: Compiled,
        schema: &DFSchema,
        condition: &Expr,
    ) -> Result<Compiled> {
        let condition =
            self.expressions(std::slice::from_ref(condition), schema, vec![DataType::Boolean])?;
        Ok(Compiled { node: Box::new(Filter { input: input.node, condition }), ..input })
    }

    fn union(&mut self, inputs: &[Arc<LogicalPlan>], schema: &DFSchema) -> Result<Compiled> {
        let mut parts = Vec::new();
        for input in inputs {
            let part = self.compile(input)?;
            parts.push(self.project_as(
                part,
                input.schema(),
                &columns_of(input.schema()),
                schema,
            )?);
        }
        Ok(Compiled::union(parts))
    }

    fn unnest(&mut self, unnest: &logical_expr::Unnest) -> Result<Compiled> {
        let mut columns = vec![Spread::Not; unnest.input.schema().fields().len()];
        unnest.struct_type_columns.iter().for_each(|column| columns[*column] = Spread::Struct);
        for (column, list) in &unnest.list_type_columns {
            if columns[*column] != Spread::Not || list.depth > 1 {
                return Err(refusal("UNNEST of an UNNEST", "Put the inner one into a subquery"));
            }
            columns[*column] = Spread::List;
        }
        let input = self.compile(&unnest.input)?;
        let origin = |column: &usize| match columns[*column] {
            Spread::Not => input.origins[*column].clone(),
            _ => Origin::Other,
        };
        let origins = unnest.dependency_indices.iter().map(origin).collect();
        let node = Unnest { input: input.node, columns, nulls: unnest.options.null_handling };
        let rows = Compiled { node: Box::new(node), origins, is_per_event: input.is_per_event };
        self.project_as(rows, &unnest.schema, &columns_of(&unnest.schema), &unnest.schema)
    }

    fn values(&mut self, values: &Values) -> Result<Compiled> {
        let types = types_of(&columns_of(&values.schema), &values.schema)?;
        let mut rows = Vec::new();
        for row in &values.values {
            let expressions = self.expressions(row, &DFSchema::empty(), types.clone())?;
            rows.push(Changes {
                columns: expressions.evaluate(&one_row()).map_err(from_engine)?,
                ..one_row()
            });
        }
        Ok(constant(Changes::merge(rows)?, &values.schema))
    }
}

fn one_row() -> Changes {
    Changes::added(Vec::new(), 1)
}

fn constant(rows: Changes, schema: &DFSchema) -> Compiled {
    Compiled {
        node: Box::new(Constant(rows)),
        origins: vec![Origin::Other; schema.fields().len()],
        is_per_event: true,
    }
}
