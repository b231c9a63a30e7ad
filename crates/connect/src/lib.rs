//! Internal to Reprise: use `reprise-db` instead.
//!
//! Reads files of events. One thread cuts a file into [`Chunk`]s of whole rows, and any thread can
//! turn a chunk into a batch of events with the file's [`Parser`].

mod chunks;
mod csv_header;
mod csv_rows;
mod json_rows;
mod mapping;
mod parser;
mod sort;
mod source;

pub use chunks::{Chunk, Chunks};
pub use mapping::Mapping;
pub use parser::{Parsed, Parser, RowTexts};
pub use sort::sorted;
pub use source::{Request, Source};
