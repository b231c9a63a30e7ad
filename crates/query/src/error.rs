//! Errors on their way through DataFusion.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use reprise_model::{Error, ErrorKind, names};

pub fn to_engine(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn from_engine(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) => {
            cause.downcast_ref().cloned().unwrap_or_else(|| Error::invalid(cause))
        }
        DataFusionError::SchemaError(cause, _)
            if let SchemaError::FieldNotFound { field, valid_fields } = &**cause =>
        {
            let mut columns: Vec<&str> = Vec::new();
            valid_fields.iter().for_each(|column| {
                columns.extend(Some(column.name()).filter(|name| !columns.contains(name)))
            });
            let alternatives = names::alternatives(field.name(), "columns", columns.into_iter());
            Error::not_found(format!(
                "there is no column {}. {alternatives}",
                names::quote(&field.flat_name())
            ))
        }
        DataFusionError::SQL(cause, _) => {
            Error::invalid(cause.to_string().replace("sql parser error", "cannot read the SQL"))
        }
        DataFusionError::ResourcesExhausted(_) => Error::too_large(
            "the query needs more memory than is left for queries. Narrow it, or raise --memory, or a server's --query-memory",
        ),
        DataFusionError::IoError(cause) => Error::new(ErrorKind::Unavailable, cause),
        DataFusionError::NotImplemented(what) => Error::invalid(format!("not supported: {what}")),
        root if let Some(message) = wrong_arguments(&root.message()) => Error::invalid(message),
        root => Error::invalid(
            root.message().split(DataFusionError::BACK_TRACE_SEP).next().unwrap_or_default().trim(),
        ),
    }
}

/// DataFusion buries this among its failed attempts, and calls some of those its own bugs.
fn wrong_arguments(message: &str) -> Option<String> {
    let (attempts, rest) =
        message.split_once(". No function matches the given name and argument types '")?;
    let (call, candidates) = rest.split_once("'. You might need")?;
    let advice = match attempts.split_once("coercion failed with: ") {
        Some((_, cause)) => cause.split_once(" error: ").map_or(cause, |(_, cause)| cause),
        None => "Cast them, as in try_cast(x AS DECIMAL(18, 2))",
    };
    let advice = advice.trim_start_matches("Error during planning: ");
    let forms = candidates.lines().skip(2).map(str::trim);
    let forms: Vec<&str> = forms.filter(|form| !form.contains("UserDefined")).take(8).collect();
    let forms =
        if forms.is_empty() { String::new() } else { format!(". It takes {}", forms.join(", ")) };
    Some(format!("the arguments of {call} do not fit. {advice}{forms}"))
}
