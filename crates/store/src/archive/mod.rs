//! The log's old part, as Parquet files: their columns, and how they are written and read.

pub mod checked;
pub mod columns;
pub mod file;
pub mod file_set;
pub mod rows;
pub mod system;
