//! The archive holds the events that have left the log, as Parquet files that never change.
//!
//! [`columns`] defines what a file holds. [`rows`] turns events into those columns, [`encode`]
//! makes row groups of them, and [`file_set`] writes the files. [`parquet_file`] reads them back
//! through the checksums of [`checked`].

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
