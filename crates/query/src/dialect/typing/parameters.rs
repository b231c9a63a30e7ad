//! An open parameter is one whose type the client has left open.
//!
//! It is planned as a NULL without a type, which takes one from what it stands beside, as any NULL
//! does. The first type that it is converted to is the parameter's.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenParameter {
    name: String,
    signature: Signature,
    inferred: Arc<OnceLock<DataType>>,
}

impl OpenParameter {
    /// A query calls it by this name, with no arguments.
    pub fn new(name: String) -> Self {
        Self { name, signature: Signature::nullary(Volatility::Stable), inferred: Arc::default() }
    }

    pub fn of(expr: &Expr) -> Option<&Self> {
        let Expr::ScalarFunction(call) = expr else { return None };
        call.func.inner().downcast_ref()
    }

    pub fn note(&self, data_type: &DataType) {
        self.inferred.get_or_init(|| data_type.clone());
    }

    pub fn inferred(&self) -> Option<&DataType> {
        self.inferred.get()
    }
}

impl Hash for OpenParameter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for OpenParameter {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> EngineResult<DataType> {
        Ok(DataType::Null)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        Ok(ColumnarValue::Scalar(ScalarValue::Null))
    }
}
