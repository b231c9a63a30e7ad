//! One sheet of an xlsx workbook, as CSV.
//!
//! Rows end with `\r` and line breaks inside cells are `\n`, so that counting the first gives the
//! sheet's own row numbers.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use chrono::NaiveTime;
use reprise_model::names::{self, quote};
use reprise_model::value::Number;
use reprise_model::{Error, Result};
use reprise_scratch::{in_temporary_folder, scratch_file};

use super::Input;
use super::unpack::{spool, unreadable};

pub const ROW_END: u8 = b'\r';
/// Whole numbers in this range were ids that lost their last digits. Larger ones are measurements.
const ROUNDED_IDS: std::ops::Range<f64> = 9_007_199_254_740_992.0..1e21;
const SHEET_ROWS: u32 = 1 << 20;
const SHEET_COLUMNS: u32 = 1 << 14;

type Workbook = Xlsx<BufReader<File>>;

pub fn as_csv(input: Input, sheet: Option<&str>) -> Result<Input> {
    let mut workbook = Xlsx::new(BufReader::new(spool(input)?)).map_err(|error| {
        Error::invalid(format!(
            "the file is a zip archive, but no whole xlsx workbook ({error}). If it holds other files, unpack it"
        ))
    })?;
    let sheet = choose(&mut workbook, sheet)?;
    let mut out = BufWriter::new(scratch_file()?);
    write_sheet(&mut workbook, &sheet, &mut out)
        .map_err(|error| error.at(format!("sheet {}", quote(&sheet))))?;
    let mut file = out.into_inner().map_err(in_temporary_folder)?;
    file.rewind().map_err(in_temporary_folder)?;
    Ok(Box::new(file))
}

fn choose(workbook: &mut Workbook, wanted: Option<&str>) -> Result<String> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let all = || sheets.iter().map(|sheet| sheet.name.as_str());
    if let Some(wanted) = wanted {
        let by_number = || wanted.parse::<usize>().ok()?.checked_sub(1);
        let found = names::find(wanted.trim(), all().map(str::trim)).or_else(by_number);
        return found.and_then(|index| all().nth(index)).map(str::to_owned).ok_or_else(|| {
            Error::invalid(format!(
                "there is no sheet {}. {}",
                quote(wanted),
                names::alternatives(wanted, "sheets", all())
            ))
        });
    }
    let mut filled = Vec::new();
    for sheet in sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        let mut cells = workbook.worksheet_cells_reader(&sheet.name).map_err(unreadable)?;
        while let Some(cell) = cells.next_cell().map_err(unreadable)? {
            if *cell.get_value() != DataRef::Empty {
                filled.push(sheet.name.as_str());
                break;
            }
        }
    }
    match filled[..] {
        [] => Err(Error::invalid("the workbook is empty")),
        [only] => Ok(only.to_owned()),
        _ => Err(Error::invalid(format!(
            "several sheets have data. Choose one with --sheet. {}",
            names::alternatives("", "sheets", filled.into_iter())
        ))),
    }
}

fn write_sheet(workbook: &mut Workbook, sheet: &str, out: &mut impl Write) -> Result<()> {
    let merged = workbook.merge_cells_by_sheet_name(sheet).map_err(unreadable)?;
    let last_rows: HashMap<(u32, u32), u32> =
        merged.iter().map(|area| (area.start, area.end.0)).collect();
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(unreadable)?;
    let (mut row, mut texts) = (0, BTreeMap::new());
    while let Some(cell) = cells.next_cell_with_formula().map_err(unreadable)? {
        let place =
            || format!("row {}, column {}", u64::from(cell.pos.0) + 1, u64::from(cell.pos.1) + 1);
        if cell.pos.0 < row || cell.pos.0 >= SHEET_ROWS || cell.pos.1 >= SHEET_COLUMNS {
            return Err(unreadable("the cell is out of order").at(place()));
        } else if cell.value == DataRef::Empty && cell.formula.is_some() {
            return Err(Error::invalid(
                "the formula has no saved result. Open the workbook in a spreadsheet program, and save it",
            )
            .at(place()));
        }
        while row < cell.pos.0 {
            write_row(&texts, out).map_err(in_temporary_folder)?;
            row += 1;
            // A cell that is merged over several rows belongs to each of them.
            texts.retain(|_, (_, last_row)| *last_row >= row);
        }
        let text = text_of(&cell.value).map_err(|error| error.at(place()))?;
        if !text.is_empty() {
            texts.insert(cell.pos.1, (text, last_rows.get(&cell.pos).copied().unwrap_or(row)));
        }
    }
    write_row(&texts, out).map_err(in_temporary_folder)
}

fn write_row(texts: &BTreeMap<u32, (String, u32)>, out: &mut impl Write) -> std::io::Result<()> {
    let mut written = 0;
    for (column, (text, _)) in texts {
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('"', "\"\"");
        write!(out, "{}\"{text}\"", ",".repeat((column - written) as usize))?;
        written = *column;
    }
    out.write_all(&[ROW_END])
}

fn text_of(value: &DataRef<'_>) -> Result<String> {
    Ok(match value {
        DataRef::Empty => String::new(),
        DataRef::Int(whole) => whole.to_string(),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::Float(float) => number(*float)?,
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::DateTime(time) => {
            clock(time).ok_or_else(|| Error::invalid("the date is out of range"))?
        }
        DataRef::Error(error) => error.to_string(),
    })
}

/// As a spreadsheet shows it: to 15 digits, which hides the noise of sums such as 0.1 + 0.2.
fn number(float: f64) -> Result<String> {
    if ROUNDED_IDS.contains(&float.abs()) {
        return Err(Error::invalid(format!(
            "{float:e} has lost its last digits, as a spreadsheet keeps 15. Save long ids as text"
        )));
    }
    let digits = if float.fract() == 0.0 { format!("{float:e}") } else { format!("{float:.14e}") };
    Ok(Number::parse(&digits).map_or(digits, |number| number.to_string()))
}

fn clock(time: &ExcelDateTime) -> Option<String> {
    let days = Some(time.as_f64()).filter(|days| days.abs() < 3e6)?;
    if time.is_duration() || days < 1.0 {
        let (sign, seconds) =
            (if days < 0.0 { "-" } else { "" }, (days.abs() * 86_400.0).round() as u64);
        return Some(format!(
            "{sign}{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        ));
    }
    let time = time.as_datetime()?;
    Some(if time.time() == NaiveTime::MIN { time.date().to_string() } else { time.to_string() })
}
