//! `+`, `-` and `*` on whole numbers that fail instead of wrapping.

use std::sync::Arc;

use arrow::array::{ArrayRef, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, exec_datafusion_err};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    signature: Signature,
}

fn checked(operator: Operator) -> ScalarUDF {
    Checked { operator, signature: Signature::any(2, Volatility::Immutable) }.into()
}

pub fn functions() -> [ScalarUDF; 3] {
    [Operator::Plus, Operator::Minus, Operator::Multiply].map(checked)
}

/// Both sides have been coerced to one type.
pub fn check(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_whole = |side: &Expr| side.get_type(schema).is_ok_and(|side| side.is_integer());
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: operator @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if is_whole(&right) && is_whole(&left) => {
            Transformed::yes(checked(operator).call(vec![*left, *right]))
        }
        other => Transformed::no(other),
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            _ => "multiply",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = arguments.arg_fields.iter().any(|side| side.is_nullable());
        Ok(Arc::new(Field::new(
            self.name(),
            arguments.arg_fields[0].data_type().clone(),
            is_nullable,
        )))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError> = match self.operator
        {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        let sides = ColumnarValue::values_to_arrays(&arguments.args)?;
        let result = kernel(&sides[0], &sides[1])
            .map_err(|error| exec_datafusion_err!("{error}. Cast one side to DECIMAL(38, 0)"))?;
        Ok(ColumnarValue::Array(result))
    }
}
