//! Internal to Reprise: use `reprise-db` instead.
//!
//! This crate reads files of events. One thread cuts a file into [`Chunk`]s of whole rows (`read`),
//! and any thread can turn a chunk into a batch of events with the file's [`Parser`] (`rows`).
//! [`InputFile`] picks both by the file's first bytes, after `survey` has settled how dates and
//! numbers are spelled. A [`MessageReader`] gives a broker's messages the same meanings.

mod ids;
mod input_file;
mod logs;
mod mapping;
mod messages;
mod outline;
mod parser;
mod read;
mod rows;
mod sort;
mod spelling;
mod survey;

pub use ids::joined_id;
pub use input_file::{InputFile, Request};
pub use mapping::Mapping;
pub use messages::{MessageReader, Read};
pub use parser::{BadRow, Parsed, Parser, RowTexts};
pub use read::{Chunk, Chunks};
pub use rows::har::Conceal;
pub use rows::wanted::{Compile, Expression};
pub use sort::TimeOrder;
