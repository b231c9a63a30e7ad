//! A guard puts this function in place of a field. No query can call it.

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use reprise_model::Error;
use reprise_model::names::quote;

use crate::to_engine;

/// `fitting(value, misfit, event_id, advice)` gives `value`, and fails if any `misfit` is not NULL.
pub fn fitting() -> ScalarUDF {
    Fitting(Signature::any(4, Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Fitting(Signature);

impl ScalarUDFImpl for Fitting {
    fn name(&self) -> &str {
        "fitting"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let [value, _, _, _] = take_function_args(self.name(), arguments)?;
        Ok(value.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, misfits, event_ids, advice] = take_function_args(self.name(), call.args)?;
        let rows = misfits.to_array(call.number_rows)?;
        if rows.null_count() == rows.len() {
            return Ok(value);
        }
        let row = (0..rows.len()).find(|row| rows.is_valid(*row)).unwrap_or_default();
        let subject = match text_at(&event_ids, row)? {
            Some(event_id) => format!("the event {}", quote(&event_id)),
            None => "a row".to_owned(),
        };
        let misfit = quote(&text_at(&misfits, row)?.unwrap_or_default());
        let advice = text_at(&advice, row)?.unwrap_or_default();
        Err(to_engine(Error::invalid(format!("{subject} has {misfit} {advice}"))))
    }
}

fn text_at(column: &ColumnarValue, row: usize) -> Result<Option<String>> {
    let value = match column {
        ColumnarValue::Array(values) => ScalarValue::try_from_array(values, row)?,
        ColumnarValue::Scalar(value) => value.clone(),
    };
    Ok((!value.is_null()).then(|| value.to_string()))
}
