//! From rows to events: by a mapping (`cells`, `objects`), or by a form that needs none.

pub mod cells;
pub mod changes;
pub mod cloud_events;
pub mod columns;
pub mod events;
pub mod footer;
pub mod har;
pub mod moments;
pub mod objects;
pub mod wanted;

use reprise_model::batch::EventBatch;
use reprise_model::json::{Json, Member};
use reprise_model::time_text::TimeReader;
use reprise_model::{BusinessTime, Error, Result};

use self::cells::CellRows;
use crate::parser::Output;
use crate::read::Chunk;

pub enum Rows {
    Cells(Box<CellRows>),
    Records(Box<dyn Form>),
}

/// What a record means.
pub trait Form: Send + Sync {
    /// Adds its events, of which it may have none or several.
    fn push(&self, batch: &mut EventBatch, record: &[u8], number: u64) -> Result<()>;
}

impl Rows {
    pub fn empty_batch(&self) -> EventBatch {
        match self {
            Self::Cells(rows) => rows.empty_batch(),
            Self::Records(_) => EventBatch::default(),
        }
    }

    pub fn parse(&self, chunk: &Chunk, output: &mut Output<'_>) {
        match self {
            Self::Cells(rows) => rows.parse(chunk, output),
            Self::Records(form) => drop(chunk.rows().all(|(place, range)| {
                let record = &chunk.bytes[range.clone()];
                output.row(place, range, |batch| {
                    let first = batch.len();
                    form.push(batch, record, place.number)?;
                    if let Some(former) = chunk.formers.get(&place.number) {
                        batch.add_formers(first, |batch| form.push(batch, former, place.number));
                    }
                    Ok(())
                })
            })),
        }
    }
}

/// The member of this name, unless it is `null`.
fn member<'a, 'b>(members: &'a [Member<'b>], name: &str) -> Option<&'a Member<'b>> {
    members.iter().rfind(|member| member.name == name).filter(|member| member.value != Json::Null)
}

/// Empty if there is no such member.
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

/// The parts of a composite id are joined by `|`, with `\` before any `|` or `\` in them.
pub fn joined_id<'a>(parts: impl ExactSizeIterator<Item = &'a str>) -> String {
    let is_single = parts.len() == 1;
    let escape = |part: &str| {
        if is_single { part.to_owned() } else { part.replace('\\', "\\\\").replace('|', "\\|") }
    };
    parts.map(escape).collect::<Vec<_>>().join("|")
}
