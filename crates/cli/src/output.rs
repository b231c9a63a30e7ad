//! Results go to standard output as a table, CSV, JSON or JSON Lines. All else goes to standard
//! error through `terminal`, so that a pipe gets only data.

use std::io::{self, BufWriter, Write};

use clap::ValueEnum;
use comfy_table::{CellAlignment, presets};
use reprise_engine::{Value, object, unique_names};

use crate::failure::Result;
use crate::store::Table;
use crate::terminal;

/// A table needs all its rows to find its widths, so a long result is several tables.
const TABLE_ROWS: usize = 10_000;

/// A table for people lists this many rows of a difference.
pub const LISTED_IN_A_TABLE: usize = 20;

/// What `--format` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum AnyFormat {
    Table,
    Csv,
    Json,
    #[value(alias = "ndjson")]
    Jsonl,
    #[value(alias = "arrows")]
    ArrowStream,
    Parquet,
    Xlsx,
    #[value(alias = "pb", alias = "binpb")]
    Protobuf,
}

impl AnyFormat {
    /// Returns the format if it is one of text, which every command can print.
    pub fn printed(self) -> Option<Format> {
        match self {
            Self::Table => Some(Format::Table),
            Self::Csv => Some(Format::Csv),
            Self::Json => Some(Format::Json),
            Self::Jsonl => Some(Format::Jsonl),
            Self::ArrowStream | Self::Parquet | Self::Xlsx | Self::Protobuf => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Jsonl,
}

pub fn stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

pub fn line(text: impl std::fmt::Display) -> Result {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn result(format: Format, mut result: Table<'_>) -> Result {
    let columns = result.columns.clone();
    if columns.is_empty() {
        result.try_for_each(|row| row.map(drop))
    } else {
        rows(format, &columns, result)
    }
}

pub fn rows(
    format: Format,
    columns: &[String],
    rows: impl Iterator<Item = Result<Vec<Value>>>,
) -> Result {
    let mut rows = rows.peekable();
    // A query that fails at once prints nothing that could pass for an empty result.
    if let Some(Err(failure)) = rows.next_if(Result::is_err) {
        return Err(failure);
    }
    let mut out = stdout();
    let keys = unique_names(columns);
    match format {
        Format::Table => loop {
            let page = rows.by_ref().take(TABLE_ROWS).collect::<Result<Vec<_>>>()?;
            writeln!(out, "{}", table(columns, &page))?;
            if rows.peek().is_none() {
                break;
            }
        },
        Format::Csv => {
            let mut csv = csv::Writer::from_writer(&mut out);
            csv.write_record(columns)?;
            for row in rows {
                csv.write_record(row?.iter().map(Value::to_string))?;
            }
            csv.flush()?;
        }
        Format::Json => {
            let mut is_empty = true;
            for row in rows {
                let separator = if is_empty { '[' } else { ',' };
                write!(out, "{separator}\n{}", object(&keys, &row?))?;
                is_empty = false;
            }
            writeln!(out, "{}]", if is_empty { '[' } else { '\n' })?;
        }
        Format::Jsonl => {
            for row in rows {
                writeln!(out, "{}", object(&keys, &row?))?;
            }
        }
    }
    Ok(out.flush()?)
}

/// Reports what a command did, as `record` for programs or as `sentence` for people.
pub fn report(format: Format, sentence: &str, record: Vec<(&str, Value)>) -> Result {
    let (columns, row): (Vec<String>, Vec<Value>) =
        record.into_iter().map(|(name, value)| (name.to_owned(), value)).unzip();
    match format {
        Format::Table => line(sentence),
        Format::Csv => rows(format, &columns, std::iter::once(Ok(row))),
        Format::Json | Format::Jsonl => line(object(&unique_names(&columns), &row)),
    }
}

pub fn count(count: u64) -> Value {
    Value::Integer(count as i64)
}

/// Spells a value for use within a sentence.
pub fn shown(value: &Value) -> String {
    if *value == Value::Null { "NULL".to_owned() } else { value.to_string() }
}

/// Spells a change, with a plus before it if it is a rise.
pub fn signed(value: &Value) -> String {
    let digits = value.to_string();
    let is_positive =
        !digits.starts_with('-') && digits.contains(|digit| ('1'..='9').contains(&digit));
    if is_positive { format!("+{digits}") } else { digits }
}

/// Spells a count with its noun, as in "1 event" or "2 events".
pub fn amount(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Spells a duration with its two largest units, as in "17h 20m".
pub fn duration(seconds: f64) -> String {
    let length = std::time::Duration::from_millis((seconds.abs() * 1000.0).round() as u64);
    let units = humantime::format_duration(length).to_string();
    let sign = if seconds < 0.0 && !length.is_zero() { "-" } else { "" };
    sign.to_owned() + &units.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub fn names<const N: usize>(names: [&str; N]) -> Vec<String> {
    names.map(str::to_owned).into()
}

pub fn table(columns: &[String], rows: &[Vec<Value>]) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table
        .load_preset(presets::ASCII_BORDERS_ONLY_CONDENSED)
        .set_header(columns.iter().map(|name| terminal::printable(name)));
    table.add_rows(
        rows.iter().map(|row| row.iter().map(|value| terminal::printable(&value.to_string()))),
    );
    for (index, column) in table.column_iter_mut().enumerate() {
        if rows.iter().all(|row| {
            matches!(
                row[index],
                Value::Null | Value::Integer(_) | Value::Decimal(_) | Value::Float(_)
            )
        }) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
}
