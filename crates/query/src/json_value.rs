//! `json_value(text, path)` reaches into a field that holds nested JSON.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use reprise_model::json::{Json, Path};
use reprise_model::names::quote;
use reprise_model::{Error, Result};

use crate::to_engine;

pub fn function() -> Arc<ScalarUDF> {
    let call = |arguments: &[ColumnarValue]| {
        let columns = ColumnarValue::values_to_arrays(arguments)?;
        let rows = columns[0].as_string::<i32>().iter().zip(columns[1].as_string::<i32>());
        let values: Result<StringArray> =
            rows.map(|(text, path)| text.zip(path).map_or(Ok(None), value_at)).collect();
        Ok(ColumnarValue::Array(Arc::new(values.map_err(to_engine)?)))
    };
    let texts = vec![DataType::Utf8; 2];
    Arc::new(create_udf("json_value", texts, DataType::Utf8, Volatility::Immutable, Arc::new(call)))
}

/// Text that is not JSON has nothing at any path, as in standard SQL.
fn value_at((text, path): (&str, &str)) -> Result<Option<String>> {
    let path = Path::parse(path).ok_or_else(|| {
        Error::invalid(format!("{} is not a path such as 'customer.phones[0]'", quote(path)))
    })?;
    let value = path.find(text).ok().flatten().and_then(|raw| Json::parse(raw).ok());
    Ok(value.filter(|value| *value != Json::Null).map(|value| value.text().to_owned()))
}
