//! These scalar functions reserve memory for their result before they make it.
//!
//! Every function of texts and lists is wrapped in [`Metered`], which is the same function in all
//! else. The operator `||` is no function, so each of its operands passes through one that changes
//! nothing. Results that an expression still holds count towards its next call, so neither nesting
//! nor many columns get around the limit.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, Weak};

use arrow::array::Array;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::{encoding, regex, string, unicode};
use datafusion::functions_nested::all_default_nested_functions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::attempt::COPIES_OF_A_CONSTANT;
use super::chunked_calls::ChunkedCalls;
use super::sizes::{GROWING, array_bytes, most_result_bytes};
use super::window_functions::meter_window_function;
use super::{Attempt, Running};
use crate::window;

static NAMES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let libraries = [
        string::functions(),
        unicode::functions(),
        regex::functions(),
        encoding::functions(),
        all_default_nested_functions(),
    ];
    let names = libraries.iter().flatten().map(|function| function.name());
    // The last two are the dialect's `regexp_match`, and its `generate_series` of times.
    names.chain(["overlay", window::EXPANSION, "firstmatch", "series"]).map(str::to_owned).collect()
});

thread_local! {
    /// These are the results that functions have made on this thread since its last checkpoint.
    static RESULTS: RefCell<Vec<(Weak<dyn Array>, usize)>> = const { RefCell::new(Vec::new()) };
}

/// Forgets this thread's results. They have left the expression that made them, and whoever keeps
/// them counts them.
pub fn forget_results() {
    RESULTS.with_borrow_mut(Vec::clear);
}

fn bytes_of_live_results() -> usize {
    RESULTS.with_borrow_mut(|results| {
        results.retain(|(result, _)| result.strong_count() > 0);
        results.iter().map(|(_, bytes)| bytes).sum()
    })
}

