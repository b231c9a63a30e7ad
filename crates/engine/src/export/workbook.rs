//! Writes a result as an xlsx workbook. Text is always a text cell, and so never a formula.

use std::io::Write;

use chrono::{DateTime, Datelike, NaiveDate};
use reprise_model::names::quote;
use reprise_model::{Error, Result};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::cannot_write;
use crate::{ColumnType, Rows, Value};

/// A sheet has one more row than this, which the header takes.
const MOST_ROWS: u32 = (1 << 20) - 1;
/// A spreadsheet rounds numbers to so many digits, so longer ones go as text.
const EXACT_DIGITS: usize = 15;
/// Dates from before this have no place, or a disputed one, in a spreadsheet's count of days.
const FIRST_YEAR: i32 = 1901;
const TIME_WIDTH: usize = 20;
const LEAST_WIDTH: usize = 12;

struct Formats {
    time: Format,
    date: Format,
}

pub fn write(names: &[String], rows: Rows, out: &mut impl Write) -> Result<u64> {
    let mut workbook = Workbook::new();
    let types = rows.exact_types().to_vec();
    let sheet = workbook.add_worksheet_with_constant_memory();
    let formats = Formats {
        time: Format::new().set_num_format("yyyy-mm-dd hh:mm:ss"),
        date: Format::new().set_num_format("yyyy-mm-dd"),
    };
    write_header(sheet, names, &types).map_err(cannot_write)?;
    let mut count = 0;
    for row in rows {
        count += 1;
        if count > MOST_ROWS {
            return Err(Error::too_large(format!(
                "a sheet holds {MOST_ROWS} rows. Select fewer, or export CSV or Parquet"
            )));
        }
        for ((column, value), (name, kind)) in (0..).zip(row?).zip(names.iter().zip(&types)) {
            write_cell(sheet, (count, column), &value, *kind, &formats).map_err(|error| {
                Error::invalid(error).at(format!("row {count}, column {}", quote(name)))
            })?;
        }
    }
    out.write_all(&workbook.save_to_buffer().map_err(cannot_write)?).map_err(cannot_write)?;
    Ok(count.into())
}

fn write_header(
    sheet: &mut Worksheet,
    names: &[String],
    types: &[ColumnType],
) -> Result<(), XlsxError> {
    let bold = Format::new().set_bold();
    for ((column, name), kind) in (0..=u16::MAX).zip(names).zip(types) {
        let is_time = matches!(kind, ColumnType::Time | ColumnType::Timestamp);
        let least = if is_time { TIME_WIDTH } else { LEAST_WIDTH };
        sheet.set_column_width(column, (name.len() + 2).clamp(least, 3 * TIME_WIDTH) as f64)?;
        sheet.write_string_with_format(0, column, name, &bold)?;
    }
    sheet.set_freeze_panes(1, 0).map(drop)
}

fn write_cell(
    sheet: &mut Worksheet,
    (row, column): (u32, u16),
    value: &Value,
    kind: ColumnType,
    formats: &Formats,
) -> Result<(), XlsxError> {
    let text = value.to_string();
    let is_exact = || {
        let digits: String = text.chars().filter(char::is_ascii_digit).collect();
        let whole = text.trim_start_matches('-').split('.').next().unwrap_or_default();
        // The last places of a quotient are rounded already.
        let significant =
            if kind == ColumnType::Quotient { 0 } else { digits.trim_matches('0').len() };
        significant.max(whole.len()) <= EXACT_DIGITS
    };
    let time = || {
        let time = match kind {
            ColumnType::Time => DateTime::parse_from_rfc3339(&text).ok()?.naive_local(),
            ColumnType::Timestamp => text.parse().ok()?,
            _ => return None,
        };
        (FIRST_YEAR..=9999).contains(&time.year()).then_some(time)
    };
    let date =
        || text.parse::<NaiveDate>().ok().filter(|date| (FIRST_YEAR..=9999).contains(&date.year()));
    match value {
        Value::Null => return Ok(()),
        Value::Bool(truth) => sheet.write_boolean(row, column, *truth),
        Value::Float(float) if float.is_finite() => sheet.write_number(row, column, *float),
        Value::Integer(_) | Value::Decimal(_)
            if is_exact()
                && let Ok(number) = text.parse::<f64>() =>
        {
            sheet.write_number(row, column, number)
        }
        _ if let Some(time) = time() => {
            sheet.write_datetime_with_format(row, column, time, &formats.time)
        }
        _ if kind == ColumnType::Date
            && let Some(date) = date() =>
        {
            sheet.write_datetime_with_format(row, column, date, &formats.date)
        }
        _ => sheet.write_string(row, column, &text),
    }
    .map(drop)
}
