//! DataFusion calls each function of the catalog through a [`Lookup`].

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use reprise_model::Result;

use super::objects::Catalog;
use crate::to_engine;

/// It gets one row's arguments, of which the first is not NULL.
pub type Compute = fn(&Catalog, &[ScalarValue]) -> Result<ScalarValue>;

/// A lookup is a function that is computed row by row, and is NULL if its first argument is.
pub struct Lookup {
    name: &'static str,
    signature: Signature,
    gives: DataType,
    compute: Compute,
    catalog: Arc<Catalog>,
}

impl std::fmt::Debug for Lookup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Lookup {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && Arc::ptr_eq(&self.catalog, &other.catalog)
    }
}

impl Eq for Lookup {}

impl Hash for Lookup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl Lookup {
    /// `counts` are the numbers of arguments that it takes.
    pub fn new(
        name: &'static str,
        counts: &[usize],
        gives: DataType,
        compute: Compute,
        catalog: Arc<Catalog>,
    ) -> Self {
        let form = |count: &usize| match count {
            0 => TypeSignature::Nullary,
            _ => TypeSignature::Any(*count),
        };
        let signature = Signature::one_of(counts.iter().map(form).collect(), Volatility::Stable);
        Self { name, signature, gives, compute, catalog }
    }

    fn of_row(&self, arguments: &[ColumnarValue], row: usize) -> EngineResult<ScalarValue> {
        let value = |argument: &ColumnarValue| match argument {
            ColumnarValue::Array(values) => ScalarValue::try_from_array(values, row),
            ColumnarValue::Scalar(value) => Ok(value.clone()),
        };
        let values: Vec<_> = arguments.iter().map(value).collect::<EngineResult<_>>()?;
        match values.first() {
            Some(first) if first.is_null() => ScalarValue::try_new_null(&self.gives),
            _ => (self.compute)(&self.catalog, &values).map_err(to_engine),
        }
    }
}

impl ScalarUDFImpl for Lookup {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> EngineResult<DataType> {
        Ok(self.gives.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return self.of_row(&call.args, 0).map(ColumnarValue::Scalar);
        } else if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.gives)));
        }
        let values = (0..call.number_rows).map(|row| self.of_row(&call.args, row));
        ScalarValue::iter_to_array(values.collect::<EngineResult<Vec<_>>>()?)
            .map(ColumnarValue::Array)
    }
}
