//! This module lets `UNNEST` take a field that holds a JSON array.
//!
//! Its argument is put through this function, which turns a text into the list of its items and
//! leaves any other value as it is.

use std::sync::Arc;

use arrow::array::{AsArray, ListBuilder, StringBuilder};
use arrow::datatypes::DataType;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use reprise_model::Error;
use reprise_model::json::{self, Json};
use reprise_model::names::quote;

use crate::to_engine;

pub const NAME: &str = "items_of";

pub fn function() -> Arc<ScalarUDF> {
    Arc::new(Items(Signature::any(1, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Items(Signature);

impl ScalarUDFImpl for Items {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    /// The columns that `UNNEST` gives are named after its argument.
    fn schema_name(&self, arguments: &[Expr]) -> EngineResult<String> {
        Ok(arguments.iter().map(|argument| argument.schema_name().to_string()).collect())
    }

    fn return_type(&self, given: &[DataType]) -> EngineResult<DataType> {
        Ok(match &given[0] {
            DataType::Utf8 => DataType::new_list(DataType::Utf8, true),
            other => other.clone(),
        })
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        let given = call.args.remove(0);
        if given.data_type() != DataType::Utf8 {
            return Ok(given);
        }
        let mut lists = ListBuilder::new(StringBuilder::new());
        for text in given.into_array(call.number_rows)?.as_string::<i32>() {
            let no_array =
                |text| Error::invalid(format!("UNNEST: {} is no JSON array", quote(text)));
            let items =
                text.map(|text| json::elements(text).map_err(|_| to_engine(no_array(text))));
            for item in items.transpose()?.unwrap_or_default() {
                lists.values().append_option((item != Json::Null).then(|| item.text()));
            }
            lists.append(text.is_some());
        }
        Ok(ColumnarValue::Array(Arc::new(lists.finish())))
    }
}