/// Returns the plan, with functions that reserve their memory from `attempt`. Its types must be
/// settled.
pub fn metered_plan(plan: LogicalPlan, attempt: &Arc<Attempt>) -> Result<LogicalPlan> {
    let needs_meter = |expr: &Expr| {
        Ok(match expr {
            Expr::ScalarFunction(call) => attempt.is_limited() && NAMES.contains(call.name()),
            Expr::BinaryExpr(it) => attempt.is_limited() && it.op == Operator::StringConcat,
            other => matches!(other, Expr::WindowFunction(_)),
        })
    };
    let metered = plan.transform_up_with_subqueries(|step| {
        let names = NamePreserver::new(&step);
        step.map_expressions(|expr| {
            if !expr.exists(needs_meter)? {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            let metered = expr.transform_up(|part| match needs_meter(&part)? {
                true => Ok(Transformed::yes(metered_call(part, attempt))),
                false => Ok(Transformed::no(part)),
            })?;
            Ok(metered.update_data(|expr| name.restore(expr)))
        })
    });
    metered.data()
}

fn metered_call(expr: Expr, attempt: &Arc<Attempt>) -> Expr {
    match expr {
        Expr::ScalarFunction(mut call) => {
            call.func = metered(&call.func, Some(attempt));
            Expr::ScalarFunction(call)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let operand = Operand(Signature::any(1, Volatility::Immutable));
            let operand = metered(&Arc::new(operand.into()), Some(attempt));
            let [left, right] = [left, right].map(|side| Box::new(operand.call(vec![*side])));
            Expr::BinaryExpr(BinaryExpr { left, op, right })
        }
        Expr::WindowFunction(mut call) => {
            meter_window_function(&mut call.fun, call.params.filter.is_some());
            Expr::WindowFunction(call)
        }
        other => other,
    }
}

/// The arguments of table functions are computed while SQL is read, before there is a plan to
/// rewrite. So the functions that can make much of little are metered from the start.
pub fn register_metered_functions(state: &mut SessionState) -> Result<()> {
    for name in GROWING {
        state.register_udf(metered(&state.udf(name)?, None))?;
    }
    Ok(())
}

/// Meters the session's own functions, for plans that arrive from another process and name their
/// functions.
pub fn bind_functions(state: &mut SessionState, attempt: &Arc<Attempt>) -> Result<()> {
    for name in NAMES.iter() {
        if let Ok(function) = state.udf(name) {
            state.register_udf(metered(&function, Some(attempt)))?;
        }
    }
    Ok(())
}

pub fn is_metered(function: &ScalarUDF) -> bool {
    function.inner().is::<Metered>()
}

fn metered(function: &Arc<ScalarUDF>, attempt: Option<&Arc<Attempt>>) -> Arc<ScalarUDF> {
    let inner = function.inner().downcast_ref::<Metered>().map_or(function, |it| &it.inner);
    Arc::new(
        Metered { inner: inner.clone(), attempt: attempt.cloned(), calls: ChunkedCalls::new() }
            .into(),
    )
}

struct Metered {
    inner: Arc<ScalarUDF>,
    /// Without an attempt, the function only refuses a constant that could never fit. Views call
    /// these functions too, and their results must not depend on the query that brings them
    /// forward.
    attempt: Option<Arc<Attempt>>,
    calls: ChunkedCalls,
}

impl Metered {
    fn invoke_within(
        &self,
        attempt: &Arc<Attempt>,
        call: ScalarFunctionArgs,
    ) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let most = most_result_bytes(self.name(), &call.args, rows)?;
        let reservation = attempt.reservation();
        attempt.reserve(&reservation, most.saturating_add(bytes_of_live_results()), rows)?;
        attempt.reserve_if_constant(most)?;
        let result = self.calls.invoke(&self.inner, call, attempt)?;
        if let ColumnarValue::Array(array) = &result {
            let entry = (Arc::downgrade(array), array_bytes(array));
            RESULTS.with_borrow_mut(|results| {
                // A function may give back one of its arguments.
                if !results.iter().any(|(known, _)| known.ptr_eq(&entry.0)) {
                    results.push(entry);
                }
            });
        }
        Ok(result)
    }

    fn check_constant(&self, call: &ScalarFunctionArgs) -> Result<()> {
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)))
            && let Some(runtime) = Running::current_memory()
            && let MemoryLimit::Finite(limit) = runtime.memory_pool.memory_limit()
            && most_result_bytes(self.name(), &call.args, 1)? > limit / COPIES_OF_A_CONSTANT
        {
            return resources_err!("the result of {} is too large", self.name());
        }
        Ok(())
    }
}

impl ScalarUDFImpl for Metered {
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some(attempt) = &self.attempt else {
            self.check_constant(&call)?;
            return self.inner.inner().invoke_with_args(call);
        };
        if call.return_type().is_primitive() || *call.return_type() == DataType::Boolean {
            self.calls.invoke(&self.inner, call, attempt)
        } else {
            self.invoke_within(attempt, call)
        }
    }

    /// A function may be simplified to another one, which must be metered too.
    fn simplify(&self, arguments: Vec<Expr>, info: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self.inner.simplify(arguments, info)? {
            ExprSimplifyResult::Simplified(Expr::ScalarFunction(mut call))
                if NAMES.contains(call.name()) =>
            {
                call.func = metered(&call.func, self.attempt.as_ref());
                ExprSimplifyResult::Simplified(Expr::ScalarFunction(call))
            }
            other => other,
        })
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        self.inner.schema_name(arguments)
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(arguments)
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn is_strict(&self) -> bool {
        self.inner.inner().is_strict()
    }

    fn preimage(
        &self,
        arguments: &[Expr],
        value: &Expr,
        info: &SimplifyContext,
    ) -> Result<PreimageResult> {
        self.inner.inner().preimage(arguments, value, info)
    }
}

impl fmt::Debug for Metered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.inner().fmt(f)
    }
}

impl PartialEq for Metered {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Eq for Metered {}

impl Hash for Metered {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}

/// This function gives back its argument.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Operand(Signature);

impl ScalarUDFImpl for Operand {
    fn name(&self) -> &str {
        "operand"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(arguments.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
