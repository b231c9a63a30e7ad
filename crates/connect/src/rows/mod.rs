//! These modules turn rows into events, either by a mapping (`cells`, `objects`) or by a form that
//! needs none.

pub mod cells;
pub mod changes;
pub mod cloud_events;
pub mod columns;
pub mod events;
pub mod footer;
pub mod har;
pub mod objects;
pub mod timed_events;
pub mod wanted;

use reprise_model::batch::EventBatch;
use reprise_model::json::{Member, member};
use reprise_model::time_text::TimeReader;
use reprise_model::{BusinessTime, Error, Result};

use self::columns::Columns;
use crate::read::Chunk;

/// A row has one text for each column of its file.
pub type Cells<'a> = &'a [&'a str];

/// These rows are read by a mapping, so their values are surveyed before they are parsed.
pub trait MappedRows {
    fn columns(&self) -> &Columns;
    /// Shows `visit` each readable row with its number, while that returns true.
    fn visit(&self, chunk: &Chunk, visit: &mut dyn FnMut(u64, Cells<'_>) -> bool);
}

/// A form says what a record means.
pub trait Form: Send + Sync {
    /// Adds a record's events, of which it may have none or several.
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()>;
}

/// Returns a member's text, which is empty if there is no such member.
fn text<'a>(members: &'a [Member<'_>], name: &str) -> &'a str {
    member(members, name).map_or("", |member| member.value.text())
}

fn time(times: &TimeReader, name: &str, text: &str) -> Result<BusinessTime> {
    let describe = |problem: reprise_model::time_text::TimeProblem| match text {
        "" => Error::invalid(format!("{name} is missing")),
        _ => Error::invalid(problem.describe(text)).at(name),
    };
    times.read(text).map_err(describe)
}
