//! The log's old part, as Parquet files: their columns, and how they are written and read.

pub mod checked;
pub mod column_of;
pub mod columns;
pub mod decoded;
pub mod encode;
mod field_columns;
pub mod file;
pub mod file_set;
mod header_columns;
pub mod parquet_file;
pub mod patch;
pub mod redact;
pub mod rows;
pub mod slice;
pub mod stubs;
pub mod system;
