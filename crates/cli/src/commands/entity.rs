//! `reprise state`, `history` and `blame` each show one entity at one moment: its fields, its
//! events, or the event that set each field.

use clap::Args;
use reprise_engine::Value;
use reprise_engine::command::{Aspect, ReadEntity};

use crate::common::{Common, Moment};
use crate::failure::Result;
use crate::output::{self, Format};
use crate::store::Table;
use crate::terminal;

/// A table for people leaves these out of a history: they repeat the request or other columns.
const REDUNDANT: [&str; 6] =
    ["entity_type", "entity_id", "global_sequence", "shard_sequence", "event_version", "payload"];

#[derive(Args)]
pub struct Entity {
    /// The entity type
    #[arg(value_name = "TYPE")]
    entity_type: String,
    /// The entity's id
    #[arg(value_name = "ID", allow_negative_numbers = true)]
    entity_id: String,
    #[command(flatten)]
    moment: Moment,
}

impl Entity {
    fn read(
        self,
        common: &Common,
        aspect: Aspect,
        print: impl FnMut(Table<'_>) -> Result,
    ) -> Result {
        let Self { entity_type, entity_id, moment } = self;
        let options = common.query_options(moment);
        common
            .open()?
            .call(ReadEntity { entity_type, entity_id, aspect, options })
            .finish_tables(print)
    }

    pub fn state(self, common: &Common) -> Result {
        self.read(common, Aspect::State, |table| print_state(common.format(), table))
    }

    pub fn history(self, common: &Common) -> Result {
        self.read(common, Aspect::History, |table| print_history(common.format(), table))
    }

    pub fn blame(self, common: &Common) -> Result {
        self.read(common, Aspect::Blame, |table| {
            let (columns, rows) = collect(table, "the entity had no fields at that moment")?;
            output::rows(common.format(), &columns, rows.into_iter().map(Ok))
        })
    }
}

fn print_state(format: Format, table: Table<'_>) -> Result {
    let (columns, rows) =
        collect(table, "the entity did not exist at that moment, or had been deleted")?;
    match (format, rows.first()) {
        (Format::Table, None) => Ok(()),
        (Format::Table, Some(row)) => {
            let fields = columns
                .into_iter()
                .zip(row)
                .map(|(name, value)| Ok(vec![Value::Text(name), value.clone()]));
            output::rows(Format::Table, &output::names(["field", "value"]), fields)
        }
        (format, _) => output::rows(format, &columns, rows.into_iter().map(Ok)),
    }
}

fn print_history(format: Format, table: Table<'_>) -> Result {
    if format != Format::Table {
        return output::result(format, table);
    }
    let (columns, rows) = collect(table, "the entity had no events at that moment")?;
    let is_shown = |index: &usize| {
        !REDUNDANT.contains(&columns[*index].as_str())
            && rows.iter().any(|row| row[*index] != Value::Null)
    };
    let shown: Vec<usize> = (0..columns.len()).filter(is_shown).collect();
    let names: Vec<String> = shown.iter().map(|index| columns[*index].clone()).collect();
    let cells = rows.iter().map(|row| Ok(shown.iter().map(|index| row[*index].clone()).collect()));
    if rows.is_empty() { Ok(()) } else { output::rows(Format::Table, &names, cells) }
}

fn collect(mut table: Table<'_>, if_empty: &str) -> Result<(Vec<String>, Vec<Vec<Value>>)> {
    let rows = table.by_ref().collect::<Result<Vec<_>>>()?;
    if rows.is_empty() {
        terminal::say(format!("note: {if_empty}"));
    }
    Ok((table.columns, rows))
}
