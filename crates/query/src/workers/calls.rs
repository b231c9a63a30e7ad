//! This module tells workers the dialect's calls that a plan holds. The plan itself carries only
//! their names.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{LogicalPlan, ScalarUDF, ScalarUDFImpl};
use tonic::codegen::http::{HeaderMap, HeaderValue};

use crate::dialect::Call;

pub const HEADER: &str = "reprise-calls";

/// Lists a plan's calls in a header, one for each name. Calls of one name differ only in their
/// types, which the plan does carry.
pub fn header(plan: &LogicalPlan) -> Result<HeaderValue> {
    let mut calls = BTreeMap::new();
    plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Some((call, _)) = Call::of(part) {
                    calls.insert(call.name().to_owned(), call.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    let json = serde_json::to_vec(&Vec::from_iter(calls.values()));
    let json = json.map_err(|error| internal_datafusion_err!("{error}"))?;
    HeaderValue::from_bytes(&json).map_err(|error| internal_datafusion_err!("{error}"))
}

pub fn functions(headers: &HeaderMap) -> Result<Vec<Arc<ScalarUDF>>> {
    let json = headers.get(HEADER).map_or(&b"[]"[..], HeaderValue::as_bytes);
    let calls: Vec<Call> =
        serde_json::from_slice(json).map_err(|error| internal_datafusion_err!("{error}"))?;
    Ok(calls.into_iter().map(Call::into_function).collect())
}
