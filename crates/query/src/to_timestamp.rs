//! DataFusion's `to_timestamp` functions lose the zone of their type on a column of text. These
//! wrappers put it back.

use std::sync::Arc;

use arrow::array::make_array;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::functions::datetime;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

pub fn functions(config: &ConfigOptions) -> [Arc<ScalarUDF>; 5] {
    [
        datetime::to_timestamp(config),
        datetime::to_timestamp_seconds(config),
        datetime::to_timestamp_millis(config),
        datetime::to_timestamp_micros(config),
        datetime::to_timestamp_nanos(config),
    ]
    .map(|function| Arc::new(KeepsZone(function).into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct KeepsZone(Arc<ScalarUDF>);

impl ScalarUDFImpl for KeepsZone {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let promised = call.return_type().clone();
        Ok(match self.0.inner().invoke_with_args(call)? {
            // The instants are right, so a cast would shift them.
            ColumnarValue::Array(times) => {
                make_array(times.to_data().into_builder().data_type(promised).build()?).into()
            }
            scalar => scalar,
        })
    }
}
