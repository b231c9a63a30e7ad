//! This `sum` cannot wrap, because it runs DataFusion's own on a type with ten digits to spare.
//! Floating-point numbers go to [`FloatSum`].

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
    Volatility,
};

use super::FloatSum;
use super::distinct_floats::DistinctFloats;

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum {
    sum: Sum,
    signature: Signature,
}

pub fn exact_sum() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(ExactSum {
        sum: Sum::new(),
        signature: Signature::user_defined(Volatility::Immutable),
    }))
}

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        "sum"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![match types {
            [whole] if whole.is_integer() || whole.is_null() => DataType::Decimal128(20, 0),
            [float] if float.is_floating() => DataType::Float64,
            [DataType::Decimal128(precision @ 29.., scale)] => {
                DataType::Decimal256(*precision, *scale)
            }
            [exact @ (DataType::Decimal128(..) | DataType::Decimal256(..))] => exact.clone(),
            _ => {
                return plan_err!(
                    "It takes one column of numbers. For text, cast it: sum(try_cast(x AS DECIMAL(18, 2)))"
                );
            }
        }])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.sum.return_type(types)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match (arguments.return_type().is_floating(), arguments.is_distinct) {
            (true, false) => Ok(Box::new(FloatSum::default())),
            (true, true) => Ok(Box::new(DistinctFloats::default())),
            (false, _) => self.sum.accumulator(arguments),
        }
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if arguments.return_type().is_floating() {
            return Ok(vec![Arc::new(Field::new(arguments.name, DataType::Binary, true))]);
        }
        self.sum.state_fields(arguments)
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        !arguments.return_type().is_floating() && self.sum.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.sum.create_groups_accumulator(arguments)
    }

    fn create_sliding_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        if arguments.return_type().is_floating() && !arguments.is_distinct {
            return Ok(Box::new(FloatSum::default()));
        }
        self.sum.create_sliding_accumulator(arguments)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
