//! A rewritten `MATCH_RECOGNIZE` calls these two functions. One finds the matches, and the other
//! stands for a value that a condition reads of the match.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::function::{
    ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::{
    ColumnarValue, PartitionEvaluator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;

use super::arguments::{constant, from_json, result_type};
use super::conditions::{Conditions, inputs_of};
use super::search::{Member, Search};
use super::{MATCHES, PARTS, Pattern, REFERENCE, Reference};
use crate::to_engine;

pub fn matches_function() -> Arc<WindowUDF> {
    Arc::new(Matches(Signature::variadic_any(Volatility::Immutable)).into())
}

/// The function is volatile, so that the optimiser leaves each call where it stands.
pub fn reference_function() -> Arc<ScalarUDF> {
    Arc::new(ReferenceCall(Signature::any(2, Volatility::Volatile)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ReferenceCall(Signature);

impl ScalarUDFImpl for ReferenceCall {
    fn name(&self) -> &str {
        REFERENCE
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("a reference's type depends on its constant")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let Reference { pick, .. } = from_json(call.scalar_arguments[1])?;
        Ok(Field::new("", result_type(pick, call.arg_fields[0].data_type())?, true).into())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("a reference has left its pattern")
    }
}

fn member_fields() -> Fields {
    PARTS.into_iter().map(|name| Field::new(name, DataType::Int64, true)).collect()
}

fn member_field() -> FieldRef {
    Field::new_list_field(DataType::Struct(member_fields()), true).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Matches(Signature);

impl WindowUDFImpl for Matches {
    fn name(&self) -> &str {
        MATCHES
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn expressions(&self, call: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        call.input_exprs()[1..].iter().flat_map(inputs_of).collect()
    }

    fn partition_evaluator(
        &self,
        call: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator(call.input_exprs().to_vec())))
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(call.name(), DataType::List(member_field()), true).into())
    }
}

/// The evaluator holds the call's arguments.
#[derive(Debug)]
struct Evaluator(Vec<Arc<dyn PhysicalExpr>>);

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, inputs: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let pattern: Pattern = constant(&self.0[0])?;
        let conditions = Conditions::new(&self.0[1..], inputs, pattern.program.symbols.len())?;
        let found = Search::new(&pattern, conditions, rows).all();
        let mut members = found.map_err(|error| to_engine(error.at("MATCH_RECOGNIZE")))?;
        members.sort_by_key(|member| member.row);
        let mut lengths = vec![0; rows];
        for member in &members {
            lengths[member.row] += 1;
        }
        let parts: [fn(&Member) -> usize; 3] =
            [|it| it.start, |it| it.row - it.start, |it| it.symbol];
        let columns = parts.map(|part| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(members.iter().map(|it| part(it) as i64)))
        });
        let members = Arc::new(StructArray::try_new(member_fields(), columns.into(), None)?);
        let offsets = OffsetBuffer::from_lengths(lengths);
        Ok(Arc::new(ListArray::try_new(member_field(), offsets, members, None)?))
    }
}
