//! Internal to Reprise: use `reprise-db` instead.
//!
//! SQL on one snapshot of the store. DataFusion plans and runs a query; this crate gives it the
//! tables, reads the time clauses that it would ignore, and folds events into entity state.
//!
//! Names match in any letter case, because DataFusion sees them all in lower case. Their spelling
//! comes back on the columns of a result.

mod column_type;
pub mod dialect;
mod engine;
mod error;
mod exact;
pub mod fold;
mod json_items;
mod json_value;
mod memory;
mod message;
pub mod pattern;
mod projection;
pub mod row_condition;
mod row_expression;
mod schema_in_bytes;
mod session;
mod sql;
pub mod supervise;
pub mod tables;
mod to_timestamp;
mod value;
pub mod window;
pub mod workers;

pub use column_type::{ColumnType, PostgresType, column_type, exact_column_type};
pub use error::{from_engine, to_engine};
pub use exact::FloatSum;
pub use memory::runtime_within;
pub use row_expression::RowExpression;
pub use session::plain_view::check_names;
pub use session::{Answer, Planned, Session};
pub use sql::connectors::{ConnectorStatement, Declaration};
pub use sql::pieces::{
    Assignment, assignments, events_where, query_of_copy, query_of_cursor, table_named,
};
pub use sql::references::{references, with_view_renamed};
pub use sql::statement::{Procedure, Query, Statement, ends_statement, parse_script, split_script};
pub use sql::words::IfExists;
pub use tables::postgres::{Connection, POSTGRES_VERSION};
pub use value::{Value, rows_of};
