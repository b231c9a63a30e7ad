//! Reprise's errors travel through DataFusion wrapped, and come out unchanged. DataFusion's own
//! errors are put into words that a user of SQL can act on.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use reprise_model::{Error, ErrorKind, names};

use crate::message::in_sql;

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
            for column in valid_fields {
                if !columns.contains(&column.name()) {
                    columns.push(column.name());
                }
            }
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
        DataFusionError::NotImplemented(what) => {
            Error::invalid(format!("not supported: {}", in_sql(what)))
        }
        root => Error::invalid(in_sql(&root.message())),
    }
}
