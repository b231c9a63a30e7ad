//! `reprise compare` and `reprise restate` both show how tables differ between two sides. For
//! `compare` the sides are branches or versions, and for `restate` they are the old and the new
//! definitions.

use std::path::PathBuf;

use clap::Args;
use reprise_engine::command::{self, Sides};
use reprise_engine::inspect::{Comparison, Differing, Total};
use reprise_engine::{CompareOptions, Edited, Value};

use crate::common::Common;
use crate::failure::{Result, read_text};
use crate::output::{self, Format, LISTED_IN_A_TABLE, amount, names, shown, signed};
use crate::store::Store;
use crate::terminal::{self, Progress, printable};

/// Show each view and table that differs between two branches, tags or versions
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise compare no_returns               a branch with the version that it started from
  reprise compare main no_returns          the main line as it is now with a branch
  reprise compare march                    a tag with the present
  reprise compare 10 12 --sql 'SELECT status, sum(amount) FROM orders GROUP BY 1'")]
pub struct Compare {
    /// A branch, `main`, a tag, a version or a record time
    #[arg(value_name = "A")]
    first: String,
    /// The same. Without it, a branch is compared with its start, and anything else with the present
    #[arg(value_name = "B")]
    second: Option<String>,
    #[command(flatten)]
    rows: Rows,
}

/// Show what each tagged report would have been under a new definition. It changes nothing
#[derive(Args)]
#[command(after_help = "\
Examples:
  reprise restate \"CREATE OR REPLACE MATERIALIZED VIEW revenue AS SELECT …\"
  reprise restate \"ALTER ENTITY orders SET (fold.amount = 'sum')\" --tag march --tag april
  reprise restate -f new-revenue.sql --sql 'SELECT sum(total) FROM revenue'")]
pub struct Restate {
    /// Statements that define views or alter entities
    #[arg(value_name = "DEFINITION", required_unless_present = "file")]
    definitions: Option<String>,
    /// Read the statements from a file
    #[arg(short, long, conflicts_with = "definitions")]
    file: Option<PathBuf>,
    /// A tag or a closed period [default: every one, and the present]
    #[arg(long, value_name = "NAME")]
    tag: Vec<String>,
    #[command(flatten)]
    rows: Rows,
}

/// What to compare, and how much of it to list.
#[derive(Args)]
pub struct Rows {
    /// Compare the result of this query, and not the views and tables
    #[arg(long, value_name = "QUERY")]
    sql: Option<String>,
    /// The most changed rows to list for each [default: 20 in a table, else all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Rows {
    pub fn compare(
        self,
        common: &Common,
        store: &Store,
        sides: Sides,
        is_for_people: bool,
    ) -> Result<(Vec<Comparison>, Option<Edited>)> {
        let limit = self.limit.or(is_for_people.then_some(LISTED_IN_A_TABLE));
        let shown = CompareOptions { sql: self.sql, limit, timezone: common.timezone.clone() };
        store
            .call_showing(command::Compare { sides, shown }, Progress::spinner("comparing"))
            .finish_json()
    }

    fn compare_and_print(self, common: &Common, sides: Sides) -> Result {
        let format = common.format();
        let is_one = matches!(sides, Sides::Named(..));
        let (comparisons, _) =
            self.compare(common, &common.open()?, sides, format == Format::Table)?;
        let mut values = comparisons.iter().map(Comparison::to_value);
        match format {
            Format::Table => {
                output::line(comparisons.iter().map(text).collect::<Vec<_>>().join("\n\n"))?
            }
            Format::Json if !is_one => output::line(Value::List(values.collect()).to_json())?,
            Format::Json | Format::Jsonl => {
                values.try_for_each(|value| output::line(value.to_json()))?
            }
            Format::Csv => print_csv(&comparisons)?,
        }
        comparisons.iter().for_each(|comparison| terminal::say_each("note", &comparison.notes));
        Ok(())
    }
}

impl Compare {
    pub fn run(self, common: &Common) -> Result {
        self.rows.compare_and_print(common, Sides::Named(self.first, self.second))
    }
}

impl Restate {
    pub fn run(self, common: &Common) -> Result {
        let definitions = match &self.file {
            Some(path) => read_text(path)?,
            None => self.definitions.unwrap_or_default(),
        };
        self.rows.compare_and_print(common, Sides::Restated { definitions, tags: self.tag })
    }
}

