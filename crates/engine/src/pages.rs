//! Puts rows and values into the forms that messages carry: pages of a bounded size, and JSON.

use reprise_model::json::{self, Json};
use reprise_model::{Error, Result, limits};

use crate::{Rows, Value};

const PAGE_BYTES: usize = 128 << 10;

/// Returns as many rows as suit one message. The page is empty only at the end.
pub fn next_page(rows: &mut Rows) -> Result<Vec<Vec<Value>>> {
    let mut page = Vec::new();
    let mut bytes = 0;
    while bytes < PAGE_BYTES
        && let Some(row) = rows.next().transpose()?
    {
        bytes += row.iter().map(value_size).sum::<usize>() + 1;
        page.push(row);
    }
    Ok(page)
}

/// Estimates how many bytes a value takes in a message.
pub fn value_size(value: &Value) -> usize {
    8 + match value {
        Value::Decimal(text) | Value::Text(text) | Value::Time(text) => text.len(),
        Value::List(items) => items.iter().map(value_size).sum(),
        Value::Map(entries) => {
            entries.iter().map(|(key, value)| key.len() + value_size(value)).sum()
        }
        _ => 0,
    }
}

/// Writes a row as a JSON object.
pub fn object(columns: &[String], row: &[Value]) -> String {
    json::object(columns.iter().zip(row.iter().map(Value::to_json)))
}

/// Numbers repeated names, as in `id` and `id_2`. A join may give two columns one name, and a
/// reader of JSON or Parquet would keep only the last.
pub fn unique_names(columns: &[String]) -> Vec<String> {
    let mut keys: Vec<String> = Vec::new();
    for name in columns {
        let is_free = |key: &String| !keys.contains(key) && (key == name || !columns.contains(key));
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        if let Some(key) = std::iter::once(name.clone()).chain(numbered).find(is_free) {
            keys.push(key);
        }
    }
    keys
}

/// Reads JSON as the value of a parameter such as `$1`. An object becomes text.
pub fn parameter(text: &str) -> Result<Value> {
    fn value(json: Json<'_>) -> Result<Value> {
        Ok(match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(value),
            Json::Number(digits) => Value::Decimal(digits.to_owned()),
            Json::Array(text) => {
                Value::List(json::elements(text)?.into_iter().map(value).collect::<Result<_>>()?)
            }
            other => Value::Text(other.text().to_owned()),
        })
    }
    if text.len() > limits::SQL_BYTES || json::is_deeper_than(text, limits::STRUCT_DEPTH) {
        return Err(Error::too_large(format!(
            "a parameter may have {} bytes and {} levels",
            limits::SQL_BYTES,
            limits::STRUCT_DEPTH
        )));
    }
    value(Json::parse(text)?)
}