type Pair = (Option<Vec<Value>>, Option<Vec<Value>>);

fn kind((before, after): &Pair) -> &'static str {
    match (before, after) {
        (None, _) => "new",
        (_, None) => "gone",
        _ => "changed",
    }
}

pub fn text(comparison: &Comparison) -> String {
    let [first, second] = &comparison.sides;
    let tables = &comparison.tables;
    let names: Vec<&str> = tables.iter().map(|table| table.name.as_str()).collect();
    let verdict = match names.len() {
        0 => "nothing differs".to_owned(),
        1 => format!("{} differs", names[0]),
        _ => format!("{} differ", names.join(", ")),
    };
    let heading = printable(&format!("From {first} to {second}, {verdict}."));
    [heading].into_iter().chain(tables.iter().map(table_text)).collect::<Vec<_>>().join("\n\n")
}

fn table_text(table: &Differing) -> String {
    let [before, after] =
        table.row_counts.map(|rows| rows.map_or("no".to_owned(), |rows| rows.to_string()));
    let changed = amount(table.changed_count, "difference");
    let mut lines = vec![format!("{}: {before} -> {after} rows, {changed}", table.name)];
    for Total { column, before, after, change } in
        table.totals.iter().filter(|it| it.before != it.after)
    {
        lines.push(format!(
            "  sum of {column}: {} -> {} ({})",
            shown(before),
            shown(after),
            signed(change)
        ));
    }
    lines.extend(table.notes.iter().map(|note| format!("  {note}")));
    let mut lines: Vec<String> = lines.iter().map(|line| printable(line)).collect();
    let has_value = |column: &usize| {
        let mut rows = table.rows.iter().flat_map(|(before, after)| before.iter().chain(after));
        rows.any(|row| row[*column] != Value::Null)
    };
    let columns: Vec<usize> = (0..table.columns.len()).filter(has_value).collect();
    let cell = |(before, after): &Pair, column: usize| match [before, after]
        .map(|it| it.as_ref().map(|it| &it[column]))
    {
        [Some(old), Some(new)] if old != new => {
            Value::Text(format!("{} -> {}", shown(old), shown(new)))
        }
        [old, new] => new.or(old).cloned().unwrap_or(Value::Null),
    };
    let row = |pair: &Pair| {
        [Value::Text(kind(pair).to_owned())]
            .into_iter()
            .chain(columns.iter().map(|it| cell(pair, *it)))
            .collect()
    };
    let rows: Vec<Vec<Value>> = table.rows.iter().map(row).collect();
    let header =
        [String::new()].into_iter().chain(columns.iter().map(|it| table.columns[*it].clone()));
    if !rows.is_empty() {
        lines.push(output::table(&Vec::from_iter(header), &rows).to_string());
    }
    let more = table.changed_count - rows.len() as u64;
    if more > 0 {
        lines.push(format!("and {more} more. A higher --limit lists them"));
    }
    lines.join("\n")
}

/// Prints one line for each total, and one for each value that differs in a row.
fn print_csv(comparisons: &[Comparison]) -> Result {
    let mut lines = Vec::new();
    for Comparison { sides: [first, second], tables, .. } in comparisons {
        for table in tables {
            terminal::say_each(&table.name, &table.notes);
            let mut add = |what: &str, key: String, column: &str, values: [Value; 2]| {
                let texts = [first, second, &table.name, what, &key, column];
                lines.push(Ok(texts
                    .map(|it| Value::Text(it.to_owned()))
                    .into_iter()
                    .chain(values)
                    .collect()));
            };
            for Total { column, before, after, .. } in &table.totals {
                add("total", String::new(), column, [before.clone(), after.clone()]);
            }
            for pair @ (before, after) in &table.rows {
                let value = |side: &Option<Vec<Value>>, column: usize| {
                    side.as_ref().map_or(Value::Null, |it| it[column].clone())
                };
                let present = if after.is_some() { after } else { before };
                let key: Vec<String> =
                    table.key.iter().map(|column| value(present, *column).to_string()).collect();
                for (column, name) in table.columns.iter().enumerate() {
                    let values = [value(before, column), value(after, column)];
                    if values[0] != values[1] {
                        add(kind(pair), key.join(", "), name, values);
                    }
                }
            }
        }
    }
    let header = names(["from", "to", "table", "what", "key", "column", "before", "after"]);
    output::rows(Format::Csv, &header, lines.into_iter())
}
